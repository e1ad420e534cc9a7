//! How do I write an operator? This one serves each Website from a ConfigMap. `docs/tutorial.md` builds it step by step.

mod operator;

use kube_lookout::client::Connect;
use kube_lookout::{Controller, Manager};

async fn website_operator(client: kube::Client) -> anyhow::Result<Manager> {
    let manager = Manager::builder("website-operator").client(client).leader_election().build().await?;
    manager.add(Controller::new("websites", operator::reconcile));
    Ok(manager)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let client = Connect::default().user_agent("website-operator").connect().await?;
    Ok(website_operator(client).await?.run().await?)
}

#[test]
fn a_site_survives_crashes_and_races() {
    use kube_lookout_testkit::simulation::Simulation;
    use operator::{Website, WebsiteSpec};

    Simulation::new(website_operator).install(include_str!("crd.yaml")).explore(async |cluster| {
        cluster.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: pages}}").await?;
        let spec = WebsiteSpec { content: "pages".into(), replicas: 1, exposed: true };
        cluster.apply_object(&Website::new("blog", spec)).await
    });
}
