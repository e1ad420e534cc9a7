//! An informer of ConfigMaps on the in-memory API server, and the writes of a test.

use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::informer::Subscription;
use kube_lookout::source::{Request, Response, Source, SourceError};
use kube_lookout::{Informer, Informers, Scope};
use kube_lookout_testkit::server::ApiServer;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

pub(crate) struct Served {
    pub(crate) informers: Informers,
    pub(crate) maps: Informer<ConfigMap>,
    pub(crate) events: Subscription<ConfigMap>,
    pub(crate) server: Server,
}

/// As a source for informers, it notes their requests and can hold them back.
#[derive(Clone)]
pub(crate) struct Server {
    pub(crate) api: ApiServer,
    client: kube::Client,
    requests: Arc<Mutex<Vec<Request>>>,
    gate: Arc<RwLock<()>>,
}

impl Served {
    /// With the events of the list already taken.
    pub(crate) async fn synced(objects: &[Value]) -> Self {
        let server = Server::new(&["one", "two"]).await;
        for object in objects {
            server.put(object).await;
        }
        let informers = Informers::new(server.clone());
        let maps = informers.get(Scope::all_namespaces());
        let mut events = maps.subscribe();
        informers.start();
        for _ in 0..=objects.len() {
            events.next().await.unwrap();
        }
        Self { informers, maps, events, server }
    }
}

impl Server {
    /// With these namespaces besides `default`.
    pub(crate) async fn new(namespaces: &[&str]) -> Self {
        let api = ApiServer::default();
        let server = Self { client: api.client("test"), api, requests: Arc::default(), gate: Arc::default() };
        for name in namespaces {
            server.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}})).await.unwrap();
        }
        server
    }

    /// Creates or replaces an object of the core group, and gives it as it is stored.
    pub(crate) async fn put(&self, object: &Value) -> Value {
        match self.send("PUT", &path(object), object).await {
            Err(kube::Error::Api(status)) if status.code == 404 => self.send("POST", &collection(object), object).await,
            replaced => replaced,
        }
        .unwrap()
    }

    pub(crate) async fn delete(&self, object: &Value) {
        self.send("DELETE", &path(object), &json!({})).await.unwrap();
    }

    /// What informers have asked for.
    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    /// Informers' new requests get no answer until this is dropped.
    pub(crate) async fn hold(&self) -> OwnedRwLockWriteGuard<()> {
        self.gate.clone().write_owned().await
    }

    async fn send(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let request = http::Request::builder().method(method).uri(path).body(body.to_string().into_bytes());
        self.client.request(request.unwrap()).await
    }
}

impl Source for Server {
    fn open(&self, request: Request) -> BoxFuture<'_, Result<Response, SourceError>> {
        self.requests.lock().push(request.clone());
        Box::pin(async {
            drop(self.gate.read().await);
            self.client.open(request).await
        })
    }
}

pub(crate) fn map(name: &str) -> Value {
    json!({"kind": "ConfigMap", "metadata": {"namespace": "default", "name": name}})
}

pub(crate) fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}

fn collection(object: &Value) -> String {
    let [namespace, kind] = [&object["metadata"]["namespace"], &object["kind"]].map(|text| text.as_str().unwrap());
    format!("/api/v1/namespaces/{namespace}/{}s", kind.to_lowercase())
}

fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].as_str().unwrap())
}
