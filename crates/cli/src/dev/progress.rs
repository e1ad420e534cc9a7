//! Prints each step in the life of each pod.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, PodCondition};
use kube_lookout::{Event, Informers, Object, Scope};
use serde::Deserialize;

use crate::output::{self, printable};

/// Subscribes at once, and prints when polled.
pub(super) fn follow(informers: &Informers) -> impl Future<Output = anyhow::Result<()>> + use<> {
    let mut batches = informers.get::<Pod>(Scope::all_namespaces()).subscribe().ready_chunks(256);
    async move {
        while let Some(events) = batches.next().await {
            output::print(events.iter().map(lines).collect::<String>()).await?;
        }
        Ok(())
    }
}

fn lines(event: &Event<Pod>) -> String {
    let (pod, before, now) = match event {
        Event::Added(pod) => (pod, Vec::new(), steps(pod)),
        Event::Updated { old, new } => (new, steps(old), steps(new)),
        Event::Deleted { object, .. } => (object, Vec::new(), vec!["deleted".into()]),
        _ => return String::new(),
    };
    let news = now.iter().filter(|step| !before.contains(step));
    news.map(|step| format!("pod {} {}\n", pod.key(), printable(step))).collect()
}

/// What holds for a pod now, in the order that it came about.
fn steps(pod: &Object<Pod>) -> Vec<String> {
    let View { spec, status } = pod.view().unwrap_or_default();
    let condition = |name| status.conditions.iter().find(|condition| condition.type_ == name);
    let unscheduled = condition("PodScheduled").filter(|condition| condition.status == "False");
    let steps = [
        Some("created".into()),
        unscheduled.and_then(|condition| condition.message.as_ref()).map(|why| format!("not scheduled: {why}")),
        spec.node_name.map(|node| format!("scheduled on {node}")),
        condition("Ready").filter(|condition| condition.status == "True").map(|_| "ready".into()),
        matches!(&*status.phase, "Succeeded" | "Failed")
            .then(|| status.phase.to_lowercase())
            .filter(|_| !pod.is_deleting()),
    ];
    steps.into_iter().flatten().collect()
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct View {
    spec: Spec,
    status: Status,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<PodCondition>,
}
