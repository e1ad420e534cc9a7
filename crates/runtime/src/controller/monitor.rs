//! What a controller is doing and has done, for metrics, health and the inspector.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use serde::Serialize;
use slab::Slab;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::journal::{Journal, Run};
use super::{Failure, Placement};
use crate::clock;
use crate::context::Trail;
use crate::queue::Reading;
use crate::report::clipped;

/// A hot loop that has had no reconcile for this long is over.
const HOT_FOR: Duration = Duration::from_secs(60);
/// A reconcile that is late by its own time-out, or by this, blocks its thread and cannot be cancelled.
const LONGEST_OVERRUN: Duration = Duration::from_secs(30);
const QUEUE_SECONDS: [f64; 12] = [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1., 10., 100., 1000.];
const RECONCILE_SECONDS: [f64; 18] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1., 1.5, 2.5, 5., 10., 20., 30., 45., 60.];

pub(crate) struct Monitor {
    pub(crate) name: String,
    pub(crate) placement: Placement,
    pub(crate) workers: usize,
    pub(super) timeout: Duration,
    pub(crate) queue_seconds: Histogram,
    pub(crate) work_seconds: Histogram,
    pub(crate) reconcile_seconds: Histogram,
    /// `None` once the controller has stopped.
    activity: Box<dyn Fn() -> Option<Activity> + Send + Sync>,
    ledger: Mutex<Ledger>,
    /// Kept only if there is an inspector.
    pub(crate) journal: OnceLock<Mutex<Journal>>,
}

#[derive(Default)]
pub(crate) struct Activity {
    pub(crate) queue: Reading,
    pub(crate) keys: usize,
    /// Whether it has a Lease to act under, or needs none.
    pub(crate) is_acting: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Outcome {
    Succeeded,
    Requeued,
    Failed,
    Panicked,
    TimedOut,
    /// A write lost a race, and the key is requeued.
    Conflicted,
    /// It waits for a cache.
    Parked,
    /// Its Lease is in doubt.
    Cancelled,
}

#[derive(Default, Clone)]
pub(crate) struct Totals {
    outcomes: BTreeMap<Outcome, u64>,
    pub(crate) given_up: u64,
}

/// A key whose last reconcile failed, or that is in a hot loop.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Trouble {
    pub(crate) error: Option<String>,
    failures: u32,
    will_retry: bool,
    pub(crate) hot_loop: Option<String>,
    #[serde(skip)]
    noted: Instant,
}

#[derive(Default)]
struct Ledger {
    running: Slab<Running>,
    totals: Totals,
    troubles: BTreeMap<String, Trouble>,
}

struct Running {
    key: String,
    began: Instant,
    has_returned: bool,
}

/// A reconcile in flight.
pub(super) struct Underway<'a> {
    monitor: &'a Monitor,
    slot: usize,
    woken_by: Vec<String>,
    waited: Duration,
}

pub(super) struct Report {
    pub(super) outcome: Outcome,
    pub(super) failure: Option<Failure>,
    pub(super) hot_loop: Option<String>,
    pub(super) trail: Trail,
    /// Whether the key is forgotten now.
    pub(super) is_last: bool,
}

impl Monitor {
    pub(super) fn new(
        name: String,
        placement: Placement,
        workers: usize,
        timeout: Duration,
        activity: Box<dyn Fn() -> Option<Activity> + Send + Sync>,
    ) -> Self {
        let [queue_seconds, work_seconds] = [(); 2].map(|()| Histogram::new(QUEUE_SECONDS));
        let (reconcile_seconds, (ledger, journal)) = (Histogram::new(RECONCILE_SECONDS), Default::default());
        Self {
            name,
            placement,
            workers,
            timeout,
            queue_seconds,
            work_seconds,
            reconcile_seconds,
            activity,
            ledger,
            journal,
        }
    }

    pub(crate) fn activity(&self) -> Option<Activity> {
        (self.activity)()
    }

    pub(crate) fn totals(&self) -> Totals {
        self.ledger.lock().totals.clone()
    }

    /// The keys in flight, and for how long.
    pub(crate) fn running(&self) -> Vec<(String, Duration)> {
        self.ledger.lock().running.iter().map(|(_, pass)| (pass.key.clone(), pass.began.elapsed())).collect()
    }

    pub(crate) fn stuck(&self) -> Option<(String, Duration)> {
        let limit = self.timeout.saturating_add(self.timeout.clamp(Duration::from_secs(1), LONGEST_OVERRUN));
        let ledger = self.ledger.lock();
        let stuck = ledger.running.iter().find(|(_, pass)| !pass.has_returned && pass.began.elapsed() > limit);
        stuck.map(|(_, pass)| (pass.key.clone(), pass.began.elapsed()))
    }

    /// How many keys have a sort of trouble, and the first few of them.
    pub(crate) fn troubles(&self, is_wanted: fn(&Trouble) -> bool, most: usize) -> (usize, Vec<(String, Trouble)>) {
        let troubles = &mut self.ledger.lock().troubles;
        troubles.retain(|_, trouble| {
            trouble.hot_loop.take_if(|_| trouble.noted.elapsed() > HOT_FOR);
            trouble.error.is_some() || trouble.hot_loop.is_some()
        });
        let wanted = || troubles.iter().filter(|(_, trouble)| is_wanted(trouble));
        (wanted().count(), wanted().take(most).map(|(key, trouble)| (key.clone(), trouble.clone())).collect())
    }

    pub(super) fn is_inspected(&self) -> bool {
        self.journal.get().is_some()
    }

    pub(super) fn forget(&self, keys: impl IntoIterator<Item = String>) {
        keys.into_iter().for_each(|key| _ = self.ledger.lock().troubles.remove(&key));
    }

    pub(super) fn begin(&self, key: String, woken_by: Vec<String>, waited: Duration) -> Underway<'_> {
        self.queue_seconds.observe(waited.as_secs_f64());
        let slot = self.ledger.lock().running.insert(Running { key, began: Instant::now(), has_returned: false });
        Underway { monitor: self, slot, woken_by, waited }
    }

    /// Notes the queue's depth each second, for ever.
    pub(super) async fn sample(self: Arc<Self>) {
        let Some(journal) = self.journal.get() else { return std::future::pending().await };
        let mut ticks = interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let depth = self.activity().unwrap_or_default().queue.depths.iter().sum();
            journal.lock().sample(depth, clock::now());
        }
    }
}

impl Totals {
    pub(crate) fn of(&self, outcomes: &[Outcome]) -> u64 {
        outcomes.iter().filter_map(|outcome| self.outcomes.get(outcome)).sum()
    }

    pub(crate) fn all(&self) -> u64 {
        self.outcomes.values().sum()
    }

    pub(crate) fn errors(&self) -> u64 {
        self.of(&[Outcome::Failed, Outcome::Panicked, Outcome::TimedOut])
    }
}

impl Underway<'_> {
    pub(super) fn has_returned(&mut self) {
        self.monitor.ledger.lock().running[self.slot].has_returned = true;
    }

    pub(super) fn end(mut self, Report { outcome, failure, hot_loop, trail, is_last }: Report) {
        let monitor = self.monitor;
        let error = failure.as_ref().map(|failure| clipped(failure.to_string()));
        let will_retry = failure.as_ref().is_none_or(Failure::will_retry);
        let is_interrupted = matches!(outcome, Outcome::Parked | Outcome::Cancelled);

        let mut ledger = monitor.ledger.lock();
        let running = &mut ledger.running[self.slot];
        let (key, took) = (std::mem::take(&mut running.key), running.began.elapsed());
        *ledger.totals.outcomes.entry(outcome).or_default() += 1;
        ledger.totals.given_up += u64::from(!will_retry);
        if error.is_some() || hot_loop.is_some() {
            let (error, failures) = (error.clone(), failure.as_ref().map_or(0, Failure::count));
            ledger
                .troubles
                .insert(key.clone(), Trouble { error, failures, will_retry, hot_loop, noted: Instant::now() });
        } else if !is_interrupted && outcome != Outcome::Conflicted {
            ledger.troubles.remove(&key);
        }
        drop(ledger);

        monitor.work_seconds.observe(took.as_secs_f64());
        if !is_interrupted {
            monitor.reconcile_seconds.observe(took.as_secs_f64());
        }
        if let Some(journal) = monitor.journal.get() {
            let (woken_by, waited_seconds) = (std::mem::take(&mut self.woken_by), self.waited.as_secs_f64());
            let (ended, seconds) = (clock::now().as_millisecond(), took.as_secs_f64());
            let run = Run { ended, waited_seconds, seconds, woken_by, outcome, error, trail };
            if is_last { journal.lock().add_last(&key, run) } else { journal.lock().add(&key, run) }
        }
    }
}

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        self.monitor.ledger.lock().running.remove(self.slot);
    }
}
