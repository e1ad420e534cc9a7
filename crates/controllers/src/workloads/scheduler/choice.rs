//! The best node for one pod. No I/O.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use k8s_openapi::api::core::v1::{PodSpec, TopologySpreadConstraint};

use super::mounts::{Ephemeral, Mounts, Reservation};
use super::profile::Profile;
use super::topology::Neighbourhood;
use super::world::{Load, World};
use crate::workloads::fit::{Offer, Wishes};

/// Those of soft taints, node affinity, pod affinity and spreading, beside 1 each for free and for balanced resources.
const WEIGHTS: [f64; 4] = [3., 2., 2., 2.];

/// The parts of a pod that decide where it goes.
#[derive(Debug, PartialEq)]
pub(super) struct Needs {
    pub(super) profile: Arc<Profile>,
    pub(super) may_preempt: bool,
    wishes: Wishes,
    ephemeral: Ephemeral,
    spread: Vec<TopologySpreadConstraint>,
    /// A requirement that this scheduler cannot check, and so cannot promise.
    unsupported: Option<&'static str>,
}

/// What is worked out once for a pod, to judge each node by.
struct Filter<'a> {
    needs: &'a Needs,
    world: &'a World,
    mounts: Mounts<'a>,
    neighbours: Neighbourhood<'a>,
}

impl Needs {
    pub(super) fn new(name: &str, uid: &str, profile: Profile, mut pod: PodSpec) -> Self {
        let features =
            [("resourceClaims", pod.resource_claims.is_some()), ("schedulingGroup", pod.scheduling_group.is_some())];
        let unsupported = features.into_iter().find_map(|(field, is_used)| is_used.then_some(field));
        let spread = pod.topology_spread_constraints.take().unwrap_or_default();
        let volumes = pod.volumes.iter().flatten().filter(|volume| volume.ephemeral.is_some());
        let ephemeral =
            Ephemeral { pod_uid: uid.into(), claims: volumes.map(|it| format!("{name}-{}", it.name)).collect() };
        let may_preempt = pod.preemption_policy.as_deref() != Some("Never");
        Self { profile: Arc::new(profile), may_preempt, wishes: Wishes::new(pod), ephemeral, spread, unsupported }
    }

    /// Whether the arrival of another pod could make a place for it.
    pub(super) fn depends_on_others(&self) -> bool {
        !self.spread.is_empty() || !self.profile.terms.is_empty()
    }

    pub(super) fn fits(&self, node: &str, world: &World) -> bool {
        world
            .nodes
            .get(node)
            .is_some_and(|node| self.filter(world).is_ok_and(|filter| filter.objection(node).is_none()))
    }

    /// `None` if the pod can be bound to its node at once.
    pub(super) fn reservations(&self, node: &str, world: &World) -> Option<Vec<Reservation>> {
        Mounts::of(&self.profile, &self.ephemeral, world).ok()?.reservations(world.nodes.get(node)?)
    }

    fn filter<'a>(&'a self, world: &'a World) -> Result<Filter<'a>, String> {
        if let Some(field) = self.unsupported {
            return Err(format!("Lookout's scheduler does not support spec.{field}"));
        }
        let mounts = Mounts::of(&self.profile, &self.ephemeral, world)?;
        let neighbours = Neighbourhood::of(&self.profile, &self.wishes, &self.spread, world);
        Ok(Filter { needs: self, world, mounts, neighbours })
    }

    /// The node, or why there is none.
    pub(super) fn choose(&self, world: &World) -> Result<String, String> {
        let Self { profile: pod, wishes, .. } = self;
        let filter = self.filter(world)?;
        let neighbours = &filter.neighbours;
        let (mut fitting, mut objections) = (Vec::new(), BTreeMap::<String, usize>::new());
        for node in world.nodes.values() {
            match filter.objection(node) {
                Some(objection) => *objections.entry(objection).or_default() += 1,
                None => fitting.push(node),
            }
        }
        let merits = |node: &&Offer| {
            [
                -(wishes.discouraging_taints(node) as i64),
                wishes.liking(node).into(),
                neighbours.attraction(node),
                -neighbours.crowding(node),
            ]
        };
        let mut scores = weigh(&fitting.iter().map(merits).collect::<Vec<_>>());
        for (score, node) in scores.iter_mut().zip(&fitting) {
            *score += node.roominess(&pod.resources, &filter.load(node).resources).iter().sum::<f64>();
        }
        let best = fitting.iter().zip(scores).rev().max_by(|(_, one), (_, other)| one.total_cmp(other));
        best.map(|(node, _)| node.name.clone()).ok_or_else(|| {
            let reasons: String =
                objections.iter().map(|(objection, count)| format!("; {count} {objection}")).collect();
            format!("0/{} nodes are available{reasons}", world.nodes.len())
        })
    }
}

impl Filter<'_> {
    fn load(&self, node: &Offer) -> &Load {
        static EMPTY: LazyLock<Load> = LazyLock::new(Load::default);
        self.world.loads.get(&node.name).unwrap_or(&EMPTY)
    }

    /// In words that follow a count of nodes.
    fn objection(&self, node: &Offer) -> Option<String> {
        let Needs { profile: pod, wishes, .. } = self.needs;
        let load = self.load(node);
        if let Some(taint) = wishes.barring_taint(node) {
            Some(format!("with the untolerated taint {}", taint.key))
        } else if !wishes.selects(node) {
            Some("not matching the nodeSelector or node affinity".into())
        } else if pod.ports.iter().any(|port| load.ports.iter().any(|used| used.clashes(port))) {
            Some("with a host port in use".into())
        } else if let Some(resource) = node.shortage(&pod.resources, &load.resources) {
            Some(format!("with insufficient {resource}"))
        } else {
            self.mounts.objection(node).or_else(|| self.neighbours.objection(node)).map(String::from)
        }
    }
}

/// Each merit counts from nothing for the worst node to its whole weight for the best.
fn weigh(merits: &[[i64; 4]]) -> Vec<f64> {
    let mut scores = vec![0.; merits.len()];
    for (place, weight) in WEIGHTS.into_iter().enumerate() {
        let all = || merits.iter().map(|merits| merits[place]);
        let (worst, best) = (all().min().unwrap_or(0), all().max().unwrap_or(0));
        scores
            .iter_mut()
            .zip(all())
            .for_each(|(score, merit)| *score += weight * (merit - worst) as f64 / (best - worst).max(1) as f64);
    }
    scores
}
