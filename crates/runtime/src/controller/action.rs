use std::time::Duration;

/// What should follow a reconcile that succeeded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Action(pub(super) Next);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    Change,
    After(Duration),
    Forget,
}

impl Action {
    /// Wait for the next change.
    pub fn done() -> Self {
        Self(Next::Change)
    }

    /// Run again after this long, or at the next change if that is sooner.
    pub fn requeue_after(delay: Duration) -> Self {
        Self(Next::After(delay))
    }

    /// Run again after the shortest of some delays. With none, it is [`done`](Self::done).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use kube_lookout::Action;
    /// let (deadline, renewal) = (None, Some(Duration::from_secs(60)));
    /// assert_eq!(Action::soonest([deadline, renewal]), Action::requeue_after(Duration::from_secs(60)));
    /// assert_eq!(Action::soonest([deadline]), Action::done());
    /// ```
    pub fn soonest(delays: impl IntoIterator<Item = Option<Duration>>) -> Self {
        delays.into_iter().flatten().min().map_or(Self::done(), Self::requeue_after)
    }

    /// Release all that is kept for the key: its reads, its operation, and its place in periodic reconciles. A
    /// [keyed](crate::Controller::keyed) controller says this of a key that means nothing any more. The key of an object
    /// is forgotten when the object goes.
    pub fn forget() -> Self {
        Self(Next::Forget)
    }
}

/// When a reconcile that failed should be tried again. A change runs it at once in any case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// When the controller's limiter allows.
    Backoff,
    /// After this long.
    After(Duration),
    /// The error is terminal: trying again cannot help.
    Never,
}

/// How far the cleanup for a finalizer has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cleanup {
    /// The finalizer may be removed.
    Done,
    /// Run again when something that was read changes, and after this long at the latest.
    NotYet(Duration),
}
