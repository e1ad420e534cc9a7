use std::time::Duration;

use tokio::time::Instant;

/// Which ready keys go first. Each priority leaves one turn in eight to those below it, so none starves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// For work that probably changes nothing: the first list, and periodic passes.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Ahead of ordinary changes.
    High,
}

/// When a key should be worked on. Of several wishes for one key, the earliest time and the highest priority win.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct When {
    delay: Duration,
    longest: Duration,
    pub(crate) priority: Priority,
}

impl When {
    /// As soon as a worker is free.
    pub const NOW: Self = Self::after(Duration::ZERO);

    /// After a delay, which later wishes do not prolong.
    pub const fn after(delay: Duration) -> Self {
        Self { delay, longest: delay, priority: Priority::Normal }
    }

    /// Once no more such wishes have come for `quiet`, but at most `longest` after the first.
    pub const fn debounced(quiet: Duration, longest: Duration) -> Self {
        Self { delay: quiet, longest, priority: Priority::Normal }
    }

    /// The same time, at another priority.
    pub const fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// The same, but no sooner than after this delay.
    pub(crate) fn not_before(self, delay: Duration) -> Self {
        Self { delay: self.delay.max(delay), longest: self.longest.max(delay), ..self }
    }

    #[cfg(test)]
    pub(crate) fn delay(self) -> Duration {
        self.delay
    }

    pub(super) fn is_now(self) -> bool {
        self.delay.is_zero() || self.longest.is_zero()
    }
}

/// The time at which a delayed key is due.
#[derive(Clone, Copy)]
pub(super) struct Timer {
    /// Moves later with each debounced wish.
    quiet: Option<Instant>,
    latest: Instant,
}

impl Timer {
    pub(super) fn set(earlier: Option<Self>, when: When, now: Instant) -> Self {
        const FOREVER: Duration = Duration::from_secs(30 * 365 * 86_400);
        let [quiet, latest] = [when.delay, when.longest].map(|delay| now + delay.min(FOREVER));
        Self {
            quiet: Some(quiet).filter(|_| quiet < latest).or(earlier.and_then(|earlier| earlier.quiet)),
            latest: earlier.map_or(latest, |earlier| earlier.latest.min(latest)),
        }
    }

    pub(super) fn due(self) -> Instant {
        self.quiet.map_or(self.latest, |quiet| quiet.min(self.latest))
    }
}
