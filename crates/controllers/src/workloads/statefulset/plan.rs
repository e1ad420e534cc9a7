//! Which of a StatefulSet's pods to create and delete next, and its status. No I/O, and no clock.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetStatus};

use crate::number::{Round, capped, nonzero, seconds, share};
use crate::workloads::BURST;
use crate::workloads::member::{Member, Phase};

/// By ordinal.
pub(super) type Pods = BTreeMap<i64, Numbered>;

#[derive(Debug, Default)]
pub(super) struct Numbered {
    pub(super) member: Member,
    pub(super) revision: String,
    pub(super) has_identity: bool,
}

pub(super) struct Goal {
    pub(super) ordinals: Range<i64>,
    /// A pod below this is made from the current revision.
    pub(super) updated_from: i64,
    pub(super) min_ready: Duration,
    /// The pods that a rolling update may replace. There is none if it is `None`.
    rolled_from: Option<i64>,
    most_unavailable: usize,
    is_ordered: bool,
    revision: String,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Steps {
    pub(super) create: Vec<i64>,
    pub(super) delete: Vec<i64>,
}

impl Goal {
    pub(super) fn of(StatefulSet { spec, status, .. }: &StatefulSet, revision: &str) -> anyhow::Result<Self> {
        let start = i64::from(spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0));
        let (replicas, strategy) =
            (spec.replicas.unwrap_or(1).into(), spec.update_strategy.clone().unwrap_or_default());
        let (rolls, limits) = (strategy.type_.as_deref() != Some("OnDelete"), strategy.rolling_update);
        let partition = limits.as_ref().map(|limits| limits.partition.unwrap_or(0));
        let not_yet_reached = status.as_ref().and_then(|status| status.current_replicas).filter(|_| rolls);
        let most = limits
            .and_then(|limits| limits.max_unavailable)
            .map_or(Ok(1), |most| share(&most, replicas, Round::Down))?;
        Ok(Self {
            ordinals: start..start + replicas,
            updated_from: start + i64::from(partition.or(not_yet_reached).unwrap_or(0)),
            min_ready: seconds(spec.min_ready_seconds.unwrap_or(0)),
            rolled_from: rolls.then(|| start + i64::from(partition.unwrap_or(0))),
            most_unavailable: most.max(1).try_into()?,
            is_ordered: spec.pod_management_policy.as_deref() != Some("Parallel"),
            revision: revision.into(),
        })
    }

    fn is_available(&self, Numbered { member, .. }: &Numbered, now: Timestamp) -> bool {
        member.phase == Phase::Running && !member.is_deleting && member.is_available(self.min_ready, now)
    }
}

pub(super) fn steps(goal: &Goal, pods: &Pods, now: Timestamp) -> Steps {
    let (mut steps, is_available) = (Steps::default(), |pod: &Numbered| goal.is_available(pod, now));
    for ordinal in goal.ordinals.clone() {
        match pods.get(&ordinal) {
            Some(pod) if is_available(pod) => continue,
            Some(Numbered { member, .. }) if member.phase.is_terminal() && !member.is_deleting => {
                steps.delete.extend(member.replaced_in(now).is_none().then_some(ordinal))
            }
            Some(_) => {}
            None => steps.create.push(ordinal),
        }
        if goal.is_ordered || steps.create.len() == BURST {
            return steps;
        }
    }

    let first_unavailable = pods.iter().find(|(_, pod)| !is_available(pod)).map(|(&ordinal, _)| ordinal);
    for (&ordinal, pod) in pods.iter().rev().filter(|(ordinal, _)| !goal.ordinals.contains(ordinal)) {
        let may_go = !goal.is_ordered || is_available(pod) || first_unavailable == Some(ordinal);
        steps.delete.extend((may_go && !pod.member.is_deleting).then_some(ordinal));
        if goal.is_ordered {
            return steps;
        }
    }

    let Some(first) = goal.rolled_from else { return steps };
    let is_down = |ordinal: &i64| !pods.get(ordinal).is_some_and(is_available);
    let is_outdated =
        |ordinal: &i64| pods.get(ordinal).is_some_and(|pod| pod.revision != goal.revision && pod.member.is_active());
    let downwards = (first..goal.ordinals.end).rev();
    if goal.most_unavailable == 1 {
        // An outdated pod that is down already may be replaced, so that a broken rollout can be mended.
        steps
            .delete
            .extend(downwards.clone().find(|ordinal| is_outdated(ordinal) || is_down(ordinal)).filter(is_outdated));
    } else {
        let spare = goal.most_unavailable.saturating_sub(goal.ordinals.clone().filter(is_down).count());
        steps.delete.extend(downwards.filter(is_outdated).take(spare));
    }
    steps
}

pub(super) fn status(
    set: &StatefulSet,
    goal: &Goal,
    pods: &Pods,
    current: &str,
    collisions: i32,
    now: Timestamp,
) -> StatefulSetStatus {
    let count = |counts: &dyn Fn(&Numbered) -> bool| pods.values().filter(|pod| counts(pod)).count();
    let is_ready = |pod: &Numbered| pod.member.phase == Phase::Running && pod.member.is_ready;
    let of_revision = |name: &str| count(&|pod| pod.revision == name && !pod.member.is_deleting);
    let (ready, updated, wanted) = (count(&is_ready), of_revision(&goal.revision), goal.ordinals.clone().count());
    let is_complete = [pods.len(), ready, updated] == [wanted; 3];
    let current = if is_complete { &goal.revision } else { current };
    StatefulSetStatus {
        observed_generation: set.metadata.generation,
        replicas: capped(pods.len()),
        ready_replicas: nonzero(ready),
        available_replicas: Some(capped(count(&|pod| is_ready(pod) && pod.member.is_available(goal.min_ready, now)))),
        current_replicas: nonzero(of_revision(current)),
        updated_replicas: nonzero(updated),
        current_revision: Some(current.into()),
        update_revision: Some(goal.revision.clone()),
        collision_count: Some(collisions),
        conditions: set.status.as_ref().and_then(|status| status.conditions.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::workloads::member::SHORTEST_LIFE;

    /// A letter for each ordinal: `n`ew, `o`ld, `u`nready and old, `w`aiting and new, `f`ailed, `t`erminating, or `-`.
    fn next(mut spec: Value, pods: &str) -> (Vec<i64>, Vec<i64>) {
        (spec["selector"], spec["template"]) = (json!({}), json!({}));
        let goal = Goal::of(&serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap(), "new").unwrap();
        let pod = |letter| {
            let phase = if letter == 'f' { Phase::Failed } else { Phase::Running };
            let member =
                Member { phase, is_ready: "not".contains(letter), is_deleting: letter == 't', ..Member::default() };
            Numbered { member, revision: if "ou".contains(letter) { "old" } else { "new" }.into(), has_identity: true }
        };
        let pods = (0..)
            .zip(pods.chars())
            .filter(|(_, letter)| *letter != '-')
            .map(|(ordinal, letter)| (ordinal, pod(letter)));
        let Steps { create, delete } = steps(&goal, &pods.collect(), Timestamp::UNIX_EPOCH + SHORTEST_LIFE);
        (create, delete)
    }

    #[test]
    fn ordered_sets_take_one_step_and_parallel_ones_take_all() {
        let (ordered, parallel) = (json!({"replicas": 3}), json!({"replicas": 3, "podManagementPolicy": "Parallel"}));
        let mut two_at_once = ordered.clone();
        two_at_once["updateStrategy"] = json!({"rollingUpdate": {"maxUnavailable": "70%"}});
        let cases: [(_, _, &[i64], &[i64]); _] = [
            (&ordered, "n--", &[1], &[]),
            (&ordered, "w--", &[], &[]),
            (&ordered, "nf-", &[], &[1]),
            (&ordered, "ooonn", &[], &[4]),
            (&ordered, "ooont", &[], &[]),
            (&ordered, "nnnww", &[], &[]),
            (&ordered, "oon", &[], &[1]),
            (&ordered, "oow", &[], &[]),
            (&parallel, "w--nn", &[1, 2], &[4, 3]),
            (&parallel, "oou", &[], &[2]),
            (&parallel, "oo-", &[2], &[]),
            (&two_at_once, "ooo", &[], &[2, 1]),
        ];
        for (spec, pods, create, delete) in cases {
            assert_eq!(next(spec.clone(), pods), (create.into(), delete.into()), "{spec} {pods}");
        }
        assert_eq!(next(json!({"replicas": i32::MAX, "podManagementPolicy": "Parallel"}), "").0.len(), BURST);
    }
}
