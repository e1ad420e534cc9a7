//! Small operations on objects that are held as JSON.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube_lookout::selector::{LabelSelector, LabelSet};
use serde::Deserialize;
use serde_json::Value;

pub(crate) trait Json {
    /// The string, or `""` for any other value.
    fn text(&self) -> &str;
    /// The integer, or 0 for any other value.
    fn integer(&self) -> i64;
    /// The items of a list, or none for any other value.
    fn items(&self) -> &[Value];
    /// The members of an object, or none for any other value.
    fn members(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// The value at a path such as `spec.replicas`, or null.
    fn at(&self, path: &str) -> &Value;
    /// The items of the list under `key`.
    fn each_mut(&mut self, key: &str) -> impl Iterator<Item = &mut Value>;
    /// Sets a member. Null, or an empty list, removes it, which is how the API writes a field that is not set.
    fn set(&mut self, key: &str, value: impl Into<Value>);
    fn set_default(&mut self, key: &str, value: impl Into<Value>);
    fn unset(&mut self, key: &str);
    /// Makes a member the same as that of `source`.
    fn copy_from(&mut self, source: &Value, key: &str);
    /// Adds an item to the list under `key`.
    fn push(&mut self, key: &str, item: impl Into<Value>);
    /// Whether a list has this string.
    fn has(&self, item: &str) -> bool;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn integer(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn members(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self, |parent, key| &parent[key])
    }

    fn each_mut(&mut self, key: &str) -> impl Iterator<Item = &mut Value> {
        self.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        if value.is_null() || value.as_array().is_some_and(Vec::is_empty) {
            self.unset(key);
        } else if self.is_object() || self.is_null() {
            self[key] = value;
        }
    }

    fn set_default(&mut self, key: &str, value: impl Into<Value>) {
        if self[key].is_null() {
            self.set(key, value);
        }
    }

    fn unset(&mut self, key: &str) {
        self.as_object_mut().map(|members| members.remove(key));
    }

    fn copy_from(&mut self, source: &Value, key: &str) {
        match source.get(key) {
            Some(value) if self.get(key) == Some(value) => {}
            Some(value) => self[key] = value.clone(),
            None => self.unset(key),
        }
    }

    fn push(&mut self, key: &str, item: impl Into<Value>) {
        match self.get_mut(key) {
            Some(Value::Array(items)) => items.push(item.into()),
            _ => self.set(key, vec![item.into()]),
        }
    }

    fn has(&self, item: &str) -> bool {
        self.items().iter().any(|candidate| candidate == item)
    }
}

/// The `labels` of an object's metadata.
pub(super) struct Labels<'a>(pub(super) &'a Value);

impl LabelSet for Labels<'_> {
    fn label(&self, key: &str) -> Option<&str> {
        self.0[key].as_str()
    }
}

/// Reads a selector that has `matchLabels` and `matchExpressions`. `None` if it is absent or invalid.
pub(super) fn label_selector(selector: &Value) -> Option<LabelSelector> {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
    LabelSelector::try_from(&meta::LabelSelector::deserialize(selector).ok()?).ok()
}

/// Reads a selector that is a map of labels.
pub(super) fn map_selector(labels: &Value) -> Option<LabelSelector> {
    LabelSelector::try_from(&BTreeMap::<String, String>::deserialize(labels).ok()?).ok()
}

pub(super) fn selects(selector: &Value, object: &Value) -> bool {
    label_selector(selector).is_some_and(|selector| selector.matches(&Labels(&object["metadata"]["labels"])))
}

/// The bytes of every key and string, which is a little less than the size of the JSON.
pub(super) fn text_size(value: &Value) -> usize {
    match value {
        Value::Object(members) => members.iter().map(|(key, member)| key.len() + text_size(member)).sum(),
        Value::Array(items) => items.iter().map(text_size).sum(),
        other => other.text().len(),
    }
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Whether `status.conditions` has this type with the status `True`.
pub(super) fn has_condition(object: &Value, name: &str) -> bool {
    object["status"]["conditions"].items().iter().any(|it| it["type"] == name && it["status"] == "True")
}

/// Adds a condition or replaces the one of its type. Its `lastTransitionTime` moves only if its status does.
pub(super) fn set_condition(object: &mut Value, mut condition: Value, now: Timestamp) {
    condition["lastTransitionTime"] = time(now);
    let status = &mut object["status"];
    if let Some(present) = status.each_mut("conditions").find(|present| present["type"] == condition["type"]) {
        if present["status"] == condition["status"] {
            condition.copy_from(present, "lastTransitionTime");
        }
        *present = condition;
        return;
    }
    status.push("conditions", condition);
}

/// A time as the API writes it, in whole seconds.
pub(super) fn time(time: Timestamp) -> Value {
    format!("{time:.0}").into()
}

pub(super) fn seconds_after(time: Timestamp, seconds: i64) -> Timestamp {
    time.saturating_add(SignedDuration::from_secs(seconds)).unwrap_or(time)
}
