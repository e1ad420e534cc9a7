//! Who has read what from one cache, kept so that a change finds its readers without a scan.

use std::any::TypeId;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use slab::Slab;

use super::selection::KeyHashes;
use super::{KeyEvent, Transition};
use crate::cache::{Entry, Postings, SelectorTable, Slot, Slots, read_isolated};
use crate::hash::HashMap;
use crate::hash::stable_hash;
use crate::{ObjectKey, Query};

/// A key that has read from a cache.
pub(crate) trait Reader: Send + Sync {
    fn notify(&self, event: KeyEvent);
}

/// What a reader wants to hear of.
#[derive(Clone)]
pub(crate) enum Interest {
    /// Known by a hash alone, since a collision costs only a needless reconcile.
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
pub(crate) struct Projection {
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
    projection: Option<Projection>,
    reader: Arc<dyn Reader>,
}

impl Interest {
    /// Any change of the cache's state.
    pub(crate) const HEALTH: Self = Self::Topic(0);
    /// The server beginning or ceasing to refuse the cache.
    pub(crate) const REFUSAL: Self = Self::Topic(1);
    /// The cache becoming live again.
    pub(crate) const RECOVERY: Self = Self::Topic(2);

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
    pub(crate) fn identity(&self, projection: Option<Projection>) -> u64 {
        stable_hash((self.topic(), projection.map(|projection| projection.id)))
    }

    fn topic(&self) -> u64 {
        match self {
            Self::Topic(topic) => *topic,
            Self::Query(query) => stable_hash(("query", query)),
            Self::Filed { index, key, .. } => stable_hash(("filed", index, key)),
        }
    }
}

impl Projection {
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
    pub(super) fn add(&mut self, interest: &Interest, projection: Option<Projection>, reader: Arc<dyn Reader>) -> Slot {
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
        let slot = self.watchers.insert(Watcher { topic, projection, reader });
        self.by_topic.insert(topic, slot);
        slot
    }

    /// The caller drops the reader once this is unlocked.
    pub(super) fn remove(&mut self, slot: Slot) -> Arc<dyn Reader> {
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

    pub(super) fn tell(&self, interest: &Interest, event: &KeyEvent) {
        self.watching(interest.topic()).for_each(|watcher| watcher.reader.notify(event.clone()));
    }

    /// Notifies those who have read the old state, or would have read the new one.
    pub(super) fn tell_of_change(&self, transition: &Transition) {
        if self.watchers.is_empty() {
            return;
        }
        let (old, new) = (transition.before().map(Arc::as_ref), transition.after().map(Arc::as_ref));
        let [before, after] = [old, new].map(|entry| entry.map_or_else(Vec::new, |entry| self.topics(entry)));
        let update = old.zip(new).filter(|(old, new)| old.uid() == new.uid());
        let mut verdicts = HashMap::default();
        for topic in before.iter().chain(after.iter().filter(|topic| !before.contains(topic))) {
            let update_within = update.filter(|_| before.contains(topic) && after.contains(topic));
            for Watcher { projection, reader, .. } in self.watching(*topic) {
                let mut shows_change = |(projection, (old, new)): (Projection, _)| {
                    *verdicts.entry(projection.id).or_insert_with(|| (projection.shows_change)(old, new))
                };
                if projection.zip(update_within).is_none_or(&mut shows_change) {
                    reader.notify(KeyEvent::Changed(transition.clone()));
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use serde_json::json;

    use super::*;

    #[derive(Default)]
    struct Flag(AtomicBool);

    impl Reader for Flag {
        fn notify(&self, _: KeyEvent) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    type Matches = Box<dyn Fn(&Entry) -> bool>;

    fn any_interest(random: &mut fastrand::Rng) -> (Interest, Matches) {
        let word = random.choice(["a", "b"]).unwrap();
        match random.u8(..3) {
            0 => (Interest::named("default", word), Box::new(move |entry| entry.name() == word)),
            1 => (Interest::children(word), Box::new(move |entry| entry.controller().is_some_and(|it| it.uid == word))),
            _ => {
                let labels =
                    random.choice(["", "app", "!app", "app=a", "app!=a", "app in (a,b)"]).unwrap().parse().unwrap();
                let query =
                    random.choice([Query::all(), Query::namespace("default"), Query::namespace("other")]).unwrap();
                let query = query.labels(labels);
                let interest = Interest::Query(query.clone());
                (
                    interest,
                    Box::new(move |entry| query.includes(entry.namespace()) && query.labels.matches(&entry.labels())),
                )
            }
        }
    }

    #[test]
    fn a_change_reaches_exactly_the_readers_that_a_scan_would_find_and_nothing_is_left_of_those_that_go() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut readers, mut registered) = (Readers::default(), Vec::new());
            for _ in 0..40 {
                let ((interest, matches), flag) = (any_interest(&mut random), Arc::new(Flag::default()));
                let projection = random.bool().then(Projection::existence);
                registered.push((
                    readers.add(&interest, projection, flag.clone()),
                    matches,
                    projection.is_some(),
                    flag,
                ));
                if random.u8(..3) == 0 {
                    readers.remove(registered.swap_remove(random.usize(..registered.len())).0);
                }

                let name = random.choice(["a", "b"]).unwrap();
                let [old, new] = [1, 2].map(|version| {
                    let mut pick = || random.choice([None, Some("a"), Some("b")]).unwrap();
                    let owner =
                        |uid| json!([{"apiVersion": "v1", "kind": "A", "name": "a", "uid": uid, "controller": true}]);
                    let metadata =
                        json!({"labels": pick().map(|app| json!({"app": app})), "ownerReferences": pick().map(owner)});
                    pick().map(|_| Entry::for_test(name, "uid", version, &metadata))
                });
                let Some(transition) = Transition::between(old.clone(), new.clone()) else { continue };
                readers.tell_of_change(&transition);
                for (_, matches, only_existence, flag) in &registered {
                    let [was, is] = [&old, &new].map(|entry| entry.as_deref().is_some_and(matches));
                    let expected = if *only_existence { was != is } else { was || is };
                    assert_eq!(flag.0.swap(false, Ordering::Relaxed), expected, "seed {seed}");
                }
            }
            registered.into_iter().for_each(|(slot, ..)| drop(readers.remove(slot)));
            assert_eq!((readers.len(), readers.queries.len(), readers.query_topics.len()), (0, 0, 0));
        }
    }
}
