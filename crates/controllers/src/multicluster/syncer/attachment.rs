//! Attaches and detaches tenants, and removes the namespaces of those that have gone.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::ResourceExt;
use kube_lookout::context::Error;
use kube_lookout::events::Event;
use kube_lookout::fleet::{Enrolment, Fleet};
use kube_lookout::{Action, Context, Controller, Manager};

use super::tenant::{CLUSTER, Tenant, VC_NAME, VC_NAMESPACE, VC_UID, VirtualCluster, fleet_name};
use crate::config::Settings;

const ANNOTATION: &str = "tenancy.x-k8s.io/admin-kubeconfig";
const SECRET: &str = "admin-kubeconfig";

pub(super) fn follow(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<Fleet> {
    let tenants = Fleet::new();
    let attached = tenants.clone();
    tenants.follow(manager, "tenants", move |cluster, cx| enrolment(cluster, attached.clone(), cx));
    manager.add(settings.tune(Controller::new("tenant-leftovers", remove_if_abandoned))?);
    Ok(tenants)
}

async fn enrolment(
    cluster: Arc<VirtualCluster>,
    attached: Fleet,
    cx: Context<VirtualCluster>,
) -> Result<Option<Enrolment>, Error> {
    let tenant = Tenant::of(&cluster);
    let name = fleet_name(&tenant.namespace, &tenant.name, &tenant.uid);
    let is_wanted = match cluster.status.as_ref().map_or("", |status| &status.phase) {
        "Running" => true,
        "Error" => false,
        // Such as `Updating`, which changes nothing.
        _ => attached.client(&name).is_some(),
    };
    if !is_wanted || cx.object().is_deleting() {
        return Ok(None);
    }
    let kubeconfig = match cluster.annotations().get(ANNOTATION) {
        Some(encoded) => BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>()).ok(),
        // Another tenant may have a namespace of that very name, and could fill it.
        None => (cx
            .get::<Secret>((tenant.key(), SECRET))
            .await?
            .filter(|secret| !secret.annotations().contains_key(CLUSTER)))
        .and_then(|secret| Some(secret.data.as_ref()?.get(SECRET)?.0.clone())),
    };
    if kubeconfig.is_none() {
        let note =
            format!("it has no kubeconfig, in base64 under {ANNOTATION} or in the Secret {}/{SECRET}", tenant.key());
        cx.record(Event::warning("ClusterUnHealth", note));
    }
    Ok(kubeconfig.map(|kubeconfig| Enrolment::new(name, kubeconfig)))
}

async fn remove_if_abandoned(namespace: Arc<Namespace>, cx: Context<Namespace>) -> Result<Action, Error> {
    let [Some(home), Some(name), Some(uid)] =
        [VC_NAMESPACE, VC_NAME, VC_UID].map(|key| namespace.annotations().get(key))
    else {
        return Ok(Action::done());
    };
    for reader in [cx.clone(), cx.live()] {
        if reader.get::<VirtualCluster>((home, name)).await?.is_some_and(|cluster| cluster.uid().as_ref() == Some(uid))
        {
            return Ok(Action::done());
        }
    }
    cx.delete(&namespace).if_unchanged().await.map(|()| Action::done())
}
