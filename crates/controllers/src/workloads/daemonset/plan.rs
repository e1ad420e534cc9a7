//! On which nodes a DaemonSet creates pods, which pods it deletes, and its status. No I/O, and no clock.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetStatus};

use crate::number::{Round, capped, nonzero, seconds, share};
use crate::workloads::member::Member;

/// By the name of the node, which need not exist.
pub(super) type Hosts = BTreeMap<String, Host>;

#[derive(Default)]
pub(super) struct Host {
    pub(super) fit: Fit,
    /// Bound pods come first, and then the oldest.
    pub(super) pods: Vec<Daemon>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Fit {
    Wanted,
    /// A pod may stay, but none may be added, as under a `NoSchedule` taint.
    Tolerated,
    Unwanted,
    #[default]
    NoSuchNode,
}

pub(super) struct Daemon {
    pub(super) member: Member,
    pub(super) is_updated: bool,
}

pub(super) struct Goal {
    pub(super) min_ready: Duration,
    /// `None` for `OnDelete`.
    rollout: Option<Rollout>,
}

#[derive(Clone, Copy)]
enum Rollout {
    /// The most nodes that may be without an available pod.
    Replace(usize),
    /// The most nodes that may have an old pod and a new one.
    Surge(usize),
}

#[derive(Default)]
pub(super) struct Steps<'a> {
    /// The names of nodes.
    pub(super) create: Vec<&'a str>,
    pub(super) delete: Vec<&'a Member>,
}

impl Goal {
    pub(super) fn of(DaemonSet { spec, .. }: &DaemonSet, hosts: &Hosts) -> anyhow::Result<Self> {
        let strategy = spec.update_strategy.clone().unwrap_or_default();
        let limits = strategy.rolling_update.unwrap_or_default();
        let wanted = hosts.values().filter(|host| host.fit == Fit::Wanted).count().try_into()?;
        let [surge, unavailable] = [limits.max_surge, limits.max_unavailable]
            .map(|limit| limit.map_or(Ok(0), |limit| share(&limit, wanted, Round::Up)));
        let rollout = match usize::try_from(surge?)? {
            0 => Rollout::Replace(usize::try_from(unavailable?)?.max(1)),
            surge => Rollout::Surge(surge),
        };
        let rolls = strategy.type_.as_deref() != Some("OnDelete");
        Ok(Self { min_ready: seconds(spec.min_ready_seconds.unwrap_or(0)), rollout: rolls.then_some(rollout) })
    }
}

pub(super) fn steps<'a>(goal: &Goal, hosts: &'a Hosts, now: Timestamp) -> Steps<'a> {
    let is_available = |pod: &Daemon| pod.member.is_available(goal.min_ready, now);
    let mut steps = Steps::default();
    // The nodes whose only pod is old and available, and how many others count against the rollout's limit.
    let mut outdated = Vec::new();
    let mut in_progress = 0;
    for (node, Host { fit, pods }) in hosts {
        let staying = || pods.iter().filter(|pod| !pod.member.is_deleting);
        if matches!(fit, Fit::Unwanted | Fit::NoSuchNode) {
            // pod-gc deletes a pod that is bound to a missing node, once it is sure that the node has gone.
            let is_due = |pod: &&Member| *fit == Fit::Unwanted || pod.node.is_none();
            steps.delete.extend(staying().map(|pod| &pod.member).filter(is_due));
            continue;
        }
        let (ended, active): (Vec<&Daemon>, Vec<_>) = staying().partition(|pod| pod.member.phase.is_terminal());
        steps.delete.extend(ended.iter().map(|pod| &pod.member).filter(|pod| pod.replaced_in(now).is_none()));
        if pods.is_empty() && *fit == Fit::Wanted {
            steps.create.push(node);
        }
        let Some(Rollout::Surge(_)) = goal.rollout else {
            steps.delete.extend(active.iter().skip(1).map(|pod| &pod.member));
            match active.first().copied() {
                Some(_) if goal.rollout.is_none() => {}
                Some(pod) if pod.is_updated => in_progress += usize::from(!is_available(pod)),
                Some(pod) if is_available(pod) => outdated.push((node, pod)),
                Some(pod) => {
                    steps.delete.push(&pod.member);
                    in_progress += 1;
                }
                None => in_progress += usize::from(*fit == Fit::Wanted),
            }
            continue;
        };
        let (new, old): (Vec<&Daemon>, Vec<_>) = active.into_iter().partition(|pod| pod.is_updated);
        steps.delete.extend(new.iter().skip(1).chain(old.iter().skip(1)).map(|pod| &pod.member));
        match (old.first().copied(), new.first().copied()) {
            (Some(old), Some(new)) if is_available(new) || !old.member.is_ready => steps.delete.push(&old.member),
            (Some(_), Some(_)) => in_progress += 1,
            // The pod that was made beside the old one has ended, and is replaced once it has gone.
            (Some(_), None) if pods.iter().any(|pod| pod.is_updated) => in_progress += 1,
            (Some(_), None) if *fit != Fit::Wanted => {}
            (Some(old), None) if is_available(old) => outdated.push((node, old)),
            (Some(_), None) => steps.create.push(node),
            (None, _) => {}
        }
    }
    let next = |most: usize| outdated.iter().take(most.saturating_sub(in_progress));
    match goal.rollout {
        Some(Rollout::Replace(most)) => steps.delete.extend(next(most).map(|(_, pod)| &pod.member)),
        Some(Rollout::Surge(most)) => steps.create.extend(next(most).map(|&(node, _)| &**node)),
        None => {}
    }
    steps
}

pub(super) fn status(set: &DaemonSet, goal: &Goal, hosts: &Hosts, collisions: i32, now: Timestamp) -> DaemonSetStatus {
    let wanted = || hosts.values().filter(|host| host.fit == Fit::Wanted);
    let count =
        |counts: &dyn Fn(&Daemon) -> bool| wanted().filter(|host| host.pods.first().is_some_and(counts)).count();
    let available = count(&|pod| pod.member.is_available(goal.min_ready, now));
    let is_misscheduled = |host: &&Host| matches!(host.fit, Fit::Tolerated | Fit::Unwanted) && !host.pods.is_empty();
    DaemonSetStatus {
        observed_generation: set.metadata.generation,
        desired_number_scheduled: capped(wanted().count()),
        current_number_scheduled: capped(count(&|_| true)),
        number_misscheduled: capped(hosts.values().filter(is_misscheduled).count()),
        number_ready: capped(count(&|pod| pod.member.is_ready)),
        number_available: nonzero(available),
        number_unavailable: nonzero(wanted().count() - available),
        updated_number_scheduled: nonzero(count(&|pod| pod.is_updated)),
        collision_count: nonzero(collisions),
        conditions: set.status.as_ref().and_then(|status| status.conditions.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::member::{Phase, SHORTEST_LIFE};

    /// A word for each node, with a letter for each pod: `n`ew, `o`ld, `w`aiting and new, `u`nready and old, `f`ailed, or
    /// `t`erminating. `-` is no pod, `?` marks a node that is tolerated, and `!` one that is unwanted.
    fn next(rollout: Option<Rollout>, nodes: &str) -> String {
        let host = |(number, word): (usize, &str)| {
            let pod = |letter: char| {
                let phase = if letter == 'f' { Phase::Failed } else { Phase::Running };
                let name = format!("{number}{letter}");
                let member = Member {
                    name,
                    phase,
                    is_ready: "no".contains(letter),
                    is_deleting: letter == 't',
                    ..Member::default()
                };
                Daemon { member, is_updated: !"ou".contains(letter) }
            };
            let marks = [('?', Fit::Tolerated), ('!', Fit::Unwanted)];
            let fit = marks.into_iter().find(|(mark, _)| word.contains(*mark)).map_or(Fit::Wanted, |(_, fit)| fit);
            (number.to_string(), Host { fit, pods: word.chars().filter(char::is_ascii_lowercase).map(pod).collect() })
        };
        let hosts = nodes.split(' ').enumerate().map(host).collect();
        let Steps { create, delete } =
            steps(&Goal { min_ready: Duration::ZERO, rollout }, &hosts, Timestamp::UNIX_EPOCH + SHORTEST_LIFE);
        let created = create.iter().map(|node| format!("+{node}"));
        Vec::from_iter(created.chain(delete.iter().map(|pod| format!("-{}", pod.name)))).join(" ")
    }

    #[test]
    fn each_wanted_node_gets_one_pod_and_a_rollout_keeps_to_its_limit() {
        let [replace, surge] = [Rollout::Replace(2), Rollout::Surge(1)].map(Some);
        for (rollout, nodes, expected) in [
            (None, "- ?- ?n !n on f t o", "+0 -3n -4n -5f"),
            (replace, "o o o", "-0o -1o"),
            (replace, "t o o", "-1o"),
            (replace, "w u o", "-1u"),
            (replace, "?- n o", "-2o"),
            (surge, "o o u", "+2 +0"),
            (surge, "ow o", ""),
            (surge, "of o", "-0f"),
            (surge, "on o ?o", "+1 -0o"),
        ] {
            assert_eq!(next(rollout, nodes), expected, "{nodes}");
        }
    }
}
