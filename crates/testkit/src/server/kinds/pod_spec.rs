//! The defaults and validation that a pod shares with a pod template.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::containers::{self, default_field_reference};
use super::volumes;
use crate::server::checks::{Errors, Format};
use crate::server::json::Json;

pub(super) fn apply_defaults(spec: &mut Value) {
    spec.set_default("dnsPolicy", "ClusterFirst");
    spec.set_default("restartPolicy", "Always");
    spec.set_default("schedulerName", "default-scheduler");
    spec.set_default("securityContext", json!({}));
    spec.set_default("terminationGracePeriodSeconds", 30);
    spec.set_default("serviceAccountName", spec["serviceAccount"].clone());
    spec.set("serviceAccount", spec["serviceAccountName"].clone());
    for key in ["initContainers", "containers"] {
        spec.each_mut(key).for_each(containers::apply_defaults);
    }
    spec.each_mut("volumes").for_each(default_volume);
}

fn default_volume(volume: &mut Value) {
    if volume.members().all(|(key, _)| key == "name") {
        volume.set("emptyDir", json!({}));
    }
    for key in ["configMap", "secret", "downwardAPI", "projected"] {
        if let Some(source) = volume.get_mut(key) {
            source.set_default("defaultMode", 0o644);
            source.each_mut("items").for_each(default_field_reference);
            for projection in source.each_mut("sources") {
                if let Some(token) = projection.get_mut("serviceAccountToken") {
                    token.set_default("expirationSeconds", 3600);
                }
                if let Some(fields) = projection.get_mut("downwardAPI") {
                    fields.each_mut("items").for_each(default_field_reference);
                }
            }
        }
    }
    volumes::default_source(volume);
    if let Some(claim) = volume.pointer_mut("/ephemeral/volumeClaimTemplate/spec") {
        claim.set_default("volumeMode", "Filesystem");
    }
}

/// `claims` are the names of volumes that the pod will be given, as by a StatefulSet.
pub(super) fn validate_template(path: &str, template: &Value, claims: &[&str], errors: &mut Errors) {
    errors.labels(format_args!("{path}.labels"), &template["metadata"]["labels"]);
    errors.annotations(format_args!("{path}.annotations"), &template["metadata"]["annotations"]);
    validate(&format!("{path}.spec"), &template["spec"], claims, errors);
}

pub(super) fn validate(path: &str, spec: &Value, claims: &[&str], errors: &mut Errors) {
    let mut volumes = BTreeSet::new();
    for (index, volume) in spec["volumes"].items().iter().enumerate() {
        errors.unique_name(format_args!("{path}.volumes[{index}]"), volume, &mut volumes);
        let sources = volume.members().filter(|(key, _)| *key != "name");
        if let Some(extra) = sources.map(|(key, _)| key).min().filter(|_| volume.members().count() > 2) {
            errors
                .forbidden(format_args!("{path}.volumes[{index}].{extra}"), "may not specify more than 1 volume type");
        }
    }
    volumes.extend(claims);
    if spec["containers"].items().is_empty() {
        errors.required(format_args!("{path}.containers"), "");
    }
    let mut names = BTreeSet::new();
    for key in ["containers", "initContainers"] {
        for (index, container) in spec[key].items().iter().enumerate() {
            let path = format!("{path}.{key}[{index}]");
            errors.unique_name(&path, container, &mut names);
            containers::validate(&path, container, &volumes, errors);
        }
    }
    errors.one_of(format_args!("{path}.restartPolicy"), &spec["restartPolicy"], &["Always", "OnFailure", "Never"]);
    let dns_policies = ["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"];
    errors.one_of(format_args!("{path}.dnsPolicy"), &spec["dnsPolicy"], &dns_policies);
    errors.labels(format_args!("{path}.nodeSelector"), &spec["nodeSelector"]);
    let names = [
        ("serviceAccountName", Format::Subdomain),
        ("nodeName", Format::Subdomain),
        ("hostname", Format::Label),
        ("subdomain", Format::Label),
    ];
    for (key, format) in names {
        spec[key].as_str().inspect(|name| errors.format(format_args!("{path}.{key}"), name, format));
    }
}
