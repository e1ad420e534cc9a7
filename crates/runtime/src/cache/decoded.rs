use std::any::{Any, TypeId};
use std::sync::Arc;

use super::Entry;

/// Counted in wire bytes. For pods, a full cache adds five to seven times that to the resident size.
const BUDGET_BYTES: u64 = 3 << 19;
/// Few, since a value must fit within one.
const SHARDS: usize = 2;
const TYPICAL_OBJECT_BYTES: u64 = 4 << 10;

type Key = (u64, TypeId);
type Weighed = (Arc<dyn Any + Send + Sync>, usize);

/// Recently decoded values, shared by all the informers of a factory and of the fleets that follow it.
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
        let mut options = quick_cache::OptionsBuilder::new();
        let options = options.estimated_items_capacity(items).weight_capacity(BUDGET_BYTES).shards(SHARDS).build();
        let options = options.expect("both capacities are set");
        Self(quick_cache::sync::Cache::with_options(options, ByWireSize, Default::default(), Default::default()))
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
