//! A Job's counts, and whether it has ended. No I/O, and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{Job, JobCondition, JobSpec, JobStatus, SuccessPolicyRule, UncountedTerminatedPods};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_lookout::events::Event;

use super::attempt::{Attempt, Failure, is_indexed};
use super::indexes::Indexes;
use crate::number::{capped, nonzero, seconds, time_left};

/// It keeps the status small.
const MOST_UNCOUNTED: usize = 500;
const SUCCEEDING: &str = "SuccessCriteriaMet";
const FAILING: &str = "FailureTarget";
const SUSPENDED: &str = "Suspended";

pub(super) struct Ledger<'a> {
    /// With those that are not in the status yet.
    pub(super) succeeded: i64,
    spec: &'a JobSpec,
    status: JobStatus,
    uncounted_successes: Vec<String>,
    uncounted_failures: Vec<String>,
    completed: Indexes,
    abandoned: Indexes,
    news: Vec<Event>,
    now: Timestamp,
}

pub(super) fn is_finished(job: &Job) -> bool {
    finished_at(job).is_some()
}

pub(super) fn finished_at(job: &Job) -> Option<Timestamp> {
    let outcome = job.status.as_ref().and_then(|status| holding(status, "Complete").or(holding(status, "Failed")))?;
    Some(outcome.last_transition_time.as_ref().map_or(Timestamp::MAX, |time| time.0))
}

fn holding<'a>(status: &'a JobStatus, type_: &str) -> Option<&'a JobCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == type_ && condition.status == "True")
}

impl<'a> Ledger<'a> {
    /// Takes in what the pods have done, and decides whether that ends the Job.
    pub(super) fn open(job: &Job, spec: &'a JobSpec, pods: &[Attempt], now: Timestamp) -> Self {
        let status = job.status.clone().unwrap_or_default();
        let UncountedTerminatedPods { succeeded, failed } =
            status.uncounted_terminated_pods.clone().unwrap_or_default();
        let (tracked, limit) =
            (|| pods.iter().filter(|pod| pod.is_tracked), spec.completions.unwrap_or(0).unsigned_abs());
        let completed = Indexes::parse(status.completed_indexes.as_deref(), limit);
        // The server refuses an index that is in both lists, and a pod that was given up may still exit well.
        let abandoned = Indexes::parse(status.failed_indexes.as_deref(), limit);
        let succeeded_indexes = tracked().filter(|pod| pod.has_succeeded()).filter_map(|pod| pod.index);
        let completed = completed.with(succeeded_indexes.filter(|&index| !abandoned.contains(index)));
        let is_last_try = |pod: &&Attempt| match (pod.failure, spec.backoff_limit_per_index) {
            (None | Some(Failure::Ignore), _) | (_, None) => false,
            (Some(failure), Some(limit)) => {
                failure == Failure::FailIndex || i64::from(pod.earlier.counted) >= limit.into()
            }
        };
        let given_up =
            tracked().filter(is_last_try).filter_map(|pod| pod.index).filter(|&index| !completed.contains(index));
        let abandoned = abandoned.with(given_up);

        let (uncounted_successes, uncounted_failures) = (succeeded.unwrap_or_default(), failed.unwrap_or_default());
        let mut this = Self {
            succeeded: 0,
            spec,
            status,
            uncounted_successes,
            uncounted_failures,
            completed,
            abandoned,
            news: Vec::new(),
            now,
        };
        let successes = tracked().filter(|pod| pod.has_succeeded() && this.is_unentered(pod)).count()
            + this.uncounted_successes.len();
        this.succeeded =
            if is_indexed(spec) { this.completed.count() } else { total(this.status.succeeded, successes) };
        if !this.has_ended() {
            this.follow_suspension();
            if let Some((type_, reason, message)) = this.ending(pods) {
                this.status.start_time.get_or_insert(Time(now));
                this.set(type_, true, reason, message);
            }
        }
        this
    }

    /// Its outcome is decided, though it may still have pods to stop and count.
    pub(super) fn has_ended(&self) -> bool {
        holding(&self.status, SUCCEEDING).or(holding(&self.status, FAILING)).is_some()
    }

    pub(super) fn is_settled(&self, index: u32) -> bool {
        self.completed.contains(index) || self.abandoned.contains(index)
    }

    /// The last failed pod of each index that has no other yet. It is kept, since only it knows how often that has failed.
    pub(super) fn awaiting_replacement<'p>(&self, pods: &'p [Attempt]) -> BTreeMap<u32, &'p Attempt> {
        let is_waiting =
            |pod: &&Attempt| pod.is_tracked && pod.failure.is_some() && self.spec.backoff_limit_per_index.is_some();
        let mut failed: Vec<_> = pods.iter().filter(is_waiting).collect();
        failed.sort_by_key(|pod| (pod.earlier.all(), pod.finished));
        let running: BTreeSet<_> =
            pods.iter().filter(|pod| pod.member.is_active()).filter_map(|pod| pod.index).collect();
        let indexed = failed.into_iter().filter_map(|pod| Some((pod.index?, pod)));
        indexed.filter(|(index, _)| !self.is_settled(*index) && !running.contains(index)).collect()
    }

    /// Notes the outcomes of pods, and gives those that may lose their finalizers once the status has been stored.
    pub(super) fn enter<'p>(&mut self, pods: &'p [Attempt], is_deleting: bool) -> Vec<&'p Attempt> {
        let (kept, is_over) = (self.awaiting_replacement(pods), is_deleting || self.has_ended());
        let is_kept = |pod: &Attempt| {
            pod.index.and_then(|index| kept.get(&index)).is_some_and(|last| last.member.uid == pod.member.uid)
        };
        let is_done = |pod: &&Attempt| {
            pod.is_tracked && (is_over || pod.has_succeeded() || pod.failure.is_some() && !is_kept(pod))
        };
        let entered: Vec<_> = pods.iter().filter(is_done).take(MOST_UNCOUNTED).collect();
        let is_cut_short = holding(&self.status, FAILING).is_some();
        for pod in &entered {
            match pod.has_succeeded() {
                _ if !self.is_unentered(pod) => {}
                true if !is_indexed(self.spec) => self.uncounted_successes.push(pod.member.uid.clone()),
                false if self.is_counted_failure(pod, is_cut_short) => {
                    self.uncounted_failures.push(pod.member.uid.clone())
                }
                _ => {}
            }
        }
        entered
    }

    /// Counts the pods that have lost their finalizers, and finishes the Job if none is left. Gives what is worth an event.
    pub(super) fn close(&mut self, pods: &[Attempt]) -> Vec<Event> {
        let tracked: BTreeSet<_> = pods.iter().filter(|pod| pod.is_tracked).map(|pod| &pod.member.uid).collect();
        let JobStatus { succeeded, failed, .. } = &mut self.status;
        for (count, uncounted) in [(succeeded, &mut self.uncounted_successes), (failed, &mut self.uncounted_failures)] {
            *count = nonzero(total(*count, uncounted.extract_if(.., |uid| !tracked.contains(uid)).count()));
        }
        if tracked.is_empty() && pods.iter().all(|pod| pod.member.phase.is_terminal()) {
            for (precursor, type_) in [(SUCCEEDING, "Complete"), (FAILING, "Failed")] {
                let Some(JobCondition { reason, message, .. }) = holding(&self.status, precursor).cloned() else {
                    continue;
                };
                let [reason, message] = [reason, message].map(Option::unwrap_or_default);
                self.set(type_, true, &reason, &message);
                let has_succeeded = precursor == SUCCEEDING;
                self.status.completion_time = has_succeeded.then_some(Time(self.now));
                self.news.push(if has_succeeded {
                    Event::normal("Completed", message)
                } else {
                    Event::warning(&reason, message)
                });
            }
        }
        std::mem::take(&mut self.news)
    }

    pub(super) fn status(&self, pods: &[Attempt]) -> JobStatus {
        let active = || pods.iter().filter(|pod| pod.member.is_active());
        let listed = |uids: &Vec<String>| Some(uids.clone()).filter(|uids| !uids.is_empty());
        let uncounted = UncountedTerminatedPods {
            succeeded: listed(&self.uncounted_successes),
            failed: listed(&self.uncounted_failures),
        };
        JobStatus {
            active: nonzero(active().count()),
            ready: Some(capped(active().filter(|pod| pod.member.is_ready).count())),
            terminating: Some(capped(pods.iter().filter(|pod| pod.member.is_terminating()).count())),
            succeeded: if is_indexed(self.spec) { nonzero(self.completed.count()) } else { self.status.succeeded },
            completed_indexes: Some(self.completed.to_string()).filter(|text| !text.is_empty()),
            failed_indexes: self.spec.backoff_limit_per_index.map(|_| self.abandoned.to_string()),
            uncounted_terminated_pods: Some(uncounted),
            ..self.status.clone()
        }
    }

    /// Until its deadline.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let (period, start) = self.deadline().filter(|_| !self.has_ended())?;
        time_left(period, start, self.now)
    }

    fn deadline(&self) -> Option<(Duration, Timestamp)> {
        let period = self.spec.active_deadline_seconds.filter(|_| self.spec.suspend != Some(true))?;
        Some((seconds(period), self.status.start_time.as_ref()?.0))
    }

    fn follow_suspension(&mut self) {
        let (is_suspended, was_suspended) =
            (self.spec.suspend == Some(true), holding(&self.status, SUSPENDED).is_some());
        if is_suspended != was_suspended {
            let (event, message) = if is_suspended {
                ("Suspended", "the Job is suspended")
            } else {
                ("Resumed", "the Job has been resumed")
            };
            self.set(SUSPENDED, is_suspended, &format!("Job{event}"), message);
            self.news.push(Event::normal(event, message));
        }
        if !is_suspended && (was_suspended || self.status.start_time.is_none()) {
            self.status.start_time = Some(Time(self.now));
        }
    }

    /// The condition that the Job has earned, with its reason and message.
    fn ending(&self, pods: &[Attempt]) -> Option<(&'static str, &'static str, &'static str)> {
        let JobSpec { backoff_limit, max_failed_indexes, completions, .. } = *self.spec;
        let new_failures =
            pods.iter().filter(|pod| pod.is_tracked && self.is_unentered(pod) && self.is_counted_failure(pod, false));
        let failed = total(self.status.failed, new_failures.count() + self.uncounted_failures.len());
        let (limit, policy) = (
            i64::from(backoff_limit.unwrap_or(6)),
            self.spec.template.spec.as_ref().and_then(|pod| pod.restart_policy.as_deref()),
        );
        let restarts: i64 = pods.iter().filter(|pod| !pod.member.phase.is_terminal()).map(|pod| pod.restarts).sum();
        let abandoned = self.abandoned.count();
        let is_complete =
            self.succeeded >= completions.unwrap_or(1).into() && !pods.iter().any(|pod| pod.member.is_active());

        Some(if pods.iter().any(|pod| pod.is_tracked && pod.failure == Some(Failure::FailJob)) {
            (FAILING, "PodFailurePolicy", "a pod failed in a way that the podFailurePolicy makes final")
        } else if failed > limit || policy == Some("OnFailure") && restarts >= limit.max(1) {
            (FAILING, "BackoffLimitExceeded", "pods have failed more often than the backoffLimit allows")
        } else if self.deadline().is_some() && self.time_left().is_none() {
            (FAILING, "DeadlineExceeded", "the Job has run for longer than its activeDeadlineSeconds")
        } else if max_failed_indexes.is_some_and(|most| abandoned > most.into()) {
            (FAILING, "MaxFailedIndexesExceeded", "more indexes have failed than maxFailedIndexes allows")
        } else if abandoned > 0 && abandoned + self.succeeded >= completions.unwrap_or(0).into() {
            (FAILING, "FailedIndexes", "some indexes have failed")
        } else if self.spec.success_policy.iter().flat_map(|policy| &policy.rules).any(|rule| self.meets(rule)) {
            (SUCCEEDING, "SuccessPolicy", "a rule of the successPolicy is met")
        } else if is_complete {
            (SUCCEEDING, "CompletionsReached", "enough pods have succeeded")
        } else {
            return None;
        })
    }

    fn meets(&self, SuccessPolicyRule { succeeded_indexes, succeeded_count }: &SuccessPolicyRule) -> bool {
        let Some(text) = succeeded_indexes else {
            return succeeded_count.is_some_and(|count| self.succeeded >= count.into());
        };
        let named = Indexes::parse(Some(text), self.spec.completions.unwrap_or(0).unsigned_abs());
        self.completed.count_among(&named) >= succeeded_count.map_or(named.count(), i64::from).max(1)
    }

    fn is_unentered(&self, pod: &Attempt) -> bool {
        !self.uncounted_successes.contains(&pod.member.uid) && !self.uncounted_failures.contains(&pod.member.uid)
    }

    /// A pod that is still running when its Job fails is a failure too.
    fn is_counted_failure(&self, pod: &Attempt, is_cut_short: bool) -> bool {
        pod.failure.map_or(is_cut_short, |failure| failure != Failure::Ignore)
            && (pod.index.is_some() || !is_indexed(self.spec))
    }

    fn set(&mut self, type_: &str, holds: bool, reason: &str, message: &str) {
        let conditions = self.status.conditions.get_or_insert_default();
        conditions.retain(|condition| condition.type_ != type_);
        conditions.push(JobCondition {
            type_: type_.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_probe_time: Some(Time(self.now)),
            last_transition_time: Some(Time(self.now)),
        });
    }
}

fn total(counted: Option<i32>, more: usize) -> i64 {
    i64::from(counted.unwrap_or(0)) + more as i64
}
