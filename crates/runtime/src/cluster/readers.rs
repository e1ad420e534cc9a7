//! Who has read what from one cache, kept so that a change finds its readers without a scan.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use slab::Slab;

use super::Address;
use super::selection::KeyHashes;
use crate::cache::{Entry, Postings, SelectorTable, Slot, Slots, read_isolated, stable_hash};
use crate::{ObjectKey, Query};

/// A key that can be asked to run again.
pub(crate) trait Wake: Send + Sync {
    fn wake(&self, why: Waking);
}

#[derive(Clone)]
pub(crate) enum Waking {
    /// An object has changed. It is an echo if the key has written either stamp.
    Change([Stamp; 2], Reason),
    /// A cache that could not answer may be able to now.
    CacheState,
    /// Anything else.
    Outside(Reason),
}

/// Why a key runs, for people.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Reason {
    /// With what became of it, such as `was deleted`.
    Object(Address, &'static str),
    Other(&'static str),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(Address { resource, key }, fate) => write!(f, "{resource} {key} {fate}"),
            Self::Other(text) => f.write_str(text),
        }
    }
}

/// Stands for one state of one object, or for its removal. It lets a key know the echo of its own write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stamp(u64);

impl Stamp {
    pub(crate) fn state(uid: &str, version: &str) -> Self {
        Self(stable_hash((uid, version)))
    }

    pub(crate) fn removal(uid: &str) -> Self {
        Self(stable_hash(uid))
    }
}

impl Waking {
    pub(crate) const fn outside(reason: &'static str) -> Self {
        Self::Outside(Reason::Other(reason))
    }

    /// A change that `may_hide_others`, as one found by a relist does, is never a mere echo.
    pub(crate) fn change(entry: &Entry, existed: bool, is_removed: bool, may_hide_others: bool) -> Self {
        let fate = match (existed, is_removed) {
            (_, true) => "was deleted",
            (true, _) => "changed",
            _ => "appeared",
        };
        let reason = Reason::Object(Address { resource: entry.resource().clone(), key: entry.key() }, fate);
        if may_hide_others {
            return Self::Outside(reason);
        }
        // A delete may first mark its object, and only then remove it.
        let (state, removal) = (Stamp::state(entry.uid(), entry.resource_version()), Stamp::removal(entry.uid()));
        let stamps =
            [is_removed, is_removed || entry.is_deleting()].map(|is_gone| if is_gone { removal } else { state });
        Self::Change(stamps, reason)
    }
}

/// What a reader wants to hear of.
#[derive(Clone)]
pub(crate) enum Interest {
    /// Known by a hash alone, since a collision costs only a needless pass.
    Topic(u64),
    Query(Query),
    /// The objects under one key of an index or, with `None`, those that could not be indexed.
    Filed {
        index: TypeId,
        hashes: KeyHashes,
        key: Option<u64>,
    },
}

/// Which updates matter to a reader.
#[derive(Clone, Copy)]
pub(crate) struct Lens {
    id: TypeId,
    shows_change: fn(&Entry, &Entry) -> bool,
}

#[derive(Default)]
pub(super) struct Readers {
    watchers: Slab<Watcher>,
    by_topic: Postings<u64>,
    /// Each query is matched once, however many have made it.
    queries: HashMap<u64, Slot>,
    query_topics: Slab<u64>,
    selectors: SelectorTable,
    indexes: HashMap<TypeId, KeyHashes>,
}

struct Watcher {
    topic: u64,
    lens: Option<Lens>,
    reader: Arc<dyn Wake>,
}

impl Interest {
    /// Any news of the cache's state.
    pub(crate) const HEALTH: Self = Self::Topic(0);
    /// The server beginning or ceasing to refuse the cache.
    pub(crate) const REFUSAL: Self = Self::Topic(1);

    pub(crate) fn object(key: &ObjectKey) -> Self {
        Self::named(key.namespace(), key.name())
    }

    pub(super) fn children(uid: &str) -> Self {
        Self::Topic(stable_hash(("children", uid)))
    }

    fn named(namespace: &str, name: &str) -> Self {
        Self::Topic(stable_hash(("object", namespace, name)))
    }

    /// Equal for reads that are the same.
    pub(crate) fn identity(&self, lens: Option<Lens>) -> u64 {
        stable_hash((self.topic(), lens.map(|lens| lens.id)))
    }

    fn topic(&self) -> u64 {
        match self {
            Self::Topic(topic) => *topic,
            Self::Query(query) => stable_hash(("query", query)),
            Self::Filed { index, key, .. } => stable_hash(("filed", index, key)),
        }
    }
}

impl Lens {
    /// No update does: only that an object comes, goes, or crosses the edge of a query.
    pub(crate) fn existence() -> Self {
        Self { id: TypeId::of::<Self>(), shows_change: |_, _| false }
    }

    pub(crate) fn view<V: DeserializeOwned + PartialEq + 'static>() -> Self {
        let shows_change = |old: &Entry, new: &Entry| {
            let is_same = read_isolated(old, |old: V| Ok(read_isolated(new, |new: V| Ok(old == new))));
            !matches!(is_same, Ok(Ok(true)))
        };
        Self { id: TypeId::of::<V>(), shows_change }
    }
}

impl Readers {
    pub(super) fn add(&mut self, interest: &Interest, lens: Option<Lens>, reader: Arc<dyn Wake>) -> Slot {
        let topic = interest.topic();
        match interest {
            Interest::Query(query) if !self.queries.contains_key(&topic) => {
                let slot = self.query_topics.insert(topic);
                self.selectors.insert(slot, query.namespace.as_deref().unwrap_or_default(), query.labels.clone());
                self.queries.insert(topic, slot);
            }
            Interest::Filed { index, hashes, .. } => _ = self.indexes.insert(*index, *hashes),
            _ => {}
        }
        let slot = self.watchers.insert(Watcher { topic, lens, reader });
        self.by_topic.insert(topic, slot);
        slot
    }

    /// The caller drops the reader once this is unlocked.
    pub(super) fn remove(&mut self, slot: Slot) -> Arc<dyn Wake> {
        let Watcher { topic, reader, .. } = self.watchers.remove(slot);
        self.by_topic.remove(topic, slot);
        if self.by_topic.get(&topic).is_none()
            && let Some(query) = self.queries.remove(&topic)
        {
            self.query_topics.remove(query);
            self.selectors.remove(query);
        }
        reader
    }

    pub(super) fn len(&self) -> usize {
        self.watchers.len()
    }

    pub(super) fn tell(&self, interest: &Interest, why: &Waking) {
        self.watching(interest.topic()).for_each(|watcher| watcher.reader.wake(why.clone()));
    }

    /// Wakes those who have read the old state, or would have read the new one.
    pub(super) fn tell_of_change(&self, old: Option<&Entry>, new: Option<&Entry>, may_hide_others: bool) {
        let Some(latest) = new.or(old).filter(|_| !self.watchers.is_empty()) else { return };
        let why = Waking::change(latest, old.is_some(), new.is_none(), may_hide_others);
        let [before, after] = [old, new].map(|entry| entry.map_or_else(Vec::new, |entry| self.topics(entry)));
        let update = old.zip(new).filter(|(old, new)| old.uid() == new.uid());
        let mut verdicts = HashMap::default();
        for topic in before.iter().chain(after.iter().filter(|topic| !before.contains(topic))) {
            let update_within = update.filter(|_| before.contains(topic) && after.contains(topic));
            for Watcher { lens, reader, .. } in self.watching(*topic) {
                let mut shows_change = |(lens, (old, new)): (Lens, _)| {
                    *verdicts.entry(lens.id).or_insert_with(|| (lens.shows_change)(old, new))
                };
                if lens.zip(update_within).is_none_or(&mut shows_change) {
                    reader.wake(why.clone());
                }
            }
        }
    }

    fn watching(&self, topic: u64) -> impl Iterator<Item = &Watcher> {
        self.by_topic.get(&topic).into_iter().flat_map(Slots::iter).map(|slot| &self.watchers[slot])
    }

    fn topics(&self, entry: &Entry) -> Vec<u64> {
        let mut topics = vec![Interest::named(entry.namespace(), entry.name()).topic()];
        topics.extend(entry.controller().map(|owner| Interest::children(owner.uid).topic()));
        for namespace in Some(entry.namespace()).filter(|name| !name.is_empty()).into_iter().chain([""]) {
            topics.extend(self.selectors.selecting(namespace, entry.labels()).map(|slot| self.query_topics[slot]));
        }
        for (&index, &hashes) in &self.indexes {
            let keys = hashes(entry).map_or(vec![None], |keys| keys.into_iter().map(Some).collect());
            topics.extend(keys.into_iter().map(|key| Interest::Filed { index, hashes, key }.topic()));
        }
        topics
    }
}
