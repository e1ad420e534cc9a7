//! Which pods of lower priority must go, and on which node, for a pod that fits nowhere. No I/O.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube_lookout::ObjectKey;
use kube_lookout::selector::LabelSelector;

use super::choice::Needs;
use super::profile::{Profile, selector};
use super::world::World;

/// The search ends once this many nodes would do.
const MOST_CANDIDATES: usize = 100;

#[derive(Debug, PartialEq)]
pub(super) struct Budget {
    /// An empty selector protects nothing from preemption.
    pods: Option<LabelSelector>,
    allowed: i32,
}

#[derive(Clone, Default)]
pub(super) struct Preemption {
    pub(super) node: String,
    /// The name and the UID of each.
    pub(super) victims: Vec<(ObjectKey, String)>,
}

struct Resident {
    uid: String,
    key: ObjectKey,
    profile: Arc<Profile>,
    /// One that has not started counts as the newest.
    started: Timestamp,
    breaks_budget: bool,
}

impl Budget {
    pub(super) fn new(budget: PodDisruptionBudget) -> Self {
        let pods = selector(budget.spec.and_then(|spec| spec.selector).as_ref());
        let allowed = budget.status.and_then(|status| status.disruptions_allowed).unwrap_or(0);
        Self { pods: pods.filter(|pods| *pods != LabelSelector::default()), allowed }
    }
}

/// It moves pods about to try each choice, and leaves the world as it was.
pub(super) fn find(pod: &Needs, world: &mut World) -> Option<Preemption> {
    if !pod.may_preempt || world.profiles().all(|other| other.priority >= pod.profile.priority) {
        return None;
    }
    let nodes = Vec::from_iter(world.nodes.keys().cloned());
    let candidates = nodes.into_iter().filter_map(|node| Some((victims(pod, &node, world)?, node)));
    let (victims, node) = candidates.take(MOST_CANDIDATES).min_by_key(|(victims, _)| harm(victims))?;
    Some(Preemption { node, victims: victims.into_iter().map(|victim| (victim.key, victim.uid)).collect() })
}

/// All of lower priority are taken off, and then as many as can be are put back, the most important first.
fn victims(pod: &Needs, node: &str, world: &mut World) -> Option<Vec<Resident>> {
    let residents = lesser_residents(pod, node, world);
    residents.iter().for_each(|resident| _ = world.release(&resident.uid));
    let would_fit = !residents.is_empty() && pod.fits(node, world);
    let mut victims = Vec::new();
    for resident in residents {
        world.place(&resident.uid, node, resident.profile.clone());
        if would_fit && !pod.fits(node, world) {
            world.release(&resident.uid);
            victims.push(resident);
        }
    }
    victims.iter().for_each(|victim| world.place(&victim.uid, node, victim.profile.clone()));
    Some(victims).filter(|victims| !victims.is_empty())
}

/// Those that a budget protects come first, and then those of higher priority, and then the older.
fn lesser_residents(pod: &Needs, node: &str, world: &World) -> Vec<Resident> {
    let lesser = world.pods_on(node).filter(|(_, other)| other.priority < pod.profile.priority);
    let mut residents = Vec::from_iter(lesser.filter_map(|(uid, profile)| {
        let (key, started) = world.identities.get(uid)?.clone();
        let started = started.unwrap_or(Timestamp::MAX);
        Some(Resident { uid: uid.clone(), key, profile: profile.clone(), started, breaks_budget: false })
    }));
    residents.sort_by_key(|it| (Reverse(it.profile.priority), it.started, it.key.clone()));
    let mut allowances = BTreeMap::new();
    for resident in &mut residents {
        for (key, budget) in world.budgets.iter().filter(|(key, _)| key.namespace() == resident.profile.namespace) {
            if budget.pods.as_ref().is_some_and(|pods| pods.matches(&resident.profile.labels)) {
                let left = allowances.entry(key).or_insert(budget.allowed);
                *left -= 1;
                resident.breaks_budget |= *left < 0;
            }
        }
    }
    // A pod that is going anyway is the first to be given up.
    residents.sort_by_key(|it| (it.profile.is_terminating, !it.breaks_budget));
    residents
}

/// Broken budgets count most, then the highest priority, the sum of priorities, the number, and how long they have run.
fn harm(victims: &[Resident]) -> impl Ord + use<> {
    let priorities = || victims.iter().map(|victim| i64::from(victim.profile.priority) - i64::from(i32::MIN));
    let most_important = victims.iter().map(|victim| (victim.profile.priority, Reverse(victim.started))).max();
    let broken_budgets = victims.iter().filter(|victim| victim.breaks_budget).count();
    (broken_budgets, priorities().max(), priorities().sum::<i64>(), victims.len(), most_important)
}
