//! The server accepts conditions that `k8s-openapi` cannot decode. One writer's condition must not hide a whole object.

use serde_json::Value;

/// What Go decodes an absent time to, and writes back as absent.
const ZERO: &str = "0001-01-01T00:00:00Z";
/// The last second that a `Time` can hold. The server allows the whole of the next day too.
const LATEST: &str = "9999-12-30T22:00:00Z";

/// Gives each condition of the status a `lastTransitionTime`, and brings its times into range. False if none needed that.
pub(super) fn repair(object: &mut Value) -> bool {
    let conditions = object.pointer_mut("/status/conditions").and_then(Value::as_array_mut);
    let mut has_changed = false;
    for condition in conditions.into_iter().flatten().filter_map(Value::as_object_mut) {
        condition.entry("lastTransitionTime").or_insert(Value::Null);
        for (name, value) in condition.iter_mut().filter(|(name, _)| name.ends_with("Time")) {
            let repaired = match value {
                Value::Null if name == "lastTransitionTime" => ZERO,
                Value::String(time) if time.starts_with("9999-12-") && time.as_str() > LATEST => LATEST,
                _ => continue,
            };
            *value = repaired.into();
            has_changed = true;
        }
    }
    has_changed
}
