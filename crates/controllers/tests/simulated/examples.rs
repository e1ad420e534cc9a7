//! The example operators, with an election and with shards.

#[allow(dead_code, reason = "it is added to a manager in another way here")]
#[path = "../../../runtime/examples/database/operator.rs"]
mod database;
#[path = "../../../runtime/examples/website/operator.rs"]
mod website;

use std::num::NonZeroUsize;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use kube::ResourceExt;
use kube_lookout::election::Election;
use kube_lookout::{Action, Context, Controller, Manager};
use kube_lookout_controllers::cluster_controllers;
use kube_lookout_testkit::simulation::{Cluster, Result, Simulation};
use serde_json::json;

use self::database::Database;
use self::website::{Website, WebsiteSpec};
use crate::objects::object;

const WEBSITES: &str = include_str!("../../../runtime/examples/website/crd.yaml");
const DATABASES: &str = include_str!("../../../runtime/examples/database/crd.yaml");
const RUNS: u64 = 24;

fn websites<F>(election: Election, reconcile: fn(Arc<Website>, Context<Website>) -> F) -> Simulation
where
    F: Future<Output = anyhow::Result<Action>> + Send + 'static,
{
    let operator = async move |client| -> Result<Manager> {
        let manager = Manager::builder("website-operator").client(client).election(election.clone()).build().await?;
        manager.add(Controller::new("websites", reconcile).sharded());
        Ok(manager)
    };
    Simulation::new(operator).install(WEBSITES)
}

async fn databases(client: kube::Client) -> Result<Manager> {
    let manager = Manager::builder("database-operator").client(client).leader_election().build().await?;
    database::add_to(&manager);
    Ok(manager)
}

async fn publish(cluster: &Cluster, namespace: &str) -> Result {
    let metadata = json!({"namespace": namespace});
    cluster.apply_object(&object("v1", "ConfigMap", "pages", json!({"metadata": metadata}))).await?;
    let site = json!({"metadata": metadata, "spec": {"content": "pages", "exposed": true}});
    cluster.apply_object(&object("lookout.example/v1", "Website", "blog", site)).await
}

#[test]
fn website_with_an_election() {
    websites(Election::default(), website::reconcile).runs(RUNS).explore(async |cluster| {
        publish(cluster, "default").await?;
        cluster.patch::<Website>("blog", json!({"spec": {"replicas": 2, "exposed": false}})).await?;
        cluster.settle().await?;
        cluster.patch_status::<Deployment>("blog", json!({"replicas": 2, "readyReplicas": 2})).await?;
        cluster.settle().await?;
        cluster.delete::<Website>("blog").await?;
        publish(cluster, "default").await?;
        cluster.settle().await?;
        cluster.delete::<ConfigMap>("pages").await
    });
}

#[test]
fn website_with_shards() {
    let election = Election::default().shards(NonZeroUsize::new(3).unwrap());
    websites(election, website::reconcile).replicas(2).runs(RUNS).explore(async |cluster| {
        for namespace in ["east", "west"] {
            cluster.apply_object(&object("v1", "Namespace", namespace, json!({}))).await?;
            publish(cluster, namespace).await?;
        }
        cluster.patch::<Website>("east/blog", json!({"spec": {"exposed": false}})).await?;
        cluster.delete::<Website>("west/blog").await
    });
}

#[test]
fn database_with_an_election() {
    Simulation::new(databases).install(DATABASES).replicas(2).runs(RUNS).explore(async |cluster| {
        cluster.apply_object(&object("v1", "Secret", "issued", json!({"stringData": {"tls.crt": "a"}}))).await?;
        let spec = json!({"spec": {"tlsFrom": "issued", "backupTo": "s3://a"}});
        cluster.apply_object(&object("lookout.example/v1", "Database", "db", spec)).await?;
        cluster.settle().await?;
        cluster.patch::<Database>("db", json!({"spec": {"tlsFrom": null}})).await?;
        cluster.patch::<Database>("db", json!({"spec": {"backupTo": null, "version": "18"}})).await
    });
}

#[test]
fn database_in_a_whole_cluster() {
    let simulation = Simulation::new(databases).install(DATABASES).controllers(cluster_controllers).nodes(2);
    simulation.runs(RUNS / 4).explore(async |cluster| {
        cluster.apply_object(&object("lookout.example/v1", "Database", "db", json!({"spec": {}}))).await?;
        cluster.settle().await?;
        let status = json!(cluster.get::<Database>("db").await?)["status"]["conditions"].to_string();
        assert!(status.contains("Serving"), "{status}");
        assert_eq!(cluster.list::<Pod>().await?.len(), 1);
        Ok(())
    });
}

#[test]
fn the_bug_that_the_tutorial_plants_is_found_as_it_shows() {
    #[rustfmt::skip]
    async fn planted(site: Arc<Website>, cx: Context<Website>) -> anyhow::Result<Action> {
        let existing = cx.get::<Deployment>(&site.name_any()).await?;
        let has_service = cx.get::<Service>(&site.name_any()).await?.is_some();
        if existing.is_some_and(|it| it.spec.replicas == Some(site.spec.replicas)) && has_service == site.spec.exposed {
            return Ok(Action::done()); // already up to date
        }
        website::reconcile(site, cx).await
    }
    let failure = websites(Election::default(), planted).try_explore(async |cluster| {
        cluster.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: pages}}").await?;
        let spec = WebsiteSpec { content: "pages".into(), replicas: 1, exposed: true };
        cluster.apply_object(&Website::new("blog", spec)).await
    });
    let failure = failure.unwrap_err().to_string();
    let tutorial = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tutorial.md")).unwrap();
    assert!(tutorial.contains(&failure), "{failure}");
    let added = Vec::from_iter(tutorial.lines().filter_map(|line| line.strip_prefix("+    ")));
    assert!(added.len() == 5 && added.iter().all(|line| include_str!("examples.rs").contains(line)));
}
