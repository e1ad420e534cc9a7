//! How do I reconcile things that are not objects? Type the name of a node, and this follows the pods on it.

use k8s_openapi::api::core::v1::Pod;
use kube_lookout::context::{Error, Indexer};
use kube_lookout::controller::Trigger;
use kube_lookout::{Action, Context, Controller, Manager};
use serde::Deserialize;

#[derive(Deserialize)]
struct ByNode {
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

impl Indexer for ByNode {
    type Of = Pod;
    type Key = String;

    fn keys(self) -> impl IntoIterator<Item = String> {
        self.spec.node_name
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let (sender, mut lines) = tokio::sync::mpsc::channel(16);
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    let nodes = futures::stream::poll_fn(move |context| lines.poll_recv(context));

    let manager = Manager::builder("pod-counter").build().await?;
    manager.add(Controller::keyed("pod-counter", (), count).trigger(Trigger::stream(nodes)));
    Ok(manager.run().await?)
}

async fn count(node: String, cx: Context<()>) -> Result<Action, Error> {
    let pods = cx.lookup::<ByNode>(&node).await?;
    println!("{node} has {} pods", pods.len());
    Ok(if pods.is_empty() { Action::forget() } else { Action::done() })
}
