use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use kube_lookout_wire::Metadata;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::Failure;
use super::shared::Shared;
use super::state::Part;
use crate::cache::{Change, Entry, Progress, ordinal};
use crate::reflector::{Received, Sink};
use crate::source::SourceError;

/// No watch is open during a relist, so one that takes longer makes the cache stale.
const SLOW_RELIST: Duration = Duration::from_secs(30);

/// Carries what one reflector learns into an informer. Packing happens here, outside the store's lock.
pub(super) struct Feed {
    shared: Arc<Shared>,
    part: Part,
    listed: Vec<Arc<Entry>>,
    unflushed: Vec<Write>,
    /// Empty between flushes; kept for its capacity.
    changes: Vec<Change>,
    relist_timer: Option<AbortOnDropHandle<()>>,
}

enum Write {
    Put(Arc<Entry>),
    Delete(Arc<Entry>),
}

impl Feed {
    pub(super) fn new(shared: Arc<Shared>, part: Part) -> Self {
        Self { shared, part, listed: Vec::new(), unflushed: Vec::new(), changes: Vec::new(), relist_timer: None }
    }

    fn is_foreign(&self, metadata: &Metadata<'_>) -> bool {
        !self.shared.scope.stores(&metadata.namespace)
    }
}

impl Sink for Feed {
    fn listed(&mut self, item: &Received<'_>) {
        if self.is_foreign(&item.metadata) {
            return;
        }
        // A relist keeps each unchanged entry, so there is never a second copy of the cache.
        let cached = self.shared.store.read().get(&item.metadata.namespace, &item.metadata.name).cloned();
        let unchanged = cached.filter(|entry| entry.is_state(&item.metadata) && entry.has_content(item.object));
        self.listed.push(unchanged.unwrap_or_else(|| self.shared.maker.lock().make(item)));
    }

    fn commit_list(&mut self, version: &str, list_began: Instant) {
        let mut listed = std::mem::take(&mut self.listed);
        self.relist_timer = None;
        self.shared.write(&mut Vec::new(), |store, changes| {
            // A shard may have gone since the list began.
            listed.retain(|entry| self.shared.scope.stores(entry.namespace()));
            store.replace(self.part.as_deref(), listed, changes);
            store.set_progress(self.part.as_deref(), Progress { version: ordinal(version), list_began });
        });
        self.shared.update_health(|health| health.listed(&self.part));
    }

    fn list_wanted_since(&self, began: Instant) -> BoxFuture<'static, ()> {
        let (mut wanted, part) = (self.shared.lists_wanted.subscribe(), self.part.clone());
        let is_owed = move |(namespace, since): (&String, &Instant)| {
            *since >= began && part.as_ref().is_none_or(|part| part == namespace)
        };
        Box::pin(async move { _ = wanted.wait_for(|wanted| wanted.iter().any(&is_owed)).await })
    }

    fn barrier_after(&self, began: Instant) -> BoxFuture<'static, ()> {
        let mut barrier = self.shared.barrier.subscribe();
        Box::pin(async move { _ = barrier.wait_for(|time| *time > Some(began)).await })
    }

    fn relisting(&mut self) {
        let (shared, namespace, cause) = (self.shared.clone(), self.part.clone(), SourceError::Timeout(SLOW_RELIST));
        let failure = Failure { verb: "list", resource: shared.origin.resource.clone(), namespace, cause };
        self.relist_timer = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(SLOW_RELIST).await;
            report(&shared, &failure);
        })));
    }

    fn discard_list(&mut self) {
        self.listed = Vec::new();
    }

    fn clear(&mut self) {
        self.shared.write(&mut Vec::new(), |store, changes| store.replace(self.part.as_deref(), Vec::new(), changes));
    }

    fn has_state(&self, metadata: &Metadata<'_>) -> Option<bool> {
        if self.is_foreign(metadata) {
            return Some(true);
        }
        self.shared.store.read().get(&metadata.namespace, &metadata.name).map(|entry| entry.is_state(metadata))
    }

    fn changed(&mut self, item: &Received<'_>) {
        if !self.is_foreign(&item.metadata) {
            self.unflushed.push(Write::Put(self.shared.maker.lock().make(item)));
        }
    }

    fn deleted(&mut self, item: &Received<'_>) {
        if !self.is_foreign(&item.metadata) {
            self.unflushed.push(Write::Delete(self.shared.maker.lock().make(item)));
        }
    }

    fn flush(&mut self) {
        let Some(Write::Put(last) | Write::Delete(last)) = self.unflushed.last() else { return };
        let version = ordinal(last.resource_version());
        self.shared.write(&mut self.changes, |store, changes| {
            store.advance(self.part.as_deref(), version);
            for write in self.unflushed.drain(..) {
                match write {
                    Write::Put(entry) if !self.shared.scope.stores(entry.namespace()) => {}
                    Write::Put(entry) => store.put(entry, changes),
                    Write::Delete(entry) => store.delete(entry, changes),
                }
            }
        });
    }

    fn is_read(&self) -> bool {
        self.shared.is_synced()
    }

    fn live(&mut self) {
        if self.shared.update_health(|health| health.live(&self.part)) {
            tracing::info!(resource = %self.shared.origin.resource, namespace = self.part, "up to date again");
        }
    }

    fn failed(&mut self, failure: Failure) {
        self.relist_timer = None;
        report(&self.shared, &failure);
    }
}

fn report(shared: &Shared, failure: &Failure) {
    if shared.update_health(|health| health.failed(failure)) {
        tracing::warn!("{failure}; retrying");
    }
}
