//! Binds pods to nodes. One task owns the [`Model`], so each decision counts all the earlier ones.

mod choice;
mod fit;
mod model;
mod profile;
mod storage;
mod topology;
mod world;

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Context as _;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_lookout::context::{Error, Kind, Patch, Target};
use kube_lookout::manager::RunsOn;
use kube_lookout::{Backoff, Context, Event, Informer, Manager, ObjectKey, clock, events};
use serde_json::json;
use tokio::time::sleep;

use self::fit::Offer;
use self::model::{Decision, Model};
use self::storage::{Claim, Volume};
use crate::config::Settings;
use crate::lenient;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{self, Key};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "scheduler",
    group: "workloads",
    summary: "Binds pods to nodes that have room for them",
    needs_every_namespace: true,
    permissions: &[
        may(&["list", "watch"], "", "nodes"),
        may(&["list", "watch"], "", "namespaces"),
        may(&["list", "watch"], "", "persistentvolumeclaims"),
        may(&["list", "watch"], "", "persistentvolumes"),
        MAY_RECORD_EVENTS,
        may(&["get", "list", "watch"], "", "pods"),
        may(&["create"], "", "pods/binding"),
        may(&["patch"], "", "pods/status"),
    ],
    settings: &[&[NAME.setting, WRITES.setting, FIRST_RETRY.setting, LONGEST_RETRY.setting]],
    ..Registration::of(add_to)
};

const NAME: Key<String> =
    Key::new("schedulerName", "default-scheduler", "It takes the pods that have this schedulerName");
const WRITES: Key<NonZeroUsize> = Key::new("concurrentWrites", "16", "How many pods are bound or marked at once");
const FIRST_RETRY: Key<Duration> = setting::FIRST_RETRY.with_default("1s");
const LONGEST_RETRY: Key<Duration> = setting::LONGEST_RETRY.with_default("10s");

struct Pace {
    most_writes: usize,
    backoff: Backoff,
}

struct Sources {
    pods: Informer<Pod>,
    nodes: Informer<Node>,
    namespaces: Informer<Namespace>,
    claims: Informer<PersistentVolumeClaim>,
    volumes: Informer<PersistentVolume>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let sources = || {
        let (pods, nodes, namespaces) = (manager.informer()?, manager.informer()?, manager.informer()?);
        Some(Sources { pods, nodes, namespaces, claims: manager.informer()?, volumes: manager.informer()? })
    };
    let (sources, model) =
        (sources().context("a kind that it watches is never cached")?, Model::new(settings.get(&NAME)?));
    let backoff = Backoff::new(settings.get(&FIRST_RETRY)?, settings.get(&LONGEST_RETRY)?);
    let pace = Pace { most_writes: settings.get(&WRITES)?.get(), backoff };
    let contexts = manager.contexts(REGISTRATION.name, RunsOn::Leader);
    manager.add_task(REGISTRATION.name, RunsOn::Leader, |stop| run(sources, model, pace, contexts, stop));
    Ok(())
}

async fn run(
    sources: Sources,
    mut model: Model,
    pace: Pace,
    contexts: impl Fn() -> Context<()>,
    mut stop: BoxFuture<'static, ()>,
) -> Result<(), Infallible> {
    let (mut pods, mut nodes, mut namespaces) =
        (sources.pods.subscribe(), sources.nodes.subscribe(), sources.namespaces.subscribe());
    let (mut claims, mut volumes) = (sources.claims.subscribe(), sources.volumes.subscribe());
    let (mut writes, mut backoffs) = (FuturesUnordered::new(), FuturesUnordered::new());
    loop {
        // No decision is made while there is news that could change it.
        while [pods.lag(), nodes.lag(), namespaces.lag(), claims.lag(), volumes.lag()].iter().all(|lag| lag.events == 0)
            && writes.len() < pace.most_writes
            && let Some(decision) = model.decide()
        {
            writes.push(carry_out(decision, contexts()));
        }
        tokio::select! {
            biased;
            () = &mut stop => break,
            Some(outcome) = writes.next() => {
                if let Err(failed) = outcome && let Some(failures) = model.write_failed(&failed.uid) {
                    backoffs.push(sleep(pace.backoff.delay(failures)).map(|()| failed));
                }
            }
            Some(Decision { uid, node, .. }) = backoffs.next() => match node {
                Ok(_) => model.retry(&uid),
                Err(_) => model.retry_if_parked(&uid),
            },
            Some(event) = nodes.next() => observe(&event, |key, node| model.set_node(key, node.map(Offer::new))),
            Some(event) = namespaces.next() => observe(&event, |key, it| model.set_namespace(key, it.and_then(|it| it.metadata.labels))),
            Some(event) = claims.next() => observe(&event, |key, claim| model.set_claim(key, claim.map(Claim::new))),
            Some(event) = volumes.next() => observe(&event, |key, volume| model.set_volume(key, volume.map(Volume::new))),
            event = pods.next() => match event {
                Some(event) => observe_pod(&mut model, &event),
                None => break,
            },
        }
    }
    writes.count().await;
    Ok(())
}

fn observe<K: Kind>(event: &Event<K>, set: impl FnOnce(&ObjectKey, Option<K>)) {
    let Some(object) = event.objects().last() else { return };
    let state = match event {
        Event::Deleted { .. } => None,
        _ => lenient::decode(object)
            .inspect_err(|error| tracing::error!("{error}; the scheduler takes it for absent"))
            .ok(),
    };
    set(&object.key(), state);
}

fn observe_pod(model: &mut Model, event: &Event<Pod>) {
    match event {
        Event::Deleted { object, .. } => model.remove_pod(object.uid()),
        Event::Added(pod) | Event::Updated { new: pod, .. } => match lenient::decode(pod) {
            Ok(view) => model.set_pod(pod.key(), pod.uid(), view),
            Err(error) => tracing::error!("{error}; the scheduler keeps its last readable state"),
        },
        _ => {}
    }
}

/// Gives the decision back if its pod must be tried again.
async fn carry_out(Decision { key, uid, node }: Decision, cx: Context<()>) -> Result<(), Decision> {
    let written = match &node {
        Ok(node) => {
            let metadata = json!({"name": key.name(), "uid": uid});
            let binding =
                json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": node}});
            let pod = || Target::<Pod>::named(key.namespace(), key.name()).with_uid(&uid);
            match cx.create_subresource(pod(), "binding", binding).await {
                // It has gone, or is bound already.
                Err(error) if error.is_outdated() => Ok(()),
                bound => bound.map(|_| {
                    cx.recorder().record(pod(), events::Event::normal("Scheduled", format!("Bound to {node}")))
                }),
            }
        }
        Err(why) => mark_unschedulable(&key, &uid, why, &cx).await,
    };
    written.map_err(|error| {
        if !error.is_outdated() {
            tracing::warn!(controller = "scheduler", object = %key, "{error}; retrying");
        }
        Decision { key, uid, node }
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
        last_transition_time: old.and_then(|old| old.last_transition_time.clone()).or_else(|| Some(Time(clock::now()))),
        ..PodCondition::default()
    };
    if old == Some(&new) || pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) {
        return Ok(());
    }
    cx.recorder().record(&pod, events::Event::warning("FailedScheduling", why));
    // This carries the version, without which it could land after a binding and contradict it.
    cx.patch(&pod, Patch::Strategic(json!({"status": {"conditions": [new]}}))).subresource("status").await.map(drop)
}
