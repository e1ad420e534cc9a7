//! Notices nodes that have failed, taints them, and evicts the pods that do not tolerate a taint.

pub(crate) mod eviction;
mod health;
pub(crate) mod lifecycle;
mod taints;

use k8s_openapi::api::core::v1::Pod;
use kube_lookout::context::Indexer;
use serde::Deserialize;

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
