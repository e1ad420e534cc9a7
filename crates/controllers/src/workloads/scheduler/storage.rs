//! Where a pod's claims let it run.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use kube_lookout::ObjectKey;

use super::fit::Offer;
use super::profile::Profile;
use super::world::World;

const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];

#[derive(Default)]
pub(super) struct Storage {
    pub(super) claims: BTreeMap<ObjectKey, Claim>,
    pub(super) volumes: BTreeMap<String, Volume>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Claim {
    /// Only once it is bound.
    volume: Option<String>,
    is_deleting: bool,
    is_for_one_pod: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct Volume {
    affinity: Option<Vec<NodeSelectorTerm>>,
    /// Older volumes have these labels in place of an affinity.
    zones: Vec<(&'static str, String)>,
}

impl Storage {
    /// The volumes behind a pod's claims, or why it can run nowhere yet.
    pub(super) fn volumes_of(&self, pod: &Profile, world: &World) -> Result<Vec<&Volume>, String> {
        let volume = |name: &String| {
            let claim = self.claims.get(&ObjectKey::new(&pod.namespace, name)).ok_or("does not exist")?;
            if claim.is_deleting {
                return Err("is being deleted");
            }
            if claim.is_for_one_pod
                && world.profiles().any(|other| other.namespace == pod.namespace && other.claims.contains(name))
            {
                return Err("is for one pod only, and another has it");
            }
            let volume = claim
                .volume
                .as_ref()
                .ok_or("is not bound, and Lookout's scheduler binds none that waits for its first consumer")?;
            self.volumes.get(volume).ok_or("has lost its volume")
        };
        pod.claims.iter().map(|name| volume(name).map_err(|flaw| format!("the claim {name} {flaw}"))).collect()
    }
}

impl Claim {
    pub(super) fn new(claim: PersistentVolumeClaim) -> Self {
        let is_bound = claim.annotations().contains_key("pv.kubernetes.io/bind-completed");
        let spec = claim.spec.unwrap_or_default();
        Self {
            volume: spec.volume_name.filter(|_| is_bound),
            is_deleting: claim.metadata.deletion_timestamp.is_some(),
            is_for_one_pod: spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteOncePod"),
        }
    }
}

impl Volume {
    pub(super) fn new(volume: PersistentVolume) -> Self {
        let zones =
            ZONE_LABELS.into_iter().filter_map(|label| Some((label, volume.labels().get(label)?.clone()))).collect();
        Self { affinity: volume.spec.and_then(|spec| Some(spec.node_affinity?.required?.node_selector_terms)), zones }
    }

    pub(super) fn is_within_reach(&self, node: &Offer) -> bool {
        let is_in_zone = |(label, zones): &(&str, String)| {
            node.labels.get(*label).is_none_or(|own| zones.split("__").any(|zone| zone == own))
        };
        self.zones.iter().all(is_in_zone)
            && self.affinity.as_ref().is_none_or(|terms| terms.iter().any(|term| node.matches(term)))
    }
}
