//! Clusters with simulated nodes and metrics, under upstream's controllers or under Lookout's.

use std::future::pending;
use std::path::Path;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use kube_lookout::admin::Admin;
use kube_lookout::client::Connect;
use kube_lookout::source::{Request, Response, Source, SourceError};
use kube_lookout::{Informers, Manager, Scope};
use kube_lookout_controllers::{Config, Registration, Selection};
use kube_lookout_testkit::{ControlPlane, Kubectl, SimulatedMetrics, SimulatedNodes, Upstream};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use crate::csr::AUTHORITY;
use crate::objects::{list, merged};
use crate::scenario::Side;

/// Lookout's controllers hear of everything this late, so one that trusts its cache overshoots.
const POD_LAG: Duration = Duration::from_millis(300);
const OTHER_LAG: Duration = Duration::from_millis(100);

/// All that upstream has too, but for `nodelifecycle`, which would fail the nodes that tests make by hand.
pub(crate) const COMPARED: &str = "*,scheduler,csr,daemonset,cronjob,replicationcontroller,endpointslicemirroring,\
    clusterrole-aggregation,ephemeral-volume,serviceaccount-token,taint-eviction";

pub(crate) struct Cluster {
    pub(crate) runtime: Runtime,
    _metrics: SimulatedMetrics,
    pub(crate) plane: ControlPlane,
}

impl Cluster {
    /// It has no controllers.
    pub(crate) fn start() -> Self {
        Self::with_nodes(&["node-1", "node-2", "node-3"])
    }

    pub(crate) fn with_nodes(names: &[&str]) -> Self {
        let builder =
            ControlPlane::builder().api_server_flag("--disable-admission-plugins=StorageObjectInUseProtection");
        let builder = builder.api_server_flag(format!("--client-ca-file={}", AUTHORITY[0].display()));
        let builder = builder.api_server_flag("--service-cluster-ip-range=10.96.0.0/16,fd00:96::/108");
        let plane =
            builder.api_server_flag("--enable-admission-plugins=OwnerReferencesPermissionEnforcement").start().unwrap();
        let runtime = Runtime::new().unwrap();
        let metrics = runtime.block_on(async {
            let client = plane.client().await.unwrap();
            let nodes = SimulatedNodes::new(client.clone(), &Informers::new(client)).booting_guests().with_heartbeats();
            tokio::spawn(nodes.clone().run(pending()));
            nodes.add(names.iter().copied()).await.unwrap();
            SimulatedMetrics::start(&plane).await.unwrap().with_custom_and_external().await.unwrap()
        });
        Self { runtime, _metrics: metrics, plane }
    }

    pub(crate) fn start_upstream(&self, controllers: &str, flags: &str) -> [Upstream; 2] {
        let names: Vec<_> = controllers
            .parse::<Selection>()
            .unwrap()
            .controllers()
            .flat_map(|controller| controller.upstream)
            .copied()
            .collect();
        let [certificate, key] = AUTHORITY.each_ref().map(|path| path.display());
        let usual = "--leader-elect=false --kube-api-qps=500 --kube-api-burst=500";
        let all = format!(
            "{usual} --controllers={} {flags} --cluster-signing-cert-file={certificate} --cluster-signing-key-file={key}",
            names.join(",")
        );
        [
            self.plane.start_controller_manager(all.split_whitespace()).unwrap(),
            self.plane.start_scheduler(usual.split(' ')).unwrap(),
        ]
    }

    /// Each has caches of its own that lag, and only the rights that it declares. Gives the metrics of one of them.
    pub(crate) fn start_ours(&self, controllers: &str, config: Value) -> Admin {
        self.start_these(&controllers.parse().unwrap(), &self.config(config))
    }

    pub(crate) fn config(&self, settings: Value) -> Config {
        let signing = json!({"csr": {"signingCertFile": AUTHORITY[0], "signingKeyFile": AUTHORITY[1]}});
        let signing =
            merged(signing, json!({"serviceaccount-token": {"privateKeyFile": self.plane.service_account_key()}}));
        Config::try_from(merged(signing, settings)).unwrap().root_ca(self.plane.root_ca())
    }

    pub(crate) fn start_these(&self, controllers: &Selection, config: &Config) -> Admin {
        let start = |controller| self.start_one(controller, config, Scope::all_namespaces()).0;
        controllers.controllers().map(start).collect::<Vec<_>>().remove(0)
    }

    /// Like those, but within one namespace, and only until the handle is dropped.
    pub(crate) fn start_in(&self, side: &Kubectl, controller: &str, config: &Config) -> (Admin, AbortOnDropHandle<()>) {
        let (admin, task) =
            self.start_one(Registration::named(controller).unwrap(), config, Scope::namespaces([side.namespace()]));
        (admin, AbortOnDropHandle::new(task))
    }

    /// The same, in every namespace.
    pub(crate) fn start_for_now(&self, controller: &str, config: &Config) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(
            self.start_one(Registration::named(controller).unwrap(), config, Scope::all_namespaces()).1,
        )
    }

    pub(crate) fn install(&self, definitions: &str) {
        let kubectl = self.plane.kubectl();
        let names = kubectl.run_with_input(["apply", "--server-side", "-o=name", "-f=-"], definitions).unwrap();
        kubectl
            .run(["wait", "--for=condition=Established", "--timeout=120s"].into_iter().chain(names.lines()))
            .unwrap();
    }

    fn start_one(&self, controller: &Registration, config: &Config, scope: Scope) -> (Admin, JoinHandle<()>) {
        let kubeconfig = self.account_for(controller, config);
        let manager = self.runtime.block_on(async {
            let client = connect(kubeconfig.path()).await;
            let builder = Manager::builder("test").client(client.clone()).scope(scope);
            builder.informers(Informers::new(Lagging(client))).build().await.unwrap()
        });
        controller.name.parse::<Selection>().unwrap().add_to(&manager, config).unwrap();
        (manager.admin(), self.runtime.spawn(async { manager.run_until(pending()).await.unwrap() }))
    }

    fn account_for(&self, controller: &Registration, config: &Config) -> tempfile::NamedTempFile {
        let name = controller.name;
        let rules = controller.rules(config);
        let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": name}));
        let (role, user) = (json!({"kind": "ClusterRole", "name": name}), json!({"kind": "User", "name": name}));
        let items = [
            json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules}),
            json!({"apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata, "roleRef": role, "subjects": [user]}),
        ];
        self.plane.kubectl().put(&list(items));
        let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(self.plane.kubeconfig()).unwrap()).unwrap();
        kubeconfig["users"][0]["user"]["as"] = json!(name);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        file
    }
}

/// The CRDs that `lookout manifests` prints for some controllers.
pub(crate) fn own_definitions(controllers: &str) -> String {
    list(controllers.parse::<Selection>().unwrap().definitions().iter().map(|it| json!(it))).to_string()
}

pub(crate) fn shared_data(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data").join(path)).unwrap()
}

pub(crate) async fn connect(kubeconfig: &Path) -> kube::Client {
    Connect::default().kubeconfig(kubeconfig).connect().await.unwrap()
}

pub(crate) struct Lagging(pub(crate) kube::Client);

impl Source for Lagging {
    fn open(&self, request: Request) -> BoxFuture<'_, Result<Response, SourceError>> {
        let lag = if request.resource.api().kind == "Pod" { POD_LAG } else { OTHER_LAG };
        Box::pin(async move {
            let response = self.0.open(request).await?;
            let encoding = response.encoding();
            let delayed = response.map(move |chunk| async move {
                tokio::time::sleep(lag).await;
                chunk
            });
            Ok(Response::new(encoding, delayed.buffered(10_000)))
        })
    }
}
