//! The conditions and taints that follow from a node's state. No I/O, and no clock.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub(super) const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub(super) const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// The type and status of a condition, and the taint that keeps new pods off a node that has it.
const BY_CONDITION: [(&str, &str, &str); 6] = [
    ("Ready", "False", NOT_READY),
    ("Ready", "Unknown", UNREACHABLE),
    ("MemoryPressure", "True", "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", "True", "node.kubernetes.io/disk-pressure"),
    ("PIDPressure", "True", "node.kubernetes.io/pid-pressure"),
    ("NetworkUnavailable", "True", "node.kubernetes.io/network-unavailable"),
];

pub(super) fn condition<'a>(node: &'a Node, name: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == name)
}

pub(super) fn readiness(node: &Node) -> Option<&str> {
    condition(node, "Ready").map(|ready| &*ready.status)
}

/// The conditions that are to become `Unknown`, since the kubelet that keeps them has stopped reporting.
pub(super) fn unknown_conditions(node: &Node, now: Timestamp) -> Vec<NodeCondition> {
    let unknown = |name: &str| {
        let (reason, message, heartbeat) = match condition(node, name) {
            Some(known) if known.status == "Unknown" => return None,
            Some(known) => {
                ("NodeStatusUnknown", "its kubelet has stopped reporting", known.last_heartbeat_time.clone())
            }
            None => (
                "NodeStatusNeverUpdated",
                "its kubelet has never reported this",
                node.metadata.creation_timestamp.clone(),
            ),
        };
        Some(NodeCondition {
            type_: name.into(),
            status: "Unknown".into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_heartbeat_time: heartbeat,
            last_transition_time: Some(Time(now)),
        })
    };
    ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"].into_iter().filter_map(unknown).collect()
}

pub(super) fn is_evicting(node: &Node) -> bool {
    of(node).iter().any(is_for_eviction)
}

pub(super) fn of(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

/// All the taints that a node should have. `evicts` says whether it gets a `NoExecute` one for not being ready.
pub(super) fn wanted(node: &Node, evicts: bool, now: Timestamp) -> Vec<Taint> {
    let holds = |name, status| condition(node, name).is_some_and(|condition| condition.status == status);
    let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    let by_condition = BY_CONDITION.into_iter().filter(|&(name, status, _)| holds(name, status)).map(|(.., key)| key);
    let mut due =
        Vec::from_iter(by_condition.chain(is_cordoned.then_some(UNSCHEDULABLE)).map(|key| (key, "NoSchedule")));
    match readiness(node).filter(|_| evicts) {
        Some("False") => due.push((NOT_READY, "NoExecute")),
        Some("Unknown") => due.push((UNREACHABLE, "NoExecute")),
        _ => {}
    }
    let is_managed = |taint: &Taint| {
        let is_by_condition = BY_CONDITION.iter().any(|(.., key)| *key == taint.key) || taint.key == UNSCHEDULABLE;
        taint.effect == "NoSchedule" && is_by_condition || is_for_eviction(taint)
    };
    let mut taints = of(node).to_vec();
    taints.retain(|taint| !is_managed(taint) || due.contains(&(&taint.key, &taint.effect)));
    for (key, effect) in due {
        if !taints.iter().any(|taint| taint.key == key && taint.effect == effect) {
            taints.push(Taint { key: key.into(), effect: effect.into(), time_added: Some(Time(now)), value: None });
        }
    }
    taints
}

fn is_for_eviction(taint: &Taint) -> bool {
    taint.effect == "NoExecute" && [NOT_READY, UNREACHABLE].contains(&&*taint.key)
}
