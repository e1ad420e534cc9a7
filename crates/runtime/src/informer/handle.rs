use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLockReadGuard;
use serde::de::DeserializeOwned;

use super::factory::Watch;
use super::shared::Shared;
use super::{Failure, Index, State, Subscription};
use crate::cache::{CustomIndex, Store};
use crate::{Object, Query, ResourceType};

/// A handle to a shared cache of one resource, whose objects decode to `T`. Cheap to clone.
///
/// Reads never wait for the network, and never see half of an update or relist.
pub struct Informer<T> {
    watch: Arc<Watch>,
    decodes_to: PhantomData<fn() -> T>,
}

/// A read that a cache cannot answer. Saying "absent" instead would be a lie.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The first list has not arrived.
    #[error("the cache of {0} has not synced yet")]
    NotSynced(ResourceType),
    /// The informer does not watch that namespace.
    #[error("the cache of {resource} does not cover the namespace {namespace:?}")]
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
        Self { watch, decodes_to: PhantomData }
    }

    /// The resource that it watches.
    pub fn resource(&self) -> &ResourceType {
        &self.shared().origin.resource
    }

    /// How far the cache can be trusted now.
    pub fn state(&self) -> State {
        self.shared().state.borrow().clone()
    }

    /// Waits until the cache holds its first whole list, starting the informer if need be.
    ///
    /// It fails at once if the server [refuses](Failure::is_refusal). Either way, the informer keeps trying.
    pub async fn wait_for_sync(&self, timeout: Duration) -> Result<(), SyncError> {
        self.wait_until_synced_or(timeout, Failure::is_refusal).await
    }

    pub(crate) async fn wait_until_synced_or(
        &self,
        timeout: Duration,
        is_final: fn(&Failure) -> bool,
    ) -> Result<(), SyncError> {
        self.start();
        let shared = self.shared();
        let is_settled = |state: &State| {
            shared.is_synced() || matches!(state, State::Stopped) || state.failure().is_some_and(is_final)
        };
        let mut states = shared.state.subscribe();
        let settled = async { states.wait_for(is_settled).await.ok().as_deref().cloned() };
        let state = tokio::time::timeout(timeout, settled).await.ok().flatten().unwrap_or_else(|| self.state());
        match (&state, state.failure()) {
            _ if shared.is_synced() => Ok(()),
            (_, Some(failure)) => Err(SyncError::Failed(failure.clone())),
            (State::Stopped, _) => Err(SyncError::Stopped(self.resource().clone())),
            _ => Err(SyncError::TimedOut(self.resource().clone(), timeout)),
        }
    }

    /// Finds an object among those that the scope's selectors match. A cluster-scoped resource ignores the namespace.
    pub fn get(&self, namespace: &str, name: &str) -> Result<Option<Object<T>>, ReadError> {
        let namespace = self.covered(namespace)?.unwrap_or_default();
        Ok(self.store()?.get(namespace, name).cloned().map(Object::new))
    }

    /// Finds objects by namespace and labels, in no particular order. A cluster-scoped resource ignores the namespace.
    ///
    /// This decodes nothing, so it includes any object that does not fit `T`.
    pub fn list(&self, query: &Query) -> Result<Vec<Object<T>>, ReadError> {
        let namespace = query.namespace.as_deref().map_or(Ok(None), |namespace| self.covered(namespace))?;
        Ok(self.store()?.select(namespace, &query.labels).into_iter().map(Object::new).collect())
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
        let id = self.shared().store.write().add_index(CustomIndex::new(keys));
        Index::new(self.clone(), id)
    }

    /// Follows the cache from its present state on.
    pub fn subscribe(&self) -> Subscription<T> {
        Subscription::new(self.clone())
    }

    /// The same cache, with objects that decode to another type.
    pub fn cast<V>(&self) -> Informer<V> {
        Informer::new(self.watch.clone())
    }

    pub(super) fn start(&self) {
        self.watch.start();
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.watch.shared
    }

    pub(super) fn store(&self) -> Result<RwLockReadGuard<'_, Store>, ReadError> {
        let shared = self.shared();
        if shared.is_synced() { Ok(shared.store.read()) } else { Err(ReadError::NotSynced(self.resource().clone())) }
    }

    /// Gives the namespace to look in, or `None` if the resource has none.
    fn covered<'a>(&self, namespace: &'a str) -> Result<Option<&'a str>, ReadError> {
        let watched = self.shared().scope.namespaces.as_ref();
        if !self.resource().is_namespaced() {
            Ok(None)
        } else if !namespace.is_empty() && watched.is_none_or(|watched| watched.contains(namespace)) {
            Ok(Some(namespace))
        } else {
            Err(ReadError::OutOfScope { resource: self.resource().clone(), namespace: namespace.into() })
        }
    }
}

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        self.cast()
    }
}
