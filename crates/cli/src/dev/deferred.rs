//! Steps of the start that an admission webhook may refuse.
//!
//! After a restart, the server of a webhook is not running, and cannot be started or removed until the cluster is up.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Deferred<'a>(Vec<LocalBoxFuture<'a, ()>>);

impl<'a> Deferred<'a> {
    /// Gives `None` if admission refuses the step, which [`retry`](Self::retry) then repeats.
    pub(super) async fn attempt<T>(
        &mut self,
        step: impl AsyncFn() -> anyhow::Result<T> + 'a,
    ) -> anyhow::Result<Option<T>> {
        let mut cause = match step().await {
            Ok(result) => return Ok(Some(result)),
            Err(error) if is_from_admission(&error) => kube_lookout::report(&*error),
            Err(error) => return Err(error),
        };
        tracing::warn!("{cause}; going on without that, and retrying it");
        let retry = async move {
            loop {
                tokio::time::sleep(RETRY_INTERVAL).await;
                match step().await.map_err(|error| kube_lookout::report(&*error)) {
                    // The result may be a server, which runs until it is dropped.
                    Ok(_result) => {
                        tracing::warn!("the step has now succeeded that failed with: {cause}");
                        pending::<()>().await;
                    }
                    Err(latest) if latest == cause => {}
                    Err(latest) => {
                        tracing::warn!("{latest}; still retrying that");
                        cause = latest;
                    }
                }
            }
        };
        self.0.push(retry.boxed_local());
        Ok(None)
    }

    pub(super) async fn retry(self) -> Infallible {
        join_all(self.0).await;
        pending().await
    }
}

/// The server gives such a refusal no reason of its own.
fn is_from_admission(error: &anyhow::Error) -> bool {
    let text = kube_lookout::report(&**error);
    ["failed calling webhook", "admission webhook", "ValidatingAdmissionPolicy"].iter().any(|it| text.contains(it))
}
