//! Decides when each key is reconciled, and what must happen first.
//!
//! [`KeyState`] and its parts have no I/O, lock or clock. [`Key`] adds the lock and the clock, and feeds the work queue.

mod loops;
mod operations;
mod state;
#[cfg(test)]
mod tests;
mod writes;

use std::pin::pin;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) use self::loops::Brake;
pub(crate) use self::operations::{Finished, Request};
pub(crate) use self::state::{Ending, KeyState, Predecessor, Started, Step};
pub(crate) use self::writes::{Effect, GeneratedName, UnknownWrite};
use crate::cluster::{KeyEvent, Reader};
use crate::queue::When;

pub(crate) struct Key {
    state: Mutex<KeyState>,
    enqueue: Box<dyn Fn(When) + Send + Sync>,
    /// The timing for events about what it has read.
    when: When,
    write_ended: Notify,
}

impl Key {
    pub(crate) fn new(brake: Brake, when: When, enqueue: impl Fn(When) + Send + Sync + 'static) -> Self {
        Self { state: Mutex::new(KeyState::new(brake)), enqueue: Box::new(enqueue), when, write_ended: Notify::new() }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, KeyState> {
        self.state.lock()
    }

    pub(crate) fn trigger(&self, event: KeyEvent, when: When) {
        let requeue = self.state().on_event(event, when, Instant::now());
        requeue.inspect(|&when| (self.enqueue)(when));
    }

    pub(crate) fn end_write(&self, reconcile: u64) {
        self.state().writes.end(reconcile);
        self.write_ended.notify_waiters();
    }

    /// Waits until no write is in flight whose reconcile's number passes the test.
    pub(crate) async fn wait_for_writes(&self, is_awaited: impl Fn(u64) -> bool) {
        loop {
            let ended = pin!(self.write_ended.notified());
            if !self.state().writes.has_in_flight(&is_awaited) {
                return;
            }
            ended.await;
        }
    }
}

impl Reader for Key {
    fn notify(&self, event: KeyEvent) {
        self.trigger(event, self.when);
    }
}
