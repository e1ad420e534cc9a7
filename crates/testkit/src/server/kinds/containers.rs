//! The defaults and validation of a container.

use std::collections::BTreeSet;

use serde_json::Value;

use super::magnitude;
use crate::server::checks::Errors;
use crate::server::json::Json;

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
pub(super) const PROTOCOLS: [&str; 3] = ["SCTP", "TCP", "UDP"];

pub(super) fn apply_defaults(container: &mut Value) {
    container.set_default("imagePullPolicy", pull_policy(container["image"].text()));
    container.set_default("terminationMessagePath", "/dev/termination-log");
    container.set_default("terminationMessagePolicy", "File");
    container.each_mut("ports").for_each(|port| port.set_default("protocol", "TCP"));
    container.each_mut("env").filter_map(|variable| variable.get_mut("valueFrom")).for_each(default_field_reference);
    for key in PROBES {
        let Some(probe) = container.get_mut(key) else { continue };
        for (key, value) in
            [("timeoutSeconds", 1), ("periodSeconds", 10), ("successThreshold", 1), ("failureThreshold", 3)]
        {
            probe.set_default(key, value);
        }
        default_handler(probe);
    }
    for key in ["postStart", "preStop"] {
        if let Some(handler) = container.get_mut("lifecycle").and_then(|lifecycle| lifecycle.get_mut(key)) {
            default_handler(handler);
        }
    }
}

pub(super) fn default_field_reference(source: &mut Value) {
    if let Some(reference) = source.get_mut("fieldRef") {
        reference.set_default("apiVersion", "v1");
    }
}

fn default_handler(handler: &mut Value) {
    if let Some(get) = handler.get_mut("httpGet") {
        get.set_default("path", "/");
        get.set_default("scheme", "HTTP");
    }
    if let Some(grpc) = handler.get_mut("grpc") {
        grpc.set_default("service", "");
    }
}

fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    let is_latest = tag.map_or(digest.is_empty() && !image.is_empty(), |tag| tag == "latest");
    if is_latest { "Always" } else { "IfNotPresent" }
}

/// `volumes` has the names that the container may mount.
pub(super) fn validate(path: &str, container: &Value, volumes: &BTreeSet<&str>, errors: &mut Errors) {
    errors.present(format_args!("{path}.image"), &container["image"]);
    let policies = ["Always", "IfNotPresent", "Never"];
    errors.one_of(format_args!("{path}.imagePullPolicy"), &container["imagePullPolicy"], &policies);
    validate_ports(path, container, errors);
    for (index, variable) in container["env"].items().iter().enumerate() {
        errors.present(format_args!("{path}.env[{index}].name"), &variable["name"]);
        if !variable["value"].is_null() && !variable["valueFrom"].is_null() {
            let detail = "may not be specified when `value` is not empty";
            errors.invalid(format_args!("{path}.env[{index}].valueFrom"), &"".into(), detail);
        }
    }
    let mut mounted = BTreeSet::new();
    for (index, mount) in container["volumeMounts"].items().iter().enumerate() {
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
    for key in PROBES.into_iter().filter(|key| !container[key].is_null()) {
        let mut handlers =
            ["exec", "httpGet", "tcpSocket", "grpc"].into_iter().filter(|it| !container[key][it].is_null());
        if handlers.next().is_none() {
            errors.required(format_args!("{path}.{key}"), "must specify a handler type");
        }
        for extra in handlers {
            errors.forbidden(format_args!("{path}.{key}.{extra}"), "may not specify more than 1 handler type");
        }
    }
    let resources = &container["resources"];
    for (name, request) in resources["requests"].members() {
        if let Some(limit) = resources["limits"].get(name).filter(|limit| magnitude(request) > magnitude(limit)) {
            let detail = format!("must be less than or equal to {name} limit of {}", limit.text());
            errors.invalid(format_args!("{path}.resources.requests"), request, detail);
        }
    }
}

fn validate_ports(path: &str, container: &Value, errors: &mut Errors) {
    let mut names = BTreeSet::new();
    for (index, port) in container["ports"].items().iter().enumerate() {
        let path = format!("{path}.ports[{index}]");
        if let Some(name) = port["name"].as_str() {
            if name.len() > 15 {
                errors.invalid(format_args!("{path}.name"), &port["name"], "must be no more than 15 characters");
            } else if !names.insert(name) {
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
