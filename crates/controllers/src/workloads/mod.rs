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

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Error, Kind, Manifest};
use kube_lookout::events::Event;
use kube_lookout::{Action, Context};
use serde_json::Value;

use self::member::Member;

/// The most pods that a pass of a StatefulSet or a Job creates or deletes, so that it reports in good time.
const BURST: usize = 500;

/// Runs again after the shortest of some waits, if there is one.
fn soonest(waits: impl IntoIterator<Item = Option<Duration>>) -> Action {
    waits.into_iter().flatten().min().map_or(Action::done(), Action::requeue_after)
}

/// For a condition or an event: the server's own words, if it refused.
fn cause_of(error: &Error) -> String {
    error.status().map_or_else(|| error.to_string(), |status| status.message.clone())
}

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
