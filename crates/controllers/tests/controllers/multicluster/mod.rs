//! Three real servers: a host, and two that are its tenants or members. Tests take turns with them.

mod extras;
mod federation;
mod isolation;
mod syncer;

use std::sync::LazyLock;

use base64::Engine;
use kube_lookout_controllers::Config;
use kube_lookout_testkit::Kubectl;
use kube_lookout_testkit::proxy::{Fault, FaultProxy};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{Cluster, own_definitions, shared_data};
use crate::objects::{list, object};
use crate::scenario::Side;

const NAMES: [&str; 2] = ["one", "two"];

static OPEN: LazyLock<Mutex<Trio>> =
    LazyLock::new(|| Mutex::new(Trio::start(&[own_definitions("tenant-syncer,cluster-health")])));

struct Trio {
    /// The host's controllers reach the others through these.
    proxies: [FaultProxy; 2],
    host: Cluster,
    others: [Cluster; 2],
}

impl Trio {
    fn lock() -> MutexGuard<'static, Self> {
        let trio = OPEN.lock();
        trio.thaw();
        trio
    }

    fn start(definitions: &[String]) -> Self {
        let others = [(); 2].map(|()| std::thread::spawn(|| Cluster::with_nodes(&[])));
        let (host, others) = (Cluster::start(), others.map(|started| started.join().unwrap()));
        definitions.iter().for_each(|text| host.install(text));
        for cluster in others.iter().chain([&host]) {
            cluster.start_these(&"namespace,volume-binder".parse().unwrap(), &Config::default());
        }
        let proxies = others.each_ref().map(|other| host.runtime.block_on(FaultProxy::start(&other.plane)).unwrap());
        for (name, proxy) in NAMES.into_iter().zip(&proxies) {
            let kubeconfig = std::fs::read_to_string(proxy.kubeconfig()).unwrap();
            let profile = json!({"metadata": {"labels": {"name": name}}, "spec": {"clusterManager": {"name": "test"}}});
            host.plane.kubectl().put(&list([
                virtual_cluster(name, name, &kubeconfig),
                object("multicluster.x-k8s.io/v1alpha1", "ClusterProfile", name, profile),
                object("v1", "Secret", &format!("{name}-kubeconfig"), json!({"stringData": {"value": kubeconfig}})),
            ]));
        }
        Self { proxies, host, others }
    }

    fn syncer(&self, config: Config) -> AbortOnDropHandle<()> {
        self.host.start_for_now("tenant-syncer", &config.set("tenant-syncer", "virtualNodeExpiry", "1s").unwrap())
    }

    /// A new namespace of a tenant, and its counterpart in the host.
    fn namespace(&self, tenant: usize, name: &str) -> [Kubectl; 2] {
        let own = self.others[tenant].plane.kubectl().in_namespace(name);
        own.put(&object("v1", "Namespace", name, json!({})));
        [own, self.host.plane.kubectl().in_namespace(&format!("{}-{name}", NAMES[tenant]))]
    }

    fn freeze(&self, other: usize) {
        self.proxies[other].inject(|_| Some(Fault::Freeze));
        self.proxies[other].freeze();
    }

    fn thaw(&self) {
        for proxy in &self.proxies {
            proxy.heal();
            proxy.cut();
        }
    }
}

fn virtual_cluster(name: &str, key: &str, kubeconfig: &str) -> Value {
    let annotations = json!({"tenancy.x-k8s.io/admin-kubeconfig": base64::prelude::BASE64_STANDARD.encode(kubeconfig)});
    let more = json!({
        "metadata": {"annotations": annotations},
        "spec": {"clusterVersionName": "test"},
        "status": {"phase": "Running", "clusterNamespace": key},
    });
    object("tenancy.x-k8s.io/v1alpha1", "VirtualCluster", name, more)
}

fn map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name, json!({"data": {"key": value}}))
}

#[test]
#[ignore = "needs ../shared"]
fn the_public_definitions_serve_as_well() {
    let paths = ["virtualclusters", "clusterprofiles"].map(|name| format!("multicluster/{name}-crd.yaml"));
    let trio = Trio::start(&paths.map(|path| shared_data(&path)));
    syncer::run_a_pod(&trio);
    federation::lose_and_regain_a_member(&trio);
    federation::share_an_ingress(&trio);
}
