use std::hash::BuildHasher;

use serde::de::DeserializeOwned;

use super::index::{Index, Reader};
use super::postings::{Postings, Slot, Slots};
use super::{Entry, Labels};
use crate::hash::HashMap;
use crate::hash::RandomState;
use crate::selector::{LabelSelector, SelectorError};

/// Finds the selectors that match some labels.
///
/// Each is filed under just one label that it requires, so a query visits only those that share a label with it.
#[derive(Default)]
pub(crate) struct SelectorTable {
    /// By the hash of a namespace and a label, or of a namespace alone for selectors that require no value.
    postings: Postings<u64>,
    filed: HashMap<Slot, (LabelSelector, Vec<u64>)>,
    hasher: RandomState,
}

/// A table of the selectors that a store's own objects have.
pub(crate) struct Selectors {
    pub(crate) reader: Reader<Option<LabelSelector>>,
    pub(crate) table: SelectorTable,
}

impl SelectorTable {
    pub(crate) fn insert(&mut self, slot: Slot, namespace: &str, selector: LabelSelector) {
        let keys = self.keys_for(namespace, &selector);
        keys.iter().for_each(|&key| self.postings.insert(key, slot));
        self.filed.insert(slot, (selector, keys));
    }

    pub(crate) fn remove(&mut self, slot: Slot) {
        for key in self.filed.remove(&slot).into_iter().flat_map(|(_, keys)| keys) {
            self.postings.remove(key, slot);
        }
    }

    pub(crate) fn selecting(&self, namespace: &str, labels: Labels<'_>) -> impl Iterator<Item = Slot> {
        let keys = labels.iter().map(Some).chain([None]).map(move |label| self.key(namespace, label));
        let candidates = keys.filter_map(|key| self.postings.get(&key)).flat_map(Slots::iter);
        candidates.filter(move |slot| self.filed[slot].0.matches(&labels))
    }

    /// The rarest label, so that one which every selector has, such as `part-of`, does not collect them all.
    fn keys_for(&self, namespace: &str, selector: &LabelSelector) -> Vec<u64> {
        let choices = selector.required_values().map(|(name, values)| {
            values.iter().map(|value| self.key(namespace, Some((name, value)))).collect::<Vec<_>>()
        });
        let crowd =
            |keys: &Vec<u64>| keys.iter().filter_map(|key| self.postings.get(key)).map(Slots::len).sum::<usize>();
        choices.min_by_key(crowd).unwrap_or_else(|| vec![self.key(namespace, None)])
    }

    fn key(&self, namespace: &str, label: Option<(&str, &str)>) -> u64 {
        self.hasher.hash_one((namespace, label))
    }
}

impl Selectors {
    pub(crate) fn new<V: DeserializeOwned>(
        selector: impl Fn(V) -> Result<Option<LabelSelector>, SelectorError> + Send + Sync + 'static,
    ) -> Self {
        let reader = Reader::new(move |view| selector(view).map_err(|error| error.to_string()));
        Self { reader, table: SelectorTable::default() }
    }
}

impl Index for Selectors {
    fn update(&mut self, slot: Slot, _: Option<&Entry>, new: Option<&Entry>) {
        self.table.remove(slot);
        if let Some((selector, entry)) = self.reader.read(slot, new).flatten().zip(new) {
            self.table.insert(slot, entry.namespace(), selector);
        }
    }
}
