//! The nodes, and what is on them. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use kube_lookout::ObjectKey;
use kube_lookout::hash::HashMap;

use super::preemption::Budget;
use super::profile::{HostPort, Labels, Profile};
use super::storage::Storage;
use crate::resources::Resources;
use crate::workloads::fit::Offer;

#[derive(Default)]
pub(super) struct World {
    pub(super) nodes: BTreeMap<String, Offer>,
    pub(super) namespaces: BTreeMap<String, Labels>,
    pub(super) storage: Storage,
    pub(super) budgets: BTreeMap<ObjectKey, Budget>,
    /// By UID: the name of each pod that is placed or waiting, and when it started.
    pub(super) identities: HashMap<String, (ObjectKey, Option<Timestamp>)>,
    /// Apart from `nodes`, because pods may come before their node or outlast it.
    pub(super) loads: HashMap<String, Load>,
    /// How many pods of each profile are on each node.
    census: HashMap<Arc<Profile>, HashMap<String, i64>>,
    /// By UID: bound pods, and those assumed to be while their binding is on its way.
    placed: HashMap<String, (String, Arc<Profile>)>,
}

#[derive(Default)]
pub(super) struct Load {
    pub(super) resources: Resources,
    pub(super) ports: Vec<HostPort>,
    /// Their UIDs.
    pods: BTreeSet<String>,
}

impl World {
    pub(super) fn has(&self, uid: &str, node: &str, profile: &Profile) -> bool {
        self.placed.get(uid).is_some_and(|(its_node, its_profile)| (&**its_node, &**its_profile) == (node, profile))
    }

    /// The pod must not be placed already.
    pub(super) fn place(&mut self, uid: &str, node: &str, profile: Arc<Profile>) {
        let profile = self.census.get_key_value(&profile).map_or(profile, |(shared, _)| shared.clone());
        *self.census.entry(profile.clone()).or_default().entry(node.into()).or_default() += 1;
        let load = self.loads.entry(node.into()).or_default();
        load.pods.insert(uid.into());
        load.resources.add(&profile.resources);
        load.ports.extend(profile.ports.iter().cloned());
        self.placed.insert(uid.into(), (node.into(), profile));
    }

    /// Gives whether it was placed.
    pub(super) fn release(&mut self, uid: &str) -> bool {
        let Some((node, profile)) = self.placed.remove(uid) else { return false };
        let counts = self.census.entry(profile.clone()).or_default();
        *counts.entry(node.clone()).or_default() -= 1;
        counts.retain(|_, count| *count > 0);
        if counts.is_empty() {
            self.census.remove(&profile);
        }
        let load = self.loads.entry(node.clone()).or_default();
        load.pods.remove(uid);
        load.resources.subtract(&profile.resources);
        for port in &profile.ports {
            load.ports
                .iter()
                .position(|other| other == port)
                .into_iter()
                .for_each(|place| _ = load.ports.swap_remove(place));
        }
        if load.pods.is_empty() {
            self.loads.remove(&node);
        }
        true
    }

    pub(super) fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.census.keys().map(|profile| &**profile)
    }

    pub(super) fn is_placed(&self, uid: &str) -> bool {
        self.placed.contains_key(uid)
    }

    /// With their UIDs.
    pub(super) fn pods_on(&self, node: &str) -> impl Iterator<Item = (&String, &Arc<Profile>)> {
        self.loads.get(node).into_iter().flat_map(|load| &load.pods).map(|uid| (uid, &self.placed[uid].1))
    }

    pub(super) fn profiles_on(&self, node: &str) -> impl Iterator<Item = &Profile> {
        self.pods_on(node).map(|(_, profile)| &**profile)
    }

    /// The known nodes that have pods of a profile, and how many each has.
    pub(super) fn hosts(&self, profile: &Profile) -> impl Iterator<Item = (&Offer, i64)> {
        self.census.get(profile).into_iter().flatten().filter_map(|(node, &count)| Some((self.nodes.get(node)?, count)))
    }
}
