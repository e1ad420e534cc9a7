//! Binds pods to nodes. One task owns the [`Model`], so each decision counts all the earlier ones.

mod fit;
mod model;
mod resources;

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Context as _;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_lookout::context::{Error, Patch, Target};
use kube_lookout::manager::RunsOn;
use kube_lookout::{Backoff, Context, Event, Informer, Manager, ObjectKey};
use serde_json::json;
use tokio::time::sleep;

use self::fit::Offer;
use self::model::{Decision, Model};
use crate::config::Settings;
use crate::registry::{Registration, may};
use crate::setting::{self, Key};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "scheduler",
    group: "workloads",
    on_by_default: false,
    summary: "Binds pods to nodes that have room for them",
    needs_every_namespace: true,
    permissions: &[
        may(&["list", "watch"], "", "nodes"),
        may(&["get", "list", "watch"], "", "pods"),
        may(&["create"], "", "pods/binding"),
        may(&["patch"], "", "pods/status"),
    ],
    settings: &[&[WRITES.setting, FIRST_RETRY.setting, LONGEST_RETRY.setting]],
    definitions: Vec::new,
    add_to,
};

const WRITES: Key<NonZeroUsize> = Key::new("concurrentWrites", "16", "How many pods are bound or marked at once");
const FIRST_RETRY: Key<Duration> = setting::FIRST_RETRY.with_default("1s");
const LONGEST_RETRY: Key<Duration> = setting::LONGEST_RETRY.with_default("10s");

struct Pace {
    most_writes: usize,
    backoff: Backoff,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let (nodes, pods) = manager.informer().zip(manager.informer()).context("nodes and pods must be cached")?;
    let backoff = Backoff::new(settings.get(&FIRST_RETRY)?, settings.get(&LONGEST_RETRY)?);
    let pace = Pace { most_writes: settings.get(&WRITES)?.get(), backoff };
    let contexts = manager.contexts(REGISTRATION.name, RunsOn::Leader);
    manager.add_task(REGISTRATION.name, RunsOn::Leader, |stop| run(nodes, pods, pace, contexts, stop));
    Ok(())
}

async fn run(
    nodes: Informer<Node>,
    pods: Informer<Pod>,
    pace: Pace,
    contexts: impl Fn() -> Context<()>,
    mut stop: BoxFuture<'static, ()>,
) -> Result<(), Infallible> {
    let (mut node_events, mut pod_events) = (nodes.subscribe(), pods.subscribe());
    let (mut writes, mut backoffs) = (FuturesUnordered::new(), FuturesUnordered::new());
    let mut model = Model::default();
    loop {
        // No decision is made while there is news that could change it.
        while node_events.lag().events + pod_events.lag().events == 0
            && writes.len() < pace.most_writes
            && let Some(decision) = model.decide()
        {
            writes.push(carry_out(decision, contexts()));
        }
        tokio::select! {
            () = &mut stop => break,
            event = node_events.next() => match event {
                Some(event) => observe_node(&mut model, &event),
                None => break,
            },
            event = pod_events.next() => match event {
                Some(event) => observe_pod(&mut model, &event),
                None => break,
            },
            Some(outcome) = writes.next() => {
                if let Err(uid) = outcome && let Some(failures) = model.write_failed(&uid) {
                    backoffs.push(sleep(pace.backoff.delay(failures)).map(|()| uid));
                }
            }
            Some(uid) = backoffs.next() => model.retry(&uid),
        }
    }
    writes.count().await;
    Ok(())
}

fn observe_node(model: &mut Model, event: &Event<Node>) {
    let Some(node) = event.objects().last() else { return };
    let offer = match event {
        Event::Deleted { .. } => None,
        _ => node.view().inspect_err(|error| tracing::error!("{error}; no pod will be put on it")).ok(),
    };
    model.set_node(node.name(), offer.map(Offer::new));
}

fn observe_pod(model: &mut Model, event: &Event<Pod>) {
    match event {
        Event::Deleted { object, .. } => model.remove_pod(object.uid()),
        Event::Added(pod) | Event::Updated { new: pod, .. } => match pod.view() {
            Ok(view) => model.set_pod(pod.key(), pod.uid(), view),
            Err(error) => tracing::error!("{error}; the scheduler keeps its last readable state"),
        },
        _ => {}
    }
}

/// Gives the pod's UID if it must be tried again.
async fn carry_out(Decision { key, uid, node }: Decision, cx: Context<()>) -> Result<(), String> {
    let written = match &node {
        Ok(node) => {
            let metadata = json!({"name": key.name(), "uid": uid});
            let binding =
                json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": node}});
            match cx.create_subresource(Target::<Pod>::named(key.namespace(), key.name()), "binding", binding).await {
                // It has gone, or is bound already.
                Err(error) if error.is_outdated() => Ok(()),
                bound => bound.map(drop),
            }
        }
        Err(why) => mark_unschedulable(&key, &uid, why, &cx).await,
    };
    written.map_err(|error| {
        if !error.is_outdated() {
            tracing::warn!(controller = "scheduler", object = %key, "{error}; retrying");
        }
        uid
    })
}

async fn mark_unschedulable(key: &ObjectKey, uid: &str, why: &str, cx: &Context<()>) -> Result<(), Error> {
    let Some(pod) = cx.get::<Pod>(key).await?.filter(|pod| pod.metadata.uid.as_deref() == Some(uid)) else {
        return Ok(());
    };
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let old = conditions.find(|condition| condition.type_ == "PodScheduled");
    let new = PodCondition {
        type_: "PodScheduled".into(),
        status: "False".into(),
        reason: Some("Unschedulable".into()),
        message: Some(why.into()),
        last_transition_time: old
            .and_then(|old| old.last_transition_time.clone())
            .or_else(|| Some(Time(Timestamp::now()))),
        ..PodCondition::default()
    };
    if old == Some(&new) || pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) {
        return Ok(());
    }
    // This carries the version, without which it could land after a binding and contradict it.
    cx.patch(&pod, Patch::Strategic(json!({"status": {"conditions": [new]}}))).subresource("status").await.map(drop)
}
