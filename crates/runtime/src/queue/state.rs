//! Which key is next. No locks, and no clock.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use hashbrown::HashTable;
use slab::Slab;
use tokio::time::Instant;

use crate::Backoff;

/// Where a key's state is. It stays the same while the key is wanted or running, so only an add looks a key up.
pub(super) type Slot = u32;

/// A key with its hash, which the caller works out before it takes the lock.
pub(super) struct Hashed<K> {
    pub(super) key: K,
    pub(super) hash: u32,
}

pub(super) struct QueueState<K> {
    /// Only keys that are wanted or running, so an idle queue is empty.
    keys: Slab<KeyState<K>>,
    /// With each hash, so that growing the table reads no key. Those of finished keys stay until it is full, which saves a
    /// cache miss for each under the lock.
    slots: HashTable<(u32, Slot)>,
    /// Exactly the keys that are wanted now and not running.
    ready: VecDeque<Slot>,
    /// Exactly the keys that are wanted later.
    timers: BTreeSet<(Instant, Slot)>,
    deadlines: HashMap<Slot, Instant>,
    backoff: Backoff,
}

struct KeyState<K> {
    key: K,
    hash: u32,
    failures: u32,
    wanted: Wanted,
    running: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    No,
    Now,
    Later,
}

impl<K: Eq + Clone> QueueState<K> {
    pub(super) fn new(backoff: Backoff) -> Self {
        let (keys, slots, ready, timers, deadlines) = Default::default();
        Self { keys, slots, ready, timers, deadlines, backoff }
    }

    /// Gives whether a worker has something new to take.
    pub(super) fn add(&mut self, key: Hashed<K>) -> bool {
        let slot = self.slot(key);
        self.want_now(slot)
    }

    pub(super) fn add_after(&mut self, key: Hashed<K>, delay: Duration, now: Instant) {
        let slot = self.slot(key);
        self.want_later(slot, delay, now);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|&(deadline, _)| deadline)
    }

    pub(super) fn fire_timers(&mut self, now: Instant) {
        while let Some(&(_, slot)) = self.timers.first().filter(|(deadline, _)| *deadline <= now) {
            self.want_now(slot);
        }
    }

    /// Gives the next key, with its count of failures in a row.
    pub(super) fn take(&mut self) -> Option<(Slot, K, u32)> {
        let slot = self.ready.pop_front()?;
        let state = &mut self.keys[slot as usize];
        (state.wanted, state.running) = (Wanted::No, true);
        Some((slot, state.key.clone(), state.failures))
    }

    /// Gives whether a worker has something new to take.
    pub(super) fn succeeded(&mut self, slot: Slot) -> bool {
        self.release(slot, 0)
    }

    pub(super) fn failed(&mut self, slot: Slot, now: Instant) {
        let failures = self.keys[slot as usize].failures.saturating_add(1);
        self.want_later(slot, self.backoff.delay(failures), now);
        self.release(slot, failures);
    }

    pub(super) fn ready_len(&self) -> usize {
        self.ready.len()
    }

    fn slot(&mut self, Hashed { key, hash }: Hashed<K>) -> Slot {
        if self.slots.len() == self.slots.capacity() {
            self.sweep();
        }
        let is_key = |&(other, slot): &(u32, Slot)| {
            other == hash && self.keys.get(slot as usize).is_some_and(|state| state.key == key)
        };
        let entry = self.slots.entry(widen(hash), is_key, |&(hash, _)| widen(hash)).or_insert_with(|| {
            let slot = self.keys.insert(KeyState { key, hash, failures: 0, wanted: Wanted::No, running: false });
            (hash, slot.try_into().expect("a queue holds fewer than 2^32 keys"))
        });
        entry.get().1
    }

    fn sweep(&mut self) {
        self.slots.clear();
        self.slots.reserve(2 * self.keys.len(), |&(hash, _)| widen(hash));
        for (slot, &KeyState { hash, .. }) in &self.keys {
            self.slots.insert_unique(widen(hash), (hash, slot as Slot), |&(hash, _)| widen(hash));
        }
    }

    fn want_now(&mut self, slot: Slot) -> bool {
        let state = &mut self.keys[slot as usize];
        let (was, is_free) = (std::mem::replace(&mut state.wanted, Wanted::Now), !state.running);
        match was {
            Wanted::Now => return false,
            Wanted::Later => _ = self.deadlines.remove(&slot).map(|deadline| self.timers.remove(&(deadline, slot))),
            Wanted::No => {}
        }
        if is_free {
            self.ready.push_back(slot);
        }
        is_free
    }

    fn want_later(&mut self, slot: Slot, delay: Duration, now: Instant) {
        const FOREVER: Duration = Duration::from_secs(30 * 365 * 86_400);
        let (deadline, state) = (now + delay.min(FOREVER), &mut self.keys[slot as usize]);
        if state.wanted == Wanted::Now || self.deadlines.get(&slot).is_some_and(|&earlier| earlier <= deadline) {
            return;
        }
        state.wanted = Wanted::Later;
        if let Some(later) = self.deadlines.insert(slot, deadline) {
            self.timers.remove(&(later, slot));
        }
        self.timers.insert((deadline, slot));
    }

    fn release(&mut self, slot: Slot, failures: u32) -> bool {
        let state = &mut self.keys[slot as usize];
        (state.running, state.failures) = (false, failures);
        let wanted = state.wanted;
        match wanted {
            Wanted::No => drop(self.keys.remove(slot as usize)),
            Wanted::Now => self.ready.push_back(slot),
            Wanted::Later => {}
        }
        wanted == Wanted::Now
    }
}

/// The table uses both the highest and the lowest bits.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// The model is the earliest time at which each key is owed a run.
        #[test]
        fn every_add_gets_one_run_on_time_and_no_key_runs_twice_at_once(steps in prop::collection::vec((0..6u8, 0..4u8, 0..20u64), 0..300)) {
            let (mut queue, mut now) = (QueueState::new(Backoff::default()), Instant::now());
            let (mut owed, mut running, mut failures) = (BTreeMap::<u8, Instant>::new(), BTreeMap::new(), [0; 4]);
            for (step, key, millis) in steps {
                let (delay, hashed) = (Duration::from_millis(millis), Hashed { key, hash: u32::from(key % 2) });
                let mut owe = |at: Instant| _ = owed.entry(key).and_modify(|owed| *owed = at.min(*owed)).or_insert(at);
                match step {
                    0 => {
                        queue.add(hashed);
                        owe(now);
                    }
                    1 => {
                        queue.add_after(hashed, delay, now);
                        owe(now + delay);
                    }
                    2 if running.contains_key(&key) => {
                        queue.succeeded(running.remove(&key).unwrap());
                        failures[key as usize] = 0;
                    }
                    3 if running.contains_key(&key) => {
                        queue.failed(running.remove(&key).unwrap(), now);
                        owe(now + Duration::from_millis(5 << failures[key as usize]));
                        failures[key as usize] += 1;
                    }
                    4 => now += delay,
                    _ => {
                        queue.fire_timers(now);
                        let due = owed.iter().filter(|(key, at)| **at <= now && !running.contains_key(*key)).count();
                        prop_assert_eq!(queue.ready_len(), due);
                        if let Some((slot, key, count)) = queue.take() {
                            prop_assert!(running.insert(key, slot).is_none() && owed.remove(&key).is_some_and(|at| at <= now));
                            prop_assert_eq!(count, failures[key as usize]);
                        }
                    }
                }
                prop_assert!(queue.slots.len() <= 16);
                prop_assert_eq!(queue.keys.len(), running.keys().chain(owed.keys()).collect::<BTreeSet<_>>().len());
            }
        }
    }
}
