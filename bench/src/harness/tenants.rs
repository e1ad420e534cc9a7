//! What the tenant syncer needs for each pod and each cluster, and whether a frozen tenant slows another.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use base64::Engine;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{ListParams, Patch, PatchParams, WatchEvent};
use kube::{Api, Client, ResourceExt};
use kube_lookout::{Informer, Informers, Query, Scope};
use kube_lookout_controllers::Selection;
use kube_lookout_testkit::proxy::{Fault, FaultProxy};
use kube_lookout_testkit::{ControlPlane, SimulatedNodes};
use serde_json::{Value, json};

use super::Bench;
use super::cluster::Workload;
use super::process::LOOKOUT;
use super::running::{Running, changes, wait_until};
use crate::workload::{self, AT_ONCE};

pub(super) const SYNC: &str = "Sync a tenant's pods";
pub(super) const IDLE: &str = "Attach idle tenants";
pub(super) const FREEZE: &str = "Freeze one of three tenants";
const PODS: usize = 5000;
const NODES: usize = 50;
const TENANTS: usize = 100;
const SERVICES: usize = 100;
const SYNCED: &str = "transparency.tenancy.x-k8s.io/clusterIP";

struct Shared {
    syncer: Running,
    client: Client,
    plane: ControlPlane,
}

pub(super) fn sync(bench: &Bench<'_>) -> anyhow::Result<()> {
    let lines = Workload::Pods.lines(bench.options)?;
    let unplaced = |line: &String| {
        let mut pod: Value = line.parse().ok()?;
        pod["spec"].as_object_mut()?.remove("nodeName");
        pod["status"] = json!({});
        Some(pod)
    };
    let (count, _in_runtime) = (lines.len().min(PODS), bench.runtime.enter());
    bench.in_turn(SYNC, &[LOOKOUT], bench.options.rounds, |_| {
        let (shared, tenant) = (Shared::start(bench)?, ControlPlane::builder().start()?);
        shared.attach(&[&tenant.kubeconfig()])?;
        let (empty, client) = (shared.syncer.resident()?, bench.runtime.block_on(tenant.client())?);
        let [here, there] = [&shared.client, &client].map(|client| Informers::new(client.clone()));
        let nodes = SimulatedNodes::new(shared.client.clone(), &here);
        let kubelets = bench.runtime.spawn(nodes.clone().run(std::future::pending()));
        bench.runtime.block_on(nodes.add((0..NODES).map(|number| format!("node-{number}"))))?;
        let [copies, originals] = [&here, &there].map(|informers| informers.get::<Pod>(Scope::all_namespaces()));
        [&here, &there].into_iter().for_each(Informers::start);

        bench.runtime.block_on(workload::load(&client, lines[..count].iter().filter_map(unplaced)))?;
        wait_until("every pod has a copy", || Ok(copies.list(&Query::all()).is_ok_and(|all| all.len() == count)))?;
        bench.runtime.block_on(bind_all(&copies, &shared.client))?;
        let has_started = |pod: &kube_lookout::Object<Pod>| {
            pod.decode().is_ok_and(|it| it.status.as_ref().is_some_and(|status| status.start_time.is_some()))
        };
        wait_until("the tenant sees them run", || Ok(originals.list(&Query::all())?.iter().all(has_started)))?;
        shared.syncer.wait_for_rest()?;
        kubelets.abort();
        [&here, &there].into_iter().for_each(Informers::stop);
        Ok(vec![("bytes each", (shared.syncer.peak()? - empty) / count as f64), ("peak", shared.syncer.peak()?)])
    })
}

async fn bind_all(pods: &Informer<Pod>, client: &Client) -> anyhow::Result<()> {
    let bind = async |(number, pod): (usize, kube_lookout::Object<Pod>)| {
        let binding = json!({"metadata": {"name": pod.name()}, "target": {"name": format!("node-{}", number % NODES)}});
        let path = format!("/api/v1/namespaces/{}/pods/{}/binding", pod.namespace(), pod.name());
        workload::post(client, &path, &binding).await.map(drop)
    };
    stream::iter(pods.list(&Query::all())?).enumerate().map(bind).buffer_unordered(AT_ONCE).try_collect().await
}

/// They all share one server. The first is left out, as it also pays for the code that all use.
pub(super) fn idle(bench: &Bench<'_>) -> anyhow::Result<()> {
    let tenant = ControlPlane::builder().start()?;
    bench.in_turn(IDLE, &[LOOKOUT], bench.options.rounds, |_| {
        let (shared, kubeconfig) = (Shared::start(bench)?, tenant.kubeconfig());
        // With `default` synced, each would write its own address on the one Service `kubernetes`, for ever.
        let taken = |number| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": format!("tenant-{number}-default")}});
        shared.apply((0..TENANTS).map(taken).collect())?;
        let usage_with = |count| {
            shared.attach(&vec![kubeconfig.as_path(); count])?;
            anyhow::Ok([shared.syncer.resident()?, shared.syncer.sockets()? as f64])
        };
        let (one, all) = (usage_with(1)?, usage_with(TENANTS)?);
        let [memory, sockets] = [0, 1].map(|place| (all[place] - one[place]) / (TENANTS - 1) as f64);
        Ok(vec![("bytes each", memory), ("sockets each", sockets)])
    })
}

pub(super) fn freeze(bench: &Bench<'_>) -> anyhow::Result<()> {
    bench.in_turn(FREEZE, &[LOOKOUT], bench.options.rounds, |_| {
        let (shared, start) = (Shared::start(bench)?, || ControlPlane::builder().start());
        let tenants = [start()?, start()?, start()?];
        let proxy = bench.runtime.block_on(FaultProxy::start(&tenants[2]))?;
        shared.attach(&[&tenants[0].kubeconfig(), &tenants[1].kubeconfig(), proxy.kubeconfig()])?;
        bench.runtime.block_on(async {
            let of_the_others = async |prefix| {
                let all = [round_trips(&tenants[0], prefix).await?, round_trips(&tenants[1], prefix).await?];
                let mut all = all.concat();
                all.sort();
                anyhow::Ok(all[all.len() / 2].as_secs_f64())
            };
            round_trips(&tenants[2], "stuck").await?;
            of_the_others("warm").await?;
            let before = of_the_others("before").await?;

            proxy.inject(|_| Some(Fault::Freeze));
            proxy.freeze();
            // Each of these has to go up, so every worker that the frozen tenant can get then waits for it.
            let copies = Api::<Service>::namespaced(shared.client.clone(), "tenant-2-default");
            let news = Patch::Merge(json!({"metadata": {"annotations": {"transparency.tenancy.x-k8s.io/news": "1"}}}));
            for number in 0..SERVICES {
                copies.patch(&format!("stuck-{number}"), &PatchParams::default(), &news).await?;
            }
            let during = of_the_others("during").await?;
            let kept = copies.list_metadata(&ListParams::default()).await?.items.len();
            ensure!(kept == SERVICES + 1, "the frozen tenant has {kept} Services left");
            Ok(vec![("latency before", before), ("latency", during), ("more time", during / before)])
        })
    })
}

/// From the creation of each Service until the address of its copy has come up.
async fn round_trips(tenant: &ControlPlane, prefix: &str) -> anyhow::Result<Vec<Duration>> {
    let api = Api::<Service>::namespaced(tenant.client().await?, "default");
    let (mut events, mut times) = (changes(&api, "").await?, Vec::new());
    for name in (0..SERVICES).map(|number| format!("{prefix}-{number}")) {
        let service = serde_json::from_value(json!({"metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}}))?;
        let began = Instant::now();
        api.create(&Default::default(), &service).await?;
        let is_synced = |it: &Service| it.name_any() == name && it.annotations().contains_key(SYNCED);
        while !matches!(events.try_next().await?.context("the watch ended")?, WatchEvent::Modified(it) if is_synced(&it))
        {
        }
        times.push(began.elapsed());
    }
    Ok(times)
}

impl Shared {
    fn start(bench: &Bench<'_>) -> anyhow::Result<Self> {
        let plane = ControlPlane::builder().start()?;
        for definition in "tenant-syncer".parse::<Selection>()?.definitions() {
            plane.kubectl().apply(json!(definition).to_string())?;
        }
        plane.kubectl().run(["wait", "--for=condition=Established", "crd", "--all"])?;
        let syncer = Running::start(&LOOKOUT, bench, &plane, &plane.kubeconfig(), "tenant-syncer", &[])?;
        Ok(Self { syncer, client: bench.runtime.block_on(plane.client())?, plane })
    }

    fn apply(&self, items: Vec<Value>) -> anyhow::Result<()> {
        let list = Value::from_iter([("apiVersion", json!("v1")), ("kind", json!("List")), ("items", items.into())]);
        Ok(self.plane.kubectl().apply(list.to_string()).map(drop)?)
    }

    /// Returns once each is served, and the syncer rests.
    fn attach(&self, kubeconfigs: &[&Path]) -> anyhow::Result<()> {
        let describe = |(number, path)| {
            let (name, encoded) =
                (format!("tenant-{number}"), base64::prelude::BASE64_STANDARD.encode(fs::read(path)?));
            anyhow::Ok(json!({
                "apiVersion": "tenancy.x-k8s.io/v1alpha1",
                "kind": "VirtualCluster",
                "metadata": {"name": name, "annotations": {"tenancy.x-k8s.io/admin-kubeconfig": encoded}},
                "spec": {},
                "status": {"phase": "Running", "clusterNamespace": name},
            }))
        };
        self.apply(kubeconfigs.iter().enumerate().map(describe).collect::<anyhow::Result<_>>()?)?;
        let namespaces = || self.plane.kubectl().run(["get", "namespaces", "-o=name"]);
        wait_until("each is served", || Ok(namespaces()?.matches("-kube-system").count() == kubeconfigs.len()))?;
        self.syncer.wait_for_rest()
    }
}
