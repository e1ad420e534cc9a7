//! The scenarios on a real API server.

use std::collections::BTreeMap;
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ObjectMeta, Patch};
use kube::{Api, ResourceExt};
use kube_lookout_testkit::proxy::{Fault, FaultProxy, Request};
use serde_json::json;

use super::Bench;
use super::cluster::{Cluster, Etcd};
use super::process::{Contender, Family, LOOKOUT, Process};
use crate::contender::{Command, Figures, LabelQuery, List, Resource};

const RELISTS: usize = 5;
const QUERY_MATCHES: usize = 10;
const MOST_QUERIES: usize = 50;
const QUEUE_KEYS: usize = 1_000_000;
pub(super) const LEAN: [Contender; 3] = [LOOKOUT, Contender::lean(Family::ClientGo), Contender::lean(Family::KubeRs)];

pub(super) fn sync(bench: &Bench<'_>, cluster: &Cluster) -> anyhow::Result<()> {
    let mut contenders = Contender::all();
    contenders.retain(|contender| cluster.etcd == Etcd::Current || contender.list != List::Streaming);
    // The first list waits for the server's own cache.
    start(bench, cluster, &LOOKOUT, cluster.workload.resource())?;
    bench.in_turn(&cluster.scenario(), &contenders, bench.options.rounds, |contender| {
        let (mut process, synced) = start(bench, cluster, contender, cluster.workload.resource())?;
        let mut figures = pick(&synced, &["peak", "cpu", "wall", "bytes"]);
        if contender.family != Family::Floor {
            figures.push(process.contents(cluster.count)?);
        }
        Ok(figures)
    })
}

/// What a cache of Secrets adds to a process that watches an empty collection, against their size on the wire.
pub(super) fn secrets(bench: &Bench<'_>, cluster: &Cluster) -> anyhow::Result<()> {
    let floor = Contender { family: Family::Floor, list: List::Whole, strip: false };
    let wire = start(bench, cluster, &floor, Resource::Secrets)?.1["bytes"];
    bench.in_turn("Hold Secrets", &LEAN, bench.options.rounds, |contender| {
        let empty = start(bench, cluster, contender, Resource::Pods)?.1["peak"];
        let (mut process, synced) = start(bench, cluster, contender, Resource::Secrets)?;
        Ok(vec![
            ("peak", synced["peak"]),
            ("overhead", (synced["peak"] - empty) / wire),
            process.contents(cluster.count)?,
        ])
    })
}

pub(super) fn reads(bench: &Bench<'_>, cluster: &Cluster) -> anyhow::Result<()> {
    let pods = list_pods(bench, cluster)?.into_iter();
    let mut keys: Vec<_> = pods.filter_map(|pod| pod.namespace.zip(pod.name)).collect();
    fastrand::Rng::with_seed(bench.options.seed).shuffle(&mut keys);
    let command = Command::Read { keys };
    let contenders = [LEAN[0], Contender { strip: false, ..LEAN[1] }, LEAN[1], LEAN[2]];
    bench.in_turn("Read pods", &contenders, bench.options.rounds, |contender| {
        let figures = start(bench, cluster, contender, Resource::Pods)?.0.ask(&command)?;
        Ok(pick(&figures, &["header", "repeated", "view", "whole", "scan"]))
    })
}

/// Each query is the selector of a workload that has ten pods.
pub(super) fn queries(bench: &Bench<'_>, cluster: &Cluster) -> anyhow::Result<()> {
    let mut workloads = BTreeMap::<_, usize>::new();
    for pod in list_pods(bench, cluster)? {
        let mut labels = pod.labels.unwrap_or_default();
        labels.retain(|key, _| key == "app" || key == "pod-template-hash");
        *workloads.entry((pod.namespace.unwrap_or_default(), labels)).or_default() += 1;
    }
    let queries = workloads.into_iter().filter(|((_, labels), pods)| *pods == QUERY_MATCHES && labels.len() == 2);
    let queries: Vec<_> =
        queries.map(|((namespace, labels), _)| LabelQuery { namespace, labels }).take(MOST_QUERIES).collect();
    ensure!(!queries.is_empty(), "no ten pods share the labels app and pod-template-hash");

    let (expected, command) = (queries.len() * QUERY_MATCHES, Command::Query { queries });
    bench.in_turn(&format!("Query {}", cluster.workload.name()), &LEAN, bench.options.rounds, |contender| {
        let figures = start(bench, cluster, contender, Resource::Pods)?.0.ask(&command)?;
        ensure!(figures["found"] == expected as f64, "it found {} pods, not {expected}", figures["found"]);
        Ok(pick(&figures, &["query"]))
    })
}

pub(super) fn queue(bench: &Bench<'_>, cluster: &Cluster) -> anyhow::Result<()> {
    bench.in_turn("Work queue", &LEAN[..2], bench.options.rounds, |contender| {
        // There are no Secrets, so the cache is empty and burdens no collector.
        let figures =
            start(bench, cluster, contender, Resource::Secrets)?.0.ask(&Command::Queue { keys: QUEUE_KEYS })?;
        Ok(pick(&figures, &["rate"]))
    })
}

pub(super) fn relists(bench: &Bench<'_>, cluster: &Cluster) -> anyhow::Result<()> {
    let marked = list_pods(bench, cluster)?.pop().context("there are no pods")?;
    let api = Api::<Pod>::namespaced(cluster.client.clone(), marked.namespace.as_deref().unwrap_or_default());
    let mark = |round: usize| {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {"bench/relist": round.to_string()}}}));
        let pod = bench.runtime.block_on(api.patch(
            marked.name.as_deref().unwrap_or_default(),
            &Default::default(),
            &patch,
        ))?;
        anyhow::Ok(pod.resource_version().unwrap_or_default().parse()?)
    };
    let measure = |contender: &Contender| {
        let proxy = bench.runtime.block_on(FaultProxy::start(&cluster.plane))?;
        let mut process = contender.start(&bench.programs, proxy.kubeconfig(), Resource::Pods, 1)?;
        let before = process.synced()?["peak"];
        for round in 0..RELISTS {
            let (expired, has_expired) = channel();
            let mut expired = Some(expired);
            proxy.inject(move |request| {
                expired.take_if(|_| request.is_resumed_watch())?.send(()).ok().map(|()| Fault::Expire)
            });
            // Any watch that is cut within a second counts as failed, and client-go then relists without asking.
            std::thread::sleep(Duration::from_millis(1500));
            proxy.take_requests();
            proxy.cut();
            has_expired.recv_timeout(Duration::from_secs(120)).context("it did not try to resume its watch")?;
            process.ask(&Command::Await { version: mark(round)? })?;
            let is_list = |request: &Request| !request.is_resumed_watch() && !request.is_history_check();
            ensure!(proxy.take_requests().iter().any(is_list), "it did not list again");
        }
        let extra = process.peak()? - before;
        process.contents(cluster.count)?;
        Ok(vec![("peak", before), ("extra", extra), ("growth", extra / before)])
    };
    bench.in_turn("Five relists", &LEAN[..1], bench.options.rounds.min(3), measure)?;
    bench.in_turn("Five relists", &LEAN[1..], 1, measure)
}

fn start(
    bench: &Bench<'_>,
    cluster: &Cluster,
    contender: &Contender,
    resource: Resource,
) -> anyhow::Result<(Process, Figures)> {
    let process = contender.start(&bench.programs, &cluster.plane.kubeconfig(), resource, 1)?;
    let synced = process.synced()?;
    Ok((process, synced))
}

fn list_pods(bench: &Bench<'_>, cluster: &Cluster) -> anyhow::Result<Vec<ObjectMeta>> {
    #[derive(serde::Deserialize)]
    struct Header {
        metadata: ObjectMeta,
    }
    bench.runtime.block_on(async {
        let pods =
            kube_lookout::Informers::new(cluster.client.clone()).get::<Pod>(kube_lookout::Scope::all_namespaces());
        pods.wait_for_sync(Duration::from_secs(300)).await?;
        let mut pods = pods.list(&kube_lookout::Query::all())?;
        pods.sort_by_key(kube_lookout::Object::key);
        pods.iter().map(|pod| Ok(pod.view::<Header>()?.metadata)).collect()
    })
}

pub(super) fn pick(figures: &Figures, metrics: &[&'static str]) -> Vec<(&'static str, f64)> {
    metrics.iter().filter_map(|&metric| Some((metric, *figures.get(metric)?))).collect()
}
