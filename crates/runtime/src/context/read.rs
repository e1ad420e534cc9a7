use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::answer::Origin;
use super::{Context, Indexer, Kind, Name, Target};
use crate::cluster::{Call, Error, Lens, Result, Selection};
use crate::informer::State;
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
    pub(super) lens: Option<Lens>,
    pub(super) metadata_is_enough: bool,
}

impl<T, S> Context<T, S> {
    /// Reads one object.
    pub async fn get<K: Kind>(&self, name: impl Into<Name<'_>>) -> Result<Option<Arc<K>>> {
        Ok(self.find::<K>(name.into(), None).await?.map(|object| object.decode()).transpose()?)
    }

    /// Reads a few fields of one object, as a type `V` that names them. Only a change in those fields is a trigger.
    pub async fn view<K: Kind, V: DeserializeOwned + PartialEq + 'static>(
        &self,
        name: impl Into<Name<'_>>,
    ) -> Result<Option<V>> {
        Ok(self.find::<K>(name.into(), Some(Lens::view::<V>())).await?.map(|object| object.view()).transpose()?)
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
        let objects = self.select::<K>(&query.applied_to(&ResourceType::of::<K>()), Some(Lens::view::<V>())).await?;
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
        let (resource, read) = (ResourceType::of::<K>(), self.terms::<K>(None));
        let origin = self.pass.origin(&resource, None, read).await.map_err(|error| match error.is_not_found() {
            true => {
                Error::refused(format_args!("read {resource}"), "it is missing, and its `Caching` is not `optional`")
            }
            false => error,
        });
        Ok(match origin? {
            Origin::Cache(cache) | Origin::ServerWatchedBy(cache) => {
                !matches!(cache.informer.state(), State::Absent(_))
            }
            Origin::Server => !crate::source::Source::is_uninstalled(&self.client(), &resource).await,
            Origin::Nowhere => false,
        })
    }

    /// Whether the manager's scope for a kind takes in a namespace. A controller of Namespaces is given them all, and
    /// can ask this before it acts within one.
    pub fn is_in_scope<K: Kind>(&self, namespace: &str) -> bool {
        self.pass.host.cluster.namespaces(&ResourceType::of::<K>()).is_none_or(|names| names.contains(namespace))
    }

    /// Reads a subresource, such as `scale`, from the server. This is no trigger.
    pub async fn subresource<K>(&self, target: impl Into<Target<K>>, name: &str) -> Result<Value> {
        let call = Call { subresource: Some(name.into()), ..Call::new("get", target.into().address, Value::Null) };
        self.pass.host.cluster.server.send(&call).await?.to_value(&call.address)
    }

    async fn find<K: Kind>(&self, name: Name<'_>, lens: Option<Lens>) -> Result<Option<Object<K>>> {
        let address = self.pass.locate("get", ResourceType::of::<K>(), name)?;
        Ok(self.pass.get(&address, self.terms::<K>(lens)).await?.map(Object::new))
    }

    pub(super) async fn select<K: Kind>(
        &self,
        selection: &dyn Selection,
        lens: Option<Lens>,
    ) -> Result<Vec<Object<K>>> {
        let mut found = self.pass.select(&ResourceType::of::<K>(), selection, self.terms::<K>(lens)).await?;
        found.sort_unstable_by(|one, other| (one.namespace(), one.name()).cmp(&(other.namespace(), other.name())));
        Ok(found.into_iter().map(Object::new).collect())
    }

    pub(super) fn terms<K: Kind>(&self, lens: Option<Lens>) -> Read {
        Read { reading: self.reading, lens, metadata_is_enough: K::metadata_api() }
    }
}

impl Read {
    pub(super) fn whole(reading: Reading) -> Self {
        Self { reading, lens: None, metadata_is_enough: false }
    }
}
