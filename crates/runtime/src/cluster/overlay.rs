//! Writes that a cache does not show yet. No I/O, and no clock.
//!
//! A write is shown for just as long as the store is behind its version. So a late reply can neither roll an object back
//! nor revive it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Reply, Transition};
use crate::ObjectKey;
use crate::cache::{Entry, Store, ordinal};

/// A watch that has not brought a write in this time may never do so.
const OVERDUE: Duration = Duration::from_secs(30);
/// In a cache that cannot list, a write is kept this long. The list that does succeed will have begun after it.
const UNLISTED: Duration = Duration::from_secs(600);

/// What the server said of an object.
#[derive(Clone, Copy)]
pub(crate) enum Observed<'a> {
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
    if one == other { None } else { Transition::between(before, now) }
}

fn cached<'a>(key: &ObjectKey, store: &'a Store) -> Option<&'a Arc<Entry>> {
    store.get(key.namespace(), key.name())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::Progress;

    /// The states of one name: the UID if it exists, and the resourceVersion of the write that led there.
    type State = (Option<String>, u64);

    fn entry((uid, version): &State) -> Option<Arc<Entry>> {
        uid.as_ref().map(|uid| Entry::for_test("a", uid, *version, &json!({})))
    }

    fn written(history: &[State], place: usize, at: Instant) -> Written {
        let state = &history[place];
        let (uid, version) = if state.0.is_some() { state } else { &history[place - 1] };
        Written {
            entry: entry(state),
            uid: uid.clone().unwrap(),
            version: version.to_string(),
            is_gone: state.0.is_none(),
            at,
        }
    }

    #[test]
    fn a_read_shows_the_latest_of_the_watch_and_the_replies_in_whatever_order_they_come() {
        let (key, start) = (ObjectKey::new("default", "a"), Instant::now());
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut history: Vec<State> = vec![(None, 1)];
            for version in 2..14 {
                let uid = match &history[history.len() - 1].0 {
                    None => Some(format!("uid-{version}")),
                    Some(uid) => Some(uid.clone()).filter(|_| random.u8(..4) > 0),
                };
                history.push((uid, version));
            }
            let mut replies = Vec::from_iter((1..history.len()).filter(|_| random.bool()));
            random.shuffle(&mut replies);

            let (mut store, mut overlay) = (Store::default(), Overlay::default());
            store.set_progress(None, Progress { version: Some(1), list_began: start });
            let (mut watched, mut latest) = (0, 0);
            while watched + 1 < history.len() || !replies.is_empty() {
                if let Some(place) = replies.pop_if(|_| random.bool()) {
                    overlay.insert(&key, written(&history, place, start + Duration::from_secs(1)), &store);
                    latest = latest.max(place);
                } else if watched + 1 < history.len() {
                    watched += 1;
                    store.replace(None, Vec::from_iter(entry(&history[watched])), &mut Vec::new());
                    store.advance(None, Some(history[watched].1.into()));
                    overlay.retire(&key, &store);
                    latest = latest.max(watched);
                }
                let version = |entry: Arc<Entry>| entry.resource_version().to_owned();
                let expected = entry(&history[latest]).map(version);
                assert_eq!(overlay.get(&key, &store).map(version), expected, "seed {seed}");
                let mut found = Vec::from_iter(store.entries().cloned());
                overlay.correct(&mut found, &store, |_| true);
                assert_eq!(Vec::from_iter(found.into_iter().map(version)), Vec::from_iter(expected), "seed {seed}");
            }
            assert!(overlay.is_empty(), "seed {seed}");
        }
    }

    #[test]
    fn a_write_that_no_event_brings_asks_for_a_list_whose_end_is_announced() {
        let (key, start) = (ObjectKey::new("default", "a"), Instant::now());
        let (mut store, mut overlay) = (Store::default(), Overlay::default());
        store.set_progress(None, Progress { version: Some(1), list_began: start });
        overlay.insert(&key, written(&[(Some("uid".into()), 5)], 0, start), &store);
        assert!(overlay.overdue(&store, false, start + OVERDUE / 2).is_empty());
        assert_eq!(overlay.overdue(&store, false, start + OVERDUE), [("default".into(), start)].into());

        store.set_progress(None, Progress { version: Some(9), list_began: start + OVERDUE });
        assert!(matches!(overlay.retire(&key, &store), Some(Transition::Deleted(last)) if last.uid() == "uid"));
        assert!(overlay.get(&key, &store).is_none());
    }
}
