//! What most controllers need to know about a pod, which is a small part of it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::core::PartialObjectMeta;
use kube_lookout::Object;
use kube_lookout::cache::DecodeError;
use kube_lookout::context::Target;
use kube_lookout::hash::HashMap;
use serde::{Deserialize, Deserializer};

use crate::number::time_left;

pub(super) const SHORTEST_LIFE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Default)]
pub(super) struct Member {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) node: Option<String>,
    pub(super) phase: Phase,
    pub(super) created: Timestamp,
    pub(super) is_deleting: bool,
    pub(super) is_ready: bool,
    pub(super) ready_since: Option<Timestamp>,
    pub(super) deletion_cost: i32,
    /// The most of any ordinary container, then of any sidecar.
    pub(super) restarts: (i32, i32),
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

impl Phase {
    pub(super) fn is_terminal(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl Member {
    pub(super) fn read_all(pods: &[Object<Pod>]) -> Result<Vec<Self>, DecodeError> {
        pods.iter().map(Self::read).collect()
    }

    /// Decodes only the pods that have changed since they were read.
    pub(super) fn read_again<'a>(
        pods: &'a [Object<Pod>],
        earlier: impl Iterator<Item = (&'a Object<Pod>, Self)>,
    ) -> Result<Vec<Self>, DecodeError> {
        let state = |pod: &'a Object<Pod>| (pod.uid(), pod.resource_version());
        let mut earlier: HashMap<_, _> = earlier.map(|(pod, member)| (state(pod), member)).collect();
        pods.iter().map(|pod| earlier.remove(&state(pod)).map_or_else(|| Self::read(pod), Ok)).collect()
    }

    pub(super) fn read(pod: &Object<Pod>) -> Result<Self, DecodeError> {
        let View { metadata, spec, status } = pod.view()?;
        let ready = status.conditions.iter().find(|condition| condition.is("Ready", "True"));
        let is_sidecar = |container: &&Container| {
            spec.init_containers.iter().any(|init| init.name == container.name && init.restart_policy == "Always")
        };
        Ok(Self {
            name: pod.name().into(),
            uid: pod.uid().into(),
            phase: status.phase,
            created: metadata.creation_timestamp.0.unwrap_or_default(),
            is_deleting: pod.is_deleting(),
            is_ready: ready.is_some(),
            ready_since: ready.and_then(|ready| ready.last_transition_time.0),
            deletion_cost: metadata.annotations.deletion_cost.parse().unwrap_or(0),
            restarts: (
                most_restarts(status.container_statuses.iter()),
                most_restarts(status.init_container_statuses.iter().filter(is_sidecar)),
            ),
            node: spec.node_name,
        })
    }

    /// A reply to it is not decoded beyond the metadata.
    pub(super) fn target(&self, namespace: &str) -> Target<PartialObjectMeta<Pod>> {
        Target::named(namespace, &self.name).with_uid(&self.uid)
    }

    /// It has not finished, and is not being deleted.
    pub(super) fn is_active(&self) -> bool {
        !self.is_deleting && !self.phase.is_terminal()
    }

    /// How long a pod that ended at once is kept, so that a node which rejects every pod causes no flood of them.
    pub(super) fn replaced_in(&self, now: Timestamp) -> Option<Duration> {
        time_left(SHORTEST_LIFE, self.created, now).filter(|_| self.phase.is_terminal())
    }

    pub(super) fn is_terminating(&self) -> bool {
        self.is_deleting && !self.phase.is_terminal()
    }

    /// Whether it has been ready for long enough.
    pub(super) fn is_available(&self, min_ready: Duration, now: Timestamp) -> bool {
        self.is_ready
            && (min_ready.is_zero() || self.ready_since.is_some() && self.available_in(min_ready, now).is_none())
    }

    /// `None` unless time alone will make it available.
    pub(super) fn available_in(&self, min_ready: Duration, now: Timestamp) -> Option<Duration> {
        time_left(min_ready, self.ready_since?, now).filter(|_| !min_ready.is_zero())
    }
}

/// The server accepts times that `Time` cannot hold, and one such pod must not stop its owner. They read as absent.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Moment(pub(super) Option<Timestamp>);

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::<String>::deserialize(deserializer)?.and_then(|text| text.parse().ok())))
    }
}

#[derive(Debug, Clone, Deserialize, Default, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    pub(super) r#type: String,
    pub(super) status: String,
    pub(super) reason: String,
    pub(super) last_transition_time: Moment,
}

impl Condition {
    pub(super) fn is(&self, type_: &str, status: &str) -> bool {
        self.r#type == type_ && self.status == status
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
    creation_timestamp: Moment,
    annotations: Annotations,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "controller.kubernetes.io/pod-deletion-cost")]
    deletion_cost: String,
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

/// A container's spec or status.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    restart_policy: String,
    restart_count: i32,
}
