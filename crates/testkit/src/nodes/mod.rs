//! Plays the kubelet's part. [`node`] and [`pod`] decide; this module reads and writes.

mod addresses;
mod node;
mod pod;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{HostIP, Node, Pod, PodIP};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use kube_lookout::informer::Index;
use kube_lookout::{Action, Controller, Event, Informer, Informers, Object, Scope};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::addresses::Addresses;
use crate::error::Step;

const FIELD_MANAGER: &str = "lookout-simulated-node";

type Outcome = Result<Action, Box<dyn std::error::Error + Send + Sync>>;

/// Acts as the kubelet of every Node that has the label `lookout/simulated=true`. No container really runs.
///
/// Such a Node becomes Ready and loses its `not-ready` taint. A pod that is bound to one gets an address and becomes
/// ready at once. When the pod is deleted, it ends and is removed. Annotations on a pod direct its containers:
///
/// | Annotation | Meaning | Default |
/// |---|---|---|
/// | `lookout/run-for` | How long they run, such as `30s` or `forever` | `forever` if `restartPolicy` is `Always`, else `1s` |
/// | `lookout/exit-code` | How they exit; `restartPolicy` then applies | `0` |
/// | `lookout/ready` | Whether they are ready | `true` |
///
/// Nodes get addresses in 198.18.0.0/16 and pods in 198.19.0.0/16, where nothing listens.
#[derive(Clone)]
pub struct SimulatedNodes(Arc<Kubelet>);

struct Kubelet {
    client: Client,
    nodes: Informer<Node>,
    pods: Informer<Pod>,
    nodes_by_address: Index<Node, String>,
    pods_by_address: Index<Pod, String>,
    pods_by_node: Index<Pod, String>,
    node_addresses: Addresses,
    pod_addresses: Addresses,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Placement {
    spec: PlacementSpec,
    status: PlacementStatus,
}

#[derive(Deserialize, Default)]
struct PlacementSpec {
    #[serde(rename = "nodeName")]
    node_name: Option<String>,
}

#[derive(Deserialize, Default)]
struct PlacementStatus {
    #[serde(rename = "podIP")]
    pod_ip: Option<String>,
}

impl SimulatedNodes {
    /// Reads through `informers`, and writes through `client`.
    pub fn new(client: Client, informers: &Informers) -> Self {
        let nodes = informers.get::<Node>(Scope::all_namespaces());
        let pods = informers.get::<Pod>(Scope::all_namespaces());
        Self(Arc::new(Kubelet {
            nodes_by_address: nodes.index(|node: Node| node::address(&node).map(String::from)),
            pods_by_address: pods.index(|pod: Placement| pod.status.pod_ip),
            pods_by_node: pods.index(|pod: Placement| pod.spec.node_name),
            node_addresses: Addresses::for_nodes(),
            pod_addresses: Addresses::for_pods(),
            client,
            nodes,
            pods,
        }))
    }

    /// Creates simulated Nodes, unless they exist, and waits until they can take pods. A clone must be
    /// [running](Self::run) for that.
    pub async fn add(&self, names: impl IntoIterator<Item = impl Into<String>>) -> crate::Result<()> {
        let mut unready: BTreeSet<String> = names.into_iter().map(Into::into).collect();
        let (api, params) = (Api::<Node>::all(self.0.client.clone()), PatchParams::apply(FIELD_MANAGER).force());
        for name in &unready {
            let applied = api.patch(name, &params, &Patch::Apply(node::manifest(name))).await;
            applied.step(format_args!("create the node {name:?}"))?;
        }
        let mut events = self.0.nodes.subscribe();
        while !unready.is_empty() {
            let event = events.next().await.ok_or_else(|| crate::Error("the informers were stopped".into()))?;
            if let Event::Added(object) | Event::Updated { new: object, .. } = event
                && object.decode().is_ok_and(|node| node::is_ready(&node) && node::untainted_spec(&node).is_none())
            {
                unready.remove(object.name());
            }
        }
        Ok(())
    }

    /// Serves the Nodes and their pods until `stop` completes.
    pub async fn run(self, stop: impl Future<Output = ()>) -> crate::Result<()> {
        let (this, stop) = (self.0, stop.shared());
        let [for_nodes, for_pods, for_trigger] = [(); 3].map(|()| this.clone());
        let nodes = Controller::new("simulated-node", &this.nodes, move |node| for_nodes.clone().serve_node(node));
        let pods = Controller::new("simulated-pod", &this.pods, move |pod| for_pods.clone().serve_pod(pod));
        let pods = pods.watches(&this.nodes, move |node| {
            for_trigger.pods_by_node.get(node.name()).unwrap_or_default().iter().map(Object::key).collect::<Vec<_>>()
        });
        futures::try_join!(nodes.run(stop.clone()), pods.run(stop)).map(drop).step("simulate nodes")
    }
}

impl Kubelet {
    async fn serve_node(self: Arc<Self>, node: Arc<Node>) -> Outcome {
        let api = Api::all(self.client.clone());
        if !is_simulated(&node) {
            return Ok(Action::done());
        }
        if !node::is_ready(&node) || node::address(&node).is_none() {
            let is_used = |address: &str| self.nodes_by_address.get(address).is_ok_and(|users| !users.is_empty());
            let address =
                node::address(&node).map_or_else(|| self.node_addresses.take(is_used), |address| Ok(address.into()))?;
            patch(&api, &*node, "status", node::ready_status(&node, &address, now()?)).await?;
        } else if let Some(spec) = node::untainted_spec(&node) {
            patch(&api, &*node, "spec", spec).await?;
        }
        Ok(Action::done())
    }

    async fn serve_pod(self: Arc<Self>, pod: Arc<Pod>) -> Outcome {
        let Some(host) = self.host_address(&pod)? else { return Ok(Action::done()) };
        let api = Api::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        if pod::is_finished(&pod) {
            if pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0) {
                let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
                let at_once = DeleteParams::default().grace_period(0).preconditions(same_pod);
                unless_outdated(api.delete(&pod.name_any(), &at_once).await)?;
            }
            return Ok(Action::done());
        }

        let pod::Report { mut status, changes_in } = pod::report(&pod, now()?)?;
        if status.pod_ip.is_none() {
            let is_used = |address: &str| self.pods_by_address.get(address).is_ok_and(|users| !users.is_empty());
            let on_host_network = pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true));
            let ip = if on_host_network { host.clone() } else { self.pod_addresses.take(is_used)? };
            (status.pod_ip, status.pod_ips) = (Some(ip.clone()), Some(vec![PodIP { ip }]));
            (status.host_ip, status.host_ips) = (Some(host.clone()), Some(vec![HostIP { ip: host }]));
        }
        if pod.status.as_ref() != Some(&status) {
            patch(&api, &*pod, "status", json!(status)).await?;
        }
        // The clock is read in whole seconds, so an earlier pass would find nothing to do.
        Ok(changes_in.map_or(Action::done(), |delay| Action::requeue_after(delay.max(Duration::from_secs(1)))))
    }

    /// The address of the pod's Node, if that is simulated and has one.
    fn host_address(&self, pod: &Pod) -> Result<Option<String>, Box<dyn std::error::Error + Send + Sync>> {
        let Some(name) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) else { return Ok(None) };
        let node = self.nodes.get("", name)?.map(|node| node.decode()).transpose()?;
        Ok(node.filter(|node| is_simulated(node)).and_then(|node| node::address(&node).map(String::from)))
    }
}

fn is_simulated(node: &Node) -> bool {
    node.labels().get(node::SIMULATED_LABEL).is_some_and(|value| value == "true")
}

fn now() -> Result<Timestamp, jiff::Error> {
    Timestamp::from_second(Timestamp::now().as_second())
}

/// Patches `spec` or `status`, unless the object has changed since it was read.
async fn patch<T: kube::Resource + Clone + DeserializeOwned + Debug>(
    api: &Api<T>,
    read: &T,
    part: &str,
    value: Value,
) -> kube::Result<()> {
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    let patch = Patch::Strategic(json!({"metadata": {"resourceVersion": read.resource_version()}, part: value}));
    let name = read.name_any();
    unless_outdated(match part {
        "status" => api.patch_status(&name, &params, &patch).await,
        _ => api.patch(&name, &params, &patch).await,
    })
}

/// A write from an outdated state needs no retry: the newer state is on its way, and brings another pass.
fn unless_outdated<T>(written: kube::Result<T>) -> kube::Result<()> {
    match written {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        _ => written.map(drop),
    }
}
