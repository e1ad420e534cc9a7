//! PersistentVolumeClaims, PersistentVolumes and StorageClasses.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{DEFAULT, Strategy, magnitude};
use crate::server::checks::Errors;
use crate::server::failure::{Failure, Result};
use crate::server::json::{Json, time};
use crate::server::state::State;

const ACCESS_MODES: [&str; 4] = ["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"];
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
/// The members of a volume's spec that are not its source.
const VOLUME_SETTINGS: [&str; 9] = [
    "accessModes",
    "capacity",
    "claimRef",
    "mountOptions",
    "nodeAffinity",
    "persistentVolumeReclaimPolicy",
    "storageClassName",
    "volumeAttributesClassName",
    "volumeMode",
];

pub(in crate::server) static CLAIM: Strategy = Strategy {
    apply_defaults: default_claim,
    admit: admit_claim,
    prepare: |claim, _, _| {
        let spec = &mut claim["spec"];
        spec.set_default("dataSourceRef", spec["dataSource"].clone());
        if spec["dataSourceRef"]["namespace"].is_null() {
            spec.set_default("dataSource", spec["dataSourceRef"].clone());
        }
    },
    validate: validate_claim,
    returns_deleted_object: true,
    ..DEFAULT
};

pub(in crate::server) static VOLUME: Strategy = Strategy {
    apply_defaults: |volume| {
        volume["spec"].set_default("persistentVolumeReclaimPolicy", "Retain");
        default_source(&mut volume["spec"]);
        default_claim(volume);
    },
    admit: |_, volume, old| {
        protect(volume, old, "kubernetes.io/pv-protection");
        Ok(())
    },
    prepare: |volume, old, now| {
        if old.is_none() {
            volume.set("status", json!({"phase": "Pending", "lastPhaseTransitionTime": time(now)}));
        }
    },
    validate: validate_volume,
    prepare_status: note_phase_transition,
    returns_deleted_object: true,
    ..DEFAULT
};

pub(in crate::server) static STORAGE_CLASS: Strategy = Strategy {
    apply_defaults: |class| {
        class.set_default("reclaimPolicy", "Delete");
        class.set_default("volumeBindingMode", "Immediate");
    },
    validate: |class, old, errors| {
        errors.present("provisioner", &class["provisioner"]);
        let Some(old) = old else { return };
        for key in ["parameters", "provisioner", "reclaimPolicy"].into_iter().filter(|key| class[key] != old[key]) {
            errors.forbidden(key, format_args!("updates to {key} are forbidden."));
        }
        errors.immutable(class, old, &["volumeBindingMode"]);
    },
    returns_deleted_object: true,
    ..DEFAULT
};

pub(super) fn default_claim(claim: &mut Value) {
    claim["spec"].set_default("volumeMode", "Filesystem");
    claim["status"].set_default("phase", "Pending");
}

/// For a volume of a pod, or the spec of a PersistentVolume.
pub(super) fn default_source(volume: &mut Value) {
    for (source, key, value) in [("hostPath", "type", ""), ("iscsi", "iscsiInterface", "default")] {
        if let Some(source) = volume.get_mut(source) {
            source.set_default(key, value);
        }
    }
}

fn protect(object: &mut Value, old: Option<&Value>, finalizer: &str) {
    if old.is_none() && !object["metadata"]["finalizers"].has(finalizer) {
        object["metadata"].push("finalizers", finalizer);
    }
}

fn class_name(claim: &Value) -> Option<&str> {
    claim["metadata"]["annotations"][CLASS_ANNOTATION].as_str().or(claim["spec"]["storageClassName"].as_str())
}

fn requested(claim: &Value) -> f64 {
    magnitude(claim.at("spec.resources.requests.storage"))
}

fn admit_claim(state: &State, claim: &mut Value, old: Option<&Value>) -> Result<()> {
    protect(claim, old, "kubernetes.io/pvc-protection");
    if old.is_none() && class_name(claim).is_none() {
        let classes = state.store.values("storage.k8s.io", "storageclasses", "").map(|class| &class["metadata"]);
        let defaults = classes.filter(|it| it["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true");
        let newest = defaults.min_by_key(|class| Reverse(class["creationTimestamp"].text()));
        claim["spec"].set("storageClassName", newest.map(|class| class["name"].clone()));
    }
    Ok(())
}

/// The PersistentVolumeClaimResize plugin, which runs after validation.
pub(in crate::server) fn check_expansion(state: &State, claim: &Value, old: &Value) -> Result<()> {
    let class = class_name(old).and_then(|name| state.store.find("storage.k8s.io", "storageclasses", "", name));
    if requested(claim) <= requested(old) || class.map_or(state.is_fixture, |it| it["allowVolumeExpansion"] == true) {
        return Ok(());
    }
    let cause = "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must \
                 support resize";
    Err(Failure::forbidden("", "persistentvolumeclaims", old["metadata"]["name"].text(), cause))
}

fn validate_access(path: &str, spec: &Value, errors: &mut Errors) {
    if spec["accessModes"].is_null() {
        errors.required(format_args!("{path}.accessModes"), "at least 1 access mode is required");
    }
    for mode in spec["accessModes"].items() {
        errors.one_of(format_args!("{path}.accessModes"), mode, &ACCESS_MODES);
    }
    let modes = &spec["accessModes"];
    if modes.has("ReadWriteOncePod") && ACCESS_MODES.iter().filter(|mode| modes.has(mode)).count() > 1 {
        errors.forbidden(format_args!("{path}.accessModes"), "may not use ReadWriteOncePod with other access modes");
    }
    errors.one_of(format_args!("{path}.volumeMode"), &spec["volumeMode"], &["Block", "Filesystem"]);
}

pub(super) fn validate_claim_spec(path: &str, spec: &Value, errors: &mut Errors) {
    validate_access(path, spec, errors);
    let storage = spec.at("resources.requests.storage");
    if errors.present(format_args!("{path}.resources[storage]"), storage) && magnitude(storage) <= 0.0 {
        errors.invalid(format_args!("{path}.resources[storage]"), storage, "must be greater than zero");
    }
}

fn validate_claim(claim: &Value, old: Option<&Value>, errors: &mut Errors) {
    validate_claim_spec("spec", &claim["spec"], errors);
    let Some(old) = old else { return };
    // What may change is taken from the old spec, and the rest must then be equal.
    let mut rest = claim["spec"].clone();
    for key in ["volumeName", "storageClassName"].into_iter().filter(|key| old["spec"][key].is_null()) {
        rest.unset(key);
    }
    if claim["status"]["phase"] == "Bound" {
        rest.copy_from(&old["spec"], "volumeAttributesClassName");
        if let Some(requests) = rest.pointer_mut("/resources/requests") {
            requests.copy_from(old.at("spec.resources.requests"), "storage");
        }
    }
    if rest != old["spec"] {
        let detail =
            "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims";
        errors.forbidden("spec", detail);
    }
    if requested(claim) < requested(old) && requested(claim) <= magnitude(old.at("status.capacity.storage")) {
        errors.forbidden("spec.resources.requests.storage", "field can not be less than status.capacity");
    }
    if claim["spec"]["volumeMode"] != old["spec"]["volumeMode"] {
        errors.invalid("volumeMode", &claim["spec"]["volumeMode"], "field is immutable");
    }
}

fn validate_volume(volume: &Value, old: Option<&Value>, errors: &mut Errors) {
    let spec = &volume["spec"];
    validate_access("spec", spec, errors);
    if spec["capacity"].is_null() {
        errors.required("spec.capacity", "");
    }
    if !spec["capacity"].members().map(|(name, _)| name).eq(["storage"]) {
        errors.one_of("spec.capacity", &spec["capacity"].to_string().into(), &["storage"]);
    }
    let source = |spec: &Value| {
        Value::from_iter(
            spec.members()
                .filter(|(key, _)| !VOLUME_SETTINGS.contains(&key.as_str()))
                .map(|(key, it)| (key, it.clone())),
        )
    };
    if source(spec) == json!({}) {
        errors.required("spec", "must specify a volume type");
    }
    spec.get("hostPath").inspect(|source| _ = errors.present("spec.hostPath.path", &source["path"]));
    let Some(old) = old else { return };
    if source(spec) != source(&old["spec"]) {
        errors.forbidden("spec.persistentvolumesource", "spec.persistentvolumesource is immutable after creation");
    }
    for key in ["volumeMode", "nodeAffinity"] {
        if !old["spec"][key].is_null() && spec[key] != old["spec"][key] {
            errors.invalid(key, &spec[key], "field is immutable");
        }
    }
}

fn note_phase_transition(volume: &mut Value, old: &Value, now: Timestamp) {
    const KEY: &str = "lastPhaseTransitionTime";
    let (status, before) = (&mut volume["status"], &old["status"]);
    if status["phase"] == before["phase"] {
        status.set_default(KEY, before[KEY].clone());
    } else if status[KEY].is_null() || status[KEY] == before[KEY] {
        status.set(KEY, time(now));
    }
}
