//! The defaults and validation that a pod shares with a pod template.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::containers::{self, default_field_reference};
use super::{container_checks, placement, volumes};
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
    let (mut names, mut volumes) = (BTreeSet::new(), BTreeSet::new());
    for (index, volume) in spec["volumes"].items().iter().enumerate() {
        let (path, earlier) = (format!("{path}.volumes[{index}]"), errors.0.len());
        errors.unique_name(&path, volume, &mut names);
        validate_volume(&path, volume, errors);
        // A mount of an invalid volume is an error too.
        volumes.extend((errors.0.len() == earlier).then(|| volume["name"].text()));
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
            container_checks::validate(&path, container, key == "initContainers", &volumes, errors);
        }
    }
    errors.one_of(format_args!("{path}.restartPolicy"), &spec["restartPolicy"], &["Always", "OnFailure", "Never"]);
    let dns_policies = ["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"];
    errors.one_of(format_args!("{path}.dnsPolicy"), &spec["dnsPolicy"], &dns_policies);
    placement::validate(path, spec, errors);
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

fn validate_volume(path: &str, volume: &Value, errors: &mut Errors) {
    let sources = volume.members().filter(|(key, _)| *key != "name");
    if let Some(extra) = sources.map(|(key, _)| key).min().filter(|_| volume.members().count() > 2) {
        return errors.forbidden(format_args!("{path}.{extra}"), "may not specify more than 1 volume type");
    }
    let names =
        [("configMap", "name"), ("secret", "secretName"), ("persistentVolumeClaim", "claimName"), ("hostPath", "path")];
    for (key, name) in names.into_iter().filter(|(key, _)| !volume[key].is_null()) {
        errors.present(format_args!("{path}.{key}.{name}"), &volume[key][name]);
    }
    for key in ["configMap", "secret", "downwardAPI", "projected"] {
        let mode = &volume[key]["defaultMode"];
        if !(0..=0o777).contains(&mode.integer()) {
            errors.invalid(format_args!("{path}.{key}.defaultMode"), mode, "must be between 0 and 0777 (octal)");
        }
    }
    for key in ["configMap", "secret"] {
        for (index, item) in volume[key]["items"].items().iter().enumerate() {
            let path = format!("{path}.{key}.items[{index}]");
            errors.present(format_args!("{path}.key"), &item["key"]);
            errors.present(format_args!("{path}.path"), &item["path"]);
            errors.relative_path(format_args!("{path}.path"), &item["path"]);
        }
    }
}
