//! A queue of keys that need work.

mod state;

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::state::{Hashed, QueueState, Slot};
use crate::Backoff;

/// Hands keys to any number of workers, first in, first out. Clones are the same queue.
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
///         queue.shut_down();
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
    hasher: foldhash::quality::RandomState,
}

/// The sole right to work on a key. Dropping it, as in a panic, counts as a failure.
#[must_use = "dropping a job counts as a failure"]
pub struct Job<'a, K: Hash + Eq + Clone> {
    queue: &'a WorkQueue<K>,
    key: K,
    slot: Slot,
    failures: u32,
    succeeded: bool,
}

impl<K: Hash + Eq + Clone> WorkQueue<K> {
    /// `backoff` spaces out the retries of each key.
    pub fn new(backoff: Backoff) -> Self {
        let (wake, idle, hasher) = Default::default();
        Self(Arc::new(Shared { state: Mutex::new(Some(QueueState::new(backoff))), wake, idle, hasher }))
    }

    /// Asks for a key to be worked on.
    pub fn add(&self, key: K) {
        let key = self.hashed(key);
        self.edit(|state| state.add(key));
    }

    /// Asks for a key to be worked on after a delay, unless it is worked on sooner.
    pub fn add_after(&self, key: K, delay: Duration) {
        let key = self.hashed(key);
        self.edit(|state| {
            state.add_after(key, delay, Instant::now());
            true
        });
    }

    /// Waits for a key. Gives `None` once the queue is shut down. It is safe to cancel.
    pub async fn next(&self) -> Option<Job<'_, K>> {
        tokio::task::consume_budget().await;
        loop {
            let (woken, deadline, idle) = {
                let mut guard = self.0.state.lock();
                let state = guard.as_mut()?;
                if state.next_deadline().is_some() {
                    state.fire_timers(Instant::now());
                }
                if let Some((slot, key, failures)) = state.take() {
                    // This worker may have been the only one that knew of the other keys, or of the deadline.
                    let has_more = state.ready_len() > 0 || state.next_deadline().is_some();
                    drop(guard);
                    self.0.wake_if(has_more);
                    return Some(Job { queue: self, key, slot, failures, succeeded: false });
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

    fn hashed(&self, key: K) -> Hashed<K> {
        Hashed { hash: self.0.hasher.hash_one(&key) as u32, key }
    }

    /// `edit` gives whether a worker should look at the queue again.
    fn edit(&self, edit: impl FnOnce(&mut QueueState<K>) -> bool) {
        let has_news = self.0.state.lock().as_mut().is_some_and(edit);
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

impl<K: Hash + Eq + Clone> Job<'_, K> {
    /// The key to work on.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// How many times in a row the key has failed before this attempt.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Releases the key, and forgets its failures.
    pub fn done(mut self) {
        self.succeeded = true;
    }

    /// Releases the key, to be tried again after its back-off.
    pub fn retry(self) {}
}

impl<K: Hash + Eq + Clone> Drop for Job<'_, K> {
    fn drop(&mut self) {
        self.queue.edit(|state| {
            if self.succeeded {
                return state.succeeded(self.slot);
            }
            state.failed(self.slot, Instant::now());
            true
        });
    }
}
