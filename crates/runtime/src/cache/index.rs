use std::any::Any;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use kube_lookout_wire::ManagedFields;
use serde::de::DeserializeOwned;

use super::postings::{Postings, Slot, Slots};
use super::{DecodeError, Entry, object};
use crate::hash::RandomState;
use crate::report::report_panic;
use crate::selector::LabelSelector;

/// Follows the contents of a store, under its lock.
pub(crate) trait Index: Any + Send + Sync {
    fn update(&mut self, slot: Slot, old: Option<&Entry>, new: Option<&Entry>);
}

/// Files each object under the hashes of its labels. It gives candidates, which the selector must still pass.
#[derive(Default)]
pub(super) struct LabelIndex {
    postings: Postings<u64>,
    hasher: RandomState,
}

impl LabelIndex {
    /// The fewest slots among which all matches lie, if the selector requires any value.
    pub(super) fn candidates(&self, selector: &LabelSelector) -> Option<Vec<&Slots>> {
        let filed = |key: &str, value: &str| self.postings.get(&self.hasher.hash_one((key, value)));
        let choices =
            selector.required_values().map(|(key, values)| values.iter().filter_map(|value| filed(key, value)));
        choices.map(Vec::from_iter).min_by_key(|sets| sets.iter().map(|slots| slots.len()).sum::<usize>())
    }
}

impl Index for LabelIndex {
    fn update(&mut self, slot: Slot, old: Option<&Entry>, new: Option<&Entry>) {
        let [old, new] = [old, new].map(|entry| entry.map(|entry| entry.common.labels()));
        if old != new {
            for label in old.iter().flat_map(|labels| labels.iter()) {
                self.postings.remove(self.hasher.hash_one(label), slot);
            }
            for label in new.iter().flat_map(|labels| labels.iter()) {
                self.postings.insert(self.hasher.hash_one(label), slot);
            }
        }
    }
}

/// A user's function of a view of each object. An object that does not fit the view, or makes it panic, is set aside.
pub(crate) struct Reader<R> {
    read: ReadEntry<R>,
    unfit: BTreeMap<Slot, DecodeError>,
}

type ReadEntry<R> = Box<dyn Fn(&Entry) -> Result<R, DecodeError> + Send + Sync>;

impl<R> Reader<R> {
    pub(super) fn new<V: DeserializeOwned>(read: impl Fn(V) -> Result<R, String> + Send + Sync + 'static) -> Self {
        Self { read: Box::new(move |entry| read_isolated(entry, &read)), unfit: BTreeMap::new() }
    }

    pub(super) fn read(&mut self, slot: Slot, entry: Option<&Entry>) -> Option<R> {
        self.unfit.remove(&slot);
        (self.read)(entry?).map_err(|error| self.unfit.insert(slot, error)).ok()
    }

    pub(crate) fn unfit(&self) -> impl Iterator<Item = &DecodeError> {
        self.unfit.values()
    }
}

/// Calls a user's function on a view of an object. A panic becomes an error that names the object.
pub(crate) fn read_isolated<V: DeserializeOwned, R>(
    entry: &Entry,
    read: impl FnOnce(V) -> Result<R, String>,
) -> Result<R, DecodeError> {
    let outcome = catch_unwind(AssertUnwindSafe(|| object::view(entry, ManagedFields::Skip).map(read)));
    let outcome = outcome.unwrap_or_else(|panic| Ok(Err(format!("the index {}", report_panic(&*panic)))))?;
    outcome.map_err(|cause| DecodeError::new::<V>(entry, cause))
}

/// Files each object under the keys that a user's function gives for it.
pub(crate) struct CustomIndex<K> {
    pub(crate) keys: Reader<Vec<K>>,
    postings: Postings<Arc<K>>,
    /// By slot. Remembered, so that removal does not depend on the function giving the same keys twice.
    filed_under: Vec<Box<[Arc<K>]>>,
}

impl<K: Hash + Eq + Send + Sync + 'static> CustomIndex<K> {
    pub(crate) fn new<V: DeserializeOwned, I: IntoIterator<Item = K>>(
        keys: impl Fn(V) -> I + Send + Sync + 'static,
    ) -> Self {
        let keys = Reader::new(move |view| Ok(keys(view).into_iter().collect()));
        Self { keys, postings: Postings::default(), filed_under: Vec::new() }
    }

    pub(crate) fn slots(&self, key: &K) -> impl Iterator<Item = Slot> + use<'_, K> {
        self.postings.get(key).into_iter().flat_map(Slots::iter)
    }
}

impl<K: Hash + Eq + Send + Sync + 'static> Index for CustomIndex<K> {
    fn update(&mut self, slot: Slot, _: Option<&Entry>, new: Option<&Entry>) {
        let keys = self.keys.read(slot, new).unwrap_or_default();
        if self.filed_under.len() <= slot {
            self.filed_under.resize_with(slot + 1, Box::default);
        }
        let filed = &mut self.filed_under[slot];
        if filed.iter().map(|key| &**key).eq(&keys) {
            return;
        }
        for key in std::mem::take(filed) {
            self.postings.remove(key, slot);
        }
        let file = |key| {
            let key = Arc::new(key);
            let key = self.postings.key(&key).cloned().unwrap_or(key);
            self.postings.insert(key.clone(), slot);
            key
        };
        *filed = keys.into_iter().map(file).collect();
    }
}
