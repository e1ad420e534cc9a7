//! What the controller needs to know about a pod, which is a small part of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_lookout::Object;
use kube_lookout::cache::DecodeError;
use serde::Deserialize;

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// An active pod: one that has not finished and is not being deleted.
#[derive(Debug, Clone, Default)]
pub(super) struct Member {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) node: Option<String>,
    pub(super) phase: Phase,
    pub(super) created: Timestamp,
    pub(super) is_ready: bool,
    pub(super) ready_since: Option<Timestamp>,
    pub(super) deletion_cost: i32,
    /// The most of any ordinary container, then of any sidecar.
    pub(super) restarts: (i32, i32),
    pub(super) has_template_labels: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub(super) enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    /// The server accepts any text as a phase.
    #[serde(other)]
    Unknown,
}

impl Member {
    /// `None` if the pod is not active.
    pub(super) fn read(
        pod: &Object<Pod>,
        template_labels: &BTreeMap<String, String>,
    ) -> Result<Option<Self>, DecodeError> {
        if pod.is_deleting() {
            return Ok(None);
        }
        let View { metadata, spec, status } = pod.view()?;
        if matches!(status.phase, Phase::Succeeded | Phase::Failed) {
            return Ok(None);
        }
        let ready =
            status.conditions.iter().find(|condition| condition.r#type == "Ready" && condition.status == "True");
        let is_sidecar = |container: &&Container| {
            spec.init_containers.iter().any(|init| init.name == container.name && init.restart_policy == "Always")
        };
        Ok(Some(Self {
            name: pod.name().into(),
            uid: pod.uid().into(),
            phase: status.phase,
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            is_ready: ready.is_some(),
            ready_since: ready.and_then(|ready| ready.last_transition_time.parse().ok()),
            deletion_cost: metadata.annotations.get(DELETION_COST).and_then(|cost| cost.parse().ok()).unwrap_or(0),
            restarts: (
                most_restarts(status.container_statuses.iter()),
                most_restarts(status.init_container_statuses.iter().filter(is_sidecar)),
            ),
            has_template_labels: template_labels.iter().all(|(key, value)| pod.labels().get(key) == Some(value)),
            node: spec.node_name,
        }))
    }
}

fn most_restarts<'a>(containers: impl Iterator<Item = &'a Container>) -> i32 {
    containers.map(|container| container.restart_count).max().unwrap_or(0)
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct View {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    creation_timestamp: Option<Time>,
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    init_containers: Vec<Container>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Phase,
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    /// Text, because the server accepts times that `Time` cannot hold, and one pod must not stop its ReplicaSet.
    last_transition_time: String,
}

/// A container's spec or status.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    restart_policy: String,
    restart_count: i32,
}
