//! Deployments, ReplicaSets, StatefulSets, DaemonSets, ReplicationControllers, and what they keep their templates in.

use serde_json::{Value, json};

use super::{DEFAULT, Dependents, Generation, Strategy, pod_spec, volumes};
use crate::server::checks::{Errors, Format};
use crate::server::json::{Json, label_selector, selects};

const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
const WORKLOAD: Strategy = Strategy {
    generation: Generation::Spec,
    // Its feature gate is off.
    prepare_status: |workload, _, _| workload["status"].unset("terminatingReplicas"),
    validate_status: validate_counts,
    ..DEFAULT
};

pub(in crate::server) static DEPLOYMENT: Strategy = Strategy {
    apply_defaults: default_deployment,
    validate: validate_deployment,
    ignored_by_status: &[&["spec"], &["metadata", "labels"]],
    generation: Generation::SpecAndAnnotations,
    ..WORKLOAD
};

pub(in crate::server) static REPLICA_SET: Strategy =
    Strategy { apply_defaults: |set| default_replicas(&mut set["spec"]), validate: validate_workload, ..WORKLOAD };

pub(in crate::server) static STATEFUL_SET: Strategy = Strategy {
    apply_defaults: default_stateful_set,
    // Its feature gate is off.
    prepare: |set, _, _| {
        set.pointer_mut("/spec/updateStrategy/rollingUpdate").into_iter().for_each(|it| it.unset("maxUnavailable"));
    },
    validate: validate_stateful_set,
    name_format: Format::Label,
    ..WORKLOAD
};

pub(in crate::server) static DAEMON_SET: Strategy = Strategy {
    apply_defaults: default_daemon_set,
    prepare: |set, old, _| {
        let before =
            old.map_or(0, |old| old["metadata"]["annotations"][TEMPLATE_GENERATION].text().parse().unwrap_or(0_u32));
        let has_changed = old.is_none_or(|old| old["spec"]["template"] != set["spec"]["template"]);
        set["metadata"]["annotations"].set(TEMPLATE_GENERATION, before.saturating_add(has_changed.into()).to_string());
    },
    validate: validate_workload,
    ..WORKLOAD
};

pub(in crate::server) static CONTROLLER: Strategy = Strategy {
    apply_defaults: |controller| {
        let labels = controller.at("spec.template.metadata.labels").clone();
        controller["metadata"].set_default("labels", labels.clone());
        controller["spec"].set_default("selector", labels);
        default_replicas(&mut controller["spec"]);
    },
    validate: |controller, _, errors| {
        let spec = &controller["spec"];
        if spec["selector"].is_null() {
            errors.required("spec.selector", "");
        }
        validate_pods(spec, &json!({"matchLabels": spec["selector"]}), errors);
    },
    dependents: Dependents::Orphaned,
    selectable_fields: &["status.replicas"],
    ..WORKLOAD
};

pub(in crate::server) static POD_TEMPLATE: Strategy = Strategy {
    apply_defaults: |object| pod_spec::apply_defaults(&mut object["template"]["spec"]),
    validate: |object, _, errors| pod_spec::validate_template("template", &object["template"], &[], errors),
    generation: Generation::AllButMetadata,
    returns_deleted_object: true,
    ..DEFAULT
};

pub(in crate::server) static CONTROLLER_REVISION: Strategy = Strategy {
    validate: |revision, old, errors| old.into_iter().for_each(|old| errors.immutable(revision, old, &["data"])),
    ..DEFAULT
};

fn default_replicas(spec: &mut Value) {
    spec.set_default("replicas", 1);
    pod_spec::apply_defaults(&mut spec["template"]["spec"]);
}

fn default_rolling_update(strategy: &mut Value, max_unavailable: Value, max_surge: Value) {
    strategy.set_default("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        strategy["rollingUpdate"].set_default("maxUnavailable", max_unavailable);
        strategy["rollingUpdate"].set_default("maxSurge", max_surge);
    }
}

fn default_deployment(deployment: &mut Value) {
    let spec = &mut deployment["spec"];
    default_replicas(spec);
    default_rolling_update(&mut spec["strategy"], "25%".into(), "25%".into());
    spec.set_default("revisionHistoryLimit", 10);
    spec.set_default("progressDeadlineSeconds", 600);
}

fn default_daemon_set(set: &mut Value) {
    set["metadata"]["annotations"].set_default(TEMPLATE_GENERATION, "0");
    let spec = &mut set["spec"];
    pod_spec::apply_defaults(&mut spec["template"]["spec"]);
    default_rolling_update(&mut spec["updateStrategy"], 1.into(), 0.into());
    spec.set_default("revisionHistoryLimit", 10);
}

fn default_stateful_set(set: &mut Value) {
    let spec = &mut set["spec"];
    default_replicas(spec);
    spec.set_default("podManagementPolicy", "OrderedReady");
    spec.set_default("revisionHistoryLimit", 10);
    let strategy = &mut spec["updateStrategy"];
    if strategy["type"].is_null() {
        strategy.set("type", "RollingUpdate");
        strategy.set_default("rollingUpdate", json!({}));
    }
    if strategy["type"] == "RollingUpdate" && strategy["rollingUpdate"].is_object() {
        strategy["rollingUpdate"].set_default("partition", 0);
    }
    for key in ["whenDeleted", "whenScaled"] {
        spec["persistentVolumeClaimRetentionPolicy"].set_default(key, "Retain");
    }
    for claim in spec.each_mut("volumeClaimTemplates") {
        claim.set("apiVersion", "v1");
        claim.set("kind", "PersistentVolumeClaim");
        volumes::default_claim(claim);
    }
}

fn validate_workload(workload: &Value, old: Option<&Value>, errors: &mut Errors) {
    let selector = &workload["spec"]["selector"];
    if selector.is_null() {
        errors.required("spec.selector", "");
    } else if selector.members().next().is_none() {
        errors.invalid("spec.selector", selector, "empty selector is invalid");
    } else if label_selector(selector).is_none() {
        errors.invalid("spec.selector", selector, "invalid label selector");
    }
    validate_pods(&workload["spec"], selector, errors);
    if let Some(old) = old.filter(|_| workload["kind"] != "StatefulSet") {
        errors.immutable(workload, old, &["spec.selector"]);
    }
}

fn validate_pods(spec: &Value, selector: &Value, errors: &mut Errors) {
    errors.not_negative("spec", spec, &["replicas", "minReadySeconds"]);
    let template = &spec["template"];
    if !selects(selector, template) {
        let labels = &template["metadata"]["labels"];
        errors.invalid("spec.template.metadata.labels", labels, "`selector` does not match template `labels`");
    }
    let claims = spec["volumeClaimTemplates"].items().iter().map(|claim| claim["metadata"]["name"].text());
    pod_spec::validate_template("spec.template", template, &claims.collect::<Vec<_>>(), errors);
    errors.one_of("spec.template.spec.restartPolicy", &template["spec"]["restartPolicy"], &["Always"]);
    if !template["spec"]["activeDeadlineSeconds"].is_null() {
        errors.forbidden("spec.template.spec.activeDeadlineSeconds", "activeDeadlineSeconds is not supported here");
    }
}

fn validate_deployment(deployment: &Value, old: Option<&Value>, errors: &mut Errors) {
    validate_workload(deployment, old, errors);
    let spec = &deployment["spec"];
    errors.not_negative("spec", spec, &["revisionHistoryLimit", "progressDeadlineSeconds"]);
    if spec["progressDeadlineSeconds"].integer() <= spec["minReadySeconds"].integer() {
        let deadline = &spec["progressDeadlineSeconds"];
        errors.invalid("spec.progressDeadlineSeconds", deadline, "must be greater than minReadySeconds");
    }
    let rolling = &spec["strategy"]["rollingUpdate"];
    if spec["strategy"]["type"] == "RollingUpdate" {
        validate_share("spec.strategy.rollingUpdate.maxUnavailable", &rolling["maxUnavailable"], 100, errors);
        validate_share("spec.strategy.rollingUpdate.maxSurge", &rolling["maxSurge"], u64::MAX, errors);
    }
    errors.one_of("spec.strategy", &spec["strategy"]["type"], &["Recreate", "RollingUpdate"]);
    if spec["strategy"]["type"] == "Recreate" && !rolling.is_null() {
        errors.forbidden("spec.strategy.rollingUpdate", "may not be specified when strategy `type` is 'Recreate'");
    } else if ["maxUnavailable", "maxSurge"].iter().all(|key| rolling[key] == 0 || rolling[key] == "0%") {
        let field = "spec.strategy.rollingUpdate.maxUnavailable";
        errors.invalid(field, &rolling["maxUnavailable"], "may not be 0 when `maxSurge` is 0");
    }
}

/// Checks a number of pods, or a percentage of them.
fn validate_share(field: &str, share: &Value, most_percent: u64, errors: &mut Errors) {
    let percent = share.text().strip_suffix('%').and_then(|number| number.parse::<u64>().ok());
    if !share.is_u64() && percent.is_none_or(|percent| percent > most_percent) {
        errors.invalid(field, share, "must be a number that is not negative, or a valid percentage such as '25%'");
    }
}

fn validate_stateful_set(set: &Value, old: Option<&Value>, errors: &mut Errors) {
    validate_workload(set, old, errors);
    let spec = &set["spec"];
    let rolling = &spec["updateStrategy"]["rollingUpdate"];
    if spec["updateStrategy"]["type"] == "OnDelete" && !rolling.is_null() {
        errors.invalid("spec.updateStrategy.rollingUpdate", rolling, "only allowed for updateStrategy 'RollingUpdate'");
    }
    if !matches!(spec["podManagementPolicy"].text(), "OrderedReady" | "Parallel") {
        errors.invalid(
            "spec.podManagementPolicy",
            &spec["podManagementPolicy"],
            "must be 'OrderedReady' or 'Parallel'",
        );
    }
    if !matches!(spec["updateStrategy"]["type"].text(), "RollingUpdate" | "OnDelete") {
        errors.invalid("spec.updateStrategy", &spec["updateStrategy"], "must be 'RollingUpdate' or 'OnDelete'");
    }
    errors.not_negative("spec.updateStrategy.rollingUpdate", rolling, &["partition"]);
    let Some(old) = old else {
        for (index, claim) in spec["volumeClaimTemplates"].items().iter().enumerate() {
            volumes::validate_claim_spec(&format!("spec.volumeClaimTemplates[{index}].spec"), &claim["spec"], errors);
        }
        return;
    };
    let fixed = ["selector", "serviceName", "podManagementPolicy", "volumeClaimTemplates"];
    if fixed.iter().any(|key| spec[key] != old["spec"][key]) {
        errors.forbidden(
            "spec",
            "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', 'updateStrategy', \
             'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden",
        );
    }
}

fn validate_counts(workload: &Value, _: &Value, errors: &mut Errors) {
    const PARTS: [&str; 5] =
        ["updatedReplicas", "currentReplicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas"];
    let status = &workload["status"];
    errors.not_negative("status", status, &["replicas", "observedGeneration", "unavailableReplicas"]);
    errors.not_negative("status", status, &PARTS);
    let limits = PARTS.map(|part| (part, "replicas")).into_iter().chain([("availableReplicas", "readyReplicas")]);
    for (part, whole) in limits.filter(|(part, whole)| status[part].integer() > status[whole].integer()) {
        let detail = format!("cannot be greater than status.{whole}");
        errors.invalid(format_args!("status.{part}"), &status[part].integer().into(), detail);
    }
}
