//! Turns a trigger into signals for its controller.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;

use super::engine::KeyType;
use super::error::RunError;
use super::finalizers::{has_finalizer, metadata_of};
use super::trigger::{Mapper, Predicate, Source};
use super::{Placement, Trigger};
use crate::cluster::{Cache, Extent, KeyEvent, Transition};
use crate::context::{Identity, Names};
use crate::hash::HashSet;
use crate::queue::{Priority, When};
use crate::report::report_panic;
use crate::{Event, Object, ObjectKey, ResourceType};

/// How many keys from a stream are kept in case their shards are gained.
const MOST_STREAMED_KEYS: usize = 100_000;

/// A trigger of any kind, waiting for its controller to start.
pub(super) type Wiring<K> = Box<dyn FnOnce(&Site) -> Result<Wired<K>, RunError> + Send>;

/// The controller that a trigger is for.
pub(super) struct Site {
    pub(super) identity: Arc<Identity>,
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
    Trigger(K, KeyEvent, When),
    TriggerAll(KeyEvent, When),
    /// Every key that there is at the start has been named.
    Primed,
    Stopped,
}

/// Keeps a cache running, and names no key.
pub(super) fn warm<K: KeyType>(resource: ResourceType, metadata_is_enough: bool) -> Wiring<K> {
    Box::new(move |site| {
        let cache = site.start_cache(resource, metadata_is_enough, false)?;
        Ok(Wired { cache: Some(cache), ..Wired::unwatched(stream::empty().boxed()) })
    })
}

/// Names each object that waits for one of the controller's cleanups, though an edit may have taken it out of the selectors.
pub(super) fn unselected_deletions(resource: ResourceType) -> Wiring<ObjectKey> {
    Box::new(move |site| {
        let extent = if site.placement == Placement::Sharded { Extent::Share } else { Extent::Whole };
        let Some(cache) = site.identity.cluster.unselected_cache(&resource, extent) else {
            return Ok(Wired::unwatched(stream::empty().boxed()));
        };
        let Names { name, finalizers, .. } = site.identity.names.clone();
        cache.start(&name);
        let affected: Mapper<ObjectKey, ()> = Box::new(move |object, _| {
            let is_due = object.is_deleting() && finalizers.iter().any(|it| has_finalizer(&metadata_of(object), it));
            Vec::from_iter(is_due.then(|| object.key()))
        });
        let watch =
            Watch { controller: name, reconciled: None, affected, predicate: None, when: When::NOW, is_primed: false };
        Ok(watch.attach(cache))
    })
}

pub(super) fn wire<K: KeyType, O: 'static>(trigger: Trigger<K, O>) -> Wiring<K> {
    let Trigger { source, predicate, when, crosses_namespaces } = trigger;
    Box::new(move |site| match source {
        Source::Outside(keys) => Ok(site.follow_stream(keys, when)),
        Source::Clock(period) => {
            let ticks = stream::iter(std::iter::from_fn(move || period.next_wait())).then(tokio::time::sleep);
            let signals = ticks.map(move |()| Signal::TriggerAll(KeyEvent::Other("its period came round"), when));
            Ok(Wired::unwatched(signals.boxed()))
        }
        Source::Changes { resource, metadata_is_enough, affected } => {
            let cache = site.start_cache(resource, metadata_is_enough, crosses_namespaces)?;
            let (controller, reconciled) = (site.identity.names.name.clone(), site.identity.names.reconciled.clone());
            let watch = Watch { controller, reconciled, affected, predicate, when, is_primed: false };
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
        let cache = self.identity.cluster.cache(&resource, metadata_is_enough, extent);
        let cache = cache.ok_or_else(|| RunError::never_cached(&self.identity.names.name, resource))?;
        cache.start(&self.identity.names.name);
        Ok(cache)
    }

    fn follow_stream<K: KeyType>(&self, keys: BoxStream<'static, K>, when: When) -> Wired<K> {
        let trigger = move |key| Signal::Trigger(key, KeyEvent::Other("a stream named it"), when);
        // The key of an object is found again in its cache.
        if self.placement != Placement::Sharded || self.identity.names.reconciled.is_some() {
            return Wired::unwatched(keys.map(trigger).boxed());
        }
        let (controller, seen) = (self.identity.names.name.clone(), Arc::new(Mutex::new(HashSet::default())));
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
        Wired { recall: Some(recall), ..Wired::unwatched(keys.inspect(remember).map(trigger).boxed()) }
    }
}

impl<K: KeyType> Wired<K> {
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
}

impl<K: KeyType, O: 'static> Watch<K, O> {
    fn attach(self, cache: Arc<Cache>) -> Wired<K> {
        let (this, informer) = (Arc::new(Mutex::new(self)), cache.informer.cast::<O>());
        let (watch, subscribed) = (this.clone(), informer.clone());
        let events = stream::once(async move { subscribed.subscribe() }).flatten();
        let signals = events.flat_map(move |event| stream::iter(watch.lock().signals(&event)));
        let signals = signals.chain(stream::repeat_with(|| Signal::Stopped)).boxed();
        let recall = move || {
            let objects = informer.cached();
            objects.iter().flat_map(|object| this.lock().keys(object)).collect()
        };
        let signals = if cache.is_optional { Wired::unwatched(signals).signals } else { signals };
        Wired { cache: Some(cache), signals, recall: Some(Box::new(recall)) }
    }

    fn signals(&mut self, event: &Event<O>) -> Vec<Signal<K>> {
        if let Event::Synced { .. } = event {
            self.is_primed = true;
            return vec![Signal::Primed];
        }
        if !self.matters(event) {
            return Vec::new();
        }
        let routine = When::NOW.priority(Priority::Low);
        let changed = |transition| (KeyEvent::Changed(transition), self.when);
        let (cause, when) = match event {
            _ if !self.is_primed => (KeyEvent::Other("the controller started"), routine),
            Event::Added(new) => changed(Transition::Added(new.entry.clone())),
            Event::Updated { old, new } => changed(Transition::Updated(old.entry.clone(), new.entry.clone())),
            Event::Deleted { object, .. } => changed(Transition::Deleted(object.entry.clone())),
            _ => (KeyEvent::Other("a resync"), routine),
        };
        let keys = event.objects().flat_map(|object| self.keys(object));
        keys.map(|key| Signal::Trigger(key, cause.clone(), when)).collect()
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
