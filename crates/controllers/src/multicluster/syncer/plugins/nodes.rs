//! A tenant sees a Node only while it has pods there, and sees little of it.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, NodeSpec, NodeStatus, Pod};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube_lookout::context::{Error, Indexer};
use kube_lookout::{Context, Object};
use serde::Deserialize;

use crate::ProviderError;
use crate::syncer::{Audience, Pair, SyncPlugin};

const VIRTUAL: &str = "tenancy.x-k8s.io/virtualnode";
const SHOWN_LABELS: [&str; 5] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
];

pub(super) struct VirtualNodes {
    pub(super) expiry: Duration,
}

#[derive(Deserialize)]
struct ByNode {
    spec: Placement,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    node_name: Option<String>,
}

impl Indexer for ByNode {
    type Of = Pod;
    type Key = String;

    fn keys(self) -> impl IntoIterator<Item = String> {
        self.spec.node_name
    }
}

/// For a pod that the shared cluster has placed there.
pub(super) async fn ensure(name: &str, tenant: &Context<()>, shared: &Context<()>) -> Result<(), Error> {
    if tenant.untracked().get::<Node>(name).await?.is_none() {
        let real = shared.untracked().get::<Node>(name).await?.unwrap_or_default();
        let shown = real.labels().clone().into_iter().filter(|(key, _)| SHOWN_LABELS.contains(&key.as_str()));
        let labels = Some(shown.chain([(VIRTUAL.into(), "true".into())]).collect());
        let metadata = ObjectMeta { name: Some(name.into()), labels, ..ObjectMeta::default() };
        let spec = Some(NodeSpec { unschedulable: Some(true), ..NodeSpec::default() });
        match tenant.create(Node { metadata, spec, status: Some(shown_status(&real)) }).await {
            Err(error) if !error.is_conflict() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Its images and volumes would tell of other tenants.
fn shown_status(real: &Node) -> NodeStatus {
    let NodeStatus { addresses, conditions, node_info, .. } = real.status.clone().unwrap_or_default();
    NodeStatus { addresses, conditions, node_info, ..NodeStatus::default() }
}

fn is_virtual(node: &Node) -> bool {
    node.labels().get(VIRTUAL).is_some_and(|value| value == "true")
}

impl SyncPlugin for VirtualNodes {
    type Object = Node;
    const ID: &'static str = "node";

    fn audience(&self, _: &Object<Node>) -> Audience {
        Audience::Nobody
    }

    async fn patrol(&self, pair: &Pair<Node>) -> Result<(), ProviderError> {
        let (tenant, name) = (pair.in_tenant(), pair.key().name());
        let Some(node) = pair.tenant_object().await?.filter(|node| is_virtual(node)) else { return Ok(()) };
        if tenant.lookup::<ByNode>(name).await?.is_empty() {
            let expiry = self.expiry;
            let wait = || async move {
                tokio::time::sleep(expiry).await;
                Ok::<_, Infallible>(())
            };
            if tenant.operation(node.uid(), wait)?.is_some() {
                tenant.delete(&node).await?;
            }
        }
        Ok(())
    }

    /// A tenant may make such a Node under any name, so only one that really has its pods is reported on.
    async fn upward(&self, pair: &Pair<Node>) -> Result<(), ProviderError> {
        let Some(node) = pair.tenant_object().await?.filter(|node| is_virtual(node)) else { return Ok(()) };
        let Some(real) = pair.shared_object().await? else { return Ok(()) };
        let NodeStatus { addresses, conditions, .. } = shown_status(&real);
        if node.status.as_ref().is_some_and(|it| (&it.addresses, &it.conditions) == (&addresses, &conditions)) {
            return Ok(());
        }
        for pod in pair.in_tenant().lookup::<ByNode>(node.name_any()).await? {
            let copy = pair.copy_of::<Pod>(pod.namespace(), pod.name()).await?;
            if copy.is_some_and(|it| it.spec.as_ref().is_some_and(|spec| spec.node_name == node.metadata.name)) {
                let edit = |it: &mut Node| {
                    let status = it.status.get_or_insert_default();
                    (status.addresses, status.conditions) = (addresses.clone(), conditions.clone());
                };
                return Ok(pair.in_tenant().update(&node, edit).status().await.map(drop)?);
            }
        }
        Ok(())
    }
}
