//! Controllers that create and place pods.

pub(crate) mod deployment;
pub(crate) mod disruption;
pub(crate) mod hpa;
pub(crate) mod job;
mod member;
pub(crate) mod pod_gc;
pub(crate) mod replicaset;
pub(crate) mod scheduler;
pub(crate) mod statefulset;
mod support;
mod template;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::Context;
use kube_lookout::context::{Error, Kind, Manifest};
use kube_lookout::events::Event;
use serde_json::Value;

use self::member::Member;

/// The most pods that a pass of a StatefulSet or a Job creates or deletes, so that it reports in good time.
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
