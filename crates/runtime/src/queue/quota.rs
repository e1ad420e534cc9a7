//! Keeps one tenant from taking every worker.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::Priority;
use super::state::Slot;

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
