//! What an informer's reflectors write and its handles read.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::time::Instant;

use super::backlog::{Backlog, Notice};
use super::state::Health;
use super::trim::Trimmer;
use super::{Lag, State};
use crate::cache::{Change, EntryMaker, Origin, Store};
use crate::scope::Namespaces;
use crate::{Scope, watch};

/// Hears of every change as it is made, with none merged. It runs in the informer's own task, with the store unlocked.
pub(crate) trait Observer: Send + Sync {
    fn changed(&self, changes: &[Change]);
    /// This also follows each list.
    fn state_changed(&self, state: &State);
}

pub(crate) struct Shared {
    pub(crate) origin: Arc<Origin>,
    pub(crate) scope: Scope,
    pub(crate) store: RwLock<Store>,
    pub(crate) state: watch::Sender<State>,
    /// The namespaces that need a list, each with the time after which it must begin.
    pub(super) lists_wanted: watch::Sender<BTreeMap<String, Instant>>,
    /// Every namespace needs a list that began no earlier.
    pub(super) barrier: watch::Sender<Option<Instant>>,
    /// How long each batch of changes took to store and announce, in seconds.
    pub(super) latency: Histogram,
    /// One for all the namespaces, so that they share a dictionary.
    pub(super) maker: Mutex<EntryMaker>,
    pub(super) trimmer: Mutex<Trimmer>,
    /// A copy of `Health::is_synced` that readers can check without a lock.
    synced: AtomicBool,
    /// Locked before the store, and held until all are told, so that subscribers see writes in order and a new one
    /// misses nothing. Readers never take it.
    audience: Mutex<Audience>,
}

struct Audience {
    health: Health,
    subscribers: Vec<Weak<Mutex<Backlog>>>,
    observers: Vec<Weak<dyn Observer>>,
}

impl Shared {
    pub(super) fn new(origin: Origin, scope: Scope) -> Self {
        let (origin, health) = (Arc::new(origin), Health::default());
        Self {
            maker: Mutex::new(EntryMaker::new(origin.clone())),
            origin,
            scope,
            store: RwLock::default(),
            state: watch::Sender::new(health.state()),
            lists_wanted: watch::Sender::default(),
            barrier: watch::Sender::default(),
            latency: Histogram::new(exponential_buckets(1e-5, 10., 7)),
            trimmer: Mutex::default(),
            synced: AtomicBool::new(health.is_synced()),
            audience: Mutex::new(Audience { health, subscribers: Vec::new(), observers: Vec::new() }),
        }
    }

    pub(crate) fn observe(&self, observer: Weak<dyn Observer>) {
        let observers = &mut self.audience.lock().observers;
        observers.retain(|observer| observer.strong_count() > 0);
        observers.push(observer);
    }

    pub(crate) fn want_lists(&self, wanted: BTreeMap<String, Instant>) {
        if !wanted.is_empty() {
            self.lists_wanted.send_replace(wanted);
        }
    }

    /// Asks for lists that begin no earlier than this. Callers share them.
    pub(crate) fn raise_barrier(&self, time: Instant) {
        self.barrier.send_if_modified(|barrier| std::mem::replace(barrier, Some(time).max(*barrier)) != *barrier);
    }

    /// Whether it is synced and, if a time is given, has been listed since.
    pub(super) fn has_passed(&self, barrier: Option<Instant>) -> bool {
        self.is_complete() && barrier.is_none_or(|time| self.store.read().is_listed_since(None, time))
    }

    /// Drops the objects of shards that have left its share.
    pub(super) fn shed(self: &Arc<Self>) {
        self.write(&mut Vec::new(), |store, changes| store.retain_namespaces(|name| self.scope.stores(name), changes));
    }

    pub(super) fn lags(&self) -> Vec<Lag> {
        self.audience.lock().subscribers.iter().filter_map(Weak::upgrade).map(|backlog| backlog.lock().lag()).collect()
    }

    pub(super) fn failing_since(&self) -> Option<std::time::Instant> {
        self.audience.lock().health.failing_since()
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.synced.load(Ordering::Acquire)
    }

    /// Whether every namespace that is wanted now has been listed, including any added since the first sync.
    pub(super) fn is_complete(&self) -> bool {
        let wanted = if let Namespaces::Changing(set) = &self.scope.namespaces { Some(set.names()) } else { None };
        self.audience.lock().health.is_complete(wanted.as_ref())
    }

    /// Changes the store in one step, then tells the subscribers.
    pub(super) fn write(self: &Arc<Self>, changes: &mut Vec<Change>, edit: impl FnOnce(&mut Store, &mut Vec<Change>)) {
        let now = Instant::now();
        let mut audience = self.audience.lock();
        let mut store = self.store.write();
        let len_before = store.len();
        edit(&mut store, changes);
        let (remaining, objects) = (store.len(), len_before.max(store.len()));
        drop(store);
        let removed = changes.iter().filter(|change| matches!(change, Change::Deleted { .. })).count();
        self.trimmer.lock().count(removed, remaining, self);
        audience.tell(|backlog| backlog.extend(changes.iter().cloned().map(Notice::Change), objects, now));
        audience.observers().for_each(|observer| observer.changed(changes));
        changes.clear();
        self.latency.observe(now.elapsed().as_secs_f64());
    }

    /// Changes the health, and tells everyone what that means.
    pub(super) fn update_health<R>(&self, edit: impl FnOnce(&mut Health) -> R) -> R {
        let mut audience = self.audience.lock();
        let was_failing = audience.health.state().failure().is_some();
        let result = edit(&mut audience.health);
        let state = audience.health.state();
        let was_synced = self.synced.swap(audience.health.is_synced(), Ordering::Release);

        let objects = self.store.read().len();
        let notices = match (was_synced, was_failing, state.failure()) {
            (false, ..) => self.status_notices(&state, objects),
            (true, false, Some(failure)) => vec![Notice::Stale(Box::new(failure.clone()))],
            (true, true, None) if matches!(state, State::Live) => vec![Notice::Live],
            _ => Vec::new(),
        };
        audience.tell(|backlog| {
            backlog.extend(notices.iter().cloned(), objects, Instant::now());
            backlog.close_if(matches!(state, State::Stopped));
        });
        self.state.send_replace(state.clone());
        audience.observers().for_each(|observer| observer.state_changed(&state));
        result
    }

    /// A backlog that begins with the current state, and receives every change after it.
    pub(super) fn subscribe(&self) -> Arc<Mutex<Backlog>> {
        let mut audience = self.audience.lock();
        let (store, state) = (self.store.read(), audience.health.state());
        let (mut backlog, replay) = (Backlog::default(), store.entries().cloned().map(Change::Added));
        let notices = replay.map(Notice::Change).chain(self.status_notices(&state, store.len()));
        backlog.extend(notices, store.len(), Instant::now());
        backlog.close_if(matches!(state, State::Stopped));

        let backlog = Arc::new(Mutex::new(backlog));
        audience.subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        audience.subscribers.push(Arc::downgrade(&backlog));
        backlog
    }

    /// Tells one subscriber of every object again, as an update to the same state.
    pub(super) fn resync(&self, backlog: &Mutex<Backlog>) {
        let _in_order = self.audience.lock();
        let store = self.store.read();
        let again = store.entries().map(|entry| Change::Updated { old: entry.clone(), new: entry.clone() });
        backlog.lock().extend(again.map(Notice::Change), store.len(), Instant::now());
    }

    /// What a subscriber that knows nothing of the state must be told.
    fn status_notices(&self, state: &State, count: usize) -> Vec<Notice> {
        let stale = state.failure().map(|failure| Notice::Stale(Box::new(failure.clone())));
        if self.is_synced() { [Notice::Synced { count }].into_iter().chain(stale).collect() } else { Vec::new() }
    }
}

impl Audience {
    fn observers(&self) -> impl Iterator<Item = Arc<dyn Observer>> {
        self.observers.iter().filter_map(Weak::upgrade)
    }

    fn tell(&mut self, tell: impl Fn(&mut Backlog)) {
        self.subscribers.retain(|subscriber| subscriber.upgrade().map(|backlog| tell(&mut backlog.lock())).is_some());
    }
}
