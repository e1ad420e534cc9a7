//! Binds pods to nodes. One task owns the [`Model`], so each decision counts all the earlier ones.

mod fit;
mod model;
mod resources;

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::Patch;
use kube::{Api, Client};
use kube_lookout::informer::SyncError;
use kube_lookout::{Backoff, Event, Informer, Scope, report};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::sleep;

use self::fit::Offer;
use self::model::{Decision, Model};
use crate::registry::Environment;
use crate::write::{is_outdated, patch_params, post_params, unless_outdated};

const SYNC_TIMEOUT: Duration = Duration::from_secs(120);
const MOST_WRITES_AT_ONCE: usize = 16;
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));

pub(crate) async fn run(Environment { client, informers, stop }: Environment) -> Result<(), SyncError> {
    let (nodes, pods) = (informers.get::<Node>(Scope::all_namespaces()), informers.get::<Pod>(Scope::all_namespaces()));
    let synced = futures::future::try_join(nodes.wait_for_sync(SYNC_TIMEOUT), pods.wait_for_sync(SYNC_TIMEOUT));
    stop.run_until_cancelled(synced).await.transpose()?;

    let (mut node_events, mut pod_events) = (nodes.subscribe(), pods.subscribe());
    let (mut writes, mut backoffs) = (FuturesUnordered::new(), FuturesUnordered::new());
    let mut model = Model::default();
    loop {
        // No decision is made while there is news that could change it.
        while node_events.lag().events + pod_events.lag().events == 0
            && writes.len() < MOST_WRITES_AT_ONCE
            && let Some(decision) = model.decide()
        {
            writes.push(carry_out(decision, &client, &pods));
        }
        tokio::select! {
            () = stop.cancelled() => break,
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
                    backoffs.push(async move {
                        sleep(BACKOFF.delay(failures)).await;
                        uid
                    });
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
async fn carry_out(Decision { key, uid, node }: Decision, client: &Client, pods: &Informer<Pod>) -> Result<(), String> {
    let api = Api::<Pod>::namespaced(client.clone(), key.namespace());
    let write = async {
        match &node {
            Ok(node) => {
                let metadata = json!({"name": key.name(), "uid": uid});
                let binding =
                    json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": node}});
                unless_outdated(
                    api.create_subresource::<_, IgnoredAny>("binding", key.name(), &post_params(), &binding).await,
                )?;
            }
            Err(why) => {
                if let Some(pod) = pods.get(key.namespace(), key.name())?.filter(|pod| pod.uid() == uid) {
                    mark_unschedulable(&api, &*pod.decode()?, why).await?;
                }
            }
        }
        anyhow::Ok(())
    };
    write.await.map_err(|error| {
        // A conflict means only that the pod changed meanwhile.
        if !error.downcast_ref().is_some_and(is_outdated) {
            tracing::warn!(controller = "scheduler", object = %key, "{}; retrying", report(&*error));
        }
        uid.clone()
    })
}

async fn mark_unschedulable(api: &Api<Pod>, pod: &Pod, why: &str) -> kube::Result<()> {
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
    // Without the version, this could land after a binding and contradict it.
    let patch =
        json!({"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": {"conditions": [new]}});
    let name = pod.metadata.name.as_deref().unwrap_or_default();
    api.patch_status(name, &patch_params(), &Patch::Strategic(patch)).await.map(drop)
}
