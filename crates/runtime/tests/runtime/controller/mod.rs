//! Controllers on a real server. [`scheduling`] uses a script and a paused clock instead.

mod events;
mod failures;
mod own_writes;
mod reads;
mod scheduling;
pub(crate) mod website;
mod writes;

use std::fmt::Debug;
use std::future::pending;
use std::hash::Hash;
use std::sync::{Arc, LazyLock};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, CustomResourceExt};
use kube_lookout::controller::ReconcileError;
use kube_lookout::manager::Builder;
use kube_lookout::{Context, Controller, Manager, ObjectKey, Scope};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::Request;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use crate::rig::{Rig, open_schema};
use crate::{CLUSTER, PATIENCE};

#[derive(CustomResource, Debug, Clone, Default, Serialize, Deserialize)]
#[kube(
    group = "controlled.example",
    version = "v1",
    kind = "Gadget",
    namespaced,
    status = "Value",
    schema = "disabled"
)]
#[serde(default)]
pub(crate) struct GadgetSpec {
    pub(crate) size: u32,
    parts: Vec<Part>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Part {
    name: String,
    size: u32,
}

pub(crate) fn install(definition: &str, name: &str) {
    CLUSTER.kubectl().apply(definition).unwrap();
    CLUSTER.kubectl().run(["wait", "--for=condition=Established", "--timeout=60s", "crd", name]).unwrap();
}

impl Rig {
    /// A manager of its namespace, through its proxy.
    pub(crate) async fn manager(&self) -> Builder {
        Manager::builder("test")
            .client(self.proxy.client().await.unwrap())
            .scope(Scope::namespaces([self.kubectl.namespace()]))
    }

    pub(crate) async fn start<T, S, E: ReconcileError, K: Hash + Eq + Clone + Debug + Send + Sync + 'static>(
        &self,
        controller: Controller<T, S, E, K>,
    ) -> AbortOnDropHandle<()> {
        start(self.manager().await.build().await.unwrap(), controller)
    }

    /// A context for the ConfigMap `owner`, which it creates.
    pub(crate) async fn context(&self, manager: Builder) -> Context<ConfigMap> {
        self.run("create configmap owner");
        let key = ObjectKey::new(self.kubectl.namespace(), "owner");
        manager.build().await.unwrap().arguments("test", &key, ()).await.unwrap().unwrap().1
    }

    pub(crate) fn gadget(&self, name: &str, spec: &Value) {
        static INSTALLED: LazyLock<()> = LazyLock::new(|| install(&open_schema::<Gadget>(), Gadget::crd_name()));
        LazyLock::force(&INSTALLED);
        let gadget =
            json!({"apiVersion": "controlled.example/v1", "kind": "Gadget", "metadata": {"name": name}, "spec": spec});
        self.kubectl.apply(gadget.to_string()).unwrap();
    }

    pub(crate) async fn prints(&self, line: &str, expected: &str) {
        eventually(expected, async || self.kubectl.run(line.split(' ')).unwrap_or_else(|error| error.to_string()))
            .await;
    }

    pub(crate) fn take_writes(&self) -> Vec<Request> {
        self.proxy.take_requests().into_iter().filter(Request::is_write).collect()
    }
}

pub(crate) fn start<T, S, E: ReconcileError, K: Hash + Eq + Clone + Debug + Send + Sync + 'static>(
    manager: Manager,
    controller: Controller<T, S, E, K>,
) -> AbortOnDropHandle<()> {
    manager.add(controller);
    AbortOnDropHandle::new(tokio::spawn(async { manager.run_until(pending()).await.unwrap() }))
}

/// What reconcilers say of their passes.
pub(crate) struct Passes<T = String>(UnboundedReceiver<T>);

pub(crate) fn passes<T>() -> (UnboundedSender<T>, Passes<T>) {
    let (sender, receiver) = unbounded_channel();
    (sender, Passes(receiver))
}

impl<T> Passes<T> {
    pub(crate) async fn next(&mut self) -> T {
        tokio::time::timeout(PATIENCE, self.0.recv()).await.expect("no pass came").unwrap()
    }
}

impl Passes {
    /// Gives the other passes that came first.
    pub(crate) async fn until(&mut self, expected: &str) -> Vec<String> {
        let mut others = Vec::new();
        loop {
            match tokio::time::timeout(PATIENCE, self.0.recv()).await.ok().flatten() {
                Some(pass) if pass == expected => return others,
                Some(pass) => others.push(pass),
                None => panic!("no {expected:?} after {others:?}"),
            }
        }
    }
}

pub(crate) fn name<T: kube::Resource>(object: &Arc<T>) -> &str {
    object.meta().name.as_deref().unwrap()
}
