//! How many pods the controllers of some pods mean to have.

use std::collections::BTreeMap;

use anyhow::Context as _;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_lookout::cache::OwnerRef;
use kube_lookout::context::Kind;
use kube_lookout::{Object, ResourceType};
use serde::Deserialize;

use super::Context;

/// A workload or its scale. A change in anything else wakes no budget.
#[derive(Deserialize, PartialEq)]
struct Workload {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Deserialize, Default, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    owner_references: Vec<OwnerReference>,
}

#[derive(Deserialize, Default, PartialEq)]
#[serde(default)]
struct Spec {
    replicas: i64,
}

/// Also gives whether a watch will tell of every change to it.
pub(super) async fn total_replicas(pods: &[Object<Pod>], cx: &Context) -> anyhow::Result<(i64, bool)> {
    let owners: BTreeMap<_, _> = pods.iter().filter_map(Object::controller).map(|owner| (owner.uid, owner)).collect();
    let (mut replicas, mut is_watched) = (BTreeMap::new(), true);
    for owner in Vec::from_iter(owners.into_values()) {
        let workload = match cached(&owner, cx).await? {
            Some(workload) => workload,
            None => {
                is_watched = false;
                scale(&owner, cx)
                    .await
                    .with_context(|| format!("cannot tell the size of the {} {}", owner.kind, owner.name))?
            }
        };
        replicas.insert(workload.metadata.uid, workload.spec.replicas);
    }
    Ok((replicas.values().sum(), is_watched))
}

/// A Deployment stands in for its ReplicaSets.
async fn cached(owner: &OwnerRef<'_>, cx: &Context) -> anyhow::Result<Option<Workload>> {
    if owner.is_a(&ResourceType::of::<StatefulSet>()) {
        return read::<StatefulSet>(owner.name, owner.uid, cx).await;
    }
    if !owner.is_a(&ResourceType::of::<ReplicaSet>()) {
        return Ok(None);
    }
    let Some(set) = read::<ReplicaSet>(owner.name, owner.uid, cx).await? else { return Ok(None) };
    match set
        .metadata
        .owner_references
        .iter()
        .find(|parent| parent.controller == Some(true) && parent.kind == "Deployment")
    {
        Some(parent) => Ok(read::<Deployment>(&parent.name, &parent.uid, cx).await?.or(Some(set))),
        None => Ok(Some(set)),
    }
}

async fn read<K: Kind>(name: &str, uid: &str, cx: &Context) -> anyhow::Result<Option<Workload>> {
    Ok(cx.view::<K, Workload>(name).await?.filter(|workload| workload.metadata.uid == uid))
}

async fn scale(owner: &OwnerRef<'_>, cx: &Context) -> anyhow::Result<Workload> {
    let target = cx.state().kinds.target(owner.api_version, owner.kind, cx.object().namespace(), owner.name).await?;
    let scale: Workload = serde_json::from_value(cx.subresource(target, "scale").await?)?;
    anyhow::ensure!(scale.metadata.uid == owner.uid, "it has been deleted");
    Ok(scale)
}
