//! CRDs for other projects' kinds, in a cluster that lacks their own.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

/// Gives its one version a schema that keeps every field, and columns from pairs of a name and a path.
pub(crate) fn open(
    definition: CustomResourceDefinition,
    subresources: &Value,
    columns: &[[&str; 2]],
) -> CustomResourceDefinition {
    let column = |[name, path]: &[&str; 2]| json!({"name": name, "jsonPath": path, "type": "string"});
    let age = json!({"name": "Age", "jsonPath": ".metadata.creationTimestamp", "type": "date"});
    let mut whole = json!(definition);
    let version = &mut whole["spec"]["versions"][0];
    version["schema"] = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    version["subresources"] = subresources.clone();
    version["additionalPrinterColumns"] = columns.iter().map(column).chain([age]).collect();
    serde_json::from_value(whole).unwrap_or(definition)
}
