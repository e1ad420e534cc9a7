//! Prints how many pods a node has whenever one of them changes: `cargo run --example pods_by_node`.

use k8s_openapi::api::core::v1::Pod;
use kube_lookout::client::Connect;
use kube_lookout::{Informers, Scope};
use serde::Deserialize;

/// Only these fields are decoded. The rest of each pod stays packed.
#[derive(Deserialize)]
struct Placement {
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let informers = Informers::new(Connect::default().connect().await?);
    let pods = informers.get::<Pod>(Scope::all_namespaces());
    let by_node = pods.index(|pod: Placement| pod.spec.node_name);
    pods.wait_for_sync(std::time::Duration::from_secs(60)).await?;

    let mut events = pods.subscribe();
    while let Some(event) = events.next().await {
        let Some(pod) = event.objects().last() else { continue };
        if let Some(node) = pod.view::<Placement>()?.spec.node_name {
            println!("{} changed; {node} has {} pods", pod.key(), by_node.get(&node)?.len());
        }
    }
    Ok(())
}
