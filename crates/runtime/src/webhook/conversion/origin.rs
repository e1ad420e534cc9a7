//! What an object's metadata shows of why the API server sent it. A review does not say.

use serde_json::Value;

/// Whether the object is on its way to or from etcd, which keeps no resourceVersion in it. Such an object is whole.
pub(super) fn is_for_storage(object: &Value) -> bool {
    let metadata = &object["metadata"];
    metadata["uid"].is_string() && metadata["resourceVersion"].as_str().is_none_or(str::is_empty)
}

/// Whether an apply has taken out the server's own metadata. A new object has no UID either, but has `managedFields`.
pub(super) fn lacks_server_metadata(object: &Value) -> bool {
    object["metadata"]["uid"].is_null() && object["metadata"]["managedFields"].is_null()
}

/// The entries of `managedFields` that applies have made.
pub(super) fn appliers(object: &Value) -> Vec<&Value> {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries.filter(|entry| entry["operation"] == "Apply").collect()
}

/// Whether an applier owns a field that the object lacks, which shows that the server took it out.
pub(super) fn lacks_applied_field(object: &Value, appliers: &[&Value]) -> bool {
    let mut at_this_version = appliers.iter().filter(|entry| entry["apiVersion"] == object["apiVersion"]);
    at_this_version.any(|entry| !has_all(object, &entry["fieldsV1"]))
}

fn has_all(value: &Value, fields: &Value) -> bool {
    fields.as_object().into_iter().flatten().all(|(step, within)| {
        let mut items = value.as_array().into_iter().flatten();
        let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
        let part = match step.split_once(':') {
            Some(("f", name)) => value.get(name),
            Some(("v", text)) => items.find(|item| **item == parse(text)),
            Some(("k", text)) => {
                let keys = parse(text);
                items.find(|item| keys.as_object().into_iter().flatten().all(|(key, wanted)| item[key] == *wanted))
            }
            _ => Some(value),
        };
        part.is_some_and(|part| has_all(part, within))
    })
}
