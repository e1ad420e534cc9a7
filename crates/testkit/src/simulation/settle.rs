//! Deciding when the cluster has settled.
//!
//! Only the first undisturbed run waits out the whole quiet period. It shows the longest pause after which something
//! still happens, and later runs wait for that long. They wait out the whole period only while they fail a check.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use super::checks::{Check, Violation};
use super::history::{Change, holder};
use super::world::World;
use crate::server::ObjectId;

/// Beyond the longest pause of the undisturbed run.
const MARGIN: Duration = Duration::from_secs(2);
/// Time for a reflector's back-off, or two rounds of an election.
const RECOVERY: Duration = Duration::from_secs(2);

pub(super) struct Activity {
    last_write: Instant,
    /// Until then, some fault may still have an effect to come.
    disturbed_until: Instant,
    writes_since_step: usize,
    requests_since_step: usize,
    pub(super) longest_pause: Duration,
    lease_duration: Option<Duration>,
    /// When each Lease that has a holder was last written.
    renewals: BTreeMap<ObjectId, Instant>,
    /// When a process last ended, and when the next one starts.
    last_restart: Option<(Instant, Instant)>,
}

impl Default for Activity {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            last_write: now,
            disturbed_until: now,
            writes_since_step: 0,
            requests_since_step: 0,
            longest_pause: Duration::ZERO,
            lease_duration: None,
            renewals: BTreeMap::new(),
            last_restart: None,
        }
    }
}

impl Activity {
    /// `None` unless the operator has taken a Lease.
    pub(super) fn lease_duration(&self) -> Option<Duration> {
        self.lease_duration
    }

    /// A change of holder counts as a write, and a renewal does not.
    pub(super) fn note_lease(&mut self, change: &Change) {
        let [before, after] = [&change.before, &change.after].map(|lease| lease.as_deref().map_or("", holder));
        let seconds = change.object()["spec"]["leaseDurationSeconds"].as_u64();
        self.lease_duration = self.lease_duration.max(seconds.map(Duration::from_secs));
        match after {
            "" => self.renewals.remove(&change.id),
            _ => self.renewals.insert(change.id.clone(), Instant::now()),
        };
        if before != after {
            self.touch();
        }
    }

    pub(super) fn disturbed_for(&mut self, duration: Duration) {
        self.disturbed_until = self.disturbed_until.max(Instant::now() + duration + RECOVERY);
    }

    pub(super) fn restarting_in(&mut self, downtime: Duration) {
        self.disturbed_for(downtime);
        let start = self.last_restart.map(|(_, start)| start).max(Some(Instant::now() + downtime));
        self.last_restart = start.map(|start| (Instant::now(), start));
    }

    /// While a Lease may be that of a process that has ended, the takeover is still to come.
    fn faults_end(&self) -> Instant {
        let pending = self.last_restart.filter(|(end, _)| self.renewals.values().any(|renewal| renewal <= end));
        let takeover = pending.zip(self.lease_duration).map(|((_, start), lease)| start + lease + RECOVERY * 2);
        takeover.map_or(self.disturbed_until, |takeover| takeover.max(self.disturbed_until))
    }

    /// The pause before a step of the scenario is not the operator's.
    pub(super) fn begin_step(&mut self) {
        self.last_write = Instant::now();
        self.writes_since_step = 0;
        self.requests_since_step = 0;
    }

    pub(super) fn is_quiet_for(&self, duration: Duration) -> bool {
        self.last_write.elapsed() >= duration
    }

    fn touch(&mut self) {
        self.longest_pause = self.longest_pause.max(self.last_write.elapsed());
        self.last_write = Instant::now();
    }

    fn last_event(&self) -> Instant {
        self.last_write.max(self.faults_end())
    }
}

impl World {
    pub(super) fn note_write(&self) {
        let mut activity = self.activity.lock();
        activity.touch();
        activity.writes_since_step += 1;
        if activity.writes_since_step > self.setup.write_limit {
            let limit = self.setup.write_limit;
            self.fail(Violation::new(Check::Settles, format!("the cluster has not settled after {limit} writes")));
        }
    }

    pub(super) fn note_request(&self) {
        let mut activity = self.activity.lock();
        activity.requests_since_step += 1;
        let limit = self.setup.write_limit.saturating_mul(10);
        if activity.requests_since_step > limit {
            self.fail(Violation::new(Check::Settles, format!("the operator has not settled after {limit} requests")));
        }
    }

    /// Waits until nothing has been written for this long, whatever faults are in force.
    pub(super) async fn pause(&self, quiet: Duration) {
        self.wait_until(|activity| activity.last_write + quiet).await;
    }

    /// Waits until every fault is over, and nothing has been written for a little longer than `longest_pause`.
    pub(super) async fn settle(&self, longest_pause: Duration) {
        let quiet = (longest_pause + MARGIN).min(self.setup.quiet_period);
        self.wait_until(|activity| (activity.last_write + quiet).max(activity.faults_end())).await;
    }

    /// Waits for the next change. False if the whole quiet period passes with none.
    pub(super) async fn next_change(&self) -> bool {
        let deadline = || self.activity.lock().last_event() + self.setup.quiet_period;
        while Instant::now() < deadline() {
            if timeout_at(deadline(), self.changed.notified()).await.is_ok() {
                return true;
            }
        }
        false
    }

    async fn wait_until(&self, deadline: impl Fn(&Activity) -> Instant) {
        let deadline = || deadline(&self.activity.lock());
        while Instant::now() < deadline() {
            // The deadline comes nearer when a Lease is taken over.
            let is_awaiting_takeover = self.activity.lock().faults_end() > Instant::now();
            sleep_until(if is_awaiting_takeover { deadline().min(Instant::now() + MARGIN) } else { deadline() }).await;
        }
    }
}
