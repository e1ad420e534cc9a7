//! Deletes the pods that no kubelet will: the oldest finished ones, and those without a working node.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Error, Patch};
use kube_lookout::controller::{Retry, Trigger};
use kube_lookout::{Action, Controller, Manager, Object, Query, clock};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::member::{Condition, Moment, Phase};
use crate::config::Settings;
use crate::deletion::is_half_deleted;
use crate::registry::{Registration, may};
use crate::setting::Key;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "pod-gc",
    group: "workloads",
    on_by_default: true,
    summary: "Deletes surplus finished pods, and pods whose node has gone",
    upstream: &["pod-garbage-collector-controller"],
    permissions: &[
        may(&["get", "list", "watch", "delete"], "", "pods"),
        may(&["patch"], "", "pods/status"),
        may(&["get", "list", "watch"], "", "nodes"),
    ],
    settings: &[&[THRESHOLD.setting, PERIOD.setting, QUARANTINE.setting]],
    ..Registration::of(add_to)
};

const THRESHOLD: Key<i64> = Key::new("terminatedPodThreshold", "12500", "How many finished pods are kept; 0 keeps all");
const PERIOD: Key<Duration> = Key::new("period", "20s", "How often the pods are looked over");
const QUARANTINE: Key<Duration> =
    Key::new("quarantine", "40s", "How long a node must be missing before its pods are deleted");
const DELETIONS_AT_ONCE: usize = 16;

struct State {
    threshold: Option<usize>,
    period: Duration,
    quarantine: Duration,
    missing_since: Mutex<BTreeMap<String, Instant>>,
}

type Context = kube_lookout::Context<(), State>;

/// Of a pod or a node.
#[derive(Deserialize, Default, PartialEq)]
#[serde(default)]
struct View {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize, Default, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    creation_timestamp: Moment,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Deserialize, Default, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    taints: Vec<Taint>,
}

#[derive(Deserialize, PartialEq)]
struct Taint {
    key: String,
}

#[derive(Deserialize, Default, PartialEq)]
#[serde(default)]
struct Status {
    phase: Phase,
    reason: String,
    conditions: Vec<Condition>,
}

struct Doomed {
    pod: Object<Pod>,
    has_finished: bool,
    has_lost_its_node: bool,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let threshold = settings.get(&THRESHOLD)?.try_into().ok().filter(|&most| most > 0);
    let (period, quarantine) = (settings.get(&PERIOD)?, settings.get(&QUARANTINE)?);
    let state = State { threshold, period, quarantine, missing_since: Mutex::default() };
    let controller = Controller::keyed(REGISTRATION.name, state, |_, cx: Context| sweep(cx.untracked()));
    let controller = controller.trigger(Trigger::stream(stream::iter(["all pods"]))).reads::<Pod>().reads::<Node>();
    manager.add(controller.dropping_unknown_fields().on_error(move |_, _| Retry::After(period)));
    Ok(())
}

async fn sweep(cx: Context) -> Result<Action, Error> {
    let nodes = cx.list_views::<Node, View>(&Query::all()).await?;
    let is_out_of_service = |node: &View| {
        let is_tainted = node.spec.taints.iter().any(|taint| taint.key == "node.kubernetes.io/out-of-service");
        is_tainted && !node.status.conditions.iter().any(|condition| condition.is("Ready", "True"))
    };
    let nodes: BTreeMap<_, _> = nodes.iter().map(|(key, node)| (key.name(), is_out_of_service(node))).collect();

    let (mut doomed, mut finished, mut stranded) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for pod in cx.list::<Pod>(&Query::all()).await? {
        let Ok(View { metadata, spec, status }) = pod.view() else { continue };
        let (is_deleting, has_finished) = (pod.is_deleting(), status.phase.is_terminal());
        if is_deleting && pod.view().is_ok_and(|it: PartialObjectMeta<Pod>| is_half_deleted(&it.metadata)) {
            doomed.push(Doomed { pod, has_finished: true, has_lost_its_node: false });
            continue;
        }
        // Only its finalizers keep it.
        if has_finished && metadata.deletion_grace_period_seconds == Some(0) {
            continue;
        }
        let candidate = |has_lost_its_node| Doomed { pod: pod.clone(), has_finished, has_lost_its_node };
        finished.extend(
            has_finished.then(|| ((status.reason != "Evicted", metadata.creation_timestamp.0), candidate(false))),
        );
        match spec.node_name.map(|name| (nodes.get(&*name), name)) {
            Some((None, name)) => stranded.entry(name).or_default().push(candidate(true)),
            Some((Some(true), _)) | None if is_deleting => doomed.push(candidate(false)),
            _ => {}
        }
    }
    finished.sort_by(|(one, a), (other, b)| (one, a.pod.name()).cmp(&(other, b.pod.name())));
    let surplus = cx.state().threshold.map_or(0, |most| finished.len().saturating_sub(most));
    doomed.extend(finished.into_iter().take(surplus).map(|(_, pod)| pod));
    for node in past_quarantine(stranded.keys(), cx.state()) {
        if cx.live().view::<Node, View>(&node).await?.is_none() {
            doomed.extend(stranded.remove(&node).into_iter().flatten());
        }
    }

    let deletions = Vec::from_iter(doomed.iter().map(|pod| delete(pod, &cx)));
    let outcomes: Vec<_> = stream::iter(deletions).buffer_unordered(DELETIONS_AT_ONCE).collect().await;
    outcomes.into_iter().collect::<Result<(), _>>().map(|()| Action::requeue_after(cx.state().period))
}

fn past_quarantine<'a>(missing: impl Iterator<Item = &'a String>, state: &State) -> Vec<String> {
    let mut since = state.missing_since.lock();
    *since = missing.map(|node| (node.clone(), since.get(node).copied().unwrap_or_else(Instant::now))).collect();
    since.iter().filter(|(_, since)| since.elapsed() >= state.quarantine).map(|(node, _)| node.clone()).collect()
}

/// A Job may be waiting for the pod to end, so it is marked as failed first.
async fn delete(Doomed { pod, has_finished, has_lost_its_node }: &Doomed, cx: &Context) -> Result<(), Error> {
    if !has_finished {
        let mut status = json!({"phase": "Failed"});
        if *has_lost_its_node {
            let (reason, message) = ("DeletionByPodGC", "its node no longer exists");
            status["conditions"] = json!([{
                "type": "DisruptionTarget", "status": "True", "reason": reason, "message": message, "lastTransitionTime": Time(clock::now()),
            }]);
        }
        match cx.patch(pod, Patch::Strategic(json!({"status": status}))).subresource("status").await {
            Err(error) if error.is_outdated() => return Ok(()),
            marked => marked?,
        };
    }
    cx.delete(pod).grace_period(Duration::ZERO).await
}
