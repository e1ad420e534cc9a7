//! A delete that is cut between the server's two writes leaves a pod with no grace period and no finalizer.

use kube_lookout_testkit::Kubectl;
use serde_json::json;

use crate::crashes::BARE;
use crate::objects::{NAMES, list, object, pod};
use crate::scenario::{Side, until};

const USER: &str = "cut-short";

/// The server asks a policy before each of the two writes, so this one stops the second alone.
fn stop_second_writes(side: &Kubectl) {
    let version = "admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]});
    let expression = format!("request.userInfo.username != '{USER}' || !has(oldObject.metadata.deletionTimestamp)");
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]});
    let binding = json!({"policyName": USER, "validationActions": ["Deny"]});
    side.put(&list([
        object(version, "ValidatingAdmissionPolicy", USER, json!({"spec": policy})),
        object(version, "ValidatingAdmissionPolicyBinding", USER, json!({"spec": binding})),
    ]));
}

fn is_cut_short(side: &Kubectl, pod: &str) -> bool {
    let outcome = side.run(["delete", "pod", pod, "--force", "--as", USER, "--as-group=system:masters"]);
    outcome.is_err_and(|error| error.to_string().contains("denied"))
}

/// No node serves its pod.
fn namespace_with_half_deleted_pod() -> Kubectl {
    let side = BARE.plane.kubectl().in_new_namespace().unwrap();
    stop_second_writes(&side);
    until(&true, || {
        side.put(&pod("half", json!({"spec": {"nodeName": "absent"}})));
        is_cut_short(&side, "half")
    });
    assert_eq!(side.read("pod half", "{.metadata.deletionGracePeriodSeconds}{.metadata.finalizers}"), "0");
    side
}

#[test]
fn it_does_not_hold_its_namespace() {
    let side = namespace_with_half_deleted_pod();
    let _running = BARE.start_in(&side, "namespace", &BARE.config(json!({"namespace": {"gracePeriod": "1ms"}})));
    side.tell(&format!("delete namespace {} --timeout=120s", side.namespace()));
}

#[test]
fn pod_gc_removes_it() {
    let side = namespace_with_half_deleted_pod();
    let _running = BARE.start_in(&side, "pod-gc", &BARE.config(json!({"pod-gc": {"quarantine": "1h"}})));
    side.shows("pods", NAMES, "");
}

#[test]
fn its_simulated_node_removes_it() {
    let side = namespace_with_half_deleted_pod();
    side.put(&pod("served", json!({"spec": {"nodeName": "node-1", "restartPolicy": "Never"}})));
    side.shows("pod served", "{.status.phase}", "Succeeded");
    // The node may be quicker than the second write.
    is_cut_short(&side, "served");
    side.shows("pods", NAMES, "half");
}
