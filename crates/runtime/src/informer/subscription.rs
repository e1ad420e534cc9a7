use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};
use parking_lot::Mutex;

use super::backlog::{Backlog, Notice};
use super::{Failure, Informer};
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
    Deleted {
        /// Its last known state.
        object: Object<T>,
        /// The deletion was found by listing again, so the object may have changed unseen before it went.
        final_state_unknown: bool,
    },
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

/// A stream of an informer's events: first the objects that exist, then every change, with no gap between the two.
///
/// The cache changes before its subscribers are told, so a read may show a later state than the event in hand.
///
/// A slow subscriber delays no one else. It gets every state while its backlog is within the number of cached objects
/// plus 1,024. Beyond that, its changes are merged for each object, and it still ends with the right state.
pub struct Subscription<T> {
    informer: Informer<T>,
    backlog: Arc<Mutex<Backlog>>,
    has_started: bool,
}

impl<T> Subscription<T> {
    pub(super) fn new(informer: Informer<T>) -> Self {
        Self { backlog: informer.shared().subscribe(), informer, has_started: false }
    }

    /// Waits for the next event, starting the informer if need be. Gives `None` once the factory has stopped.
    ///
    /// It is safe to cancel: no event is lost.
    pub async fn next(&mut self) -> Option<Event<T>> {
        StreamExt::next(self).await
    }

    /// How many events are waiting.
    pub fn backlog(&self) -> usize {
        self.backlog.lock().len()
    }
}

impl<T> Stream for Subscription<T> {
    type Item = Event<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event<T>>> {
        if !std::mem::replace(&mut self.has_started, true) {
            self.informer.start();
        }
        // Without this, a long backlog would keep other tasks off the thread.
        let turn = ready!(tokio::task::coop::poll_proceed(context));
        let notice = ready!(self.backlog.lock().poll_next(context));
        turn.made_progress();
        Poll::Ready(notice.map(Event::new))
    }
}

impl<T> Event<T> {
    fn new(notice: Notice) -> Self {
        match notice {
            Notice::Change(Change::Added(entry)) => Self::Added(Object::new(entry)),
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
            Self::Added(object) | Self::Deleted { object, .. } => (None, Some(object)),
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
            Self::Synced { count } => write!(f, "Synced({count})"),
            Self::Stale(failure) => write!(f, "Stale({failure})"),
            Self::Live => f.write_str("Live"),
        }
    }
}
