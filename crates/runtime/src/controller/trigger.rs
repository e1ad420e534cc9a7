use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};

use super::error::RunError;
use crate::cluster::{Cache, Kind, Waking};
use crate::context::Host;
use crate::informer::Resync;
use crate::queue::{Priority, When};
use crate::report::report_panic;
use crate::{Event, Object, ObjectKey, ResourceType};

/// A reason to run keys, beyond what their passes have read. `O` is the kind that it watches, if it does.
///
/// ```
/// # use std::time::Duration;
/// # use k8s_openapi::api::core::v1::{Pod, Secret};
/// # use kube_lookout::{Object, ObjectKey, controller::Trigger, queue::When};
/// let seconds = Duration::from_secs;
/// let pods = Trigger::owned::<Pod>().timing(When::debounced(seconds(1), seconds(10)));
/// let secrets = Trigger::mapped(|secret: &Object<Secret>| secret.labels().get("site").map(|name| ObjectKey::new(secret.namespace(), name)))
///     .only_if(|old, new| old.labels() != new.labels());
/// ```
#[must_use]
pub struct Trigger<K, O = ()> {
    source: Source<K, O>,
    predicate: Option<Predicate<O>>,
    when: When,
}

pub(super) type Predicate<O> = Box<dyn Fn(&Object<O>, &Object<O>) -> bool + Send>;
/// It is also given the resource that the controller reconciles, if its keys are objects.
type Mapper<K, O> = Box<dyn Fn(&Object<O>, Option<&ResourceType>) -> Vec<K> + Send>;

enum Source<K, O> {
    Changes { resource: ResourceType, metadata_is_enough: bool, affected: Mapper<K, O> },
    Outside(BoxStream<'static, K>),
    Clock(Resync),
}

/// A trigger of any kind, waiting for its controller to start.
pub(super) type Wiring<K> = Box<dyn FnOnce(&Host, Option<&ResourceType>) -> Result<Wired<K>, RunError> + Send>;

pub(super) struct Wired<K> {
    /// To be synced before the first signal is read.
    pub(super) cache: Option<Arc<Cache>>,
    pub(super) signals: BoxStream<'static, Signal<K>>,
}

pub(super) enum Signal<K> {
    Wake(K, Waking, When),
    WakeAll(When),
    /// Every key that there is at the start has been named.
    Primed,
    Stopped,
}

impl Trigger<ObjectKey> {
    /// Runs an object when one of kind `C` that it controls changes, goes, or is released.
    pub fn owned<C: Kind>() -> Trigger<ObjectKey, C> {
        Trigger::changes(Box::new(|child, resource| {
            let owner = child.controller().zip(resource).filter(|(owner, resource)| owner.is_a(resource));
            let namespace = |resource: &ResourceType| if resource.is_namespaced() { child.namespace() } else { "" };
            owner.iter().map(|(owner, resource)| ObjectKey::new(namespace(resource), owner.name)).collect()
        }))
    }
}

impl<K: Send + 'static, O: Kind> Trigger<K, O> {
    /// Runs the keys that `affected` names when an object changes. It sees both states of an update.
    pub fn mapped<I: IntoIterator<Item = K>>(affected: impl Fn(&Object<O>) -> I + Send + 'static) -> Self {
        Self::changes(Box::new(move |object, _| affected(object).into_iter().collect()))
    }

    /// Passes over an update unless its old and new states pass a test. An add, a delete, a new UID and the start of a
    /// deletion always count.
    pub fn only_if(self, matters: impl Fn(&Object<O>, &Object<O>) -> bool + Send + 'static) -> Self {
        Self { predicate: Some(Box::new(matters)), ..self }
    }

    fn changes(affected: Mapper<K, O>) -> Self {
        let source =
            Source::Changes { resource: ResourceType::of::<O>(), metadata_is_enough: O::metadata_api(), affected };
        Self { source, predicate: None, when: When::NOW }
    }
}

impl<K: Send + 'static> Trigger<K> {
    /// Runs each key that a stream gives, such as news from outside the cluster. The stream may end.
    pub fn stream(keys: impl Stream<Item = K> + Send + 'static) -> Self {
        Self { source: Source::Outside(keys.boxed()), predicate: None, when: When::NOW }
    }

    /// Runs every key now and then, at low priority.
    pub fn every(period: impl Into<Resync>) -> Self {
        Self { source: Source::Clock(period.into()), predicate: None, when: When::NOW.priority(Priority::Low) }
    }
}

impl<K: Send + 'static, O: 'static> Trigger<K, O> {
    /// Delays, debounces or prioritises the keys that it names. Those that it names at the start run at once, at low
    /// priority.
    pub fn timing(self, when: When) -> Self {
        Self { when, ..self }
    }

    pub(super) fn into_wiring(self) -> Wiring<K> {
        let Self { source, predicate, when } = self;
        Box::new(move |host, reconciled| {
            let unwatched = |signals: BoxStream<'static, _>| Wired {
                cache: None,
                signals: stream::iter([Signal::Primed]).chain(signals).boxed(),
            };
            Ok(match source {
                Source::Outside(keys) => {
                    unwatched(keys.map(move |key| Signal::Wake(key, Waking::Outside, when)).boxed())
                }
                Source::Clock(period) => {
                    let ticks = stream::iter(std::iter::from_fn(move || period.next_wait())).then(tokio::time::sleep);
                    unwatched(ticks.map(move |()| Signal::WakeAll(when)).boxed())
                }
                Source::Changes { resource, metadata_is_enough, affected } => {
                    let cache = host.cluster.cache(&resource, metadata_is_enough);
                    let cache = cache.ok_or_else(|| RunError::never_cached(&host.name, resource))?;
                    cache.start(&host.name);
                    let mut watch = Watch {
                        controller: host.name.clone(),
                        reconciled: reconciled.cloned(),
                        affected,
                        predicate,
                        when,
                        is_primed: false,
                        is_stale: false,
                    };
                    let signals = cache
                        .informer
                        .cast::<O>()
                        .subscribe()
                        .flat_map(move |event| stream::iter(watch.signals(&event)));
                    let signals = signals.chain(stream::repeat_with(|| Signal::Stopped)).boxed();
                    if cache.is_optional { unwatched(signals) } else { Wired { cache: Some(cache), signals } }
                }
            })
        })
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

impl<K, O> Watch<K, O> {
    /// A panic in a user's function loses one event, and not all the later ones.
    fn signals(&mut self, event: &Event<O>) -> Vec<Signal<K>> {
        if let Event::Stale(_) | Event::Live = event {
            self.is_stale = matches!(event, Event::Stale(_));
        }
        if let Event::Synced { .. } = event {
            self.is_primed = true;
            return vec![Signal::Primed];
        }
        catch_unwind(AssertUnwindSafe(|| self.wake_ups(event))).unwrap_or_else(|panic| {
            tracing::error!(controller = self.controller, "a trigger {}", report_panic(&*panic));
            Vec::new()
        })
    }

    fn wake_ups(&self, event: &Event<O>) -> Vec<Signal<K>> {
        let Some(latest) = event.objects().next_back() else { return Vec::new() };
        if let (Event::Updated { old, new }, Some(matters)) = (event, &self.predicate)
            && old.is_deleting() == new.is_deleting()
            && !matters(old, new)
        {
            return Vec::new();
        }
        let is_routine = !self.is_primed || matches!(event, Event::Resynced(_));
        let when = if is_routine { When::NOW.priority(Priority::Low) } else { self.when };
        let change = Waking::change(&latest.entry, matches!(event, Event::Deleted { .. }));
        let why = if is_routine || self.is_stale { Waking::Outside } else { change };
        let keys = event.objects().flat_map(|object| (self.affected)(object, self.reconciled.as_ref()));
        keys.map(|key| Signal::Wake(key, why, when)).collect()
    }
}
