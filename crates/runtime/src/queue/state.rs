//! Which key is next. No locks, and no clock.

use std::collections::BTreeSet;
use std::time::Duration;

use hashbrown::HashTable;
use slab::Slab;
use tokio::time::Instant;

use super::meter::{Meter, Reading};
use super::quota::Quota;
use super::ready::{Ready, Tenant, Ticket};
use super::when::Timer;
use super::{Limiter, Priority, When};
use crate::hash::HashMap;

/// Where a key's state is. It stays the same while the key is wanted or running, so only an add looks a key up.
pub(super) type Slot = u32;

/// A key with its hashes, which the caller works out before it takes the lock.
pub(super) struct Hashed<K> {
    pub(super) key: K,
    pub(super) hash: u32,
    pub(super) tenant: Tenant,
}

pub(super) struct QueueState<K> {
    /// Only keys that are wanted, running, or suspended after a failure, so an idle queue is empty.
    keys: Slab<KeyState<K>>,
    /// With each hash, so that growing the table reads no key. Those of finished keys stay until it is full, which saves a
    /// cache miss for each under the lock.
    slots: HashTable<(u32, Slot)>,
    /// Exactly the keys that are wanted now and not running.
    ready: Ready,
    tickets_given: u32,
    /// Exactly the keys that are wanted later.
    deadlines: BTreeSet<(Instant, Slot)>,
    timers: HashMap<Slot, Timer>,
    running: usize,
    is_draining: bool,
    limiter: Box<dyn Limiter>,
    pub(super) meter: Option<Box<Meter>>,
    pub(super) quota: Option<Quota>,
}

struct KeyState<K> {
    key: K,
    hash: u32,
    tenant: Tenant,
    /// The number of its ticket, if it is ready.
    ticket: u32,
    failures: u32,
    wanted: Wanted,
    /// Of what is wanted.
    priority: Priority,
    running: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    No,
    Now,
    Later,
}

/// A key that has been handed out.
pub(super) struct Taken<K> {
    pub(super) slot: Slot,
    pub(super) key: K,
    /// In a row, before this attempt.
    pub(super) failures: u32,
    pub(super) priority: Priority,
}

impl<K: Eq + Clone> QueueState<K> {
    pub(super) fn new(limiter: Box<dyn Limiter>) -> Self {
        let (keys, slots, ready, tickets_given, deadlines, timers, running, is_draining) = Default::default();
        Self {
            keys,
            slots,
            ready,
            tickets_given,
            deadlines,
            timers,
            running,
            is_draining,
            limiter,
            meter: None,
            quota: None,
        }
    }

    /// Gives whether a worker should look at the queue again. The clock is read only for a delay.
    pub(super) fn add(&mut self, key: Hashed<K>, when: When, now: impl FnOnce() -> Instant) -> bool {
        if self.is_draining {
            return false;
        }
        let slot = self.slot(key);
        if when.is_now() { self.want_now(slot, when.priority) } else { self.want_later(slot, when, now()) }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().filter(|_| !self.is_draining).map(|&(deadline, _)| deadline)
    }

    pub(super) fn fire_timers(&mut self, now: Instant) {
        while let Some(&(_, slot)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            self.want_now(slot, Priority::Low);
        }
    }

    pub(super) fn take(&mut self) -> Option<Taken<K>> {
        let slot = loop {
            let slot = self.ready.pop(|Ticket { slot, number }| {
                self.keys.get(slot as usize).is_some_and(|state| state.ticket == number && state.is_ready())
            })?;
            let state = &mut self.keys[slot as usize];
            if self
                .quota
                .as_mut()
                .zip(state.tenant)
                .is_none_or(|(quota, tenant)| quota.admit(tenant, slot, state.priority))
            {
                break slot;
            }
            // As for one that runs, an add then changes only its priority.
            state.running = true;
        };
        let state = &mut self.keys[slot as usize];
        let priority = std::mem::replace(&mut state.priority, Priority::Low);
        (state.wanted, state.running) = (Wanted::No, true);
        self.running += 1;
        Some(Taken { slot, key: state.key.clone(), failures: state.failures, priority })
    }

    /// Without a time of the worker's choice, the limiter chooses one.
    pub(super) fn fail(&mut self, taken: &Taken<K>, when: Option<When>, now: Instant) {
        let failures = taken.failures.saturating_add(1);
        let when = when.unwrap_or_else(|| When::after(self.limiter.wait(failures, now.into_std())));
        self.want_later(taken.slot, when.priority(taken.priority), now);
        self.release(taken.slot, failures);
    }

    /// Gives whether a worker has something new to take.
    pub(super) fn release(&mut self, slot: Slot, failures: u32) -> bool {
        let state = &mut self.keys[slot as usize];
        (state.running, state.failures) = (false, failures);
        self.running -= 1;
        let (wanted, tenant) = (state.wanted, state.tenant);
        let held = self.quota.as_mut().zip(tenant).and_then(|(quota, tenant)| quota.release(tenant));
        if let Some(held) = held {
            self.keys[held as usize].running = false;
            self.line_up(held, false);
        }
        match wanted {
            Wanted::No if failures == 0 => drop(self.keys.remove(slot as usize)),
            Wanted::Now => self.line_up(slot, true),
            Wanted::No | Wanted::Later => {}
        }
        wanted == Wanted::Now || held.is_some()
    }

    pub(super) fn ready_len(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn reading(&self) -> Reading {
        let (adds, delays) = self.meter.as_ref().map_or((0, 0), |meter| (meter.adds, meter.delays));
        let (ready, held) = (self.ready.lens(), |priority| self.quota.as_ref().map_or(0, |quota| quota.held(priority)));
        Reading {
            depths: std::array::from_fn(|priority| ready[priority] + held(priority)),
            delayed: self.deadlines.len(),
            adds,
            delays,
        }
    }

    /// How long ago a key last became ready.
    pub(super) fn waited(&self, slot: Slot) -> Option<Duration> {
        Some(self.meter.as_ref()?.waited(slot))
    }

    pub(super) fn drain(&mut self) {
        self.is_draining = true;
    }

    pub(super) fn is_drained(&self) -> bool {
        self.is_draining && self.running + self.ready.len() == 0
    }

    fn slot(&mut self, Hashed { key, hash, tenant }: Hashed<K>) -> Slot {
        if self.slots.len() == self.slots.capacity() {
            self.sweep();
        }
        let is_key = |&(other, slot): &(u32, Slot)| {
            other == hash && self.keys.get(slot as usize).is_some_and(|state| state.key == key)
        };
        let entry = self.slots.entry(widen(hash), is_key, |&(hash, _)| widen(hash)).or_insert_with(|| {
            let (ticket, wanted, priority) = (0, Wanted::No, Priority::Low);
            let slot =
                self.keys.insert(KeyState { key, hash, tenant, ticket, failures: 0, wanted, priority, running: false });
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

    fn want_now(&mut self, slot: Slot, priority: Priority) -> bool {
        let state = &mut self.keys[slot as usize];
        let (was_ready, was, before) = (state.is_ready(), state.wanted, state.priority);
        (state.wanted, state.priority) = (Wanted::Now, priority.max(before));
        if was == Wanted::Later {
            self.timers.remove(&slot).map(|timer| self.deadlines.remove(&(timer.due(), slot)));
        }
        if let Some((quota, tenant)) =
            self.quota.as_mut().zip(state.tenant).filter(|_| state.running && priority > before)
        {
            quota.promote(tenant, slot, before, priority);
        }
        if state.running || was_ready && priority <= before {
            return false;
        }
        if was_ready {
            self.ready.void(before);
        }
        self.line_up(slot, !was_ready);
        true
    }

    fn want_later(&mut self, slot: Slot, when: When, now: Instant) -> bool {
        self.meter.iter_mut().for_each(|meter| meter.delays += 1);
        let state = &mut self.keys[slot as usize];
        if state.wanted == Wanted::Now {
            return self.want_now(slot, when.priority);
        }
        (state.wanted, state.priority) = (Wanted::Later, state.priority.max(when.priority));
        let earlier = self.timers.get(&slot).copied();
        let timer = Timer::set(earlier, when, now);
        earlier.map(|earlier| self.deadlines.remove(&(earlier.due(), slot)));
        self.timers.insert(slot, timer);
        self.deadlines.insert((timer.due(), slot));
        true
    }

    fn line_up(&mut self, slot: Slot, is_new: bool) {
        if let Some(meter) = self.meter.as_mut().filter(|_| is_new) {
            meter.ready(slot);
        }
        let state = &mut self.keys[slot as usize];
        self.tickets_given = self.tickets_given.wrapping_add(1);
        state.ticket = self.tickets_given;
        self.ready.push(state.priority, state.tenant, Ticket { slot, number: state.ticket });
    }
}

impl<K> KeyState<K> {
    fn is_ready(&self) -> bool {
        self.wanted == Wanted::Now && !self.running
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
    use crate::Backoff;

    proptest! {
        /// The model is the earliest time at which each key is owed a run.
        #[test]
        fn every_add_gets_one_run_on_time_and_no_key_runs_twice_at_once(is_fair: bool, steps in prop::collection::vec((0..6u8, 0..4u8, 0..20u64, 0..3usize), 0..300)) {
            let (mut queue, mut now) = (QueueState::new(Box::new(Backoff::default())), Instant::now());
            let (mut owed, mut running, mut failures) = (BTreeMap::<u8, Instant>::new(), BTreeMap::<u8, Taken<u8>>::new(), [0; 4]);
            for (step, key, millis, priority) in steps {
                let priority = [Priority::Low, Priority::Normal, Priority::High][priority];
                let (delay, hashed) = (Duration::from_millis(millis), Hashed { key, hash: u32::from(key % 2), tenant: is_fair.then_some(u32::from(key / 2)) });
                let mut owe = |at: Instant| _ = owed.entry(key).and_modify(|owed| *owed = at.min(*owed)).or_insert(at);
                match step {
                    0 => {
                        queue.add(hashed, When::NOW.priority(priority), || now);
                        owe(now);
                    }
                    1 => {
                        queue.add(hashed, When::after(delay).priority(priority), || now);
                        owe(now + delay);
                    }
                    2 if running.contains_key(&key) => {
                        queue.release(running.remove(&key).unwrap().slot, 0);
                        failures[key as usize] = 0;
                    }
                    3 if running.contains_key(&key) => {
                        queue.fail(&running.remove(&key).unwrap(), None, now);
                        owe(now + Duration::from_millis(5 << failures[key as usize]));
                        failures[key as usize] += 1;
                    }
                    4 => now += delay,
                    _ => {
                        queue.fire_timers(now);
                        let due = owed.iter().filter(|(key, at)| **at <= now && !running.contains_key(*key)).count();
                        prop_assert_eq!(queue.ready_len(), due);
                        let taken = queue.take();
                        prop_assert_eq!(taken.is_some(), due > 0);
                        if let Some(taken @ Taken { key, .. }) = taken {
                            prop_assert_eq!(taken.failures, failures[key as usize]);
                            prop_assert!(running.insert(key, taken).is_none() && owed.remove(&key).is_some_and(|at| at <= now));
                        }
                    }
                }
                prop_assert!(queue.slots.len() <= 16);
                prop_assert_eq!(queue.keys.len(), running.keys().chain(owed.keys()).collect::<BTreeSet<_>>().len());
            }
        }
    }
}
