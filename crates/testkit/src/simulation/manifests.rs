//! Reads the manifests that a test gives as text.

use serde_json::Value;

use super::Result;
use crate::server::{Json, yaml_options};

/// The objects of a YAML stream. A list gives its items.
pub(super) fn parse(manifests: &str) -> Result<Vec<Value>> {
    let documents: Vec<Value> = serde_saphyr::from_str_multiple_with_options(manifests, yaml_options())
        .map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
        .map_err(|cause| format!("cannot parse the manifests: {cause}"))?;
    let objects = Vec::from_iter(documents.into_iter().filter(|document| !document.is_null()).flat_map(objects_in));
    if objects.is_empty() { Err("the manifests have no object".into()) } else { Ok(objects) }
}

fn objects_in(document: Value) -> Vec<Value> {
    let Some(kind) = document["kind"].text().strip_suffix("List").filter(|_| document["items"].is_array()) else {
        return vec![document];
    };
    let mut items = document["items"].items().to_vec();
    // The items of a list such as a ConfigMapList need not say what they are.
    for item in items.iter_mut().filter(|_| !kind.is_empty()) {
        item.set_default("apiVersion", document["apiVersion"].clone());
        item.set_default("kind", kind);
    }
    items
}
