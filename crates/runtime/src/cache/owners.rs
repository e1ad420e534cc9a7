use super::Entry;
use super::index::Index;
use super::postings::{Postings, Slot, Slots};
use crate::hash::stable_hash;

/// Files each object under the hash of its controller's UID. It reads only headers.
#[derive(Default)]
pub(crate) struct OwnerIndex(Postings<u64>);

impl OwnerIndex {
    pub(crate) fn candidates(&self, uid: &str) -> impl Iterator<Item = Slot> {
        self.0.get(&stable_hash(uid)).into_iter().flat_map(Slots::iter)
    }
}

impl Index for OwnerIndex {
    fn update(&mut self, slot: Slot, old: Option<&Entry>, new: Option<&Entry>) {
        let [old, new] = [old, new].map(|entry| entry?.controller().map(|owner| stable_hash(owner.uid)));
        if old != new {
            old.inspect(|&key| self.0.remove(key, slot));
            new.inspect(|&key| self.0.insert(key, slot));
        }
    }
}
