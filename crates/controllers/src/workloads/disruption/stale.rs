//! Withdraws `DisruptionTarget` from a pod that was marked for a disruption which never came.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_lookout::context::{Error, Patch};
use kube_lookout::controller::Trigger;
use kube_lookout::{Action, Context, Controller, Object, ObjectKey, clock};
use serde::Deserialize;
use serde_json::json;

use crate::number::time_left;
use crate::workloads::member::{Condition, Phase};

const TARGET: &str = "DisruptionTarget";

#[derive(Deserialize, Default, PartialEq)]
#[serde(default)]
struct View {
    status: Status,
}

#[derive(Deserialize, Default, PartialEq)]
#[serde(default)]
struct Status {
    phase: Phase,
    conditions: Vec<Condition>,
}

pub(super) fn controller(timeout: Duration) -> Controller<(), Duration, Error> {
    let marked =
        |pod: &Object<Pod>| (!pod.is_deleting() && pod.view().ok().and_then(marked_at).is_some()).then(|| pod.key());
    let controller = Controller::keyed("disruption-marks", timeout, reconcile).sharded_by(ObjectKey::namespace);
    controller.trigger(Trigger::mapped(marked).within_namespace())
}

/// A kubelet's own mark is never stale, since a pod may take long to stop.
fn marked_at(View { status }: View) -> Option<Timestamp> {
    let mark =
        status.conditions.into_iter().find(|mark| mark.is(TARGET, "True") && mark.reason != "TerminationByKubelet");
    mark.filter(|_| !status.phase.is_terminal()).map(|mark| mark.last_transition_time.0.unwrap_or_default())
}

async fn reconcile(key: ObjectKey, cx: Context<(), Duration>) -> Result<Action, Error> {
    let (cx, now) = (cx.untracked(), clock::now());
    let Some(pod) = cx.get::<Pod>(&key).await?.filter(|pod| pod.metadata.deletion_timestamp.is_none()) else {
        return Ok(Action::forget());
    };
    let Some(since) = cx.view::<Pod, View>(&key).await?.and_then(marked_at) else { return Ok(Action::forget()) };
    if let Some(left) = time_left(*cx.state(), since, now) {
        return Ok(Action::requeue_after(left));
    }
    let withdrawn =
        json!({"type": TARGET, "status": "False", "reason": null, "message": null, "lastTransitionTime": Time(now)});
    cx.patch(&pod, Patch::Strategic(json!({"status": {"conditions": [withdrawn]}}))).subresource("status").await?;
    Ok(Action::forget())
}
