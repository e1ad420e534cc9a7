//! What other pods mean for where one may go: affinity either way, and spreading.

use k8s_openapi::api::core::v1::TopologySpreadConstraint;
use kube_lookout::hash::HashMap;
use kube_lookout::selector::LabelSelector;

use super::profile::{Labels, Profile, Pull, Term, selector};
use super::world::World;
use crate::workloads::fit::{Offer, Wishes};

/// A pod that has no constraints is spread from its siblings over these.
const FAILURE_DOMAINS: [&str; 2] = ["kubernetes.io/hostname", "topology.kubernetes.io/zone"];

/// Sums by the key and value of a node's label.
#[derive(Default)]
struct Domains<'a>(HashMap<&'a str, HashMap<&'a str, i64>>);

/// Worked out once for a pod, and then asked about each node.
pub(super) struct Neighbourhood<'a> {
    required: Vec<&'a Term>,
    /// Pods that meet all of those. `None` if there is none anywhere, and the pod may be the first of its group.
    companions: Option<Domains<'a>>,
    rivals: Domains<'a>,
    attraction: Domains<'a>,
    crowding: Domains<'a>,
    limits: Vec<Limit<'a>>,
}

/// A spread constraint that must hold.
struct Limit<'a> {
    topology: &'a str,
    counts: Domains<'a>,
    /// The most pods that a domain may have before this one.
    most: i64,
}

impl<'a> Neighbourhood<'a> {
    pub(super) fn of(
        pod: &'a Profile,
        wishes: &Wishes,
        spread: &'a [TopologySpreadConstraint],
        world: &'a World,
    ) -> Self {
        let required: Vec<_> = pod.terms.iter().filter(|term| term.pull == Pull::Required).collect();
        let is_companion = |other: &Profile| required.iter().all(|term| term.matches(other, &world.namespaces));
        let [mut companions, mut rivals, mut attraction, mut crowding] = [(); 4].map(|()| Domains::default());
        for other in world.profiles() {
            let own = pod.terms.iter().filter(|term| term.matches(other, &world.namespaces)).map(|term| (term, true));
            let theirs =
                other.terms.iter().filter(|term| term.matches(pod, &world.namespaces)).map(|term| (term, false));
            for (term, is_own) in own.chain(theirs) {
                let (domains, weight) = match term.pull {
                    Pull::Required if is_own && is_companion(other) => (&mut companions, 1),
                    Pull::Required if is_own => continue,
                    Pull::Required => (&mut attraction, 1),
                    Pull::Forbidden => (&mut rivals, 1),
                    Pull::Preferred(weight) => (&mut attraction, weight.into()),
                };
                world.hosts(other).for_each(|(node, count)| domains.add(node, &term.topology, weight * count));
            }
            if spread.is_empty() && pod.family.is_some() && other.family == pod.family && !other.is_terminating {
                world
                    .hosts(other)
                    .for_each(|(node, count)| FAILURE_DOMAINS.iter().for_each(|key| crowding.add(node, key, count)));
            }
        }

        let is_hard = |rule: &&TopologySpreadConstraint| rule.when_unsatisfiable == "DoNotSchedule";
        let mut limits = Vec::new();
        for rule in spread {
            let is_eligible = |node: &Offer| {
                let mut alike = spread.iter().filter(|other| is_hard(other) == is_hard(&rule));
                alike.all(|other| node.labels.contains_key(&other.topology_key))
                    && (rule.node_affinity_policy.as_deref() == Some("Ignore") || wishes.selects(node))
                    && (rule.node_taints_policy.as_deref() != Some("Honor") || wishes.barring_taint(node).is_none())
            };
            let (topology, peers, mut counts) = (&*rule.topology_key, peers(rule, pod), Domains::default());
            let is_peer = |other: &Profile| peers.as_ref().is_some_and(|peers| peers.matches(&other.labels));
            let counted = if is_hard(&rule) { &mut counts } else { &mut crowding };
            world.nodes.values().filter(|node| is_eligible(node)).for_each(|node| counted.add(node, topology, 0));
            for other in world
                .profiles()
                .filter(|other| other.namespace == pod.namespace && !other.is_terminating && is_peer(other))
            {
                world
                    .hosts(other)
                    .filter(|(node, _)| is_eligible(node))
                    .for_each(|(node, count)| counted.add(node, topology, count));
            }
            if is_hard(&rule) {
                let domains = counts
                    .0
                    .get(topology)
                    .filter(|domains| domains.len() as i64 >= rule.min_domains.unwrap_or(1).into());
                let least = domains.and_then(|domains| domains.values().min().copied()).unwrap_or(0);
                limits.push(Limit {
                    topology,
                    counts,
                    most: least + i64::from(rule.max_skew) - i64::from(is_peer(pod)),
                });
            }
        }
        let companions = Some(companions).filter(|companions| !companions.0.is_empty() || !is_companion(pod));
        Self { required, companions, rivals, attraction, crowding, limits }
    }

    /// In words that follow a count of nodes.
    pub(super) fn objection(&self, node: &Offer) -> Option<&'static str> {
        let has_company = |term: &&Term| {
            node.labels.contains_key(&term.topology)
                && self.companions.as_ref().is_none_or(|pods| pods.at(node, &term.topology) > 0)
        };
        let is_spread = |limit: &Limit<'_>| {
            node.labels.contains_key(limit.topology) && limit.counts.at(node, limit.topology) <= limit.most
        };
        if !self.limits.iter().all(is_spread) {
            Some("not meeting the topology spread")
        } else if !self.required.iter().all(has_company) {
            Some("not meeting the pod affinity")
        } else {
            (self.rivals.around(node) > 0).then_some("ruled out by a pod anti-affinity")
        }
    }

    pub(super) fn attraction(&self, node: &Offer) -> i64 {
        self.attraction.around(node)
    }

    pub(super) fn crowding(&self, node: &Offer) -> i64 {
        self.crowding.around(node)
    }
}

/// An empty selector has no peers.
fn peers(rule: &TopologySpreadConstraint, pod: &Profile) -> Option<LabelSelector> {
    let mut alike: Labels = pod.labels.clone();
    alike.retain(|key, _| rule.match_label_keys.iter().flatten().any(|wanted| wanted == key));
    let peers = selector(rule.label_selector.as_ref())?.and((&alike).try_into().ok()?);
    Some(peers).filter(|peers| *peers != LabelSelector::default())
}

impl<'a> Domains<'a> {
    fn add(&mut self, node: &'a Offer, key: &'a str, amount: i64) {
        if let Some(value) = node.labels.get(key) {
            *self.0.entry(key).or_default().entry(value).or_default() += amount;
        }
    }

    fn at(&self, node: &Offer, key: &str) -> i64 {
        self.0.get(key).zip(node.labels.get(key)).and_then(|(sums, value)| sums.get(&**value).copied()).unwrap_or(0)
    }

    fn around(&self, node: &Offer) -> i64 {
        self.0.keys().map(|key| self.at(node, key)).sum()
    }
}
