use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodSpec};
use kube_lookout::{Action, Context, Controller, Informers, Manager, Scope};

use crate::tutorial::{Website, WebsiteStatus};

// BLOCK README.md 1

fn deployment_for(site: &Website, content: Option<&ConfigMap>) -> Deployment {
    Deployment::default()
}

impl From<&Deployment> for WebsiteStatus {
    fn from(deployment: &Deployment) -> Self {
        Self { conditions: Vec::new() }
    }
}

#[derive(serde::Deserialize)]
struct Placement {
    spec: PodSpec,
}

fn cache_alone(client: kube::Client) -> anyhow::Result<()> {
    // BLOCK README.md 2
    Ok(())
}
