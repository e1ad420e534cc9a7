//! Plays the part of KubeVirt's node agent, which boots a guest once its pod is running.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::{CustomResource, ResourceExt};
use kube_lookout::context::Patch;
use kube_lookout::{Action, Context};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Outcome, node, now};

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
#[kube(group = "kubevirt.io", version = "v1", kind = "VirtualMachineInstance", namespaced, schema = "disabled")]
#[kube(status = "Value")]
pub(super) struct Guest {}

pub(super) async fn boot(instance: Arc<VirtualMachineInstance>, cx: Context<VirtualMachineInstance>) -> Outcome {
    let Some(status) = instance.status.as_ref().filter(|status| status["phase"] == "Scheduled") else {
        return Ok(Action::done());
    };
    if cx
        .get::<Node>(status["nodeName"].as_str().unwrap_or_default())
        .await?
        .is_some_and(|node| node::is_running(&node))
    {
        let phase = if instance.annotations().get("lookout/boots").is_some_and(|it| it == "false") {
            "Failed"
        } else {
            "Running"
        };
        let mut history = status["phaseTransitionTimestamps"].as_array().cloned().unwrap_or_default();
        history.push(json!({"phase": phase, "phaseTransitionTimestamp": now()?.to_string()}));
        let patch = json!({"status": {"phase": phase, "phaseTransitionTimestamps": history}});
        cx.patch(&instance, Patch::Merge(patch)).if_unchanged().await?;
    }
    Ok(Action::done())
}
