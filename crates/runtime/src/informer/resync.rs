use std::ops::Range;
use std::time::Duration;

const SHORTEST: Duration = Duration::from_secs(1);

/// How often a subscriber is told of every object again, from the cache. Each wait is drawn afresh, so that subscribers
/// do not all wake together, and is at least a second.
///
/// A `Duration` converts to that period plus up to a tenth, with zero for never. A range of them gives the bounds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resync(Option<Range<Duration>>);

impl Resync {
    /// The default.
    pub const NEVER: Self = Self(None);

    pub(crate) fn next_wait(&self) -> Option<Duration> {
        let Range { start, end } = self.0.clone()?;
        let jitter = Duration::try_from_secs_f64(end.saturating_sub(start).as_secs_f64() * fastrand::f64());
        Some(start.saturating_add(jitter.unwrap_or_default()).max(SHORTEST))
    }
}

impl From<Duration> for Resync {
    fn from(period: Duration) -> Self {
        Self((!period.is_zero()).then(|| period..period.saturating_add(period / 10)))
    }
}

impl From<Range<Duration>> for Resync {
    fn from(bounds: Range<Duration>) -> Self {
        Self(Some(bounds))
    }
}
