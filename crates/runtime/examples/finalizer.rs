//! How do I clean up something outside the cluster? This keeps a file for each ConfigMap that has the label `export`.
//!
//! Usage: `cargo run --example finalizer FOLDER`

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_lookout::controller::Cleanup;
use kube_lookout::{Action, Context, Controller, Manager, Scope};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let folder = PathBuf::from(std::env::args_os().nth(1).context("name a folder")?);
    let manager =
        Manager::builder("exporter").cache::<ConfigMap>(Scope::all_namespaces().labels("export")?).build().await?;
    manager.add(Controller::with_state("exporter", folder, export).finalizer("lookout.example/export", remove));
    Ok(manager.run().await?)
}

async fn export(map: Arc<ConfigMap>, cx: Context<ConfigMap, PathBuf>) -> std::io::Result<Action> {
    std::fs::write(file(&map, &cx), serde_json::to_vec_pretty(&map.data)?)?;
    Ok(Action::done())
}

async fn remove(map: Arc<ConfigMap>, cx: Context<ConfigMap, PathBuf>) -> std::io::Result<Cleanup> {
    match std::fs::remove_file(file(&map, &cx)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(Cleanup::Done),
    }
}

fn file(map: &ConfigMap, cx: &Context<ConfigMap, PathBuf>) -> PathBuf {
    cx.state().join(format!("{}.json", map.uid().unwrap_or_default()))
}
