//! How do I write an operator? This one serves each Website from a ConfigMap. `docs/tutorial.md` builds it step by step.

mod operator;

use kube_lookout::{Controller, Manager};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let manager = Manager::builder("website-operator").leader_election().build().await?;
    manager.add(Controller::new("websites", operator::reconcile));
    Ok(manager.run().await?)
}
