use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep};

use super::backlog::Backlog;
use super::{Event, Informer, Lag, Resync};
use crate::hash::HashSet;
use crate::{Object, ObjectKey};

/// A stream of an informer's events: first the objects that exist, then every change, with no gap between the two.
/// Dropping it unsubscribes. For callbacks instead, see [`handle`](Self::handle).
///
/// The cache changes before its subscribers are told, so a read may show a later state than the event in hand.
///
/// A slow subscriber delays no one else. It gets every state while its backlog is within the number of cached objects
/// plus 1,024. Beyond that, its changes are merged for each object, and it still ends with the right state.
#[must_use = "events pile up until they are read"]
pub struct Subscription<T> {
    informer: Informer<T>,
    pub(super) backlog: Arc<Mutex<Backlog>>,
    filters: Vec<Filter<T>>,
    resync: Resync,
    next_resync: Option<Pin<Box<Sleep>>>,
    has_started: bool,
    has_synced: bool,
}

struct Filter<T> {
    passes: Predicate<T>,
    /// Remembered, because the last state of a deleted object may not be one that the subscriber was told of.
    admitted: HashSet<ObjectKey>,
}

type Predicate<T> = Box<dyn Fn(&Object<T>) -> bool + Send + Sync>;

impl<T> Subscription<T> {
    pub(super) fn new(informer: Informer<T>, resync: Resync) -> Self {
        let backlog = informer.shared().subscribe();
        Self {
            informer,
            backlog,
            filters: Vec::new(),
            resync,
            next_resync: None,
            has_started: false,
            has_synced: false,
        }
    }

    /// Tells only of objects that pass a test. One that begins to pass is added, and one that ceases to is deleted.
    ///
    /// Call it before reading any event. The test runs as events are read, so it delays no one else.
    pub fn matching(mut self, passes: impl Fn(&Object<T>) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Filter { passes: Box::new(passes), admitted: HashSet::default() });
        self
    }

    /// Sends [`Event::Resynced`] for every object now and then, in place of the factory's default.
    pub fn resync(self, period: impl Into<Resync>) -> Self {
        let mut this = Self { resync: period.into(), ..self };
        if this.has_synced {
            this.schedule_resync();
        }
        this
    }

    /// Waits for the next event, starting the informer if need be. Gives `None` once the factory has stopped.
    ///
    /// It is safe to cancel: no event is lost.
    pub async fn next(&mut self) -> Option<Event<T>> {
        StreamExt::next(self).await
    }

    /// Whether it has read [`Event::Synced`].
    pub fn has_synced(&self) -> bool {
        self.has_synced
    }

    /// How far behind it is, before any filter.
    pub fn lag(&self) -> Lag {
        self.backlog.lock().lag()
    }

    fn schedule_resync(&mut self) {
        self.next_resync = self.resync.next_wait().map(|wait| Box::pin(sleep(wait)));
    }

    fn poll_unfiltered(&mut self, context: &mut Context<'_>) -> Poll<Option<Event<T>>> {
        // Without this, a long backlog would keep other tasks off the thread.
        let turn = ready!(tokio::task::coop::poll_proceed(context));
        while self.next_resync.as_mut().is_some_and(|timer| timer.as_mut().poll(context).is_ready()) {
            self.informer.shared().resync(&self.backlog);
            self.schedule_resync();
        }
        let event = ready!(self.backlog.lock().poll_next(context)).map(Event::new);
        turn.made_progress();
        if let Some(Event::Synced { .. }) = event {
            self.has_synced = true;
            self.schedule_resync();
        }
        Poll::Ready(event)
    }
}

impl<T> Stream for Subscription<T> {
    type Item = Event<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event<T>>> {
        if !std::mem::replace(&mut self.has_started, true) {
            self.informer.start();
        }
        while let Some(event) = ready!(self.poll_unfiltered(context)) {
            if let Some(event) = self.filters.iter_mut().try_fold(event, |event, filter| filter.apply(event)) {
                return Poll::Ready(Some(event));
            }
        }
        Poll::Ready(None)
    }
}

impl<T> Filter<T> {
    fn apply(&mut self, event: Event<T>) -> Option<Event<T>> {
        let (first, latest) = match &event {
            Event::Added(object) | Event::Resynced(object) => (object, object),
            Event::Updated { old, new } => (old, new),
            Event::Deleted { object, .. } => return self.admitted.remove(&object.key()).then_some(event),
            Event::Synced { .. } => return Some(Event::Synced { count: self.admitted.len() }),
            Event::Stale(_) | Event::Live => return Some(event),
        };
        if (self.passes)(latest) {
            Some(if self.admitted.insert(latest.key()) { Event::Added(latest.clone()) } else { event })
        } else {
            let has_left = self.admitted.remove(&latest.key());
            has_left.then(|| Event::Deleted { object: first.clone(), final_state_unknown: false })
        }
    }
}
