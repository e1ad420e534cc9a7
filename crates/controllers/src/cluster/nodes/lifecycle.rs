//! Marks a node whose kubelet has stopped reporting, and keeps each node's taints in line with its conditions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube_lookout::context::{Error, Patch};
use kube_lookout::controller::{Retry, Trigger};
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, Manager, Object, Query};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::ByNode;
use super::health::{Heartbeats, Zones};
use super::taints::{self, readiness};
use crate::config::Settings;
use crate::lenient;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "nodelifecycle",
    group: "cluster",
    summary: "Notices nodes that have stopped reporting, and taints nodes by their conditions",
    upstream: &["node-lifecycle-controller"],
    needs_every_namespace: true,
    permissions: &[
        may(&["get", "list", "watch", "patch"], "", "nodes"),
        may(&["patch"], "", "nodes/status"),
        may(&["get", "list", "watch"], "coordination.k8s.io", "leases"),
        may(&["get", "list", "watch"], "", "pods"),
        may(&["patch"], "", "pods/status"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[&[PERIOD.setting, GRACE.setting], OF_A_QUEUE],
    ..Registration::of(add_to)
};

const PERIOD: Key<Duration> = Key::new("period", "5s", "How often the heartbeats of all nodes are looked at");
const GRACE: Key<Duration> =
    Key::new("gracePeriod", "50s", "How long a node may be silent before it counts as unreachable");
const LEASES: &str = "kube-node-lease";
const NOT_COUNTED: &str = "node.kubernetes.io/exclude-disruption";

struct Monitor {
    period: Duration,
    grace: Duration,
    heartbeats: Mutex<Heartbeats>,
    /// By zone.
    last_evictions: Mutex<BTreeMap<String, Instant>>,
}

type Context = kube_lookout::Context<(), Monitor>;
/// By the name of a node whose kubelet says that it is not ready: the UIDs of the pods that have been dealt with. That
/// kubelet may report one of them as ready again, and is then left to have its way.
type SeenPods = Mutex<BTreeMap<String, BTreeSet<String>>>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let period = settings.get(&PERIOD)?;
    let state = Monitor {
        period,
        grace: settings.get(&GRACE)?,
        heartbeats: Mutex::default(),
        last_evictions: Mutex::default(),
    };
    let monitor = Controller::keyed("node-monitor", state, |_, cx: Context| monitor(cx.untracked()));
    let monitor = monitor.trigger(Trigger::stream(stream::iter(["all nodes"]))).reads::<Node>().reads::<Lease>();
    manager.add(monitor.dropping_unknown_fields().on_error(move |_, _| Retry::After(period)));
    let controller = Controller::with_state(REGISTRATION.name, SeenPods::default(), reconcile);
    let controller = controller.on_gone(async |node, cx| {
        cx.state().lock().remove(node.name());
        Ok(())
    });
    manager.add(settings.tune(controller.reads::<Pod>())?);
    Ok(())
}

/// Does at once what needs no view of the other nodes.
async fn reconcile(node: Arc<Node>, cx: kube_lookout::Context<Node, SeenPods>) -> Result<Action, Error> {
    set_taints(&node, taints::is_evicting(&node), &cx).await?;
    let name = node.name_any();
    let seen = cx.state().lock().remove(&name).filter(|_| readiness(&node) == Some("False")).unwrap_or_default();
    if readiness(&node).is_none_or(|status| status == "True") {
        return Ok(Action::done());
    }
    // Services must stop sending traffic to these pods, and their kubelet cannot say so.
    let mut is_confirmed = false;
    let pods = cx.lookup::<ByNode>(name.clone()).await?;
    for object in pods.iter().filter(|pod| !seen.contains(pod.uid())) {
        let status = lenient::decode::<Pod>(object)?.status.unwrap_or_default();
        if !status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True") {
            continue;
        }
        // The node may be back, and this the kubelet's own report.
        if !std::mem::replace(&mut is_confirmed, true) {
            let live = cx.fetch(&node).await?.map(|live| lenient::decode::<Node>(&live)).transpose()?;
            if live.is_none_or(|live| readiness(&live) == Some("True")) {
                return Ok(Action::done());
            }
        }
        let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": Time(cx.now())});
        cx.patch(object, Patch::Strategic(json!({"status": {"conditions": [unready]}}))).subresource("status").await?;
        cx.recorder().record(object, Event::warning("NodeNotReady", "its node is not ready"));
    }
    cx.state().lock().insert(name, pods.iter().map(|pod| pod.uid().into()).collect());
    Ok(Action::done())
}

async fn monitor(cx: Context) -> Result<Action, Error> {
    let mut outcome = Ok(());
    let mut nodes = Vec::new();
    let mut zones = Zones::default();
    for object in cx.list::<Node>(&Query::all()).await? {
        let mut node: Node = lenient::decode(&object)?;
        match mark_if_silent(&object, &node, &cx).await {
            Ok(Some(marked)) => node = Arc::unwrap_or_clone(marked),
            Ok(None) => {}
            Err(error) => outcome = Err(error),
        }
        if !node.labels().contains_key(NOT_COUNTED) {
            zones.add(&zone(&node), readiness(&node) == Some("True"));
        }
        nodes.push(node);
    }
    let uids = BTreeSet::from_iter(nodes.iter().filter_map(|node| node.metadata.uid.as_deref()));
    cx.state().heartbeats.lock().retain(|uid| uids.contains(uid));
    for node in nodes.iter().filter(|node| readiness(node).is_some_and(|status| status != "True")) {
        let evicts = match taints::is_evicting(node) {
            true => !zones.are_all_down(),
            false => cx.stale_cache().is_none() && cx.state().may_evict(&zone(node), &zones),
        };
        outcome = outcome.and(set_taints(node, evicts, &cx).await);
    }
    outcome.map(|()| Action::requeue_after(cx.state().period))
}

/// Gives the node if it has been marked.
async fn mark_if_silent(object: &Object<Node>, node: &Node, cx: &Context) -> Result<Option<Arc<Node>>, Error> {
    let conditions = taints::unknown_conditions(node, cx.now());
    let reported = taints::condition(node, "Ready").and_then(|ready| ready.last_heartbeat_time.as_ref());
    let heartbeat = async |reader: &Context| {
        let lease = reader.get::<Lease>((LEASES, object.name())).await?;
        Ok::<_, Error>(json!([reported, lease.and_then(|lease| lease.spec.as_ref()?.renew_time.clone())]).to_string())
    };
    let seen = heartbeat(cx).await?;
    let silence = cx.state().heartbeats.lock().silence(object.uid(), &seen, Instant::now());
    // The cache of Leases may be what has stopped. The write's precondition covers that of Nodes.
    if conditions.is_empty() || silence <= cx.state().grace || heartbeat(&cx.live()).await? != seen {
        return Ok(None);
    }
    let marked =
        cx.patch(object, Patch::Strategic(json!({"status": {"conditions": conditions}}))).subresource("status").await?;
    cx.recorder()
        .record(object, Event::normal("NodeNotReady", format!("it has not reported for {} s", silence.as_secs())));
    Ok(Some(marked))
}

async fn set_taints<T, S>(node: &Node, evicts: bool, cx: &kube_lookout::Context<T, S>) -> Result<(), Error> {
    let wanted = taints::wanted(node, evicts, cx.now());
    if wanted != taints::of(node) {
        cx.patch(node, Patch::Merge(json!({"spec": {"taints": wanted}}))).if_unchanged().await?;
    }
    Ok(())
}

impl Monitor {
    /// If it may, this counts as the zone's latest eviction.
    fn may_evict(&self, zone: &str, zones: &Zones) -> bool {
        let mut last = self.last_evictions.lock();
        let is_due = |interval| last.get(zone).is_none_or(|time| time.elapsed() >= interval);
        let may_evict = zones.eviction_interval(zone).is_some_and(is_due);
        last.extend(may_evict.then(|| (zone.into(), Instant::now())));
        may_evict
    }
}

fn zone(node: &Node) -> String {
    let label = |name: &str| {
        let keys =
            ["failure-domain.beta.kubernetes.io", "topology.kubernetes.io"].map(|prefix| format!("{prefix}/{name}"));
        keys.iter().find_map(|key| node.labels().get(key)).map_or("", String::as_str)
    };
    format!("{}/{}", label("region"), label("zone"))
}
