use std::borrow::Borrow;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use crate::hash::{HashMap, HashSet};

/// Where an object is in its store. It stays the same through updates, so most leave the indexes alone.
pub(crate) type Slot = usize;

/// The slots filed under each key.
pub(crate) struct Postings<K>(HashMap<K, Slots>);

/// Many keys have one slot, which needs no allocation.
pub(crate) enum Slots {
    One(Slot),
    Many(Box<HashSet<Slot>>),
}

impl<K> Default for Postings<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq> Postings<K> {
    pub(crate) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&Slots>
    where
        K: Borrow<Q>,
    {
        self.0.get(key)
    }

    /// The key that is already filed and equals this one.
    pub(crate) fn key(&self, key: &K) -> Option<&K> {
        self.0.get_key_value(key).map(|(filed, _)| filed)
    }

    pub(crate) fn insert(&mut self, key: K, slot: Slot) {
        let slots = self.0.entry(key).or_insert(Slots::One(slot));
        match slots {
            Slots::One(only) if *only == slot => {}
            Slots::One(only) => *slots = Slots::Many(Box::new(HashSet::from_iter([*only, slot]))),
            Slots::Many(many) => _ = many.insert(slot),
        }
    }

    pub(crate) fn remove(&mut self, key: K, slot: Slot) {
        let Entry::Occupied(mut filed) = self.0.entry(key) else { return };
        let is_empty = match filed.get_mut() {
            Slots::One(only) => *only == slot,
            Slots::Many(many) => many.remove(&slot) && many.is_empty(),
        };
        if is_empty {
            filed.remove();
        }
    }
}

impl Slots {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Many(many) => many.len(),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Slot> {
        let (one, many) = match self {
            Self::One(only) => (Some(*only), None),
            Self::Many(many) => (None, Some(many.iter().copied())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }
}
