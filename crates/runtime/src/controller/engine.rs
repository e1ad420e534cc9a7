//! Carries signals into the queue, and keys from the queue through their passes.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use super::action::Next;
use super::gate::Gate;
use super::monitor::{Activity, Monitor, Outcome, Report};
use super::pacing::{Ending, Pacing, Verdict};
use super::settings::{Placement, Settings};
use super::wiring::Signal;
use super::{Action, Retry};
use crate::cluster::{Wake, Waking};
use crate::context::{Host, Memory, Pass};
use crate::queue::{Job, Priority, When, WorkQueue};
use crate::report::{clipped, report_panic};
use crate::tenure::Tenure;

/// A write that finds its object changed or gone means only that the cache was behind, until it has happened this many times in a row.
const QUIET_CONFLICTS: u32 = 8;

const TENANTS_AT_ONCE: usize = 16;

pub(super) trait Key: Hash + Eq + Clone + Debug + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + Debug + Send + Sync + 'static> Key for K {}

/// It is also told how many failures in a row there will have been if this pass fails.
pub(super) type Handler<K> = Box<dyn Fn(K, Arc<Pass>, u32) -> BoxFuture<'static, Result<Action, Failed>> + Send + Sync>;

pub(super) struct Failed {
    pub(super) outcome: Outcome,
    pub(super) cause: String,
    pub(super) retry: Retry,
}

pub(super) struct Engine<K> {
    pub(super) queue: WorkQueue<K>,
    pub(super) gate: Gate<K>,
    pub(super) monitor: Arc<Monitor>,
    host: Arc<Host>,
    handler: Handler<K>,
    /// Every key that has been woken, and has not been forgotten.
    known: Mutex<HashMap<K, Known<K>>>,
    when: When,
    retry_limit: u32,
}

struct Known<K> {
    alarm: Arc<Alarm<K>>,
    memory: Arc<Memory>,
    /// Another replica may have acted between two tenures, so nothing is remembered across them.
    tenure: Arc<Tenure>,
}

/// Wakes one key.
struct Alarm<K> {
    key: K,
    queue: WorkQueue<K>,
    when: When,
    pacing: Mutex<Pacing>,
}

impl<K: Key> Engine<K> {
    pub(super) fn new(host: Arc<Host>, settings: Settings<K>, handler: Handler<K>) -> Arc<Self> {
        let Settings { name, placement, home, when, limiter, retry_limit, tenant, workers, timeout, .. } = settings;
        let share = host.cluster.terms.share.clone().filter(|_| placement == Placement::Sharded);
        let (queue, gate) = (WorkQueue::metered(limiter, tenant), Gate::new(share.zip(home)));
        let mut workers = workers.get();
        if settings.are_workers_per_tenant {
            queue.limit_each_tenant(workers);
            workers = workers.saturating_mul(TENANTS_AT_ONCE);
        }
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let activity = move || {
                let this = this.upgrade()?;
                let keys = this.known.lock().len();
                Some(Activity { queue: this.queue.reading()?, keys, is_acting: this.gate.is_open() })
            };
            let monitor = Arc::new(Monitor::new(name, placement, workers, timeout, Box::new(activity)));
            Self { queue, gate, monitor, host, handler, known: Mutex::default(), when, retry_limit }
        })
    }

    /// Returns if an informer has stopped, but not if a stream from outside has ended.
    pub(super) async fn follow(&self, signals: &mut BoxStream<'static, Signal<K>>, is_priming: bool) {
        while let Some(signal) = signals.next().await {
            match signal {
                Signal::Wake(key, why, when) => self.wake(&key, why, when),
                Signal::WakeAll(why, when) => {
                    self.known.lock().values().for_each(|known| known.alarm.ring(why.clone(), when))
                }
                Signal::Primed if !is_priming => {}
                Signal::Primed | Signal::Stopped => return,
            }
            tokio::task::consume_budget().await;
        }
        if !is_priming {
            std::future::pending().await
        }
    }

    /// Runs those of some keys that are in shards which have just been gained.
    pub(super) fn take_on(&self, keys: &[K], shards: &[usize]) {
        for key in keys.iter().filter(|key| shards.contains(&self.gate.place(key))) {
            self.wake(key, Waking::outside("its shard came to this replica"), When::NOW.priority(Priority::Low));
        }
    }

    pub(super) fn forget_ended(&self) {
        let ended: Vec<_> = self.known.lock().extract_if(|_, known| !known.tenure.is_sure()).collect();
        self.monitor.forget(ended.iter().map(|(key, _)| label(key)));
    }

    pub(super) async fn work(self: Arc<Self>) {
        while let Some(job) = self.queue.next().await {
            let entry = self.gate.tenure(job.key()).map(|tenure| (tenure.occupy(), tenure));
            match entry.filter(|(_, tenure)| tenure.is_open()) {
                Some((_occupied, tenure)) => self.serve(job, tenure).await,
                None => job.done(),
            }
        }
    }

    fn wake(&self, key: &K, why: Waking, when: When) {
        if let Some(tenure) = self.gate.tenure(key) {
            self.meet(key, &tenure).0.ring(why, when);
        }
    }

    async fn serve(&self, job: Job<'_, K>, tenure: Arc<Tenure>) {
        let (alarm, memory) = self.meet(job.key(), &tenure);
        let (key, woken_by) = (label(job.key()), alarm.pacing.lock().begin(job.priority()));
        let span = tracing::info_span!("reconcile", controller = self.host.name, key, trigger = woken_by[0]);
        let pass = Pass::begin(self.host.clone(), memory, self.gate.warrant(job.key(), tenure.clone()));
        *pass.trail.lock() = self.monitor.is_inspected().then(Default::default);
        let (mut underway, failures) =
            (self.monitor.begin(key, woken_by, job.waited()), job.failures().saturating_add(1));

        let attempt = tenure.while_sure(self.attempt(job.key(), &pass, failures)).instrument(span.clone());
        let result = tokio::select! {
            biased;
            result = attempt => result.ok_or(Outcome::Cancelled),
            () = pass.parked.notified() => Err(Outcome::Parked),
        };
        underway.has_returned();
        let written = pass.end(matches!(result, Ok(Ok(_)))).await;

        let _in_span = span.enter();
        let ending = match &result {
            Ok(Ok(_)) => Ending::Succeeded,
            Ok(Err(_)) => Ending::Failed,
            Err(_) => Ending::Parked,
        };
        let mut pacing = alarm.pacing.lock();
        let Verdict { wishes, hot_loop: is_newly_hot } = pacing.end(ending, &written, Instant::now());
        let changed = written.last.as_ref().map_or("an object".into(), ToString::to_string);
        let hot_loop = pacing.hot_loop().map(|then| format!("each pass changes {changed}, and {then}"));
        drop(pacing);
        if let Some(hot_loop) = hot_loop.as_ref().filter(|_| is_newly_hot.is_some() && written.last.is_some()) {
            tracing::warn!("a hot loop: {hot_loop}; slowing it down");
        }
        wishes.into_iter().for_each(|when| self.queue.schedule(job.key().clone(), when));

        let trail = pass.trail.lock().take().unwrap_or_default();
        let is_last = matches!(result, Ok(Ok(Action(Next::Forget))));
        let report = |outcome, failure| underway.end(Report { outcome, failure, hot_loop, trail, is_last });
        match result {
            Ok(Ok(action)) => {
                report(if let Next::After(_) = action.0 { Outcome::Requeued } else { Outcome::Succeeded }, None);
                self.succeed(job, action, &pass);
            }
            Ok(Err(mut failed)) => {
                failed.retry = if failures > self.retry_limit { Retry::Never } else { failed.retry };
                report(failed.outcome, Some((&failed, failures)));
                fail(job, &failed, written.was_outdated);
            }
            Err(outcome) => {
                report(outcome, None);
                if outcome == Outcome::Parked { job.suspend() } else { job.done() }
            }
        }
        if !tenure.is_sure() {
            self.monitor.forget([label(&alarm.key)]);
        }
    }

    async fn attempt(&self, key: &K, pass: &Arc<Pass>, failures: u32) -> Result<Action, Failed> {
        let work = async {
            pass.settle_doubts().await.map_err(|error| Failed::because(&error))?;
            (self.handler)(key.clone(), pass.clone(), failures).await
        };
        let timeout = self.monitor.timeout;
        match tokio::time::timeout(timeout, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => Err(Failed { outcome: Outcome::Panicked, ..Failed::because(&report_panic(&*panic)) }),
            Err(_) => Err(Failed {
                outcome: Outcome::TimedOut,
                ..Failed::because(&format_args!("timed out after {timeout:?}"))
            }),
        }
    }

    fn succeed(&self, job: Job<'_, K>, Action(next): Action, pass: &Pass) {
        match next {
            Next::Change => {}
            Next::After(delay) => self.queue.schedule(job.key().clone(), When::after(delay).priority(job.priority())),
            Next::Forget => {
                let forgotten = self.known.lock().remove(job.key());
                for reason in forgotten.iter().flat_map(|known| known.alarm.pacing.lock().take_reasons()) {
                    self.wake(job.key(), Waking::Outside(reason), self.when.priority(Priority::Low));
                }
                return job.done();
            }
        }
        // A pass that only waits shows nothing of whether the trouble is over.
        if pass.is_waiting() { job.suspend() } else { job.done() }
    }

    fn meet(&self, key: &K, tenure: &Arc<Tenure>) -> (Arc<Alarm<K>>, Arc<Memory>) {
        let mut known = self.known.lock();
        if let Some(same) = known.get(key).filter(|known| Arc::ptr_eq(&known.tenure, tenure)) {
            return (same.alarm.clone(), same.memory.clone());
        }
        let (queue, pacing) = (self.queue.clone(), Mutex::default());
        let alarm = Arc::new(Alarm { key: key.clone(), queue, when: self.when, pacing });
        let memory = Arc::new(Memory::new(alarm.clone()));
        let earlier =
            known.insert(key.clone(), Known { alarm: alarm.clone(), memory: memory.clone(), tenure: tenure.clone() });
        drop((known, earlier));
        (alarm, memory)
    }
}

fn fail<K: Key>(job: Job<'_, K>, Failed { cause, retry, .. }: &Failed, was_outdated: bool) {
    let failures = job.failures().saturating_add(1);
    if *retry == Retry::Never {
        tracing::error!(failures, "{cause}; waiting for a change");
        return job.done();
    }
    if was_outdated && failures <= QUIET_CONFLICTS {
        tracing::debug!(failures, "{cause}; retrying");
    } else {
        tracing::warn!(failures, "{cause}; retrying");
    }
    if let Retry::After(delay) = *retry { job.retry_after(delay) } else { job.retry() }
}

/// A key as people write it: text without its quotes.
fn label(key: &impl Debug) -> String {
    let text = format!("{key:?}");
    clipped(text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(&text).into())
}

impl<K: Hash + Eq + Clone> Alarm<K> {
    fn ring(&self, why: Waking, when: When) {
        let when = self.pacing.lock().wake(why, when);
        when.inspect(|when| self.queue.schedule(self.key.clone(), *when));
    }
}

impl<K: Hash + Eq + Clone + Send + Sync> Wake for Alarm<K> {
    fn wake(&self, why: Waking) {
        self.ring(why, self.when);
    }
}

impl<K> Drop for Known<K> {
    fn drop(&mut self) {
        self.memory.clear();
    }
}

impl Failed {
    pub(super) fn because(cause: &dyn Display) -> Self {
        Self { outcome: Outcome::Failed, cause: cause.to_string(), retry: Retry::Backoff }
    }
}
