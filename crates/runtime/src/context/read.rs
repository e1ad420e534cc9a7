use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Context, Indexer, Kind, Name, Pass, Target};
use crate::cache::Entry;
use crate::cluster::{Address, Cache, Call, Error, Interest, Lens, Readiness, Result, Selection};
use crate::informer::State;
use crate::{Object, ObjectKey, Query, ResourceType, Scope};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Tracked,
    Untracked,
    Live,
}

/// The terms of one read.
#[derive(Clone, Copy)]
pub(super) struct Read {
    reading: Reading,
    lens: Option<Lens>,
    metadata_is_enough: bool,
}

/// Where an answer must come from.
enum Origin {
    Cache(Arc<Cache>),
    /// The cache has only metadata, so it can do no more than tell of a change.
    ServerWatchedBy(Arc<Cache>),
    Server,
    /// The kind is not installed.
    Nowhere,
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
        Ok(match self.pass.origin(&resource, None, read).await? {
            Origin::Cache(cache) | Origin::ServerWatchedBy(cache) => {
                !matches!(cache.informer.state(), State::Absent(_))
            }
            Origin::Server => !crate::source::Source::is_uninstalled(&self.client(), &resource).await,
            Origin::Nowhere => false,
        })
    }

    /// Reads a subresource, such as `scale`, from the server. This is no trigger.
    pub async fn subresource<K>(&self, target: impl Into<Target<K>>, name: &str) -> Result<Value> {
        let call = Call { subresource: Some(name.into()), ..Call::new("get", target.into().address, Value::Null) };
        self.pass.host.cluster.server.send(&call).await
    }

    async fn find<K: Kind>(&self, name: Name<'_>, lens: Option<Lens>) -> Result<Option<Object<K>>> {
        let address = self.pass.locate(ResourceType::of::<K>(), name)?;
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

impl Pass {
    /// The object of a key, if it is within the scope. Its updates have a trigger of their own, with predicates.
    pub(crate) async fn own_object<T: Kind>(&self, key: &ObjectKey) -> Result<Option<Object<()>>> {
        let read =
            Read { reading: Reading::Tracked, lens: Some(Lens::existence()), metadata_is_enough: T::metadata_api() };
        let address = Address::new(ResourceType::of::<T>(), key.namespace(), key.name());
        loop {
            let origin = self.origin(&address.resource, Some(key.namespace()), read).await?;
            let (Origin::Cache(cache) | Origin::ServerWatchedBy(cache)) = &origin else { return Ok(None) };
            self.track(cache, &[Interest::object(&address.key)], read);
            match (cache.get(&address.key), &origin) {
                (Some(Some(_)), Origin::ServerWatchedBy(_)) => {
                    return Ok(self.get_live(&address).await?.map(Object::new));
                }
                (Some(found), _) => return Ok(found.map(Object::new)),
                (None, _) => {}
            }
        }
    }

    pub(super) async fn get(&self, address: &Address, read: Read) -> Result<Option<Arc<Entry>>> {
        let interests = [Interest::object(&address.key)];
        match self.origin(&address.resource, Some(address.key.namespace()), read).await? {
            Origin::Cache(cache) => {
                self.track(&cache, &interests, read);
                if let Some(found) =
                    cache.get(&address.key).filter(|found| found.is_some() || !cache.scope().is_selective())
                {
                    return Ok(found);
                }
            }
            Origin::ServerWatchedBy(cache) => self.track(&cache, &interests, Read { lens: None, ..read }),
            Origin::Server => {}
            Origin::Nowhere => return Ok(None),
        }
        self.get_live(address).await
    }

    async fn get_live(&self, address: &Address) -> Result<Option<Arc<Entry>>> {
        self.host.cluster.server.get(address).await?.map(|object| entry(address, &object)).transpose()
    }

    async fn select(&self, resource: &ResourceType, selection: &dyn Selection, read: Read) -> Result<Vec<Arc<Entry>>> {
        let query = selection.query().applied_to(resource);
        let mut scope = Scope::all_namespaces();
        match self.origin(resource, query.namespace.as_deref(), read).await? {
            Origin::Cache(cache) => {
                self.track(&cache, &selection.interests(), read);
                if let Some(found) = cache.select(selection) {
                    return found;
                }
            }
            Origin::ServerWatchedBy(cache) => {
                self.track(&cache, &[Interest::Query(query.clone())], Read { lens: None, ..read });
                scope = cache.scope().clone();
            }
            Origin::Server => {}
            Origin::Nowhere => return Ok(Vec::new()),
        }
        let scope = Scope { labels: scope.labels.and(query.labels), metadata_only: read.metadata_is_enough, ..scope };
        let covered = query.namespace.map(|name| [name].into()).or_else(|| self.host.cluster.namespaces(resource));
        let namespaces = covered.map_or(vec![None], |names| names.into_iter().map(Some).collect());
        let mut listed = Vec::new();
        for namespace in namespaces {
            self.host.cluster.server.list(resource, namespace, &scope, &mut listed).await?;
        }
        listed
            .into_iter()
            .filter_map(|entry| selection.matches(&entry).map(|is| is.then_some(entry)).transpose())
            .collect()
    }

    /// Waits, if need be, until the cache can say what it is able to answer.
    async fn origin(&self, resource: &ResourceType, namespace: Option<&str>, read: Read) -> Result<Origin> {
        let cache = (read.reading != Reading::Live).then(|| self.host.cluster.cache(resource, read.metadata_is_enough));
        let Some(cache) = cache.flatten() else { return Ok(Origin::Server) };
        cache.start(&self.host.name);
        let (mut states, mut is_listening) = (cache.informer.shared().state.subscribe(), false);
        if cache.is_optional {
            self.track(&cache, &[Interest::REFUSAL], read);
        }
        loop {
            // A key listens before its last look, so that it cannot miss the news.
            match cache.readiness(namespace) {
                Readiness::Ready if cache.is_metadata_only() && !read.metadata_is_enough => {
                    return Ok(Origin::ServerWatchedBy(cache));
                }
                Readiness::Ready => return Ok(Origin::Cache(cache)),
                Readiness::Elsewhere => return Ok(Origin::Server),
                Readiness::Missing => return Ok(Origin::Nowhere),
                Readiness::Stopped => {
                    return Err(Error::refused(format_args!("read {resource}"), "its informer was stopped"));
                }
                Readiness::Refused(failure) => {
                    self.memory.track(&cache, &Interest::REFUSAL, None);
                    if matches!(cache.readiness(namespace), Readiness::Refused(_)) {
                        return Err(failure.into());
                    }
                }
                Readiness::NotYet if !std::mem::replace(&mut is_listening, true) => {
                    self.memory.track(&cache, &Interest::HEALTH, None)
                }
                Readiness::NotYet => {
                    self.parked.notify_one();
                    _ = states.changed().await;
                }
            }
        }
    }

    /// Comes before the read, so that no change can fall between the two.
    fn track(&self, cache: &Arc<Cache>, interests: &[Interest], read: Read) {
        if read.reading == Reading::Tracked {
            interests.iter().for_each(|interest| self.memory.track(cache, interest, read.lens));
        }
    }
}

/// An object from a reply, in the form that caches give.
pub(super) fn entry(address: &Address, object: &Value) -> Result<Arc<Entry>> {
    Entry::from_json(&address.resource, object).map_err(|error| Error::refused(format_args!("read {address}"), error))
}
