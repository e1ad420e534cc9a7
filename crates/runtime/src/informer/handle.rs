use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLockReadGuard;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::Resync;
use super::factory::Watch;
use super::shared::Shared;
use super::{Failure, Index, SelectorIndex, State, Subscription};
use crate::cache::{CustomIndex, Selectors, Store};
use crate::scope::Namespaces;
use crate::selector::{LabelSelector, SelectorError};
use crate::{Object, Query, ResourceType};

/// A handle to a shared cache of one resource, whose objects decode to `T`. Cheap to clone.
///
/// Reads never wait for the network, and never see half of an update or relist.
pub struct Informer<T> {
    watch: Arc<Watch>,
    resync: Option<Resync>,
    decodes_to: PhantomData<fn() -> T>,
}

/// A read that a cache cannot answer. Saying "absent" instead would be a lie.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The first list has not arrived, or not that of a namespace which has just been added.
    #[error("the cache of {0} has not synced yet")]
    NotSynced(ResourceType),
    /// There has been no list, because the server does not serve the resource. The informer keeps asking.
    #[error("the resource {0} is not installed")]
    NotInstalled(ResourceType),
    /// The informer does not watch that namespace.
    #[error("the cache of {resource} does not cover the namespace {namespace:?}")]
    #[non_exhaustive]
    OutOfScope {
        /// What was read.
        resource: ResourceType,
        /// Where.
        namespace: String,
    },
}

/// Why an informer has not synced.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum SyncError {
    /// The server turned the request down, or it was still failing when the time ran out.
    #[error(transparent)]
    Failed(Failure),
    /// The time ran out while the list was on its way.
    #[error("{0} did not sync within {1:?}")]
    TimedOut(ResourceType, Duration),
    /// The factory was stopped.
    #[error("the informer for {0} was stopped before it synced")]
    Stopped(ResourceType),
}

impl<T> Informer<T> {
    pub(super) fn new(watch: Arc<Watch>) -> Self {
        Self { watch, resync: None, decodes_to: PhantomData }
    }

    /// The resource that it watches.
    pub fn resource(&self) -> &ResourceType {
        &self.shared().origin.resource
    }

    /// How far the cache can be trusted now.
    pub fn state(&self) -> State {
        self.shared().state.borrow().clone()
    }

    /// Waits until the cache holds a whole list of each of its namespaces, starting the informer if need be.
    ///
    /// It fails at once if the server [refuses](Failure::is_refusal). Either way, the informer keeps trying.
    pub async fn wait_for_sync(&self, timeout: Duration) -> Result<(), SyncError> {
        self.wait_until_synced_or(None, timeout, Failure::is_refusal).await
    }

    /// With a `barrier`, only lists that began since then count.
    pub(crate) async fn wait_until_synced_or(
        &self,
        barrier: Option<Instant>,
        timeout: Duration,
        is_final: fn(&Failure) -> bool,
    ) -> Result<(), SyncError> {
        self.start();
        let shared = self.shared();
        barrier.inspect(|&time| shared.raise_barrier(time));
        let mut states = shared.state.subscribe();
        let settled = async {
            loop {
                let state = states.borrow_and_update().clone();
                let is_settled = matches!(state, State::Stopped) || state.failure().is_some_and(is_final);
                if is_settled || shared.has_passed(barrier) || states.changed().await.is_err() {
                    return state;
                }
            }
        };
        let state = tokio::time::timeout(timeout, settled).await.unwrap_or_else(|_| self.state());
        match (&state, state.failure()) {
            _ if shared.has_passed(barrier) => Ok(()),
            (_, Some(failure)) => Err(SyncError::Failed(failure.clone())),
            (State::Stopped, _) => Err(SyncError::Stopped(self.resource().clone())),
            _ => Err(SyncError::TimedOut(self.resource().clone(), timeout)),
        }
    }

    /// Finds an object among those that the scope's selectors match. A cluster-scoped resource ignores the namespace.
    pub fn get(&self, namespace: &str, name: &str) -> Result<Option<Object<T>>, ReadError> {
        let store = self.store()?;
        let namespace = self.covered(&store, namespace)?.unwrap_or_default();
        Ok(store.get(namespace, name).cloned().map(Object::new))
    }

    /// Finds objects by namespace and labels, in no particular order. A cluster-scoped resource ignores the namespace.
    ///
    /// This decodes nothing, so it includes any object that does not fit `T`. A query across namespaces fails with
    /// [`ReadError::NotSynced`] while one that has just been added is being listed.
    pub fn list(&self, query: &Query) -> Result<Vec<Object<T>>, ReadError> {
        let store = self.store()?;
        let namespace = self.covered_by_query(&store, query.namespace.as_deref())?;
        Ok(store.select(namespace, &query.labels).into_iter().map(Object::new).collect())
    }

    /// The objects that it holds at the moment. Unlike a [list](Self::list), this never fails, and so lacks whatever has
    /// not been listed yet.
    pub fn cached(&self) -> Vec<Object<T>> {
        self.store().map(|store| store.entries().cloned().map(Object::new).collect()).unwrap_or_default()
    }

    /// Adds an index, which lasts until its handle is dropped. `keys` gets a view of each object, and gives the keys to
    /// file it under: an `Option`, a `Vec`, or any other iterable.
    ///
    /// `keys` runs while the cache is locked, so it must be quick and must not use this informer.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// #[derive(serde::Deserialize)]
    /// struct Placement {
    ///     spec: Spec,
    /// }
    ///
    /// #[derive(serde::Deserialize)]
    /// #[serde(rename_all = "camelCase")]
    /// struct Spec {
    ///     node_name: Option<String>,
    /// }
    ///
    /// # fn example(pods: kube_lookout::Informer<Pod>) -> anyhow::Result<()> {
    /// let by_node = pods.index(|pod: Placement| pod.spec.node_name);
    /// println!("{} pods", by_node.get("node-1")?.len());
    /// # Ok(()) }
    /// ```
    pub fn index<V, I>(&self, keys: impl Fn(V) -> I + Send + Sync + 'static) -> Index<T, I::Item>
    where
        V: DeserializeOwned,
        I: IntoIterator<Item: Hash + Eq + Send + Sync + 'static>,
    {
        Index::new(self.cast(), CustomIndex::new(keys))
    }

    /// Adds the reverse of a label query: which Services or budgets select a pod. `selector` gets a view of each object,
    /// and gives its selector, or `None` if it selects nothing. It runs under the same rules as an [index](Self::index).
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::{Pod, Service};
    /// # use kube_lookout::{Informer, Object, selector::LabelSelector};
    /// # fn example(services: Informer<Service>, pod: Object<Pod>) -> anyhow::Result<()> {
    /// let selectors = services.selector_index(|service: Service| {
    ///     let labels = service.spec.and_then(|spec| spec.selector);
    ///     labels.as_ref().map(LabelSelector::try_from).transpose()
    /// });
    /// println!("{} services", selectors.selecting(&pod)?.len());
    /// # Ok(()) }
    /// ```
    pub fn selector_index<V: DeserializeOwned>(
        &self,
        selector: impl Fn(V) -> Result<Option<LabelSelector>, SelectorError> + Send + Sync + 'static,
    ) -> SelectorIndex<T> {
        SelectorIndex::new(self.cast(), Selectors::new(selector))
    }

    /// Follows the cache from its present state on.
    pub fn subscribe(&self) -> Subscription<T> {
        Subscription::new(self.clone(), self.resync.clone().unwrap_or_else(|| self.watch.default_resync()))
    }

    /// The same cache, with objects that decode to another type.
    pub fn cast<V>(&self) -> Informer<V> {
        Informer { resync: self.resync.clone(), ..Informer::new(self.watch.clone()) }
    }

    /// Sets the resync period of subscriptions through this handle and its clones, in place of the factory's.
    #[must_use]
    pub fn with_resync(self, period: impl Into<Resync>) -> Self {
        Self { resync: Some(period.into()), ..self }
    }

    pub(crate) fn start(&self) {
        self.watch.start();
    }

    pub(crate) fn shed(&self) {
        self.watch.shared.shed();
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.watch.shared
    }

    pub(crate) fn store(&self) -> Result<RwLockReadGuard<'_, Store>, ReadError> {
        let shared = self.shared();
        if shared.is_synced() {
            Ok(shared.store.read())
        } else if matches!(self.state(), State::Absent(_)) {
            Err(ReadError::NotInstalled(self.resource().clone()))
        } else {
            Err(ReadError::NotSynced(self.resource().clone()))
        }
    }

    /// Gives the namespace to look in, or `None` if the resource has none.
    pub(crate) fn covered<'a>(&self, store: &Store, namespace: &'a str) -> Result<Option<&'a str>, ReadError> {
        let resource = self.resource();
        match &self.shared().scope.namespaces {
            _ if !resource.is_namespaced() => Ok(None),
            Namespaces::All if !namespace.is_empty() => Ok(Some(namespace)),
            _ if store.has_listed(namespace) => Ok(Some(namespace)),
            Namespaces::Changing(set) if set.names().contains(namespace) => Err(ReadError::NotSynced(resource.clone())),
            _ if store.awaits(Some(namespace)) => Err(ReadError::NotSynced(resource.clone())),
            _ => Err(ReadError::OutOfScope { resource: resource.clone(), namespace: namespace.into() }),
        }
    }

    /// Like [`covered`](Self::covered), where `None` asks for every namespace of the scope.
    pub(crate) fn covered_by_query<'a>(
        &self,
        store: &Store,
        namespace: Option<&'a str>,
    ) -> Result<Option<&'a str>, ReadError> {
        if let Some(namespace) = namespace {
            return self.covered(store, namespace);
        }
        let is_listed = match &self.shared().scope.namespaces {
            // The informer's task may not have seen the latest names yet.
            Namespaces::Changing(set) => set.all(|name| store.has_listed(name)),
            _ => !store.awaits(None),
        };
        if is_listed { Ok(None) } else { Err(ReadError::NotSynced(self.resource().clone())) }
    }
}

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        self.cast()
    }
}
