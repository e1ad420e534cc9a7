//! The validation of a CustomResourceDefinition.

use serde_json::Value;

use super::checks::{Errors, Format};
use super::definitions::storage_versions;
use super::json::Json;
use super::schema::{FieldError, Schema};

const APPROVAL: &str = "api-approved.kubernetes.io";

pub(super) fn validate(definition: &Value, old: Option<&Value>, errors: &mut Errors) {
    let spec = &definition["spec"];
    let name = &definition["metadata"]["name"];
    if *name != format!("{}.{}", spec["names"]["plural"].text(), spec["group"].text()) {
        errors.invalid("metadata.name", name, "must be spec.names.plural+\".\"+spec.group");
    }
    if errors.present("spec.group", &spec["group"]) && !spec["group"].text().contains('.') {
        errors.invalid("spec.group", &spec["group"], "should be a domain with at least one dot");
    }
    if errors.present("spec.scope", &spec["scope"]) {
        errors.one_of("spec.scope", &spec["scope"], &["Cluster", "Namespaced"]);
    }
    errors.present("spec.names.kind", &spec["names"]["kind"]);
    if errors.present("spec.names.plural", &spec["names"]["plural"]) {
        errors.format("spec.names.plural", spec["names"]["plural"].text(), Format::ServiceName);
    }
    for (index, name) in spec["names"]["shortNames"].items().iter().enumerate() {
        errors.format(format_args!("spec.names.shortNames[{index}]"), name.text(), Format::ServiceName);
    }
    let group = format!(".{}", spec["group"].text());
    if [".k8s.io", ".kubernetes.io"].iter().any(|domain| group.ends_with(domain)) {
        errors.present(
            format_args!("metadata.annotations[{APPROVAL}]"),
            &definition["metadata"]["annotations"][APPROVAL],
        );
    }
    if storage_versions(definition).count() != 1 {
        errors.invalid("spec.versions", &"".into(), "must have exactly one version marked as storage version");
    }
    for (index, version) in spec["versions"].items().iter().enumerate() {
        errors.format(format_args!("spec.versions[{index}].name"), version["name"].text(), Format::ServiceName);
        // The real server names what a lone version has as if it were the definition's.
        let is_alone = spec["versions"].items().len() == 1;
        validate_presentation(
            &if is_alone { "spec".into() } else { format!("spec.versions[{index}]") },
            version,
            errors,
        );
        let path = format!("spec.versions[{index}].schema.openAPIV3Schema");
        match version.at("schema.openAPIV3Schema") {
            Value::Null => errors.required(path, ""),
            schema => errors.0.extend(Schema::of_crd(schema).err().into_iter().flatten().map(|error| FieldError {
                field: format!("{path}.{}", error.field).trim_end_matches('.').into(),
                ..error
            })),
        }
    }
    for (index, stored) in definition["status"]["storedVersions"].items().iter().enumerate() {
        if !spec["versions"].items().iter().any(|version| version["name"] == *stored) {
            errors.invalid(format_args!("status.storedVersions[{index}]"), stored, "must appear in spec.versions");
        }
    }
    errors.one_of("spec.conversion.strategy", &spec["conversion"]["strategy"], &["None", "Webhook"]);
    if spec["conversion"]["strategy"] == "Webhook" && spec.at("conversion.webhook.clientConfig").is_null() {
        errors.required("spec.conversion.webhookClientConfig", "required when strategy is set to Webhook");
    }
    if spec["conversion"]["strategy"] == "Webhook" && spec.at("conversion.webhook.conversionReviewVersions").is_null() {
        errors.required("spec.conversion.conversionReviewVersions", "");
    }
    if let Some(old) = old {
        errors.immutable(definition, old, &["spec.group", "spec.scope", "spec.names.kind", "spec.names.plural"]);
    }
}

fn validate_presentation(path: &str, version: &Value, errors: &mut Errors) {
    for (index, column) in version["additionalPrinterColumns"].items().iter().enumerate() {
        let path = format!("{path}.additionalPrinterColumns[{index}]");
        errors.present(format_args!("{path}.name"), &column["name"]);
        let (field, types) = (format!("{path}.type"), ["boolean", "date", "integer", "number", "string"]);
        if errors.present(&field, &column["type"]) && !types.contains(&column["type"].text()) {
            errors.invalid(field, &column["type"], format_args!("must be one of {}", types.join(", ")));
        }
        validate_path(&format!("{path}.JSONPath"), &column["jsonPath"], ".", errors);
    }
    if let Some(scale) = version["subresources"].get("scale") {
        for (key, start) in [("specReplicasPath", ".spec."), ("statusReplicasPath", ".status.")] {
            validate_path(&format!("{path}.subresources.scale.{key}"), &scale[key], start, errors);
        }
    }
}

fn validate_path(field: &str, path: &Value, start: &str, errors: &mut Errors) {
    if errors.present(field, path) && !path.text().starts_with(start) {
        errors.invalid(field, path, format_args!("must be a simple JSON path that begins with {start:?}"));
    }
}
