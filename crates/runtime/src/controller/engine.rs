//! Carries signals into the queue, and keys from the queue through their passes.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::future::{BoxFuture, try_join_all};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::action::Next;
use super::error::RunError;
use super::pacing::{Ending, Pacing, Verdict};
use super::trigger::{Signal, Wired, Wiring};
use super::{Action, Retry};
use crate::cluster::{Wake, Waking};
use crate::context::{Host, Memory, Pass};
use crate::queue::{Job, Limiter, TenantHasher, When, WorkQueue};
use crate::report::report_panic;
use crate::{Backoff, ResourceType};

/// A write that finds its object changed or gone means only that the cache was behind, until it has happened this many times in a row.
const QUIET_CONFLICTS: u32 = 8;

/// It is also told how many failures in a row there will have been if this pass fails.
pub(super) type Handler<K> = Box<dyn Fn(K, Arc<Pass>, u32) -> BoxFuture<'static, Result<Action, Failed>> + Send + Sync>;

pub(super) struct Failed {
    pub(super) cause: String,
    pub(super) retry: Retry,
}

pub(super) struct Settings<K> {
    pub(super) name: String,
    pub(super) field_manager: String,
    /// `None` if its keys are not objects.
    resource: Option<ResourceType>,
    pub(super) triggers: Vec<Wiring<K>>,
    pub(super) when: When,
    pub(super) limiter: Box<dyn Limiter>,
    pub(super) retry_limit: u32,
    pub(super) tenant: Option<TenantHasher<K>>,
    pub(super) workers: NonZeroUsize,
    pub(super) timeout: Duration,
    pub(super) sync_timeout: Duration,
}

struct Engine<K> {
    host: Arc<Host>,
    handler: Handler<K>,
    queue: WorkQueue<K>,
    /// Every key that has had a pass, and has not been forgotten.
    known: Mutex<HashMap<K, Known<K>>>,
    when: When,
    retry_limit: u32,
    timeout: Duration,
}

struct Known<K> {
    alarm: Arc<Alarm<K>>,
    memory: Arc<Memory>,
}

/// Wakes one key.
struct Alarm<K> {
    key: K,
    queue: WorkQueue<K>,
    when: When,
    pacing: Mutex<Pacing>,
}

pub(super) async fn run<K: Hash + Eq + Clone + Debug + Send + Sync + 'static>(
    host: Arc<Host>,
    settings: Settings<K>,
    handler: Handler<K>,
    stop: CancellationToken,
) -> Result<(), RunError> {
    let Settings { resource, triggers, when, limiter, retry_limit, tenant, workers, timeout, sync_timeout, .. } =
        settings;
    let wired: Vec<Wired<K>> =
        triggers.into_iter().map(|wire| wire(&host, resource.as_ref())).collect::<Result<_, _>>()?;
    let caches: Vec<_> = wired.iter().filter_map(|wired| wired.cache.clone()).collect();
    // Even a refusal is waited out: RBAC and CRDs are often installed together with their controller.
    let synced = try_join_all(
        caches.iter().map(|cache| cache.informer.wait_until_synced_or(sync_timeout, |_| false)).collect::<Vec<_>>(),
    );
    let Some(synced) = stop.run_until_cancelled(synced).await else { return Ok(()) };
    synced.map_err(|cause| RunError::unsynced(&host.name, cause))?;
    tracing::info!(controller = host.name, "started");

    let queue = WorkQueue::build(limiter, tenant);
    let engine = Arc::new(Engine { host, handler, queue, known: Mutex::default(), when, retry_limit, timeout });
    let (mut following, mut working) = (JoinSet::new(), JoinSet::new());
    // The workers begin only after this, so that a key which several triggers name at the start runs once.
    for Wired { mut signals, .. } in wired {
        engine.follow(&mut signals, true).await;
        let engine = engine.clone();
        following.spawn(async move { engine.follow(&mut signals, false).await });
    }
    for _ in 0..workers.get() {
        working.spawn(engine.clone().work());
    }
    let outcome = tokio::select! {
        biased;
        () = stop.cancelled() => Ok(()),
        Some(ended) = following.join_next() => {
            let cause = ended.map_or_else(|panic| format!("a trigger failed: {panic}"), |()| "an informer was stopped".into());
            Err(RunError::ended(&engine.host.name, cause.into()))
        }
    };
    stop.cancel();
    engine.queue.shut_down();
    working.join_all().await;
    outcome
}

impl<K: Hash + Eq + Clone + Debug + Send + Sync + 'static> Engine<K> {
    /// Returns if an informer has stopped, but not if a stream from outside has ended.
    async fn follow(&self, signals: &mut BoxStream<'static, Signal<K>>, is_priming: bool) {
        while let Some(signal) = signals.next().await {
            match signal {
                Signal::Wake(key, why, when) => match self.known.lock().get(&key) {
                    Some(known) => known.alarm.ring(why, when),
                    None => self.queue.schedule(key, when),
                },
                Signal::WakeAll(when) => {
                    self.known.lock().values().for_each(|known| known.alarm.ring(Waking::Outside, when))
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

    async fn work(self: Arc<Self>) {
        while let Some(job) = self.queue.next().await {
            let span = tracing::info_span!("reconcile", controller = self.host.name, key = ?job.key());
            self.serve(job).instrument(span).await;
        }
    }

    async fn serve(&self, job: Job<'_, K>) {
        let (alarm, memory) = self.meet(job.key());
        alarm.pacing.lock().begin(job.priority());
        let (pass, failures) = (Pass::begin(self.host.clone(), memory), job.failures().saturating_add(1));
        let outcome = tokio::select! {
            biased;
            outcome = self.attempt(job.key(), &pass, failures) => Some(outcome),
            () = pass.parked.notified() => None,
        };
        let written = pass.end(matches!(outcome, Some(Ok(_)))).await;
        let ending = outcome
            .as_ref()
            .map_or(Ending::Parked, |outcome| if outcome.is_ok() { Ending::Succeeded } else { Ending::Failed });
        let Verdict { wishes, hot_loop } = alarm.pacing.lock().end(ending, &written, Instant::now());
        if let Some((then, object)) = hot_loop.zip(written.last) {
            tracing::warn!("a hot loop: each pass changes {object}, and {then}; slowing it down");
        }
        wishes.into_iter().for_each(|when| self.queue.schedule(job.key().clone(), when));
        match outcome {
            None => job.suspend(),
            Some(Ok(action)) => self.succeed(job, action, &pass),
            Some(Err(failed)) => self.fail(job, failed, written.was_outdated),
        }
    }

    async fn attempt(&self, key: &K, pass: &Arc<Pass>, failures: u32) -> Result<Action, Failed> {
        let work = async {
            pass.settle_doubts().await.map_err(|error| Failed::because(&error))?;
            (self.handler)(key.clone(), pass.clone(), failures).await
        };
        match tokio::time::timeout(self.timeout, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => Err(Failed::because(&report_panic(&*panic))),
            Err(_) => Err(Failed::because(&format_args!("timed out after {:?}", self.timeout))),
        }
    }

    fn succeed(&self, job: Job<'_, K>, Action(next): Action, pass: &Pass) {
        match next {
            Next::Change => {}
            Next::After(delay) => self.queue.schedule(job.key().clone(), When::after(delay).priority(job.priority())),
            Next::Forget => {
                let _forgotten = self.known.lock().remove(job.key());
                return job.done();
            }
        }
        // A pass that only waits shows nothing of whether the trouble is over.
        if pass.is_waiting() { job.suspend() } else { job.done() }
    }

    fn fail(&self, job: Job<'_, K>, Failed { cause, retry }: Failed, was_outdated: bool) {
        let failures = job.failures().saturating_add(1);
        if retry == Retry::Never || failures > self.retry_limit {
            tracing::error!(failures, "{cause}; waiting for a change");
            return job.done();
        }
        if was_outdated && failures <= QUIET_CONFLICTS {
            tracing::debug!(failures, "{cause}; retrying");
        } else {
            tracing::warn!(failures, "{cause}; retrying");
        }
        if let Retry::After(delay) = retry { job.retry_after(delay) } else { job.retry() }
    }

    fn meet(&self, key: &K) -> (Arc<Alarm<K>>, Arc<Memory>) {
        let mut known = self.known.lock();
        let Known { alarm, memory } = known.entry(key.clone()).or_insert_with(|| {
            let alarm = Arc::new(Alarm {
                key: key.clone(),
                queue: self.queue.clone(),
                when: self.when,
                pacing: Mutex::default(),
            });
            Known { memory: Arc::new(Memory::new(alarm.clone())), alarm }
        });
        (alarm.clone(), memory.clone())
    }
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
        Self { cause: cause.to_string(), retry: Retry::Backoff }
    }
}

impl<K> Settings<K> {
    pub(super) fn new(name: &str, resource: Option<ResourceType>) -> Self {
        Self {
            name: name.into(),
            field_manager: name.into(),
            resource,
            triggers: Vec::new(),
            when: When::NOW,
            limiter: Box::new(Backoff::default()),
            retry_limit: u32::MAX,
            tenant: None,
            workers: const { NonZeroUsize::new(5).unwrap() },
            timeout: Duration::from_secs(300),
            sync_timeout: Duration::from_secs(120),
        }
    }
}
