use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};

use super::{Informer, ReadError, Resync, Subscription};
use crate::{Object, ObjectKey};

/// The latest state of one object, which is `None` while it does not exist. See [`Informers::latest`](super::Informers::latest).
///
/// As a stream, it gives the state once that is known, and again after each change. States that pass while the reader is
/// busy are skipped.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # async fn example(informers: kube_lookout::Informers) -> anyhow::Result<()> {
/// let mut settings = informers.latest::<ConfigMap>("kube-system", "kube-dns");
/// while let Some(latest) = settings.next().await {
///     match latest {
///         Some(map) => println!("using {:?}", map.decode()?.data),
///         None => println!("using the defaults"),
///     }
/// }
/// # Ok(()) }
/// ```
#[must_use]
pub struct Latest<T> {
    informer: Informer<T>,
    key: ObjectKey,
    events: Subscription<T>,
    /// The outer `None` is before the first.
    given: Option<Option<Object<T>>>,
}

impl<T> Latest<T> {
    pub(super) fn new(informer: Informer<T>, namespace: &str, name: &str) -> Self {
        let events = informer.subscribe().resync(Resync::NEVER);
        Self { informer, key: ObjectKey::new(namespace, name), events, given: None }
    }

    /// The state now.
    pub fn get(&self) -> Result<Option<Object<T>>, ReadError> {
        self.informer.get(self.key.namespace(), self.key.name())
    }

    /// Waits for a state that it has not given yet. Gives `None` once the factory has stopped. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Option<Object<T>>> {
        StreamExt::next(self).await
    }

    /// The informer behind it, for its [`state`](Informer::state) and [`wait_for_sync`](Informer::wait_for_sync).
    pub fn informer(&self) -> &Informer<T> {
        &self.informer
    }

    fn has_given(&self, state: Option<&Object<T>>) -> bool {
        match (&self.given, state) {
            (Some(Some(given)), Some(state)) => given.entry.is_same_state(&state.entry),
            (Some(None), None) => true,
            _ => false,
        }
    }
}

impl<T> Stream for Latest<T> {
    type Item = Option<Object<T>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while ready!(self.events.poll_next_unpin(context)).is_some() {
            if let Ok(state) = self.get()
                && !self.has_given(state.as_ref())
            {
                self.given = Some(state.clone());
                return Poll::Ready(Some(state));
            }
        }
        Poll::Ready(None)
    }
}
