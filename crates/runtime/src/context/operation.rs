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
    /// A key has one operation. `id` says what it is for, such as a generation: another `id` cancels it and starts anew,
    /// and so does the end of the key. Its result is kept for as long as passes ask for it. An error is given once, and the
    /// next call starts again; the key's back-off keeps growing meanwhile.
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
        let earlier = memory.lock().operation.take();
        let mut operation = match earlier {
            Some(same) if same.id == id => same,
            other => self.launch(id, start(), other),
        };
        let ending = operation.ending.lock().take_if(|ending| !matches!(ending, Ending::Done(_)));
        match ending {
            Some(Ending::Failed(error)) => return Err(*error.downcast().expect("the id includes the type")),
            Some(Ending::Panicked(panic)) => resume_unwind(panic),
            _ => {}
        }
        let result = match &*operation.ending.lock() {
            Some(Ending::Done(result)) => result.clone().downcast().ok(),
            _ => None,
        };
        self.pass.is_waiting.store(result.is_none(), Ordering::Relaxed);
        let mut memory = memory.lock();
        operation.pass = memory.passes;
        memory.operation = Some(operation);
        Ok(result)
    }

    fn launch<R: Send + Sync + 'static, E: Send + 'static>(
        &self,
        id: u64,
        work: impl Future<Output = Result<R, E>> + Send + 'static,
        earlier: Option<Box<Operation>>,
    ) -> Box<Operation> {
        let (ending, waker) = (Arc::new(Mutex::new(None)), self.pass.memory.waker.clone());
        let shared = ending.clone();
        let run = async move {
            if let Some(earlier) = earlier {
                earlier.task.abort();
                _ = earlier.task.await;
            }
            let outcome = AssertUnwindSafe(work).catch_unwind().await;
            *shared.lock() = Some(match outcome {
                Ok(Ok(result)) => Ending::Done(Arc::new(result)),
                Ok(Err(error)) => Ending::Failed(Box::new(error)),
                Err(panic) => Ending::Panicked(panic),
            });
            waker.wake(Waking::Outside);
        };
        Box::new(Operation { id, pass: 0, ending, task: AbortOnDropHandle::new(tokio::spawn(run.in_current_span())) })
    }
}

impl Operation {
    /// One that is still running is left to finish.
    pub(super) fn is_abandoned(&self, latest_pass: u64) -> bool {
        self.pass != latest_pass && self.ending.lock().is_some()
    }
}
