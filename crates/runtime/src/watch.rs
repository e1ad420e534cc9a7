//! Tokio's watch channel, with receivers woken in the order in which they began to wait.
//!
//! Tokio wakes them in a random order that cannot be seeded, and a simulation could not be replayed.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::sync::watch::error::RecvError;
use tokio::sync::watch::{self, Ref};

#[derive(Debug, Clone, Default)]
pub(crate) struct Sender<T> {
    value: watch::Sender<T>,
    /// Dropped after `value`, so that the receivers find the channel closed.
    waiters: Waiters,
}

#[derive(Clone)]
pub(crate) struct Receiver<T> {
    value: watch::Receiver<T>,
    changed: Arc<Notify>,
}

#[derive(Debug, Clone, Default)]
struct Waiters(Arc<Notify>);

impl Drop for Waiters {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

impl<T> Sender<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: watch::Sender::new(value), waiters: Waiters::default() }
    }

    pub(crate) fn borrow(&self) -> Ref<'_, T> {
        self.value.borrow()
    }

    pub(crate) fn subscribe(&self) -> Receiver<T> {
        Receiver { value: self.value.subscribe(), changed: self.waiters.0.clone() }
    }

    pub(crate) fn send_replace(&self, value: T) {
        self.send_modify(|old| *old = value);
    }

    pub(crate) fn send_modify(&self, modify: impl FnOnce(&mut T)) {
        self.value.send_modify(modify);
        self.waiters.0.notify_waiters();
    }

    pub(crate) fn send_if_modified(&self, modify: impl FnOnce(&mut T) -> bool) -> bool {
        let is_modified = self.value.send_if_modified(modify);
        if is_modified {
            self.waiters.0.notify_waiters();
        }
        is_modified
    }
}

impl<T> Receiver<T> {
    pub(crate) fn borrow_and_update(&mut self) -> Ref<'_, T> {
        self.value.borrow_and_update()
    }

    pub(crate) fn mark_changed(&mut self) {
        self.value.mark_changed();
    }

    /// Fails once every sender has gone and the last value has been seen.
    pub(crate) async fn changed(&mut self) -> Result<(), RecvError> {
        loop {
            let notified = self.changed.notified();
            let openness = self.value.has_changed();
            if self.value.borrow_and_update().has_changed() {
                return Ok(());
            }
            openness?;
            notified.await;
        }
    }

    pub(crate) async fn wait_for(&mut self, mut is_wanted: impl FnMut(&T) -> bool) -> Result<T, RecvError>
    where
        T: Clone,
    {
        loop {
            if let Some(value) = Some(&*self.value.borrow_and_update()).filter(|value| is_wanted(value)) {
                return Ok(value.clone());
            }
            self.changed().await?;
        }
    }
}
