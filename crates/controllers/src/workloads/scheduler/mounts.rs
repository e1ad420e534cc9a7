//! Where a pod's volumes let it run, and how its claims that wait for a consumer are to be bound there. No I/O.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use kube_lookout::ObjectKey;

use super::disks::Attachment;
use super::profile::{Profile, selector};
use super::storage::{Binding, Class, Volume};
use super::world::World;
use crate::cluster::volumes::{SELECTED_NODE, class_of_claim, matching};
use crate::resources::Resources;
use crate::workloads::fit::Offer;

const OUT_OF_REACH: &str = "out of a volume's reach";

/// The claims that a pod's ephemeral volumes must have been made for.
#[derive(Debug, PartialEq)]
pub(super) struct Ephemeral {
    pub(super) pod_uid: String,
    pub(super) claims: Vec<String>,
}

/// Worked out once for a pod, and then asked about each node.
pub(super) struct Mounts<'a> {
    pod: &'a Profile,
    world: &'a World,
    /// Those that are bound to its claims, or are being bound.
    volumes: Vec<&'a Volume>,
    /// Smallest first.
    open: Vec<Open<'a>>,
    has_unbound_claim: bool,
    attachments: BTreeSet<Attachment>,
}

/// A claim that waits for its first consumer.
struct Open<'a> {
    claim: &'a PersistentVolumeClaim,
    class: &'a Class,
    size: u128,
    /// The volumes that suit it, smallest first.
    candidates: Vec<(&'a Volume, &'a PersistentVolume)>,
}

/// A write that lets the binder bind a claim.
#[derive(Clone)]
pub(super) enum Reservation {
    Volume {
        volume: Box<PersistentVolume>,
        claim: Box<PersistentVolumeClaim>,
    },
    /// A volume is to be made for the pod's node.
    Node {
        claim: Box<PersistentVolumeClaim>,
    },
}

impl<'a> Mounts<'a> {
    /// Fails with the reason if the pod can run nowhere yet.
    pub(super) fn of(pod: &'a Profile, ephemeral: &Ephemeral, world: &'a World) -> Result<Self, String> {
        let attachments = attachments(pod, world).collect();
        let mut this =
            Self { pod, world, volumes: Vec::new(), open: Vec::new(), has_unbound_claim: false, attachments };
        for name in BTreeSet::from_iter(&pod.claims) {
            let owner = ephemeral.claims.contains(name).then_some(&ephemeral.pod_uid);
            this.add(name, owner).map_err(|flaw| format!("the claim {name} {flaw}"))?;
        }
        this.open.sort_by_key(|open| open.size);
        Ok(this)
    }

    fn add(&mut self, name: &String, owner: Option<&String>) -> Result<(), &'static str> {
        let Self { pod, world, .. } = *self;
        let storage = &world.storage;
        let key = ObjectKey::new(&pod.namespace, name);
        let claim = storage.claims.get(&key).ok_or("does not exist")?;
        if claim.is_deleting {
            return Err("is being deleted");
        }
        if owner.is_some() && claim.owner.as_ref() != owner {
            return Err("was not made for this pod");
        }
        if claim.is_for_one_pod
            && world.profiles().any(|other| other.namespace == pod.namespace && other.claims.contains(name))
        {
            return Err("is for one pod only, and another has it");
        }
        let class = storage.classes.get(&claim.class).filter(|class| class.waits_for_consumer);
        let (claim, class) = match (&claim.state, class) {
            (Binding::Bound(volume), _) => {
                self.volumes.push(storage.volumes.get(volume).ok_or("has lost its volume")?);
                return Ok(());
            }
            (Binding::Lost, _) => return Err("has lost its volume"),
            (Binding::Open(claim), Some(class)) => (&**claim, class),
            (Binding::Open(_) | Binding::Begun, _) => return Err("is not bound"),
        };
        self.has_unbound_claim = true;
        if let Some(begun) = storage.volumes.values().find(|it| it.holder.is_some() && it.holder == claim.metadata.uid)
        {
            self.volumes.push(begun);
            return Ok(());
        }
        let labels = claim.spec.as_ref().and_then(|spec| spec.selector.as_ref()).map(|it| selector(Some(it)));
        let is_free = |whole: &PersistentVolume| {
            whole.spec.as_ref().is_some_and(|spec| spec.claim_ref.is_none())
                && storage.chosen.get(&whole.name_any()).is_none_or(|chosen| chosen.claim == key)
                && labels.as_ref().is_none_or(|labels| labels.as_ref().is_some_and(|it| it.matches(whole.labels())))
        };
        let available = storage.volumes.values().filter_map(|volume| Some((volume, volume.available.as_deref()?)));
        let mut candidates = Vec::from_iter(available.filter(|(_, whole)| matching::flaw(whole, claim).is_none()));
        // The binder takes a volume that is reserved for the claim's name without being asked.
        if let Some((reserved, _)) = candidates.iter().find(|(_, whole)| matching::is_meant_for(whole, claim)) {
            self.volumes.push(reserved);
            return Ok(());
        }
        candidates.retain(|(_, whole)| is_free(whole));
        candidates
            .sort_by_key(|(_, whole)| (!storage.chosen.contains_key(&whole.name_any()), matching::capacity(whole)));
        let requests = claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref());
        self.open.push(Open { claim, class, size: Resources::read(requests).get("storage"), candidates });
        Ok(())
    }

    /// In words that follow a count of nodes.
    pub(super) fn objection(&self, node: &Offer) -> Option<&'static str> {
        let clashes =
            |other: &Profile| self.pod.direct_uses.iter().any(|own| other.direct_uses.iter().any(|it| it.clashes(own)));
        if !self.pod.direct_uses.is_empty() && self.world.profiles_on(&node.name).any(clashes) {
            Some("with one of its disks in use")
        } else if self.exceeds_limit(node) {
            Some("at the limit of attached volumes")
        } else if !self.volumes.iter().all(|volume| volume.is_within_reach(node)) {
            Some(OUT_OF_REACH)
        } else {
            self.choose_volumes(node).err()
        }
    }

    /// `None` if every claim is bound. Otherwise the pod must wait for the binder, after these writes.
    pub(super) fn reservations(&self, node: &Offer) -> Option<Vec<Reservation>> {
        let chosen = self.choose_volumes(node).unwrap_or_default().into_iter().zip(&self.open);
        let reservations = chosen.filter_map(|(volume, Open { claim, .. })| {
            let is_asked_for = claim.annotations().contains_key(SELECTED_NODE);
            let claim = Box::new(PersistentVolumeClaim::clone(claim));
            match volume {
                Some(volume) => Some(Reservation::Volume { volume: Box::new(volume.clone()), claim }),
                None => (!is_asked_for).then_some(Reservation::Node { claim }),
            }
        });
        self.has_unbound_claim.then(|| reservations.collect())
    }

    /// For each open claim, an existing volume, or `None` if one is to be made.
    fn choose_volumes(&self, node: &Offer) -> Result<Vec<Option<&'a PersistentVolume>>, &'static str> {
        let mut chosen = Vec::new();
        for Open { claim, class, size, candidates } in &self.open {
            let selected = claim.annotations().get(SELECTED_NODE);
            if selected.is_some_and(|selected| *selected != node.name) {
                return Err(OUT_OF_REACH);
            }
            let mut usable = candidates.iter().filter(|(volume, _)| selected.is_none() && volume.is_within_reach(node));
            let existing = usable.find(|(_, whole)| !chosen.contains(&Some(*whole))).map(|(_, whole)| *whole);
            let name = class_of_claim(claim).unwrap_or_default();
            if existing.is_none() && selected.is_none() && !self.world.storage.can_provision(name, class, *size, node) {
                return Err("with no volume for a claim");
            }
            chosen.push(existing);
        }
        Ok(chosen)
    }

    fn exceeds_limit(&self, node: &Offer) -> bool {
        let storage = &self.world.storage;
        let Some(limits) = storage.limits.get(&node.name).filter(|_| !self.attachments.is_empty()) else {
            return false;
        };
        let mut present =
            BTreeSet::from_iter(self.world.profiles_on(&node.name).flat_map(|pod| attachments(pod, self.world)));
        // A disk stays attached for a while after its pod has gone.
        let attached = storage.attached.values().filter(|(its_node, _)| *its_node == node.name);
        present.extend(attached.filter_map(|(_, volume)| storage.volumes.get(volume)?.attachment.clone()));
        limits.iter().any(|(driver, &most)| {
            let added = self.attachments.difference(&present).filter(|it| it.driver == *driver).count();
            added > 0 && added + present.iter().filter(|it| it.driver == *driver).count() > most
        })
    }
}

fn attachments<'a>(pod: &'a Profile, world: &'a World) -> impl Iterator<Item = Attachment> + 'a {
    let claimed =
        pod.claims.iter().filter_map(|name| world.storage.attachment_of(&ObjectKey::new(&pod.namespace, name)));
    pod.attachments.iter().cloned().chain(claimed)
}
