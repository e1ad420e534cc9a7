//! Carries events to the state of each key, and keys from the queue through their reconciles.

use std::fmt::Debug;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use super::action::Next;
use super::failure::UNDECODABLE;
use super::gate::Gate;
use super::monitor::{Activity, Monitor, Outcome, Report};
use super::settings::{Placement, Settings};
use super::wiring::Signal;
use super::{Action, Failure, Retry};
use crate::Backoff;
use crate::cluster::KeyEvent;
use crate::context::{Identity, Reconcile, Retained};
use crate::events::Event;
use crate::hash::HashMap;
use crate::key::{Brake, Ending, Key};
use crate::lease_term::LeaseTerm;
use crate::queue::{Job, Limiter, Priority, When, WorkQueue};
use crate::report::{clipped, report_panic};

const TENANTS_AT_ONCE: usize = 16;
/// A failure becomes a Warning Event once it has happened this often in a row, or if its retry is further off than this.
const FAILURES_BEFORE_EVENT: u32 = 3;
const PROMPT_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

pub(super) trait KeyType: Hash + Eq + Clone + Debug + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + Debug + Send + Sync + 'static> KeyType for K {}

type Callback<A, R> = Box<dyn Fn(A, Arc<Reconcile>) -> BoxFuture<'static, R> + Send + Sync>;

/// The user's functions, without their types.
pub(super) struct Handler<K> {
    pub(super) reconcile: Callback<K, Result<Action, Failure>>,
    /// It is called only for a reconcile that has an object.
    pub(super) report: Callback<Failure, ()>,
}

pub(super) struct Engine<K> {
    pub(super) queue: WorkQueue<K>,
    pub(super) gate: Gate<K>,
    pub(super) monitor: Arc<Monitor>,
    identity: Arc<Identity>,
    handler: Handler<K>,
    /// Every key that has had an event, and has not been forgotten.
    known: Mutex<HashMap<K, Known>>,
    limiter: Mutex<Box<dyn Limiter>>,
    when: When,
    brake: Brake,
    retry_limit: u32,
    records_failures: bool,
}

struct Known {
    retained: Arc<Retained>,
    /// Another replica may have acted between two lease terms, so nothing is kept across them.
    term: Arc<LeaseTerm>,
}

/// How an attempt ended, for the key's state and for the monitor.
struct Attempted {
    ending: Ending,
    outcome: Outcome,
    failure: Option<Failure>,
}

impl<K: KeyType> Engine<K> {
    pub(super) fn new(identity: Arc<Identity>, settings: Settings<K>, handler: Handler<K>) -> Arc<Self> {
        let Settings { placement, home, when, limiter, retry_limit, tenant, workers, timeout, brake, .. } = settings;
        let share = identity.cluster.terms.share.clone().filter(|_| placement == Placement::Sharded);
        // Each key's state counts its failures, so the queue's own limiter is never asked.
        let queue = WorkQueue::metered(Box::new(Backoff::default()), tenant);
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
            let monitor = Monitor::new(identity.names.name.clone(), placement, workers, timeout, Box::new(activity));
            Self {
                queue,
                gate: Gate::new(share.zip(home)),
                monitor: Arc::new(monitor),
                identity,
                handler,
                known: Mutex::default(),
                limiter: Mutex::new(limiter),
                when,
                brake,
                retry_limit,
                records_failures: settings.records_failures,
            }
        })
    }

    /// Returns if an informer has stopped, but not if a stream from outside has ended.
    pub(super) async fn follow(&self, signals: &mut BoxStream<'static, Signal<K>>, is_priming: bool) {
        while let Some(signal) = signals.next().await {
            match signal {
                Signal::Trigger(key, event, when) => self.trigger(&key, event, when),
                Signal::TriggerAll(event, when) => {
                    self.known.lock().values().for_each(|known| known.retained.key.trigger(event.clone(), when))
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

    /// Requeues those of some keys that are in shards which have just been gained.
    pub(super) fn take_on(&self, keys: &[K], shards: &[usize]) {
        for key in keys.iter().filter(|key| shards.contains(&self.gate.place(key))) {
            self.trigger(key, KeyEvent::Other("its shard came to this replica"), When::NOW.priority(Priority::Low));
        }
    }

    pub(super) fn forget_ended(&self) {
        let ended: Vec<_> = self.known.lock().extract_if(|_, known| !known.term.is_sure()).collect();
        self.monitor.forget(ended.iter().map(|(key, _)| label(key)));
    }

    pub(super) async fn work(self: Arc<Self>) {
        while let Some(job) = self.queue.next().await {
            let entry = self.gate.term(job.key()).map(|term| (term.occupy(), term));
            if let Some((_occupied, term)) = entry.filter(|(_, term)| term.is_open()) {
                self.serve(&job, &term).await;
            }
            job.done();
        }
    }

    fn trigger(&self, key: &K, event: KeyEvent, when: When) {
        if let Some(term) = self.gate.term(key) {
            self.retained(key, &term).key.trigger(event, when);
        }
    }

    async fn serve(&self, job: &Job<'_, K>, term: &Arc<LeaseTerm>) {
        let key = job.key();
        let retained = self.retained(key, term);
        let started = retained.key.state().begin(job.priority(), Instant::now());
        let (controller, trigger) = (&self.identity.names.name, &started.triggers[0]);
        // At this level, the span names the object in warnings and errors even where nothing else is logged.
        let span = tracing::error_span!("reconcile", controller, key = label(key), trigger);
        let lease = self.gate.lease_scope(key, term.clone());
        let reconcile = Reconcile::begin(self.identity.clone(), retained, lease, &started, self.monitor.is_inspected());
        let mut underway = self.monitor.begin(label(key), started.triggers, job.waited());

        let attempt = term.while_sure(self.attempt(key, &reconcile)).instrument(span.clone());
        let Attempted { ending, outcome, failure } =
            attempt.await.unwrap_or(Attempted::new(Ending::Cancelled, Outcome::Cancelled));
        underway.has_returned();
        let trail = reconcile.end(matches!(outcome, Outcome::Succeeded | Outcome::Requeued)).await;

        let decision = reconcile.key().state().end(ending, Instant::now());
        if let Some(hot_loop) = decision.hot_loop.as_ref().filter(|_| decision.is_new_hot_loop) {
            span.in_scope(|| tracing::warn!("a hot loop: {hot_loop}; slowing it down"));
        }
        underway.end(Report { outcome, failure, hot_loop: decision.hot_loop, trail, is_last: decision.may_forget });
        if decision.may_forget {
            let _forgotten = self.known.lock().remove(key);
            let triggers = reconcile.key().state().take_triggers();
            // An event has requeued it already, and its next reconcile should know why.
            for trigger in triggers {
                self.retained(key, term).key.state().add_trigger(trigger);
            }
        }
        decision.requeues.into_iter().for_each(|when| self.queue.schedule(key.clone(), when));
        if !term.is_sure() {
            self.monitor.forget([label(key)]);
        }
    }

    async fn attempt(&self, key: &K, reconcile: &Arc<Reconcile>) -> Attempted {
        let work = async {
            // A delay matters only to a cleanup, and the lifecycle asks again before that.
            reconcile.prepare().await.map_err(|error| Failure::new(Outcome::Failed, error))?;
            (self.handler.reconcile)(key.clone(), reconcile.clone()).await
        };
        let result = tokio::select! {
            biased;
            result = self.isolated(work) => result.and_then(|result| result),
            () = reconcile.needs_cache.notified() => return Attempted::new(Ending::NeedsCache, Outcome::Parked),
        };
        match result {
            Ok(action) => succeeded(action, reconcile),
            Err(failure) if failure.outcome == Outcome::Conflicted => {
                tracing::debug!("{failure}; requeueing");
                Attempted::new(Ending::Conflicted, Outcome::Conflicted)
            }
            Err(failure) => self.fail(failure, reconcile).await,
        }
    }

    async fn fail(&self, mut failure: Failure, reconcile: &Arc<Reconcile>) -> Attempted {
        let failures = reconcile.key().state().failures_with_this_one();
        failure.count = failures;
        if failures > self.retry_limit {
            failure.retry = Retry::Never;
        }
        let asked_by_server =
            reconcile.returned_write_error().map(|error| error.retry_after().min(LONGEST_RETRY_AFTER));
        let delay = match failure.retry {
            Retry::Never => None,
            Retry::After(delay) => Some(delay),
            Retry::Backoff => Some(self.limiter.lock().wait(failures, Instant::now().into_std())),
        };
        let delay = delay.map(|delay| delay.max(asked_by_server.unwrap_or_default()));
        match delay {
            Some(_) => tracing::warn!(failures, "{failure}; retrying"),
            None => tracing::error!(failures, "{failure}; waiting for a change"),
        }

        if let Some(object) = reconcile.try_object() {
            let is_lasting = failures >= FAILURES_BEFORE_EVENT
                || failure.reason == UNDECODABLE
                || delay.is_none_or(|delay| delay > PROMPT_RETRY);
            // A controller of Events would reconcile its own.
            if self.records_failures && is_lasting && object.resource().api().kind != "Event" {
                reconcile.recorder.record_without_logging(&object, Event::warning(failure.reason, failure.to_string()));
            }
            reconcile.mark_failed();
            if let Err(second) =
                self.isolated(async { (self.handler.report)(failure.clone(), reconcile.clone()).await }).await
            {
                tracing::warn!("the hook for failures {second}");
            }
        }
        Attempted { ending: Ending::Failed(delay), outcome: failure.outcome, failure: Some(failure) }
    }

    /// Runs the user's code, whose panic or time-out must fail only its own key.
    async fn isolated<R>(&self, work: impl Future<Output = R>) -> Result<R, Failure> {
        let timeout = self.monitor.timeout;
        match tokio::time::timeout(timeout, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(result) => result.map_err(|panic| Failure::new(Outcome::Panicked, report_panic(&*panic))),
            Err(_) => Err(Failure::new(Outcome::TimedOut, format!("timed out after {timeout:?}"))),
        }
    }

    fn retained(&self, key: &K, term: &Arc<LeaseTerm>) -> Arc<Retained> {
        let mut known = self.known.lock();
        if let Some(same) = known.get(key).filter(|known| Arc::ptr_eq(&known.term, term)) {
            return same.retained.clone();
        }
        let (queue, queued) = (self.queue.clone(), key.clone());
        let enqueue = move |when| queue.schedule(queued.clone(), when);
        let retained = Arc::new(Retained::new(Arc::new(Key::new(self.brake, self.when, enqueue))));
        let earlier = known.insert(key.clone(), Known { retained: retained.clone(), term: term.clone() });
        drop((known, earlier));
        retained
    }
}

fn succeeded(Action(next): Action, reconcile: &Reconcile) -> Attempted {
    let (asked, outcome) = match next {
        Next::Change => (None, Outcome::Succeeded),
        Next::After(delay) => (Some(delay), Outcome::Requeued),
        Next::Forget => return Attempted::new(Ending::Forgotten, Outcome::Succeeded),
    };
    let delay = asked.into_iter().chain(reconcile.poll_interval()).min();
    Attempted::new(if reconcile.is_waiting() { Ending::Waiting(delay) } else { Ending::Succeeded(delay) }, outcome)
}

/// A key as people write it: text without its quotes.
fn label(key: &impl Debug) -> String {
    let text = format!("{key:?}");
    clipped(text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(&text).into())
}

impl Attempted {
    fn new(ending: Ending, outcome: Outcome) -> Self {
        Self { ending, outcome, failure: None }
    }
}

impl Drop for Known {
    fn drop(&mut self) {
        self.retained.clear();
    }
}
