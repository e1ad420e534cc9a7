//! The best node for one pod. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{PodSpec, TopologySpreadConstraint};

use super::fit::{Offer, Wishes};
use super::profile::Profile;
use super::topology::Neighbourhood;
use super::world::{Load, World};

/// Those of soft taints, node affinity, pod affinity and spreading, beside 1 each for free and for balanced resources.
const WEIGHTS: [f64; 4] = [3., 2., 2., 2.];

/// The parts of a pod that decide where it goes.
#[derive(Debug, PartialEq)]
pub(super) struct Needs {
    pub(super) profile: Arc<Profile>,
    wishes: Wishes,
    spread: Vec<TopologySpreadConstraint>,
    /// A requirement that this scheduler cannot check, and so cannot promise.
    unsupported: Option<&'static str>,
}

impl Needs {
    pub(super) fn new(profile: Profile, mut pod: PodSpec) -> Self {
        let features =
            [("resourceClaims", pod.resource_claims.is_some()), ("schedulingGroup", pod.scheduling_group.is_some())];
        let unsupported = features.into_iter().find_map(|(field, is_used)| is_used.then_some(field));
        let spread = pod.topology_spread_constraints.take().unwrap_or_default();
        Self { profile: Arc::new(profile), wishes: Wishes::new(pod), spread, unsupported }
    }

    /// Whether the arrival of another pod could make a place for it.
    pub(super) fn depends_on_others(&self) -> bool {
        !self.spread.is_empty() || !self.profile.terms.is_empty()
    }

    /// The node, or why there is none.
    pub(super) fn choose(&self, world: &World) -> Result<String, String> {
        if let Some(field) = self.unsupported {
            return Err(format!("Lookout's scheduler does not support spec.{field}"));
        }
        let Self { profile: pod, wishes, .. } = self;
        let (volumes, empty) = (world.storage.volumes_of(pod, world)?, Load::default());
        let neighbours = Neighbourhood::of(pod, wishes, &self.spread, world);
        let load = |node: &Offer| world.loads.get(&node.name).unwrap_or(&empty);
        let objection = |node: &Offer| {
            if let Some(taint) = wishes.barring_taint(node) {
                Some(format!("with the untolerated taint {}", taint.key))
            } else if !wishes.selects(node) {
                Some("not matching the nodeSelector or node affinity".into())
            } else if pod.ports.iter().any(|port| load(node).ports.iter().any(|used| used.clashes(port))) {
                Some("with a host port in use".into())
            } else if let Some(resource) = node.shortage(&pod.resources, &load(node).resources) {
                Some(format!("with insufficient {resource}"))
            } else if !volumes.iter().all(|volume| volume.is_within_reach(node)) {
                Some("out of a volume's reach".into())
            } else {
                neighbours.objection(node).map(String::from)
            }
        };

        let (mut fitting, mut objections) = (Vec::new(), BTreeMap::<String, usize>::new());
        for node in world.nodes.values() {
            match objection(node) {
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
            *score += node.roominess(&pod.resources, &load(node).resources).iter().sum::<f64>();
        }
        let best = fitting.iter().zip(scores).rev().max_by(|(_, one), (_, other)| one.total_cmp(other));
        best.map(|(node, _)| node.name.clone()).ok_or_else(|| {
            let reasons: String =
                objections.iter().map(|(objection, count)| format!("; {count} {objection}")).collect();
            format!("0/{} nodes are available{reasons}", world.nodes.len())
        })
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
