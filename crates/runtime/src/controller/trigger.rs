use futures::stream::BoxStream;
use futures::{Stream, StreamExt};

use crate::cluster::Kind;
use crate::informer::Resync;
use crate::queue::{Priority, When};
use crate::{Object, ObjectKey, ResourceType};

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
    pub(super) source: Source<K, O>,
    pub(super) predicate: Option<Predicate<O>>,
    pub(super) when: When,
    pub(super) crosses_namespaces: bool,
}

pub(super) type Predicate<O> = Box<dyn Fn(&Object<O>, &Object<O>) -> bool + Send>;
/// It is also given the resource that the controller reconciles, if its keys are objects.
pub(super) type Mapper<K, O> = Box<dyn Fn(&Object<O>, Option<&ResourceType>) -> Vec<K> + Send>;

pub(super) enum Source<K, O> {
    Changes { resource: ResourceType, metadata_is_enough: bool, affected: Mapper<K, O> },
    Outside(BoxStream<'static, K>),
    Clock(Resync),
}

impl Trigger<ObjectKey> {
    /// Runs an object when one of kind `C` that it controls changes, goes, or is released.
    pub fn owned<C: Kind>() -> Trigger<ObjectKey, C> {
        Trigger::changes(Box::new(|child, resource| {
            let owner = child.controller().zip(resource).filter(|(owner, resource)| owner.is_a(resource));
            let namespace = |resource: &ResourceType| if resource.is_namespaced() { child.namespace() } else { "" };
            owner.iter().map(|(owner, resource)| ObjectKey::new(namespace(resource), owner.name)).collect()
        }))
        .within_namespace()
    }
}

impl<K: Send + 'static, O: Kind> Trigger<K, O> {
    /// Runs the keys that `affected` names when an object changes. It sees both states of an update.
    pub fn mapped<I: IntoIterator<Item = K>>(affected: impl Fn(&Object<O>) -> I + Send + 'static) -> Self {
        Self::changes(Box::new(move |object, _| affected(object).into_iter().collect()))
    }

    /// Ignores an update unless its old and new states pass a test, and that of every other call of this. An add, a delete,
    /// a new UID and the start of a deletion always count.
    pub fn only_if(self, matters: impl Fn(&Object<O>, &Object<O>) -> bool + Send + 'static) -> Self {
        let earlier = self.predicate;
        let both =
            move |old: &Object<O>, new: &Object<O>| earlier.as_ref().is_none_or(|it| it(old, new)) && matters(old, new);
        Self { predicate: Some(Box::new(both)), ..self }
    }

    /// Promises that an object affects only keys of its own namespace. A [sharded](crate::Controller::sharded) controller
    /// can then watch just its share of the kind.
    pub fn within_namespace(self) -> Self {
        Self { crosses_namespaces: false, ..self }
    }

    fn changes(affected: Mapper<K, O>) -> Self {
        let source =
            Source::Changes { resource: ResourceType::of::<O>(), metadata_is_enough: O::metadata_api(), affected };
        Self::new(source, When::NOW)
    }
}

impl<K: Send + 'static> Trigger<K> {
    /// Runs each key that a stream gives, such as news from outside the cluster. The stream may end.
    ///
    /// A replica does not read it before it first acts. With shards, every replica needs a stream of all the keys.
    pub fn stream(keys: impl Stream<Item = K> + Send + 'static) -> Self {
        Self::new(Source::Outside(keys.boxed()), When::NOW)
    }

    /// Runs every key now and then, at low priority.
    pub fn every(period: impl Into<Resync>) -> Self {
        Self::new(Source::Clock(period.into()), When::NOW.priority(Priority::Low))
    }
}

impl<K: Send + 'static, O: 'static> Trigger<K, O> {
    /// Delays, debounces or prioritises the keys that it names. Those that it names at the start run at once, at low
    /// priority.
    pub fn timing(self, when: When) -> Self {
        Self { when, ..self }
    }

    fn new(source: Source<K, O>, when: When) -> Self {
        Self { source, predicate: None, when, crosses_namespaces: true }
    }
}
