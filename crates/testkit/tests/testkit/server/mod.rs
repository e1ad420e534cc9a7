//! The in-memory API server, held to the real one wherever that can be asked the same thing.

mod access;
mod definitions;
mod differential;
mod reads;
mod refusals;
mod webhooks;

use std::sync::LazyLock;

use futures::StreamExt;
use futures::stream::BoxStream;
use http_body_util::BodyExt;
use kube::client::Body;
use kube_lookout_testkit::server::ApiServer;
use kube_lookout_testkit::{ControlPlane, eventually};
use serde_json::{Value, json};

const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

static REAL: LazyLock<ControlPlane> = LazyLock::new(|| ControlPlane::builder().start().unwrap());

/// Sends requests as they are written, and gives replies as they come.
#[derive(Clone)]
struct Http(kube::Client);

#[derive(Debug)]
struct Answer {
    code: u16,
    warnings: Vec<String>,
    body: Value,
}

impl Http {
    async fn open(&self, request: http::request::Builder, body: &Value) -> kube::Result<http::Response<Body>> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.0.send(request.header("user-agent", "agent/1.0").body(body.into()).unwrap()).await
    }

    /// The code is 0 if there was no answer, as when the real server's handler panics.
    async fn exchange(&self, request: http::request::Builder, body: &Value) -> Answer {
        let (head, body) = match self.open(request, body).await {
            Ok(response) => response.into_parts(),
            Err(error) => {
                return Answer { code: 0, warnings: Vec::new(), body: json!({"message": format!("{error:?}")}) };
            }
        };
        let body = body.collect().await.unwrap().to_bytes();
        Answer {
            code: head.status.as_u16(),
            warnings: head.headers.get_all("warning").iter().map(|it| it.to_str().unwrap().to_owned()).collect(),
            body: serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()),
        }
    }

    async fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Answer {
        self.exchange(http::Request::builder().method(method).uri(path).header("content-type", content_type), body)
            .await
    }

    async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, JSON, &Value::Null).await
    }

    async fn create(&self, path: &str, object: &Value) -> Value {
        let answer = self.send("POST", path, JSON, object).await;
        assert_eq!(answer.code, 201, "{answer:?}");
        answer.body
    }

    async fn create_namespace(&self, name: &str) -> Value {
        self.create("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await
    }

    /// Creates a CustomResourceDefinition, and waits until it is served.
    async fn define(&self, definition: &Value) {
        self.create(DEFINITIONS, definition).await;
        let spec = &definition["spec"];
        let parts = [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]].map(text);
        let path = format!("/apis/{}?resourceVersion=0", parts.join("/"));
        eventually(200, async || self.get(&path).await.code).await;
    }

    async fn watch(&self, path: &str, accept: &str) -> BoxStream<'static, Value> {
        let response = self.open(http::Request::get(path).header("accept", accept), &Value::Null).await.unwrap();
        assert_eq!(response.status(), 200, "{path}");
        let mut buffer = Vec::new();
        let chunks = response.into_body().into_data_stream().map(move |chunk| {
            buffer.extend(chunk.unwrap());
            let end = buffer.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            let lines: Vec<_> = buffer.drain(..end).collect();
            let events = serde_json::Deserializer::from_slice(&lines).into_iter::<Value>().map(Result::unwrap);
            futures::stream::iter(events.collect::<Vec<_>>())
        });
        chunks.flatten().boxed()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn yaml(source: &str) -> Value {
    serde_saphyr::from_str(source).unwrap()
}

/// The real server and a new one in memory, each with its name.
async fn both() -> [(&'static str, Http); 2] {
    [("real", Http(REAL.client().await.unwrap())), ("in-memory", Http(ApiServer::default().client("admin")))]
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

/// Such as `ADDED a`.
fn summary(event: &Value) -> String {
    format!("{} {}", text(&event["type"]), text(&event["object"]["metadata"]["name"])).trim_end().into()
}

/// A namespaced kind in a group of its own, with one schema for each version. The first version is stored.
fn definition(group: &str, versions: &[(&str, Value)]) -> Value {
    let versions = versions.iter().enumerate().map(|(index, (name, spec))| {
        let schema = json!({"type": "object", "properties": {"spec": spec}});
        json!({"name": name, "served": true, "storage": index == 0, "schema": {"openAPIV3Schema": schema}})
    });
    let names = json!({"kind": "Thing", "plural": "things"});
    json!({
        "metadata": {"name": format!("things.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": Value::from_iter(versions)},
    })
}
