//! The pods that wait for a node, and when each is tried again. No I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube_lookout::ObjectKey;
use kube_lookout::hash::HashMap;

use super::choice::Needs;
use super::mounts::Reservation;
use super::preemption::{self, Budget, Preemption};
use super::profile::{Labels, Profile};
use super::storage::{Choice, Storage, Volume};
use super::world::World;
use crate::workloads::fit::Offer;

type Uid = String;

/// After this many failures a pod goes last, or it would take the same room again each time, and keep it from the rest.
const MOST_FAILURES_IN_TURN: u32 = 3;

/// Higher priority first, then older.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    goes_last: bool,
    priority: Reverse<i32>,
    created: Option<Timestamp>,
    uid: Uid,
}

#[derive(Default)]
pub(super) struct Model {
    scheduler_name: String,
    world: World,
    /// Pods that the cache shows as unbound. Each is in `ready` or `parked`, or else is assumed or backing off.
    waiting: HashMap<Uid, Waiting>,
    ready: BTreeSet<Turn>,
    /// Pods that fit nowhere, until something changes.
    parked: BTreeSet<Turn>,
    /// Pods whose claims are being bound, and the nodes on which they keep their room. They may also be in `ready`.
    reserving: BTreeMap<Uid, String>,
    /// Pods for which others have been preempted. Their room is kept from pods of no higher priority.
    nominated: BTreeMap<Uid, Preemption>,
}

struct Waiting {
    key: ObjectKey,
    turn: Turn,
    needs: Needs,
    failures: u32,
}

pub(super) struct Decision {
    pub(super) key: ObjectKey,
    pub(super) uid: Uid,
    pub(super) verdict: Verdict,
}

pub(super) enum Verdict {
    Bind(String),
    /// The pod is to have this node once its claims are bound.
    Reserve(String, Vec<Reservation>),
    Unschedulable(String, Option<Preemption>),
}

impl Model {
    pub(super) fn new(scheduler_name: String) -> Self {
        Self { scheduler_name, ..Self::default() }
    }

    pub(super) fn set_node(&mut self, key: &ObjectKey, offer: Option<Offer>) {
        if store(&mut self.world.nodes, key.name().into(), offer) {
            self.retry_reserving();
            self.unpark(|_| true);
        }
    }

    pub(super) fn set_namespace(&mut self, key: &ObjectKey, labels: Option<Labels>) {
        if store(&mut self.world.namespaces, key.name().into(), labels) {
            self.unpark(|_| true);
        }
    }

    pub(super) fn set_budget(&mut self, key: &ObjectKey, budget: Option<Budget>) {
        store(&mut self.world.budgets, key.clone(), budget);
    }

    pub(super) fn set_storage<K: Ord, V: PartialEq>(
        &mut self,
        map: fn(&mut Storage) -> &mut BTreeMap<K, V>,
        key: K,
        value: Option<V>,
    ) {
        if store(map(&mut self.world.storage), key, value) {
            self.retry_reserving();
            self.unpark(|pod| !pod.profile.claims.is_empty() || !pod.profile.attachments.is_empty());
        }
    }

    pub(super) fn set_volume(&mut self, key: &ObjectKey, volume: Option<Volume>) {
        self.world.storage.chosen.remove(key.name());
        self.set_storage(|storage| &mut storage.volumes, key.name().into(), volume);
    }

    pub(super) fn set_pod(&mut self, key: ObjectKey, uid: &str, mut pod: Pod) {
        let spec = pod.spec.take().unwrap_or_default();
        let is_ours = spec.scheduler_name.as_ref() == Some(&self.scheduler_name) && spec.scheduling_gates.is_none();
        let profile = Profile::new(&pod, &spec);
        let status = pod.status.unwrap_or_default();
        self.world.identities.insert(uid.into(), (key.clone(), status.start_time.map(|time| time.0)));
        if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
            self.remove_pod(uid);
        } else if let Some(node) = &spec.node_name {
            self.stop_waiting(uid);
            self.place(uid, node, Arc::new(profile));
        } else if is_ours && !profile.is_terminating {
            let (priority, created) = (Reverse(spec.priority.unwrap_or(0)), pod.metadata.creation_timestamp);
            let turn = Turn { goes_last: false, priority, created: created.map(|time| time.0), uid: uid.into() };
            // An earlier scheduler may have preempted for it.
            if let Some(node) = status.nominated_node_name.filter(|_| !self.waiting.contains_key(uid)) {
                self.nominated.insert(uid.into(), Preemption { node, victims: Vec::new() });
            }
            let needs = Needs::new(key.name(), uid, profile, spec);
            self.wait(Waiting { key, turn, needs, failures: 0 });
        } else {
            self.remove_pod(uid);
        }
    }

    pub(super) fn remove_pod(&mut self, uid: &str) {
        self.stop_waiting(uid);
        self.release(uid);
        self.world.identities.remove(uid);
    }

    /// Decides about the next pod. If it gets a node, it counts as being there from now on.
    pub(super) fn decide(&mut self) -> Option<Decision> {
        let turn = self.ready.pop_first()?;
        let uid = turn.uid.clone();
        let reserved = self.reserving.remove(&uid);
        self.world.release(&uid);
        let verdict = self.judge(&uid, reserved.as_ref());
        if reserved
            .is_some_and(|it| !matches!(&verdict, Verdict::Bind(node) | Verdict::Reserve(node, _) if *node == it))
        {
            self.unpark(|_| true);
        }
        let Waiting { key, needs, .. } = &self.waiting[&uid];
        let key = key.clone();
        match &verdict {
            Verdict::Bind(node) | Verdict::Reserve(node, _) => {
                self.nominated.remove(&uid);
                self.place(&uid, node, needs.profile.clone());
            }
            Verdict::Unschedulable(_, preemption) => {
                match preemption {
                    Some(preemption) if preemption.victims.is_empty() => {}
                    Some(preemption) => _ = self.nominated.insert(uid.clone(), preemption.clone()),
                    None => self.withdraw_nomination(&uid),
                }
                self.parked.insert(turn);
            }
        }
        let mut chosen = Vec::new();
        if let Verdict::Reserve(node, reservations) = &verdict {
            self.reserving.insert(uid.clone(), node.clone());
            for reservation in reservations {
                if let Reservation::Volume { volume, claim } = reservation {
                    chosen.push((volume.name_any(), ObjectKey::new(key.namespace(), &claim.name_any())));
                }
            }
        }
        self.set_chosen(&uid, chosen);
        Some(Decision { key, uid, verdict })
    }

    /// Replaces the volumes that have been chosen for a pod's claims.
    fn set_chosen(&mut self, uid: &str, volumes: Vec<(String, ObjectKey)>) {
        let chosen = &mut self.world.storage.chosen;
        let earlier = Vec::from_iter(chosen.extract_if(.., |_, choice| choice.pod_uid == uid));
        chosen.extend(volumes.into_iter().map(|(volume, claim)| (volume, Choice { claim, pod_uid: uid.into() })));
        if earlier.iter().any(|(volume, _)| !chosen.contains_key(volume)) {
            self.unpark(|pod| !pod.profile.claims.is_empty());
        }
    }

    /// A pod stays with the node that it has `reserved`, or its claims could be bound on different nodes.
    fn judge(&mut self, uid: &str, reserved: Option<&String>) -> Verdict {
        let Self { world, waiting, nominated, .. } = self;
        let needs = &waiting[uid].needs;
        let is_ahead = |other: &str| other != uid && waiting[other].needs.profile.priority >= needs.profile.priority;
        let ahead = Vec::from_iter(nominated.iter().filter(|(other, _)| is_ahead(other)));
        ahead.iter().for_each(|(other, it)| world.place(other, &it.node, waiting[*other].needs.profile.clone()));

        let own = nominated.get(uid);
        let chosen = match reserved.or(own.map(|own| &own.node)).filter(|node| needs.fits(node, world)) {
            Some(node) => Ok(node.clone()),
            None => needs.choose(world),
        };
        let is_making_room = |own: &&Preemption| {
            own.victims.iter().any(|(_, victim)| world.is_placed(victim))
                || world.profiles_on(&own.node).any(|it| it.is_terminating && it.priority < needs.profile.priority)
        };
        let preemption = match own.filter(|own| world.nodes.contains_key(&own.node)).filter(is_making_room) {
            _ if chosen.is_ok() => None,
            Some(own) => Some(Preemption { node: own.node.clone(), victims: Vec::new() }),
            None => preemption::find(needs, world),
        };
        ahead.iter().for_each(|(other, _)| _ = world.release(other));
        match chosen {
            Ok(node) if !ahead.is_empty() && !needs.fits(&node, world) => {
                Verdict::Unschedulable("its affinity or spread depends on a pod that is not bound yet".into(), None)
            }
            Ok(node) => match needs.reservations(&node, world) {
                Some(reservations) => Verdict::Reserve(node, reservations),
                None => Verdict::Bind(node),
            },
            Err(why) => Verdict::Unschedulable(why, preemption),
        }
    }

    /// Gives how many times in a row the pod's writes have failed, if it still waits.
    pub(super) fn write_failed(&mut self, uid: &str) -> Option<u32> {
        // Its victims may not have been deleted.
        self.nominated.get_mut(uid).into_iter().for_each(|preemption| preemption.victims.clear());
        let pod = self.waiting.get_mut(uid)?;
        pod.failures = pod.failures.saturating_add(1);
        Some(pod.failures)
    }

    /// Ends a back-off. The room was kept until now, because a binding whose reply was lost may have worked.
    pub(super) fn retry(&mut self, uid: &str) {
        if let Some(pod) = self.waiting.get_mut(uid) {
            self.parked.remove(&pod.turn);
            self.ready.remove(&pod.turn);
            pod.turn.goes_last = pod.failures >= MOST_FAILURES_IN_TURN;
            self.ready.insert(pod.turn.clone());
            if pod.turn.goes_last || !self.reserving.contains_key(uid) {
                self.release(uid);
            }
        }
    }

    /// Ends the back-off of a pod that could not be marked. It may have been given a node since, and then keeps that.
    pub(super) fn retry_if_parked(&mut self, uid: &str) {
        self.ready.extend(self.waiting.get(uid).and_then(|pod| self.parked.take(&pod.turn)));
    }

    /// Ends the back-off of a pod whose claims could not be reserved, unless it has been decided about since.
    pub(super) fn retry_if_reserving(&mut self, uid: &str) {
        if self.reserving.contains_key(uid) {
            self.retry(uid);
        }
    }

    fn retry_reserving(&mut self) {
        self.ready.extend(self.reserving.keys().map(|uid| self.waiting[uid].turn.clone()));
    }

    fn withdraw_nomination(&mut self, uid: &str) {
        if self.nominated.remove(uid).is_some() {
            self.unpark(|_| true);
        }
    }

    fn wait(&mut self, pod: Waiting) {
        let uid = pod.turn.uid.clone();
        match self.waiting.get_mut(&uid) {
            Some(known) if known.needs == pod.needs => {}
            Some(known) => {
                known.needs = pod.needs;
                self.ready.extend(self.parked.take(&known.turn));
            }
            None => {
                self.ready.insert(pod.turn.clone());
                self.waiting.insert(uid, pod);
            }
        }
    }

    fn stop_waiting(&mut self, uid: &str) {
        if let Some(pod) = self.waiting.remove(uid) {
            self.ready.remove(&pod.turn);
            self.parked.remove(&pod.turn);
            self.reserving.remove(uid);
            self.withdraw_nomination(uid);
            self.set_chosen(uid, Vec::new());
        }
    }

    fn place(&mut self, uid: &str, node: &str, profile: Arc<Profile>) {
        if !self.world.has(uid, node, &profile) {
            self.release(uid);
            self.world.place(uid, node, profile);
            self.unpark(Needs::depends_on_others);
        }
    }

    fn release(&mut self, uid: &str) {
        if self.world.release(uid) {
            self.unpark(|_| true);
        }
    }

    fn unpark(&mut self, may_fit_now: fn(&Needs) -> bool) {
        self.ready.extend(self.parked.extract_if(.., |turn| may_fit_now(&self.waiting[&turn.uid].needs)));
    }
}

/// Gives whether anything changed.
fn store<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> bool {
    let is_news = map.get(&key) != value.as_ref();
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    is_news
}

#[cfg(test)]
mod tests;
