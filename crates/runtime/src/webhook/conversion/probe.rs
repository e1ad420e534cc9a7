//! Finds which fields of a conversion's result come from which fields of its input, by changing those and converting again.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use serde_json::Value;

use super::placeholders::{Candidates, Placeholders};
use super::pointer::{Pointer, changed_leaves, grouped, leaves, set};
use super::step::{Step, run_all};
use super::variation::Variation;
use crate::report::report_panic;
use crate::webhook::review::Refusal;

/// One conversion that succeeded.
pub(super) struct Probe<'a> {
    pub(super) steps: &'a [&'a Step],
    pub(super) placeholders: Placeholders,
    pub(super) input: Value,
    pub(super) output: Value,
}

impl Probe<'_> {
    /// The leaves of the output that change with any of these fields of the input.
    pub(super) async fn derived_from(&self, fields: Vec<Pointer>) -> BTreeSet<Pointer> {
        let mut derived = BTreeSet::new();
        for group in grouped(fields) {
            for input in self.variations(&group) {
                if let Ok(output) = attempt(self.steps, input).await {
                    derived.extend(changed_leaves("", &self.output, Some(&output)));
                }
            }
        }
        derived
    }

    /// Changes these placeholders to the values that give the most output, as a switch that is off would hide real fields.
    pub(super) async fn widen(&mut self, placeholders: Vec<Pointer>) {
        let size = |output: &Value| leaves("", output).iter().filter(|(_, leaf)| !leaf.is_null()).count();
        for group in grouped(placeholders) {
            for input in self.variations(&group) {
                if let Ok(output) = attempt(self.steps, input.clone()).await
                    && size(&output) > size(&self.output)
                {
                    self.input = input;
                    self.output = output;
                }
            }
        }
    }

    /// Inputs that decode, and have other values in these fields.
    fn variations(&self, fields: &[Pointer]) -> Vec<Value> {
        let is_blank = |field: &&Pointer| match self.input.pointer(field) {
            Some(Value::Array(items)) => items.is_empty(),
            Some(Value::Object(members)) => members.is_empty(),
            other => other.is_none(),
        };
        let blank = fields.iter().find(is_blank);
        let mut candidates = blank.map_or_else(|| Candidates::new(Vec::new()), |it| self.placeholders.anything_at(it));
        let mut small_changes = Variation::ALL.into_iter();
        let mut inputs: Vec<Value> = Vec::new();
        loop {
            let mut input = self.input.clone();
            if let Some(variation) = small_changes.next() {
                for field in fields {
                    input.pointer_mut(field).into_iter().for_each(|value| *value = variation.of(value));
                }
            } else if let Some(candidate) = candidates.next() {
                fields.iter().for_each(|field| set(&mut input, field, candidate.clone()));
            } else {
                return inputs;
            }
            if input != self.input {
                match self.placeholders.fill(input, self.steps[0].check) {
                    Ok(filled) => inputs.push(filled.object),
                    Err((_, mismatch)) => candidates.learn(&mismatch),
                }
            }
        }
    }
}

/// Converts an object that no user wrote, and on which a function may therefore panic.
pub(super) async fn attempt(steps: &[&Step], input: Value) -> Result<Value, Refusal> {
    // A function seldom waits, and this request must not hold up others, or outlive its sender.
    tokio::task::yield_now().await;
    let outcome = AssertUnwindSafe(run_all(steps, input)).catch_unwind().await;
    outcome.unwrap_or_else(|panic| Err(Refusal::internal(format_args!("it {}", report_panic(&*panic)))))
}
