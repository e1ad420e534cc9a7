//! How do I write an operator that holds data? This runs a PostgreSQL server for each `Database`. Install `crd.yaml` first.

mod operator;

use kube_lookout::Manager;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let manager = Manager::builder("database-operator").leader_election().build().await?;
    operator::add_to(&manager);
    Ok(manager.run().await?)
}
