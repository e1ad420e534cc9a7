//! The nodes that a balancer may send traffic to.

use k8s_openapi::api::core::v1::Node;
use kube_lookout::context::Error;
use kube_lookout::{Context, Query};
use serde::Deserialize;

use super::BackendNode;
use crate::network::addresses::{self, NodeAddress};

const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct View {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    deletion_timestamp: Option<String>,
    labels: Labels,
}

#[derive(Deserialize, PartialEq, Default)]
struct Labels {
    #[serde(rename = "node.kubernetes.io/exclude-from-external-load-balancers")]
    exclusion: Option<String>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    taints: Vec<Taint>,
}

#[derive(Deserialize, PartialEq)]
struct Taint {
    key: String,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Status {
    addresses: Vec<NodeAddress>,
}

pub(super) async fn read<T, S>(cx: &Context<T, S>) -> Result<Vec<BackendNode>, Error> {
    let nodes = cx.list_views::<Node, View>(&Query::all()).await?.into_iter().filter(|(_, node)| node.is_eligible());
    let backends = nodes.map(|(key, View { spec, status, .. })| BackendNode {
        name: key.name().into(),
        provider_id: spec.provider_id,
        addresses: addresses::of_node(&status.addresses),
    });
    Ok(backends.collect())
}

impl View {
    fn is_eligible(&self) -> bool {
        let is_false = |text: &str| ["0", "f", "F", "false", "False", "FALSE"].contains(&text);
        self.metadata.deletion_timestamp.is_none()
            && self.metadata.labels.exclusion.as_deref().is_none_or(is_false)
            && self.spec.taints.iter().all(|taint| taint.key != AUTOSCALER_TAINT)
    }
}
