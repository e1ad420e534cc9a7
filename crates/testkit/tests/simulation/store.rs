//! A custom resource for small operators, and the children that they make.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret};
use kube::CustomResource;
use kube_lookout::context::Manifest;
use kube_lookout::{Action, Context, Controller, Manager};
use kube_lookout_testkit::simulation::{self, Cluster, Simulation};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) type Outcome<T = Action> = simulation::Result<T>;

pub(crate) const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: stores.lookout.example}
spec:
  group: lookout.example
  names: {kind: Store, plural: stores}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

#[derive(CustomResource, Debug, Clone, Default, Serialize, Deserialize)]
#[kube(group = "lookout.example", version = "v1", kind = "Store", namespaced, status = "Value", schema = "disabled")]
#[serde(default)]
pub(crate) struct StoreSpec {
    pub(crate) replicas: usize,
    /// A size, an image or a setting, as each operator likes.
    pub(crate) value: String,
}

impl Store {
    pub(crate) fn reported(&self, member: &str) -> &Value {
        self.status.as_ref().map_or(&Value::Null, |status| &status[member])
    }
}

/// Applies the Store `db`.
pub(crate) async fn put<S: 'static>(cluster: &Cluster<S>, replicas: usize, value: &str) -> Outcome<()> {
    cluster.apply_object(&Store::new("db", StoreSpec { replicas, value: value.into() })).await
}

pub(crate) async fn manager(client: kube::Client) -> Outcome<Manager> {
    Ok(Manager::builder("stores").client(client).build().await?)
}

/// An operator with one controller, of Stores.
pub(crate) fn operator<S, F>(state: S, reconcile: fn(Arc<Store>, Context<Store, S>) -> F) -> Simulation
where
    S: Clone + Send + Sync + 'static,
    F: Future<Output = Outcome> + Send + 'static,
{
    let operator = async move |client| -> Outcome<Manager> {
        let manager = manager(client).await?;
        manager.add(Controller::with_state("stores", state.clone(), reconcile));
        Ok(manager)
    };
    Simulation::new(operator).install(CRD)
}

pub(crate) fn secret(name: &str, value: &str) -> Manifest<Secret> {
    Manifest::partial(json!({"metadata": {"name": name}, "stringData": {"value": value}}))
}

pub(crate) fn config_map(name: &str, value: &str) -> Manifest<ConfigMap> {
    Manifest::partial(json!({"metadata": {"name": name}, "data": {"value": value}}))
}

pub(crate) fn claim(name: &str, size: &str) -> Manifest<PersistentVolumeClaim> {
    Manifest::partial(json!({"metadata": {"name": name}, "spec": storage(size)}))
}

pub(crate) fn pod(name: &str, annotations: &Value) -> Manifest<Pod> {
    let spec = json!({"nodeName": "node-1", "containers": [{"name": "main", "image": "store"}]});
    Manifest::partial(json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}))
}

pub(crate) fn stateful_set(replicas: usize, size: &str) -> Manifest<StatefulSet> {
    let labels = json!({"store": "db"});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "store"}]}});
    Manifest::partial(json!({
        "metadata": {"name": "db"},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": template,
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage(size)}],
        },
    }))
}

fn storage(size: &str) -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}})
}
