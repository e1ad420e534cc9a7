use std::num::NonZeroU32;
use std::time::Duration;

use tokio::time::Instant;

/// Allows a burst, and then a steady rate.
#[derive(Debug, Clone)]
pub struct TokenBucket {
    interval: Duration,
    burst: NonZeroU32,
    /// The tokens that were missing at a time, as the time that it takes to earn them.
    debt: Option<(Instant, Duration)>,
}

impl TokenBucket {
    /// Holds up to `burst` tokens, and earns one each `interval`. It begins full.
    pub const fn new(interval: Duration, burst: NonZeroU32) -> Self {
        Self { interval, burst, debt: None }
    }

    /// Takes a token, and gives how long it is until that may be used.
    pub(crate) fn take(&mut self, now: Instant) -> Duration {
        let debt = self.debt.map_or(Duration::ZERO, |(then, debt)| debt.saturating_sub(now - then));
        let debt = debt.saturating_add(self.interval);
        self.debt = Some((now, debt));
        debt.saturating_sub(self.interval.saturating_mul(self.burst.get()))
    }

    /// Takes a token only if one can be used now.
    pub(crate) fn try_take(&mut self, now: Instant) -> bool {
        let before = self.debt;
        let is_free = self.take(now).is_zero();
        if !is_free {
            self.debt = before;
        }
        is_free
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_idle_time_saves_up_no_more_than_a_burst() {
        let mut bucket = TokenBucket::new(Duration::from_millis(100), NonZeroU32::new(3).unwrap());
        for pause in [0, 60] {
            let now = Instant::now() + Duration::from_secs(pause);
            assert_eq!([(); 5].map(|()| bucket.take(now).as_millis()), [0, 0, 0, 100, 200]);
        }
    }
}
