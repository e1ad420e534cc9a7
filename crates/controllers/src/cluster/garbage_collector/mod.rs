//! Deletes objects whose owners have gone, and carries out foreground and orphaning deletions.
//!
//! The caches only suggest what to look at. Nothing is deleted on their word that an owner is absent.

mod graph;
mod resources;
mod tracker;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_lookout::client::Discovery;
use kube_lookout::context::{Propagation, Target};
use kube_lookout::controller::Trigger;
use kube_lookout::events::Event;
use kube_lookout::manager::RunsOn;
use kube_lookout::{Action, Controller, Manager, Object, Query};

use self::graph::{FOREGROUND, Graph, Item, ORPHAN, Owned, is_waiting};
use crate::config::Settings;
use crate::kinds::Kinds;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{FIRST_RETRY, Key, LONGEST_RETRY, TIMEOUT, WORKERS};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "garbage-collector",
    group: "cluster",
    on_by_default: true,
    summary: "Deletes objects whose owners have gone",
    upstream: &["garbage-collector-controller"],
    permissions: &[may(&["get", "list", "watch", "patch", "delete"], "*", "*"), MAY_RECORD_EVENTS],
    settings: &[&[
        WORKERS.with_default("20").setting,
        TIMEOUT.setting,
        FIRST_RETRY.setting,
        LONGEST_RETRY.setting,
        PERIOD.setting,
    ]],
    ..Registration::of(add_to)
};

const PERIOD: Key<Duration> =
    Key::new("discoveryPeriod", "30s", "How often resources, and owners that no watch covers, are looked for");
const UNTIL_COMPLETE: Duration = Duration::from_millis(250);

struct State {
    graph: Arc<Graph>,
    client: kube::Client,
    kinds: Kinds,
    period: Duration,
}

type Context = kube_lookout::Context<(), State>;

#[derive(PartialEq)]
enum Owner {
    Present,
    /// It is being deleted in the foreground.
    Waiting,
    Gone,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let (graph, period) = (Arc::<Graph>::default(), settings.get(&PERIOD)?);
    let (client, watch, followed) = (manager.client(), manager.metadata_informers(), graph.clone());
    manager.add_task("garbage-collector", RunsOn::EveryReplica, move |stop| {
        resources::follow(followed, client, watch, period, stop)
    });
    let trigger = Trigger::stream(tracker::suspects(graph.clone()));
    let controller = Controller::keyed(
        REGISTRATION.name,
        State { graph, client: manager.client(), kinds: Kinds::of(manager), period },
        reconcile,
    );
    manager.add(settings.tune(controller.trigger(trigger))?);
    Ok(())
}

async fn reconcile(Item { resource, key }: Item, cx: Context) -> anyhow::Result<Action> {
    // A manager of some namespaces cannot see all that depends on a cluster-scoped object.
    if !cx.is_in_scope::<Pod>(key.namespace()) || !cx.state().graph.watches(&resource) {
        return Ok(Action::forget());
    }
    match cx.fetch(Target::<Owned>::dynamic(resource, key.namespace(), key.name())).await? {
        Some(object) if object.is_deleting() => finalize(&object, &cx).await,
        Some(object) => collect(&object, &cx).await,
        None => Ok(Action::forget()),
    }
}

async fn collect(object: &Object<Owned>, cx: &Context) -> anyhow::Result<Action> {
    let (graph, Owned { metadata }) = (&cx.state().graph, object.view()?);
    let mut owners = Vec::new();
    for reference in &metadata.owner_references {
        let Some(owner) = look_up(reference, object, cx).await? else { return Ok(Action::forget()) };
        owners.push((&reference.uid, owner));
    }
    let any_is = |state: Owner| owners.iter().any(|(_, owner)| *owner == state);
    if owners.is_empty() || any_is(Owner::Present) {
        let lost: Vec<_> =
            owners.iter().filter(|(_, owner)| *owner != Owner::Present).map(|(uid, _)| uid.as_str()).collect();
        if !lost.is_empty() {
            disown(object, &lost, cx).await?;
        }
        // No event will tell of the end of an owner that no cache has.
        let is_covered =
            object.owners().all(|owner| lost.contains(&owner.uid) || graph.owner(&owner, object).is_some());
        return Ok(if is_covered { Action::forget() } else { Action::requeue_after(cx.state().period) });
    }

    if any_is(Owner::Waiting) && !graph.is_complete() {
        return Ok(Action::requeue_after(UNTIL_COMPLETE));
    }
    let dependents = if any_is(Owner::Waiting) { graph.dependents(object) } else { Vec::new() };
    // If it waited for one that may be waiting for it, neither would ever go.
    if dependents.iter().any(is_waiting) && object.owners().any(|owner| owner.block_owner_deletion) {
        let unblock = |it: &mut Owned| {
            it.metadata.owner_references.iter_mut().for_each(|owner| owner.block_owner_deletion = Some(false))
        };
        return edit(object, unblock, cx).await.map(|()| Action::requeue_after(Duration::ZERO));
    }
    let propagation = match () {
        () if !dependents.is_empty() => Propagation::Foreground,
        () if metadata.has(ORPHAN) => Propagation::Orphan,
        () if metadata.has(FOREGROUND) => Propagation::Foreground,
        () => Propagation::Background,
    };
    cx.delete(object).propagation(propagation).if_unchanged().await?;
    Ok(Action::forget())
}

/// `None` if the reference can never be resolved.
async fn look_up(reference: &OwnerReference, dependent: &Object<Owned>, cx: &Context) -> anyhow::Result<Option<Owner>> {
    let State { graph, kinds, .. } = cx.state();
    let deleted = graph.saw_deleted(&reference.uid);
    let resource = match deleted.clone() {
        Some(resource) => resource,
        None => kinds.find(&reference.api_version, &reference.kind).await?,
    };
    let warn = |note: String| cx.recorder().record(dependent, Event::warning("OwnerRefInvalidNamespace", note));
    if resource.is_namespaced() && !dependent.resource().is_namespaced() {
        warn(format!(
            "its owner, the {} {}, has a namespace, so it is never collected",
            reference.kind, reference.name
        ));
        return Ok(None);
    }
    if deleted.is_some() {
        return Ok(Some(Owner::Gone));
    }
    let target =
        Target::<Owned>::dynamic(resource.clone(), dependent.namespace(), &reference.name).with_uid(&reference.uid);
    Ok(Some(match cx.fetch(target).await? {
        Some(owner) if is_waiting(&owner) => Owner::Waiting,
        Some(_) => Owner::Present,
        None => {
            if graph.has_anywhere(&resource, &reference.uid, dependent.namespace()) {
                warn(format!(
                    "its owner, the {} {}, is in another namespace, and so counts as gone",
                    reference.kind, reference.name
                ));
            }
            Owner::Gone
        }
    }))
}

async fn finalize(object: &Object<Owned>, cx: &Context) -> anyhow::Result<Action> {
    let (graph, Owned { metadata }) = (&cx.state().graph, object.view()?);
    let blocks = |dependent: &Object<Owned>| {
        dependent.owners().any(|owner| owner.uid == object.uid() && owner.block_owner_deletion)
    };
    let finalizer = if metadata.has(ORPHAN) {
        for dependent in every_dependent(object, cx).await? {
            disown(&dependent, &[object.uid()], cx).await?;
        }
        ORPHAN
    } else if !graph.is_complete() {
        return Ok(Action::requeue_after(UNTIL_COMPLETE));
    } else if metadata.has(FOREGROUND) && !graph.dependents(object).iter().any(blocks) {
        FOREGROUND
    } else {
        return Ok(Action::forget());
    };
    edit(object, |it| it.metadata.finalizers.retain(|other| other != finalizer), cx).await.map(|()| Action::forget())
}

/// From the server: one that a cache had not seen yet would be deleted instead of being kept. Only a resource that is
/// closed to it, or whose group is down, is taken from the caches.
async fn every_dependent(owner: &Object<Owned>, cx: &Context) -> anyhow::Result<Vec<Object<Owned>>> {
    let is_namespaced = owner.resource().is_namespaced();
    let query = if is_namespaced { Query::namespace(owner.namespace()) } else { Query::all() };
    let (mut found, discovery) = (cx.state().graph.dependents(owner), Discovery::fetch(&cx.state().client).await?);
    for resource in
        resources::collectable(&discovery).into_iter().filter(|resource| resource.is_namespaced() || !is_namespaced)
    {
        let mut listed = match cx.fetch_metadata(resource, &query).await {
            Err(error) if error.status().is_some_and(|status| (403..=405).contains(&status.code)) => continue,
            listed => listed?,
        };
        listed.retain(|object| object.owners().any(|it| it.uid == owner.uid()));
        found.retain(|known| known.resource() != resource);
        found.extend(listed);
    }
    Ok(found)
}

async fn disown(object: &Object<Owned>, owners: &[&str], cx: &Context) -> anyhow::Result<()> {
    edit(object, |it| it.metadata.owner_references.retain(|owner| !owners.contains(&&*owner.uid)), cx).await
}

async fn edit(object: &Object<Owned>, change: impl FnMut(&mut Owned) + Send, cx: &Context) -> anyhow::Result<()> {
    match cx.update(object, change).await {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}
