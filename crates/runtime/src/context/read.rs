use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::answer::Origin;
use super::reconcile::kind_id;
use super::{Context, Indexer, Kind, Name, Target};
use crate::cluster::{Error, ErrorKind, Projection, Result, Selection};
use crate::informer::{Failure, State};
use crate::{Object, ObjectKey, Query, ResourceType};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Tracked,
    Untracked,
    Live,
}

/// The terms of one read.
#[derive(Clone, Copy)]
pub(super) struct Read {
    pub(super) reading: Reading,
    pub(super) projection: Option<Projection>,
    pub(super) metadata_is_enough: bool,
    /// Whether an object that its kind's cache leaves out must be a trigger too.
    pub(super) follows_unselected: bool,
}

impl<T, S> Context<T, S> {
    /// Reads one object. A change to it is a trigger, even while it is absent.
    ///
    /// An object that its kind's selectors leave out is read from the server, and watched by its metadata. One in a
    /// namespace outside the scope cannot be watched, so the reconcile is repeated every minute instead.
    pub async fn get<K: Kind>(&self, name: impl Into<Name<'_>>) -> Result<Option<Arc<K>>> {
        Ok(self.find::<K>(name.into(), None).await?.map(|object| object.decode()).transpose()?)
    }

    /// Like [`get`](Self::get), for a resource that has no Rust type. `K` is any view of it.
    pub async fn get_as<K>(&self, resource: &ResourceType, name: impl Into<Name<'_>>) -> Result<Option<Object<K>>> {
        let address = self.reconcile.locate("get", resource.clone(), name.into())?;
        Ok(self.reconcile.get(&address, Read::whole(self.reading)).await?.map(Object::new))
    }

    /// Reads a few fields of one object, as a type `V` that names them. Only a change in those fields is a trigger.
    pub async fn view<K: Kind, V: DeserializeOwned + PartialEq + 'static>(
        &self,
        name: impl Into<Name<'_>>,
    ) -> Result<Option<V>> {
        Ok(self.find::<K>(name.into(), Some(Projection::view::<V>())).await?.map(|object| object.view()).transpose()?)
    }

    /// Finds objects by namespace and labels, in the order of their keys.
    ///
    /// This decodes nothing, so it includes any object that does not fit `K`.
    pub async fn list<K: Kind>(&self, query: &Query) -> Result<Vec<Object<K>>> {
        self.select(&query.applied_to(&ResourceType::of::<K>()), None).await
    }

    /// Like [`list`](Self::list), but gives a [view](Self::view) of each. It fails if any object does not fit `V`.
    pub async fn list_views<K: Kind, V: DeserializeOwned + PartialEq + 'static>(
        &self,
        query: &Query,
    ) -> Result<Vec<(ObjectKey, V)>> {
        let objects =
            self.select::<K>(&query.applied_to(&ResourceType::of::<K>()), Some(Projection::view::<V>())).await?;
        objects.iter().map(|object| Ok((object.key(), object.view()?))).collect()
    }

    /// Finds the objects that an index files under a key, in every namespace. Its first use builds the index.
    ///
    /// It fails while any object does not fit `I`, since that one might belong under the key.
    pub async fn lookup<I: Indexer>(&self, key: impl Into<I::Key>) -> Result<Vec<Object<I::Of>>> {
        self.select(&<dyn Selection>::lookup::<I>(key.into()), None).await
    }

    /// Whether the server serves a kind that is [optional](crate::manager::Caching::optional).
    pub async fn is_installed<K: Kind>(&self) -> Result<bool> {
        let resource = ResourceType::of::<K>();
        let origin = self.reconcile.origin(&resource, None, self.terms::<K>(None)).await.map_err(|error| {
            let why = "it is missing, and its `Caching` is not `optional`";
            match error.kind() {
                ErrorKind::NotServed => Error::new(ErrorKind::NotServed, format_args!("read {resource}"), why),
                _ => error,
            }
        });
        Ok(match origin? {
            Origin::Cache(cache) | Origin::ServerWatchedBy(cache) => {
                !matches!(cache.informer.state(), State::Absent(_))
            }
            Origin::Elsewhere | Origin::Server => {
                !crate::client::is_unserved(&self.reconcile.cluster.server.client, &resource).await
            }
            Origin::Nowhere => false,
        })
    }

    /// Why a cache that this reconcile has read so far may be missing changes, if any may be. That includes the cache of
    /// the reconciled object. The key is then requeued when the cache is live again.
    ///
    /// Ask before you act on an absence in a way that cannot be undone.
    pub fn stale_cache(&self) -> Option<Failure> {
        self.reconcile.stale_cache()
    }

    /// Whether the manager's scope for a kind takes in a namespace. A controller of Namespaces is given them all, and
    /// can ask this before it acts within one.
    pub fn is_in_scope<K: Kind>(&self, namespace: &str) -> bool {
        self.reconcile.cluster.namespaces(&ResourceType::of::<K>()).is_none_or(|names| names.contains(namespace))
    }

    /// Reads a subresource, such as `scale`, from the server. This is no trigger.
    pub async fn subresource<K>(&self, target: impl Into<Target<K>>, name: &str) -> Result<Value> {
        let address = target.into().address;
        self.reconcile.name(&address);
        self.reconcile.cluster.server.read(&address, Some(name)).await?.to_value(&address)
    }

    async fn find<K: Kind>(&self, name: Name<'_>, projection: Option<Projection>) -> Result<Option<Object<K>>> {
        let address = self.reconcile.locate("get", ResourceType::of::<K>(), name)?;
        Ok(self.reconcile.get(&address, self.terms::<K>(projection)).await?.map(Object::new))
    }

    pub(super) async fn select<K: Kind>(
        &self,
        selection: &dyn Selection,
        projection: Option<Projection>,
    ) -> Result<Vec<Object<K>>> {
        let resource = ResourceType::of::<K>();
        self.reconcile.calls.lock().listed_kinds.insert(kind_id(&resource.api().plural));
        let mut found = self.reconcile.select(&resource, selection, self.terms::<K>(projection)).await?;
        found.sort_unstable_by(|one, other| (one.namespace(), one.name()).cmp(&(other.namespace(), other.name())));
        Ok(found.into_iter().map(Object::new).collect())
    }

    pub(super) fn terms<K: Kind>(&self, projection: Option<Projection>) -> Read {
        Read { projection, ..Read::new(self.reading, K::metadata_api()) }
    }
}

impl Read {
    pub(super) fn new(reading: Reading, metadata_is_enough: bool) -> Self {
        Self { reading, projection: None, metadata_is_enough, follows_unselected: true }
    }

    pub(super) fn whole(reading: Reading) -> Self {
        Self::new(reading, false)
    }
}
