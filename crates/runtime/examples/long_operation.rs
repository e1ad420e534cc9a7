//! How do I run something slow? This takes ten seconds over each ConfigMap that has the label `digest`, and holds no worker.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::context::Patch;
use kube_lookout::{Action, Context, Controller, Manager, Scope};
use serde_json::json;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let manager = Manager::builder("digester").scope(Scope::all_namespaces().labels("digest")?).build().await?;
    manager.add(Controller::new("digester", reconcile));
    Ok(manager.run().await?)
}

async fn reconcile(map: Arc<ConfigMap>, cx: Context<ConfigMap>) -> anyhow::Result<Action> {
    // New data cancels the work on the old.
    if let Some(size) = cx.operation(&map.data, || digest(map.clone()))? {
        cx.patch(&map, Patch::Merge(json!({"metadata": {"labels": {"digest": size.to_string()}}}))).await?;
    }
    Ok(Action::done())
}

async fn digest(map: Arc<ConfigMap>) -> anyhow::Result<usize> {
    tokio::time::sleep(Duration::from_secs(10)).await;
    Ok(serde_json::to_vec(&map.data)?.len())
}
