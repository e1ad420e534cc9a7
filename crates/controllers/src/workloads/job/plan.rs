//! Which of a Job's pods to create and delete next. No I/O, and no clock.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::JobSpec;

use super::attempt::{Attempt, Order, awaits_terminating, is_indexed};
use super::delay::Delays;
use super::ledger::Ledger;
use crate::workloads::BURST;
use crate::workloads::member::Phase;

#[derive(Default)]
pub(super) struct Steps<'a> {
    pub(super) create: Vec<Order>,
    /// Each loses its finalizer first, so that it is no failure.
    pub(super) delete: Vec<&'a Attempt>,
    /// Until a failed pod may be replaced.
    pub(super) wait: Option<Duration>,
}

pub(super) fn steps<'a>(
    spec: &JobSpec,
    ledger: &Ledger<'_>,
    pods: &'a [Attempt],
    delays: &Delays,
    job: &str,
    now: Timestamp,
) -> Steps<'a> {
    let mut active: Vec<_> = pods.iter().filter(|pod| pod.member.is_active()).collect();
    let wanted = match (i64::from(spec.parallelism.unwrap_or(1)), spec.completions) {
        _ if ledger.has_ended() || spec.suspend == Some(true) => 0,
        (parallelism, Some(completions)) => parallelism.min(i64::from(completions) - ledger.succeeded),
        // Workers that share a queue: one success means that it is empty.
        (_, None) if ledger.succeeded > 0 => active.len() as i64,
        (parallelism, None) => parallelism,
    };
    let wanted = usize::try_from(wanted).unwrap_or(0);
    let wait = delays.of_job(job, pods, now).filter(|_| spec.backoff_limit_per_index.is_none());

    active.sort_by_key(|Attempt { member, .. }| {
        Reverse((member.node.is_some(), member.phase == Phase::Running, member.is_ready, Reverse(member.created)))
    });
    let mut taken = BTreeSet::new();
    let is_needed = |pod: &&Attempt| !is_indexed(spec) || pod.index.is_some_and(|index| taken.insert(index));
    let (mut kept, mut delete): (Vec<_>, Vec<_>) = active.into_iter().partition(is_needed);
    delete.extend(kept.drain(wanted.min(kept.len())..));
    if !delete.is_empty() {
        delete.truncate(BURST);
        return Steps { delete, ..Steps::default() };
    }

    let leaving: Vec<_> = pods.iter().filter(|pod| awaits_terminating(spec) && pod.member.is_terminating()).collect();
    let missing = wanted.saturating_sub(kept.len() + leaving.len()).min(BURST);
    if missing == 0 || wait.is_some() {
        return Steps { wait: wait.filter(|_| missing > 0), ..Steps::default() };
    }
    if !is_indexed(spec) {
        return Steps { create: (0..missing).map(|_| Order::default()).collect(), ..Steps::default() };
    }

    taken.extend(leaving.iter().filter_map(|pod| pod.index));
    let (mut steps, last_failures) = (Steps::default(), ledger.awaiting_replacement(pods));
    let indexes = 0..spec.completions.unwrap_or(0).unsigned_abs();
    for index in indexes.filter(|index| !taken.contains(index) && !ledger.is_settled(*index)).take(missing) {
        let last = last_failures.get(&index);
        match last.and_then(|last| delays.of_index(last, now)) {
            Some(wait) => steps.wait = Some(steps.wait.map_or(wait, |other| other.min(wait))),
            None => {
                let earlier =
                    spec.backoff_limit_per_index.map(|_| last.map(|last| last.failures()).unwrap_or_default());
                steps.create.push(Order { index: Some(index), earlier });
            }
        }
    }
    steps
}
