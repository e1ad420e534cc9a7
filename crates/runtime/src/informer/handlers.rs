//! A subscription, as callbacks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::backlog::Backlog;
use super::{Event, Lag, Subscription};
use crate::Object;
use crate::report::report_panic;

/// What to call for each event of a subscription.
///
/// They are called one at a time, on a task of their own, and must not block. A panic is logged, and loses one event.
///
/// ```
/// # use kube_lookout::informer::Handlers;
/// # async fn example(pods: kube_lookout::Informer<k8s_openapi::api::core::v1::Pod>) {
/// let registration = pods.subscribe().handle(
///     Handlers::default()
///         .on_add(|pod| println!("{} is here", pod.key()))
///         .on_delete(|pod, _final_state_unknown| println!("{} has gone", pod.key())),
/// );
/// registration.synced().await;
/// # }
/// ```
#[must_use]
pub struct Handlers<T> {
    add: Box<dyn FnMut(Object<T>) + Send>,
    update: Box<Handler<T, Object<T>>>,
    delete: Box<Handler<T, bool>>,
}

type Handler<T, Second> = dyn FnMut(Object<T>, Second) + Send;

/// Keeps [`Handlers`] subscribed. Dropping it removes them, though a call that is under way may finish.
#[must_use = "dropping it removes the handlers"]
pub struct Registration {
    synced: watch::Receiver<bool>,
    backlog: Weak<Mutex<Backlog>>,
    _task: AbortOnDropHandle<()>,
}

impl<T> Default for Handlers<T> {
    fn default() -> Self {
        Self { add: Box::new(|_| ()), update: Box::new(|_, _| ()), delete: Box::new(|_, _| ()) }
    }
}

impl<T> Handlers<T> {
    /// For [`Event::Added`].
    pub fn on_add(self, handler: impl FnMut(Object<T>) + Send + 'static) -> Self {
        Self { add: Box::new(handler), ..self }
    }

    /// For [`Event::Updated`], with the old state and the new. For [`Event::Resynced`], the two are the same.
    pub fn on_update(self, handler: impl FnMut(Object<T>, Object<T>) + Send + 'static) -> Self {
        Self { update: Box::new(handler), ..self }
    }

    /// For [`Event::Deleted`], with the last known state and whether the final one is unknown.
    pub fn on_delete(self, handler: impl FnMut(Object<T>, bool) + Send + 'static) -> Self {
        Self { delete: Box::new(handler), ..self }
    }

    fn call(&mut self, event: Event<T>) {
        match event {
            Event::Added(object) => (self.add)(object),
            Event::Updated { old, new } => (self.update)(old, new),
            Event::Resynced(object) => (self.update)(object.clone(), object),
            Event::Deleted { object, final_state_unknown } => (self.delete)(object, final_state_unknown),
            Event::Synced { .. } | Event::Stale(_) | Event::Live => {}
        }
    }
}

impl<T: 'static> Subscription<T> {
    /// Passes its events to callbacks.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn handle(mut self, mut handlers: Handlers<T>) -> Registration {
        let ((announce, synced), backlog) = (watch::channel(self.has_synced()), Arc::downgrade(&self.backlog));
        let task = tokio::spawn(async move {
            // An abort takes effect only when the task yields, which it may not do for a long backlog.
            while let Some(event) = self.next().await.filter(|_| !announce.is_closed()) {
                if let Event::Synced { .. } = event {
                    announce.send_replace(true);
                }
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| handlers.call(event))) {
                    tracing::error!("an event handler {}", report_panic(&*panic));
                }
            }
        });
        Registration { synced, backlog, _task: AbortOnDropHandle::new(task) }
    }
}

impl Registration {
    /// Whether the handlers have been called for every object that existed at first.
    pub fn has_synced(&self) -> bool {
        *self.synced.borrow()
    }

    /// Waits until they [have](Self::has_synced). Gives false if the informer stops first.
    pub async fn synced(&self) -> bool {
        self.synced.clone().wait_for(|synced| *synced).await.is_ok()
    }

    /// How far behind they are.
    pub fn lag(&self) -> Lag {
        self.backlog.upgrade().map(|backlog| backlog.lock().lag()).unwrap_or_default()
    }
}
