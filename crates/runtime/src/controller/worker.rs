use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde::de::DeserializeOwned;
use tracing::Instrument;

use super::{Action, BoxError, Reconcile};
use crate::informer::ReadError;
use crate::queue::WorkQueue;
use crate::report::report_panic;
use crate::{Informer, ObjectKey, report};

pub(super) struct Worker<T> {
    pub(super) name: String,
    pub(super) objects: Informer<T>,
    pub(super) reconcile: Reconcile<T>,
    pub(super) timeout: Duration,
}

impl<T: DeserializeOwned + Send + Sync + 'static> Worker<T> {
    pub(super) async fn run(self: Arc<Self>, queue: WorkQueue<ObjectKey>) {
        while let Some(job) = queue.next().await {
            let span = tracing::info_span!("reconcile", controller = self.name, object = %job.key());
            match self.isolated(job.key()).instrument(span).await {
                Ok(action) => {
                    if let Some(delay) = action.again_after {
                        queue.add_after(job.key().clone(), delay);
                    }
                    job.done();
                }
                Err(error) => {
                    let (object, failures) = (job.key(), job.failures().saturating_add(1));
                    tracing::warn!(controller = self.name, %object, failures, "{}; retrying", report(&*error));
                    job.retry();
                }
            }
        }
    }

    async fn isolated(&self, key: &ObjectKey) -> Result<Action, BoxError> {
        match tokio::time::timeout(self.timeout, AssertUnwindSafe(self.reconcile(key)).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => Err(report_panic(&*panic).into()),
            Err(_) => Err(format!("timed out after {:?}", self.timeout).into()),
        }
    }

    async fn reconcile(&self, key: &ObjectKey) -> Result<Action, BoxError> {
        match self.objects.get(key.namespace(), key.name()) {
            Ok(Some(object)) => (self.reconcile)(object.decode()?).await,
            // A trigger may name an object that is gone, or that is some other controller's business.
            Ok(None) | Err(ReadError::OutOfScope { .. }) => Ok(Action::done()),
            Err(error) => Err(error.into()),
        }
    }
}

/// Runs a user's trigger function, so that a panic loses one event and not all the later ones.
pub(super) fn isolate<R>(controller: &str, trigger: impl FnOnce() -> R) -> Option<R> {
    let outcome = catch_unwind(AssertUnwindSafe(trigger));
    outcome.map_err(|panic| tracing::error!(controller, "a trigger {}", report_panic(&*panic))).ok()
}
