//! An informer that reaches a namespace of a real server through the fault proxy.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::config::Kubeconfig;
use kube_lookout::client::Connect;
use kube_lookout::informer::State;
use kube_lookout::{Informer, Informers, ResourceType, Scope};
use kube_lookout_testkit::proxy::{Fault, FaultProxy};
use kube_lookout_testkit::{ControlPlane, Kubectl, eventually};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::mirror::{Contents, Mirror, contents, key_of};
use crate::{CLUSTER, PATIENCE, run};

pub(crate) struct Rig {
    pub(crate) kubectl: Kubectl,
    pub(crate) proxy: FaultProxy,
    direct: kube::Client,
}

pub(crate) struct Watched {
    pub(crate) informer: Informer<Value>,
    pub(crate) mirror: Mirror<Value>,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::on(&CLUSTER).await
    }

    pub(crate) async fn on(cluster: &ControlPlane) -> Self {
        let (kubectl, proxy) =
            (cluster.kubectl().in_new_namespace().unwrap(), FaultProxy::start(cluster).await.unwrap());
        Self { kubectl, proxy, direct: cluster.client().await.unwrap() }
    }

    pub(crate) fn run(&self, line: &str) -> String {
        run(&self.kubectl, line)
    }

    /// Creates ConfigMaps of about a kilobyte, named `map-0` and so on.
    pub(crate) async fn fill(&self, count: usize) {
        let api = kube::Api::<ConfigMap>::namespaced(self.direct.clone(), self.kubectl.namespace());
        for number in 0..count {
            let map = json!({"metadata": {"name": format!("map-{number}")}, "data": {"text": "x".repeat(1000)}});
            api.create(&Default::default(), &serde_json::from_value(map).unwrap()).await.unwrap();
        }
    }

    /// Starts an informer of ConfigMaps.
    pub(crate) async fn watch(&self) -> Watched {
        self.watch_with(self.proxy.client().await.unwrap(), ResourceType::of::<ConfigMap>())
    }

    pub(crate) fn watch_with(&self, client: kube::Client, resource: ResourceType) -> Watched {
        let informers = Informers::new(client);
        let informer = informers.get_as(resource, Scope::namespaces([self.kubectl.namespace()]));
        let mirror = Mirror::new(informer.subscribe());
        informers.start();
        Watched { informer, mirror }
    }

    /// kube's own client, which speaks HTTP/1.1 and has no deadlines.
    pub(crate) async fn plain_client(&self) -> kube::Client {
        let file = Kubeconfig::read_from(self.proxy.kubeconfig()).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        config.proxy_url = None;
        config.try_into().unwrap()
    }

    /// A client through the proxy, as a new ServiceAccount `reader` that has no rights.
    pub(crate) async fn reader(&self) -> kube::Client {
        self.run("create serviceaccount reader");
        let file = kubeconfig_as(self.proxy.kubeconfig(), json!({"token": self.run("create token reader").trim()}));
        Connect::default().kubeconfig(file.path()).connect().await.unwrap()
    }

    /// Lets `reader` do something in a namespace, such as `--verb=list --resource=pods`.
    pub(crate) fn grant(&self, namespace: &str, rule: &str) {
        let (role, reader) = (format!("role-{}", fastrand::u32(..)), self.kubectl.namespace());
        self.run(&format!("-n {namespace} create role {role} {rule}"));
        self.run(&format!("-n {namespace} create rolebinding {role} --role={role} --serviceaccount={reader}:reader"));
    }

    /// Makes the server unreachable until the proxy is healed.
    pub(crate) async fn cut_off(&self, watched: &Watched) {
        self.proxy.inject(|_| Some(Fault::Cut));
        self.proxy.cut();
        watched.failure().await;
    }

    /// Waits until the informer is live, and its cache and its events both equal a direct list. Gives the events since
    /// the last call.
    pub(crate) async fn converge(&self, Watched { informer, mirror }: &mut Watched) -> String {
        let listed = self.list(informer.resource()).await;
        eventually((listed.clone(), listed, "Live".to_owned()), async || {
            let state = format!("{:?}", informer.state());
            mirror.catch_up();
            (contents(informer), mirror.objects.clone(), state)
        })
        .await;
        std::mem::take(&mut mirror.told).join(" ")
    }

    async fn list(&self, resource: &ResourceType) -> Contents {
        let api = resource.api();
        let url = <kube::api::DynamicObject as kube::Resource>::url_path(api, Some(self.kubectl.namespace()));
        let mut list: Value = self.direct.request(http::Request::get(url).body(Vec::new()).unwrap()).await.unwrap();
        let items = list["items"].as_array_mut().unwrap().drain(..).map(|mut item| {
            (item["apiVersion"], item["kind"]) = (json!(api.api_version), json!(api.kind));
            item["metadata"].as_object_mut().unwrap().remove("managedFields");
            (key_of(&item), item)
        });
        items.collect()
    }
}

impl Watched {
    /// Waits until the informer is failing, and gives the reason.
    pub(crate) async fn failure(&self) -> String {
        self.failure_within(PATIENCE).await
    }

    pub(crate) async fn failure_within(&self, limit: Duration) -> String {
        let start = Instant::now();
        loop {
            let state: State = self.informer.state();
            if let Some(failure) = state.failure() {
                return failure.to_string();
            }
            assert!(start.elapsed() < limit, "still {state:?} after {limit:?}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

/// A copy of a kubeconfig with other credentials.
pub(crate) fn kubeconfig_as(original: &std::path::Path, user: Value) -> tempfile::NamedTempFile {
    let mut config = serde_json::to_value(Kubeconfig::read_from(original).unwrap()).unwrap();
    config["users"][0]["user"] = user;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    file
}

/// The definition of a custom type, with a schema that keeps every field.
pub(crate) fn open_schema<T: kube::CustomResourceExt>() -> String {
    let mut definition = serde_json::to_value(T::crd()).unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    definition["spec"]["versions"][0]["schema"] = schema;
    definition.to_string()
}
