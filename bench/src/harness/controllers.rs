//! `lookout run` against kube-controller-manager, with the same controllers on.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::ensure;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube_lookout::{Informer, Informers, Query, Scope};
use kube_lookout_testkit::{ControlPlane, Kubectl, SimulatedNodes};
use serde_json::{Value, json};

use super::Bench;
use super::cluster::{Cluster, Etcd, Workload};
use super::process::{Contender, Family, LOOKOUT};
use super::running::{Running, wait_until};
use crate::workload;

pub(super) const UPSTREAM: Contender = Contender { family: Family::ControllerManager, ..LOOKOUT };
pub(super) const HOLD: &str = "Hold pods with their owners";
pub(super) const ROLL: &str = "Roll Deployments";

const DEPLOYMENTS: usize = 100;
const REPLICAS: usize = 20;
const ACCOUNT: &str = "system:serviceaccount:default:contender";

pub(super) fn hold(bench: &Bench<'_>) -> anyhow::Result<()> {
    let cluster = Cluster::start(bench, Workload::OwnedPods, Etcd::Old)?;
    let begin = |contender: &Contender| start(contender, bench, &cluster.plane, &cluster.plane.kubeconfig());
    // The first to run fills in every status.
    drop(begin(&LOOKOUT)?);
    bench.in_turn(HOLD, &[LOOKOUT, UPSTREAM], bench.options.rounds, |contender| {
        let running = begin(contender)?;
        let sizes =
            cluster.plane.kubectl().run(["get", "deployments", "-A", "-o=jsonpath={.items[*].status.replicas}"])?;
        let pods = sizes.split_whitespace().map(str::parse::<usize>).sum::<Result<usize, _>>()?;
        ensure!(pods == cluster.count, "the Deployments count {pods} pods, not {}", cluster.count);
        Ok(vec![("peak", running.peak()?), ("cpu", running.cpu()?)])
    })
}

pub(super) fn roll(bench: &Bench<'_>) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let (plane, kubeconfig) = (audited_cluster(folder.path())?, folder.path().join("kubeconfig"));
    let _in_runtime = bench.runtime.enter();
    let client = bench.runtime.block_on(plane.client())?;
    let informers = Informers::new(client.clone());
    let nodes = SimulatedNodes::new(client.clone(), &informers);
    bench.runtime.spawn(nodes.clone().run(std::future::pending()));
    bench.runtime.block_on(nodes.add((0..DEPLOYMENTS).map(|number| format!("node-{number}"))))?;
    let (deployments, pods) = (informers.get(Scope::all_namespaces()), informers.get(Scope::all_namespaces()));
    informers.start();

    let (api, mut generation) = (kube::Api::<Deployment>::namespaced(client, "default"), 0);
    let templates: Vec<_> = workload::pods(DEPLOYMENTS, 1.0, bench.options.seed).collect();
    let mut roll_all = || {
        generation += 1;
        let apply = async |(number, like): (usize, &Value)| {
            let name = format!("app-{number}");
            let mut deployment = workload::deployment(&name, REPLICAS, like, Some(&format!("node-{number}")));
            deployment["spec"]["template"]["spec"]["containers"][0]["image"] =
                json!(format!("registry.example/app:{generation}"));
            api.patch(&name, &PatchParams::apply("bench").force(), &Patch::Apply(deployment)).await
        };
        bench.runtime.block_on(try_join_all(templates.iter().enumerate().map(apply)))?;
        wait_until("the rollouts end", || Ok(have_ended(&deployments, &pods, generation)))
    };
    start(&LOOKOUT, bench, &plane, &kubeconfig).and_then(|_running| roll_all())?;

    let writes = || -> anyhow::Result<[f64; 2]> {
        let log = fs::read_to_string(folder.path().join("audit.log"))?;
        Ok([log.lines().count(), log.lines().filter(|line| line.contains(r#""resource":"events""#)).count()]
            .map(|count| count as f64))
    };
    let outcome = bench.in_turn(ROLL, &[LOOKOUT, UPSTREAM], bench.options.rounds, |contender| {
        let running = start(contender, bench, &plane, &kubeconfig)?;
        let (cpu, before, began) = (running.cpu()?, writes()?, Instant::now());
        roll_all()?;
        let wall = began.elapsed().as_secs_f64();
        // Events may still be on their way.
        running.wait_for_rest()?;
        let after = writes()?;
        let [all, events] = [0, 1].map(|place| after[place] - before[place]);
        Ok(vec![("cpu", running.cpu()? - cpu), ("wall", wall), ("writes", all), ("writes but Events", all - events)])
    });
    informers.stop();
    outcome
}

/// Its `audit.log` has a line for each write that is made with its `kubeconfig`.
fn audited_cluster(folder: &Path) -> anyhow::Result<ControlPlane> {
    let rule = json!({"level": "Metadata", "users": [ACCOUNT], "verbs": ["create", "update", "patch", "delete"]});
    let policy =
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [rule]});
    fs::write(folder.join("policy.json"), policy.to_string())?;
    let builder = ControlPlane::builder()
        .api_server_flag(format!("--audit-policy-file={}", folder.join("policy.json").display()));
    let builder = builder.api_server_flag(format!("--audit-log-path={}", folder.join("audit.log").display()));
    let plane = builder.api_server_flag("--audit-log-maxsize=10000").start()?;

    let kubectl = plane.kubectl();
    kubectl.run(["create", "serviceaccount", "contender"])?;
    kubectl.run(["create", "clusterrolebinding", "contender", "--clusterrole=cluster-admin", "--user", ACCOUNT])?;
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(plane.kubeconfig())?)?;
    kubeconfig["users"][0]["user"] =
        json!({"token": kubectl.run(["create", "token", "contender", "--duration=24h"])?.trim()});
    fs::write(folder.join("kubeconfig"), kubeconfig.to_string())?;
    Ok(plane)
}

fn have_ended(deployments: &Informer<Deployment>, pods: &Informer<Pod>, generation: i64) -> bool {
    let is_done = |deployment: &kube_lookout::Object<Deployment>| {
        let status = deployment.decode().ok().and_then(|it| it.status.clone()).unwrap_or_default();
        status.observed_generation >= Some(generation)
            && [status.replicas, status.updated_replicas, status.available_replicas] == [Some(REPLICAS as i32); 3]
    };
    deployments.list(&Query::all()).is_ok_and(|all| all.len() == DEPLOYMENTS && all.iter().all(is_done))
        && pods.list(&Query::all()).is_ok_and(|all| all.len() == DEPLOYMENTS * REPLICAS)
}

/// Returns once it has shown that the default controllers work, and has come to rest.
fn start(contender: &Contender, bench: &Bench<'_>, plane: &ControlPlane, kubeconfig: &Path) -> anyhow::Result<Running> {
    let running = Running::start(contender, bench, plane, kubeconfig, "*", &[])?;
    prove_working(&plane.kubectl())?;
    running.wait_for_rest().map(|()| running)
}

/// A Deployment gets its pod, and the garbage collector takes that away again.
fn prove_working(kubectl: &Kubectl) -> anyhow::Result<()> {
    let has_pod = || anyhow::Ok(!kubectl.run(["get", "pods", "-n=kube-public", "-o=name"])?.is_empty());
    kubectl.run(["create", "deployment", "proof", "--image=none", "-n=kube-public"])?;
    wait_until("a Deployment has a pod", has_pod)?;
    kubectl.run(["delete", "deployment", "proof", "-n=kube-public"])?;
    wait_until("its pod is collected", || Ok(!has_pod()?))
}
