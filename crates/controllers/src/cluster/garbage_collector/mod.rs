//! Deletes objects whose owners have gone, and carries out foreground and orphaning deletions.
//!
//! The caches only suggest what to look at. Nothing is deleted on their word that an owner is absent.

mod graph;
mod orphans;
mod resources;
mod tracker;
mod unlisted;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_lookout::context::{Patch, Propagation, Target};
use kube_lookout::controller::Trigger;
use kube_lookout::events::Event;
use kube_lookout::manager::RunsOn;
use kube_lookout::{Action, Controller, Manager, Object};
use parking_lot::Mutex;
use serde_json::json;

use self::graph::{FOREGROUND, Graph, Item, ORPHAN, Owned, is_held_by, is_waiting};
use self::orphans::Searches;
use self::unlisted::home_of;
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
    searches: Searches,
    /// Namespaces that were seen to have a record of [`unlisted`] dependents.
    homes: Mutex<BTreeSet<String>>,
}

type Context = kube_lookout::Context<(), Arc<State>>;

#[derive(PartialEq)]
enum Owner {
    Present,
    /// It is being deleted in the foreground.
    Waiting,
    /// It was deleted without its dependents, and this one could not be listed then.
    Orphaning,
    Gone,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let (graph, period) = (Arc::<Graph>::default(), settings.get(&PERIOD)?);
    let (client, watch, followed) = (manager.client(), manager.metadata_informers(), graph.clone());
    manager.add_task("garbage-collector", RunsOn::EveryReplica, move |stop| {
        resources::follow(followed, client, watch, period, stop)
    });
    let (searches, work, searched) = Searches::new();
    let suspects = tracker::suspects(graph.clone());
    let (client, kinds) = (manager.client(), Kinds::of(manager));
    let state = Arc::new(State { graph, client, kinds, period, searches, homes: Mutex::default() });
    let collector = Controller::keyed(REGISTRATION.name, state.clone(), reconcile);
    manager.add(settings.tune(collector.trigger(Trigger::stream(suspects)).trigger(Trigger::stream(searched)))?);
    // With one worker, no record is added to while it is being removed.
    let finder = Controller::keyed("orphan-finder", state, orphans::reconcile).trigger(Trigger::stream(work));
    manager.add(settings.tune(finder)?.workers(NonZeroUsize::MIN));
    Ok(())
}

async fn reconcile(item: Item, cx: Context) -> anyhow::Result<Action> {
    let State { graph, searches, .. } = &**cx.state();
    let Item { resource, key } = &item;
    // A manager of some namespaces cannot see all that depends on a cluster-scoped object.
    let object = if !cx.is_in_scope::<Pod>(key.namespace()) || !graph.watches(resource) {
        None
    } else if let Some(cached) = graph.get(&item).filter(|it| is_held_by(it, ORPHAN)) {
        // Nothing is deleted for such an object, and each write has a precondition.
        Some(cached)
    } else {
        cx.fetch(Target::<Owned>::dynamic(resource.clone(), key.namespace(), key.name())).await?
    };
    let action = match object {
        Some(object) if is_held_by(&object, ORPHAN) => match searches.dependents(&object) {
            Some(dependents) => orphan(&object, &dependents, &cx).await?,
            None => return Ok(Action::forget()),
        },
        Some(object) if object.is_deleting() => finish_foreground(&object, &cx).await?,
        Some(object) => collect(&object, &cx).await?,
        None => Action::forget(),
    };
    searches.forget(&item);
    Ok(action)
}

async fn collect(object: &Object<Owned>, cx: &Context) -> anyhow::Result<Action> {
    let (graph, Owned { metadata }) = (&cx.state().graph, object.view()?);
    let mut owners = Vec::new();
    for reference in &metadata.owner_references {
        let Some(owner) = look_up(reference, object, cx).await? else { return Ok(Action::forget()) };
        owners.push((&reference.uid, owner));
    }
    let any_is = |state: Owner| owners.iter().any(|(_, owner)| *owner == state);
    if any_is(Owner::Orphaning) {
        let orphaning = owners.iter().filter(|(_, owner)| *owner == Owner::Orphaning).map(|(uid, _)| uid.as_str());
        return disown(object, &Vec::from_iter(orphaning), cx).await.map(|()| Action::requeue_after(Duration::ZERO));
    }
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
    let State { graph, kinds, .. } = &**cx.state();
    let deleted = graph.saw_deleted(&reference.uid);
    let watched = graph.informer(&reference.api_version, &reference.kind).map(|informer| informer.resource().clone());
    let resource = match deleted.clone().or(watched) {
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
    let namespace = if resource.is_namespaced() { dependent.namespace() } else { "" };
    let target = Target::<Owned>::dynamic(resource.clone(), namespace, &reference.name).with_uid(&reference.uid);
    let owner = if deleted.is_some() { None } else { cx.fetch(target).await? };
    let state = match owner {
        Some(owner) if is_waiting(&owner) => return Ok(Some(Owner::Waiting)),
        Some(owner) if !owner.is_deleting() => return Ok(Some(Owner::Present)),
        Some(_) => Owner::Present,
        None => Owner::Gone,
    };
    if state == Owner::Gone && deleted.is_none() && graph.has_anywhere(&resource, &reference.uid, namespace) {
        warn(format!(
            "its owner, the {} {}, is in another namespace, and so counts as gone",
            reference.kind, reference.name
        ));
    }
    let is_orphaning = unlisted::read(home_of(namespace), cx).await?.covers(dependent.resource(), &reference.uid);
    Ok(Some(if is_orphaning { Owner::Orphaning } else { state }))
}

async fn orphan(owner: &Object<Owned>, dependents: &[Object<Owned>], cx: &Context) -> anyhow::Result<Action> {
    let listed = BTreeSet::from_iter(dependents.iter().map(Object::uid));
    // The caches may have seen some that were made since the search.
    let is_new =
        |cached: &Object<Owned>| cx.state().graph.is_working(cached.resource()) && !listed.contains(cached.uid());
    let later = Vec::from_iter(cx.state().graph.dependents(owner).into_iter().filter(is_new));
    for dependent in dependents.iter().chain(&later) {
        disown(dependent, &[owner.uid()], cx).await?;
    }
    remove_finalizer(owner, ORPHAN, cx).await
}

async fn finish_foreground(owner: &Object<Owned>, cx: &Context) -> anyhow::Result<Action> {
    let graph = &cx.state().graph;
    let blocks =
        |dependent: &Object<Owned>| dependent.owners().any(|it| it.uid == owner.uid() && it.block_owner_deletion);
    if !graph.is_complete() {
        Ok(Action::requeue_after(UNTIL_COMPLETE))
    } else if is_waiting(owner) && !graph.dependents(owner).iter().any(blocks) {
        remove_finalizer(owner, FOREGROUND, cx).await
    } else {
        Ok(Action::forget())
    }
}

async fn remove_finalizer(object: &Object<Owned>, finalizer: &str, cx: &Context) -> anyhow::Result<Action> {
    edit(object, |it| it.metadata.finalizers.retain(|other| other != finalizer), cx).await.map(|()| Action::forget())
}

async fn disown(object: &Object<Owned>, owners: &[&str], cx: &Context) -> anyhow::Result<()> {
    edit(object, |it| it.metadata.owner_references.retain(|owner| !owners.contains(&&*owner.uid)), cx).await
}

/// The first attempt starts from the state at hand, which `update` would read again.
async fn edit(object: &Object<Owned>, mut change: impl FnMut(&mut Owned) + Send, cx: &Context) -> anyhow::Result<()> {
    let mut edited = object.view()?;
    change(&mut edited);
    let outcome = match cx.patch(object, Patch::Merge(json!(edited))).if_unchanged().await {
        Err(error) if error.is_conflict() => cx.update(object, change).await,
        outcome => outcome,
    };
    match outcome {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}
