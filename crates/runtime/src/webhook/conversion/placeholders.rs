//! Values that stand in for missing fields, so that a partial object decodes.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::mismatch::{Check, Mismatch};
use super::pointer::{Pointer, in_every_item, is_within, set};

/// It ends the filling of a type that contains itself.
const LONGEST_POINTER: usize = 1024;

/// Where placeholders come from.
#[derive(Clone)]
pub(super) struct Placeholders {
    /// A whole object that the function has accepted. Its values are tried first.
    example: Option<Arc<Value>>,
    number: u32,
    text: &'static str,
}

/// An object that decodes.
pub(super) struct Filled {
    pub(super) object: Value,
    /// Where its placeholders are.
    pub(super) placeholders: Vec<Pointer>,
}

/// Values to try for one field. It grows by the variants that the type turns out to expect.
pub(super) struct Candidates {
    values: Vec<Value>,
    tried: usize,
}

/// Fields that are being filled.
struct Gap {
    fields: Vec<Pointer>,
    candidates: Candidates,
    /// As it was, with its mismatch, to report if no candidate fits.
    object: Value,
    mismatch: Mismatch,
}

impl Gap {
    /// For a flattened field, serde names only the struct that has it.
    fn is_cause_of(&self, mismatch: &Mismatch) -> bool {
        self.fields.iter().any(|field| is_within(field, &mismatch.pointer) || is_within(&mismatch.pointer, field))
    }
}

impl Placeholders {
    /// In the order in which to offer them to a function. The last uses no example.
    pub(super) fn choices(examples: Vec<Arc<Value>>) -> Vec<Self> {
        let from_examples = examples.into_iter().map(|it| Self { example: Some(it), number: 1, text: "1" });
        let made_up = [(3600, "a:1"), (0, ""), (1, "1")].map(|(number, text)| Self { example: None, number, text });
        from_examples.chain(made_up).collect()
    }

    /// Adds each required field that the object lacks. Any other mismatch is an error, with the object that has it.
    pub(super) fn fill(&self, mut object: Value, check: Check) -> Result<Filled, (Value, Mismatch)> {
        let mut placeholders: BTreeSet<Pointer> = BTreeSet::new();
        let mut current: Option<Gap> = None;
        while let Err(mismatch) = check(&object) {
            let mut gap = match (self.gap_at(&object, &mismatch), current.take()) {
                (Some((fields, candidates)), _) => {
                    // An object that gets placeholders is not one itself.
                    for (parent, _) in fields.iter().filter_map(|field| field.rsplit_once('/')) {
                        placeholders.remove(parent);
                    }
                    placeholders.extend(fields.iter().cloned());
                    Gap { fields, candidates, object: object.clone(), mismatch }
                }
                (None, Some(mut gap)) if gap.is_cause_of(&mismatch) => {
                    gap.candidates.learn(&mismatch);
                    gap
                }
                (None, _) => return Err((object, mismatch)),
            };
            let Some(candidate) = gap.candidates.next() else { return Err((gap.object, gap.mismatch)) };
            gap.fields.iter().for_each(|field| set(&mut object, field, candidate.clone()));
            current = Some(gap);
        }
        Ok(Filled { object, placeholders: placeholders.into_iter().collect() })
    }

    /// The fields to fill and the values to try, if that can end a mismatch.
    fn gap_at(&self, object: &Value, mismatch: &Mismatch) -> Option<(Vec<Pointer>, Candidates)> {
        match (object.pointer(&mismatch.pointer)?, mismatch.missing_field()) {
            (Value::Object(_), Some(field)) if object.pointer(&field).is_none() && field.len() <= LONGEST_POINTER => {
                let mut fields = in_every_item(object, &field);
                fields.retain(|field| object.pointer(field).is_none());
                Some((fields, self.required_at(&field)))
            }
            // The server leaves null where it has taken everything out of an object or a list.
            (Value::Null, _) => Some((vec![mismatch.pointer.clone()], Candidates::new(vec![json!({}), json!([])]))),
            _ => None,
        }
    }

    /// Values of every JSON type, for a field that is absent or empty.
    pub(super) fn anything_at(&self, pointer: &str) -> Candidates {
        let mut candidates = self.required_at(pointer);
        candidates.values.extend([json!(false), json!(2), json!("2")]);
        for item in [json!("1"), json!(1), json!({})] {
            candidates.values.extend([json!([item]), json!({"a": item})]);
        }
        candidates
    }

    fn required_at(&self, pointer: &str) -> Candidates {
        // An object is filled field by field, so that it gets only what it must have.
        let known = self.example.as_ref().and_then(|example| example_at(example, pointer));
        let known = known.filter(|value| !value.is_object() && !value.is_null()).cloned();
        let scalars = [json!(self.text), json!(self.number), json!(1), json!(true)];
        let formats = ["2000-01-01T00:00:00Z", "192.0.2.1", "https://a.example", "1s", "1"].map(Value::from);
        Candidates::new(known.into_iter().chain(scalars).chain([json!({}), json!([])]).chain(formats).collect())
    }
}

/// Any item of a list will do, if the example has fewer.
fn example_at<'a>(example: &'a Value, pointer: &str) -> Option<&'a Value> {
    pointer.split('/').skip(1).try_fold(example, |value, step| match value {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?).or(items.first()),
        _ => value.pointer(&format!("/{step}")),
    })
}

impl Candidates {
    pub(super) fn new(values: Vec<Value>) -> Self {
        Self { values, tried: 0 }
    }

    pub(super) fn learn(&mut self, mismatch: &Mismatch) {
        for variant in mismatch.expected_variants() {
            let forms = [json!(variant), json!({variant: {}}), json!({variant: "1"}), json!({variant: 1})];
            if !self.values.contains(&forms[1]) {
                self.values.extend(forms);
            }
        }
    }
}

impl Iterator for Candidates {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let value = self.values.get(self.tried)?.clone();
        self.tried += 1;
        Some(value)
    }
}
