//! How long a Job waits before it replaces a failed pod.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use kube_lookout::Backoff;
use kube_lookout::hash::HashMap;
use parking_lot::Mutex;

use super::attempt::Attempt;
use crate::number::time_left;

/// More than any delay takes to stop growing.
const MOST_FAILURES: usize = 64;

pub(super) struct Delays {
    backoff: Backoff,
    /// By the UID of a Job, the times and UIDs of its failures since its last success. A failed pod may be deleted.
    failures: Mutex<HashMap<String, BTreeSet<(Timestamp, String)>>>,
}

impl Delays {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self { backoff, failures: Mutex::default() }
    }

    /// What is left of the wait of a whole Job.
    pub(super) fn of_job(&self, job: &str, pods: &[Attempt], now: Timestamp) -> Option<Duration> {
        let mut all = self.failures.lock();
        let failures = all.entry(job.into()).or_default();
        // One that the Job itself has let go and deleted is no failure.
        for pod in pods.iter().filter(|pod| pod.failure.is_some() && (pod.is_tracked || !pod.member.is_deleting)) {
            if !failures.iter().any(|(_, uid)| *uid == pod.member.uid) {
                failures.insert((pod.finished, pod.member.uid.clone()));
            }
            if failures.len() > MOST_FAILURES {
                failures.pop_first();
            }
        }
        let last_success = pods.iter().filter(|pod| pod.has_succeeded()).map(|pod| pod.finished).max();
        failures.retain(|(time, _)| Some(*time) > last_success);
        time_left(self.backoff.delay(failures.len() as u32), failures.last()?.0, now)
    }

    /// What is left of the wait of one index, given its last pod.
    pub(super) fn of_index(&self, last: &Attempt, now: Timestamp) -> Option<Duration> {
        time_left(self.backoff.delay(last.failures().all()), last.finished, now)
    }

    pub(super) fn forget(&self, job: &str) {
        self.failures.lock().remove(job);
    }
}
