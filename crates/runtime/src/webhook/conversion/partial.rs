//! Converts an object that may be partial, with functions that take whole ones.
//!
//! To learn which fields an apply removes, the API server takes some out of the object, has the rest converted to the
//! version of each other field manager, and looks at which fields the result has. One too many then stays stored though
//! its manager has dropped it, and one too few is deleted. So the result must have the fields that come from those sent,
//! and no others: missing fields get placeholders, and what comes only from those is taken out again.

use serde_json::{Value, json};

use super::examples::Examples;
use super::origin::{appliers, lacks_applied_field, lacks_server_metadata};
use super::placeholders::{Filled, Placeholders};
use super::pointer::{Pointer, grouped, is_within, leaves, pattern};
use super::probe::{Probe, attempt};
use super::step::{Step, run_all};
use super::trim::{Sources, Trim};
use crate::webhook::review::Refusal;

/// `steps` is not empty.
pub(super) async fn convert(steps: &[&Step], examples: &Examples, sent: &Value) -> Result<Value, Refusal> {
    // It is long, and the server ignores what a webhook does to it.
    let mut object = sent.clone();
    let managed_fields = object.get_mut("metadata").and_then(|it| it.as_object_mut()?.remove("managedFields"));
    let mut converted = if lacks_server_metadata(sent) || (steps[0].check)(&object).is_err() {
        convert_incomplete(steps, examples, &object).await?
    } else {
        convert_complete(steps, examples, &object, &appliers(sent)).await?
    };
    // The server requires `metadata` in the result, even if it sent none.
    if !converted["metadata"].is_object() {
        converted["metadata"] = json!({});
    }
    if let Some(managed_fields) = managed_fields {
        converted["metadata"]["managedFields"] = managed_fields;
    }
    Ok(converted)
}

/// The object has every required field, but the server may have taken out optional ones.
async fn convert_complete(
    steps: &[&Step],
    examples: &Examples,
    object: &Value,
    appliers: &[&Value],
) -> Result<Value, Refusal> {
    let output = run_all(steps, object.clone()).await?;
    let placeholders = Placeholders::choices(examples.like(object)).remove(0);
    examples.remember(object);
    examples.remember(&output);
    // Nothing could show such an object to be partial.
    let has_applier_at = |version: &Value| appliers.iter().any(|entry| entry["apiVersion"] == *version);
    if !has_applier_at(&object["apiVersion"]) && !has_applier_at(&output["apiVersion"]) {
        return Ok(Trim::apply(object, &Sources::default(), output));
    }
    let probe = Probe { steps, placeholders, input: object.clone(), output };
    let trimmed = Trim::apply(object, &sources(&probe, object, Vec::new()).await, probe.output.clone());
    // Otherwise it may be for an admission webhook, which must see the defaults that the function gives.
    let is_partial = lacks_applied_field(object, appliers) || lacks_applied_field(&trimmed, appliers);
    Ok(if is_partial { trimmed } else { Trim::apply(object, &Sources::default(), probe.output) })
}

async fn convert_incomplete(steps: &[&Step], examples: &Examples, object: &Value) -> Result<Value, Refusal> {
    let mut named = object.clone();
    let mut made_up: Vec<Pointer> = Vec::new();
    if object["metadata"]["name"].is_null() && (object["metadata"].is_object() || object["metadata"].is_null()) {
        for field in ["name", "namespace"].into_iter().filter(|field| object["metadata"][field].is_null()) {
            named["metadata"][field] = json!("placeholder");
            made_up.push(format!("/metadata/{field}"));
        }
    }
    let mut choices = Placeholders::choices(examples.like(object)).into_iter().peekable();
    while let Some(placeholders) = choices.next() {
        let is_last = choices.peek().is_none();
        let Filled { object: input, placeholders: fields } = match placeholders.fill(named.clone(), steps[0].check) {
            Ok(filled) => filled,
            // Decoding it gives the error.
            Err((malformed, _)) if is_last => return run_all(steps, malformed).await,
            Err(_) => continue,
        };
        match attempt(steps, input.clone()).await {
            Ok(output) => {
                let mut probe = Probe { steps, placeholders, input, output };
                probe.widen(fields.clone()).await;
                let sources = sources(&probe, object, [fields, made_up].concat()).await;
                return Ok(Trim::apply(object, &sources, probe.output));
            }
            Err(refusal) if is_last && !fields.is_empty() => {
                let names: Vec<String> = grouped(fields).iter().map(|group| pattern(&group[0])).collect();
                let names = names.join(", ");
                return Err(
                    refusal.about(format_args!("it lacks {names}, and the conversion refused every placeholder"))
                );
            }
            Err(refusal) if is_last => return Err(refusal),
            Err(_) => {}
        }
    }
    unreachable!("the last choice of placeholders returns")
}

async fn sources(probe: &Probe<'_>, object: &Value, placeholders: Vec<Pointer>) -> Sources {
    let filled = placeholders.iter().filter_map(|field| probe.input.pointer(field)).flat_map(|it| leaves("", it));
    let words = filled.filter_map(|(_, leaf)| leaf.as_str()).flat_map(str::split_whitespace);
    let placeholder_words = words.map(str::to_lowercase).collect();
    let mut sources = Sources {
        defaults: probe.derived_from((probe.steps[0].coverage)(&probe.input).absent).await,
        placeholders: probe.derived_from(placeholders).await,
        placeholder_words,
        given: Default::default(),
    };
    let is_set = |leaf: &Pointer| probe.output.pointer(leaf).is_some_and(|value| !value.is_null());
    // This takes the most conversions, and matters only if there is more to take out than nulls.
    if !sources.placeholder_words.is_empty() || sources.defaults.iter().chain(&sources.placeholders).any(is_set) {
        let is_variable = |field: &str| {
            let is_fixed = ["/apiVersion", "/kind", "/metadata"].iter().any(|part| is_within(field, part));
            !is_fixed || ["/metadata/labels", "/metadata/annotations"].iter().any(|part| is_within(field, part))
        };
        let given = leaves("", object).into_iter().filter(|(field, leaf)| is_variable(field) && !leaf.is_null());
        sources.given = probe.derived_from(given.map(|(field, _)| field).collect()).await;
    }
    sources
}
