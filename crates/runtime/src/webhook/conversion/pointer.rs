//! Fields of an object, named by JSON pointers.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::Value;

/// Such as `/spec/ports/0/name`.
pub(super) type Pointer = String;

pub(super) fn child(parent: &str, step: impl Display) -> Pointer {
    format!("{parent}/{}", step.to_string().replace('~', "~0").replace('/', "~1"))
}

/// Whether `inner` is `outer`, or a part of it.
pub(super) fn is_within(inner: &str, outer: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Such as `spec.ports.*.name`, which is the same for every item of a list.
pub(super) fn pattern(pointer: &str) -> String {
    let steps = pointer.split('/').skip(1).map(|step| if step.parse::<usize>().is_ok() { "*" } else { step });
    steps.collect::<Vec<&str>>().join(".")
}

/// Puts together those that have the same [`pattern`].
pub(super) fn grouped(pointers: impl IntoIterator<Item = Pointer>) -> Vec<Vec<Pointer>> {
    let mut groups: BTreeMap<String, Vec<Pointer>> = BTreeMap::new();
    for pointer in pointers {
        groups.entry(pattern(&pointer)).or_default().push(pointer);
    }
    groups.into_values().collect()
}

/// The same field in every item of the lists that it is within, wherever its parent is an object.
pub(super) fn in_every_item(object: &Value, pointer: &str) -> Vec<Pointer> {
    let mut found: Vec<Pointer> = vec![Pointer::new()];
    for step in pointer.split('/').skip(1) {
        let expand = |parent: &Pointer| match object.pointer(parent) {
            Some(Value::Array(items)) => (0..items.len()).map(|index| child(parent, index)).collect(),
            Some(Value::Object(_)) => vec![format!("{parent}/{step}")],
            _ => Vec::new(),
        };
        found = found.iter().flat_map(expand).collect();
    }
    found
}

/// Replaces a value, or adds a member to an object that exists.
pub(super) fn set(object: &mut Value, pointer: &str, value: Value) {
    if let Some(existing) = object.pointer_mut(pointer) {
        *existing = value;
    } else if let Some((parent, key)) = pointer.rsplit_once('/')
        && let Some(Value::Object(members)) = object.pointer_mut(parent)
    {
        members.insert(key.replace("~1", "/").replace("~0", "~"), value);
    }
}

/// Whether it is a scalar, a null, or an empty list or object.
pub(super) fn is_leaf(value: &Value) -> bool {
    value.as_object().is_none_or(|members| members.is_empty()) && value.as_array().is_none_or(Vec::is_empty)
}

/// The leaves of a value that is at `pointer`.
pub(super) fn leaves<'a>(pointer: &str, value: &'a Value) -> Vec<(Pointer, &'a Value)> {
    match value {
        Value::Object(members) if !members.is_empty() => {
            members.iter().flat_map(|(key, member)| leaves(&child(pointer, key), member)).collect()
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().enumerate().flat_map(|(index, item)| leaves(&child(pointer, index), item)).collect()
        }
        _ => vec![(pointer.into(), value)],
    }
}

/// The leaves of `before` that `after` lacks, or has with another value.
pub(super) fn changed_leaves(pointer: &str, before: &Value, after: Option<&Value>) -> Vec<Pointer> {
    match (before, after) {
        _ if after == Some(before) => Vec::new(),
        (Value::Object(members), Some(Value::Object(others))) if !members.is_empty() => {
            members.iter().flat_map(|(key, it)| changed_leaves(&child(pointer, key), it, others.get(key))).collect()
        }
        (Value::Array(items), Some(Value::Array(others))) if !items.is_empty() => {
            let changed = items.iter().enumerate().flat_map(|(index, item)| {
                // If an item was added or removed, the rest may have moved.
                let is_aligned = items.len() == others.len();
                let other = if is_aligned { others.get(index) } else { others.iter().find(|other| *other == item) };
                changed_leaves(&child(pointer, index), item, other)
            });
            changed.collect()
        }
        _ => leaves(pointer, before).into_iter().map(|(pointer, _)| pointer).collect(),
    }
}
