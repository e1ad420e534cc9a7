//! All that a placed pod means to others. Siblings have the same, and so share one.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Pod, PodAffinityTerm, PodSpec, WeightedPodAffinityTerm};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::ResourceExt;
use kube_lookout::selector::LabelSelector;

use super::disks::{Attachment, DirectUse};
use crate::resources::Resources;

pub(super) type Labels = BTreeMap<String, String>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Profile {
    pub(super) namespace: String,
    pub(super) labels: Labels,
    /// The UID of its controller.
    pub(super) family: Option<String>,
    pub(super) priority: i32,
    pub(super) is_terminating: bool,
    pub(super) resources: Resources,
    pub(super) ports: Vec<HostPort>,
    pub(super) claims: Vec<String>,
    /// Of the disks that it names directly.
    pub(super) attachments: Vec<Attachment>,
    pub(super) direct_uses: Vec<DirectUse>,
    pub(super) terms: Vec<Term>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct HostPort {
    port: i32,
    protocol: String,
    /// `None` is every address.
    address: Option<String>,
}

/// A wish to be near some pods, or away from them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Term {
    pub(super) pull: Pull,
    /// The label whose value makes nodes near each other.
    pub(super) topology: String,
    selector: Option<LabelSelector>,
    namespaces: BTreeSet<String>,
    namespace_selector: Option<LabelSelector>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pull {
    Required,
    Forbidden,
    /// Negative to be away.
    Preferred(i32),
}

impl Profile {
    pub(super) fn new(pod: &Pod, spec: &PodSpec) -> Self {
        let namespace = pod.namespace().unwrap_or_default();
        let sidecars =
            spec.init_containers.iter().flatten().filter(|init| init.restart_policy.as_deref() == Some("Always"));
        let ports =
            spec.containers.iter().chain(sidecars).flat_map(|container| container.ports.iter().flatten()).filter_map(
                |it| {
                    let (protocol, address) =
                        (it.protocol.clone().unwrap_or("TCP".into()), it.host_ip.clone().filter(|ip| ip != "0.0.0.0"));
                    Some(HostPort { port: it.host_port.filter(|&port| port > 0)?, protocol, address })
                },
            );
        let claims = spec.volumes.iter().flatten().filter_map(|volume| match &volume.persistent_volume_claim {
            Some(source) => Some(source.claim_name.clone()),
            None => volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name)),
        });
        Self {
            labels: pod.labels().clone(),
            family: pod
                .owner_references()
                .iter()
                .find(|owner| owner.controller == Some(true))
                .map(|owner| owner.uid.clone()),
            priority: spec.priority.unwrap_or(0),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
            resources: Resources::requested_by(spec, pod.status.as_ref()),
            ports: ports.collect(),
            claims: claims.collect(),
            attachments: spec.volumes.iter().flatten().filter_map(Attachment::of_inline).collect(),
            direct_uses: spec.volumes.iter().flatten().flat_map(DirectUse::of).collect(),
            terms: terms(spec, &namespace),
            namespace,
        }
    }
}

impl HostPort {
    pub(super) fn clashes(&self, other: &Self) -> bool {
        let addresses = self.address.as_ref().zip(other.address.as_ref());
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && addresses.is_none_or(|(one, other)| one == other)
    }
}

impl Term {
    pub(super) fn matches(&self, pod: &Profile, namespaces: &BTreeMap<String, Labels>) -> bool {
        let is_selected =
            |selector: &LabelSelector| selector.matches(namespaces.get(&pod.namespace).unwrap_or(&Labels::new()));
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            && (self.namespaces.contains(&pod.namespace) || self.namespace_selector.as_ref().is_some_and(is_selected))
    }
}

/// One that is absent or cannot be read selects nothing.
pub(super) fn selector(selector: Option<&meta::LabelSelector>) -> Option<LabelSelector> {
    selector?.try_into().ok()
}

fn terms(spec: &PodSpec, own_namespace: &str) -> Vec<Term> {
    let affinity = spec.affinity.clone().unwrap_or_default();
    let (near, away) = (affinity.pod_affinity.unwrap_or_default(), affinity.pod_anti_affinity.unwrap_or_default());
    let hard = |terms: Option<Vec<PodAffinityTerm>>, pull| terms.into_iter().flatten().map(move |term| (term, pull));
    let soft = |terms: Option<Vec<WeightedPodAffinityTerm>>, sign: i32| {
        terms.into_iter().flatten().map(move |term| (term.pod_affinity_term, Pull::Preferred(sign * term.weight)))
    };
    let all = hard(near.required_during_scheduling_ignored_during_execution, Pull::Required)
        .chain(hard(away.required_during_scheduling_ignored_during_execution, Pull::Forbidden))
        .chain(soft(near.preferred_during_scheduling_ignored_during_execution, 1))
        .chain(soft(away.preferred_during_scheduling_ignored_during_execution, -1));
    // The server has already merged `matchLabelKeys` into the selector.
    let term = |(term, pull): (PodAffinityTerm, Pull)| {
        let (mut namespaces, namespace_selector) =
            (BTreeSet::from_iter(term.namespaces.into_iter().flatten()), selector(term.namespace_selector.as_ref()));
        namespaces.extend((namespaces.is_empty() && namespace_selector.is_none()).then(|| own_namespace.into()));
        Term {
            pull,
            topology: term.topology_key,
            selector: selector(term.label_selector.as_ref()),
            namespaces,
            namespace_selector,
        }
    };
    all.map(term).collect()
}
