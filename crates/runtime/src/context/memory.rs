//! What a key keeps from one pass to the next.

use std::any::Any;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::apply::Applied;
use super::expect::Expectation;
use super::operation::Operation;
use super::send::Doubt;
use crate::Object;
use crate::cache::stable_hash;
use crate::cluster::{Cache, Interest, Lens, Registration, Wake};
use crate::fleet::Member;

pub(crate) struct Memory {
    pub(super) waker: Arc<dyn Wake>,
    inner: Mutex<Remembered>,
}

/// Each number is that of the last pass to use the thing beside it.
#[derive(Default)]
pub(super) struct Remembered {
    pub(super) passes: u64,
    reads: HashMap<u64, (Registration, u64)>,
    /// The hash of the UID of the object that the rest is about.
    subject: Option<u64>,
    is_deleting: bool,
    /// Kept only for a controller that wants to be told when it has gone.
    last_state: Option<Object<()>>,
    pub(super) applied: HashMap<u64, (Applied, u64)>,
    pub(super) doubts: Vec<Doubt>,
    pub(super) expectations: Vec<Expectation>,
    pub(super) operation: Option<Box<Operation>>,
    pub(super) abroad: Vec<(Weak<Member>, Arc<Memory>, u64)>,
    /// Of operations, by their ids.
    pub(super) results: HashMap<u64, (Arc<dyn Any + Send + Sync>, u64)>,
}

impl Memory {
    pub(crate) fn new(waker: Arc<dyn Wake>) -> Self {
        Self { waker, inner: Mutex::default() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Remembered> {
        self.inner.lock()
    }

    pub(super) fn track(&self, cache: &Arc<Cache>, interest: &Interest, lens: Option<Lens>) {
        let identity = stable_hash((Arc::as_ptr(cache), interest.identity(lens)));
        let mut inner = self.lock();
        let pass = inner.passes;
        let register = || (cache.register(interest, lens, self.waker.clone()), pass);
        inner.reads.entry(identity).or_insert_with(register).1 = pass;
    }

    /// Lets go of what the pass that has just succeeded had no use for.
    pub(super) fn keep_only_latest(&self) {
        let mut inner = self.lock();
        let latest = inner.passes;
        inner.reads.retain(|_, (_, pass)| *pass == latest);
        inner.applied.retain(|_, (_, pass)| *pass == latest);
        inner.results.retain(|_, (_, pass)| *pass == latest);
        inner.abroad.retain(|(.., pass)| *pass == latest);
        inner.doubts.retain(|doubt| doubt.pass == latest);
        inner.operation.take_if(|operation| operation.is_abandoned(latest));
    }

    /// The last state that was kept of an object which is no longer this one.
    pub(crate) fn predecessor(&self, object: Option<&Object<()>>) -> Option<Object<()>> {
        self.lock().last_state.clone().filter(|last| object.is_none_or(|object| object.uid() != last.uid()))
    }

    /// Forgets what was about an earlier object of the same name. Once an object is being deleted, it waits for nothing
    /// more, and its operation is ended, lest that make something after the cleanup.
    pub(crate) async fn turn_to(&self, object: &Object<()>, keeps_state: bool) {
        let ended = {
            let (mut inner, subject) = (self.lock(), Some(stable_hash(object.uid())));
            let ended = (inner.subject != subject || inner.is_deleting != object.is_deleting()).then(|| {
                inner.expectations.clear();
                inner.operation.take()
            });
            if inner.subject != subject {
                let (passes, reads) = (inner.passes, std::mem::take(&mut inner.reads));
                *inner = Remembered { passes, reads, subject, ..Remembered::default() };
            }
            (inner.is_deleting, inner.last_state) = (object.is_deleting(), keeps_state.then(|| object.clone()));
            ended.flatten()
        };
        if let Some(operation) = ended {
            operation.cancel().await;
        }
    }

    /// An operation may hold a context, and so this very memory: dropping it is not enough.
    pub(crate) fn clear(&self) {
        let forgotten = std::mem::take(&mut *self.lock());
        forgotten.abroad.iter().for_each(|(_, memory, _)| memory.clear());
    }
}
