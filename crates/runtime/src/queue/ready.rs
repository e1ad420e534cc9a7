//! The order in which ready keys are served: by priority, then each tenant in turn, then first in, first out.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use super::Priority;
use super::state::Slot;
use crate::hash::HashMap;

/// How many keys a priority may take in a row while a lower one waits.
const LONGEST_RUN: u8 = 7;

/// The hash of a tenant. `None` in a queue that has no tenants.
pub(super) type Tenant = Option<u32>;

/// A place in a line. A key that is promoted takes a new number, and leaves its old ticket to be skipped.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub(super) slot: Slot,
    pub(super) number: u32,
}

#[derive(Default)]
pub(super) struct Ready([Line; 3]);

#[derive(Default)]
struct Line {
    /// Counts only the tickets that are valid.
    len: usize,
    run: u8,
    without_tenant: VecDeque<Ticket>,
    /// None is empty, and each is in `turns` once.
    by_tenant: HashMap<u32, VecDeque<Ticket>>,
    turns: VecDeque<u32>,
}

impl Ready {
    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|line| line.len).sum()
    }

    pub(super) fn lens(&self) -> [usize; 3] {
        self.0.each_ref().map(|line| line.len)
    }

    pub(super) fn push(&mut self, priority: Priority, tenant: Tenant, ticket: Ticket) {
        let line = &mut self.0[priority as usize];
        line.len += 1;
        let Some(tenant) = tenant else { return line.without_tenant.push_back(ticket) };
        let tickets = line.by_tenant.entry(tenant).or_default();
        if tickets.is_empty() {
            line.turns.push_back(tenant);
        }
        tickets.push_back(ticket);
    }

    /// A ticket of this priority is no longer valid.
    pub(super) fn void(&mut self, priority: Priority) {
        let line = &mut self.0[priority as usize];
        line.len -= 1;
        if line.len == 0 {
            *line = Line::default();
        }
    }

    pub(super) fn pop(&mut self, is_valid: impl Fn(Ticket) -> bool) -> Option<Slot> {
        let mut waiting = self.0.iter_mut().rev().filter(|line| line.len > 0);
        let mut line = waiting.next()?;
        for lower in waiting {
            line.run = (line.run + 1) % (LONGEST_RUN + 1);
            if line.run > 0 {
                break;
            }
            line = lower;
        }
        line.len -= 1;
        std::iter::from_fn(|| line.pop()).find(|&ticket| is_valid(ticket)).map(|ticket| ticket.slot)
    }
}

impl Line {
    fn pop(&mut self) -> Option<Ticket> {
        let Some(tenant) = self.turns.pop_front() else { return self.without_tenant.pop_front() };
        let Entry::Occupied(mut tickets) = self.by_tenant.entry(tenant) else { return None };
        let ticket = tickets.get_mut().pop_front();
        if tickets.get().is_empty() {
            tickets.remove();
        } else {
            self.turns.push_back(tenant);
        }
        ticket
    }
}
