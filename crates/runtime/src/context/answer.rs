//! Answers a read from a cache where one can, and from the server where none can.

use std::sync::Arc;

use super::read::{Read, Reading};
use super::{Kind, Pass, trail};
use crate::cache::Entry;
use crate::cluster::{Address, Cache, Error, Extent, Interest, Lens, Readiness, Reply, Result, Selection};
use crate::{Object, ObjectKey, ResourceType, Scope};

/// Where an answer must come from.
pub(super) enum Origin {
    Cache(Arc<Cache>),
    /// The cache has only metadata, so it can do no more than tell of a change.
    ServerWatchedBy(Arc<Cache>),
    Server,
    /// The kind is not installed.
    Nowhere,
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
                (Some(found), _) => return Ok(self.cached(&address, found)?.map(Object::new)),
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
                    return self.cached(address, found);
                }
            }
            Origin::ServerWatchedBy(cache) => self.track(&cache, &interests, Read { lens: None, ..read }),
            Origin::Server => {}
            Origin::Nowhere => return Ok(None),
        }
        self.get_live(address).await
    }

    async fn get_live(&self, address: &Address) -> Result<Option<Arc<Entry>>> {
        self.get_from_server(address).await?.map(|reply| reply.to_entry(address)).transpose()
    }

    pub(super) async fn get_from_server(&self, address: &Address) -> Result<Option<Reply>> {
        let found = self.host.cluster.server.get(address).await;
        let success = |found: &Option<Reply>| state(found.as_ref().map(|reply| &*reply.metadata.resource_version));
        self.note_read(|| (format!("get {address} from the server"), trail::outcome(&found, success)));
        found
    }

    fn cached(&self, address: &Address, found: Option<Arc<Entry>>) -> Result<Option<Arc<Entry>>> {
        self.check_not_shed(&address.resource)?;
        self.note_read(|| (format!("get {address}"), state(found.as_ref().map(|entry| entry.resource_version()))));
        Ok(found)
    }

    /// Follows a read. A shard is dropped only after its tenure, so its objects cannot be taken for absent.
    fn check_not_shed(&self, resource: &ResourceType) -> Result<()> {
        if self.home.is_some() && !self.tenure.is_sure() {
            return Err(Error::refused(format_args!("read {resource}"), self.tenure.doubt()));
        }
        Ok(())
    }

    pub(super) async fn select(
        &self,
        resource: &ResourceType,
        selection: &dyn Selection,
        read: Read,
    ) -> Result<Vec<Arc<Entry>>> {
        let found = self.find_all(resource, selection, read).await;
        self.check_not_shed(resource)?;
        let outcome = || trail::outcome(&found, |found| format!("{} found", found.len()));
        self.note_read(|| (format!("list {resource} {}", selection.describe()), outcome()));
        found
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
    pub(super) async fn origin(&self, resource: &ResourceType, namespace: Option<&str>, read: Read) -> Result<Origin> {
        // Any other namespace may be another replica's, and the read must still be a trigger.
        let extent =
            if self.home.is_some() && self.home.as_deref() == namespace { Extent::Share } else { Extent::Whole };
        let cache =
            (read.reading != Reading::Live).then(|| self.host.cluster.cache(resource, read.metadata_is_enough, extent));
        let Some(cache) = cache.flatten() else { return Ok(Origin::Server) };
        cache.start(&self.host.name);
        let (mut states, mut is_listening) = (cache.informer.shared().state.subscribe(), false);
        if cache.is_optional {
            self.track(&cache, &[Interest::REFUSAL], read);
        }
        loop {
            // A key listens before its last look, so that it cannot miss the news.
            match cache.readiness(namespace, self.tenure.since) {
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
                    if matches!(cache.readiness(namespace, self.tenure.since), Readiness::Refused(_)) {
                        return Err(failure.into());
                    }
                }
                Readiness::NotYet if !std::mem::replace(&mut is_listening, true) => {
                    self.memory.track(&cache, &Interest::HEALTH, None)
                }
                Readiness::NotYet => {
                    self.note_read(|| (format!("read {resource}"), "its cache is being listed".into()));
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

fn state(version: Option<&str>) -> String {
    version.map_or("absent".into(), |version| format!("version {version}"))
}
