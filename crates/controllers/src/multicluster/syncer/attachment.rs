//! Attaches and detaches tenants, and removes the namespaces of those that have gone.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::ResourceExt;
use kube_lookout::context::{Error, Target};
use kube_lookout::events::Event;
use kube_lookout::fleet::{Enrolment, Fleet};
use kube_lookout::{Action, Context, Controller, Manager, Query};

use super::tenant::{Annotated, CLUSTER, Tenant, VC_NAME, VC_NAMESPACE, VC_UID, VirtualCluster};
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
    let name = tenant.fleet_name();
    let is_wanted = match cluster.status.as_ref().map_or("", |status| &status.phase) {
        "Running" => true,
        "Error" => false,
        // Such as `Updating`, which changes nothing.
        _ => attached.client(&name).is_some(),
    };
    if !is_wanted || cx.object().is_deleting() {
        return Ok(None);
    }
    if let Some(earlier) = earlier_key(&tenant, &cx).await? {
        let note = format!("its objects are under the key {earlier}, so it is detached until it has that key again");
        cx.record(Event::warning("ClusterKeyChanged", note));
        return Ok(None);
    }
    let kubeconfig = match cluster.annotations().get(ANNOTATION) {
        Some(encoded) => BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>()).ok(),
        // Another tenant has a namespace of that very name, and could fill or read it.
        None if cx.get::<Namespace>(tenant.key()).await?.is_some_and(|it| it.annotations().contains_key(CLUSTER)) => {
            None
        }
        None => (cx.get::<Secret>((tenant.key(), SECRET)).await?)
            .and_then(|secret| Some(secret.data.as_ref()?.get(SECRET)?.0.clone())),
    };
    if kubeconfig.is_none() {
        let note =
            format!("it has no kubeconfig, in base64 under {ANNOTATION} or in the Secret {}/{SECRET}", tenant.key());
        cx.record(Event::warning("ClusterUnHealth", note));
    }
    Ok(kubeconfig.map(|kubeconfig| Enrolment::new(name, kubeconfig)))
}

/// Under a new key, every copy would seem to have gone.
async fn earlier_key(tenant: &Tenant, cx: &Context<VirtualCluster>) -> Result<Option<String>, Error> {
    let namespaces = cx.untracked().list_views::<Namespace, Annotated>(&Query::all()).await?;
    let own =
        namespaces.into_iter().map(|(_, it)| it.metadata.annotations).filter(|it| it.get(VC_UID) == Some(&tenant.uid));
    Ok(own.filter_map(|mut marks| marks.remove(CLUSTER)).find(|key| key != tenant.key()))
}

async fn remove_if_abandoned(namespace: Arc<Namespace>, cx: Context<Namespace>) -> Result<Action, Error> {
    let [Some(home), Some(name), Some(uid)] =
        [VC_NAMESPACE, VC_NAME, VC_UID].map(|key| namespace.annotations().get(key))
    else {
        return Ok(Action::done());
    };
    if cx.get::<VirtualCluster>((home, name)).await?.is_some_and(|cluster| cluster.uid().as_ref() == Some(uid)) {
        return Ok(Action::done());
    }
    // This fails while the kind is not served, or not installed, since neither shows that the tenant was deleted.
    if cx.fetch(Target::<VirtualCluster>::named(home, name).with_uid(uid)).await?.is_some() {
        return Ok(Action::done());
    }
    cx.delete(&namespace).if_unchanged().await.map(|()| Action::done())
}
