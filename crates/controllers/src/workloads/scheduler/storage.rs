//! What the scheduler keeps of claims, volumes, classes and CSI drivers.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim, TopologySelectorTerm};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment};
use kube::ResourceExt;
use kube_lookout::ObjectKey;
use kube_lookout::selector::LabelSelector;

use super::disks::Attachment;
use super::profile::selector;
use crate::cluster::volumes::class_of_claim;
use crate::quantity;
use crate::workloads::fit::Offer;

/// Each label, with the one that has replaced it.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

#[derive(Default)]
pub(super) struct Storage {
    pub(super) claims: BTreeMap<ObjectKey, Claim>,
    pub(super) volumes: BTreeMap<String, Volume>,
    pub(super) classes: BTreeMap<String, Class>,
    /// By node, and then by driver: how many disks can be attached.
    pub(super) limits: BTreeMap<String, BTreeMap<String, usize>>,
    /// The node and the volume of each VolumeAttachment.
    pub(super) attached: BTreeMap<String, (String, String)>,
    /// Whether each driver publishes its capacities.
    pub(super) drivers: BTreeMap<String, bool>,
    pub(super) capacities: BTreeMap<ObjectKey, Capacity>,
    /// By the name of a volume: the claim that it has been chosen for, until a watch shows that.
    pub(super) chosen: BTreeMap<String, Choice>,
}

pub(super) struct Choice {
    pub(super) claim: ObjectKey,
    pub(super) pod_uid: String,
}

#[derive(Debug, PartialEq)]
pub(super) struct Claim {
    pub(super) state: Binding,
    pub(super) class: String,
    /// The UID of its controller.
    pub(super) owner: Option<String>,
    pub(super) is_deleting: bool,
    pub(super) is_for_one_pod: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Binding {
    Bound(String),
    /// It names a volume, and the binder has not finished.
    Begun,
    Open(Box<PersistentVolumeClaim>),
    Lost,
}

#[derive(Debug, PartialEq)]
pub(super) struct Volume {
    affinity: Option<Vec<NodeSelectorTerm>>,
    /// Older volumes have these labels in place of an affinity.
    zones: Vec<((&'static str, &'static str), String)>,
    pub(super) attachment: Option<Attachment>,
    /// The whole object, while it is `Available`.
    pub(super) available: Option<Box<PersistentVolume>>,
    /// The claim that it is bound to, or being bound to, by its UID.
    pub(super) holder: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Class {
    pub(super) provisioner: String,
    pub(super) waits_for_consumer: bool,
    topologies: Vec<TopologySelectorTerm>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Capacity {
    class: String,
    nodes: Option<LabelSelector>,
    largest: u128,
}

impl Storage {
    /// Whether a class can make a volume of this size that the node can reach.
    pub(super) fn can_provision(&self, name: &str, class: &Class, size: u128, node: &Offer) -> bool {
        let is_allowed = |term: &TopologySelectorTerm| {
            let rules = term.match_label_expressions.as_deref().unwrap_or_default();
            !rules.is_empty()
                && rules.iter().all(|rule| node.labels.get(&rule.key).is_some_and(|it| rule.values.contains(it)))
        };
        let has_room = |it: &Capacity| {
            it.class == name && it.largest >= size && it.nodes.as_ref().is_some_and(|nodes| nodes.matches(&node.labels))
        };
        class.provisioner != "kubernetes.io/no-provisioner"
            && (class.topologies.is_empty() || class.topologies.iter().any(is_allowed))
            && (self.drivers.get(&class.provisioner) != Some(&true) || self.capacities.values().any(has_room))
    }

    pub(super) fn attachment_of(&self, key: &ObjectKey) -> Option<Attachment> {
        let claim = self.claims.get(key)?;
        match &claim.state {
            Binding::Bound(volume) if let Some(volume) = self.volumes.get(volume) => volume.attachment.clone(),
            _ => Some(Attachment::planned(&self.classes.get(&claim.class)?.provisioner, key.to_string())),
        }
    }
}

impl Claim {
    pub(super) fn new(claim: PersistentVolumeClaim) -> Self {
        let spec = claim.spec.clone().unwrap_or_default();
        let class = class_of_claim(&claim).unwrap_or_default().into();
        let owner = claim.owner_references().iter().find(|it| it.controller == Some(true)).map(|it| it.uid.clone());
        let is_deleting = claim.metadata.deletion_timestamp.is_some();
        let state = match spec.volume_name.filter(|name| !name.is_empty()) {
            _ if claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Lost")) => Binding::Lost,
            Some(name) if claim.annotations().contains_key("pv.kubernetes.io/bind-completed") => Binding::Bound(name),
            Some(_) => Binding::Begun,
            None => Binding::Open(Box::new(claim)),
        };
        let is_for_one_pod = spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteOncePod");
        Self { state, class, owner, is_deleting, is_for_one_pod }
    }
}

impl Volume {
    pub(super) fn new(volume: PersistentVolume) -> Self {
        let zones = ZONE_LABELS.into_iter().filter_map(|labels| Some((labels, volume.labels().get(labels.0)?.clone())));
        let spec = volume.spec.clone().unwrap_or_default();
        let is_available = volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Available"));
        Self {
            zones: zones.collect(),
            attachment: Attachment::of_persistent(&spec),
            affinity: spec.node_affinity.and_then(|affinity| Some(affinity.required?.node_selector_terms)),
            holder: spec.claim_ref.and_then(|claim| claim.uid).filter(|uid| !uid.is_empty()),
            available: is_available.then(|| Box::new(volume)),
        }
    }

    /// A node that has no zone label at all is in every zone.
    pub(super) fn is_within_reach(&self, node: &Offer) -> bool {
        let is_in_zone = |((label, successor), zones): &((&str, &str), String)| {
            let own = node.labels.get(*label).or_else(|| node.labels.get(*successor));
            own.is_some_and(|own| zones.split("__").any(|zone| zone.trim() == own))
        };
        let has_zones = ZONE_LABELS.iter().any(|(label, _)| node.labels.contains_key(*label));
        (!has_zones || self.zones.iter().all(is_in_zone))
            && self.affinity.as_ref().is_none_or(|terms| terms.iter().any(|term| node.matches_labels(term)))
    }
}

impl Class {
    pub(super) fn new(class: StorageClass) -> Self {
        Self {
            provisioner: class.provisioner,
            waits_for_consumer: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            topologies: class.allowed_topologies.unwrap_or_default(),
        }
    }
}

impl Capacity {
    pub(super) fn new(capacity: CSIStorageCapacity) -> Self {
        let largest = capacity.maximum_volume_size.or(capacity.capacity).and_then(|size| quantity::millis(&size));
        Self {
            class: capacity.storage_class_name,
            nodes: selector(capacity.node_topology.as_ref()),
            largest: largest.unwrap_or(0),
        }
    }
}

pub(super) fn limits(node: CSINode) -> BTreeMap<String, usize> {
    let drivers = node.spec.drivers.into_iter();
    drivers.filter_map(|driver| Some((driver.name, driver.allocatable?.count?.try_into().ok()?))).collect()
}

pub(super) fn attached(attachment: VolumeAttachment) -> (String, String) {
    (attachment.spec.node_name, attachment.spec.source.persistent_volume_name.unwrap_or_default())
}

pub(super) fn publishes_capacity(driver: &CSIDriver) -> bool {
    driver.spec.storage_capacity == Some(true)
}
