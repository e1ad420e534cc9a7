//! How do I watch less, and wake less? This reports where the pods of `default` run, and which lack a pull Secret.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::{Action, Context, Controller, Manager, Scope};
use serde::Deserialize;

/// A node's heartbeats do not change this, so they wake no pod.
#[derive(Deserialize, PartialEq)]
struct Labelled {
    metadata: Labels,
}

#[derive(Deserialize, PartialEq)]
struct Labels {
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let builder = Manager::builder("reporter").scope(Scope::namespaces(["default"]));
    let manager = builder.cache::<Node>(Scope::all_namespaces().dropping("status.images")?).build().await?;
    manager.add(Controller::new("reporter", report));
    Ok(manager.run().await?)
}

async fn report(pod: Arc<Pod>, cx: Context<Pod>) -> anyhow::Result<Action> {
    let spec = pod.spec.clone().unwrap_or_default();
    if let Some(node) = cx.view::<Node, Labelled>(&spec.node_name.unwrap_or_default()).await? {
        println!("{} is in the zone {:?}", pod.name_any(), node.metadata.labels.get("topology.kubernetes.io/zone"));
    }
    for wanted in spec.image_pull_secrets.unwrap_or_default() {
        // No Secret's data is ever fetched.
        if cx.get::<PartialObjectMeta<Secret>>(&wanted.name).await?.is_none() {
            println!("{} lacks the Secret {}", pod.name_any(), wanted.name);
        }
    }
    Ok(Action::done())
}
