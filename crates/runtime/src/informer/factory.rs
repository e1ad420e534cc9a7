use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Namespace;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::shared::Shared;
use super::state::Health;
use super::{Census, Informer, Latest, Resync, SyncError, supervisor};
use crate::cache::{DecodedCache, Origin};
use crate::hash::HashMap;
use crate::scope::Namespaces;
use crate::selector::FieldSelector;
use crate::source::Source;
use crate::{ResourceType, Scope};

/// Gives out informers for one cluster: one watch for each resource and scope, whatever types its readers use.
///
/// An informer begins to watch when the factory is [started](Self::start), or sooner if something waits for it. It
/// stops when its last handle, index and subscription are dropped. Clones of the factory are the same factory.
#[derive(Clone)]
pub struct Informers(Arc<Factory>);

struct Factory {
    source: Arc<dyn Source>,
    decoded: Arc<DecodedCache>,
    stop: CancellationToken,
    resync: Mutex<Resync>,
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    watches: HashMap<(ResourceType, Scope), Weak<Watch>>,
    started: bool,
}

/// An informer, as its handles own it. Its task holds only the shared part, so it does not keep it alive.
pub(super) struct Watch {
    pub(super) shared: Arc<Shared>,
    factory: Arc<Factory>,
    /// The namespaces that the scope chooses by label, if it does.
    labelled: Option<Informer<()>>,
    created: Instant,
    has_started: AtomicBool,
    stop: DropGuard,
}

impl Informers {
    /// Takes a [`kube::Client`], or any other source of lists and watches.
    pub fn new(source: impl Source) -> Self {
        Self::sharing(source, Arc::default())
    }

    pub(crate) fn sharing(source: impl Source, decoded: Arc<DecodedCache>) -> Self {
        let (stop, resync, registry) = Default::default();
        Self(Arc::new(Factory { source: Arc::new(source), decoded, stop, resync, registry }))
    }

    pub(crate) fn decoded(&self) -> Arc<DecodedCache> {
        self.0.decoded.clone()
    }

    /// Sets the resync period of later subscriptions that do not choose their own. By default there is none.
    #[must_use]
    pub fn with_resync(self, period: impl Into<Resync>) -> Self {
        *self.0.resync.lock() = period.into();
        self
    }

    /// The informer for a `k8s-openapi` or `#[derive(CustomResource)]` type.
    pub fn get<T: kube::Resource<DynamicType = (), Scope: 'static>>(&self, scope: Scope) -> Informer<T> {
        self.get_as(ResourceType::of::<T>(), if T::metadata_api() { scope.metadata_only() } else { scope })
    }

    /// Follows one object, such as a ConfigMap of settings. A cluster-scoped resource ignores the namespace.
    ///
    /// It asks for that name alone, so RBAC can allow just that one with `resourceNames`.
    pub fn latest<T: kube::Resource<DynamicType = (), Scope: 'static>>(
        &self,
        namespace: &str,
        name: &str,
    ) -> Latest<T> {
        let scope = Scope { fields: FieldSelector::name(name), ..Scope::namespaces([namespace]) };
        Latest::new(self.get(scope), namespace, name)
    }

    /// The informer for a resource, with objects that decode to any serde type: a `DynamicObject`, or a slim view.
    pub fn get_as<T>(&self, resource: ResourceType, scope: Scope) -> Informer<T> {
        let scope = scope.applied_to(&resource);
        let labelled = if let Namespaces::Labelled(labels) = &scope.namespaces {
            let scope = Scope { labels: labels.clone(), ..Scope::all_namespaces().metadata_only() };
            Some(self.get::<Namespace>(scope).cast())
        } else {
            None
        };
        let mut registry = self.0.registry.lock();
        let identity = (resource, scope);
        let watch = registry.watches.get(&identity).and_then(Weak::upgrade).unwrap_or_else(|| {
            let watch = Arc::new(Watch::new(&self.0, identity.clone(), labelled));
            registry.watches.retain(|_, watch| watch.strong_count() > 0);
            registry.watches.insert(identity, Arc::downgrade(&watch));
            watch
        });
        if registry.started {
            watch.start();
        }
        Informer::new(watch)
    }

    /// Starts every informer, and from now on starts new ones at once. Calling it again does nothing.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn start(&self) {
        let mut registry = self.0.registry.lock();
        registry.started = true;
        registry.watches.values().filter_map(Weak::upgrade).for_each(|watch| watch.start());
    }

    /// Starts the factory, and [waits](Informer::wait_for_sync) for every informer that it has now.
    pub async fn wait_for_sync(&self, timeout: Duration) -> Result<(), SyncError> {
        self.start();
        let informers: Vec<_> = self.watches().into_iter().map(Informer::<()>::new).collect();
        try_join_all(informers.iter().map(|informer| informer.wait_for_sync(timeout))).await.map(drop)
    }

    /// Ends every watch for good. Subscriptions end after the events that they already have.
    pub fn stop(&self) {
        self.0.stop.cancel();
        self.watches().iter().for_each(|watch| watch.shared.update_health(Health::stop));
    }

    /// Whether this informer exists, and has begun to watch.
    pub(crate) fn is_running(&self, resource: &ResourceType, scope: Scope) -> bool {
        let watch = self.0.registry.lock().watches.get(&(resource.clone(), scope.applied_to(resource))).cloned();
        watch.and_then(|watch| watch.upgrade()).is_some_and(|watch| watch.has_started.load(Ordering::SeqCst))
    }

    /// Of every informer that has begun to watch, in an order that lasts.
    pub(crate) fn census(&self) -> Vec<Census> {
        let mut watches = self.watches();
        watches.retain(|watch| watch.has_started.load(Ordering::SeqCst));
        watches.sort_by_cached_key(|watch| (watch.shared.origin.resource.to_string(), watch.created));
        watches.iter().map(|watch| Census::of(&watch.shared)).collect()
    }

    fn watches(&self) -> Vec<Arc<Watch>> {
        self.0.registry.lock().watches.values().filter_map(Weak::upgrade).collect()
    }
}

impl Watch {
    fn new(factory: &Arc<Factory>, (resource, scope): (ResourceType, Scope), labelled: Option<Informer<()>>) -> Self {
        let shared = Arc::new(Shared::new(Origin::new(resource, scope.metadata_only, &factory.decoded), scope));
        if factory.stop.is_cancelled() {
            shared.update_health(Health::stop);
        }
        let stop = factory.stop.child_token().drop_guard();
        Self {
            shared,
            factory: factory.clone(),
            labelled,
            created: Instant::now(),
            has_started: AtomicBool::new(false),
            stop,
        }
    }

    pub(super) fn default_resync(&self) -> Resync {
        self.factory.resync.lock().clone()
    }

    pub(super) fn start(&self) {
        if !self.has_started.swap(true, Ordering::SeqCst) {
            let reflectors = supervisor::run(self.shared.clone(), self.factory.source.clone(), self.labelled.clone());
            let (stop, ending) = (self.stop.token().clone(), StopOnDrop(self.shared.clone()));
            tokio::spawn(async move {
                let _ending = ending;
                stop.run_until_cancelled(reflectors).await;
            });
        }
    }
}

/// However its task ends, by a source's panic or with its runtime, the informer must not look live.
struct StopOnDrop(Arc<Shared>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.update_health(Health::stop);
    }
}
