//! The events that can requeue a key.

use std::fmt;
use std::sync::Arc;

use crate::cache::{Change, Entry};

#[derive(Clone)]
pub(crate) enum KeyEvent {
    Changed(Transition),
    /// A cache that could not answer may be able to now.
    CacheState,
    /// Anything else, in words for the log and the inspector.
    Other(&'static str),
}

/// What a name in a cache stood for before and after an event. A relist makes one transition of many writes.
#[derive(Clone)]
pub(crate) enum Transition {
    Added(Arc<Entry>),
    /// The UIDs differ only if the first state was in the overlay.
    Updated(Arc<Entry>, Arc<Entry>),
    /// With the last known state. The object may only have left the cache's scope.
    Deleted(Arc<Entry>),
}

impl Transition {
    pub(super) fn between(before: Option<Arc<Entry>>, after: Option<Arc<Entry>>) -> Option<Self> {
        match (before, after) {
            (Some(before), Some(after)) => Some(Self::Updated(before, after)),
            (Some(last), None) => Some(Self::Deleted(last)),
            (None, after) => after.map(Self::Added),
        }
    }

    pub(crate) fn before(&self) -> Option<&Arc<Entry>> {
        match self {
            Self::Updated(before, _) | Self::Deleted(before) => Some(before),
            Self::Added(_) => None,
        }
    }

    pub(crate) fn after(&self) -> Option<&Arc<Entry>> {
        match self {
            Self::Added(after) | Self::Updated(_, after) => Some(after),
            Self::Deleted(_) => None,
        }
    }

    pub(crate) fn latest(&self) -> &Arc<Entry> {
        let (Self::Added(entry) | Self::Updated(_, entry) | Self::Deleted(entry)) = self;
        entry
    }

    /// The last state of an object that is no longer there afterwards.
    pub(crate) fn removed(&self) -> Option<&Arc<Entry>> {
        self.before().filter(|before| self.after().is_none_or(|after| after.uid() != before.uid()))
    }
}

impl From<&Change> for Transition {
    fn from(change: &Change) -> Self {
        match change.clone() {
            Change::Added(entry) => Self::Added(entry),
            Change::Updated { old, new } => Self::Updated(old, new),
            Change::Deleted { last, .. } => Self::Deleted(last),
        }
    }
}

impl fmt::Display for KeyEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transition = match self {
            Self::Changed(transition) => transition,
            Self::CacheState => return f.write_str("a cache that it waited for changed its state"),
            Self::Other(text) => return f.write_str(text),
        };
        let what = match transition {
            Transition::Added(_) => "appeared",
            Transition::Updated(..) => "changed",
            Transition::Deleted(_) => "was deleted",
        };
        write!(f, "{} {} {what}", transition.latest().resource(), transition.latest().key())
    }
}
