//! A cluster as controllers see it: caches that show their own writes, and that know who has read what.

mod cache;
mod caching;
mod error;
mod overlay;
mod readers;
mod redact;
mod reply;
mod selection;
mod server;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

pub(crate) use self::cache::{Cache, Readiness, Registration};
pub use self::caching::Caching;
pub(crate) use self::error::Cause;
pub use self::error::Error;
pub(crate) use self::overlay::Outcome;
pub(crate) use self::readers::{Interest, Lens, Reason, Stamp, Wake, Waking};
pub(crate) use self::reply::Reply;
pub use self::selection::Indexer;
pub(crate) use self::selection::Selection;
pub(crate) use self::server::{Call, Server, text};
pub(crate) use self::target::Address;
pub use self::target::{Kind, Name, Target};
use crate::scope::Namespaces;
use crate::share::Share;
use crate::{Informer, Informers, ResourceType, Scope};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// How much of its scope a cache stores.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Extent {
    Whole,
    /// Only the namespaces of this replica's shards.
    Share,
}

/// What a manager's builder says of its cluster.
pub(crate) struct Terms {
    pub(crate) default_scope: Scope,
    pub(crate) caching: HashMap<ResourceType, Caching>,
    pub(crate) share: Option<Share>,
    pub(crate) is_dry_run: bool,
}

pub(crate) struct Cluster {
    pub(crate) server: Server,
    pub(crate) informers: Informers,
    pub(crate) terms: Terms,
    /// By resource, whether it is metadata only, and whether it is a share.
    caches: Mutex<HashMap<(ResourceType, bool, bool), Arc<Cache>>>,
}

impl Cluster {
    pub(crate) fn new(client: kube::Client, informers: Informers, terms: Terms) -> Self {
        Self { server: Server::new(client), informers, terms, caches: Mutex::default() }
    }

    /// The cache for readers of a resource, unless it is never cached. It may not have started.
    pub(crate) fn cache(
        &self,
        resource: &ResourceType,
        metadata_is_enough: bool,
        extent: Extent,
    ) -> Option<Arc<Cache>> {
        Some(self.cache_in(resource, self.scope_within(resource, metadata_is_enough, extent)?))
    }

    /// The caches of a resource whose watches have begun, whole objects first. Any other will list after this moment.
    pub(crate) fn running_caches(&self, resource: &ResourceType) -> Vec<Arc<Cache>> {
        let is_sharded = self.terms.share.is_some() && resource.is_namespaced();
        let extents = if is_sharded { &[Extent::Whole, Extent::Share][..] } else { &[Extent::Whole] };
        let scopes = [false, true].into_iter().flat_map(|metadata_only| {
            let scopes = extents.iter().filter_map(move |&extent| self.scope_within(resource, metadata_only, extent));
            scopes.filter(move |scope| scope.metadata_only == metadata_only)
        });
        let running = scopes.filter(|scope| self.informers.is_running(resource, scope.clone()));
        running.map(|scope| self.cache_in(resource, scope)).collect()
    }

    /// A running informer that has the metadata of all of a resource, within the default namespaces.
    pub(crate) fn watch_metadata(&self, resource: &ResourceType) -> Informer<()> {
        let whole = Scope { namespaces: self.terms.default_scope.namespaces.clone(), ..Scope::all_namespaces() };
        let scopes = [whole.clone(), whole.clone().metadata_only()];
        let shared = scopes.into_iter().find(|scope| self.informers.is_running(resource, scope.clone()));
        // No cache has this scope, so a write to the resource cannot keep the informer running.
        let own = || whole.metadata_only().dropping("metadata.annotations").expect("the path is well formed");
        let informer = self.informers.get_as(resource.clone(), shared.unwrap_or_else(own));
        informer.start();
        informer
    }

    /// Those that some controller or task relies on.
    pub(crate) fn needed_caches(&self) -> Vec<Arc<Cache>> {
        self.caches.lock().values().filter(|cache| cache.has_started()).cloned().collect()
    }

    /// Stops storing a shard.
    pub(crate) fn shed(&self, shard: usize) {
        self.terms.share.iter().for_each(|share| share.set(shard, false));
        self.needed_caches().iter().filter(|cache| cache.scope().share.is_some()).for_each(|cache| cache.shed());
    }

    /// Makes reads show what a write did, or what the server said of its object afterwards.
    pub(crate) fn record(&self, address: &Address, outcome: Outcome<'_>) {
        self.running_caches(&address.resource).iter().for_each(|cache| cache.record(&address.key, outcome));
    }

    /// The namespaces that a query of them all covers, unless that is the whole cluster or is not known yet.
    pub(crate) fn namespaces(&self, resource: &ResourceType) -> Option<BTreeSet<String>> {
        match self
            .scope(resource, false)
            .unwrap_or_else(|| self.terms.default_scope.clone())
            .applied_to(resource)
            .namespaces
        {
            Namespaces::All => None,
            Namespaces::Named(names) => Some(names),
            Namespaces::Changing(set) => Some(set.names()),
            Namespaces::Labelled(_) => self.running_caches(resource).first().map(|cache| cache.listed_namespaces()),
        }
    }

    /// A child that its owner's queries could never find would be made again on every pass, and never be pruned.
    pub(crate) fn check_would_hold(&self, child: &Address, labels: &Option<BTreeMap<String, String>>) -> Result<()> {
        let Some(scope) = self.scope(&child.resource, false) else { return Ok(()) };
        let scope = scope.applied_to(&child.resource);
        let why = match &scope.namespaces {
            _ if !scope.labels.matches(labels) => {
                format!("its kind is cached only if it matches {:?}", scope.labels.to_string())
            }
            Namespaces::Named(names) if !names.contains(child.key.namespace()) => {
                "its kind is not cached in that namespace".into()
            }
            _ => return Ok(()),
        };
        Err(Error::refused(format_args!("own {child}"), why))
    }

    pub(crate) fn tracked_reads(&self) -> usize {
        self.caches.lock().values().map(|cache| cache.tracked_reads()).sum()
    }

    fn cache_in(&self, resource: &ResourceType, scope: Scope) -> Arc<Cache> {
        let mut caches = self.caches.lock();
        let cache = caches.entry((resource.clone(), scope.metadata_only, scope.share.is_some())).or_insert_with(|| {
            let is_optional = self.terms.caching.get(resource).is_some_and(|caching| caching.is_optional);
            Cache::new(self.informers.get_as(resource.clone(), scope), is_optional)
        });
        cache.clone()
    }

    fn scope_within(&self, resource: &ResourceType, metadata_is_enough: bool, extent: Extent) -> Option<Scope> {
        let share = self.terms.share.clone().filter(|_| extent == Extent::Share && resource.is_namespaced());
        Some(Scope { share, ..self.scope(resource, metadata_is_enough)? })
    }

    fn scope(&self, resource: &ResourceType, metadata_is_enough: bool) -> Option<Scope> {
        let scope = match self.terms.caching.get(resource) {
            Some(Caching { is_cached: false, .. }) => return None,
            Some(Caching { scope: Some(scope), .. }) => scope.clone(),
            _ => self.terms.default_scope.clone(),
        };
        Some(if metadata_is_enough { scope.metadata_only() } else { scope })
    }
}
