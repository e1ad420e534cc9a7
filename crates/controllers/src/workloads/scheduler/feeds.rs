//! The watches that keep the model up to date.

use std::task::{Context, Poll};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube_lookout::context::Kind;
use kube_lookout::informer::Subscription;
use kube_lookout::{Event, Informer, Manager, ObjectKey};

use super::model::Model;
use super::preemption::Budget;
use super::storage::{self, Capacity, Claim, Class, Volume};
use crate::kinds::cached;
use crate::lenient;
use crate::workloads::fit::Offer;

/// It subscribes when it is called, which a standby never does.
pub(super) type Source = Box<dyn FnOnce() -> Box<dyn Feed> + Send>;

pub(super) trait Feed: Send {
    fn is_behind(&self) -> bool;
    /// Gives the model one event, or `None` if the informer has stopped.
    fn poll_event(&mut self, model: &mut Model, cx: &mut Context<'_>) -> Poll<Option<()>>;
}

impl<K: Kind, F: Fn(&mut Model, &Event<K>) + Send> Feed for (Subscription<K>, F) {
    fn is_behind(&self) -> bool {
        self.0.lag().events > 0
    }

    fn poll_event(&mut self, model: &mut Model, cx: &mut Context<'_>) -> Poll<Option<()>> {
        self.0.poll_next_unpin(cx).map(|event| event.map(|event| self.1(model, &event)))
    }
}

pub(super) fn sources(manager: &Manager) -> anyhow::Result<Vec<Source>> {
    let name = |key: &ObjectKey| key.name().to_owned();
    Ok(vec![
        states(manager, |model, key, node| model.set_node(key, node.map(Offer::new)))?,
        states(manager, |model, key, it: Option<Namespace>| {
            model.set_namespace(key, it.and_then(|it| it.metadata.labels))
        })?,
        states(manager, |model, key, budget| model.set_budget(key, budget.map(Budget::new)))?,
        states(manager, |model, key, volume| model.set_volume(key, volume.map(Volume::new)))?,
        states(manager, |model, key, it| model.set_storage(|all| &mut all.claims, key.clone(), it.map(Claim::new)))?,
        states(manager, move |model, key, it| {
            model.set_storage(|all| &mut all.classes, name(key), it.map(Class::new))
        })?,
        states(manager, move |model, key, it| {
            model.set_storage(|all| &mut all.limits, name(key), it.map(storage::limits))
        })?,
        states(manager, move |model, key, it| {
            model.set_storage(|all| &mut all.attached, name(key), it.map(storage::attached))
        })?,
        states(manager, move |model, key, it| {
            model.set_storage(|all| &mut all.drivers, name(key), it.as_ref().map(storage::publishes_capacity))
        })?,
        states(manager, |model, key, it| {
            model.set_storage(|all| &mut all.capacities, key.clone(), it.map(Capacity::new))
        })?,
        events(cached(manager)?, observe_pod),
    ])
}

fn events<K: Kind>(informer: Informer<K>, observe: impl Fn(&mut Model, &Event<K>) + Send + 'static) -> Source {
    Box::new(move || Box::new((informer.subscribe(), observe)))
}

fn states<K: Kind>(
    manager: &Manager,
    set: impl Fn(&mut Model, &ObjectKey, Option<K>) + Send + 'static,
) -> anyhow::Result<Source> {
    Ok(events(cached(manager)?, move |model, event| {
        let Some(object) = event.objects().last() else { return };
        let state = match event {
            Event::Deleted { .. } => None,
            _ => lenient::decode(object)
                .inspect_err(|error| tracing::error!("{error}; the scheduler takes it for absent"))
                .ok(),
        };
        set(model, &object.key(), state);
    }))
}

fn observe_pod(model: &mut Model, event: &Event<Pod>) {
    match event {
        Event::Deleted { object, .. } => model.remove_pod(object.uid()),
        Event::Added(pod) | Event::Updated { new: pod, .. } => match lenient::decode(pod) {
            Ok(view) => model.set_pod(pod.key(), pod.uid(), view),
            Err(error) => tracing::error!("{error}; the scheduler keeps its last readable state"),
        },
        _ => {}
    }
}
