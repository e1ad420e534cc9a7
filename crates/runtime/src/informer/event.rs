use std::fmt;

use super::Failure;
use super::backlog::Notice;
use crate::Object;
use crate::cache::Change;

/// What a subscriber is told.
#[non_exhaustive]
pub enum Event<T> {
    /// An object that the subscriber has not seen: new, newly in scope, or already there when it subscribed.
    Added(Object<T>),
    /// A new state of an object. Both have the same UID.
    Updated {
        /// The state that the subscriber was last told of.
        old: Object<T>,
        /// The state now.
        new: Object<T>,
    },
    /// An object that was deleted, or has left the scope.
    #[non_exhaustive]
    Deleted {
        /// Its last known state.
        object: Object<T>,
        /// No watch saw it go, so it may have changed unseen before it did.
        final_state_unknown: bool,
    },
    /// The state that the subscriber already has, told again because its [`Resync`](super::Resync) period has passed.
    Resynced(Object<T>),
    /// The subscriber has now been told of every object. This comes once.
    Synced {
        /// How many there are.
        count: usize,
    },
    /// Changes may be missing from now on. This comes only after `Synced`.
    Stale(Failure),
    /// Changes are arriving again, including those that were missed.
    Live,
}

impl<T> Event<T> {
    pub(super) fn new(notice: Notice) -> Self {
        match notice {
            Notice::Change(Change::Added(entry)) => Self::Added(Object::new(entry)),
            Notice::Change(Change::Updated { old, new }) if old.is_same_state(&new) => Self::Resynced(Object::new(new)),
            Notice::Change(Change::Updated { old, new }) => {
                Self::Updated { old: Object::new(old), new: Object::new(new) }
            }
            Notice::Change(Change::Deleted { last, final_state_unknown }) => {
                Self::Deleted { object: Object::new(last), final_state_unknown }
            }
            Notice::Synced { count } => Self::Synced { count },
            Notice::Stale(failure) => Self::Stale(*failure),
            Notice::Live => Self::Live,
        }
    }

    /// The states that the event is about, oldest first: two for an update, none for news of the informer itself.
    pub fn objects(&self) -> impl DoubleEndedIterator<Item = &Object<T>> {
        let (old, latest) = match self {
            Self::Added(object) | Self::Resynced(object) | Self::Deleted { object, .. } => (None, Some(object)),
            Self::Updated { old, new } => (Some(old), Some(new)),
            Self::Synced { .. } | Self::Stale(_) | Self::Live => (None, None),
        };
        old.into_iter().chain(latest)
    }
}

impl<T> fmt::Debug for Event<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added(object) => write!(f, "Added({object:?})"),
            Self::Updated { old, new } => write!(f, "Updated({old:?} to {})", new.resource_version()),
            Self::Deleted { object, final_state_unknown } => {
                write!(f, "Deleted({object:?}, final_state_unknown: {final_state_unknown})")
            }
            Self::Resynced(object) => write!(f, "Resynced({object:?})"),
            Self::Synced { count } => write!(f, "Synced({count})"),
            Self::Stale(failure) => write!(f, "Stale({failure})"),
            Self::Live => f.write_str("Live"),
        }
    }
}
