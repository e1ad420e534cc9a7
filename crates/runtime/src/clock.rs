//! The time of day. A simulation replaces it for its own thread.

use std::cell::Cell;

use jiff::Timestamp;
use tokio::time::Instant;

thread_local! {
    /// The time of day at one instant of tokio's clock.
    static ORIGIN: Cell<Option<(Timestamp, Instant)>> = const { Cell::new(None) };
}

/// The system's time of day, or in a simulation the simulated one. In a reconciler, this is
/// [`cx.now()`](crate::Context::now).
pub fn now() -> Timestamp {
    ORIGIN.get().map_or_else(Timestamp::now, |(time, instant)| time + instant.elapsed())
}

/// Makes [`now`] follow tokio's clock on this thread, beginning at `time`. It is for the test kit.
#[doc(hidden)]
pub fn simulate(time: Timestamp) {
    ORIGIN.set(Some((time, Instant::now())));
}

pub(crate) fn is_simulated() -> bool {
    ORIGIN.get().is_some()
}
