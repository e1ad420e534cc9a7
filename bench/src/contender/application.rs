//! The custom resource, as a typed struct: for the peers, that is smaller and quicker than a dynamic object.

use kube::CustomResource;
use serde::{Deserialize, Serialize};

use super::Sampled;

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
#[kube(
    group = "bench.example",
    version = "v1",
    kind = "Application",
    namespaced,
    status = "Status",
    schema = "disabled"
)]
pub struct ApplicationSpec {
    project: String,
    repository: String,
    path: String,
    prune: bool,
    retries: u32,
    parameters: Vec<Parameter>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Parameter {
    name: String,
    value: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    revision: String,
    images: Vec<String>,
    conditions: Vec<Condition>,
    resources: Vec<Managed>,
    history: Vec<Rollout>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Managed {
    api_version: String,
    kind: String,
    name: String,
    namespace: String,
    health: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rollout {
    id: u32,
    revision: String,
    deployed_at: String,
}

impl Sampled for Application {
    fn sample(&self) -> Option<&[u8]> {
        Some(self.status.as_ref()?.revision.as_bytes())
    }
}
