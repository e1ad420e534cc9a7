//! What a key keeps from one reconcile to the next, beside the state that decides when it runs.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio_util::task::AbortOnDropHandle;

use super::applied::Applied;
use super::conditions::ConditionHistory;
use super::expect::Expectation;
use super::while_missing::Pruned;
use crate::cluster::{Cache, Interest, Projection, Registration};
use crate::hash::HashMap;
use crate::hash::stable_hash;
use crate::key::Key;

pub(crate) struct Retained {
    pub(crate) key: Arc<Key>,
    parts: Mutex<Parts>,
}

/// Each number is that of the last reconcile to use the value beside it.
#[derive(Default)]
pub(super) struct Parts {
    pub(super) latest: u64,
    reads: HashMap<u64, (Registration, u64)>,
    /// By object and subresource.
    pub(super) applied: HashMap<u64, (Applied, u64)>,
    pub(super) expectations: Vec<Expectation>,
    pub(super) operation: Option<AbortOnDropHandle<()>>,
    pub(super) conditions: Option<Box<ConditionHistory>>,
    pub(super) pruned: Option<Box<Pruned>>,
}

impl Retained {
    pub(crate) fn new(key: Arc<Key>) -> Self {
        Self { key, parts: Mutex::default() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Parts> {
        self.parts.lock()
    }

    pub(super) fn begin(&self, reconcile: u64) {
        self.lock().latest = reconcile;
    }

    pub(super) fn track(&self, cache: &Arc<Cache>, interest: &Interest, projection: Option<Projection>) {
        let identity = stable_hash((cache.id, interest.identity(projection)));
        let mut parts = self.lock();
        let latest = parts.latest;
        let register = || (cache.register(interest, projection, self.key.clone()), latest);
        parts.reads.entry(identity).or_insert_with(register).1 = latest;
    }

    /// Drops what the reconcile that has just succeeded had no use for.
    pub(super) fn release_unused(&self) {
        let mut parts = self.lock();
        let latest = parts.latest;
        parts.reads.retain(|_, (_, used)| *used == latest);
        parts.applied.retain(|_, (_, used)| *used == latest);
        parts.operation.take_if(|task| task.is_finished());
        self.key.state().operations.release(latest);
    }

    /// Drops all but the reads, and waits until the key's operation has stopped.
    pub(crate) async fn stop_earlier_work(&self) {
        let earlier = {
            let mut parts = self.lock();
            let kept = Parts { latest: parts.latest, reads: std::mem::take(&mut parts.reads), ..Parts::default() };
            std::mem::replace(&mut *parts, kept)
        };
        if let Some(task) = earlier.operation {
            task.abort();
            _ = task.await;
        }
    }

    /// An operation or its result may hold a context, and so this very value: dropping it is not enough.
    pub(crate) fn clear(&self) {
        let _parts = std::mem::take(&mut *self.lock());
        let _operations = std::mem::take(&mut self.key.state().operations);
    }
}
