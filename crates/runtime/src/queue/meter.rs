//! Counts for a controller's queue. A bare queue has none, since they read the clock for each key.

use std::time::Duration;

use tokio::time::Instant;

use super::state::Slot;

#[derive(Default)]
pub(super) struct Meter {
    /// By slot.
    ready_since: Vec<Instant>,
    pub(super) adds: u64,
    pub(super) delays: u64,
}

/// A queue at one moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    /// The ready keys of each priority, lowest first.
    pub(crate) depths: [usize; 3],
    pub(crate) delayed: usize,
    /// How many times a key has become ready.
    pub(crate) adds: u64,
    /// How many times one has been asked for after a delay.
    pub(crate) delays: u64,
}

impl Meter {
    pub(super) fn ready(&mut self, slot: Slot) {
        let (slot, now) = (slot as usize, Instant::now());
        self.ready_since.resize(self.ready_since.len().max(slot + 1), now);
        self.ready_since[slot] = now;
        self.adds += 1;
    }

    pub(super) fn waited(&self, slot: Slot) -> Duration {
        self.ready_since[slot as usize].elapsed()
    }
}
