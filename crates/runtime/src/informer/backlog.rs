//! What a subscriber has yet to read. It is bounded by the size of the cache, however slow the subscriber is.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;

use super::Failure;
use crate::ObjectKey;
use crate::cache::Change;
use crate::hash::HashMap;

/// How many notices, beyond one for each cached object, are kept exactly as they came.
const EXACT_NOTICES: usize = 1024;

#[derive(Clone)]
pub(super) enum Notice {
    Change(Change),
    Synced { count: usize },
    Stale(Box<Failure>),
    Live,
}

/// How far a subscriber is behind its informer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lag {
    /// How many events are waiting.
    pub events: usize,
    /// How long it is since none were.
    pub time: Duration,
    /// How many events have been merged into others since it subscribed.
    pub merged: u64,
}

#[derive(Default)]
pub(super) struct Backlog {
    exact: VecDeque<Notice>,
    /// All later than `exact`.
    merged: Merged,
    behind_since: Option<Instant>,
    reader: Option<Waker>,
    closed: bool,
}

impl Backlog {
    pub(super) fn extend(&mut self, notices: impl IntoIterator<Item = Notice>, cached_objects: usize, now: Instant) {
        if self.len() == 0 {
            self.behind_since = Some(now);
        }
        for notice in notices {
            if self.merged.notices.is_empty() && self.exact.len() < cached_objects + EXACT_NOTICES {
                self.exact.push_back(notice);
            } else {
                self.merged.push(notice);
            }
        }
        if self.len() > 0 {
            self.wake();
        }
    }

    pub(super) fn close_if(&mut self, stopped: bool) {
        if stopped {
            self.closed = true;
            self.wake();
        }
    }

    pub(super) fn lag(&self) -> Lag {
        let since = self.behind_since.filter(|_| self.len() > 0);
        Lag {
            events: self.len(),
            time: since.map(|since| since.elapsed()).unwrap_or_default(),
            merged: self.merged.folded,
        }
    }

    fn len(&self) -> usize {
        self.exact.len() + self.merged.notices.len()
    }

    pub(super) fn poll_next(&mut self, context: &Context<'_>) -> Poll<Option<Notice>> {
        let next = self.exact.pop_front().or_else(|| self.merged.pop());
        if next.is_some() || self.closed {
            return Poll::Ready(next);
        }
        self.exact.shrink_to(EXACT_NOTICES);
        self.merged.latest.shrink_to_fit();
        self.reader = Some(context.waker().clone());
        Poll::Pending
    }

    fn wake(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

/// Notices in order, with those about one subject folded into the first.
#[derive(Default)]
struct Merged {
    notices: BTreeMap<u64, Notice>,
    /// The position of the notice that the subject's next one folds into.
    latest: HashMap<Subject, u64>,
    pushed: u64,
    folded: u64,
}

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Object(ObjectKey),
    Sync,
    Health,
}

impl Merged {
    fn push(&mut self, notice: Notice) {
        use Change::{Added, Deleted, Updated};

        let subject = notice.subject();
        let earlier = self.latest.remove(&subject).and_then(|position| self.notices.remove_entry(&position));
        self.pushed += 1;
        self.folded += u64::from(earlier.is_some());
        let (position, folded) = match (earlier, notice) {
            (Some((position, Notice::Change(earlier))), Notice::Change(later)) => match (earlier, later) {
                (Added(_), Deleted { .. }) => return,
                (Added(_), Updated { new, .. }) => (position, Notice::Change(Added(new))),
                (Updated { old, .. }, Updated { new, .. }) => (position, Notice::Change(Updated { old, new })),
                (_, later) => (position, Notice::Change(later)),
            },
            // Stale and Live alternate, so two in a row cancel out.
            (Some(_), _) => return,
            (None, notice) => (self.pushed, notice),
        };
        // Whatever follows a deletion is another object.
        if !matches!(folded, Notice::Change(Deleted { .. })) {
            self.latest.insert(subject, position);
        }
        self.notices.insert(position, folded);
    }

    fn pop(&mut self) -> Option<Notice> {
        let (position, notice) = self.notices.pop_first()?;
        let subject = notice.subject();
        if self.latest.get(&subject) == Some(&position) {
            self.latest.remove(&subject);
        }
        Some(notice)
    }
}

impl Notice {
    fn subject(&self) -> Subject {
        match self {
            Self::Change(change) => Subject::Object(change.latest().key()),
            Self::Synced { .. } => Subject::Sync,
            Self::Stale(_) | Self::Live => Subject::Health,
        }
    }
}
