use std::any::{Any, TypeId};
use std::sync::Arc;

use super::Entry;

/// Counted in wire bytes. A decoded value is typically two or three times that.
const BUDGET_BYTES: u64 = 4 << 20;
const TYPICAL_OBJECT_BYTES: u64 = 4 << 10;

type Key = (u64, TypeId);
type Weighed = (Arc<dyn Any + Send + Sync>, usize);

/// Recently decoded values, shared by all the informers of a factory, or of a fleet.
pub(crate) struct DecodedCache(quick_cache::sync::Cache<Key, Weighed, ByWireSize, foldhash::fast::RandomState>);

#[derive(Clone)]
struct ByWireSize;

impl quick_cache::Weighter<Key, Weighed> for ByWireSize {
    fn weight(&self, _: &Key, (_, weight): &Weighed) -> u64 {
        *weight as u64
    }
}

impl Default for DecodedCache {
    fn default() -> Self {
        let items = (BUDGET_BYTES / TYPICAL_OBJECT_BYTES) as usize;
        Self(quick_cache::sync::Cache::with(items, BUDGET_BYTES, ByWireSize, Default::default(), Default::default()))
    }
}

impl DecodedCache {
    pub(super) fn get<T: Any + Send + Sync>(&self, entry: &Entry) -> Option<Arc<T>> {
        self.0.get(&(entry.serial, TypeId::of::<T>()))?.0.downcast().ok()
    }

    pub(super) fn insert<T: Any + Send + Sync>(&self, entry: &Entry, value: Arc<T>) {
        self.0.insert((entry.serial, TypeId::of::<T>()), (value, entry.packed.unpacked_len() + size_of::<T>()));
    }
}
