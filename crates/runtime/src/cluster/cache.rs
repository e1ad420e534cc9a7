//! An informer, with the writes that it does not show yet and the keys that have read it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use kube_lookout_wire::RawObject;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::overlay::{Observed, Overlay, Written};
use super::readers::Readers;
use super::{Interest, KeyEvent, Projection, Reader, Reply, Result, Selection, Transition};
use crate::cache::{Change, Entry, Slot, Store};
use crate::informer::{Failure, Observer, ReadError, State};
use crate::source::Encoding;
use crate::{Informer, ObjectKey, Scope};

const OVERDUE_CHECK: Duration = Duration::from_secs(5);

/// Its locks are taken after the store's, and never together.
pub(crate) struct Cache {
    /// Unlike its address, this is the same when a simulation is replayed.
    pub(crate) id: u64,
    pub(crate) informer: Informer<()>,
    pub(crate) is_optional: bool,
    overlay: Mutex<Overlay>,
    readers: Mutex<Readers>,
    was_refused: AtomicBool,
    started: Once,
    guarded: Once,
}

/// Whether a cache can answer for a namespace.
pub(crate) enum Readiness {
    Ready,
    NotYet,
    Refused(Failure),
    /// The kind is optional, and is not installed.
    Missing,
    /// Only the server can answer, as for a namespace outside the scope.
    Elsewhere,
    Stopped,
}

/// Keeps a reader listed until it is dropped.
pub(crate) struct Registration {
    cache: Arc<Cache>,
    slot: Slot,
}

impl Cache {
    pub(super) fn new(informer: Informer<()>, is_optional: bool) -> Arc<Self> {
        let (overlay, readers) = Default::default();
        let was_refused = AtomicBool::new(is_refused(&informer.state()));
        let (started, guarded) = (Once::new(), Once::new());
        let id = crate::hash::unique_number();
        let this = Arc::new(Self { id, informer, is_optional, overlay, readers, was_refused, started, guarded });
        this.informer.shared().observe(Arc::downgrade(&this) as Weak<dyn Observer>);
        this
    }

    /// Starts the informer, and says so, since it costs memory and needs rights that the code does not mention.
    pub(crate) fn start(&self, controller: &str) {
        self.started.call_once(|| {
            let (resource, metadata_only) = (self.informer.resource(), self.is_metadata_only());
            let share_only = self.scope().share.is_some().then_some(true);
            tracing::info!(controller, %resource, metadata_only, share_only, "starting to watch");
            self.informer.start();
        });
    }

    pub(crate) fn is_metadata_only(&self) -> bool {
        self.scope().metadata_only
    }

    pub(crate) fn scope(&self) -> &Scope {
        &self.informer.shared().scope
    }

    pub(super) fn listed_namespaces(&self) -> BTreeSet<String> {
        self.informer.shared().store.read().listed_namespaces().map(String::from).collect()
    }

    /// Whether it has every field of its objects.
    pub(crate) fn is_whole(&self) -> bool {
        !self.is_metadata_only() && self.scope().transform == Default::default()
    }

    pub(crate) fn has_started(&self) -> bool {
        self.started.is_completed()
    }

    /// Why changes may be missing from it. An optional kind that is not installed has none to miss.
    pub(crate) fn staleness(&self) -> Option<Failure> {
        match self.informer.state() {
            State::Absent(_) if self.is_optional && self.informer.cached().is_empty() => None,
            state => state.failure().cloned(),
        }
    }

    /// With a `barrier`, only a list that began since then will do, and one is asked for.
    pub(crate) fn readiness(&self, namespace: Option<&str>, barrier: Option<Instant>) -> Readiness {
        let state = self.informer.state();
        let covered = self.informer.store().and_then(|store| {
            self.informer.covered_by_query(&store, namespace)?;
            let Some(barrier) = barrier.filter(|&time| !store.is_listed_since(namespace, time)) else { return Ok(()) };
            self.informer.shared().raise_barrier(barrier);
            Err(ReadError::NotSynced(self.informer.resource().clone()))
        });
        match (covered, state) {
            (_, State::Stopped) => Readiness::Stopped,
            (Err(ReadError::OutOfScope { .. }), _) => Readiness::Elsewhere,
            (Ok(()), _) => Readiness::Ready,
            // A write shows that it has been installed since the informer last asked.
            (_, State::Absent(_)) if self.is_optional && !self.overlay.lock().is_empty() => Readiness::Elsewhere,
            (_, State::Absent(_)) if self.is_optional => Readiness::Missing,
            (_, state) => match state.failure() {
                Some(failure) if failure.is_refusal() => Readiness::Refused(failure.clone()),
                _ => Readiness::NotYet,
            },
        }
    }

    /// Gives `None` if the cache is not ready after all.
    pub(crate) fn get(&self, key: &ObjectKey) -> Option<Option<Arc<Entry>>> {
        let store = self.informer.store().ok()?;
        self.informer.covered(&store, key.namespace()).ok()?;
        Some(self.overlay.lock().get(key, &store))
    }

    /// Gives `None` if the cache is not ready after all.
    pub(crate) fn select(&self, selection: &dyn Selection) -> Option<Result<Vec<Arc<Entry>>>> {
        selection.prepare(&self.informer.shared().store);
        let (store, query) = (self.informer.store().ok()?, selection.query());
        let found = selection.find(&store, self.informer.covered_by_query(&store, query.namespace.as_deref()).ok()?);
        Some(found.map(|mut found| {
            self.overlay.lock().correct(&mut found, &store, |entry| selection.matches(entry).unwrap_or(false));
            found
        }))
    }

    pub(crate) fn register(
        self: &Arc<Self>,
        interest: &Interest,
        projection: Option<Projection>,
        reader: Arc<dyn Reader>,
    ) -> Registration {
        Registration { slot: self.readers.lock().add(interest, projection, reader), cache: self.clone() }
    }

    pub(crate) fn tracked_reads(&self) -> usize {
        self.readers.lock().len()
    }

    pub(super) fn record(self: &Arc<Self>, key: &ObjectKey, observed: Observed<'_>) {
        if !self.scope().stores(key.namespace()) {
            return;
        }
        let (entry, uid, version, is_gone) = match observed {
            Observed::Exists(reply) => {
                (self.entry(reply), &*reply.metadata.uid, &*reply.metadata.resource_version, false)
            }
            Observed::Gone { uid, version } => (None, uid, version, true),
        };
        let written = Written { entry, uid: uid.into(), version: version.into(), is_gone, at: Instant::now() };
        let store = self.informer.shared().store.read();
        let is_outside = self.informer.shared().is_synced()
            && matches!(self.informer.covered(&store, key.namespace()), Err(ReadError::OutOfScope { .. }));
        let unannounced = if is_outside { None } else { self.overlay.lock().insert(key, written, &store) };
        drop(store);
        unannounced.inspect(|transition| self.readers.lock().tell_of_change(transition));
        self.guarded.call_once(|| drop(tokio::spawn(relist_for_overdue(Arc::downgrade(self)))));
    }

    /// Drops what belongs to shards that have left its share.
    pub(super) fn shed(&self) {
        self.informer.shed();
        self.overlay.lock().retain_namespaces(|namespace| self.scope().stores(namespace));
    }

    /// The object as the informer would hold it, if it would.
    fn entry(&self, reply: &Reply) -> Option<Arc<Entry>> {
        let shared = self.informer.shared();
        let metadata = self.is_metadata_only().then(|| {
            let object = reply.value();
            json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"]})
                .to_string()
        });
        let sent = metadata
            .as_ref()
            .map_or(reply.raw(), |json| RawObject { encoding: Encoding::Json, bytes: json.as_bytes() });
        let mut scratch = Default::default();
        let kept = shared.scope.transform.apply(&shared.origin.kind, sent, &mut scratch).ok()?;
        let entry = Entry::alone(&shared.origin, kept).ok()?;
        let Scope { labels, fields, .. } = &shared.scope;
        (labels.matches(&entry.labels()) && (fields.is_empty() || fields.matches(reply.value()))).then_some(entry)
    }

    fn retire(&self, keys: impl FnOnce(&Overlay) -> Vec<ObjectKey>) -> Vec<Transition> {
        let store: &Store = &self.informer.shared().store.read();
        let mut overlay = self.overlay.lock();
        if overlay.is_empty() {
            return Vec::new();
        }
        keys(&overlay).iter().filter_map(|key| overlay.retire(key, store)).collect()
    }
}

impl Observer for Cache {
    fn changed(&self, changes: &[Change]) {
        let unannounced = self.retire(|_| changes.iter().map(|change| change.latest().key()).collect());
        let readers = self.readers.lock();
        changes.iter().map(Transition::from).chain(unannounced).for_each(|change| readers.tell_of_change(&change));
    }

    fn state_changed(&self, state: &State) {
        let unannounced = self.retire(Overlay::keys);
        let readers = self.readers.lock();
        unannounced.iter().for_each(|transition| readers.tell_of_change(transition));
        readers.tell(&Interest::HEALTH, &KeyEvent::CacheState);
        if matches!(state, State::Live) {
            readers.tell(&Interest::RECOVERY, &KeyEvent::Other("a cache that was stale is live again"));
        }
        if self.was_refused.swap(is_refused(state), Ordering::Relaxed) != is_refused(state) {
            let event = KeyEvent::Other("the server began or ceased to refuse a kind that it reads");
            readers.tell(&Interest::REFUSAL, &event);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _reader = self.cache.readers.lock().remove(self.slot);
    }
}

fn is_refused(state: &State) -> bool {
    state.failure().is_some_and(Failure::is_refusal)
}

async fn relist_for_overdue(cache: Weak<Cache>) {
    loop {
        tokio::time::sleep(OVERDUE_CHECK).await;
        let Some(cache) = cache.upgrade() else { return };
        let shared = cache.informer.shared();
        let store = shared.store.read();
        let overdue = cache.overlay.lock().overdue(&store, cache.scope().is_selective(), Instant::now());
        shared.want_lists(overdue);
    }
}
