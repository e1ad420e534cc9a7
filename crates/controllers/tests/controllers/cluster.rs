//! One cluster for all the tests, with every controller running. Each test has a namespace, and nodes, of its own.

use std::future::pending;
use std::sync::LazyLock;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use kube_lookout::source::{Request, Response, Source, SourceError};
use kube_lookout::{Informers, Manager};
use kube_lookout_controllers::{Config, Selection};
use kube_lookout_testkit::{ControlPlane, Kubectl, SimulatedNodes, eventually};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

/// The controllers hear of every pod this late, so one that trusts its cache overshoots.
const POD_LAG: Duration = Duration::from_millis(300);

pub(crate) static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| std::thread::spawn(Cluster::start).join().unwrap());

pub(crate) struct Cluster {
    pub(crate) plane: ControlPlane,
    nodes: SimulatedNodes,
    runtime: Runtime,
}

impl Cluster {
    fn start() -> Self {
        let plane = ControlPlane::builder().service_account_admission(true).start().unwrap();
        let runtime = Runtime::new().unwrap();
        let client = runtime.block_on(plane.client()).unwrap();
        let nodes = SimulatedNodes::new(client.clone(), &Informers::new(client.clone()));
        runtime.spawn(nodes.clone().run(pending()));
        runtime.spawn(async move {
            let builder = Manager::builder("test").client(client.clone()).informers(Informers::new(Lagging(client)));
            let manager = builder.build().await.unwrap();
            "*,scheduler".parse::<Selection>().unwrap().add_to(&manager, &Config::default()).unwrap();
            manager.run_until(pending()).await.unwrap();
        });
        Self { plane, nodes, runtime }
    }

    /// A new namespace that can take pods.
    pub(crate) async fn namespace(&self) -> Namespace {
        let kubectl = self.plane.kubectl().in_new_namespace().unwrap();
        eventually(true, async || kubectl.run(["get", "serviceaccount", "default"]).is_ok()).await;
        Namespace { kubectl }
    }
}

pub(crate) struct Namespace {
    pub(crate) kubectl: Kubectl,
}

impl Namespace {
    /// Runs kubectl with the words of a line.
    pub(crate) fn run(&self, line: &str) -> String {
        self.kubectl.run(line.split(' ')).unwrap()
    }

    pub(crate) fn apply(&self, manifest: &Value) {
        self.kubectl.apply(manifest.to_string()).unwrap();
    }

    /// Adds a node of 32 CPUs that only this namespace's pods select, and gives its name.
    pub(crate) async fn add_node(&self, suffix: &str) -> String {
        let name = format!("{}-{suffix}", self.kubectl.namespace());
        let adding = [name.clone()];
        CLUSTER.runtime.spawn(CLUSTER.nodes.add(adding)).await.unwrap().unwrap();
        self.run(&format!("label node {name} owner={}", self.kubectl.namespace()));
        name
    }

    pub(crate) fn pod_spec(&self, cpus: u32) -> Value {
        let container = json!({"name": "app", "image": "none", "resources": {"requests": {"cpu": cpus}}});
        json!({"nodeSelector": {"owner": self.kubectl.namespace()}, "containers": [container]})
    }
}

struct Lagging(kube::Client);

impl Source for Lagging {
    fn open(&self, request: Request) -> BoxFuture<'_, Result<Response, SourceError>> {
        let lag = if request.resource.api().kind == "Pod" { POD_LAG } else { Duration::ZERO };
        Box::pin(async move {
            let response = self.0.open(request).await?;
            let encoding = response.encoding();
            let delayed = response.map(move |chunk| async move {
                tokio::time::sleep(lag).await;
                chunk
            });
            Ok(Response::new(encoding, delayed.buffered(10_000)))
        })
    }
}
