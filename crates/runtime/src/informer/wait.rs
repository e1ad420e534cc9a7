//! Waiting for an object to reach a state.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::{Event, Failure, Informer, ReadError, Resync};
use crate::{Object, ResourceType};

/// Why a wait ended without its condition.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum WaitError {
    /// The time ran out while the informer was working.
    #[error("{0} did not reach the awaited state within {1:?}")]
    TimedOut(ResourceType, Duration),
    /// The time ran out while the informer was failing, so the condition may have been met unseen.
    #[error(transparent)]
    Failed(Failure),
    /// The informer does not watch the object's namespace.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// The factory was stopped.
    #[error("the informer for {0} was stopped")]
    Stopped(ResourceType),
}

impl<T: 'static> Informer<T> {
    /// Gives the first state of any object that meets a condition, now or later.
    ///
    /// It begins to look, and to count the time, when it is called rather than when it is awaited. So on an informer
    /// that has synced, it sees even a passing state of an action that comes in between.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # async fn example(pods: kube_lookout::Informer<k8s_openapi::api::core::v1::Pod>) -> anyhow::Result<()> {
    /// # async fn delete_the_pod() {}
    /// let terminating = pods.wait_until(|pod| pod.name() == "web" && pod.is_deleting(), Duration::from_secs(30));
    /// delete_the_pod().await;
    /// terminating.await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    /// Outside a Tokio runtime, or if `condition` does.
    pub fn wait_until<F: FnMut(&Object<T>) -> bool + Send + 'static>(
        &self,
        mut condition: F,
        timeout: Duration,
    ) -> impl Future<Output = Result<Object<T>, WaitError>> + use<T, F> {
        self.wait_for_event(timeout, move |event| match event {
            Event::Added(object) | Event::Updated { new: object, .. } => condition(&object).then_some(Ok(object)),
            _ => None,
        })
    }

    /// Waits, like [`wait_until`](Self::wait_until), for an object to be absent or to be deleted. A successor of the same
    /// name does not hide the deletion.
    pub fn wait_until_gone(
        &self,
        namespace: &str,
        name: &str,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), WaitError>> + use<T> {
        let (informer, namespace, name) = (self.clone(), namespace.to_owned(), name.to_owned());
        let mut has_existed = false;
        self.wait_for_event(timeout, move |event| {
            let is_it = |object: &Object<T>| object.name() == name && [&namespace, ""].contains(&object.namespace());
            has_existed |= event.objects().any(is_it);
            // Outside the scope, or while the cache is stale, an object that is not in it may well exist.
            let is_absent = || informer.get(&namespace, &name).map(|found| found.is_none()).map_err(WaitError::from);
            let is_gone = match &event {
                Event::Deleted { object, .. } if is_it(object) => is_absent().map(|_| true),
                Event::Synced { .. } | Event::Live if !has_existed && informer.state().failure().is_none() => {
                    is_absent()
                }
                _ => Ok(false),
            };
            is_gone.map(|is_gone| is_gone.then_some(())).transpose()
        })
    }

    fn wait_for_event<R: Send + 'static, F: FnMut(Event<T>) -> Option<Result<R, WaitError>> + Send + 'static>(
        &self,
        timeout: Duration,
        mut outcome: F,
    ) -> impl Future<Output = Result<R, WaitError>> + use<T, R, F> {
        let (informer, resource) = (self.clone(), self.resource().clone());
        let mut events = self.subscribe().resync(Resync::NEVER);
        let search = tokio::time::timeout(timeout, async move {
            loop {
                if let Some(outcome) = outcome(events.next().await?) {
                    return Some(outcome);
                }
            }
        });
        // A task, so that the backlog is read, and no state merged away, while the caller is busy.
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            search.await.unwrap_or_else(|_| {
                let timed_out = WaitError::TimedOut(informer.resource().clone(), timeout);
                Some(Err(informer.state().failure().cloned().map_or(timed_out, WaitError::Failed)))
            })
        }));
        async move {
            match task.await.map_err(|error| error.try_into_panic()) {
                Ok(Some(outcome)) => outcome,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Ok(None) | Err(Err(_)) => Err(WaitError::Stopped(resource)),
            }
        }
    }
}
