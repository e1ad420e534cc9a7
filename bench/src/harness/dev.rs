//! `lookout dev` with many nodes, under its own controllers and under upstream's.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{ListParams, PostParams};
use kube_lookout::client::Connect;
use serde_json::json;

use super::Bench;
use super::controllers::UPSTREAM;
use super::process::{Contender, LOOKOUT, memory};
use super::running::{Running, cpu, wait_until};

pub(super) const FILL: &str = "Fill 1,000 nodes with 10,000 pods";

const NODES: usize = 1000;
const DEPLOYMENTS: i32 = 100;
const REPLICAS: i32 = 100;

pub(super) fn fill(bench: &Bench<'_>) -> anyhow::Result<()> {
    bench.in_turn(FILL, &[LOOKOUT, UPSTREAM], bench.options.rounds, |contender| fill_once(contender, bench))
}

/// Lookout's figures are of the whole `dev` process, which also simulates the nodes. Upstream's are of its two programs.
fn fill_once(contender: &Contender, bench: &Bench<'_>) -> anyhow::Result<Vec<(&'static str, f64)>> {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(bench.programs.join("lookout"));
    command.args(["dev", &format!("--nodes={NODES}"), "--dir"]).arg(folder.path());
    command.args((*contender == UPSTREAM).then_some("--upstream-controllers=*"));
    command.stdout(Stdio::null()).stderr(fs::File::create(bench.programs.join(format!("{contender}.log")))?);
    let mut dev = Running(command.spawn().context("cannot start lookout dev")?);
    let kubeconfig = folder.path().join("kubeconfig");
    wait_until("the cluster is ready", || {
        ensure!(dev.0.try_wait()?.is_none(), "lookout dev has ended");
        Ok(kubeconfig.exists())
    })?;
    let measured = if *contender == LOOKOUT { vec![dev.0.id()] } else { upstream_processes(dev.0.id())? };
    let cpu_so_far = || measured.iter().map(|&process| cpu(process)).sum::<anyhow::Result<f64>>();

    let _in_runtime = bench.runtime.enter();
    let client = bench.runtime.block_on(Connect::default().kubeconfig(&kubeconfig).connect())?;
    let deployments = kube::Api::<Deployment>::namespaced(client, "default");
    let cpu_before = cpu_so_far()?;
    let began = Instant::now();
    for number in 0..DEPLOYMENTS {
        bench.runtime.block_on(deployments.create(&PostParams::default(), &deployment(number)?))?;
    }
    wait_until("every pod is ready", || {
        sleep(Duration::from_secs(1));
        let all = bench.runtime.block_on(deployments.list(&ListParams::default()))?;
        Ok(all.iter().filter_map(|it| it.status.as_ref()?.ready_replicas).sum::<i32>() == DEPLOYMENTS * REPLICAS)
    })?;
    let wall = began.elapsed().as_secs_f64();
    let peak = measured.iter().map(|&process| memory(process, "VmHWM:")).sum::<anyhow::Result<f64>>()?;
    Ok(vec![("wall", wall), ("peak", peak), ("cpu", cpu_so_far()? - cpu_before)])
}

fn deployment(number: i32) -> serde_json::Result<Deployment> {
    let name = format!("app-{number}");
    let requests = json!({"cpu": "100m", "memory": "64Mi"});
    let container = json!({"name": "app", "image": "registry.example/app:1", "resources": {"requests": requests}});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": {"app": name}}, "template": template});
    serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec}))
}

/// The kube-controller-manager and kube-scheduler that `dev` has started, each under a shell.
fn upstream_processes(dev: u32) -> anyhow::Result<Vec<u32>> {
    let mut found = Vec::new();
    for shell in children(dev)? {
        for process in children(shell)? {
            let program = fs::read_link(format!("/proc/{process}/exe"))?;
            let is_meant = ["kube-controller-manager", "kube-scheduler"].iter().any(|name| program.ends_with(name));
            found.extend(is_meant.then_some(process));
        }
    }
    ensure!(found.len() == 2, "{} of upstream's two programs are running", found.len());
    Ok(found)
}

fn children(parent: u32) -> anyhow::Result<Vec<u32>> {
    let line = format!("\nPPid:\t{parent}\n");
    let all = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
    Ok(all.filter(|it| fs::read_to_string(format!("/proc/{it}/status")).is_ok_and(|it| it.contains(&line))).collect())
}
