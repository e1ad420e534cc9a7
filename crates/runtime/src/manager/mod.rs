//! Runs controllers together, on one client and one set of caches.

mod builder;

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::builder::Builder;
pub use crate::cluster::Caching;
use crate::cluster::{Cluster, Error, Kind, Wake, Waking};
use crate::context::{Host, Memory, Pass};
pub use crate::controller::error::RunError;
use crate::controller::{ReconcileError, Runnable};
use crate::events::Recorder;
use crate::{Context, Controller, Informer, ObjectKey};

/// Together, these are within the 30 s that a pod is given to stop.
const PASSES_GRACE: Duration = Duration::from_secs(25);
const EVENTS_GRACE: Duration = Duration::from_secs(2);

/// Runs controllers. They share its caches, and see each other's writes.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use k8s_openapi::api::core::v1::{ConfigMap, Pod};
/// use kube_lookout::{Action, Context, Controller, Manager};
///
/// async fn reconcile(pod: Arc<Pod>, cx: Context<Pod>) -> anyhow::Result<Action> {
///     let settings = cx.get::<ConfigMap>("settings").await?;
///     println!("{:?} has the settings {settings:?}", pod.metadata.name);
///     Ok(Action::done())
/// }
///
/// # async fn example() -> anyhow::Result<()> {
/// let manager = Manager::builder("reporter").build().await?;
/// manager.add(Controller::new("pods", reconcile));
/// manager.run().await?;
/// # Ok(()) }
/// ```
pub struct Manager {
    cluster: Arc<Cluster>,
    recorder: Recorder,
    runnables: Mutex<Vec<Runnable>>,
}

impl Manager {
    /// The name is that of the program, for the server's logs.
    pub fn builder(name: &str) -> Builder {
        Builder::new(name)
    }

    /// Adds a controller, to start when the manager runs.
    pub fn add<T, S, E: ReconcileError, K: Hash + Eq + Clone + Debug + Send + Sync + 'static>(
        &self,
        controller: Controller<T, S, E, K>,
    ) {
        self.runnables.lock().push(controller.into_runnable(|name, field_manager| self.host(name, field_manager)));
    }

    /// Adds work that is no controller. It is given a future that completes when it should stop. When it ends, so does
    /// the manager.
    pub fn add_task<F, E: ReconcileError>(
        &self,
        name: &str,
        task: impl FnOnce(BoxFuture<'static, ()>) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let name = name.to_owned();
        self.runnables.lock().push(Box::new(move |stop| {
            Box::pin(async move {
                task(Box::pin(stop.cancelled_owned())).await.map_err(|cause| RunError::ended(&name, cause.into()))
            })
        }));
    }

    /// The informer behind controllers' reads of a kind, unless that is never cached. It does not show their writes early.
    pub fn informer<T: Kind>(&self) -> Option<Informer<T>> {
        self.cluster.cache_of::<T>().map(|cache| cache.informer.cast())
    }

    /// Gives contexts for work outside any controller, under this name. Their reads wake nothing.
    ///
    /// A context remembers what it has done until it is dropped, so take a new one for each piece of work.
    pub fn contexts(&self, name: &str) -> impl Fn() -> Context<()> + Clone + Send + Sync + use<> {
        let host = self.host(name, name);
        move || Context::new(lone_pass(host.clone()), Arc::new(()))
    }

    /// The arguments for one call of a reconciler, as in a test. `None` if there is no such object.
    pub async fn arguments<T: Kind, S>(
        &self,
        name: &str,
        key: &ObjectKey,
        state: S,
    ) -> Result<Option<(Arc<T>, Context<T, S>)>, Error> {
        let pass = lone_pass(self.host(name, name));
        let Some(object) = pass.own_object::<T>(key).await? else { return Ok(None) };
        pass.set_subject(object.clone());
        Ok(Some((crate::Object::new(object.entry).decode()?, Context::new(pass, Arc::new(state)))))
    }

    /// Gives a count of the reads that are triggers at the moment, which can be asked for while the manager runs.
    pub fn tracked_reads(&self) -> impl Fn() -> usize + Send + Sync + use<> {
        let cluster = Arc::downgrade(&self.cluster);
        move || cluster.upgrade().map_or(0, |cluster| cluster.tracked_reads())
    }

    /// [Runs until](Self::run_until) the process gets SIGINT or SIGTERM.
    pub async fn run(self) -> Result<(), RunError> {
        self.run_until(stop_signal().map_err(RunError::Signals)?).await
    }

    /// Runs the controllers until `stop` completes or one of them cannot go on.
    ///
    /// It then begins no more passes, and gives those in flight 25 seconds. Dropping the future cancels them instead.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), RunError> {
        let stopping = CancellationToken::new();
        let run = |runnable: Runnable| {
            let (running, stops_the_others) = (runnable(stopping.clone()), stopping.clone().drop_guard());
            async move {
                let _guard = stops_the_others;
                running.await
            }
        };
        let running = FuturesUnordered::from_iter(self.runnables.into_inner().into_iter().map(run));
        let overdue = async {
            stopping.run_until_cancelled(stop).await;
            stopping.cancel();
            sleep(PASSES_GRACE).await;
            tracing::warn!("cancelling the passes that are still in flight");
        };
        let outcomes: Vec<_> = running.take_until(overdue).collect().await;
        _ = timeout(EVENTS_GRACE, self.recorder.flush()).await;
        outcomes.into_iter().collect()
    }

    fn host(&self, name: &str, field_manager: &str) -> Arc<Host> {
        let (cluster, recorder) = (self.cluster.clone(), self.recorder.named(name));
        Arc::new(Host { name: name.into(), field_manager: field_manager.into(), cluster, recorder })
    }
}

fn lone_pass(host: Arc<Host>) -> Arc<Pass> {
    struct NoKey;
    impl Wake for NoKey {
        fn wake(&self, _: Waking) {}
    }
    Pass::begin(host, Arc::new(Memory::new(Arc::new(NoKey))))
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
