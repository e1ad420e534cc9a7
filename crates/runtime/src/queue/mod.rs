//! A queue of keys that need work.

mod state;

use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::state::QueueState;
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
}

/// The sole right to work on a key. Dropping it, as in a panic, counts as a failure.
#[must_use = "dropping a job counts as a failure"]
pub struct Job<'a, K: Hash + Eq + Clone> {
    queue: &'a WorkQueue<K>,
    key: K,
    failures: u32,
    succeeded: bool,
}

impl<K: Hash + Eq + Clone> WorkQueue<K> {
    /// `backoff` spaces out the retries of each key.
    pub fn new(backoff: Backoff) -> Self {
        Self(Arc::new(Shared { state: Mutex::new(Some(QueueState::new(backoff))), wake: Notify::new() }))
    }

    /// Asks for a key to be worked on.
    pub fn add(&self, key: K) {
        self.edit(|state| state.add(key));
    }

    /// Asks for a key to be worked on after a delay, unless it is worked on sooner.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.edit(|state| {
            state.add_after(key, delay, Instant::now());
            true
        });
    }

    /// Waits for a key. Gives `None` once the queue is shut down. It is safe to cancel.
    pub async fn next(&self) -> Option<Job<'_, K>> {
        tokio::task::consume_budget().await;
        loop {
            let woken = pin!(self.0.wake.notified());
            let (taken, has_more, deadline) = {
                let mut state = self.0.state.lock();
                let state = state.as_mut()?;
                if state.next_deadline().is_some() {
                    state.fire_timers(Instant::now());
                }
                (state.take(), state.ready_len() > 0, state.next_deadline())
            };
            let Some((key, failures)) = taken else {
                self.wait(woken, deadline).await;
                continue;
            };
            // This worker may have been the only one that knew of the other keys, or of the deadline.
            if has_more || deadline.is_some() {
                self.0.wake.notify_one();
            }
            return Some(Job { queue: self, key, failures, succeeded: false });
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

    async fn wait(&self, woken: impl Future<Output = ()>, deadline: Option<Instant>) {
        /// If a worker stops waiting while it watches the clock, another must take over.
        struct HandOver<'a>(Option<&'a Notify>);

        impl Drop for HandOver<'_> {
            fn drop(&mut self) {
                self.0.inspect(|wake| wake.notify_one());
            }
        }

        let Some(deadline) = deadline else { return woken.await };
        let mut hand_over = HandOver(Some(&self.0.wake));
        _ = tokio::time::timeout_at(deadline, woken).await;
        hand_over.0 = None;
    }

    /// `edit` gives whether a worker should look at the queue again.
    fn edit(&self, edit: impl FnOnce(&mut QueueState<K>) -> bool) {
        let wake = self.0.state.lock().as_mut().is_some_and(edit);
        if wake {
            self.0.wake.notify_one();
        }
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
        let key = self.key.clone();
        self.queue.edit(|state| {
            let before = (state.ready_len(), state.next_deadline());
            if self.succeeded {
                state.succeeded(key)
            } else {
                state.failed(key, Instant::now())
            }
            before != (state.ready_len(), state.next_deadline())
        });
    }
}
