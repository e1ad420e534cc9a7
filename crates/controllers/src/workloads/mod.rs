//! Controllers that create and place pods.

pub(crate) mod cronjob;
pub(crate) mod daemonset;
pub(crate) mod deployment;
pub(crate) mod disruption;
pub(crate) mod fit;
pub(crate) mod hpa;
pub(crate) mod job;
mod member;
pub(crate) mod pod_gc;
pub(crate) mod replicaset;
pub(crate) mod replication_controller;
mod revisions;
pub(crate) mod scheduler;
pub(crate) mod statefulset;
mod support;
mod template;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Error, Kind, Manifest, Patch};
use kube_lookout::events::Event;
use kube_lookout::{Context, Object};
use serde_json::{Value, json};

use self::member::Member;

/// The most pods that a pass of a StatefulSet, a DaemonSet or a Job creates or deletes, so that it reports in good time.
const BURST: usize = 500;

async fn create_pod<T: Kind, S>(pod: Value, cx: &Context<T, S>) -> Result<(), Error> {
    let pod = cx.create_child(Manifest::<PartialObjectMeta<Pod>>::partial(pod)).await?;
    cx.record(Event::normal("SuccessfulCreate", format!("Created pod: {}", pod.name_any())));
    Ok(())
}

async fn delete_pod<T: Kind, S>(pod: &Member, cx: &Context<T, S>) -> Result<(), Error> {
    cx.delete(pod.target(cx.object().namespace())).await?;
    cx.record(Event::normal("SuccessfulDelete", format!("Deleted pod: {}", pod.name)));
    Ok(())
}

/// Tells a Job's failure policy, and anyone else who watches, why a pod is about to be deleted.
pub(crate) async fn mark_disrupted<T, S>(
    pod: &Object<Pod>,
    reason: &str,
    message: &str,
    cx: &Context<T, S>,
) -> Result<(), Error> {
    let condition = json!({
        "type": "DisruptionTarget", "status": "True", "reason": reason, "message": message, "lastTransitionTime": Time(cx.now()),
    });
    cx.patch(pod, Patch::Strategic(json!({"status": {"conditions": [condition]}})))
        .subresource("status")
        .await
        .map(drop)
}
