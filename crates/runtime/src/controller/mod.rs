//! Runs a reconcile function for each object that needs it.

mod worker;

use std::error::Error;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, try_join_all};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use self::worker::Worker;
use crate::informer::SyncError;
use crate::queue::WorkQueue;
use crate::{Backoff, Informer, Object, ObjectKey};

type BoxError = Box<dyn Error + Send + Sync>;
type Reconcile<T> = Box<dyn Fn(Arc<T>) -> BoxFuture<'static, Result<Action, BoxError>> + Send + Sync>;

/// What should follow a reconcile that succeeded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Action {
    again_after: Option<Duration>,
}

impl Action {
    /// Wait for the next change.
    pub fn done() -> Self {
        Self { again_after: None }
    }

    /// Run again after this long, or at the next change if that is sooner.
    pub fn requeue_after(delay: Duration) -> Self {
        Self { again_after: Some(delay) }
    }
}

/// Calls a function with the current state of each object: at the start, when it changes, and when a trigger names it.
///
/// No object is reconciled twice at once. An error, panic or time-out fails that object alone, and it is retried with
/// back-off. A deleted object is not reconciled.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # use kube_lookout::{Action, Controller, Informers, Scope};
/// async fn reconcile(set: Arc<ReplicaSet>) -> anyhow::Result<Action> {
///     println!("{:?} or one of its pods has changed", set.metadata.name);
///     Ok(Action::done())
/// }
///
/// # async fn example(informers: Informers) -> anyhow::Result<()> {
/// let sets = informers.get::<ReplicaSet>(Scope::all_namespaces());
/// let pods = informers.get::<Pod>(Scope::all_namespaces());
/// let stop = async { _ = tokio::signal::ctrl_c().await };
/// Controller::new("reporter", &sets, reconcile).owns(&pods).run(stop).await?;
/// # Ok(()) }
/// ```
#[must_use = "a controller does nothing until it is run"]
pub struct Controller<T> {
    worker: Worker<T>,
    caches: Vec<Informer<()>>,
    triggers: Vec<BoxStream<'static, ObjectKey>>,
    workers: NonZeroUsize,
    backoff: Backoff,
    sync_timeout: Duration,
}

impl<T: DeserializeOwned + Send + Sync + 'static> Controller<T> {
    /// Reconciles the objects of an informer. The name appears in logs.
    pub fn new<F, E>(name: &str, objects: &Informer<T>, reconcile: impl Fn(Arc<T>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let reconcile: Reconcile<T> = Box::new(move |object| reconcile(object).map_err(Into::into).boxed());
        let controller = Self {
            worker: Worker {
                name: name.into(),
                objects: objects.clone(),
                reconcile,
                timeout: Duration::from_secs(300),
            },
            caches: Vec::new(),
            triggers: Vec::new(),
            workers: const { NonZeroUsize::new(5).unwrap() },
            backoff: Backoff::default(),
            sync_timeout: Duration::from_secs(120),
        };
        controller.watches(objects, |object| [object.key()])
    }

    /// Also reconciles an object when one that it controls changes, goes, or is released.
    pub fn owns<C: 'static>(self, children: &Informer<C>) -> Self {
        let resource = self.worker.objects.resource().clone();
        self.watches(children, move |child| {
            let owner = child.controller().filter(|owner| owner.is_a(&resource))?;
            Some(ObjectKey::new(if resource.is_namespaced() { child.namespace() } else { "" }, owner.name))
        })
    }

    /// Also reconciles the objects that `affected` names when another changes. It sees both states of an update.
    ///
    /// `affected` is first called once all of the controller's caches have synced, so it can read them.
    pub fn watches<O: 'static, I>(
        mut self,
        others: &Informer<O>,
        affected: impl Fn(&Object<O>) -> I + Send + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = ObjectKey>,
    {
        let name = self.worker.name.clone();
        let keys = others.subscribe().map(move |event| {
            worker::isolate(&name, || event.objects().flat_map(&affected).collect::<Vec<_>>()).unwrap_or_default()
        });
        self.triggers.push(keys.flat_map(stream::iter).boxed());
        self.reads(others)
    }

    /// Also waits for this cache to sync before the first reconcile.
    pub fn reads<O>(mut self, cache: &Informer<O>) -> Self {
        self.caches.push(cache.cast());
        self
    }

    /// How many objects are reconciled at once, on any of the runtime's threads. The default is 5.
    pub fn workers(self, workers: NonZeroUsize) -> Self {
        Self { workers, ..self }
    }

    /// How retries of a failing object are spaced.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    /// How long a reconcile may take before it is cancelled and counts as failed. The default is 5 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.worker.timeout = timeout;
        self
    }

    /// How long [`run`](Self::run) waits for the caches before it fails. The default is 2 minutes.
    pub fn sync_timeout(self, sync_timeout: Duration) -> Self {
        Self { sync_timeout, ..self }
    }

    /// Waits for the caches to sync, then reconciles until `stop` completes or an informer is stopped.
    ///
    /// It then begins no more reconciles, and returns when those in flight have finished. Dropping the future cancels
    /// them instead.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), SyncError> {
        let mut stop = std::pin::pin!(stop);
        // Even a refusal is waited out: RBAC and CRDs are often installed together with their controller.
        let synced = self.caches.iter().map(|cache| cache.wait_until_synced_or(self.sync_timeout, |_| false));
        tokio::select! {
            synced = try_join_all(synced) => synced.map(drop)?,
            () = &mut stop => return Ok(()),
        }
        tracing::info!(controller = self.worker.name, "started");

        let (queue, worker) = (WorkQueue::new(self.backoff), Arc::new(self.worker));
        let (mut triggers, mut workers) = (JoinSet::new(), JoinSet::new());
        for mut keys in self.triggers {
            let queue = queue.clone();
            triggers.spawn(async move {
                while let Some(key) = keys.next().await {
                    queue.add(key);
                }
            });
        }
        for _ in 0..self.workers.get() {
            workers.spawn(worker.clone().run(queue.clone()));
        }
        tokio::select! {
            () = stop => {}
            _ = triggers.join_next() => tracing::warn!(controller = worker.name, "stopping, because an informer has stopped"),
        }
        queue.shut_down();
        workers.join_all().await;
        Ok(())
    }
}
