//! What a ReplicaSet needs, given its pods. No I/O, and no clock.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_lookout::hash::HashMap;

use crate::number::{capped, nonzero, seconds, time_left};
use crate::workloads::member::{Member, Phase};

const REPLICA_FAILURE: &str = "ReplicaFailure";
/// A pod that ends within this long of its creation delays the next.
const RECENT: Duration = Duration::from_secs(60);
/// At upstream's client limit of 20 requests a second, a create takes this long.
const DELAY_PER_FAILURE: Duration = Duration::from_millis(50);

/// How an attempt to reach the right number of pods went.
#[derive(Debug)]
pub(super) enum Scaling {
    NotTried,
    Worked,
    Failed { reason: &'static str, message: String },
}

pub(super) fn wanted(set: &ReplicaSet) -> usize {
    set.spec.replicas.unwrap_or(1).try_into().unwrap_or(0)
}

/// How long to wait before making pods. A node may reject each at once, and the set would then make them without bound.
pub(super) fn backoff(members: &[Member], now: Timestamp) -> Option<Duration> {
    let ended = members.iter().filter(|pod| pod.phase.is_terminal() && time_left(RECENT, pod.created, now).is_some());
    let newest = ended.clone().map(|pod| pod.created).max()?;
    let delay = DELAY_PER_FAILURE.saturating_mul(ended.count().try_into().unwrap_or(u32::MAX));
    time_left(delay.min(RECENT), newest, now)
}

/// Sorts the pods that are least missed to the front. `crowding` counts related pods by node.
///
/// Ages are compared by powers of two, so that pods of a similar age go in no fixed pattern.
pub(super) fn sort_for_deletion(members: &mut [&Member], crowding: &HashMap<String, usize>, now: Timestamp) {
    let age = |since: Timestamp| now.duration_since(since).as_nanos().checked_ilog2();
    members.sort_by_cached_key(|pod| {
        let progress = [Phase::Unknown, Phase::Running].iter().position(|&phase| phase == pod.phase);
        let crowd = pod.node.as_ref().and_then(|node| crowding.get(node));
        let usefulness = (pod.node.is_some(), progress, pod.is_ready, pod.deletion_cost, Reverse(crowd));
        (usefulness, pod.ready_since.and_then(age), Reverse(pod.restarts), age(pod.created), pod.uid.clone())
    });
}

/// The status, and how soon another ready pod will become available.
pub(super) fn status(
    set: &ReplicaSet,
    members: &[Member],
    fully_labeled: usize,
    scaling: &Scaling,
    now: Timestamp,
) -> (ReplicaSetStatus, Option<Duration>) {
    let (min_ready, old) = (seconds(set.spec.min_ready_seconds.unwrap_or(0)), set.status.clone().unwrap_or_default());
    let active = || members.iter().filter(|pod| pod.is_active());
    let mut status = ReplicaSetStatus {
        replicas: capped(active().count()),
        fully_labeled_replicas: nonzero(fully_labeled),
        ready_replicas: nonzero(active().filter(|pod| pod.is_ready).count()),
        available_replicas: nonzero(active().filter(|pod| pod.is_available(min_ready, now)).count()),
        observed_generation: set.metadata.generation,
        conditions: conditions(old.conditions.clone().unwrap_or_default(), scaling, now),
        ..old
    };
    // A server that drops this field would otherwise be sent it on every pass.
    if old.terminating_replicas.is_some() || status != old {
        status.terminating_replicas = Some(capped(members.iter().filter(|pod| pod.is_terminating()).count()));
    }
    (status, active().filter_map(|pod| pod.available_in(min_ready, now)).min())
}

fn conditions(
    mut conditions: Vec<ReplicaSetCondition>,
    scaling: &Scaling,
    now: Timestamp,
) -> Option<Vec<ReplicaSetCondition>> {
    let is_failure = |condition: &ReplicaSetCondition| condition.type_.as_deref() == Some(REPLICA_FAILURE);
    match scaling {
        Scaling::Worked => conditions.retain(|condition| !is_failure(condition)),
        // Each message names another pod, so the first is kept.
        Scaling::Failed { reason, message } if !conditions.iter().any(is_failure) => {
            conditions.push(ReplicaSetCondition {
                type_: Some(REPLICA_FAILURE.into()),
                status: Some("True".into()),
                reason: Some((*reason).into()),
                message: Some(message.clone()),
                last_transition_time: Some(Time(now)),
            });
        }
        Scaling::Failed { .. } | Scaling::NotTried => {}
    }
    Some(conditions).filter(|conditions| !conditions.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn ready(since: i64) -> Member {
        Member {
            node: Some("quiet".into()),
            phase: Phase::Running,
            is_ready: true,
            ready_since: Some(at(since)),
            ..Member::default()
        }
    }

    #[test]
    fn the_least_useful_pod_goes_first() {
        let unready = Member { is_ready: false, ready_since: None, ..ready(0) };
        let expected = [
            Member { node: None, ..ready(0) },
            Member { phase: Phase::Pending, ..ready(0) },
            Member { phase: Phase::Unknown, ..unready.clone() },
            unready,
            Member { deletion_cost: -1, ..ready(0) },
            Member { node: Some("crowded".into()), ..ready(0) },
            ready(990),
            Member { restarts: (1, 0), ..ready(0) },
            Member { restarts: (0, 5), ..ready(0) },
            Member { created: at(990), ..ready(0) },
            ready(0),
        ];
        let members: Vec<_> =
            (0..).zip(expected).map(|(rank, pod)| Member { name: format!("{rank:02}"), ..pod }).collect();
        let mut members: Vec<_> = members.iter().rev().collect();
        sort_for_deletion(&mut members, &HashMap::from_iter([("crowded".into(), 3), ("quiet".into(), 1)]), at(1000));
        assert!(members.is_sorted_by_key(|pod| &pod.name), "{members:#?}");
    }

    #[test]
    fn only_pods_that_ended_soon_after_their_creation_delay_the_next() {
        let failed = |count, created| vec![Member { phase: Phase::Failed, created: at(created), ..ready(0) }; count];
        assert_eq!(backoff(&failed(100, 1000), at(1001)), Some(Duration::from_secs(4)));
        assert_eq!(backoff(&failed(3, 1000), at(1001)), None);
        assert_eq!(backoff(&[failed(5000, 900), failed(1, 1000)].concat(), at(1001)), None);
    }

    #[test]
    fn a_pod_is_available_after_min_ready_seconds() {
        let set =
            serde_json::from_value(json!({"metadata": {}, "spec": {"minReadySeconds": 10, "selector": {}}})).unwrap();
        let (status, wait) =
            status(&set, &[ready(80), ready(93), ready(99), Member::default()], 4, &Scaling::Worked, at(100));
        assert_eq!((status.replicas, status.ready_replicas, status.available_replicas), (4, Some(3), Some(1)));
        assert_eq!(wait, Some(Duration::from_secs(3)));
    }
}
