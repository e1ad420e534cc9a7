//! Events, which two API groups serve from one store.

use serde_json::Value;

use super::{DEFAULT, Dependents, Strategy};
use crate::server::checks::{Errors, Format};
use crate::server::json::Json;

/// The names of a field in the core group and in `events.k8s.io`.
const RENAMED: [[&str; 2]; 7] = [
    ["involvedObject", "regarding"],
    ["message", "note"],
    ["reportingComponent", "reportingController"],
    ["source", "deprecatedSource"],
    ["firstTimestamp", "deprecatedFirstTimestamp"],
    ["lastTimestamp", "deprecatedLastTimestamp"],
    ["count", "deprecatedCount"],
];

const ANY_EVENT: Strategy = Strategy { dependents: Dependents::None, is_created_by_update: true, ..DEFAULT };

pub(in crate::server) static CORE_EVENT: Strategy = Strategy {
    validate: |event, _, errors| {
        let namespace = event["involvedObject"]["namespace"].as_str().unwrap_or("default");
        if event["eventTime"].is_null() && event["metadata"]["namespace"] != namespace {
            errors.invalid("involvedObject.namespace", &namespace.into(), "does not match event.namespace");
        }
    },
    name_format: Format::PathSegment,
    selectable_fields: &[
        "involvedObject.apiVersion",
        "involvedObject.fieldPath",
        "involvedObject.kind",
        "involvedObject.name",
        "involvedObject.namespace",
        "involvedObject.resourceVersion",
        "involvedObject.uid",
        "reason",
        "reportingComponent",
        "source",
        "type",
    ],
    ..ANY_EVENT
};

pub(in crate::server) static EVENT: Strategy = Strategy {
    validate,
    selectable_fields: &[
        "regarding.apiVersion",
        "regarding.fieldPath",
        "regarding.kind",
        "regarding.name",
        "regarding.namespace",
        "regarding.resourceVersion",
        "regarding.uid",
        "reason",
        "reportingController",
        "type",
    ],
    ..ANY_EVENT
};

/// Gives an Event the field names of the other group.
pub(in crate::server) fn rename_fields(event: &mut Value) {
    let is_core = event["apiVersion"] == "v1";
    let Some(members) = event.as_object_mut() else { return };
    for [core, newer] in RENAMED {
        let (from, to) = if is_core { (core, newer) } else { (newer, core) };
        members.remove(from).map(|value| members.insert(to.into(), value));
    }
    // Only the core group writes these when they are empty.
    if is_core {
        members.retain(|key, value| !key.starts_with("reporting") || value != "");
    } else {
        ["reportingComponent", "reportingInstance"].iter().for_each(|key| event.set_default(key, ""));
    }
}

/// What the field selector `source` compares.
pub(in crate::server) fn source(event: &Value) -> &Value {
    event["source"].get("component").unwrap_or(&event["reportingComponent"])
}

fn validate(event: &Value, old: Option<&Value>, errors: &mut Errors) {
    if let Some(old) = old {
        let fixed = ["regarding", "related", "reason", "note", "type", "action", "eventTime", "reportingController"];
        return errors.immutable(event, old, &fixed);
    }
    errors.present("eventTime", &event["eventTime"]);
    if !matches!(event["type"].text(), "Normal" | "Warning") {
        errors.invalid("type", &event["type"], "must be Normal or Warning");
    }
    if errors.present("reportingComponent", &event["reportingController"]) {
        errors.format("reportingComponent", event["reportingController"].text(), Format::QualifiedName);
    }
    for key in ["reportingInstance", "action", "reason"] {
        if errors.present(key, &event[key]) && event[key].text().len() > 128 {
            errors.invalid(key, &"".into(), "can have at most 128 characters");
        }
    }
    if event["note"].text().len() > 1024 {
        errors.invalid("message", &"".into(), "can have at most 1024 characters");
    }
}
