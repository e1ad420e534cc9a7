//! Whether a pod may run on a node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, PodSpec, Taint, Toleration};

use super::resources::Resources;

/// The parts of a Node that decide what fits.
#[derive(Debug, PartialEq)]
pub(super) struct Offer {
    pub(super) allocatable: Resources,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
}

/// The parts of a pod that decide where it fits.
#[derive(Debug, PartialEq)]
pub(super) struct Needs {
    pub(super) resources: Resources,
    /// A requirement that this scheduler cannot check, and so cannot promise.
    pub(super) unsupported: Option<&'static str>,
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Toleration>,
}

impl Offer {
    pub(super) fn new(node: Node) -> Self {
        let spec = node.spec.unwrap_or_default();
        let mut taints = spec.taints.unwrap_or_default();
        taints.retain(|taint| taint.effect != "PreferNoSchedule");
        if spec.unschedulable == Some(true) {
            taints.push(Taint {
                key: "node.kubernetes.io/unschedulable".into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            });
        }
        let allocatable = Resources::read(node.status.and_then(|status| status.allocatable).as_ref());
        Self { allocatable, labels: node.metadata.labels.unwrap_or_default(), taints }
    }

    /// Why the pod does not fit, in words that follow a count of nodes.
    pub(super) fn objection(&self, pod: &Needs, used: &Resources) -> Option<String> {
        if let Some(taint) =
            self.taints.iter().find(|taint| !pod.tolerations.iter().any(|toleration| tolerates(toleration, taint)))
        {
            return Some(format!("with the untolerated taint {}", taint.key));
        }
        if pod.node_selector.iter().any(|(key, value)| self.labels.get(key) != Some(value)) {
            return Some("not matching the nodeSelector".into());
        }
        let is_short =
            |&(name, amount): &(&str, u128)| amount > 0 && used.get(name) + amount > self.allocatable.get(name);
        pod.resources.iter().find(is_short).map(|(name, _)| format!("with insufficient {name}"))
    }
}

impl Needs {
    pub(super) fn new(pod: PodSpec) -> Self {
        Self {
            resources: Resources::requested_by(&pod),
            unsupported: unsupported(&pod),
            node_selector: pod.node_selector.unwrap_or_default(),
            tolerations: pod.tolerations.unwrap_or_default(),
        }
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let [key, value, effect, operator] = [&toleration.key, &toleration.value, &toleration.effect, &toleration.operator]
        .map(|text| text.as_deref().unwrap_or_default());
    let value_matches = match operator {
        "Exists" => true,
        "" | "Equal" => value == taint.value.as_deref().unwrap_or_default(),
        _ => false,
    };
    value_matches && ["", &taint.key].contains(&key) && ["", &taint.effect].contains(&effect)
}

fn unsupported(pod: &PodSpec) -> Option<&'static str> {
    let affinity = pod.affinity.clone().unwrap_or_default();
    let node_affinity =
        affinity.node_affinity.and_then(|rules| rules.required_during_scheduling_ignored_during_execution);
    let pod_affinity =
        affinity.pod_affinity.and_then(|rules| rules.required_during_scheduling_ignored_during_execution);
    let anti_affinity =
        affinity.pod_anti_affinity.and_then(|rules| rules.required_during_scheduling_ignored_during_execution);
    let containers = pod.containers.iter().chain(pod.init_containers.iter().flatten());
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
    let (mut spread, mut volumes) = (pod.topology_spread_constraints.iter().flatten(), pod.volumes.iter().flatten());
    let features = [
        ("required node affinity", node_affinity.is_some()),
        ("required pod affinity", pod_affinity.is_some()),
        ("required pod anti-affinity", anti_affinity.is_some()),
        ("required topology spread", spread.any(|rule| rule.when_unsatisfiable == "DoNotSchedule")),
        ("host ports", ports.any(|port| port.host_port.is_some_and(|port| port > 0))),
        ("volume claims", volumes.any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some())),
        ("resource claims", pod.resource_claims.is_some()),
    ];
    features.into_iter().find_map(|(feature, is_used)| is_used.then_some(feature))
}
