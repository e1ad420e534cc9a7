//! Plays the kubelet's part. [`node`] and [`pod`] decide; this module reads and writes.

mod addresses;
mod guests;
mod heartbeat;
mod node;
mod pod;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{HostIP, Node, Pod, PodIP};
use kube::api::{ListParams, PatchParams};
use kube::{Api, Client, ResourceExt};
use kube_lookout::context::Patch;
use kube_lookout::informer::Index;
use kube_lookout::manager::Caching;
use kube_lookout::{Action, Context, Controller, Event, Informer, Informers, Manager, Scope, clock};
use serde::Deserialize;
use serde_json::json;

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
/// | `lookout/run-for` | How long they run, such as `30s` or `forever` | `forever` if `restartPolicy` is `Always` or it is a virtual machine's, else `1s` |
/// | `lookout/exit-code` | How they exit; `restartPolicy` then applies | `0` |
/// | `lookout/ready` | Whether they are ready | `true` |
///
/// A Node with the annotation `lookout/failed=true` has lost its kubelet: it reports nothing, and its pods neither start nor
/// end. It returns when the annotation is removed.
///
/// Nodes get addresses in 198.18.0.0/16 and pods in 198.19.0.0/16, where nothing listens.
#[derive(Clone)]
pub struct SimulatedNodes {
    kubelet: Arc<Kubelet>,
    boots_guests: bool,
    has_heartbeats: bool,
}

struct Kubelet {
    client: Client,
    informers: Informers,
    nodes: Informer<Node>,
    nodes_by_address: Index<Node, String>,
    pods_by_address: Index<Pod, String>,
    node_addresses: Addresses,
    pod_addresses: Addresses,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Placement {
    status: PlacementStatus,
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
        let kubelet = Arc::new(Kubelet {
            nodes_by_address: nodes.index(|node: Node| node::address(&node).map(String::from)),
            pods_by_address: pods.index(|pod: Placement| pod.status.pod_ip),
            node_addresses: Addresses::for_nodes(),
            pod_addresses: Addresses::for_pods(),
            client,
            informers: informers.clone(),
            nodes,
        });
        Self { kubelet, boots_guests: false, has_heartbeats: false }
    }

    /// Also acts as KubeVirt's node agent, once its CRDs are installed. An instance that is `Scheduled` on a simulated Node
    /// becomes `Running`, or `Failed` if it has the annotation `lookout/boots=false`.
    #[must_use]
    pub fn booting_guests(self) -> Self {
        Self { boots_guests: true, ..self }
    }

    /// Also renews each Node's Lease every 10 s, which a node lifecycle controller needs to see.
    #[must_use]
    pub fn with_heartbeats(self) -> Self {
        Self { has_heartbeats: true, ..self }
    }

    /// Creates simulated Nodes, unless they exist, and waits until they can take pods. A clone must be
    /// [running](Self::run) for that.
    pub async fn add(&self, names: impl IntoIterator<Item = impl Into<String>>) -> crate::Result<()> {
        let mut unready: BTreeSet<String> = names.into_iter().map(Into::into).collect();
        let (api, params) = (Api::<Node>::all(self.kubelet.client.clone()), PatchParams::apply(FIELD_MANAGER).force());
        // A webhook that is down would refuse even an apply that changes nothing.
        let simulated = ListParams::default().labels(&format!("{}=true", node::SIMULATED_LABEL));
        let existing = api.list_metadata(&simulated).await.step("list the nodes")?;
        let existing = BTreeSet::from_iter(existing.iter().map(ResourceExt::name_any));
        for name in unready.difference(&existing) {
            let applied = api.patch(name, &params, &kube::api::Patch::Apply(node::manifest(name))).await;
            applied.step(format_args!("create the node {name:?}"))?;
        }
        let mut events = self.kubelet.nodes.subscribe();
        while !unready.is_empty() {
            let event = events.next().await.ok_or_else(|| crate::Error("the informers were stopped".into()))?;
            if let Event::Added(object) | Event::Updated { new: object, .. } = event
                && object.decode().is_ok_and(|node| node::has_settled(&node))
            {
                unready.remove(object.name());
            }
        }
        Ok(())
    }

    /// Serves the Nodes and their pods until `stop` completes.
    pub async fn run(self, stop: impl Future<Output = ()>) -> crate::Result<()> {
        let builder = Manager::builder(FIELD_MANAGER)
            .client(self.kubelet.client.clone())
            .informers(self.kubelet.informers.clone());
        let builder = builder.cache::<guests::VirtualMachineInstance>(Caching::default().optional());
        let manager = builder.build().await.step("simulate nodes")?;
        manager.add(
            Controller::with_state("simulated-node", self.kubelet.clone(), serve_node).field_manager(FIELD_MANAGER),
        );
        let pods = Controller::with_state("simulated-pod", self.kubelet, serve_pod).including_deleting();
        manager.add(pods.field_manager(FIELD_MANAGER));
        if self.has_heartbeats {
            manager.add(Controller::new("simulated-heartbeat", heartbeat::renew).only_if(|old, new| {
                old.decode()
                    .ok()
                    .zip(new.decode().ok())
                    .is_none_or(|(old, new)| node::is_running(&old) != node::is_running(&new))
            }));
        }
        if self.boots_guests {
            manager.add(Controller::new("simulated-guest", guests::boot).field_manager(FIELD_MANAGER));
        }
        manager.run_until(stop).await.step("simulate nodes")
    }
}

async fn serve_node(node: Arc<Node>, cx: Context<Node, Arc<Kubelet>>) -> Outcome {
    if !node::is_running(&node) {
        return Ok(Action::done());
    }
    if !node::is_ready(&node) || node::address(&node).is_none() {
        let Kubelet { nodes_by_address, node_addresses, .. } = &**cx.state();
        let is_used = |address: &str| nodes_by_address.get(address).is_ok_and(|users| !users.is_empty());
        let address =
            node::address(&node).map_or_else(|| node_addresses.take(is_used), |address| Ok(address.into()))?;
        let status = node::ready_status(&node, &address, now()?);
        cx.patch(&node, Patch::Strategic(json!({"status": status}))).subresource("status").await?;
    } else if let Some(spec) = node::untainted_spec(&node) {
        cx.patch(&node, Patch::Strategic(json!({"spec": spec}))).if_unchanged().await?;
    }
    Ok(Action::done())
}

async fn serve_pod(pod: Arc<Pod>, cx: Context<Pod, Arc<Kubelet>>) -> Outcome {
    let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) else { return Ok(Action::done()) };
    let node = cx.get::<Node>(node).await?.filter(|node| node::is_running(node));
    let Some(host) = node.and_then(|node| node::address(&node).map(String::from)) else { return Ok(Action::done()) };
    if pod::is_finished(&pod) {
        // A delete that was cut short can leave a pod with neither a grace period nor a finalizer.
        if pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0 || pod.finalizers().is_empty())
        {
            cx.delete(&pod).grace_period(Duration::ZERO).await?;
        }
        return Ok(Action::done());
    }

    let pod::Report { mut status, changes_in } = pod::report(&pod, now()?)?;
    if status.pod_ip.is_none() {
        let Kubelet { pods_by_address, pod_addresses, .. } = &**cx.state();
        let is_used = |address: &str| pods_by_address.get(address).is_ok_and(|users| !users.is_empty());
        let on_host_network = pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true));
        let ip = if on_host_network { host.clone() } else { pod_addresses.take(is_used)? };
        (status.pod_ip, status.pod_ips) = (Some(ip.clone()), Some(vec![PodIP { ip }]));
        (status.host_ip, status.host_ips) = (Some(host.clone()), Some(vec![HostIP { ip: host }]));
    }
    if pod.status.as_ref() != Some(&status) {
        cx.patch(&pod, Patch::Strategic(json!({"status": status}))).subresource("status").await?;
    }
    // The clock is read in whole seconds, so an earlier pass would find nothing to do.
    Ok(changes_in.map_or(Action::done(), |delay| Action::requeue_after(delay.max(Duration::from_secs(1)))))
}

fn now() -> Result<Timestamp, jiff::Error> {
    Timestamp::from_second(clock::now().as_second())
}
