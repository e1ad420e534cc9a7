//! The objects of a chosen custom resource go down, and their status comes up.

use std::collections::HashSet;
use std::future::ready;
use std::ops::ControlFlow;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube_lookout::controller::Trigger;
use kube_lookout::fleet::{ClusterEvent, ClusterKey, Fleet, FleetEvent};
use kube_lookout::{Action, Context, Controller, Event, Manager, ResourceType, Scope};
use serde_json::{Value, json};

use super::chosen::Chosen;
use super::engine::{MOST_RETRIES, key_of, sides_of};
use super::{Audience, PATROL, Pair, REGISTRATION, VirtualCluster};
use crate::ProviderError;
use crate::config::Settings;
use crate::kinds::cached;

/// On a copy: the `generation` that its original had when it was copied.
const GENERATION: &str = "tenancy.x-k8s.io/generation";

pub(super) fn add(chosen: Chosen, manager: &Manager, settings: Settings<'_>, tenants: &Fleet) -> anyhow::Result<()> {
    let name = format!("sync-{}", chosen.definition());
    let arrivals = arrivals(chosen.clone(), manager, tenants.clone())?;
    let tenants = tenants.clone();
    let controller = Controller::across(&name, (), move |key, cx| reconcile(chosen.clone(), tenants.clone(), key, cx))
        .reads::<Namespace>()
        .reads::<VirtualCluster>()
        .trigger(Trigger::stream(arrivals))
        .trigger(Trigger::every(settings.get(&PATROL)?))
        .retry_limit(MOST_RETRIES)
        .field_manager(REGISTRATION.name);
    manager.add(settings.tune(controller)?);
    Ok(())
}

/// Names each object when it is first seen on either side. The CRD gives the kind, and may be installed at any time.
fn arrivals(
    chosen: Chosen,
    manager: &Manager,
    tenants: Fleet,
) -> anyhow::Result<impl Stream<Item = ClusterKey> + Send + use<>> {
    let definitions = cached::<CustomResourceDefinition>(manager)?;
    let mut watched = HashSet::new();
    let resources = stream::once(async move { definitions.subscribe() }).flatten().filter_map(move |event| {
        let resource = match event {
            Event::Added(found) | Event::Updated { new: found, .. } if found.name() == chosen.definition() => {
                found.decode().ok().filter(|it| chosen.version_in(it).is_ok()).map(|it| chosen.resource_in(&it))
            }
            Event::Synced { .. } if watched.is_empty() => {
                let name = chosen.definition();
                tracing::warn!(
                    "{name} will be synced once its CRD is there, namespaced, and serves {}",
                    chosen.version
                );
                None
            }
            _ => None,
        };
        ready(resource.filter(|resource| watched.insert(resource.clone())))
    });

    let namespaces = cached::<Namespace>(manager)?;
    let watch_shared = manager.metadata_informers();
    Ok(resources.flat_map_unordered(None, move |resource: ResourceType| {
        let namespaces = namespaces.clone();
        let copies = watch_shared(&resource).subscribe().filter_map(move |event| {
            let Event::Added(copy) = event else { return ready(None) };
            ready(key_of(&copy, &Audience::OwnerOf(copy.namespace().into()), &namespaces))
        });
        let originals = tenants.informer_as::<()>(resource, Scope::all_namespaces()).subscribe();
        let originals = originals.filter_map(|FleetEvent { cluster, event, .. }| {
            let ClusterEvent::Object(Event::Added(original)) = event else { return ready(None) };
            // A tenant's own CRD of that name may have no namespaces.
            ready((!original.namespace().is_empty()).then(|| ClusterKey::new(cluster, original.key())))
        });
        stream::select(copies, originals).boxed()
    }))
}

async fn reconcile(chosen: Chosen, tenants: Fleet, key: ClusterKey, cx: Context<()>) -> Result<Action, ProviderError> {
    let Some(definition) = cx.get::<CustomResourceDefinition>(&chosen.definition()).await? else {
        return Ok(Action::done());
    };
    // The CRD's own reconcile reports what is wrong with it.
    let Ok(version) = chosen.version_in(&definition) else { return Ok(Action::done()) };
    let has_subresource = version.subresources.as_ref().is_some_and(|it| it.status.is_some());
    let sides = match sides_of(key.cluster(), &tenants, cx).await? {
        ControlFlow::Continue(sides) => sides,
        ControlFlow::Break(action) => return Ok(action),
    };
    let empty = || DynamicObject { types: None, metadata: Default::default(), data: json!({}) };
    let name = key.object().name().to_owned();
    let pair = Pair::new(sides, chosen.resource_in(&definition), empty, key.object().clone(), name);
    let Some(in_tenant) = pair.in_tenant().get::<CustomResourceDefinition>(&chosen.definition()).await? else {
        return Ok(Action::done());
    };
    pair.remove_orphan().await?;
    // The objects of a tenant's own CRD of that name are none of the shared cluster's concern.
    if !pair.tenant().has_marked(in_tenant.annotations()) {
        return Ok(if pair.tenant_object().await?.is_some() { Action::done() } else { Action::forget() });
    }
    let down = pair.copy_down(|copy, original| shape(copy, original, has_subresource)).await;
    // A change that the shared cluster refuses must not keep the status from the tenant.
    down.and(copy_status_up(&pair, has_subresource).await)?;
    Ok(if pair.has_found_any() { Action::done() } else { Action::forget() })
}

fn shape(copy: &mut DynamicObject, original: &DynamicObject, has_subresource: bool) {
    let status = copy.data.get("status").cloned();
    copy.data = original.data.clone();
    set_status(copy, status);
    // Without the subresource, each write of the status would itself be a new generation.
    match original.metadata.generation.filter(|_| has_subresource) {
        Some(generation) => copy.annotations_mut().insert(GENERATION.into(), generation.to_string()),
        None => copy.annotations_mut().remove(GENERATION),
    };
}

async fn copy_status_up(pair: &Pair<DynamicObject>, has_subresource: bool) -> Result<(), ProviderError> {
    let Some((original, copy)) = pair.both().await? else { return Ok(()) };
    let update = pair.in_tenant().update(pair.target(&original), |it| set_status(it, status_for_tenant(&copy)));
    if has_subresource { update.status() } else { update }.await?;
    Ok(())
}

/// The two objects count their generations apart, so each `observedGeneration` is put in the original's terms.
fn status_for_tenant(copy: &DynamicObject) -> Option<Value> {
    let mut status = copy.data.get("status")?.clone();
    let Some(copied) = copy.annotations().get(GENERATION).and_then(|text| text.parse::<i64>().ok()) else {
        return Some(status);
    };
    let translate = |holder: &mut Value| {
        if let Some(observed) = holder.get_mut("observedGeneration").filter(|it| it.is_i64()) {
            *observed = json!(if observed.as_i64() == copy.metadata.generation { copied } else { copied - 1 });
        }
    };
    translate(&mut status);
    status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten().for_each(translate);
    Some(status)
}

fn set_status(object: &mut DynamicObject, status: Option<Value>) {
    if let Some(fields) = object.data.as_object_mut() {
        match status {
            Some(status) => fields.insert("status".into(), status),
            None => fields.remove("status"),
        };
    }
}
