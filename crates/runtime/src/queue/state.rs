//! Which key is next. No locks, and no clock.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use crate::Backoff;

/// A deadline, made unique by a count.
type Timer = (Instant, u64);

pub(super) struct QueueState<K> {
    /// Only keys that are wanted or running, so an idle queue is empty.
    keys: HashMap<K, KeyState>,
    /// Exactly the keys that are wanted now and not running.
    ready: VecDeque<K>,
    /// Exactly the keys that are wanted later.
    timers: BTreeMap<Timer, K>,
    timers_set: u64,
    backoff: Backoff,
}

#[derive(Default)]
struct KeyState {
    wanted: Wanted,
    running: bool,
    failures: u32,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Wanted {
    #[default]
    No,
    Now,
    Later(Timer),
}

impl<K: Hash + Eq + Clone> QueueState<K> {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self { keys: HashMap::default(), ready: VecDeque::new(), timers: BTreeMap::new(), timers_set: 0, backoff }
    }

    /// Gives whether a worker has something new to take.
    pub(super) fn add(&mut self, key: K) -> bool {
        let state = self.keys.entry(key.clone()).or_default();
        match std::mem::replace(&mut state.wanted, Wanted::Now) {
            Wanted::Now => return false,
            Wanted::Later(timer) => _ = self.timers.remove(&timer),
            Wanted::No => {}
        }
        if !state.running {
            self.ready.push_back(key);
        }
        !state.running
    }

    pub(super) fn add_after(&mut self, key: K, delay: Duration, now: Instant) {
        const FOREVER: Duration = Duration::from_secs(30 * 365 * 86_400);
        let deadline = now + delay.min(FOREVER);
        let state = self.keys.entry(key.clone()).or_default();
        match state.wanted {
            Wanted::No => {}
            Wanted::Later(timer) if deadline < timer.0 => _ = self.timers.remove(&timer),
            Wanted::Now | Wanted::Later(_) => return,
        }
        self.timers_set += 1;
        state.wanted = Wanted::Later((deadline, self.timers_set));
        self.timers.insert((deadline, self.timers_set), key);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.timers.first_key_value().map(|((deadline, _), _)| *deadline)
    }

    pub(super) fn fire_timers(&mut self, now: Instant) {
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            let key = timer.remove();
            self.add(key);
        }
    }

    /// Gives the next key, with its count of failures in a row.
    pub(super) fn take(&mut self) -> Option<(K, u32)> {
        let key = self.ready.pop_front()?;
        let state = self.keys.get_mut(&key)?;
        (state.wanted, state.running) = (Wanted::No, true);
        Some((key, state.failures))
    }

    pub(super) fn succeeded(&mut self, key: K) {
        self.release(key, 0);
    }

    pub(super) fn failed(&mut self, key: K, now: Instant) {
        let failures = self.keys.get(&key).map_or(0, |state| state.failures).saturating_add(1);
        self.add_after(key.clone(), self.backoff.delay(failures), now);
        self.release(key, failures);
    }

    pub(super) fn ready_len(&self) -> usize {
        self.ready.len()
    }

    fn release(&mut self, key: K, failures: u32) {
        let Entry::Occupied(mut entry) = self.keys.entry(key) else { return };
        let state = entry.get_mut();
        (state.running, state.failures) = (false, failures);
        match state.wanted {
            Wanted::No => _ = entry.remove(),
            Wanted::Now => self.ready.push_back(entry.key().clone()),
            Wanted::Later(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// The model is the earliest time at which each key is owed a run.
        #[test]
        fn every_add_gets_one_run_on_time_and_no_key_runs_twice_at_once(steps in prop::collection::vec((0..6u8, 0..4u8, 0..20u64), 0..300)) {
            let (mut queue, mut now) = (QueueState::new(Backoff::default()), Instant::now());
            let (mut owed, mut running, mut failures) = (BTreeMap::<u8, Instant>::new(), BTreeSet::new(), [0; 4]);
            for (step, key, millis) in steps {
                let delay = Duration::from_millis(millis);
                let mut owe = |at: Instant| _ = owed.entry(key).and_modify(|owed| *owed = at.min(*owed)).or_insert(at);
                match step {
                    0 => {
                        queue.add(key);
                        owe(now);
                    }
                    1 => {
                        queue.add_after(key, delay, now);
                        owe(now + delay);
                    }
                    2 if running.remove(&key) => {
                        queue.succeeded(key);
                        failures[key as usize] = 0;
                    }
                    3 if running.remove(&key) => {
                        queue.failed(key, now);
                        owe(now + Duration::from_millis(5 << failures[key as usize]));
                        failures[key as usize] += 1;
                    }
                    4 => now += delay,
                    _ => {
                        queue.fire_timers(now);
                        let due = owed.iter().filter(|(key, at)| **at <= now && !running.contains(*key)).count();
                        prop_assert_eq!(queue.ready_len(), due);
                        if let Some((key, count)) = queue.take() {
                            prop_assert!(running.insert(key) && owed.remove(&key).is_some_and(|at| at <= now));
                            prop_assert_eq!(count, failures[key as usize]);
                        }
                    }
                }
                prop_assert_eq!(queue.keys.len(), running.iter().chain(owed.keys()).collect::<BTreeSet<_>>().len());
            }
        }
    }
}
