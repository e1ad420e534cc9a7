use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use kube_lookout::context::Manifest;
use kube_lookout::events::Event;
use kube_lookout::{Action, Context};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
#[kube(group = "lookout.example", version = "v1", kind = "Website", namespaced)]
#[kube(status = "WebsiteStatus", schema = "disabled")]
pub(crate) struct WebsiteSpec {
    /// The ConfigMap that holds the pages.
    pub(crate) content: String,
    pub(crate) replicas: i32,
    pub(crate) exposed: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct WebsiteStatus {
    pub(crate) conditions: Vec<Condition>,
}

pub(crate) async fn reconcile(site: Arc<Website>, cx: Context<Website>) -> anyhow::Result<Action> {
    let ready = if cx.get::<ConfigMap>(&site.spec.content).await?.is_some() {
        let deployment = cx.apply_child(deployment_for(&site)).await?;
        let ready = deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0);
        cx.condition("Ready", ready >= site.spec.replicas, "Deployed", &format!("{ready} pods are ready"))
    } else {
        let message = format!("there is no ConfigMap {:?}", site.spec.content);
        cx.record(Event::warning("NoContent", &message));
        cx.condition("Ready", false, "NoContent", &message)
    };
    if site.spec.exposed {
        cx.apply_child(service_for(&site)).await?;
    }
    cx.prune::<Service>().await?;
    cx.apply_status(WebsiteStatus { conditions: vec![ready] }).await?;
    Ok(Action::done())
}

fn deployment_for(site: &Website) -> Manifest<Deployment> {
    let labels = json!({"website": site.name_any()});
    let mount = json!({"name": "pages", "mountPath": "/usr/share/nginx/html"});
    let pod = json!({
        "containers": [{"name": "nginx", "image": "nginx", "volumeMounts": [mount]}],
        "volumes": [{"name": "pages", "configMap": {"name": site.spec.content}}],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    Manifest::partial(json!({
        "metadata": {"name": site.name_any()},
        "spec": {"replicas": site.spec.replicas, "selector": {"matchLabels": labels}, "template": template},
    }))
}

fn service_for(site: &Website) -> Manifest<Service> {
    Manifest::partial(json!({
        "metadata": {"name": site.name_any()},
        "spec": {"selector": {"website": site.name_any()}, "ports": [{"port": 80}]},
    }))
}

#[cfg(test)]
mod tests {
    use kube_lookout_testkit::Fixture;

    use super::*;

    #[tokio::test]
    async fn a_site_without_content_gets_a_warning_and_no_deployment() {
        let site = Website::new("blog", WebsiteSpec { content: "pages".into(), replicas: 1, exposed: true });
        let fixture = Fixture::default().with(&site);
        assert_eq!(fixture.reconcile("default", "blog", (), reconcile).await.unwrap(), Action::done());
        assert_eq!(fixture.take_writes(), ["apply services default/blog", "apply websites default/blog status"]);
        assert_eq!(fixture.take_events(), ["Warning NoContent"]);
    }
}
