//! The validation of a container.

use std::collections::BTreeSet;

use serde_json::Value;

use super::containers::{PROBES, PROTOCOLS};
use super::magnitude;
use crate::server::checks::{Errors, Format};
use crate::server::json::Json;

const FIELDS_FOR_VARIABLES: [&str; 9] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
const OTHER_FIELDS: [&str; 5] =
    ["metadata.annotations", "metadata.labels", "spec.restartPolicy", "spec.schedulerName", "status.phase"];

/// `volumes` has the names that the container may mount.
pub(super) fn validate(path: &str, container: &Value, is_init: bool, volumes: &BTreeSet<&str>, errors: &mut Errors) {
    errors.present(format_args!("{path}.image"), &container["image"]);
    let policies = ["Always", "IfNotPresent", "Never"];
    errors.one_of(format_args!("{path}.imagePullPolicy"), &container["imagePullPolicy"], &policies);
    validate_ports(path, container, errors);
    for (index, variable) in container["env"].items().iter().enumerate() {
        errors.present(format_args!("{path}.env[{index}].name"), &variable["name"]);
        if !variable["valueFrom"].is_null() {
            validate_value_from(&format!("{path}.env[{index}].valueFrom"), variable, errors);
        }
    }
    validate_mounts(path, container, volumes, errors);
    for key in PROBES.into_iter().chain(["lifecycle"]).filter(|key| !container[key].is_null()) {
        let path = format!("{path}.{key}");
        if is_init && container["restartPolicy"] != "Always" {
            errors.forbidden(path, "may not be set for init containers without restartPolicy=Always");
        } else if key != "lifecycle" {
            validate_probe(&path, &container[key], key == "readinessProbe", errors);
        }
    }
    validate_resources(path, &container["resources"], errors);
}

fn validate_ports(path: &str, container: &Value, errors: &mut Errors) {
    let mut names = BTreeSet::new();
    for (index, port) in container["ports"].items().iter().enumerate() {
        let path = format!("{path}.ports[{index}]");
        if let Some(name) = port["name"].as_str() {
            errors.format(format_args!("{path}.name"), name, Format::PortName);
            if Format::PortName.allows(name) && !names.insert(name) {
                errors.duplicate(format_args!("{path}.name"), &port["name"]);
            }
        }
        match port["containerPort"].integer() {
            0 => errors.required(format_args!("{path}.containerPort"), ""),
            _ => errors.port(format_args!("{path}.containerPort"), &port["containerPort"]),
        }
        errors.one_of(format_args!("{path}.protocol"), &port["protocol"], &PROTOCOLS);
    }
}

fn validate_value_from(path: &str, variable: &Value, errors: &mut Errors) {
    let source = &variable["valueFrom"];
    match source.members().count() {
        0 => errors.invalid(path, &"".into(), "must specify a source"),
        1 if variable["value"].is_null() => {}
        1 => errors.invalid(path, &"".into(), "may not be specified when `value` is not empty"),
        _ => errors.invalid(path, &"".into(), "may not have more than one field specified at a time"),
    }
    for key in ["configMapKeyRef", "secretKeyRef"].into_iter().filter(|key| !source[key].is_null()) {
        errors.format(format_args!("{path}.{key}.name"), source[key]["name"].text(), Format::Subdomain);
        if errors.present(format_args!("{path}.{key}.key"), &source[key]["key"]) {
            errors.format(format_args!("{path}.{key}.key"), source[key]["key"].text(), Format::DataKey);
        }
    }
    let Some(field) = source.get("fieldRef").map(|reference| &reference["fieldPath"]) else { return };
    let path = format!("{path}.fieldRef.fieldPath");
    let is_entry = |map| field.text().strip_prefix(map).is_some_and(|key: &str| key.ends_with("']"));
    if OTHER_FIELDS.contains(&field.text()) {
        errors.one_of(path, field, &FIELDS_FOR_VARIABLES);
    } else if errors.present(&path, field)
        && !FIELDS_FOR_VARIABLES.contains(&field.text())
        && !["metadata.labels['", "metadata.annotations['"].into_iter().any(is_entry)
    {
        errors.invalid(path, field, "is not a field of a pod that a variable can have");
    }
}

fn validate_mounts(path: &str, container: &Value, volumes: &BTreeSet<&str>, errors: &mut Errors) {
    let mut mounted = BTreeSet::new();
    for (index, mount) in container["volumeMounts"].items().iter().enumerate() {
        errors.relative_path(format_args!("{path}.volumeMounts.subPath"), &mount["subPath"]);
        let path = format!("{path}.volumeMounts[{index}]");
        errors.present(format_args!("{path}.name"), &mount["name"]);
        if !volumes.contains(mount["name"].text()) {
            errors.add(format_args!("{path}.name"), "FieldValueNotFound", format!("Not found: {}", mount["name"]));
        }
        errors.present(format_args!("{path}.mountPath"), &mount["mountPath"]);
        if !mounted.insert(mount["mountPath"].text()) {
            errors.invalid(format_args!("{path}.mountPath"), &mount["mountPath"], "must be unique");
        }
    }
}

fn validate_probe(path: &str, probe: &Value, is_readiness: bool, errors: &mut Errors) {
    let mut handlers = ["exec", "httpGet", "tcpSocket", "grpc"].into_iter().filter(|it| !probe[it].is_null());
    match handlers.next() {
        None => errors.required(path, "must specify a handler type"),
        Some("exec") if probe["exec"]["command"].is_null() => errors.required(format_args!("{path}.exec.command"), ""),
        Some("exec") => {}
        Some(handler) => errors.port_or_name(format_args!("{path}.{handler}.port"), &probe[handler]["port"]),
    }
    for extra in handlers {
        errors.forbidden(format_args!("{path}.{extra}"), "may not specify more than 1 handler type");
    }
    errors.not_negative(path, probe, &["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "failureThreshold"]);
    if !is_readiness && probe["successThreshold"] != 1 {
        errors.invalid(format_args!("{path}.successThreshold"), &probe["successThreshold"], "must be 1");
    }
}

fn validate_resources(path: &str, resources: &Value, errors: &mut Errors) {
    for key in ["limits", "requests"] {
        for (name, amount) in resources[key].members() {
            let is_standard =
                ["cpu", "memory", "ephemeral-storage"].contains(&&**name) || name.starts_with("hugepages-");
            let field = format_args!("{path}.resources.{key}[{name}]");
            if !is_standard && !name.contains('/') {
                errors.invalid(field, &name.as_str().into(), "must be a standard resource for containers");
            } else if magnitude(amount) < 0.0 {
                errors.invalid(field, amount, "must be greater than or equal to 0");
            }
        }
    }
    for (name, request) in resources["requests"].members() {
        if let Some(limit) = resources["limits"].get(name).filter(|limit| magnitude(request) > magnitude(limit)) {
            let detail = format!("must be less than or equal to {name} limit of {}", limit.text());
            errors.invalid(format_args!("{path}.resources.requests"), request, detail);
        }
    }
}
