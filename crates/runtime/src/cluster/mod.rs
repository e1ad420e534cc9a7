//! A cluster as controllers see it: caches that show their own writes, and that know who has read what.

mod cache;
mod caching;
mod error;
mod overlay;
mod readers;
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
pub(crate) use self::readers::{Interest, Lens, Stamp, Wake, Waking};
pub use self::selection::Indexer;
pub(crate) use self::selection::Selection;
pub(crate) use self::server::{Call, Server, text};
pub(crate) use self::target::Address;
pub use self::target::{Kind, Name, Target};
use crate::scope::Namespaces;
use crate::{Informers, ResourceType, Scope};

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) struct Cluster {
    pub(crate) server: Server,
    informers: Informers,
    default_scope: Scope,
    caching: HashMap<ResourceType, Caching>,
    /// By resource, and whether it is metadata only.
    caches: Mutex<HashMap<(ResourceType, bool), Arc<Cache>>>,
}

impl Cluster {
    pub(crate) fn new(
        client: kube::Client,
        informers: Informers,
        default_scope: Scope,
        caching: HashMap<ResourceType, Caching>,
    ) -> Self {
        Self { server: Server::new(client), informers, default_scope, caching, caches: Mutex::default() }
    }

    /// The cache for readers of `T`, unless its kind is never cached. It may not have started.
    pub(crate) fn cache_of<T: Kind>(&self) -> Option<Arc<Cache>> {
        self.cache(&ResourceType::of::<T>(), T::metadata_api())
    }

    pub(crate) fn cache(&self, resource: &ResourceType, metadata_is_enough: bool) -> Option<Arc<Cache>> {
        let scope = self.scope(resource, metadata_is_enough)?;
        let mut caches = self.caches.lock();
        let cache = caches.entry((resource.clone(), scope.metadata_only)).or_insert_with(|| {
            let is_optional = self.caching.get(resource).is_some_and(|caching| caching.is_optional);
            Cache::new(self.informers.get_as(resource.clone(), scope), is_optional)
        });
        Some(cache.clone())
    }

    /// The caches of a resource whose watches have begun, whole objects first. Any other will list after this moment.
    pub(crate) fn running_caches(&self, resource: &ResourceType) -> Vec<Arc<Cache>> {
        let is_running = |metadata_only: &bool| {
            let scope = self.scope(resource, *metadata_only).filter(|scope| scope.metadata_only == *metadata_only);
            scope.is_some_and(|scope| self.informers.is_running(resource, scope))
        };
        [false, true]
            .into_iter()
            .filter(is_running)
            .filter_map(|metadata_only| self.cache(resource, metadata_only))
            .collect()
    }

    /// Makes reads show what a write did, or what the server said of its object afterwards.
    pub(crate) fn record(&self, address: &Address, outcome: Outcome<'_>) {
        self.running_caches(&address.resource).iter().for_each(|cache| cache.record(&address.key, outcome));
    }

    /// The namespaces that a query of them all covers, unless that is the whole cluster or is not known yet.
    pub(crate) fn namespaces(&self, resource: &ResourceType) -> Option<BTreeSet<String>> {
        match self.scope(resource, false).unwrap_or_else(|| self.default_scope.clone()).applied_to(resource).namespaces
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

    fn scope(&self, resource: &ResourceType, metadata_is_enough: bool) -> Option<Scope> {
        let scope = match self.caching.get(resource) {
            Some(Caching { is_cached: false, .. }) => return None,
            Some(Caching { scope: Some(scope), .. }) => scope.clone(),
            _ => self.default_scope.clone(),
        };
        Some(if metadata_is_enough { scope.metadata_only() } else { scope })
    }
}
