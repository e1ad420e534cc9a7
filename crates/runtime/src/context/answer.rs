//! Answers a read from a cache where one can, and from the server where none can.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::read::{Read, Reading};
use super::{Kind, Reconcile, trail};
use crate::cache::Entry;
use crate::cluster::{
    Address, Cache, Error, ErrorKind, Extent, Interest, Projection, Readiness, Reply, Result, Selection,
};
use crate::informer::Failure;
use crate::{Object, ObjectKey, ResourceType, Scope};

/// Where an answer must come from.
pub(super) enum Origin {
    Cache(Arc<Cache>),
    /// The cache has only metadata, so it can do no more than tell of a change.
    ServerWatchedBy(Arc<Cache>),
    /// The server, since the cache does not cover that namespace.
    Elsewhere,
    /// The server, since the caller or the kind's `Caching` says so.
    Server,
    /// The kind is not installed.
    Nowhere,
}

impl Reconcile {
    /// The object of a key, if it is within the scope. Its updates have a trigger of their own, with predicates.
    pub(crate) async fn own_object<T: Kind>(&self, key: &ObjectKey) -> Result<Option<Object<()>>> {
        let read = Read { projection: Some(Projection::existence()), ..Read::new(Reading::Tracked, T::metadata_api()) };
        let address = Address::new(ResourceType::of::<T>(), key.namespace(), key.name());
        loop {
            let origin = self.origin(&address.resource, Some(key.namespace()), read).await?;
            let (Origin::Cache(cache) | Origin::ServerWatchedBy(cache)) = &origin else { return Ok(None) };
            self.track(cache, &[Interest::object(&address.key)], read);
            match (cache.get(&address.key), &origin) {
                (Some(Some(_)), Origin::ServerWatchedBy(_)) => {
                    return Ok(self.get_live(&address).await?.map(Object::new));
                }
                (Some(found), _) => return Ok(self.cached(&address, found)?.map(Object::new)),
                (None, _) => {}
            }
        }
    }

    /// The object of a key that the selectors leave out, if its metadata passes a test.
    pub(crate) async fn unselected_object(
        &self,
        address: &Address,
        is_wanted: impl FnOnce(&Object<()>) -> bool,
    ) -> Result<Option<Object<()>>> {
        let read = Read::new(Reading::Untracked, true);
        let cache = self.unselected_cache(&address.resource, Some(address.key.namespace()), read).await?;
        let found = cache.and_then(|cache| cache.get(&address.key)?).map(Object::new);
        if found.as_ref().is_some_and(is_wanted) {
            Ok(self.get_live(address).await?.map(Object::new))
        } else {
            Ok(None)
        }
    }

    pub(super) async fn get(&self, address: &Address, read: Read) -> Result<Option<Arc<Entry>>> {
        let interests = [Interest::object(&address.key)];
        let is_watched = match self.origin(&address.resource, Some(address.key.namespace()), read).await? {
            Origin::Cache(cache) => {
                self.track(&cache, &interests, read);
                match cache.get(&address.key) {
                    Some(found) if found.is_some() || !cache.scope().is_selective() => {
                        return self.cached(address, found);
                    }
                    _ => !cache.scope().is_selective(),
                }
            }
            Origin::ServerWatchedBy(cache) => {
                self.track(&cache, &interests, Read { projection: None, ..read });
                !cache.scope().is_selective() || cache.get(&address.key).flatten().is_some()
            }
            Origin::Elsewhere => false,
            Origin::Server => true,
            Origin::Nowhere => return Ok(None),
        };
        if !is_watched && read.reading == Reading::Tracked && read.follows_unselected {
            self.follow_unselected(address, read).await?;
        }
        self.get_live(address).await
    }

    /// Makes an object that its kind's cache leaves out a trigger even so, by a watch if one can cover it.
    async fn follow_unselected(&self, address: &Address, read: Read) -> Result<()> {
        let cache = self.unselected_cache(&address.resource, Some(address.key.namespace()), read).await?;
        let is_watched = cache.is_some_and(|cache| {
            self.track(&cache, &[Interest::object(&address.key)], Read { projection: None, ..read });
            !cache.scope().is_selective() || cache.get(&address.key).flatten().is_some()
        });
        self.calls.lock().needs_polling |= !is_watched;
        Ok(())
    }

    /// Why a cache that this reconcile has read may be missing changes. The key is requeued when that cache is live again.
    pub(super) fn stale_cache(&self) -> Option<Failure> {
        let caches = self.calls.lock().caches_read.clone();
        caches.iter().filter(|cache| cache.staleness().is_some()).find_map(|cache| {
            self.retained.track(cache, &Interest::RECOVERY, None);
            cache.staleness()
        })
    }

    pub(super) async fn get_live(&self, address: &Address) -> Result<Option<Arc<Entry>>> {
        self.get_from_server(address).await?.map(|reply| reply.to_entry(address)).transpose()
    }

    pub(super) async fn get_from_server(&self, address: &Address) -> Result<Option<Reply>> {
        let found = self.cluster.server.get(address, self.cluster.is_optional(&address.resource)).await;
        let success = |found: &Option<Reply>| state(found.as_ref().map(|reply| &*reply.metadata.resource_version));
        self.note_read(|| (format!("get {address} from the server"), trail::outcome(&found, success)));
        found
    }

    fn cached(&self, address: &Address, found: Option<Arc<Entry>>) -> Result<Option<Arc<Entry>>> {
        self.check_not_shed(&address.resource)?;
        self.note_read(|| (format!("get {address}"), state(found.as_ref().map(|entry| entry.resource_version()))));
        Ok(found)
    }

    /// Follows a read. A shard is dropped only after its lease term, so its objects cannot be taken for absent.
    fn check_not_shed(&self, resource: &ResourceType) -> Result<()> {
        if self.lease.shard_namespace.is_some() && !self.lease.term.is_sure() {
            return Err(Error::new(ErrorKind::Cancelled, format_args!("read {resource}"), self.lease.term.doubt()));
        }
        Ok(())
    }

    pub(super) async fn select(
        &self,
        resource: &ResourceType,
        selection: &dyn Selection,
        read: Read,
    ) -> Result<Vec<Arc<Entry>>> {
        let found = async {
            let mut found = self.find_all(resource, selection, read).await?;
            if selection.includes_unselected() && read.reading != Reading::Live {
                self.add_unselected(resource, selection, read, &mut found).await?;
            }
            Ok(found)
        };
        let found = found.await;
        self.check_not_shed(resource)?;
        let outcome = || trail::outcome(&found, |found| format!("{} found", found.len()));
        self.note_read(|| (format!("list {resource} {}", selection.describe()), outcome()));
        found
    }

    async fn add_unselected(
        &self,
        resource: &ResourceType,
        selection: &dyn Selection,
        read: Read,
        found: &mut Vec<Arc<Entry>>,
    ) -> Result<()> {
        let namespace = selection.query().applied_to(resource).namespace;
        let Some(cache) = self.unselected_cache(resource, namespace.as_deref(), read).await? else { return Ok(()) };
        self.track(&cache, &selection.interests(), Read { projection: None, ..read });
        let selected = crate::hash::HashSet::from_iter(found.iter().map(|entry| entry.key()));
        let keys = cache.select(selection).transpose()?.into_iter().flatten().map(|entry| entry.key());
        for key in Vec::from_iter(keys.filter(|key| !selected.contains(key))) {
            let live = self.get_live(&Address { resource: resource.clone(), key }).await?;
            found.extend(live.filter(|live| selection.matches(live).unwrap_or(false)));
        }
        Ok(())
    }

    async fn find_all(
        &self,
        resource: &ResourceType,
        selection: &dyn Selection,
        read: Read,
    ) -> Result<Vec<Arc<Entry>>> {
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
                self.track(&cache, &[Interest::Query(query.clone())], Read { projection: None, ..read });
                scope = cache.scope().clone();
            }
            Origin::Elsewhere => self.calls.lock().needs_polling |= read.reading == Reading::Tracked,
            Origin::Server => {}
            Origin::Nowhere => return Ok(Vec::new()),
        }
        let scope = Scope { labels: scope.labels.and(query.labels), metadata_only: read.metadata_is_enough, ..scope };
        let covered = query.namespace.map(|name| [name].into()).or_else(|| self.cluster.namespaces(resource));
        let namespaces = covered.map_or(vec![None], |names| names.into_iter().map(Some).collect());
        let mut listed = Vec::new();
        for namespace in namespaces {
            self.cluster.server.list(resource, namespace, &scope, &mut listed).await?;
        }
        listed
            .into_iter()
            .filter_map(|entry| selection.matches(&entry).map(|is| is.then_some(entry)).transpose())
            .collect()
    }

    pub(super) async fn origin(&self, resource: &ResourceType, namespace: Option<&str>, read: Read) -> Result<Origin> {
        let cached = || self.cluster.cache(resource, read.metadata_is_enough, self.extent(namespace));
        match (read.reading != Reading::Live).then(cached).flatten() {
            Some(cache) => self.wait_for(cache, namespace, read).await,
            None => Ok(Origin::Server),
        }
    }

    async fn unselected_cache(
        &self,
        resource: &ResourceType,
        namespace: Option<&str>,
        read: Read,
    ) -> Result<Option<Arc<Cache>>> {
        let Some(cache) = self.cluster.unselected_cache(resource, self.extent(namespace)) else { return Ok(None) };
        match self.wait_for(cache, namespace, read).await? {
            Origin::Cache(cache) | Origin::ServerWatchedBy(cache) => Ok(Some(cache)),
            _ => Ok(None),
        }
    }

    /// Any namespace but the key's own may be another replica's, and a read there must still be a trigger.
    fn extent(&self, namespace: Option<&str>) -> Extent {
        let own = self.lease.shard_namespace.as_deref();
        if own.is_some() && own == namespace { Extent::Share } else { Extent::Whole }
    }

    /// Waits, if need be, until a cache can say what it is able to answer.
    async fn wait_for(&self, cache: Arc<Cache>, namespace: Option<&str>, read: Read) -> Result<Origin> {
        let resource = cache.informer.resource().clone();
        cache.start(&self.controller.names.name);
        {
            let caches_read = &mut self.calls.lock().caches_read;
            if !caches_read.iter().any(|other| Arc::ptr_eq(other, &cache)) {
                caches_read.push(cache.clone());
            }
        }
        let mut states = cache.informer.shared().state.subscribe();
        let mut is_listening = false;
        if cache.is_optional {
            self.track(&cache, &[Interest::REFUSAL], read);
        }
        loop {
            // A key listens before its last look, so that it cannot miss the event.
            match cache.readiness(namespace, self.lease.term.since) {
                Readiness::Ready if cache.is_metadata_only() && !read.metadata_is_enough => {
                    return Ok(Origin::ServerWatchedBy(cache));
                }
                Readiness::Ready => return Ok(Origin::Cache(cache)),
                Readiness::Elsewhere => return Ok(Origin::Elsewhere),
                Readiness::Missing => return Ok(Origin::Nowhere),
                Readiness::Stopped => {
                    return Err(Error::new(
                        ErrorKind::Cancelled,
                        format_args!("read {resource}"),
                        "its informer was stopped",
                    ));
                }
                Readiness::Refused(failure) => {
                    self.retained.track(&cache, &Interest::REFUSAL, None);
                    if matches!(cache.readiness(namespace, self.lease.term.since), Readiness::Refused(_)) {
                        return Err(failure.into());
                    }
                }
                Readiness::NotYet if !std::mem::replace(&mut is_listening, true) => {
                    self.retained.track(&cache, &Interest::HEALTH, None)
                }
                Readiness::NotYet => {
                    self.note_read(|| (format!("read {resource}"), "its cache is being listed".into()));
                    if !self.cluster.suspends_for_caches.load(Ordering::Relaxed) {
                        self.needs_cache.notify_one();
                    }
                    _ = states.changed().await;
                }
            }
        }
    }

    /// Comes before the read, so that no change can fall between the two.
    fn track(&self, cache: &Arc<Cache>, interests: &[Interest], read: Read) {
        if read.reading == Reading::Tracked {
            interests.iter().for_each(|interest| self.retained.track(cache, interest, read.projection));
        }
    }
}

fn state(version: Option<&str>) -> String {
    version.map_or("absent".into(), |version| format!("version {version}"))
}
