//! Whether the network controllers' costs grow with the number of Services.

use std::fs;
use std::net::UdpSocket;
use std::process::Command;

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Endpoints, Pod, Service};
use kube::Api;
use kube::api::{Patch, PatchParams, WatchEvent};
use kube_lookout_testkit::ControlPlane;
use serde_json::json;

use super::Bench;
use super::controllers::UPSTREAM;
use super::process::{Contender, LOOKOUT};
use super::running::{Running, changes, wait_until};

pub(super) const CHANGE: &str = "Change a pod among Services";
pub(super) const RESOLVE: &str = "Resolve Services";
const CHANGES: usize = 1000;
const SECONDS: &str = "10";

pub(super) fn endpoints(bench: &Bench<'_>) -> anyhow::Result<()> {
    let clusters = [with_services(bench, 10)?, with_services(bench, 5000)?];
    let pod = json!({"spec": {"nodeName": "node"}}).to_string();
    for kubectl in clusters.iter().map(ControlPlane::kubectl) {
        kubectl.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}).to_string())?;
        kubectl.run(["run", "pod", "--image=none", "--labels=app=s0,part-of=shop", "--overrides", &pod])?;
    }
    bench.in_turn(CHANGE, &[LOOKOUT, UPSTREAM], bench.options.rounds, |contender| {
        let [few, many] = clusters.each_ref().map(|plane| cpu_for_a_change(contender, bench, plane));
        let (few, many) = (few?, many?);
        Ok(vec![("cpu among 10", few), ("cpu", many), ("more time", many / few)])
    })
}

/// Each change waits for the last to show, so that none is merged with another.
fn cpu_for_a_change(contender: &Contender, bench: &Bench<'_>, plane: &ControlPlane) -> anyhow::Result<f64> {
    let running = Running::start(contender, bench, plane, &plane.kubeconfig(), "endpoints,endpointslice", &[])?;
    let client = bench.runtime.block_on(plane.client())?;
    let (pods, endpoints) =
        (Api::<Pod>::namespaced(client.clone(), "default"), Api::<Endpoints>::namespaced(client, "default"));
    let change = async |numbers: std::ops::Range<usize>| {
        let mut events = changes(&endpoints, "metadata.name=s0").await?;
        for number in numbers {
            let address = format!("198.19.{}.{}", number / 200, number % 200 + 1);
            let status = json!({"status": {"podIP": address, "podIPs": [{"ip": address}], "conditions": [{"type": "Ready", "status": "True"}]}});
            pods.patch_status("pod", &PatchParams::default(), &Patch::Merge(status)).await?;
            let shows = |it: &Endpoints| json!(it)["subsets"][0]["addresses"][0]["ip"] == address;
            while !matches!(events.try_next().await?.context("the watch ended")?, WatchEvent::Added(it) | WatchEvent::Modified(it) if shows(&it))
            {
            }
        }
        anyhow::Ok(())
    };
    bench.runtime.block_on(change(0..1))?;
    running.wait_for_rest()?;
    let before = running.cpu()?;
    bench.runtime.block_on(change(1..CHANGES + 1))?;
    running.wait_for_rest()?;
    Ok((running.cpu()? - before) / CHANGES as f64)
}

pub(super) fn dns(bench: &Bench<'_>) -> anyhow::Result<()> {
    let clusters = [(100, with_services(bench, 100)?), (10_000, with_services(bench, 10_000)?)];
    bench.in_turn(RESOLVE, &[LOOKOUT], bench.options.rounds, |_| {
        let [few, many] = clusters.each_ref().map(|(count, plane)| rate(bench, plane, *count));
        let (few, many) = (few?, many?);
        Ok(vec![("queries among 100", few), ("queries", many), ("kept", many / few)])
    })
}

/// Every Service is asked for, in random order.
fn rate(bench: &Bench<'_>, plane: &ControlPlane, count: usize) -> anyhow::Result<f64> {
    let mut questions = Vec::from_iter((0..count).map(|number| format!("s{number}.default.svc.cluster.local A\n")));
    fastrand::Rng::with_seed(bench.options.seed).shuffle(&mut questions);
    let (file, port) =
        (tempfile::NamedTempFile::new()?, UdpSocket::bind("127.0.0.1:0")?.local_addr()?.port().to_string());
    fs::write(&file, questions.concat())?;
    let running = Running::start(
        &LOOKOUT,
        bench,
        plane,
        &plane.kubeconfig(),
        "dns",
        &[&format!("--dns-address=127.0.0.1:{port}")],
    )?;
    let dnsperf = |seconds: &str| {
        let output = Command::new("dnsperf")
            .args(["-s", "127.0.0.1", "-p", &port, "-l", seconds, "-d"])
            .arg(file.path())
            .output();
        anyhow::Ok(String::from_utf8(output.context("cannot run dnsperf")?.stdout)?)
    };
    let field = |report: &str, name: &str| {
        report.lines().find_map(|line| Some(line.trim().strip_prefix(name)?.trim().to_owned())).unwrap_or_default()
    };
    let is_right = |report: &str| {
        field(report, "Response codes:").starts_with("NOERROR") && !field(report, "Response codes:").contains(',')
    };
    running.wait_for_rest()?;
    wait_until("it answers", || Ok(is_right(&dnsperf("1")?)))?;
    let report = dnsperf(SECONDS)?;
    ensure!(is_right(&report), "some answers were wrong: {report}");
    Ok(field(&report, "Queries per second:").parse()?)
}

/// Their selectors share one label, as those of one application do.
fn with_services(bench: &Bench<'_>, count: usize) -> anyhow::Result<ControlPlane> {
    let plane = ControlPlane::builder().start()?;
    let api = Api::<Service>::namespaced(bench.runtime.block_on(plane.client())?, "default");
    let create = async |number| {
        let spec = json!({"selector": {"app": format!("s{number}"), "part-of": "shop"}, "ports": [{"name": "http", "port": 80}]});
        let service = serde_json::from_value(json!({"metadata": {"name": format!("s{number}")}, "spec": spec}))?;
        anyhow::Ok(api.create(&Default::default(), &service).await.map(drop)?)
    };
    bench.runtime.block_on(stream::iter(0..count).map(create).buffer_unordered(16).try_collect::<()>())?;
    Ok(plane)
}
