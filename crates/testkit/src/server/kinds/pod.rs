//! Pods.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{DEFAULT, Generation, Strategy, magnitude, pod_spec};
use crate::server::checks::Errors;
use crate::server::failure::{Failure, Result};
use crate::server::json::{Json, set_condition};
use crate::server::state::State;

const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

pub(in crate::server) static POD: Strategy = Strategy {
    apply_defaults,
    admit,
    prepare,
    validate,
    prepare_status,
    ignored_by_status: &[&["spec"], &["metadata", "deletionTimestamp"], &["metadata", "ownerReferences"]],
    generation: Generation::Spec,
    selectable_fields: &[
        "spec.nodeName",
        "spec.restartPolicy",
        "spec.schedulerName",
        "spec.serviceAccountName",
        "spec.hostNetwork",
        "status.phase",
        "status.podIP",
        "status.nominatedNodeName",
    ],
    returns_deleted_object: true,
    ..DEFAULT
};

/// A pod that is on no node, or that has ended, has nothing to wait for.
pub(in crate::server) fn grace_period(pod: &Value, requested: Option<i64>) -> i64 {
    if pod["spec"]["nodeName"].is_null() || matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed") {
        return 0;
    }
    requested.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].integer())
}

fn apply_defaults(pod: &mut Value) {
    let spec = &mut pod["spec"];
    pod_spec::apply_defaults(spec);
    spec.set_default("enableServiceLinks", true);
    if spec["terminationGracePeriodSeconds"].integer() < 0 {
        spec.set("terminationGracePeriodSeconds", 1);
    }
    let is_on_host_network = spec["hostNetwork"] == true;
    for key in CONTAINER_LISTS {
        for container in spec.each_mut(key) {
            for (name, limit) in container["resources"]["limits"].clone().members() {
                container["resources"]["requests"].set_default(name, limit.clone());
            }
            for port in container.each_mut("ports").filter(|_| is_on_host_network) {
                port.set_default("hostPort", port["containerPort"].clone());
            }
        }
    }
    // The first of the addresses is also given alone, and that form wins.
    let status = &mut pod["status"];
    status.set_default("podIP", status["podIPs"][0]["ip"].clone());
    if status["podIP"] != status["podIPs"][0]["ip"] {
        status.set("podIPs", json!([{"ip": status["podIP"]}]));
    }
}

fn admit(state: &State, pod: &mut Value, old: Option<&Value>) -> Result<()> {
    for taint in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let covers =
            |it: &Value| ["", taint].contains(&it["key"].text()) && ["", "NoExecute"].contains(&it["effect"].text());
        if !pod["spec"]["tolerations"].items().iter().any(covers) {
            let toleration =
                json!({"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
            pod["spec"].push("tolerations", toleration);
        }
    }
    if let Some(old) = old {
        for key in ["priority", "preemptionPolicy"] {
            pod["spec"].set_default(key, old["spec"][key].clone());
        }
        return Ok(());
    }
    let namespace = state.store.find("", "namespaces", "", pod["metadata"]["namespace"].text());
    let level = namespace.and_then(|it| it["metadata"]["labels"]["pod-security.kubernetes.io/enforce"].as_str());
    if let Some(level) = level.filter(|level| *level != "privileged") {
        return Err(Failure::unmodelled(format_args!("the {level} Pod Security level that the namespace enforces")));
    }
    if !pod["spec"]["runtimeClassName"].is_null() && !state.is_fixture {
        return Err(Failure::unmodelled("the RuntimeClass that a pod's spec.runtimeClassName names"));
    }
    set_priority(state, pod)
}

fn set_priority(state: &State, pod: &mut Value) -> Result<()> {
    let metadata = &pod["metadata"];
    let name = metadata["name"].as_str().unwrap_or(metadata["generateName"].text());
    let forbidden = |cause: &str| Failure::forbidden("", "pods", name, cause);
    let mut classes = state.store.values("scheduling.k8s.io", "priorityclasses", "");
    let class = match pod["spec"]["priorityClassName"].as_str() {
        None => classes.filter(|class| class["globalDefault"] == true).min_by_key(|class| class["value"].integer()),
        Some(wanted) => match classes.find(|class| class["metadata"]["name"] == wanted) {
            None if state.is_fixture => return Ok(()),
            None => return Err(forbidden(&format!("no PriorityClass with name {wanted} was found"))),
            found => found,
        },
    };
    let class = class.unwrap_or(&Value::Null);
    let priority = class["value"].integer();
    if let Some(sent) = pod["spec"]["priority"].as_i64().filter(|sent| *sent != priority) {
        return Err(forbidden(&format!(
            "the integer value of priority ({sent}) must not be provided in pod spec; priority admission controller \
             computed {priority} from the given PriorityClass name"
        )));
    }
    let spec = &mut pod["spec"];
    spec.set("priorityClassName", class["metadata"]["name"].clone());
    spec.set("priority", priority);
    spec.set("preemptionPolicy", class["preemptionPolicy"].as_str().unwrap_or("PreemptLowerPriority"));
    Ok(())
}

fn prepare(pod: &mut Value, old: Option<&Value>, now: Timestamp) {
    if old.is_some() {
        return;
    }
    pod.set("status", json!({"phase": "Pending", "qosClass": quality_of_service(&pod["spec"])}));
    if !pod["spec"]["schedulingGates"].is_null() {
        let condition = json!({
            "type": "PodScheduled", "status": "False", "lastProbeTime": null, "reason": "SchedulingGated",
            "message": "Scheduling is blocked due to non-empty scheduling gates",
        });
        set_condition(pod, condition, now);
    }
}

fn quality_of_service(spec: &Value) -> &'static str {
    let containers = CONTAINER_LISTS.iter().flat_map(|key| spec[key].items());
    let amounts = containers.flat_map(|container| {
        ["cpu", "memory"].map(|name| ["requests", "limits"].map(|key| magnitude(&container["resources"][key][name])))
    });
    let amounts: Vec<_> = amounts.collect();
    if amounts.iter().all(|amounts| *amounts == [0.0; 2]) {
        "BestEffort"
    } else if amounts.iter().all(|[request, limit]| request == limit && *limit > 0.0) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

fn prepare_status(pod: &mut Value, old: &Value, _: Timestamp) {
    for key in ["qosClass", "observedGeneration"] {
        pod["status"].set_default(key, old["status"][key].clone());
    }
}

fn validate(pod: &Value, old: Option<&Value>, errors: &mut Errors) {
    pod_spec::validate("spec", &pod["spec"], &[], errors);
    let spec = &pod["spec"];
    for (volume_index, volume) in spec["volumes"].items().iter().enumerate() {
        for (index, source) in volume["projected"]["sources"].items().iter().enumerate() {
            if !source["serviceAccountToken"].is_null() && spec["serviceAccountName"].is_null() {
                let field = format!("spec.volumes[{volume_index}].projected.sources[{index}].serviceAccountToken");
                errors.forbidden(field, "must not be specified when serviceAccountName is not set");
            }
        }
    }
    let Some(old) = old.map(|old| &old["spec"]) else {
        if !spec["nodeName"].is_null() && !spec["schedulingGates"].is_null() {
            errors.forbidden("spec.nodeName", "cannot be set until all schedulingGates have been cleared");
        }
        return;
    };
    if spec == old {
        return;
    }
    // What may change is taken from the old spec, and the rest must then be equal.
    let mut rest = spec.clone();
    for key in ["containers", "initContainers"] {
        if spec[key].items().len() != old[key].items().len() {
            return errors.forbidden(format_args!("spec.{key}"), "pod updates may not add or remove containers");
        }
        rest.each_mut(key).zip(old[key].items()).for_each(|(container, old)| container.copy_from(old, "image"));
    }
    let deadline = &spec["activeDeadlineSeconds"];
    match (deadline.as_i64(), old["activeDeadlineSeconds"].as_i64()) {
        (Some(new), Some(old)) if new > old => {
            return errors.invalid(
                "spec.activeDeadlineSeconds",
                deadline,
                "must be less than or equal to previous value",
            );
        }
        (None, Some(_)) => errors.invalid("spec.activeDeadlineSeconds", deadline, "must not be removed once it is set"),
        _ => {}
    }
    let is_kept = |old: &Value| {
        spec["tolerations"]
            .items()
            .iter()
            .any(|new| ["key", "operator", "value", "effect"].iter().all(|it| new[it] == old[it]))
    };
    if !old["tolerations"].items().iter().all(is_kept) {
        errors.forbidden("spec.tolerations", "existing toleration can not be modified except its tolerationSeconds");
    }
    for (index, gate) in spec["schedulingGates"].items().iter().enumerate() {
        if !old["schedulingGates"].items().contains(gate) {
            let detail = format!("only deletion is allowed, but found new scheduling gate '{}'", gate["name"].text());
            errors.forbidden(format_args!("spec.schedulingGates[{index}].name"), detail);
        }
    }
    let while_gated = ["nodeSelector", "affinity"].into_iter().filter(|_| !old["schedulingGates"].is_null());
    for key in ["activeDeadlineSeconds", "tolerations", "schedulingGates"].into_iter().chain(while_gated) {
        rest.copy_from(old, key);
    }
    if rest != *old {
        errors.forbidden(
            "spec",
            "pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`,\
             `spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations),\
             `spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously negative)",
        );
    }
}
