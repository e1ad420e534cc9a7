use std::any::TypeId;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::reconcile::Stage;
use super::{Context, Reconcile};
use crate::cluster::{KeyEvent, Reader};
use crate::hash::stable_hash;
use crate::key::{Finished, Request};

impl<T, S> Context<T, S> {
    /// Runs something long, such as a backup, outside the workers and their time-out. It gives `None` while that runs,
    /// and triggers the key when it ends. A reconcile should then return, and make the same call next time.
    ///
    /// A key runs one operation at a time. `id` says what it is for, such as a generation. One that a reconcile asks for first
    /// cancels another that is running; one that it asks for later waits its turn. Deleting the object cancels it too,
    /// and so does giving up the Lease. The cleanup of a finalizer waits for the writes of a cancelled operation. A dry run
    /// starts none.
    ///
    /// It begins when the reconcile has ended. A result is kept for as long as reconciles ask for it, and spares the objects
    /// that the operation named from a [prune](Self::prune). An error is given once, and the next call starts again; the key's
    /// back-off keeps growing meanwhile.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
    /// # use kube_lookout::{Action, Context};
    /// # async fn back_up(claim: Arc<Claim>) -> anyhow::Result<String> { Ok(String::new()) }
    /// async fn reconcile(claim: Arc<Claim>, cx: Context<Claim>) -> anyhow::Result<Action> {
    ///     if let Some(location) = cx.operation("backup", || back_up(claim))? {
    ///         println!("it is at {location}");
    ///     }
    ///     Ok(Action::done())
    /// }
    /// ```
    ///
    /// # Panics
    /// If the operation did.
    pub fn operation<R, E, F>(&self, id: impl Hash, start: impl FnOnce() -> F) -> Result<Option<Arc<R>>, E>
    where
        F: Future<Output = Result<R, E>> + Send + 'static,
        R: Send + Sync + 'static,
        E: Send + 'static,
    {
        let reconcile = &self.reconcile;
        let id = stable_hash((id, TypeId::of::<(R, E)>()));
        let latest = reconcile.retained.lock().latest;
        let request = reconcile.key().state().operations.request(id, latest);
        match request {
            Request::Finished(Finished::Done(done)) => {
                let (result, named): &(Arc<R>, Vec<u64>) = done.downcast_ref().expect("the id includes the type");
                named.iter().for_each(|&id| reconcile.calls.lock().name(id));
                return Ok(Some(result.clone()));
            }
            Request::Finished(Finished::Failed(error)) => {
                return Err(*error.downcast().expect("the id includes the type"));
            }
            Request::Finished(Finished::Panicked(panic)) => resume_unwind(panic),
            Request::Pending => {}
            Request::Start if reconcile.is_dry_run() => tracing::info!("dry run: would start an operation"),
            // It may count on that apply, so the next reconcile starts it.
            Request::Start if reconcile.resend_overridden_applies() => reconcile.key().state().operations.withdraw(),
            Request::Start => {
                let calls = reconcile.calls.clone();
                // A panic in `start` must end the operation too, or the key would wait for it for ever.
                let work = std::panic::catch_unwind(AssertUnwindSafe(start));
                reconcile.launch(id, latest, async move {
                    match async { AssertUnwindSafe(work?).catch_unwind().await }.await {
                        Ok(Ok(result)) => {
                            let named = Vec::from_iter(calls.lock().named_later.iter().copied());
                            Finished::Done(Arc::new((Arc::new(result), named)))
                        }
                        Ok(Err(error)) => Finished::Failed(Box::new(error)),
                        Err(panic) => Finished::Panicked(panic),
                    }
                });
            }
        }
        reconcile.calls.lock().awaits_operation = true;
        Ok(None)
    }
}

impl Reconcile {
    fn launch(&self, id: u64, started_in: u64, work: impl Future<Output = Finished> + Send + 'static) {
        let (key, term) = (self.key().clone(), self.lease.term.clone());
        let earlier = self.retained.lock().operation.take();
        let ended = {
            let mut calls = self.calls.lock();
            (calls.stage != Stage::Detached).then(|| calls.ended.get_or_insert_default().clone())
        };
        let run = async move {
            if let Some(earlier) = earlier {
                earlier.abort();
                _ = earlier.await;
            }
            // Its calls must not be taken for those of the reconcile.
            if let Some(ended) = ended {
                ended.cancelled().await;
            }
            key.wait_for_writes(|number| number < started_in).await;
            // A shard would otherwise wait for it, however long it is.
            let finished = tokio::select! {
                biased;
                () = term.closed() => None,
                finished = term.while_sure(work) => finished,
            };
            if finished.is_some_and(|finished| key.state().operations.finish(id, started_in, finished)) {
                key.notify(KeyEvent::Other("its operation ended"));
            }
        };
        self.retained.lock().operation = Some(AbortOnDropHandle::new(tokio::spawn(run.in_current_span())));
    }
}
