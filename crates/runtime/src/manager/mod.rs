//! Runs controllers together, on one client and one set of caches.

mod builder;
mod run;
mod signals;

use std::fmt::Debug;
use std::future::ready;
use std::hash::Hash;
use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use self::builder::{BuildError, Builder};
use self::run::Work;
pub use self::signals::stop_signal;
use crate::admin::{Admin, why_not_live};
pub use crate::cluster::Caching;
use crate::cluster::{Cluster, ClusterId, Error, Extent, Kind, Terms};
use crate::context::{Applies, Identity, Names, Reconcile};
pub use crate::controller::error::RunError;
use crate::controller::{Placement, ReconcileError, sync};
use crate::election::Standing;
use crate::events::Recorder;
use crate::informer::Latest;
use crate::lease_term::{LeaseTerm, LeaseTerms};
pub use crate::listener::ListenError;
use crate::listener::Listener;
use crate::webhook::WebhookServer;
use crate::{Context, Controller, Informer, ObjectKey, ResourceType};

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
    pub(crate) cluster: Arc<Cluster>,
    recorder: Recorder,
    standing: Option<Arc<Standing>>,
    admin: Admin,
    listener: Option<Listener>,
    controllers: Arc<Mutex<Vec<Names>>>,
    work: Mutex<Work>,
}

/// What [`Manager::reconcile_after`] keeps of one key from call to call.
#[doc(hidden)]
#[derive(Default)]
#[allow(missing_debug_implementations)]
pub struct EarlierApplies {
    cluster: Option<ClusterId>,
    applies: Applies,
}

/// Which replicas do some work that is no controller. Without an election, the two are the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunsOn {
    /// The one that holds the Lease, for as long as it is sure of that.
    Leader,
    /// All of them.
    EveryReplica,
}

impl RunsOn {
    fn placement(self) -> Placement {
        match self {
            Self::Leader => Placement::Leader,
            Self::EveryReplica => Placement::EveryReplica,
        }
    }
}

impl Manager {
    /// The name is that of the program, for the server's logs and for its Lease.
    pub fn builder(name: &str) -> Builder {
        Builder::new(name)
    }

    /// Adds a controller, to start when the manager runs.
    pub fn add<T, S, E: ReconcileError, K: Hash + Eq + Clone + Debug + Send + Sync + 'static>(
        &self,
        controller: Controller<T, S, E, K>,
    ) {
        let identity = |names: Names| {
            self.controllers.lock().push(names.clone());
            self.identity(names)
        };
        let (monitor, runnable) = controller.into_runnable(identity, |placement| self.terms(placement));
        self.admin.subject().monitors.lock().push(monitor);
        self.work.lock().runnables.push(runnable);
    }

    /// Adds work that is no controller. It is given a future that completes when it should stop. When it ends, so does
    /// the manager.
    ///
    /// It begins once the [informers](Self::informer) have synced. On the leader, they also show all that the last leader
    /// wrote, and the task is cancelled if the Lease comes into doubt.
    pub fn add_task<F, E: ReconcileError>(
        &self,
        name: &str,
        runs_on: RunsOn,
        task: impl FnOnce(BoxFuture<'static, ()>) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let (name, terms) = (name.to_owned(), self.terms(runs_on.placement()));
        let handed_out = self.work.lock().handed_out.clone();
        let run = async move |stop: CancellationToken| {
            let caches = handed_out.lock().clone();
            let turn = async {
                sync(&caches, None, None).await?;
                let term = terms.first_held().await;
                sync(&caches, term.since, None).await.map(|()| term)
            };
            let Some(term) = stop.run_until_cancelled(turn).await else { return Ok(()) };
            let term = term.map_err(|cause| RunError::unsynced(&name, cause))?;
            let task = async move { task(Box::pin(stop.cancelled_owned())).await.map_err(Into::into) };
            let Some(outcome) = term.while_sure(task).await else {
                // The manager then gives the reason.
                term.ended().await;
                return Ok(());
            };
            outcome.map_err(|cause| RunError::ended(&name, cause))
        };
        self.work.lock().runnables.push(Box::new(move |stop| Box::pin(run(stop))));
    }

    /// Like [`add_task`](Self::add_task) on every replica, but it begins before the caches have synced. It is for a server
    /// that must say so until they have.
    pub fn add_server<F, E: ReconcileError>(
        &self,
        name: &str,
        serve: impl FnOnce(BoxFuture<'static, ()>) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let name = name.to_owned();
        let run = async move |stop: CancellationToken| {
            serve(Box::pin(stop.cancelled_owned())).await.map_err(|cause| RunError::ended(&name, cause.into()))
        };
        self.work.lock().runnables.push(Box::new(move |stop| Box::pin(run(stop))));
    }

    /// Serves webhooks on every replica, from before the caches start until after the controllers have stopped.
    pub fn add_webhooks(&self, server: WebhookServer) {
        self.work.lock().webhooks.push(server);
    }

    /// Its metrics, health and inspector: to add to them, or to mount them in another server.
    pub fn admin(&self) -> Admin {
        self.work.lock().is_inspected = true;
        self.admin.clone()
    }

    /// The informer behind controllers' reads of a kind, unless that is never cached. It does not show their writes early.
    ///
    /// It has every namespace of its scope, whatever the shards, and starts with the manager on every replica.
    pub fn informer<T: Kind>(&self) -> Option<Informer<T>> {
        let cache = self.cluster.cache(&ResourceType::of::<T>(), T::metadata_api(), Extent::Whole)?;
        self.work.lock().handed_out.lock().push(cache.clone());
        Some(cache.informer.cast())
    }

    /// [Follows one object](crate::Informers::latest), whatever the manager's scope. The watch starts with the manager on
    /// every replica, and `/readyz` fails unless it is live.
    pub fn latest<T: Kind>(&self, namespace: &str, name: &str) -> Latest<T> {
        let latest = self.cluster.informers.latest::<T>(namespace, name);
        let informer = latest.informer().cast::<()>();
        self.work.lock().followed.push(informer.clone());
        let check = format!("{}/{}", informer.resource(), ObjectKey::new(namespace, name));
        self.admin.add_readiness_check(&check, move || ready(why_not_live(&informer.state()).map_or(Ok(()), Err)));
        latest
    }

    /// Whether it was built for a [dry run](Builder::dry_run). Work with effects outside the cluster should ask.
    pub fn is_dry_run(&self) -> bool {
        self.cluster.terms.is_dry_run
    }

    /// Gives a way to watch resources that are found at run time, within the manager's namespaces.
    ///
    /// Each informer has at least the metadata, but for annotations, and stops with its last handle. Where controllers
    /// already watch the resource, it is theirs. Otherwise `/readyz` does not wait for it.
    pub fn metadata_informers(&self) -> impl Fn(&ResourceType) -> Informer<()> + Send + Sync + use<> {
        let cluster = self.cluster.clone();
        move |resource| cluster.watch_metadata(resource)
    }

    /// Its client. Neither a Lease nor a dry run guards what is written through it.
    pub fn client(&self) -> kube::Client {
        self.cluster.server.client.clone()
    }

    /// Gives contexts for work outside any controller, under this name. Their reads wake nothing. One for the leader
    /// refuses to write unless this replica has led since it was made.
    ///
    /// A context remembers what it has done until it is dropped, so take a new one for each piece of work.
    pub fn contexts(&self, name: &str, runs_on: RunsOn) -> impl Fn() -> Context<()> + Clone + Send + Sync + use<> {
        let identity = self.identity(Names::new(name, None));
        let terms = self.terms(runs_on.placement());
        move || {
            let reconcile = Reconcile::standalone(identity.clone(), terms.first_in_force());
            reconcile.detach();
            Context::new(reconcile, Arc::new(()))
        }
    }

    /// An object, and a context for it in which each call stands alone, as in a test. `None` if there is no such object.
    ///
    /// No Lease guards its writes. For work in a running operator, use [`contexts`](Self::contexts).
    pub async fn arguments<T: Kind, S>(
        &self,
        name: &str,
        key: &ObjectKey,
        state: S,
    ) -> Result<Option<(Arc<T>, Context<T, S>)>, Error> {
        let Some((object, reconcile)) = self.begin_once(name, key).await? else { return Ok(None) };
        reconcile.detach();
        Ok(Some((object, Context::new(reconcile, Arc::new(state)))))
    }

    /// Calls a reconciler once, as in a test, and gives what it returned. If it succeeds, its prunes follow, as in a
    /// controller. `None` if there is no such object.
    ///
    /// No Lease guards its writes, and it adds no finalizer.
    pub async fn reconcile_once<T: Kind, S, R, E>(
        &self,
        name: &str,
        key: &ObjectKey,
        state: S,
        reconciler: impl AsyncFnOnce(Arc<T>, Context<T, S>) -> Result<R, E>,
    ) -> Result<Option<Result<R, E>>, Error> {
        self.reconcile_with(&mut Applies::default(), name, key, state, reconciler).await
    }

    /// [`reconcile_once`](Self::reconcile_once) on a new manager, which skips the applies that `earlier` calls for the
    /// same key have made. It is for the test kit.
    #[doc(hidden)]
    pub async fn reconcile_after<T: Kind, S, R, E>(
        mut self,
        earlier: &mut EarlierApplies,
        name: &str,
        key: &ObjectKey,
        state: S,
        reconciler: impl AsyncFnOnce(Arc<T>, Context<T, S>) -> Result<R, E>,
    ) -> Result<Option<Result<R, E>>, Error> {
        // Applies are recorded under the identity of their cluster.
        let Cluster { id, server, informers, terms, .. } = &*self.cluster;
        let terms = Terms {
            default_scope: terms.default_scope.clone(),
            caching: terms.caching.clone(),
            share: terms.share.clone(),
            is_dry_run: terms.is_dry_run,
        };
        let mut cluster = Cluster::new(server.client.clone(), informers.clone(), terms);
        cluster.id = *earlier.cluster.get_or_insert(*id);
        self.cluster = Arc::new(cluster);
        self.reconcile_with(&mut earlier.applies, name, key, state, reconciler).await
    }

    async fn reconcile_with<T: Kind, S, R, E>(
        &self,
        applies: &mut Applies,
        name: &str,
        key: &ObjectKey,
        state: S,
        reconciler: impl AsyncFnOnce(Arc<T>, Context<T, S>) -> Result<R, E>,
    ) -> Result<Option<Result<R, E>>, Error> {
        let Some((object, reconcile)) = self.begin_once(name, key).await? else { return Ok(None) };
        reconcile.swap_applies(applies);
        let result = reconciler(object, Context::new(reconcile.clone(), Arc::new(state))).await;
        if result.is_ok() {
            reconcile.finish().await?;
        }
        reconcile.end(result.is_ok()).await;
        reconcile.swap_applies(applies);
        self.recorder.flush().await;
        Ok(Some(result))
    }

    async fn begin_once<T: Kind>(
        &self,
        name: &str,
        key: &ObjectKey,
    ) -> Result<Option<(Arc<T>, Arc<Reconcile>)>, Error> {
        let identity = self.identity(Names::new(name, Some(ResourceType::of::<T>())));
        let reconcile = Reconcile::standalone(identity, LeaseTerm::unlimited());
        let Some(object) = reconcile.own_object::<T>(key).await? else { return Ok(None) };
        reconcile.set_object(object.clone());
        Ok(Some((crate::Object::new(object.entry).decode()?, reconcile)))
    }

    /// Gives a count of the reads that are triggers at the moment, which can be asked for while the manager runs.
    #[doc(hidden)]
    pub fn tracked_reads(&self) -> impl Fn() -> usize + Send + Sync + use<> {
        let cluster = Arc::downgrade(&self.cluster);
        move || cluster.upgrade().map_or(0, |cluster| cluster.tracked_reads())
    }

    /// Has a reconcile that waits for a cache go on where it was, as if the cache had been warm. A simulation's
    /// undisturbed runs use it, since to be cancelled between two writes is a disturbance.
    #[doc(hidden)]
    pub fn suspend_for_caches(&self) {
        self.cluster.suspends_for_caches.store(true, std::sync::atomic::Ordering::Relaxed);
    }

    /// The Leases under which work of some placement acts. Asking makes the manager contend for them.
    fn terms(&self, placement: Placement) -> LeaseTerms {
        let mut work = self.work.lock();
        match (&self.standing, placement) {
            (None, _) | (_, Placement::EveryReplica) => LeaseTerms::unlimited(),
            (Some(standing), Placement::Sharded) if standing.share.is_some() => {
                work.needs_shards = true;
                standing.shards.clone()
            }
            (Some(standing), _) => {
                work.needs_lead = true;
                standing.lead.clone()
            }
        }
    }

    fn identity(&self, names: Names) -> Arc<Identity> {
        let recorder = self.recorder.named(&names.name);
        Arc::new(Identity { names, cluster: self.cluster.clone(), recorder, controllers: self.controllers.clone() })
    }
}
