//! Measures the simulator on the Website operator, against `CrashCheck` on a real server. Prints Markdown.

#[allow(unused_imports, reason = "its tests are compiled here, but not run")]
#[path = "../examples/website/operator.rs"]
mod operator;

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use kube_lookout::{Action, Context, Controller, Manager, Scope};
use kube_lookout_testkit::simulation::{self, Cluster, Simulation};
use kube_lookout_testkit::{ControlPlane, CrashCheck, eventually};
use serde_json::json;

use self::operator::Website;

const CRD: &str = include_str!("../examples/website/crd.yaml");
const PAGES: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: pages}}";
const ROUNDS: usize = 3;
const RUNS: u64 = 3000;
const HOUR: Duration = Duration::from_secs(3600);

fn main() -> anyhow::Result<()> {
    let plane = ControlPlane::builder().start()?;
    plane.kubectl().apply(CRD)?;
    plane.kubectl().run(["wait", "--for=condition=Established", "crd", "--all"])?;
    let mut rounds = Vec::new();
    for round in 1..=ROUNDS {
        eprintln!("round {round} of {ROUNDS}");
        let (elected, alone, real) = (simulated_rate(true)?, simulated_rate(false)?, real_rate(&plane)?);
        rounds.push([elected, alone, real, elected / real, hour_of_backoff()?]);
    }
    let rows = [
        ("Disturbed runs a second, with leader election", 0),
        ("The same, without", 0),
        ("Runs a second of `CrashCheck` on a real server", 2),
        ("The first, against `CrashCheck`", 0),
        ("Milliseconds for five or more runs, each with a simulated hour of back-off", 0),
    ];
    println!("| Work | Median (least to most) |\n|---|---|");
    for (place, (work, decimals)) in rows.into_iter().enumerate() {
        let mut values = Vec::from_iter(rounds.iter().map(|round| round[place]));
        values.sort_by(f64::total_cmp);
        let [median, least, most] = [ROUNDS / 2, 0, ROUNDS - 1].map(|rank| format!("{:.decimals$}", values[rank]));
        println!("| {work} | {median} ({least}–{most}) |");
    }
    Ok(())
}

fn site(replicas: u32, exposed: bool) -> String {
    let spec = json!({"content": "pages", "replicas": replicas, "exposed": exposed});
    json!({"apiVersion": "lookout.example/v1", "kind": "Website", "metadata": {"name": "blog"}, "spec": spec})
        .to_string()
}

/// The tutorial's scenario, and then an edit.
async fn scenario(cluster: &Cluster) -> simulation::Result {
    cluster.apply(PAGES).await?;
    cluster.apply(&site(1, true)).await?;
    cluster.settle().await?;
    cluster.apply(&site(2, false)).await
}

/// The time includes the undisturbed runs.
fn simulated_rate(is_elected: bool) -> anyhow::Result<f64> {
    let operator = async move |client| {
        let builder = Manager::builder("website-operator").client(client);
        let manager = if is_elected { builder.leader_election() } else { builder }.build().await?;
        manager.add(Controller::new("websites", operator::reconcile));
        anyhow::Ok(manager)
    };
    let began = Instant::now();
    let report = Simulation::new(operator).install(CRD).runs(RUNS).try_explore(scenario)?;
    Ok(report.runs as f64 / began.elapsed().as_secs_f64())
}

/// The same scenario, without an election, which would add the wait for a Lease to each run.
fn real_rate(plane: &ControlPlane) -> anyhow::Result<f64> {
    let check = CrashCheck::new(plane, "websites,deployments,services", async |client, namespace| {
        let builder = Manager::builder("website-operator").client(client).scope(Scope::namespaces([namespace]));
        let manager = builder.build().await.expect("it has a client");
        manager.add(Controller::new("websites", operator::reconcile));
        manager.run_until(pending()).await.expect("the operator runs");
    });
    let runtime = tokio::runtime::Runtime::new()?;
    let began = Instant::now();
    let crashes = runtime.block_on(check.run(async |kubectl| {
        kubectl.apply(PAGES).expect("the server takes it");
        for (generation, exposed) in [(1, true), (2, false)] {
            kubectl.apply(site(generation, exposed)).expect("the server takes it");
            let observed = ["get", "website/blog", "-o=jsonpath={..observedGeneration}"];
            eventually(generation.to_string(), async || kubectl.run(observed).expect("it exists")).await;
        }
    }))?;
    Ok(crashes as f64 / began.elapsed().as_secs_f64())
}

/// The time of a whole exploration of one seed, in which each run has an hour of failing reconciles under an election.
fn hour_of_backoff() -> anyhow::Result<f64> {
    async fn fail(_: Arc<Website>, _: Context<Website>) -> anyhow::Result<Action> {
        bail!("this reconciler always fails")
    }
    let operator = async |client| {
        let manager = Manager::builder("website-operator").client(client).leader_election().build().await?;
        manager.add(Controller::new("websites", fail).failure_condition("Ready"));
        anyhow::Ok(manager)
    };
    let began = Instant::now();
    let report = Simulation::new(operator).install(CRD).runs(1).try_explore(async |cluster| {
        cluster.apply(&site(1, true)).await?;
        cluster.sleep(HOUR).await;
        Ok(())
    })?;
    ensure!(report.simulated >= HOUR, "the run ended early");
    Ok(began.elapsed().as_secs_f64() * 1e3)
}
