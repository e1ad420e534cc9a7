//! The queries that a reconcile can make, and how each is answered.

use std::any::TypeId;
use std::hash::Hash;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{Error, Interest, Kind, Result};
use crate::Query;
use crate::cache::{CustomIndex, DecodeError, Entry, IndexId, OwnerIndex, Store, read_isolated};
use crate::hash::stable_hash;

/// A view of some kind's objects that files them under keys, for [`Context::lookup`](crate::Context::lookup).
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// #[derive(serde::Deserialize)]
/// struct ByNode {
///     spec: Spec,
/// }
///
/// #[derive(serde::Deserialize)]
/// #[serde(rename_all = "camelCase")]
/// struct Spec {
///     node_name: Option<String>,
/// }
///
/// impl kube_lookout::context::Indexer for ByNode {
///     type Of = Pod;
///     type Key = String;
///
///     fn keys(self) -> impl IntoIterator<Item = String> {
///         self.spec.node_name
///     }
/// }
/// ```
pub trait Indexer: DeserializeOwned + 'static {
    /// The kind that it indexes.
    type Of: Kind;
    /// What objects are found by.
    type Key: Hash + Eq + Send + Sync + 'static;

    /// The keys of one object. This runs while the cache is locked, so it must be quick.
    fn keys(self) -> impl IntoIterator<Item = Self::Key>;
}

/// Gives the hashes of an object's keys.
pub(super) type KeyHashes = fn(&Entry) -> std::result::Result<Vec<u64>, DecodeError>;

/// A query of any sort.
pub(crate) trait Selection: Send + Sync {
    /// The narrowest list that has every match.
    fn query(&self) -> Query;

    fn interests(&self) -> Vec<Interest>;

    /// For people. It follows the name of the resource.
    fn describe(&self) -> String;

    fn matches(&self, entry: &Entry) -> Result<bool>;

    /// Whether its answer must also have the objects that a cache's selectors leave out.
    fn includes_unselected(&self) -> bool {
        false
    }

    /// Adds the index that it needs, unless the store has it.
    fn prepare(&self, _store: &parking_lot::RwLock<Store>) {}

    /// `namespace` is that of the query, if the resource has namespaces.
    fn find(&self, store: &Store, namespace: Option<&str>) -> Result<Vec<Arc<Entry>>>;
}

impl dyn Selection {
    pub(crate) fn children(namespace: &str, uid: &str) -> impl Selection + use<> {
        Children { query: Query::ownable_from(namespace), uid: uid.into() }
    }

    pub(crate) fn lookup<I: Indexer>(key: I::Key) -> impl Selection {
        Lookup::<I>(key)
    }
}

impl Selection for Query {
    fn query(&self) -> Query {
        self.clone()
    }

    fn interests(&self) -> Vec<Interest> {
        vec![Interest::Query(self.clone())]
    }

    fn describe(&self) -> String {
        let (place, labels) = (self.namespace.as_deref().unwrap_or("any namespace"), self.labels.to_string());
        format!("in {place}{}{labels}", if labels.is_empty() { "" } else { " with " })
    }

    fn matches(&self, entry: &Entry) -> Result<bool> {
        Ok(self.includes(entry.namespace()) && self.labels.matches(&entry.labels()))
    }

    fn find(&self, store: &Store, namespace: Option<&str>) -> Result<Vec<Arc<Entry>>> {
        Ok(store.select(namespace, &self.labels))
    }
}

struct Children {
    query: Query,
    uid: String,
}

impl Selection for Children {
    fn query(&self) -> Query {
        self.query.clone()
    }

    fn interests(&self) -> Vec<Interest> {
        vec![Interest::children(&self.uid)]
    }

    fn describe(&self) -> String {
        format!("controlled by {}", self.uid)
    }

    fn includes_unselected(&self) -> bool {
        true
    }

    /// A namespaced owner owns nothing outside its namespace, whatever a reference says.
    fn matches(&self, entry: &Entry) -> Result<bool> {
        Ok(self.query.includes(entry.namespace()) && entry.controller().is_some_and(|owner| owner.uid == self.uid))
    }

    fn prepare(&self, store: &parking_lot::RwLock<Store>) {
        Store::ensure_index(store, TypeId::of::<OwnerIndex>(), OwnerIndex::default);
    }

    fn find(&self, store: &Store, _: Option<&str>) -> Result<Vec<Arc<Entry>>> {
        let candidates = store.index::<OwnerIndex>(IndexId::OfType(TypeId::of::<OwnerIndex>())).candidates(&self.uid);
        let candidates = candidates.map(|slot| store.in_slot(slot));
        Ok(candidates.filter(|entry| self.matches(entry).unwrap_or(false)).cloned().collect())
    }
}

struct Lookup<I: Indexer>(I::Key);

impl<I: Indexer> Selection for Lookup<I> {
    fn query(&self) -> Query {
        Query::all()
    }

    fn interests(&self) -> Vec<Interest> {
        let hashes: KeyHashes = |entry| Ok(keys::<I>(entry)?.iter().map(stable_hash).collect());
        [Some(stable_hash(&self.0)), None].map(|key| Interest::Filed { index: TypeId::of::<I>(), hashes, key }).into()
    }

    /// Without the key, which may come from a Secret's data.
    fn describe(&self) -> String {
        format!("by the index {}", std::any::type_name::<I>())
    }

    fn matches(&self, entry: &Entry) -> Result<bool> {
        Ok(keys::<I>(entry)?.contains(&self.0))
    }

    fn prepare(&self, store: &parking_lot::RwLock<Store>) {
        Store::ensure_index(store, TypeId::of::<I>(), || CustomIndex::new(|view: I| Vec::from_iter(view.keys())));
    }

    fn find(&self, store: &Store, _: Option<&str>) -> Result<Vec<Arc<Entry>>> {
        let index: &CustomIndex<I::Key> = store.index(IndexId::OfType(TypeId::of::<I>()));
        // An object that could not be indexed might belong under any key.
        match index.keys.unfit().next() {
            Some(unfit) => Err(Error::from(unfit.clone())),
            None => Ok(index.slots(&self.0).map(|slot| store.in_slot(slot).clone()).collect()),
        }
    }
}

fn keys<I: Indexer>(entry: &Entry) -> std::result::Result<Vec<I::Key>, DecodeError> {
    read_isolated(entry, |view: I| Ok(view.keys().into_iter().collect()))
}
