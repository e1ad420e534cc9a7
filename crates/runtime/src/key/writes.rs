//! What a key knows of its own writes: which are in flight, which events they caused, and which have an unknown outcome.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::{Address, ClusterId, Transition};
use crate::hash::stable_hash;

/// Beyond this, the events of the oldest writes count as another writer's.
const MOST_OWN_WRITES: usize = 1024;
/// The server gives up on a write 34 s after it began to work on it.
const LATEST_LANDING: Duration = Duration::from_secs(35);
/// For a write in a member cluster that no reconcile turns to again.
const LONGEST_UNSETTLED: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Writes {
    /// The number of the reconcile that sent each.
    in_flight: Vec<u64>,
    /// Reconciles with a lower number may not write.
    fence: u64,
    /// A hash of each transition that the key is known to have caused, oldest first.
    own: VecDeque<u64>,
    unknown: Vec<UnknownWrite>,
    /// The latest unanswered create that another write of its object has superseded: the number of its reconcile, and
    /// when it was sent. If that object is deleted, the create may still land and make it again.
    superseded: Option<(u64, Instant)>,
    changes: Changes,
}

/// What a write that was carried out did, as far as the server guarantees it.
pub(crate) enum Effect<'a> {
    Created {
        uid: &'a str,
        version: &'a str,
    },
    /// `from` was the write's precondition, so no other write lies between the two versions.
    Updated {
        uid: &'a str,
        from: &'a str,
        to: &'a str,
        edits_reconciled_spec: bool,
    },
    Removed {
        uid: &'a str,
    },
    /// It may have changed something, but no event can be attributed to it.
    Unattributed,
}

/// The writes that have changed something since the last reconcile ended.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) count: u32,
    pub(super) last: Option<Address>,
    pub(super) edits_reconciled_spec: bool,
}

pub(crate) struct UnknownWrite {
    cluster: ClusterId,
    address: Address,
    generated: Option<GeneratedName>,
    /// Whether the write would make its object, and the server may still be working on it.
    may_land: bool,
    sent: Instant,
    /// These are numbers of reconciles.
    sent_in: u64,
    settled_in: Option<u64>,
    name_used_in: u64,
}

/// Marks a create whose name was made up from a `generateName`. It holds a hash of the body without that name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct GeneratedName(pub(crate) u64);

impl UnknownWrite {
    pub(crate) fn new(cluster: ClusterId, address: Address, reconcile: u64, sent: Instant) -> Self {
        let (generated, may_land, settled_in) = Default::default();
        Self { cluster, address, generated, may_land, sent, sent_in: reconcile, settled_in, name_used_in: reconcile }
    }

    pub(crate) fn of_create(self, generated: Option<GeneratedName>, may_land: bool) -> Self {
        Self { generated, may_land, ..self }
    }

    fn is_at(&self, cluster: ClusterId, address: &Address) -> bool {
        self.cluster == cluster && self.address == *address
    }

    fn may_land_for(&self, now: Instant) -> Option<Duration> {
        Some(self.sent + LATEST_LANDING - now).filter(|left| self.may_land && !left.is_zero())
    }
}

impl Writes {
    /// Gives whether the reconcile may still write. If so, [`end`](Self::end) must follow.
    #[must_use]
    pub(crate) fn begin(&mut self, reconcile: u64) -> bool {
        let is_allowed = reconcile >= self.fence;
        self.in_flight.extend(is_allowed.then_some(reconcile));
        is_allowed
    }

    pub(super) fn end(&mut self, reconcile: u64) {
        if let Some(place) = self.in_flight.iter().position(|&number| number == reconcile) {
            self.in_flight.swap_remove(place);
        }
    }

    /// `address` is not known for a write through a plain client.
    pub(crate) fn done(&mut self, address: Option<&Address>, effect: &Effect<'_>) {
        let own = match *effect {
            Effect::Updated { from, to, .. } if from == to => return,
            Effect::Updated { uid, from, to, edits_reconciled_spec } => {
                self.changes.edits_reconciled_spec |= edits_reconciled_spec;
                Some(transition_hash(uid, Some(from), to))
            }
            Effect::Created { uid, version } => Some(transition_hash(uid, None, version)),
            Effect::Removed { uid } => Some(stable_hash(uid)),
            Effect::Unattributed => None,
        };
        self.own.extend(own);
        self.own.drain(..self.own.len().saturating_sub(MOST_OWN_WRITES));
        self.changes.count = self.changes.count.saturating_add(1);
        self.changes.last = address.cloned().or(self.changes.last.take());
    }

    pub(crate) fn unknown(&mut self, write: UnknownWrite) {
        let earlier = self.unknown.iter().position(|earlier| earlier.is_at(write.cluster, &write.address));
        let earlier = earlier.map(|place| self.unknown.swap_remove(place));
        let earlier = earlier.filter(|earlier| earlier.may_land_for(write.sent).is_some());
        let may_land = write.may_land || earlier.is_some();
        self.superseded = self.superseded.max(earlier.map(|_| (write.sent_in, write.sent)));
        self.unknown.push(UnknownWrite { may_land, ..write });
    }

    /// A later write shows that the object exists, so nothing about it needs settling.
    pub(crate) fn confirmed(&mut self, cluster: ClusterId, address: &Address) {
        for write in self.unknown.extract_if(.., |write| write.is_at(cluster, address)) {
            self.superseded = self.superseded.max(write.may_land.then_some((write.sent_in, write.sent)));
        }
    }

    /// Gives the name of an earlier create of the very same body that may still land, at most once in a reconcile.
    pub(crate) fn reuse_name(&mut self, cluster: ClusterId, body: GeneratedName, reconcile: u64) -> Option<Address> {
        let is_same = |write: &&mut UnknownWrite| write.cluster == cluster && write.generated == Some(body);
        let write = self.unknown.iter_mut().filter(is_same).find(|write| write.name_used_in < reconcile)?;
        write.name_used_in = reconcile;
        Some(write.address.clone())
    }

    pub(super) fn fence_before(&mut self, reconcile: u64) {
        self.fence = self.fence.max(reconcile);
    }

    pub(super) fn fence(&self) -> u64 {
        self.fence
    }

    pub(super) fn has_in_flight(&self, is_awaited: impl Fn(u64) -> bool) -> bool {
        self.in_flight.iter().copied().any(is_awaited)
    }

    pub(super) fn has_unknown(&self) -> bool {
        !self.unknown.is_empty()
    }

    pub(super) fn unsettled(&self, cluster: ClusterId, reconcile: u64) -> Option<&Address> {
        let is_due = |write: &&UnknownWrite| write.sent_in < reconcile && write.settled_in != Some(reconcile);
        self.unknown.iter().filter(is_due).find(|write| write.cluster == cluster).map(|write| &write.address)
    }

    pub(super) fn settled(&mut self, cluster: ClusterId, address: &Address, exists: bool, reconcile: u64) {
        self.unknown.retain_mut(|write| {
            if !write.is_at(cluster, address) {
                return true;
            }
            write.settled_in = Some(reconcile);
            !exists && (write.may_land || write.generated.is_some())
        });
    }

    /// For how long a create from before the fence may still land.
    pub(super) fn may_land_for(&self, now: Instant) -> Option<Duration> {
        let creates = self.unknown.iter().filter(|write| write.may_land).map(|write| (write.sent_in, write.sent));
        let latest =
            creates.chain(self.superseded).filter(|(sent_in, _)| *sent_in < self.fence).map(|(_, sent)| sent).max();
        Some(latest? + LATEST_LANDING - now).filter(|left| !left.is_zero())
    }

    /// Whether the key's own write accounts for the whole of an event.
    pub(super) fn caused(&self, transition: &Transition) -> bool {
        if self.own.is_empty() {
            return false;
        }
        let latest = transition.latest();
        let from = transition.before().map(|before| before.resource_version());
        // No event about an object that the server has confirmed as removed can tell the key anything more.
        self.own.contains(&stable_hash(latest.uid()))
            || transition.removed().is_none()
                && self.own.contains(&transition_hash(latest.uid(), from, latest.resource_version()))
    }

    pub(super) fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// Follows a reconcile that ran to its end.
    pub(super) fn release(&mut self, reconcile: u64, has_written: bool, now: Instant) {
        if !has_written {
            self.own = VecDeque::new();
        }
        self.in_flight.shrink_to_fit();
        self.unknown.retain(|write| {
            let is_unsettled = write.settled_in.is_none() && now < write.sent + LONGEST_UNSETTLED;
            is_unsettled || write.name_used_in == reconcile || write.may_land_for(now).is_some()
        });
    }
}

fn transition_hash(uid: &str, from: Option<&str>, to: &str) -> u64 {
    stable_hash((uid, from, to))
}
