//! Reconcilers that are written the obvious way lose nothing, and come to rest. All of these run on a real server.

mod applies;
mod calls;
mod database;
mod failures;
mod finalizers;
mod loops;
mod prune;
mod requests;
mod selectors;
mod status;
mod takeover;

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, LazyLock};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{CustomResource, ResourceExt};
use kube_lookout::admin::Admin;
use kube_lookout::context::{Kind, Manifest};
use kube_lookout::manager::Builder;
use kube_lookout::{Action, Context, Controller, Manager, Scope};
use kube_lookout_testkit::eventually;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::controller::{Gadget, install};
use crate::rig::Rig;

type Cx = Context<Gadget>;
type Reconciled = anyhow::Result<Action>;

/// Unlike a `Gadget`, it has a schema: its conditions are a map, and the server knows each of its fields.
#[derive(CustomResource, Debug, Clone, Default, Serialize, Deserialize)]
#[kube(
    group = "controlled.example",
    version = "v1",
    kind = "Sprocket",
    namespaced,
    status = "Value",
    schema = "disabled"
)]
#[serde(default)]
struct SprocketSpec {
    teeth: i32,
}

const SPROCKETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: sprockets.controlled.example}
spec:
  group: controlled.example
  names: {kind: Sprocket, plural: sprockets}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {type: object, properties: {teeth: {type: integer}}}
          status:
            type: object
            properties:
              phase: {type: string}
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items: {type: object, required: [type], properties: {type: {type: string}}, x-kubernetes-preserve-unknown-fields: true}
";

/// Everything that this process has logged since the first manager of these tests began.
static LOG: LazyLock<Arc<Log>> = LazyLock::new(|| {
    let log = Arc::new(Log::default());
    tracing_subscriber::fmt().with_ansi(false).with_writer(log.clone()).init();
    log
});

#[derive(Default)]
struct Log(Mutex<Vec<u8>>);

impl std::io::Write for &Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The lines of the log that have all of these texts.
fn logged(texts: &[&str]) -> Vec<String> {
    let log = String::from_utf8_lossy(&LOG.0.lock()).into_owned();
    log.lines().filter(|line| texts.iter().all(|text| line.contains(text))).map(String::from).collect()
}

/// A manager that runs until it is dropped.
struct Operator {
    admin: Admin,
    _task: AbortOnDropHandle<()>,
}

impl Operator {
    async fn start(builder: Builder, add: impl FnOnce(&Manager)) -> Self {
        LazyLock::force(&LOG);
        let manager = builder.build().await.unwrap();
        add(&manager);
        let admin = manager.admin();
        Self {
            admin,
            _task: AbortOnDropHandle::new(tokio::spawn(async { manager.run_until(pending()).await.unwrap() })),
        }
    }

    /// The sum of the series that begin with this text.
    fn metric(&self, start: &str) -> f64 {
        let text = self.admin.metrics();
        let series = Vec::from_iter(text.lines().filter(|line| line.starts_with(start)));
        assert!(!series.is_empty(), "there is no {start}");
        series.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

/// Shows that controllers have finished with an object, by labelling it and waiting until each has seen the label.
#[derive(Clone, Default)]
struct Pokes(Arc<Mutex<BTreeMap<String, String>>>);

impl Pokes {
    fn controller<T: Kind, F: Future<Output = Reconciled> + Send + 'static>(
        &self,
        name: &'static str,
        reconcile: impl Fn(Arc<T>, Context<T>) -> F + Send + Sync + 'static,
    ) -> Controller<T, (), anyhow::Error> {
        let seen = self.0.clone();
        seen.lock().insert(name.into(), String::new());
        Controller::new(name, move |object: Arc<T>, cx| {
            let (seen, poke) = (seen.clone(), object.labels().get("poke").cloned().unwrap_or_default());
            let reconciled = reconcile(object, cx);
            async move { reconciled.await.inspect(|_| _ = seen.lock().insert(name.into(), poke)) }
        })
    }

    /// Each reconcile begins only when the one before has ended, with all that follows its function.
    async fn settle(&self, rig: &Rig, object: &str) {
        for _ in 0..3 {
            let poke = fastrand::u32(..).to_string();
            rig.run(&format!("label {object} poke={poke} --overwrite"));
            eventually(true, async || self.0.lock().values().all(|seen| *seen == poke)).await;
        }
    }

    async fn assert_at_rest(&self, rig: &Rig, object: &str) {
        self.settle(rig, object).await;
        rig.take_writes();
        self.settle(rig, object).await;
        assert_eq!(rig.written(), [""; 0]);
    }
}

impl Rig {
    /// A rig with the `Gadget` `a`.
    async fn with_gadget(size: u32) -> Self {
        let rig = Self::new().await;
        rig.resize(size);
        rig
    }

    fn resize(&self, size: u32) {
        self.gadget("a", &json!({"size": size}));
    }

    fn sprocket(&self, teeth: i64) {
        static INSTALLED: LazyLock<()> = LazyLock::new(|| install(SPROCKETS, "sprockets.controlled.example"));
        LazyLock::force(&INSTALLED);
        let mut sprocket = json!(Sprocket::new("a", SprocketSpec::default()));
        sprocket["spec"]["teeth"] = json!(teeth);
        self.kubectl.apply(sprocket.to_string()).unwrap();
    }

    async fn operator(&self, add: impl FnOnce(&Manager)) -> Operator {
        Operator::start(self.manager().await, add).await
    }

    fn labelled(&self, selector: &str) -> Scope {
        Scope::namespaces([self.kubectl.namespace()]).labels(selector).unwrap()
    }

    fn read(&self, what: &str, path: &str) -> String {
        self.run(&format!("get {what} --show-managed-fields -o jsonpath={path}"))
    }

    async fn shows(&self, what: &str, path: &str, expected: &str) {
        self.prints(&format!("get {what} -o jsonpath={path}"), expected).await;
    }

    async fn has(&self, what: &str, names: &str) {
        self.shows(what, "{.items[*].metadata.name}", names).await;
    }

    /// Waits for a Warning with this reason, and gives its note.
    async fn warning(&self, reason: &str) -> String {
        let notes =
            || self.read(&format!("events --field-selector=type=Warning,reason={reason}"), "{.items[*].message}");
        eventually(false, async || notes().is_empty()).await;
        notes()
    }

    /// The writes since the last call, such as `DELETE secrets/a`.
    fn written(&self) -> Vec<String> {
        let tail = |path: &str| path.rsplit(&format!("{}/", self.kubectl.namespace())).next().unwrap().to_owned();
        self.take_writes().iter().map(|write| format!("{} {}", write.method(), tail(write.path()))).collect()
    }

    fn deleted(&self) -> Vec<String> {
        self.written().iter().filter_map(|write| write.strip_prefix("DELETE ").map(String::from)).collect()
    }
}

fn secret(name: &str) -> Manifest<Secret> {
    Manifest::partial(json!({"metadata": {"name": name}, "stringData": {"key": "mine"}}))
}

fn map(name: &str, data: &Value) -> Manifest<ConfigMap> {
    Manifest::partial(json!({"metadata": {"name": name}, "data": data}))
}

fn random() -> String {
    fastrand::u64(..).to_string()
}
