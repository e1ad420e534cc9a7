//! What a kubelet and the node life-cycle controller would make of a healthy Node.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeStatus};
use kube::ResourceExt;
use serde_json::{Value, json};

pub(super) const SIMULATED_LABEL: &str = "lookout/simulated";
const FAILED_ANNOTATION: &str = "lookout/failed";
const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";

pub(super) fn manifest(name: &str) -> Value {
    let labels = json!({
        SIMULATED_LABEL: "true",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    });
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}})
}

/// Whether it is simulated, and has not been told to fail.
pub(super) fn is_running(node: &Node) -> bool {
    node.labels().get(SIMULATED_LABEL).is_some_and(|value| value == "true")
        && node.annotations().get(FAILED_ANNOTATION).is_none_or(|value| value == "false")
}

pub(super) fn address(node: &Node) -> Option<&str> {
    let addresses = node.status.as_ref()?.addresses.as_ref()?;
    addresses.iter().find(|address| address.type_ == "InternalIP").map(|address| &*address.address)
}

pub(super) fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// A status that says Ready. A capacity that the Node's author gave is kept.
pub(super) fn ready_status(node: &Node, address: &str, now: Timestamp) -> Value {
    let NodeStatus { capacity, allocatable, .. } = node.status.clone().unwrap_or_default();
    let mut offered = json!({"cpu": "32", "memory": "128Gi", "ephemeral-storage": "1Ti", "pods": "110"});
    for (resource, amount) in capacity.into_iter().flatten() {
        offered[resource] = json!(amount);
    }
    let mut usable = offered.clone();
    for (resource, amount) in allocatable.into_iter().flatten() {
        usable[resource] = json!(amount);
    }
    let now = now.to_string();
    let condition = |name: &str, status: &str, reason: &str| {
        let message = "this node is simulated";
        json!({"type": name, "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now, "lastTransitionTime": now})
    };
    json!({
        "capacity": offered,
        "allocatable": usable,
        "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": node.metadata.name}],
        "conditions": [
            condition("Ready", "True", "KubeletReady"),
            condition("MemoryPressure", "False", "KubeletHasSufficientMemory"),
            condition("DiskPressure", "False", "KubeletHasNoDiskPressure"),
            condition("PIDPressure", "False", "KubeletHasSufficientPID"),
        ],
        "nodeInfo": {"kubeletVersion": "simulated", "operatingSystem": "linux", "architecture": "amd64"},
    })
}

/// A patch for the spec, if it has the taint that admission puts on every new Node.
pub(super) fn untainted_spec(node: &Node) -> Option<Value> {
    let taints = node.spec.as_ref()?.taints.as_ref()?;
    let kept: Vec<_> = taints.iter().filter(|taint| taint.key != NOT_READY_TAINT).collect();
    (kept.len() < taints.len()).then(|| json!({"taints": kept}))
}

/// Whether it can take pods, or has been told to fail and so never will.
pub(super) fn has_settled(node: &Node) -> bool {
    is_ready(node) && untainted_spec(node).is_none() || !is_running(node) && node.labels().contains_key(SIMULATED_LABEL)
}
