//! Compares the JSON of objects. No I/O.

use serde_json::{Map, Value};

use crate::hash::stable_hash;

/// The members by which an edited item of a list is known for the same.
const IDENTITIES: [&str; 2] = ["name", "type"];

/// An edit that cannot be written without losing something. It holds the path of a list, last step first.
#[derive(Debug, thiserror::Error)]
#[error("the list {} has fields that the Rust type lacks, and they would be lost; use a patch", self.list())]
pub(crate) struct Lossy(Vec<String>);

impl Lossy {
    pub(crate) fn list(&self) -> String {
        self.0.iter().rev().cloned().collect::<Vec<_>>().join(".")
    }
}

pub(super) fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, member| {
            remove_nulls(member);
            !member.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// Makes in `stored` the edit that turned `old` into `new`. `old` is as much of `stored` as some Rust type could hold.
pub(crate) fn rebase(old: &Value, new: &Value, stored: &Value) -> Result<Value, Lossy> {
    match (new, stored) {
        _ if old == new => Ok(stored.clone()),
        (Value::Object(edited), Value::Object(members)) => {
            let mut members = members.clone();
            for key in old
                .as_object()
                .into_iter()
                .flat_map(Map::keys)
                .chain(edited.keys().filter(|key| old.get(key).is_none()))
            {
                let member = rebase(&old[key], &new[key], &stored[key])
                    .map_err(|Lossy(path)| Lossy([path, vec![key.clone()]].concat()))?;
                if member != stored[key] {
                    _ = if member.is_null() { members.remove(key) } else { members.insert(key.clone(), member) };
                }
            }
            Ok(members.into())
        }
        (Value::Array(edited), Value::Array(items)) if !holds(old, stored) => {
            let old = old.as_array().filter(|old| old.len() == items.len()).ok_or(Lossy(Vec::new()))?;
            rebase_items(old.iter().zip(items).collect(), edited)
        }
        _ => {
            let mut new = new.clone();
            remove_nulls(&mut new);
            Ok(new)
        }
    }
}

fn rebase_items(mut unpaired: Vec<(&Value, &Value)>, edited: &[Value]) -> Result<Value, Lossy> {
    let mut pair = |is_same: &dyn Fn(&Value) -> bool, is_ambiguous_fine: bool| {
        let places: Vec<_> = (0..unpaired.len()).filter(|&place| is_same(unpaired[place].0)).collect();
        places.first().filter(|_| is_ambiguous_fine || places.len() == 1).map(|&place| unpaired.remove(place))
    };
    let mut pairs: Vec<_> = edited.iter().map(|new| pair(&|old| old == new, true)).collect();
    for (paired, new) in pairs.iter_mut().zip(edited).filter(|(paired, _)| paired.is_none()) {
        let identity = IDENTITIES.iter().find(|member| new[member].is_string());
        *paired = identity.and_then(|member| pair(&|old| old[member] == new[member], false));
    }
    // An item that looks new may be an edit of one that looks removed.
    // A condition, though, never changes its type.
    let is_doubtful =
        |(paired, new): (&Option<_>, &Value)| paired.is_none() && new.get("status").and(new.get("type")).is_none();
    if pairs.iter().zip(edited).any(is_doubtful) && unpaired.iter().any(|(old, stored)| !holds(old, stored)) {
        return Err(Lossy(Vec::new()));
    }
    let rebased = pairs.into_iter().zip(edited).map(|(paired, new)| {
        let (old, stored) = paired.unwrap_or((&Value::Null, &Value::Null));
        rebase(old, new, stored)
    });
    rebased.collect()
}

/// Whether `typed` has everything that `stored` has.
fn holds(typed: &Value, stored: &Value) -> bool {
    match (typed, stored) {
        _ if is_nothing(stored) => true,
        (Value::Object(_), Value::Object(members)) => members.iter().all(|(key, member)| holds(&typed[key], member)),
        (Value::Array(typed), Value::Array(items)) => {
            typed.len() == items.len() && typed.iter().zip(items).all(|(typed, item)| holds(typed, item))
        }
        _ => typed == stored,
    }
}

pub(super) fn merge_patch(from: &Value, to: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (from, to) else { return to.clone() };
    let changed = before.keys().chain(after.keys()).filter(|key| from[key] != to[key]);
    Value::Object(changed.map(|key| (key.clone(), merge_patch(&from[key], &to[key]))).collect())
}

/// Changes whenever an object changes in the fields that `body` applied, or its manager loses any of them. `None` if the
/// object does not show all of them, as a Secret does not show its `stringData`.
pub(super) fn fingerprint(object: &Value, body: &Value, manager: &str, subresource: Option<&str>) -> Option<u64> {
    let mut managers = object["metadata"]["managedFields"].as_array()?.iter();
    let owned = managers.find(|entry| {
        entry["manager"] == manager && entry["operation"] == "Apply" && entry["subresource"].as_str() == subresource
    });
    Some(stable_hash((project(object, body)?, owned.map(|entry| &entry["fieldsV1"]))))
}

fn project(object: &Value, body: &Value) -> Option<Value> {
    match body {
        Value::Object(members) if object.is_object() => members
            .iter()
            .map(|(key, member)| Some((key.clone(), project(&object[key], member)?)))
            .collect::<Option<_>>()
            .map(Value::Object),
        Value::Object(members) if !members.is_empty() => None,
        // Other writers' conditions are none of this apply's concern.
        Value::Array(ours)
            if !ours.is_empty() && ours.iter().all(|it| it.get("status").and(it.get("type")).is_some()) =>
        {
            let stored = object.as_array().into_iter().flatten();
            Some(stored.filter(|it| ours.iter().any(|own| own["type"] == it["type"])).map(canonical).collect())
        }
        _ => Some(canonical(object)),
    }
}

/// The same whether it came as JSON or as protobuf.
fn canonical(value: &Value) -> Value {
    match value {
        _ if is_nothing(value) => Value::Null,
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(members) => {
            let is_claim =
                members.get("kind").is_some_and(|kind| kind == "PersistentVolumeClaim") && members.contains_key("spec");
            let kept = members.iter().filter(|(key, member)| {
                !(is_nothing(member) || is_claim && ["apiVersion", "kind"].contains(&key.as_str()))
            });
            Value::Object(kept.map(|(key, member)| (key.clone(), canonical(member))).collect())
        }
        _ => value.clone(),
    }
}

fn is_nothing(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The Rust type lacks every member named `extra`.
    fn patch_for(stored: &Value, edit: impl FnOnce(&mut Value)) -> Result<Value, String> {
        let old: Value = serde_json::from_str(&stored.to_string().replace(r#""extra":1,"#, "")).unwrap();
        let mut new = old.clone();
        edit(&mut new);
        rebase(&old, &new, stored).map(|wanted| merge_patch(stored, &wanted)).map_err(|lossy| lossy.to_string())
    }

    #[test]
    fn an_edit_keeps_what_the_type_left_out() {
        let (a, b) = (json!({"extra": 1, "name": "a", "size": 1}), json!({"extra": 1, "name": "b"}));
        let stored = json!({"spec": {"extra": 1, "gone": 1, "items": [a, b]}});
        let items = |edit: fn(&mut Vec<Value>)| {
            let patch = patch_for(&stored, |new| edit(new["spec"]["items"].as_array_mut().unwrap()));
            patch.map(|patch| patch["spec"]["items"].clone())
        };
        assert_eq!(patch_for(&stored, |_| ()), Ok(json!({})));
        assert_eq!(patch_for(&stored, |new| new["spec"]["gone"] = Value::Null), Ok(json!({"spec": {"gone": null}})));
        assert_eq!(items(|items| items.reverse()), Ok(json!([b, a])));
        assert_eq!(items(|items| drop(items.remove(0))), Ok(json!([b])));
        assert_eq!(items(|items| items.push(json!({"name": "c", "size": null}))), Ok(json!([a, b, {"name": "c"}])));
        assert_eq!(items(|items| items[0]["size"] = json!(2)), Ok(json!([{"extra": 1, "name": "a", "size": 2}, b])));
        assert!(items(|items| items[0]["name"] = json!("z")).unwrap_err().starts_with("the list spec.items has"));
    }

    #[test]
    fn a_fingerprint_follows_only_what_was_applied() {
        let body = json!({"spec": {"cpu": 0.5, "ports": [80]}});
        let print = |spec: Value, owned: &str| {
            let managers = json!([{"manager": "me", "operation": "Apply", "fieldsV1": {owned: {}}}]);
            fingerprint(&json!({"metadata": {"managedFields": managers}, "spec": spec}), &body, "me", None)
        };
        let first = print(json!({"cpu": "500m", "ports": [80]}), "f:spec");
        assert!(first.is_some());
        assert_eq!(first, print(json!({"cpu": "500m", "ports": [80], "other": 1}), "f:spec"));
        assert_ne!(first, print(json!({"cpu": "1", "ports": [80]}), "f:spec"));
        assert_ne!(first, print(json!({"cpu": "500m", "ports": [80]}), "f:less"));
        assert_eq!(print(Value::Null, "f:spec"), None);
    }
}
