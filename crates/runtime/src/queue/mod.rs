//! A queue of keys that need work.

mod job;
mod limiter;
mod meter;
mod quota;
mod ready;
mod state;
mod when;

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub use self::job::Job;
pub use self::limiter::Limiter;
pub(crate) use self::meter::Reading;
use self::state::{Hashed, QueueState};
pub use self::when::{Priority, When};
use crate::hash::RandomState;

/// Hands keys to any number of workers: by [`Priority`], and then first in, first out. Clones are the same queue.
///
/// - A key waits at most once, for the earliest time asked. An immediate add replaces a delayed one.
/// - No two workers have the same key. One that is added while it is being worked on runs again afterwards.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let queue = kube_lookout::queue::WorkQueue::new(kube_lookout::Backoff::default());
/// queue.add("web");
/// while let Some(job) = queue.next().await {
///     if job.failures() < 2 {
///         job.retry();
///     } else {
///         job.done();
///         queue.drain();
///     }
/// }
/// # }
/// ```
pub struct WorkQueue<K>(Arc<Shared<K>>);

struct Shared<K> {
    /// `None` once shut down.
    state: Mutex<Option<QueueState<K>>>,
    wake: Notify,
    /// Workers that have found nothing to take. It rises only under the lock, so no wake-up is missed.
    idle: AtomicUsize,
    hasher: RandomState,
    tenant: Option<TenantHasher<K>>,
}

pub(crate) type TenantHasher<K> = Box<dyn Fn(&K) -> u64 + Send + Sync>;

pub(crate) fn hash_tenant<K, T: Hash>(tenant: impl Fn(&K) -> T + Send + Sync + 'static) -> TenantHasher<K> {
    let hasher = RandomState::default();
    Box::new(move |key| hasher.hash_one(tenant(key)))
}

impl<K: Hash + Eq + Clone> WorkQueue<K> {
    /// `limiter` spaces out retries.
    pub fn new(limiter: impl Limiter) -> Self {
        Self::build(Box::new(limiter), None)
    }

    /// A queue in which tenants take turns within each priority, so that one with many keys does not hold up the rest.
    pub fn fair<T: Hash>(limiter: impl Limiter, tenant: impl Fn(&K) -> T + Send + Sync + 'static) -> Self {
        Self::build(Box::new(limiter), Some(hash_tenant(tenant)))
    }

    pub(crate) fn metered(limiter: Box<dyn Limiter>, tenant: Option<TenantHasher<K>>) -> Self {
        let queue = Self::build(limiter, tenant);
        queue.0.state.lock().iter_mut().for_each(|state| state.meter = Some(Box::default()));
        queue
    }

    /// `None` once it is shut down.
    pub(crate) fn limit_each_tenant(&self, most_running: usize) {
        self.0.state.lock().iter_mut().for_each(|state| state.quota = Some(quota::Quota::new(most_running)));
    }

    pub(crate) fn reading(&self) -> Option<Reading> {
        self.0.state.lock().as_ref().map(QueueState::reading)
    }

    fn build(limiter: Box<dyn Limiter>, tenant: Option<TenantHasher<K>>) -> Self {
        let (wake, idle, hasher) = Default::default();
        Self(Arc::new(Shared { state: Mutex::new(Some(QueueState::new(limiter))), wake, idle, hasher, tenant }))
    }

    /// Asks for a key to be worked on now.
    pub fn add(&self, key: K) {
        self.schedule(key, When::NOW);
    }

    /// Asks for a key to be worked on at some time or priority, unless it is worked on sooner.
    pub fn schedule(&self, key: K, when: When) {
        let tenant = self.0.tenant.as_ref().map(|tenant| tenant(&key) as u32);
        let key = Hashed { hash: self.0.hasher.hash_one(&key) as u32, tenant, key };
        self.edit(|state| state.add(key, when, Instant::now));
    }

    /// Waits for a key. Gives `None` once the queue is shut down or drained. It is safe to cancel.
    pub async fn next(&self) -> Option<Job<'_, K>> {
        tokio::task::consume_budget().await;
        loop {
            let (woken, deadline, idle) = {
                let mut guard = self.0.state.lock();
                let Some(state) = guard.as_mut().filter(|state| !state.is_drained()) else {
                    self.0.wake.notify_waiters();
                    return None;
                };
                if state.next_deadline().is_some() {
                    state.fire_timers(Instant::now());
                }
                if let Some(taken) = state.take() {
                    // This worker may have been the only one that knew of the other keys, or of the deadline.
                    let has_more = state.ready_len() > 0 || state.next_deadline().is_some();
                    drop(guard);
                    self.0.wake_if(has_more);
                    return Some(Job::new(self, taken));
                }
                self.0.idle.fetch_add(1, Ordering::Relaxed);
                (self.0.wake.notified(), state.next_deadline(), Idle { shared: &self.0, was_woken: false })
            };
            match deadline {
                Some(deadline) => _ = tokio::time::timeout_at(deadline, woken).await,
                None => woken.await,
            }
            idle.end();
        }
    }

    /// How many keys are ready for a worker.
    pub fn depth(&self) -> usize {
        self.0.state.lock().as_ref().map_or(0, QueueState::ready_len)
    }

    /// Forgets the waiting keys, and hands out no more. Jobs in hand can still be finished.
    pub fn shut_down(&self) {
        *self.0.state.lock() = None;
        self.0.wake.notify_waiters();
    }

    /// Takes no more keys, and forgets those that are delayed. The queue ends when the ready ones have been worked on.
    pub fn drain(&self) {
        self.edit(|state| {
            state.drain();
            true
        });
    }

    /// `edit` gives whether a worker should look at the queue again.
    fn edit(&self, edit: impl FnOnce(&mut QueueState<K>) -> bool) {
        let has_news = self.0.state.lock().as_mut().is_some_and(|state| edit(state) || state.is_drained());
        self.0.wake_if(has_news);
    }
}

impl<K> Shared<K> {
    fn wake_if(&self, has_news: bool) {
        if has_news && self.idle.load(Ordering::Relaxed) > 0 {
            self.wake.notify_one();
        }
    }
}

/// A worker that is counted as idle.
struct Idle<'a, K> {
    shared: &'a Shared<K>,
    was_woken: bool,
}

impl<K> Idle<'_, K> {
    fn end(mut self) {
        self.was_woken = true;
    }
}

impl<K> Drop for Idle<'_, K> {
    fn drop(&mut self) {
        self.shared.idle.fetch_sub(1, Ordering::Relaxed);
        // One that gives up waiting may have been the one that watched the clock.
        self.shared.wake_if(!self.was_woken);
    }
}

impl<K> Clone for WorkQueue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
