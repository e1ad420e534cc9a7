//! A cluster as controllers see it: caches that show their own writes, and that know who has read what.

mod cache;
mod caching;
mod error;
mod event;
mod outcome;
mod overlay;
mod readers;
mod redact;
mod reply;
mod selection;
mod server;
mod target;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use k8s_openapi::api::core::v1::Namespace;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(crate) use self::cache::{Cache, Readiness, Registration};
pub use self::caching::Caching;
pub(crate) use self::error::WeakError;
pub use self::error::{Error, ErrorKind};
pub(crate) use self::event::{KeyEvent, Transition};
pub(crate) use self::outcome::Outcome;
pub(crate) use self::overlay::Observed;
pub(crate) use self::readers::{Interest, Projection, Reader};
pub(crate) use self::reply::{Reply, text};
pub use self::selection::Indexer;
pub(crate) use self::selection::Selection;
pub(crate) use self::server::{DEADLINE, Server};
pub(crate) use self::target::Address;
pub use self::target::{Kind, Name, Target};
pub use self::write::{Patch, Propagation};
pub(crate) use self::write::{Precondition, Verb, Write};
use crate::hash::HashMap;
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

/// Tells the clusters of a fleet apart, and a cluster from one that later has its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClusterId(pub(crate) u64);

/// What a cache has of each object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Detail {
    Whole,
    Metadata,
    /// See [`Scope::unselected`].
    Unselected,
}

pub(crate) struct Cluster {
    pub(crate) id: ClusterId,
    pub(crate) server: Server,
    pub(crate) informers: Informers,
    pub(crate) terms: Terms,
    /// Whether a reconcile that waits for a cache is suspended, and not cancelled.
    pub(crate) suspends_for_caches: AtomicBool,
    /// By resource, detail, and whether it is a share.
    caches: Mutex<HashMap<(ResourceType, Detail, bool), Arc<Cache>>>,
}

impl Cluster {
    pub(crate) fn new(client: kube::Client, informers: Informers, terms: Terms) -> Self {
        let id = ClusterId(crate::hash::unique_number());
        Self {
            id,
            server: Server::new(client),
            informers,
            terms,
            suspends_for_caches: false.into(),
            caches: Mutex::default(),
        }
    }

    /// The cache for readers of a resource, unless it is never cached. It may not have started.
    pub(crate) fn cache(
        &self,
        resource: &ResourceType,
        metadata_is_enough: bool,
        extent: Extent,
    ) -> Option<Arc<Cache>> {
        let scope = self.scope_within(resource, metadata_is_enough, extent)?;
        Some(self.cache_in(resource, if scope.metadata_only { Detail::Metadata } else { Detail::Whole }, scope))
    }

    /// The cache that also has the objects which a resource's selectors leave out, if they can leave any out.
    pub(crate) fn unselected_cache(&self, resource: &ResourceType, extent: Extent) -> Option<Arc<Cache>> {
        let scope =
            self.scope_within(resource, false, extent)?.unselected().filter(|_| self.follows_unselected(resource))?;
        Some(self.cache_in(resource, Detail::Unselected, scope))
    }

    /// A resource's selectors as text, if an edit can take an object out of them and such objects are followed.
    pub(crate) fn mutable_selectors(&self, resource: &ResourceType) -> Option<String> {
        let scope =
            self.scope(resource, false).filter(|scope| scope.is_selective() && self.follows_unselected(resource))?;
        let selectors = [scope.labels.to_string(), scope.fields.to_string()];
        scope.unselected().map(|_| Vec::from_iter(selectors.into_iter().filter(|text| !text.is_empty())).join(";"))
    }

    fn follows_unselected(&self, resource: &ResourceType) -> bool {
        self.terms.caching.get(resource).is_none_or(|caching| !caching.ignores_unselected)
    }

    /// The caches of a resource whose watches have begun, whole objects first. Any other will list after this moment.
    pub(crate) fn running_caches(&self, resource: &ResourceType) -> Vec<Arc<Cache>> {
        let is_sharded = self.terms.share.is_some() && resource.is_namespaced();
        let extents = if is_sharded { &[Extent::Whole, Extent::Share][..] } else { &[Extent::Whole] };
        let mut running = Vec::new();
        for detail in [Detail::Whole, Detail::Metadata, Detail::Unselected] {
            let scopes = extents.iter().filter_map(|&extent| {
                let scope = self.scope_within(resource, detail == Detail::Metadata, extent)?;
                match detail {
                    Detail::Whole => Some(scope).filter(|scope| !scope.metadata_only),
                    Detail::Metadata => Some(scope),
                    Detail::Unselected => scope.unselected(),
                }
            });
            let scopes = scopes.filter(|scope| self.informers.is_running(resource, scope.clone()));
            running.extend(scopes.map(|scope| self.cache_in(resource, detail, scope)));
        }
        running
    }

    /// Whether reads of a resource's objects give every field.
    pub(crate) fn keeps_every_field(&self, resource: &ResourceType) -> bool {
        self.scope(resource, false).is_none_or(|scope| scope.metadata_only || scope.transform == Default::default())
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
    pub(crate) fn record(&self, address: &Address, observed: Observed<'_>) {
        self.running_caches(&address.resource).iter().for_each(|cache| cache.record(&address.key, observed));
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
    pub(crate) fn check_would_hold(&self, child: &Address, body: &Value) -> Result<()> {
        let Some(scope) = self.scope(&child.resource, false) else { return Ok(()) };
        let scope = scope.applied_to(&child.resource);
        let labels: Option<BTreeMap<String, String>> = serde_json::from_value(body["metadata"]["labels"].clone()).ok();
        // Only the immutable fields are checked, since the server may set the others later.
        let fields = scope.fields.immutable_terms();
        let matches_fields = || {
            let mut defaulted = body.clone();
            if child.resource.holds_secrets() && body["type"].is_null() {
                defaulted["type"] = json!("Opaque");
            }
            fields.matches(&defaulted)
        };
        let why = if !scope.labels.matches(&labels) {
            format!("its kind is cached only if it matches {:?}", scope.labels.to_string())
        } else if !fields.is_empty() && !matches_fields() {
            format!("its kind is cached only if it matches {:?}", fields.to_string())
        } else if !self.has_namespace(&scope.namespaces, child.key.namespace()) {
            "its kind is not cached in that namespace".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(format_args!("own {child}"), why))
    }

    fn has_namespace(&self, namespaces: &Namespaces, name: &str) -> bool {
        match namespaces {
            Namespaces::All => true,
            Namespaces::Named(names) => names.contains(name),
            Namespaces::Changing(set) => set.names().contains(name),
            Namespaces::Labelled(labels) => {
                // Until some cache follows these namespaces, there is no cache that could miss the child.
                let scope = Scope { labels: labels.clone(), ..Scope::all_namespaces().metadata_only() };
                !self.informers.is_running(&ResourceType::of::<Namespace>(), scope.clone())
                    || !matches!(self.informers.get::<Namespace>(scope).get("", name), Ok(None))
            }
        }
    }

    pub(crate) fn is_optional(&self, resource: &ResourceType) -> bool {
        self.terms.caching.get(resource).is_some_and(|caching| caching.is_optional)
    }

    pub(crate) fn tracked_reads(&self) -> usize {
        self.caches.lock().values().map(|cache| cache.tracked_reads()).sum()
    }

    fn cache_in(&self, resource: &ResourceType, detail: Detail, scope: Scope) -> Arc<Cache> {
        let mut caches = self.caches.lock();
        let cache = caches
            .entry((resource.clone(), detail, scope.share.is_some()))
            .or_insert_with(|| Cache::new(self.informers.get_as(resource.clone(), scope), self.is_optional(resource)));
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
