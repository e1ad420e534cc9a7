//! The parts of a value that can have owners of their own, and which of them a write changes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::field_set::{FieldSet, field_step};
use crate::server::schema::types::{List, ListType, Type};

/// Whether the value is owned field by field or item by item, rather than as a whole.
pub(super) fn is_granular(of: &Type, value: &Value) -> bool {
    match (of, value) {
        (Type::Object(object), Value::Object(_) | Value::Null) => !object.atomic,
        (Type::List(list), Value::Array(_) | Value::Null) => !matches!(list.list_type, ListType::Atomic),
        (Type::Deduced, Value::Object(_) | Value::Null) => true,
        _ => false,
    }
}

pub(super) fn has_no_parts(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => true,
    }
}

/// The step from a list that is not atomic to one of its items.
pub(super) fn item_step(list: &Type, item: &Value) -> String {
    let Type::List(List { list_type: ListType::Map(keys), .. }) = list else { return format!("v:{item}") };
    let present = keys.iter().filter_map(|(name, default)| {
        Some((name, item.get(name).or(Some(default).filter(|default| !default.is_null()))?))
    });
    format!("k:{}", serde_json::to_string(&present.collect::<BTreeMap<_, _>>()).unwrap_or_default())
}

/// The items of a list by their steps. A stored list may repeat a key, and such items are owned together as a whole.
fn items_by_step<'a>(list: &Type, value: Option<&'a Value>) -> BTreeMap<String, Vec<&'a Value>> {
    let mut items = BTreeMap::<_, Vec<_>>::new();
    for item in value.and_then(Value::as_array).into_iter().flatten() {
        items.entry(item_step(list, item)).or_default().push(item);
    }
    items
}

/// The fields that a manager owns by applying `config`. It owns a struct or a list only through what is in it.
pub(super) fn applied_fields(of: &Type, config: &Value) -> FieldSet {
    if !is_granular(of, config) {
        return FieldSet::leaf();
    }
    let mut set = FieldSet::default();
    for (name, value) in config.as_object().into_iter().flatten() {
        let mut child = applied_fields(of.child(name), value);
        child.member |= of.declared(name).is_none() || (has_no_parts(value) && !value.is_array());
        set.insert(field_step(name), child);
    }
    for item in config.as_array().into_iter().flatten() {
        let mut child = applied_fields(of.child(""), item);
        child.member = true;
        set.insert(item_step(of, item), child);
    }
    set
}

#[derive(Default)]
pub(super) struct Changes {
    /// The fields that were added or given another value.
    pub written: FieldSet,
    pub removed: FieldSet,
}

impl Changes {
    pub(super) fn between(of: &Type, old: Option<&Value>, new: Option<&Value>) -> Self {
        let mut changes = Self::default();
        if old == new {
            return changes;
        }
        changes.removed.member = new.is_none();
        changes.written.member = match (old, new) {
            (Some(old), Some(new)) => {
                !is_granular(of, old) || !is_granular(of, new) || (has_no_parts(old) && has_no_parts(new))
            }
            _ => old.is_none(),
        };
        let [old, new] = [old, new].map(|value| value.filter(|value| is_granular(of, value)));
        if matches!(of, Type::List(_)) {
            changes.compare_items(of, old, new);
        } else {
            changes.compare_fields(of, old, new);
        }
        changes
    }

    fn compare_fields(&mut self, of: &Type, old: Option<&Value>, new: Option<&Value>) {
        let [old, new] = [old, new].map(|value| value.and_then(Value::as_object));
        for (name, before) in old.into_iter().flatten() {
            // No manager owns this field, and it is the largest part of many objects.
            if name == "managedFields" && matches!(of, Type::Object(object) if object.name == "ObjectMeta") {
                continue;
            }
            let after = new.and_then(|new| new.get(name));
            self.insert(|| field_step(name), Self::between(of.child(name), Some(before), after));
        }
        for (name, after) in new.into_iter().flatten() {
            if !old.is_some_and(|old| old.contains_key(name)) {
                self.insert(|| field_step(name), Self::between(of.child(name), None, Some(after)));
            }
        }
    }

    fn compare_items(&mut self, list: &Type, old: Option<&Value>, new: Option<&Value>) {
        let mut old = items_by_step(list, old);
        for (step, after) in items_by_step(list, new) {
            let before = old.remove(&step).unwrap_or_default();
            self.insert(|| step, Self::between_items(list.child(""), &before, &after));
        }
        for (step, before) in old {
            self.insert(|| step, Self::between_items(list.child(""), &before, &[]));
        }
    }

    /// Compares all the items that have one key.
    fn between_items<'a>(of: &Type, old: &[&'a Value], new: &[&'a Value]) -> Self {
        let only = |items: &[&'a Value]| items.first().copied().filter(|_| items.len() == 1);
        let mut changes = Self::between(of, only(old), only(new));
        changes.written.member |= new.len() > 1 && old != new;
        changes.removed.member |= old.len() > 1 && new.len() <= 1;
        changes
    }

    fn insert(&mut self, step: impl FnOnce() -> String, child: Self) {
        if !child.written.is_empty() || !child.removed.is_empty() {
            let step = step();
            self.written.insert(step.clone(), child.written);
            self.removed.insert(step, child.removed);
        }
    }
}
