use std::sync::Arc;

use futures::future::BoxFuture;
use kube_lookout_wire::Metadata;
use tokio::time::Instant;

use super::Failure;
use super::shared::Shared;
use super::state::Part;
use crate::cache::{Change, Entry, Progress, ordinal};
use crate::reflector::{Received, Sink};

/// Carries what one reflector learns into an informer. Packing happens here, outside the store's lock.
pub(super) struct Feed {
    shared: Arc<Shared>,
    part: Part,
    listed: Vec<Arc<Entry>>,
    unflushed: Vec<Write>,
    /// Empty between flushes; kept for its capacity.
    changes: Vec<Change>,
}

enum Write {
    Put(Arc<Entry>),
    Delete(Arc<Entry>),
}

impl Feed {
    pub(super) fn new(shared: Arc<Shared>, part: Part) -> Self {
        Self { shared, part, listed: Vec::new(), unflushed: Vec::new(), changes: Vec::new() }
    }
}

impl Sink for Feed {
    fn listed(&mut self, item: &Received<'_>) {
        // A relist keeps each unchanged entry, so there is never a second copy of the cache.
        let cached = self.shared.store.read().get(&item.metadata.namespace, &item.metadata.name).cloned();
        let unchanged = cached.filter(|entry| entry.is_state(&item.metadata) && entry.has_content(item.object));
        self.listed.push(unchanged.unwrap_or_else(|| self.shared.maker.lock().make(item)));
    }

    fn commit_list(&mut self, version: &str, list_began: Instant) {
        let listed = std::mem::take(&mut self.listed);
        self.shared.write(&mut Vec::new(), |store, changes| {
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

    fn discard_list(&mut self) {
        self.listed = Vec::new();
    }

    fn clear(&mut self) {
        self.shared.write(&mut Vec::new(), |store, changes| store.replace(self.part.as_deref(), Vec::new(), changes));
    }

    fn has_state(&self, metadata: &Metadata<'_>) -> Option<bool> {
        self.shared.store.read().get(&metadata.namespace, &metadata.name).map(|entry| entry.is_state(metadata))
    }

    fn changed(&mut self, item: &Received<'_>) {
        self.unflushed.push(Write::Put(self.shared.maker.lock().make(item)));
    }

    fn deleted(&mut self, item: &Received<'_>) {
        self.unflushed.push(Write::Delete(self.shared.maker.lock().make(item)));
    }

    fn flush(&mut self) {
        let Some(Write::Put(last) | Write::Delete(last)) = self.unflushed.last() else { return };
        let version = ordinal(last.resource_version());
        self.shared.write(&mut self.changes, |store, changes| {
            store.advance(self.part.as_deref(), version);
            for write in self.unflushed.drain(..) {
                match write {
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
        if self.shared.update_health(|health| health.failed(&failure)) {
            tracing::warn!("{failure}; retrying");
        }
    }
}
