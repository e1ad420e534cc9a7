//! How retries are spaced.

use std::time::{Duration, Instant};

use crate::{Backoff, TokenBucket};

/// Chooses how long a key waits after a failure. It runs while its queue is locked, so it must be quick.
///
/// ```
/// # use std::{num::NonZeroU32, time::Duration};
/// use kube_lookout::{Backoff, TokenBucket, queue::Limiter};
///
/// // As in kube-controller-manager: each key backs off, and all together get ten retries a second.
/// let limiter = Backoff::default().at_least(TokenBucket::new(Duration::from_millis(100), NonZeroU32::new(100).unwrap()));
/// ```
pub trait Limiter: Send + 'static {
    /// The wait for a key that has just failed this many times in a row. `now` follows tokio's clock, which a test may pause.
    fn wait(&mut self, failures: u32, now: Instant) -> Duration;

    /// Waits the longer of what this and another limiter say.
    fn at_least(self, other: impl Limiter) -> impl Limiter
    where
        Self: Sized,
    {
        Longer(self, other)
    }
}

impl Limiter for Backoff {
    fn wait(&mut self, failures: u32, _: Instant) -> Duration {
        self.delay(failures)
    }
}

impl Limiter for TokenBucket {
    fn wait(&mut self, _: u32, now: Instant) -> Duration {
        self.take(now.into())
    }
}

struct Longer<A, B>(A, B);

impl<A: Limiter, B: Limiter> Limiter for Longer<A, B> {
    fn wait(&mut self, failures: u32, now: Instant) -> Duration {
        self.0.wait(failures, now).max(self.1.wait(failures, now))
    }
}
