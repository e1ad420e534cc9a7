use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;
use futures::{TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::application;

pub(crate) const AT_ONCE: usize = 16;

/// Creates objects, with their namespaces and CRD. A pod's status follows as the kubelet's own write, so that the
/// server gives it real managedFields.
pub async fn load(client: &Client, objects: impl Iterator<Item = Value>) -> anyhow::Result<()> {
    install_definition(client).await?;
    let existing = kube::Api::<Namespace>::all(client.clone()).list(&Default::default()).await?;
    let mut namespaces: BTreeSet<_> =
        existing.into_iter().filter_map(|it| it.metadata.name).chain(["default".into()]).collect();
    let mut objects = objects.peekable();
    while objects.peek().is_some() {
        let batch: Vec<_> = objects.by_ref().take(1000).collect();
        for namespace in batch.iter().map(|object| text(&object["metadata"]["namespace"], "default")) {
            if namespaces.insert(namespace.into()) {
                post(client, "/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).await?;
            }
        }
        stream::iter(batch.iter().map(Ok)).try_for_each_concurrent(AT_ONCE, |object| create(client, object)).await?;
    }
    Ok(())
}

async fn install_definition(client: &Client) -> anyhow::Result<()> {
    post(client, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &application::definition()).await?;
    let is_served = async {
        let list = || http::Request::get(crate::contender::Resource::Applications.path()).body(Vec::new());
        while client.request::<IgnoredAny>(list()?).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    tokio::time::timeout(Duration::from_secs(60), is_served).await.context("the CRD is not served")?
}

async fn create(client: &Client, object: &Value) -> anyhow::Result<()> {
    let (namespace, name) = (text(&object["metadata"]["namespace"], "default"), text(&object["metadata"]["name"], ""));
    let (root, plural) = match text(&object["kind"], "Pod") {
        "Application" => ("/apis/bench.example/v1", "applications"),
        "Secret" => ("/api/v1", "secrets"),
        _ => ("/api/v1", "pods"),
    };
    let collection = format!("{root}/namespaces/{namespace}/{plural}");
    let write = async {
        post(client, &collection, object).await?;
        if plural == "pods" {
            let path = format!("{collection}/{name}/status?fieldManager=kubelet");
            let request = http::Request::patch(path).header("Content-Type", "application/merge-patch+json");
            client.request::<IgnoredAny>(request.body(json!({"status": object["status"]}).to_string().into())?).await?;
        }
        anyhow::Ok(())
    };
    write.await.with_context(|| format!("cannot create {plural} {namespace}/{name}"))
}

pub(crate) async fn post(client: &Client, path: &str, object: &Value) -> anyhow::Result<Value> {
    let request = http::Request::post(format!("{path}?fieldManager=kube-controller-manager&fieldValidation=Ignore"));
    Ok(client.request(request.header("Content-Type", "application/json").body(object.to_string().into())?).await?)
}

fn text<'a>(value: &'a Value, default: &'a str) -> &'a str {
    value.as_str().unwrap_or(default)
}
