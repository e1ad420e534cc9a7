//! Namespaces.

use jiff::Timestamp;
use serde_json::Value;

use super::{DEFAULT, Strategy};
use crate::server::checks::Format;
use crate::server::json::{Json, is_terminating};

pub(in crate::server) static NAMESPACE: Strategy = Strategy {
    apply_defaults,
    prepare,
    validate: |namespace, _, errors| errors.finalizer_domains("spec.finalizers", &namespace["spec"]["finalizers"]),
    validate_status: |namespace, _, errors| {
        let phase = &namespace["status"]["phase"];
        let (expected, state) =
            if is_terminating(namespace) { ("Terminating", "not empty") } else { ("Active", "empty") };
        if phase != expected {
            errors.invalid(
                "status.Phase",
                phase,
                format_args!("may only be '{expected}' if `deletionTimestamp` is {state}"),
            );
        }
    },
    name_format: Format::Label,
    selectable_fields: &["status.phase"],
    returns_deleted_object: true,
    ..DEFAULT
};

fn apply_defaults(namespace: &mut Value) {
    if let Some(name) = namespace["metadata"].get("name").cloned() {
        namespace["metadata"]["labels"].set("kubernetes.io/metadata.name", name);
    }
    namespace["status"].set_default("phase", "Active");
}

/// Only the `finalize` subresource changes `spec.finalizers`.
fn prepare(namespace: &mut Value, old: Option<&Value>, _: Timestamp) {
    apply_defaults(namespace);
    match old {
        Some(old) => namespace.copy_from(old, "spec"),
        None if namespace["spec"]["finalizers"].has("kubernetes") => {}
        None => namespace["spec"].push("finalizers", "kubernetes"),
    }
}
