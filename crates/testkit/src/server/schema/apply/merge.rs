//! How an apply changes the object: the merge, and the removal of what is no longer applied.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::Value;

use super::field_set::{FieldSet, field_step};
use super::parts::{has_no_parts, is_granular, item_step};
use crate::server::schema::types::Type;

pub(super) fn merge(of: &Type, live: &mut Value, config: &Value) {
    if !is_granular(of, live) || !is_granular(of, config) || has_no_parts(live) {
        *live = config.clone();
        return;
    }
    match (live, config) {
        (Value::Object(live), Value::Object(config)) => {
            for (name, value) in config {
                match live.get_mut(name) {
                    Some(field) => merge(of.child(name), field, value),
                    None => _ = live.insert(name.clone(), value.clone()),
                }
            }
        }
        (Value::Array(live), Value::Array(config)) => *live = merge_items(of, std::mem::take(live), config),
        // A null in the configuration leaves the parts to their owners.
        _ => {}
    }
}

/// The applied items come in the configuration's order. The other items keep their order, and stay behind the applied
/// item that they followed, as far as the two orders agree.
fn merge_items(list: &Type, live: Vec<Value>, config: &[Value]) -> Vec<Value> {
    let applied: Vec<_> = config.iter().map(|item| (item_step(list, item), item)).collect();
    // Each entry of `layout` is a live item, whose value has moved to `shared` if it is also applied.
    let mut layout = VecDeque::new();
    let mut shared = BTreeMap::new();
    for item in live {
        let step = item_step(list, &item);
        if applied.iter().any(|(applied, _)| *applied == step) {
            // Items that repeat a key are replaced, not merged.
            shared.entry(step.clone()).and_modify(|repeated| *repeated = Value::Null).or_insert(item);
            layout.push_back((step, None));
        } else {
            layout.push_back((step, Some(item)));
        }
    }

    let mut merged = Vec::new();
    let mut placed = BTreeSet::new();
    for (position, (step, item)) in applied.iter().enumerate() {
        let next_shared = applied[position..].iter().map(|(step, _)| step).find(|&step| shared.contains_key(step));
        while let Some((live_step, live_item)) = layout.pop_front_if(|(live_step, _)| Some(&*live_step) != next_shared)
        {
            merged.extend(live_item);
            if next_shared.is_none() && placed.contains(&live_step) {
                break;
            }
        }
        layout.pop_front_if(|(live_step, _)| live_step == step);
        let mut value = shared.remove(step).unwrap_or_default();
        merge(list.child(""), &mut value, item);
        merged.push(value);
        placed.insert(step);
    }
    merged.extend(layout.into_iter().filter_map(|(_, item)| item));
    merged
}

/// Removes what a manager applied last time and nobody owns now. An object or list that is left empty becomes null.
pub(super) fn remove_abandoned(of: &Type, value: &mut Value, last_applied: &FieldSet, owned: &FieldSet) {
    if !is_granular(of, value) || has_no_parts(value) {
        return;
    }
    let keep = |step: String, is_declared: bool, of: &Type, value: &mut Value| {
        let Some(last_applied) = last_applied.child(&step) else { return true };
        let unowned = FieldSet::default();
        let owned = owned.child(&step).unwrap_or(&unowned);
        // To own a part of a declared field is to own the field. An item or a map's key must be owned itself.
        let includes = |set: &FieldSet| set.member || (is_declared && set.has_children());
        if includes(last_applied) && !includes(owned) {
            return false;
        }
        remove_abandoned(of, value, last_applied, owned);
        true
    };
    match value {
        Value::Object(fields) => {
            fields.retain(|name, value| keep(field_step(name), of.declared(name).is_some(), of.child(name), value));
        }
        Value::Array(items) => items.retain_mut(|item| keep(item_step(of, item), false, of.child(""), item)),
        _ => {}
    }
    if has_no_parts(value) {
        *value = Value::Null;
    }
}
