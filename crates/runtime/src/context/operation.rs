use std::any::{Any, TypeId};
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Context;
use crate::cache::stable_hash;
use crate::cluster::Waking;

pub(super) struct Operation {
    id: u64,
    /// The last pass to ask for it.
    pass: u64,
    ending: Arc<Mutex<Option<Ending>>>,
    task: AbortOnDropHandle<()>,
}

enum Ending {
    Done(Arc<dyn Any + Send + Sync>),
    Failed(Box<dyn Any + Send>),
    Panicked(Box<dyn Any + Send>),
}

impl<T, S> Context<T, S> {
    /// Runs something long, such as a backup, outside the workers and their time-out. It gives `None` while that runs,
    /// and wakes the key when it ends. A pass should then return, and make the same call next time.
    ///
    /// A key runs one operation at a time. `id` says what it is for, such as a generation. One that a pass asks for first
    /// cancels another that is running; one that it asks for later waits its turn. Deleting the object cancels it too,
    /// and so does giving up the Lease.
    ///
    /// A result is kept for as long as passes ask for it. An error is given once, and the next call starts again; the key's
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
        let (id, memory) = (stable_hash((id, TypeId::of::<(R, E)>())), &self.pass.memory);
        let mut remembered = memory.lock();
        let pass = remembered.passes;
        let ending =
            remembered.operation.as_ref().filter(|running| running.id == id).and_then(|same| same.ending.lock().take());
        remembered.operation.take_if(|_| ending.is_some());
        match ending {
            Some(Ending::Done(result)) => _ = remembered.results.insert(id, (result, pass)),
            Some(Ending::Failed(error)) => return Err(*error.downcast().expect("the id includes the type")),
            Some(Ending::Panicked(panic)) => resume_unwind(panic),
            None => {}
        }
        if let Some((result, used)) = remembered.results.get_mut(&id) {
            *used = pass;
            return Ok(result.clone().downcast().ok());
        }
        self.pass.awaits_operation.store(true, Ordering::Relaxed);
        match &mut remembered.operation {
            Some(running) if running.id == id || running.pass == pass => running.pass = pass,
            other => {
                let earlier = other.take();
                // `start` may use this very context.
                drop(remembered);
                let launched = self.launch(id, pass, start(), earlier);
                memory.lock().operation = Some(launched);
            }
        }
        Ok(None)
    }

    fn launch<R: Send + Sync + 'static, E: Send + 'static>(
        &self,
        id: u64,
        pass: u64,
        work: impl Future<Output = Result<R, E>> + Send + 'static,
        earlier: Option<Box<Operation>>,
    ) -> Box<Operation> {
        let (ending, waker) = (Arc::new(Mutex::new(None)), self.pass.memory.waker.clone());
        let (shared, tenure) = (ending.clone(), self.pass.tenure.clone());
        let run = async move {
            if let Some(earlier) = earlier {
                earlier.cancel().await;
            }
            // A shard would otherwise wait for it, however long it is.
            let outcome = tokio::select! {
                biased;
                () = tenure.closed() => return,
                outcome = tenure.while_sure(AssertUnwindSafe(work).catch_unwind()) => outcome,
            };
            let Some(outcome) = outcome else { return };
            *shared.lock() = Some(match outcome {
                Ok(Ok(result)) => Ending::Done(Arc::new(result)),
                Ok(Err(error)) => Ending::Failed(Box::new(error)),
                Err(panic) => Ending::Panicked(panic),
            });
            waker.wake(Waking::outside("its operation ended"));
        };
        Box::new(Operation { id, pass, ending, task: AbortOnDropHandle::new(tokio::spawn(run.in_current_span())) })
    }
}

impl Operation {
    pub(super) async fn cancel(self) {
        self.task.abort();
        _ = self.task.await;
    }

    /// One that is still running is left to finish.
    pub(super) fn is_abandoned(&self, latest_pass: u64) -> bool {
        self.pass != latest_pass && self.ending.lock().is_some()
    }
}
