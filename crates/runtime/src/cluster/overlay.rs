//! Writes that a cache does not show yet. No I/O, and no clock.
//!
//! A write is shown for just as long as the store is behind its version. So a late reply can neither roll an object back
//! nor revive it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Reply;
use crate::ObjectKey;
use crate::cache::{Entry, Store, ordinal};

/// A watch that has not brought a write in this time may never do so.
const OVERDUE: Duration = Duration::from_secs(30);
/// In a cache that cannot list, a write is kept this long. The list that does succeed will have begun after it.
const UNLISTED: Duration = Duration::from_secs(600);

/// What the server said of an object.
#[derive(Clone, Copy)]
pub(crate) enum Outcome<'a> {
    Exists(&'a Reply),
    /// The object of this UID is gone. `version` is any that it had.
    Gone {
        uid: &'a str,
        version: &'a str,
    },
}

pub(super) struct Written {
    /// `None` if it is gone, or outside the cache's scope.
    pub(super) entry: Option<Arc<Entry>>,
    pub(super) uid: String,
    pub(super) version: String,
    pub(super) is_gone: bool,
    pub(super) at: Instant,
}

/// One state giving way to another.
pub(super) type Transition = (Option<Arc<Entry>>, Option<Arc<Entry>>);

#[derive(Default)]
pub(super) struct Overlay(BTreeMap<ObjectKey, Written>);

impl Overlay {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Tells of an earlier write that this one replaces, since readers may have seen a state that no event will bring.
    pub(super) fn insert(&mut self, key: &ObjectKey, written: Written, store: &Store) -> Option<Transition> {
        let is_superseded = self.pending(key, store).is_some_and(|earlier| {
            let is_later = ordinal(&earlier.version) > ordinal(&written.version);
            if earlier.uid == written.uid { earlier.is_gone || is_later && !written.is_gone } else { is_later }
        });
        if is_superseded || written.is_shown_by(key, store) {
            return None;
        }
        let now = written.entry.clone();
        self.0.insert(key.clone(), written).and_then(|earlier| transition(earlier.entry, now))
    }

    pub(super) fn get(&self, key: &ObjectKey, store: &Store) -> Option<Arc<Entry>> {
        self.pending(key, store).map_or_else(|| cached(key, store).cloned(), |written| written.entry.clone())
    }

    /// Turns the store's answer to a query into the right one.
    pub(super) fn correct(&self, found: &mut Vec<Arc<Entry>>, store: &Store, matches: impl Fn(&Entry) -> bool) {
        if self.0.is_empty() {
            return;
        }
        found.retain(|entry| self.pending(&entry.key(), store).is_none());
        let matching = self.0.iter().filter(|(key, written)| {
            written.entry.as_ref().is_some_and(|entry| matches(entry)) && !written.is_shown_by(key, store)
        });
        found.extend(matching.filter_map(|(_, written)| written.entry.clone()));
    }

    /// Forgets a write if the store has caught up with it. Readers who saw the write may now see something else, with no
    /// event to tell them: an object can come and go between two lists.
    pub(super) fn retire(&mut self, key: &ObjectKey, store: &Store) -> Option<Transition> {
        self.0.get(key).filter(|written| written.is_shown_by(key, store))?;
        transition(self.0.remove(key)?.entry, cached(key, store).cloned())
    }

    pub(super) fn retain_namespaces(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| keeps(key.namespace()));
    }

    pub(super) fn keys(&self) -> Vec<ObjectKey> {
        self.0.keys().cloned().collect()
    }

    /// The namespaces that must be listed again, each with the time of a write that the list must follow.
    pub(super) fn overdue(&mut self, store: &Store, is_selective: bool, now: Instant) -> BTreeMap<String, Instant> {
        let is_overdue = |written: &Written| now >= written.at + OVERDUE;
        self.0.retain(|key, written| match store.progress(key.namespace()) {
            // No event comes for an object that was never in the scope.
            Some(_) => {
                !(is_overdue(written) && is_selective && written.entry.is_none() && cached(key, store).is_none())
            }
            None => now < written.at + UNLISTED,
        });
        let overdue = self.0.iter().filter(|(_, written)| is_overdue(written));
        overdue.map(|(key, written)| (key.namespace().into(), written.at)).collect()
    }

    fn pending(&self, key: &ObjectKey, store: &Store) -> Option<&Written> {
        self.0.get(key).filter(|written| !written.is_shown_by(key, store))
    }
}

impl Written {
    fn is_shown_by(&self, key: &ObjectKey, store: &Store) -> bool {
        let Some(progress) = store.progress(key.namespace()) else { return false };
        let same_object = cached(key, store).filter(|entry| entry.uid() == self.uid);
        let has_reached = match progress.version.zip(ordinal(&self.version)) {
            Some((reached, version)) => reached >= version,
            None => self.is_gone || same_object.is_some_and(|entry| entry.resource_version() == self.version),
        };
        progress.list_began > self.at || has_reached && !(self.is_gone && same_object.is_some())
    }
}

fn transition(before: Option<Arc<Entry>>, now: Option<Arc<Entry>>) -> Option<Transition> {
    let [one, other] = [&before, &now].map(|state| state.as_ref().map(|entry| entry.resource_version()));
    (one != other).then_some((before, now))
}

fn cached<'a>(key: &ObjectKey, store: &'a Store) -> Option<&'a Arc<Entry>> {
    store.get(key.namespace(), key.name())
}
