use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Informer, ReadError};
use crate::Object;
use crate::cache::{CustomIndex, DecodeError, Entry, IndexId, Selectors, StoreIndex};

/// Finds an informer's objects by a key of your own. See [`Informer::index`].
pub struct Index<T, K> {
    installed: Installed,
    types: PhantomData<fn(K) -> T>,
}

/// Finds the objects that select another by its labels. See [`Informer::selector_index`].
pub struct SelectorIndex<T> {
    installed: Installed,
    types: PhantomData<fn() -> T>,
}

/// Keeps an index in its store.
struct Installed {
    informer: Informer<()>,
    id: IndexId,
}

/// Why an index cannot give the whole answer.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum LookupError<T> {
    /// The cache cannot be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// Some objects could not be indexed, and any of them might belong under the key.
    #[error("{} objects could not be indexed; the first: {}", .unfit.len(), .unfit[0])]
    #[non_exhaustive]
    Incomplete {
        /// The matches among the other objects.
        found: Vec<Object<T>>,
        /// Why each could not be indexed. Never empty.
        unfit: Vec<DecodeError>,
    },
}

impl<T, K: Hash + Eq + Send + Sync + 'static> Index<T, K> {
    pub(super) fn new(informer: Informer<()>, index: CustomIndex<K>) -> Self {
        Self { installed: Installed::new(informer, index), types: PhantomData }
    }

    /// The objects filed under a key, in no particular order.
    pub fn get(&self, key: impl Into<K>) -> Result<Vec<Object<T>>, LookupError<T>> {
        let key = key.into();
        let store = self.installed.informer.store()?;
        self.installed.informer.covered_by_query(&store, None)?;
        let index: &CustomIndex<K> = store.index(self.installed.id);
        answer(index.slots(&key).map(|slot| store.in_slot(slot)), index.keys.unfit())
    }
}

impl<T> SelectorIndex<T> {
    pub(super) fn new(informer: Informer<()>, index: Selectors) -> Self {
        Self { installed: Installed::new(informer, index), types: PhantomData }
    }

    /// The objects in the namespace of `object` whose selectors match its labels, in no particular order. Those of a
    /// cluster-scoped resource select in every namespace.
    pub fn selecting<O>(&self, object: &Object<O>) -> Result<Vec<Object<T>>, LookupError<T>> {
        let Installed { informer, id } = &self.installed;
        let store = informer.store()?;
        let namespace = informer.covered(&store, object.namespace())?.unwrap_or_default();
        let index: &Selectors = store.index(*id);
        let unfit = index.reader.unfit().filter(|error| error.key().namespace() == namespace);
        answer(index.table.selecting(namespace, object.labels()).map(|slot| store.in_slot(slot)), unfit)
    }
}

fn answer<'a, T>(
    found: impl Iterator<Item = &'a Arc<Entry>>,
    unfit: impl Iterator<Item = &'a DecodeError>,
) -> Result<Vec<Object<T>>, LookupError<T>> {
    let (found, unfit) = (found.cloned().map(Object::new).collect(), Vec::from_iter(unfit.cloned()));
    if unfit.is_empty() { Ok(found) } else { Err(LookupError::Incomplete { found, unfit }) }
}

impl Installed {
    fn new(informer: Informer<()>, index: impl StoreIndex) -> Self {
        let id = informer.shared().store.write().add_index(index);
        Self { informer, id }
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        let _index = self.informer.shared().store.write().remove_index(self.id);
    }
}

impl<T> std::fmt::Debug for LookupError<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "LookupError({self})")
    }
}
