use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

use super::state::Taken;
use super::{Priority, When, WorkQueue};

/// The sole right to work on a key. Dropping it, as in a panic, counts as a failure.
#[must_use = "dropping a job counts as a failure"]
pub struct Job<'a, K: Hash + Eq + Clone> {
    queue: &'a WorkQueue<K>,
    taken: Taken<K>,
    ending: Ending,
}

enum Ending {
    Done,
    Suspended,
    Failed(Option<When>),
}

impl<'a, K: Hash + Eq + Clone> Job<'a, K> {
    pub(super) fn new(queue: &'a WorkQueue<K>, taken: Taken<K>) -> Self {
        Self { queue, taken, ending: Ending::Failed(None) }
    }

    /// The key to work on.
    pub fn key(&self) -> &K {
        &self.taken.key
    }

    /// How many times in a row the key has failed before this attempt.
    pub fn failures(&self) -> u32 {
        self.taken.failures
    }

    /// The priority at which it was asked for. A retry keeps it.
    pub fn priority(&self) -> Priority {
        self.taken.priority
    }

    /// How long ago the key became ready, if the queue is metered.
    pub(crate) fn waited(&self) -> Duration {
        self.queue.0.state.lock().as_ref().and_then(|state| state.waited(self.taken.slot)).unwrap_or_default()
    }

    /// Releases the key, and forgets its failures. This is also how to give up on it.
    pub fn done(mut self) {
        self.ending = Ending::Done;
    }

    /// Releases the key as failed, to be tried again when the queue's limiter allows.
    pub fn retry(self) {}

    /// Releases the key as failed, to be tried again after this delay.
    pub fn retry_after(mut self, delay: Duration) {
        self.ending = Ending::Failed(Some(When::after(delay)));
    }

    /// Releases the key with no verdict. It keeps its count of failures until it is added again.
    pub fn suspend(mut self) {
        self.ending = Ending::Suspended;
    }
}

impl<K: Hash + Eq + Clone> Drop for Job<'_, K> {
    fn drop(&mut self) {
        self.queue.edit(|state| match self.ending {
            Ending::Done => state.release(self.taken.slot, 0),
            Ending::Suspended => state.release(self.taken.slot, self.taken.failures),
            Ending::Failed(when) => {
                state.fail(&self.taken, when, Instant::now());
                true
            }
        });
    }
}
