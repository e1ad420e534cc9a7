//! Makes a controller of a plugin.

use std::ops::ControlFlow;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube_lookout::context::Error;
use kube_lookout::controller::Trigger;
use kube_lookout::fleet::{ClusterKey, Fleet};
use kube_lookout::{Action, Context, Controller, Informer, Manager, Object, ObjectKey, ResourceType};

use super::pair::Sides;
use super::tenant::{
    Annotated, CLUSTER, NAME, NAMESPACE, Tenant, VC_NAME, VC_NAMESPACE, VC_UID, VirtualCluster, fleet_name,
};
use super::{Audience, PATROL, Pair, REGISTRATION, SyncPlugin};
use crate::ProviderError;
use crate::config::Settings;
use crate::kinds::cached;
use crate::multicluster::in_every_cluster;

/// After that, the patrol tries again.
pub(super) const MOST_RETRIES: u32 = 16;

pub(super) fn add<P: SyncPlugin>(
    plugin: Arc<P>,
    manager: &Manager,
    settings: Settings<'_>,
    tenants: &Fleet,
) -> anyhow::Result<()> {
    let (namespaces, [for_one, for_all]) = (cached::<Namespace>(manager)?, [plugin.clone(), plugin.clone()]);
    let of_one =
        Trigger::mapped(move |shared: &Object<P::Object>| key_of(shared, &for_one.audience(shared), &namespaces));
    let of_all =
        in_every_cluster(tenants, cached(manager)?, move |shared| for_all.audience(shared) == Audience::Everyone);

    let fleet = tenants.clone();
    let controller =
        Controller::across(&format!("sync-{}", P::ID), (), move |key, cx| pass(plugin.clone(), fleet.clone(), key, cx));
    let controller =
        controller.reads::<Namespace>().reads::<VirtualCluster>().trigger(of_one).trigger(Trigger::stream(of_all));
    let controller = controller.trigger(Trigger::every(settings.get(&PATROL)?)).retry_limit(MOST_RETRIES);
    let controller =
        if P::WATCHES_TENANTS { controller.trigger(Trigger::arrivals::<P::Object>(tenants)) } else { controller };
    manager.add(settings.tune(controller.field_manager(REGISTRATION.name))?);
    Ok(())
}

pub(super) fn key_of<K>(
    shared: &Object<K>,
    audience: &Audience,
    namespaces: &Informer<Namespace>,
) -> Option<ClusterKey> {
    let (marks, name) = match audience {
        Audience::Original => {
            let mut marks = shared.view::<Annotated>().ok()?.metadata.annotations;
            let name = marks.remove(NAME);
            (marks, name)
        }
        Audience::OwnerOf(namespace) => {
            (namespaces.get("", namespace).ok()??.view::<Annotated>().ok()?.metadata.annotations, None)
        }
        Audience::Everyone | Audience::Nobody => return None,
    };
    let tenant = fleet_name(marks.get(VC_NAMESPACE)?, marks.get(VC_NAME)?, marks.get(VC_UID)?, marks.get(CLUSTER)?);
    let namespace = if shared.namespace().is_empty() { "" } else { marks.get(NAMESPACE)? };
    Some(ClusterKey::new(tenant, ObjectKey::new(namespace, name.as_deref().unwrap_or(shared.name()))))
}

async fn pass<P: SyncPlugin>(
    plugin: Arc<P>,
    tenants: Fleet,
    key: ClusterKey,
    cx: Context<()>,
) -> Result<Action, ProviderError> {
    let sides = match sides_of(key.cluster(), &tenants, cx).await? {
        ControlFlow::Continue(sides) => sides,
        ControlFlow::Break(action) => return Ok(action),
    };
    let shared_name = plugin.shared_name(key.object().name());
    let pair = Pair::new(sides, ResourceType::of::<P::Object>(), P::Object::default, key.object().clone(), shared_name);
    plugin.patrol(&pair).await?;
    // A change that the shared cluster refuses must not keep its news from the tenant.
    let (down, up) = (plugin.downward(&pair).await, plugin.upward(&pair).await);
    down.and(up)?;
    Ok(if pair.has_found_any() { Action::done() } else { Action::forget() })
}

/// Breaks with the reconcile's result if the tenant has gone or is detached.
pub(super) async fn sides_of(
    cluster: &str,
    tenants: &Fleet,
    cx: Context<()>,
) -> Result<ControlFlow<Action, Sides>, Error> {
    let [namespace, name, ..] = Vec::from_iter(cluster.split('/'))[..] else {
        return Ok(ControlFlow::Break(Action::forget()));
    };
    let tenant = cx.get::<VirtualCluster>((namespace, name)).await?.map(|cluster| Tenant::of(&cluster));
    let Some(tenant) = tenant.filter(|tenant| tenant.fleet_name() == cluster) else {
        return Ok(ControlFlow::Break(Action::forget()));
    };
    Ok(match cx.in_cluster(tenants, cluster).await? {
        Some(in_tenant) => ControlFlow::Continue(Sides { tenant, in_tenant, in_shared: cx }),
        // A tenant that is detached loses nothing, and its keys run when it is back.
        None => ControlFlow::Break(Action::done()),
    })
}
