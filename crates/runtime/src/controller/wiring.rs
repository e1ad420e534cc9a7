//! Turns a trigger into signals for its controller.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use foldhash::HashSet;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;

use super::engine::Key;
use super::error::RunError;
use super::trigger::{Mapper, Predicate, Source};
use super::{Placement, Trigger};
use crate::cluster::{Cache, Extent, Waking};
use crate::context::Host;
use crate::queue::{Priority, When};
use crate::report::report_panic;
use crate::{Event, Object, Query, ResourceType};

/// How many keys from a stream are kept in case their shards are gained.
const MOST_STREAMED_KEYS: usize = 100_000;

/// A trigger of any kind, waiting for its controller to start.
pub(super) type Wiring<K> = Box<dyn FnOnce(&Site) -> Result<Wired<K>, RunError> + Send>;

/// The controller that a trigger is for.
pub(super) struct Site {
    pub(super) host: Arc<Host>,
    /// `None` if its keys are not objects.
    pub(super) reconciled: Option<ResourceType>,
    pub(super) placement: Placement,
}

pub(super) struct Wired<K> {
    /// To be synced before the first signal is read.
    pub(super) cache: Option<Arc<Cache>>,
    /// Nothing piles up before it is first read.
    pub(super) signals: BoxStream<'static, Signal<K>>,
    /// Gives every key that it would name if it began again now.
    pub(super) recall: Option<Box<dyn Fn() -> Vec<K> + Send + Sync>>,
}

pub(super) enum Signal<K> {
    Wake(K, Waking, When),
    WakeAll(Waking, When),
    /// Every key that there is at the start has been named.
    Primed,
    Stopped,
}

/// Keeps a cache running, and names no key.
pub(super) fn warm<K: Key>(resource: ResourceType, metadata_is_enough: bool) -> Wiring<K> {
    Box::new(move |site| {
        let cache = site.start_cache(resource, metadata_is_enough, false)?;
        Ok(Wired { cache: Some(cache), ..Wired::unwatched(stream::empty().boxed()) })
    })
}

pub(super) fn wire<K: Key, O: 'static>(trigger: Trigger<K, O>) -> Wiring<K> {
    let Trigger { source, predicate, when, crosses_namespaces } = trigger;
    Box::new(move |site| match source {
        Source::Outside(keys) => Ok(site.follow_stream(keys, when)),
        Source::Clock(period) => {
            let ticks = stream::iter(std::iter::from_fn(move || period.next_wait())).then(tokio::time::sleep);
            let signals = ticks.map(move |()| Signal::WakeAll(Waking::outside("its period came round"), when));
            Ok(Wired::unwatched(signals.boxed()))
        }
        Source::Changes { resource, metadata_is_enough, affected } => {
            let cache = site.start_cache(resource, metadata_is_enough, crosses_namespaces)?;
            let (controller, reconciled) = (site.host.name.clone(), site.reconciled.clone());
            let watch = Watch { controller, reconciled, affected, predicate, when, is_primed: false, is_stale: false };
            Ok(watch.attach(cache))
        }
    })
}

impl Site {
    fn start_cache(
        &self,
        resource: ResourceType,
        metadata_is_enough: bool,
        crosses_namespaces: bool,
    ) -> Result<Arc<Cache>, RunError> {
        let is_share_enough = self.placement == Placement::Sharded && !crosses_namespaces;
        let extent = if is_share_enough { Extent::Share } else { Extent::Whole };
        let cache = self.host.cluster.cache(&resource, metadata_is_enough, extent);
        let cache = cache.ok_or_else(|| RunError::never_cached(&self.host.name, resource))?;
        cache.start(&self.host.name);
        Ok(cache)
    }

    fn follow_stream<K: Key>(&self, keys: BoxStream<'static, K>, when: When) -> Wired<K> {
        let wake = move |key| Signal::Wake(key, Waking::outside("a stream named it"), when);
        // The key of an object is found again in its cache.
        if self.placement != Placement::Sharded || self.reconciled.is_some() {
            return Wired::unwatched(keys.map(wake).boxed());
        }
        let (controller, seen) = (self.host.name.clone(), Arc::new(Mutex::new(HashSet::default())));
        let recalled = seen.clone();
        let remember = move |key: &K| {
            let mut seen = seen.lock();
            if seen.len() < MOST_STREAMED_KEYS && seen.insert(key.clone()) && seen.len() == MOST_STREAMED_KEYS {
                tracing::warn!(
                    controller,
                    "a stream has named {MOST_STREAMED_KEYS} keys; no more will follow their shards"
                );
            }
        };
        let recall = Box::new(move || recalled.lock().iter().cloned().collect());
        Wired { recall: Some(recall), ..Wired::unwatched(keys.inspect(remember).map(wake).boxed()) }
    }
}

impl<K: Key> Wired<K> {
    fn unwatched(signals: BoxStream<'static, Signal<K>>) -> Self {
        Self { cache: None, signals: stream::iter([Signal::Primed]).chain(signals).boxed(), recall: None }
    }
}

struct Watch<K, O> {
    controller: String,
    reconciled: Option<ResourceType>,
    affected: Mapper<K, O>,
    predicate: Option<Predicate<O>>,
    when: When,
    is_primed: bool,
    /// A relist makes one change of many, so none of its changes is a mere echo.
    is_stale: bool,
}

impl<K: Key, O: 'static> Watch<K, O> {
    fn attach(self, cache: Arc<Cache>) -> Wired<K> {
        let (this, informer) = (Arc::new(Mutex::new(self)), cache.informer.cast::<O>());
        let (watch, subscribed) = (this.clone(), informer.clone());
        let events = stream::once(async move { subscribed.subscribe() }).flatten();
        let signals = events.flat_map(move |event| stream::iter(watch.lock().signals(&event)));
        let signals = signals.chain(stream::repeat_with(|| Signal::Stopped)).boxed();
        let recall = move || {
            let objects = informer.list(&Query::all()).unwrap_or_default();
            objects.iter().flat_map(|object| this.lock().keys(object)).collect()
        };
        let signals = if cache.is_optional { Wired::unwatched(signals).signals } else { signals };
        Wired { cache: Some(cache), signals, recall: Some(Box::new(recall)) }
    }

    fn signals(&mut self, event: &Event<O>) -> Vec<Signal<K>> {
        match event {
            Event::Stale(_) | Event::Live => self.is_stale = matches!(event, Event::Stale(_)),
            Event::Synced { .. } => {
                self.is_primed = true;
                return vec![Signal::Primed];
            }
            _ => {}
        }
        let Some(latest) = event.objects().next_back().filter(|_| self.matters(event)) else { return Vec::new() };
        let routine = When::NOW.priority(Priority::Low);
        let (why, when) = match event {
            _ if !self.is_primed => (Waking::outside("the controller started"), routine),
            Event::Resynced(_) => (Waking::outside("a resync"), routine),
            _ => {
                let (existed, is_removed) = (!matches!(event, Event::Added(_)), matches!(event, Event::Deleted { .. }));
                (Waking::change(&latest.entry, existed, is_removed, self.is_stale), self.when)
            }
        };
        event.objects().flat_map(|object| self.keys(object)).map(|key| Signal::Wake(key, why.clone(), when)).collect()
    }

    fn matters(&self, event: &Event<O>) -> bool {
        let (Event::Updated { old, new }, Some(matters)) = (event, &self.predicate) else { return true };
        old.is_deleting() != new.is_deleting() || self.isolated(|| matters(old, new))
    }

    fn keys(&self, object: &Object<O>) -> Vec<K> {
        self.isolated(|| (self.affected)(object, self.reconciled.as_ref()))
    }

    /// A panic in a user's function loses one event, and not all the later ones.
    fn isolated<R: Default>(&self, call: impl FnOnce() -> R) -> R {
        catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
            tracing::error!(controller = self.controller, "a trigger {}", report_panic(&*panic));
            R::default()
        })
    }
}
