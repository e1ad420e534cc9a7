use std::any::{Any, TypeId};
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use hashbrown::HashTable;
use parking_lot::RwLock;
use slab::Slab;
use tokio::time::Instant;

use super::Entry;
use super::index::{Index, LabelIndex};
use super::postings::Slot;
use crate::hash::{HashMap, HashSet};
use crate::selector::LabelSelector;

/// What a write did to a store.
#[derive(Clone)]
pub(crate) enum Change {
    Added(Arc<Entry>),
    Updated { old: Arc<Entry>, new: Arc<Entry> },
    Deleted { last: Arc<Entry>, final_state_unknown: bool },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum IndexId {
    /// It goes with its handle.
    Numbered(u64),
    /// It stays.
    OfType(TypeId),
}

/// How far the entries of a namespace have come.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    /// Of the last list or event, if versions have an order.
    pub(crate) version: Option<u128>,
    pub(crate) list_began: Instant,
}

impl Change {
    pub(crate) fn latest(&self) -> &Arc<Entry> {
        let (Self::Added(entry) | Self::Updated { new: entry, .. } | Self::Deleted { last: entry, .. }) = self;
        entry
    }
}

/// The current entries of one informer, and their indexes.
#[derive(Default)]
pub(crate) struct Store {
    slots: Slab<Arc<Entry>>,
    /// By namespace, then by name, so the namespace index costs nothing.
    names: HashMap<Box<str>, HashTable<Slot>>,
    /// Of the namespaces that have been listed one by one.
    listed: HashMap<Box<str>, Progress>,
    /// The namespaces that are being watched one by one, and whose first list has not arrived.
    awaited: HashSet<Box<str>>,
    /// Of a list of them all.
    listed_at_once: Option<Progress>,
    /// Built by the first query that can use it.
    labels: OnceLock<LabelIndex>,
    custom: HashMap<IndexId, Box<dyn Index>>,
    indexes_added: u64,
}

impl Store {
    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&Arc<Entry>> {
        self.find(namespace, name).map(|slot| &self.slots[slot])
    }

    pub(crate) fn has_listed(&self, namespace: &str) -> bool {
        self.listed.contains_key(namespace)
    }

    pub(crate) fn await_list(&mut self, namespace: &str) {
        self.awaited.insert(namespace.into());
    }

    /// Whether the first list of one namespace, or of any, is still to come.
    pub(crate) fn awaits(&self, namespace: Option<&str>) -> bool {
        namespace.map_or(!self.awaited.is_empty(), |namespace| self.awaited.contains(namespace))
    }

    pub(crate) fn listed_namespaces(&self) -> impl Iterator<Item = &str> {
        self.listed.keys().map(|name| &**name)
    }

    pub(crate) fn progress(&self, namespace: &str) -> Option<Progress> {
        self.listed_at_once.or_else(|| self.listed.get(namespace).copied())
    }

    /// Whether what it holds of one namespace, or of all, comes from lists that began no earlier than this.
    pub(crate) fn is_listed_since(&self, namespace: Option<&str>, time: Instant) -> bool {
        match namespace.and_then(|namespace| self.progress(namespace)).or(self.listed_at_once) {
            Some(progress) => progress.list_began >= time,
            None => self.listed.values().all(|progress| progress.list_began >= time),
        }
    }

    pub(crate) fn set_progress(&mut self, namespace: Option<&str>, progress: Progress) {
        match namespace {
            Some(namespace) => {
                self.awaited.remove(namespace);
                self.listed.insert(namespace.into(), progress);
            }
            None => self.listed_at_once = Some(progress),
        }
    }

    pub(crate) fn advance(&mut self, namespace: Option<&str>, version: Option<u128>) {
        if let Some(progress) =
            namespace.map_or(self.listed_at_once.as_mut(), |namespace| self.listed.get_mut(namespace))
        {
            progress.version = version;
        }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.slots.iter().map(|(_, entry)| entry)
    }

    pub(crate) fn select(&self, namespace: Option<&str>, labels: &LabelSelector) -> Vec<Arc<Entry>> {
        let in_namespace = namespace.map(|namespace| self.names.get(namespace));
        let scanned = in_namespace.map_or(self.len(), |names| names.map_or(0, HashTable::len));
        let by_label = labels.required_values().next().and_then(|_| self.label_index().candidates(labels));
        let by_label = by_label.filter(|sets| sets.iter().map(|slots| slots.len()).sum::<usize>() < scanned);

        let matches = |entry: &&Arc<Entry>| {
            namespace.is_none_or(|namespace| entry.namespace() == namespace) && labels.matches(&entry.common.labels())
        };
        let entry = |slot| &self.slots[slot];
        match (by_label, in_namespace) {
            (Some(sets), _) => sets.iter().flat_map(|slots| slots.iter()).map(entry).filter(matches).cloned().collect(),
            (None, Some(names)) => names.into_iter().flatten().copied().map(entry).filter(matches).cloned().collect(),
            (None, None) => self.entries().filter(matches).cloned().collect(),
        }
    }

    /// Stores an object's newest state. One with the same name and another UID was deleted unseen.
    pub(crate) fn put(&mut self, new: Arc<Entry>, changes: &mut Vec<Change>) {
        match self.find(new.namespace(), new.name()) {
            Some(slot) if self.slots[slot].is_same_state(&new) => {}
            Some(slot) if self.slots[slot].uid() == new.uid() => {
                let old = std::mem::replace(&mut self.slots[slot], new.clone());
                self.reindex(slot, Some(&old), Some(&new));
                changes.push(Change::Updated { old, new });
            }
            namesake => {
                changes.extend(namesake.map(|slot| self.remove_unseen(slot)));
                self.insert(&new);
                changes.push(Change::Added(new));
            }
        }
    }

    /// Removes an object whose deletion was seen, with its final state.
    pub(crate) fn delete(&mut self, last: Arc<Entry>, changes: &mut Vec<Change>) {
        let Some(slot) = self.find(last.namespace(), last.name()) else { return };
        changes.push(if self.slots[slot].uid() == last.uid() {
            self.remove(slot);
            Change::Deleted { last, final_state_unknown: false }
        } else {
            self.remove_unseen(slot)
        });
    }

    /// Makes a list the whole content of one namespace, or of all. Deletions come first.
    pub(crate) fn replace(&mut self, namespace: Option<&str>, listed: Vec<Arc<Entry>>, changes: &mut Vec<Change>) {
        let mut is_listed = vec![false; self.slots.capacity()];
        for slot in listed.iter().filter_map(|entry| self.find(entry.namespace(), entry.name())) {
            is_listed[slot] = true;
        }
        let mut gone: Vec<Slot> = match namespace {
            Some(namespace) => self.names.get(namespace).into_iter().flatten().copied().collect(),
            None => self.slots.iter().map(|(slot, _)| slot).collect(),
        };
        gone.retain(|&slot| !is_listed[slot]);
        gone.sort_unstable();
        changes.reserve(gone.len() + listed.len().saturating_sub(self.len()));
        changes.extend(gone.into_iter().map(|slot| self.remove_unseen(slot)));
        for entry in listed {
            self.put(entry, changes);
        }
    }

    /// Removes a namespace that is no longer watched.
    pub(crate) fn forget(&mut self, namespace: &str, changes: &mut Vec<Change>) {
        self.replace(Some(namespace), Vec::new(), changes);
        self.listed.remove(namespace);
        self.awaited.remove(namespace);
    }

    pub(crate) fn retain_namespaces(&mut self, keeps: impl Fn(&str) -> bool, changes: &mut Vec<Change>) {
        let leaving = self.names.iter().filter(|(namespace, _)| !keeps(namespace));
        let gone: Vec<Slot> = leaving.flat_map(|(_, slots)| slots).copied().collect();
        changes.extend(gone.into_iter().map(|slot| self.remove_unseen(slot)));
    }

    /// Puts copies in place of their originals, unless those have changed meanwhile.
    pub(crate) fn relocate(&mut self, copies: Vec<Arc<Entry>>) {
        for copy in copies {
            let original =
                self.find(copy.namespace(), copy.name()).filter(|&slot| self.slots[slot].is_same_state(&copy));
            if let Some(slot) = original {
                self.slots[slot] = copy;
            }
        }
    }

    pub(crate) fn add_index(&mut self, index: impl Index) -> IndexId {
        self.indexes_added += 1;
        let id = IndexId::Numbered(self.indexes_added);
        self.custom.insert(id, Box::new(self.filled(index)));
        id
    }

    /// Adds an index for good, unless the store has it.
    pub(crate) fn ensure_index<I: Index>(this: &RwLock<Self>, id: TypeId, new: impl FnOnce() -> I) {
        let id = IndexId::OfType(id);
        if !this.read().custom.contains_key(&id) {
            let mut store = this.write();
            if !store.custom.contains_key(&id) {
                let index = store.filled(new());
                store.custom.insert(id, Box::new(index));
            }
        }
    }

    /// The caller drops the index once the store is unlocked, since the user's function may own anything.
    pub(crate) fn remove_index(&mut self, id: IndexId) -> impl Sized + use<> {
        self.custom.remove(&id)
    }

    pub(crate) fn index<I: Index>(&self, id: IndexId) -> &I {
        let index: &dyn Any = &*self.custom[&id];
        index.downcast_ref().expect("an index's handle has its type")
    }

    pub(crate) fn in_slot(&self, slot: Slot) -> &Arc<Entry> {
        &self.slots[slot]
    }

    fn label_index(&self) -> &LabelIndex {
        self.labels.get_or_init(|| self.filled(LabelIndex::default()))
    }

    fn filled<I: Index>(&self, mut index: I) -> I {
        self.slots.iter().for_each(|(slot, entry)| index.update(slot, None, Some(entry)));
        index
    }

    fn find(&self, namespace: &str, name: &str) -> Option<Slot> {
        let hash = self.names.hasher().hash_one(name);
        self.names.get(namespace)?.find(hash, |&slot| self.slots[slot].name() == name).copied()
    }

    fn insert(&mut self, entry: &Arc<Entry>) {
        let slot = self.slots.insert(entry.clone());
        let hasher = *self.names.hasher();
        let hash = |slot: &Slot| hasher.hash_one(self.slots[*slot].name());
        let names = match self.names.get_mut(entry.namespace()) {
            Some(names) => names,
            None => self.names.entry(entry.namespace().into()).or_default(),
        };
        names.insert_unique(hash(&slot), slot, hash);
        self.reindex(slot, None, Some(entry));
    }

    fn remove_unseen(&mut self, slot: Slot) -> Change {
        Change::Deleted { last: self.remove(slot), final_state_unknown: true }
    }

    fn remove(&mut self, slot: Slot) -> Arc<Entry> {
        let entry = self.slots.remove(slot);
        let hash = self.names.hasher().hash_one(entry.name());
        if let Some(names) = self.names.get_mut(entry.namespace())
            && let Ok(found) = names.find_entry(hash, |&filed| filed == slot)
        {
            found.remove();
            if names.is_empty() {
                self.names.remove(entry.namespace());
            }
        }
        self.reindex(slot, Some(&entry), None);
        entry
    }

    fn reindex(&mut self, slot: Slot, old: Option<&Entry>, new: Option<&Entry>) {
        if let Some(labels) = self.labels.get_mut() {
            labels.update(slot, old, new);
        }
        self.custom.values_mut().for_each(|index| index.update(slot, old, new));
    }
}
