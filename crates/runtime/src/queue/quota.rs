//! Keeps one tenant from taking every worker.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use super::Priority;
use super::state::Slot;
use crate::hash::HashMap;

pub(super) struct Quota {
    most_running: usize,
    /// Only those that have a key running.
    tenants: HashMap<u32, Busy>,
}

#[derive(Default)]
struct Busy {
    running: usize,
    /// By priority.
    held: [VecDeque<Slot>; 3],
}

impl Quota {
    pub(super) fn new(most_running: usize) -> Self {
        Self { most_running, tenants: HashMap::default() }
    }

    /// Gives whether the key may run. If not, it is held until one of its tenant's ends.
    pub(super) fn admit(&mut self, tenant: u32, slot: Slot, priority: Priority) -> bool {
        let busy = self.tenants.entry(tenant).or_default();
        let has_room = busy.running < self.most_running;
        if has_room {
            busy.running += 1
        } else {
            busy.held[priority as usize].push_back(slot)
        }
        has_room
    }

    /// Moves a key to another priority, if it is held.
    pub(super) fn promote(&mut self, tenant: u32, slot: Slot, from: Priority, to: Priority) {
        let Some(Busy { held, .. }) = self.tenants.get_mut(&tenant) else { return };
        if let Some(place) = held[from as usize].iter().position(|&other| other == slot) {
            held[from as usize].remove(place);
            held[to as usize].push_back(slot);
        }
    }

    /// Gives a key to line up again.
    pub(super) fn release(&mut self, tenant: u32) -> Option<Slot> {
        let Entry::Occupied(mut busy) = self.tenants.entry(tenant) else { return None };
        busy.get_mut().running -= 1;
        let next = busy.get_mut().held.iter_mut().rev().find_map(VecDeque::pop_front);
        if next.is_none() && busy.get().running == 0 {
            busy.remove();
        }
        next
    }

    pub(super) fn held(&self, priority: usize) -> usize {
        self.tenants.values().map(|busy| busy.held[priority].len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_key_that_is_promoted_goes_first() {
        let mut quota = Quota::new(1);
        assert_eq!([1, 2, 3].map(|slot| quota.admit(0, slot, Priority::Low)), [true, false, false]);
        quota.promote(0, 3, Priority::Low, Priority::Normal);
        assert_eq!((quota.release(0), quota.held(Priority::Low as usize)), (Some(3), 1));
    }
}
