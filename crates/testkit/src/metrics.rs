//! The metrics APIs, behind the server's aggregation layer.

use std::collections::BTreeMap;

use axum::extract::{Path, Query, State};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use kube_lookout::client::Discovery;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::error::Step;
use crate::proxy::serve::acceptor;
use crate::{ControlPlane, Result};

const NAME: &str = "lookout-metrics";
const NAMESPACE: &str = "kube-system";
const RESOURCE: &str = "metrics.k8s.io/v1beta1";
const CUSTOM: &str = "custom.metrics.k8s.io/v1beta2";
const EXTERNAL: &str = "external.metrics.k8s.io/v1beta1";

type Parameters = Query<BTreeMap<String, String>>;
type Reply = std::result::Result<Json<Value>, (StatusCode, String)>;

/// Serves metrics for `kubectl top pods` and for autoscalers, until it is dropped. Annotations give the values:
///
/// | Annotation | On | Meaning |
/// |---|---|---|
/// | `lookout/cpu-usage`, `lookout/memory-usage` | A running pod | What each of its containers uses. The default is 0 |
/// | `metrics.lookout/NAME` | Any object | Its custom metric of that name |
/// | `metrics.lookout/NAME` | A namespace | The external metric of that name there |
pub struct SimulatedMetrics {
    client: Client,
    port: u16,
    _stop: DropGuard,
}

impl SimulatedMetrics {
    /// Registers `metrics.k8s.io`. The server begins to use it a moment later.
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let (client, tls, stop) = (plane.client().await?, acceptor(plane)?, CancellationToken::new());
        let listener = TcpListener::bind("127.0.0.1:0").await.step("listen")?;
        let this = Self {
            client: client.clone(),
            port: listener.local_addr().step("listen")?.port(),
            _stop: stop.clone().drop_guard(),
        };
        let service = TowerToHyperService::new(router().with_state(client.clone()));
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (handshake, service) = (tls.accept(stream), service.clone());
                tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
                    auto::Builder::new(TokioExecutor::new())
                        .serve_connection(TokioIo::new(handshake.await?), service)
                        .await
                }));
            }
        }));

        let spec = json!({"type": "ExternalName", "externalName": "localhost"});
        let service =
            Patch::Apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": NAME}, "spec": spec}));
        let services = Api::<Service>::namespaced(client, NAMESPACE);
        // A webhook that is down would refuse even an apply that changes nothing.
        if services.get_metadata_opt(NAME).await.step("register the metrics server")?.is_none() {
            let applied = services.patch(NAME, &PatchParams::apply(NAME).force(), &service).await;
            applied.step("register the metrics server")?;
        }
        this.register(RESOURCE).await.map(|()| this)
    }

    /// Also registers `custom.metrics.k8s.io` and `external.metrics.k8s.io`.
    pub async fn with_custom_and_external(self) -> Result<Self> {
        self.register(CUSTOM).await?;
        self.register(EXTERNAL).await.map(|()| self)
    }

    /// Takes away what an earlier one has registered, which would otherwise show as a broken API.
    pub async fn unregister(client: Client) -> Result<()> {
        let ours = ListParams::default().labels(&format!("app.kubernetes.io/name={NAME}"));
        Api::<APIService>::all(client)
            .delete_collection(&Default::default(), &ours)
            .await
            .step("unregister the metrics server")
            .map(drop)
    }

    async fn register(&self, api: &str) -> Result<()> {
        let (group, version) = api.split_once('/').unwrap_or_default();
        let name = format!("{version}.{group}");
        let service = json!({"namespace": NAMESPACE, "name": NAME, "port": self.port});
        let registration = Patch::Apply(json!({
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": name, "labels": {"app.kubernetes.io/name": NAME}},
            "spec": {
                "group": group, "version": version, "service": service,
                "insecureSkipTLSVerify": true, "groupPriorityMinimum": 100, "versionPriority": 100,
            },
        }));
        let all = Api::<APIService>::all(self.client.clone());
        all.patch(&name, &PatchParams::apply(NAME).force(), &registration)
            .await
            .step(format_args!("register {api}"))
            .map(drop)
    }
}

fn router() -> Router<Client> {
    let mut router = Router::new();
    for (api, name, kind) in [
        (RESOURCE, "pods", "PodMetrics"),
        (CUSTOM, "pods/any", "MetricValueList"),
        (EXTERNAL, "any", "ExternalMetricValueList"),
    ] {
        let resource = json!({"name": name, "singularName": "", "namespaced": true, "kind": kind, "verbs": ["get"]});
        let listing =
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api, "resources": [resource]});
        router = router.route(&format!("/apis/{api}"), get(Json(listing)));
    }
    router
        .route(&format!("/apis/{RESOURCE}/pods"), get(usage))
        .route(&format!("/apis/{RESOURCE}/namespaces/{{namespace}}/pods"), get(usage))
        .route(&format!("/apis/{RESOURCE}/namespaces/{{namespace}}/pods/{{name}}"), get(usage))
        .route(&format!("/apis/{CUSTOM}/namespaces/{{namespace}}/{{resource}}/{{name}}/{{metric}}"), get(custom))
        .route(&format!("/apis/{EXTERNAL}/namespaces/{{namespace}}/{{metric}}"), get(external))
}

async fn usage(
    State(client): State<Client>,
    Path(path): Path<BTreeMap<String, String>>,
    Query(query): Parameters,
) -> Reply {
    let pods =
        path.get("namespace").map_or(Api::<Pod>::all(client.clone()), |namespace| Api::namespaced(client, namespace));
    let mut pods = pods.list(&selected(&query).fields("status.phase=Running")).await.map_err(failed)?.items;
    pods.retain(|pod| path.get("name").is_none_or(|name| *name == pod.name_any()));
    let measure = |pod: &Pod| {
        let used =
            |resource: &str| pod.annotations().get(&format!("lookout/{resource}-usage")).map_or("0", String::as_str);
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        json!({
            "apiVersion": RESOURCE, "kind": "PodMetrics", "timestamp": now(), "window": "0s",
            "metadata": {"name": pod.name_any(), "namespace": pod.namespace(), "labels": pod.labels()},
            "containers": Value::from_iter(containers.map(|it| json!({"name": it.name, "usage": {"cpu": used("cpu"), "memory": used("memory")}}))),
        })
    };
    match path.get("name") {
        Some(name) => {
            pods.first().map(|pod| Json(measure(pod))).ok_or((StatusCode::NOT_FOUND, format!("{name} is not running")))
        }
        None => Ok(list(RESOURCE, "PodMetricsList", pods.iter().map(measure))),
    }
}

async fn custom(
    State(client): State<Client>,
    Path([namespace, resource, name, metric]): Path<[String; 4]>,
    Query(query): Parameters,
) -> Reply {
    let discovery = Discovery::fetch(&client).await.map_err(failed)?;
    let api = discovery.resolve(&resource).map_err(failed)?.resource().api();
    let objects =
        Api::<DynamicObject>::namespaced_with(client, &namespace, api).list(&selected(&query)).await.map_err(failed)?;
    let values = objects.iter().filter(|object| name == "*" || name == object.name_any()).filter_map(|object| {
        let described = json!({"apiVersion": api.api_version, "kind": api.kind, "namespace": namespace, "name": object.name_any()});
        Some(json!({"describedObject": described, "metric": {"name": metric}, "timestamp": now(), "value": annotated(object, &metric)?}))
    });
    Ok(list(CUSTOM, "MetricValueList", values))
}

async fn external(State(client): State<Client>, Path([namespace, metric]): Path<[String; 2]>) -> Reply {
    let namespace = Api::<Namespace>::all(client).get(&namespace).await.map_err(failed)?;
    let value =
        annotated(&namespace, &metric).map(|value| json!({"metricName": metric, "timestamp": now(), "value": value}));
    Ok(list(EXTERNAL, "ExternalMetricValueList", value.into_iter()))
}

fn annotated<'a>(object: &'a impl ResourceExt, metric: &str) -> Option<&'a String> {
    object.annotations().get(&format!("metrics.lookout/{metric}"))
}

fn selected(query: &BTreeMap<String, String>) -> ListParams {
    ListParams { label_selector: query.get("labelSelector").cloned(), ..Default::default() }
}

fn list(api: &str, kind: &str, items: impl Iterator<Item = Value>) -> Json<Value> {
    Json(json!({"apiVersion": api, "kind": kind, "metadata": {}, "items": Value::from_iter(items)}))
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

fn failed(error: impl std::fmt::Display) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}
