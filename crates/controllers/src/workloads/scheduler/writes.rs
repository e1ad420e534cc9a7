//! Carries out the model's decisions.

use k8s_openapi::api::core::v1::{Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube_lookout::context::{Error, Patch, Target};
use kube_lookout::events::Event;
use kube_lookout::{Context, ObjectKey};
use serde_json::json;

use super::model::{Decision, Verdict};
use super::mounts::Reservation;
use super::preemption::Preemption;
use crate::cluster::volumes::{BOUND_BY_CONTROLLER, SELECTED_NODE};
use crate::workloads::mark_disrupted;

/// Gives the decision back if its pod must be tried again.
pub(super) async fn carry_out(decision: Decision, cx: Context<()>) -> Result<(), Decision> {
    let Decision { key, uid, verdict } = &decision;
    let written = match verdict {
        Verdict::Bind(node) => bind(key, uid, node, &cx).await,
        Verdict::Reserve(node, reservations) => reserve(node, reservations, &cx).await,
        Verdict::Unschedulable(why, preemption) => mark_unschedulable(key, uid, why, preemption.as_ref(), &cx).await,
    };
    written.map_err(|error| {
        if !error.is_outdated() && !error.is_namespace_terminating() {
            tracing::warn!(controller = "scheduler", object = %decision.key, "{error}; retrying");
        }
        decision
    })
}

async fn bind(key: &ObjectKey, uid: &str, node: &str, cx: &Context<()>) -> Result<(), Error> {
    let metadata = json!({"name": key.name(), "uid": uid});
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": node}});
    cx.create_subresource(target(key, uid), "binding", binding).await?;
    // Tools wait for these very words, Kubernetes' own tests among them.
    let note = format!("Successfully assigned {key} to {node}");
    cx.recorder().record(target(key, uid), Event::normal("Scheduled", note));
    Ok(())
}

async fn reserve(node: &str, reservations: &[Reservation], cx: &Context<()>) -> Result<(), Error> {
    for reservation in reservations {
        match reservation {
            Reservation::Volume { volume, claim } => {
                // Bound to a claim that has gone, the volume would be released, and perhaps deleted.
                let live = cx.fetch(&**claim).await?;
                if live.is_none_or(|live| Some(live.resource_version()) != claim.metadata.resource_version.as_deref()) {
                    return Ok(());
                }
                let annotations = json!({BOUND_BY_CONTROLLER: "yes"});
                let patch =
                    json!({"metadata": {"annotations": annotations}, "spec": {"claimRef": claim.object_ref(&())}});
                cx.patch(&**volume, Patch::Merge(patch)).if_unchanged().await?;
            }
            Reservation::Node { claim } => {
                let patch = json!({"metadata": {"annotations": {SELECTED_NODE: node}}});
                cx.patch(&**claim, Patch::Merge(patch)).if_unchanged().await?;
            }
        }
    }
    Ok(())
}

async fn mark_unschedulable(
    key: &ObjectKey,
    uid: &str,
    why: &str,
    preemption: Option<&Preemption>,
    cx: &Context<()>,
) -> Result<(), Error> {
    let victims = preemption.map_or(&[][..], |preemption| &preemption.victims);
    // Nothing is preempted for a pod that has gone.
    let reader = if victims.is_empty() { cx.clone() } else { cx.live() };
    let is_waiting = |pod: &Pod| {
        pod.metadata.uid.as_deref() == Some(uid)
            && pod.metadata.deletion_timestamp.is_none()
            && pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_none())
    };
    let Some(pod) = reader.get::<Pod>(key).await?.filter(|pod| is_waiting(pod)) else { return Ok(()) };
    let status = pod.status.clone().unwrap_or_default();
    let old = status.conditions.iter().flatten().find(|condition| condition.type_ == "PodScheduled");
    let new = PodCondition {
        type_: "PodScheduled".into(),
        status: "False".into(),
        reason: Some("Unschedulable".into()),
        message: Some(why.into()),
        last_transition_time: old.and_then(|old| old.last_transition_time.clone()).or_else(|| Some(Time(cx.now()))),
        ..PodCondition::default()
    };
    let nominated = preemption.map(|preemption| &preemption.node);
    if old != Some(&new) || status.nominated_node_name.as_ref() != nominated {
        cx.recorder().record(&pod, Event::warning("FailedScheduling", why));
        // This carries the version, without which it could land after a binding and contradict it.
        let patch = json!({"status": {"conditions": [new], "nominatedNodeName": nominated}});
        cx.patch(&pod, Patch::Strategic(patch)).subresource("status").await?;
    }
    for (victim, uid) in victims {
        let Some(victim) = cx.fetch(target(victim, uid)).await?.filter(|victim| !victim.is_deleting()) else {
            continue;
        };
        mark_disrupted(&victim, "PreemptionByScheduler", "a pod of higher priority needs its node", cx).await?;
        cx.delete(&victim).await?;
        cx.recorder().record(&victim, Event::normal("Preempted", "a pod of higher priority needs its node"));
    }
    Ok(())
}

fn target(key: &ObjectKey, uid: &str) -> Target<Pod> {
    Target::named(key.namespace(), key.name()).with_uid(uid)
}
