use std::hash::Hash;
use std::marker::PhantomData;

use super::{Informer, ReadError};
use crate::Object;
use crate::cache::{DecodeError, IndexId};

/// Finds an informer's objects by a key of your own. See [`Informer::index`].
pub struct Index<T, K> {
    informer: Informer<T>,
    id: IndexId,
    key: PhantomData<fn(K)>,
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
    Incomplete {
        /// The matches among the other objects.
        found: Vec<Object<T>>,
        /// Why each could not be indexed. Never empty.
        unfit: Vec<DecodeError>,
    },
}

impl<T, K: Hash + Eq + Send + Sync + 'static> Index<T, K> {
    pub(super) fn new(informer: Informer<T>, id: IndexId) -> Self {
        Self { informer, id, key: PhantomData }
    }

    /// The objects filed under a key, in no particular order.
    pub fn get(&self, key: impl Into<K>) -> Result<Vec<Object<T>>, LookupError<T>> {
        let key = key.into();
        let (found, unfit) = self.informer.store()?.look_up(self.id, &key);
        let found = found.into_iter().map(Object::new).collect();
        if unfit.is_empty() { Ok(found) } else { Err(LookupError::Incomplete { found, unfit }) }
    }
}

impl<T, K> Drop for Index<T, K> {
    fn drop(&mut self) {
        let _index = self.informer.shared().store.write().remove_index(self.id);
    }
}

impl<T> std::fmt::Debug for LookupError<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "LookupError({self})")
    }
}
