//! Whether a CronJob starts a Job now, and which of its Jobs it deletes. No I/O, and no clock.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{CronJobSpec, CronJobStatus};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::schedule::Schedule;
use crate::number::seconds;

/// One of its Jobs.
pub(super) struct Run {
    pub(super) reference: ObjectReference,
    pub(super) started: Option<Timestamp>,
    pub(super) outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Running,
    Complete(Option<Timestamp>),
    Failed,
}

/// The time whose Job is still to be started, unless its deadline has passed. Of several, only the latest counts.
pub(super) fn due(spec: &CronJobSpec, schedule: &Schedule, last: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let is_in_time = |time: &Timestamp| {
        let late = now.duration_since(*time).unsigned_abs();
        spec.starting_deadline_seconds.is_none_or(|deadline| late.as_secs() <= seconds(deadline).as_secs())
    };
    schedule.latest(last, now).filter(is_in_time).filter(|_| spec.suspend != Some(true))
}

/// `active` has only Jobs that a schedule started, and not one that `kubectl create job --from` made.
pub(super) fn status(mut status: CronJobStatus, runs: &[Run]) -> CronJobStatus {
    let is_running = |listed: &ObjectReference| {
        runs.iter().any(|run| run.reference.uid == listed.uid && run.outcome == Outcome::Running)
    };
    status.active =
        status.active.map(|all| Vec::from_iter(all.into_iter().filter(is_running))).filter(|all| !all.is_empty());
    let completions = runs.iter().filter_map(|run| if let Outcome::Complete(time) = run.outcome { time } else { None });
    status.last_successful_time = completions.map(Time).chain(status.last_successful_time).max();
    status
}

/// The finished Jobs beyond the history limits, which are those that started first.
pub(super) fn surplus<'a>(spec: &CronJobSpec, runs: &'a [Run]) -> Vec<&'a Run> {
    let mut surplus = Vec::new();
    for (has_failed, limit) in [(false, spec.successful_jobs_history_limit), (true, spec.failed_jobs_history_limit)] {
        let is_of_kind = |run: &&Run| run.outcome != Outcome::Running && (run.outcome == Outcome::Failed) == has_failed;
        let mut finished = Vec::from_iter(runs.iter().filter(is_of_kind));
        finished.sort_by_key(|run| (run.started.is_none(), run.started));
        let kept = limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
        surplus.extend(finished.into_iter().rev().skip(kept));
    }
    surplus
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_latest_missed_time_is_due_and_only_until_its_deadline() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let schedule = Schedule::parse("* * * * *", None).unwrap();
        let due = |mut spec: serde_json::Value, now| {
            spec["schedule"] = json!("");
            spec["jobTemplate"] = json!({});
            due(&serde_json::from_value(spec).unwrap(), &schedule, at(60), at(now)).map(Timestamp::as_second)
        };
        assert_eq!([119, 120, 60_059].map(|now| due(json!({}), now)), [None, Some(120), Some(60_000)]);
        assert_eq!([130, 131].map(|now| due(json!({"startingDeadlineSeconds": 10}), now)), [Some(120), None]);
        assert_eq!(due(json!({"suspend": true}), 120), None);
    }
}
