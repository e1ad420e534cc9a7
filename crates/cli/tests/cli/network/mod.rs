//! The network controllers, with real clients.

mod dns;
mod load_balancer;
mod routes;
mod vip;

use std::path::Path;
use std::process::Command;

use kube_lookout_testkit::{Binaries, ControlPlane};
use serde_json::{Value, json};

use crate::CLUSTER;
use crate::process::{Running, assert_fails, lookout, success};

const ISOLATED: &str = "LOOKOUT_TEST_IS_ISOLATED";

/// Runs the calling test again in a network namespace of its own, which has only loopback, and there calls `test`.
fn in_own_network(test: impl AsyncFnOnce(ControlPlane)) {
    if std::env::var_os(ISOLATED).is_some() {
        ip("link set lo up");
        return tokio::runtime::Runtime::new().unwrap().block_on(test(dual_stack()));
    }
    Binaries::locate(None).unwrap();
    let mut command = Command::new("unshare");
    command.arg("--net").arg(std::env::current_exe().unwrap()).env(ISOLATED, "1");
    let report = success(command.args(["--exact", "--ignored", std::thread::current().name().unwrap()]));
    assert!(report.contains("1 passed"), "{report}");
}

fn dual_stack() -> ControlPlane {
    ControlPlane::builder().api_server_flag("--service-cluster-ip-range=10.96.0.0/16,fd00:96::/108").start().unwrap()
}

fn ip(line: &str) -> String {
    success(Command::new("ip").args(line.split(' ')))
}

/// Makes `edge`, whose link leads nowhere.
fn add_interface() {
    ip("link add edge type veth peer name far");
    ["edge", "far"].into_iter().for_each(|end| _ = ip(&format!("link set {end} up")));
    ip("address add 192.0.2.1/24 dev edge");
    ip("address add 2001:db8::1/64 dev edge nodad");
}

fn run(kubeconfig: &Path, folder: &Path, flags: &str, config: &Value) -> Running {
    let file = folder.join("config.json");
    std::fs::write(&file, config.to_string()).unwrap();
    Running::start(lookout(kubeconfig, &format!("run --leader-elect=false {flags} --config")).arg(file))
}

fn put(cluster: &ControlPlane, items: impl IntoIterator<Item = Value>) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(items)});
    cluster.kubectl().run_with_input(["apply", "-f=-"], list.to_string()).unwrap();
}

fn service(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

fn slice(service: &str, family: &str, ports: &Value, endpoints: impl IntoIterator<Item = Value>) -> Value {
    let metadata = json!({"name": format!("{service}-{}", family.to_lowercase()), "labels": {"kubernetes.io/service-name": service}});
    json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": family, "ports": ports, "endpoints": Value::from_iter(endpoints)})
}

fn node(name: &str, addresses: &[&str], networks: &[&str]) -> Value {
    let addresses = Value::from_iter(addresses.iter().map(|address| json!({"type": "InternalIP", "address": address})));
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"podCIDRs": networks}, "status": {"addresses": addresses}})
}

#[test]
fn a_bad_network_pool_or_port_is_refused_by_name() {
    let (folder, taken) = (tempfile::tempdir().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let busy = format!("dns --dns-address={}", taken.local_addr().unwrap());
    for (flags, config, code, cause) in [
        ("dns --dns-address=127.0.0.1:70000", "", 2, "--dns-address"),
        ("dns --dns-address=localhost", "", 2, "--dns-address"),
        (&busy, "", 1, "cannot listen on its address"),
        ("dns", "dns: {zone: 'a b'}", 1, "dns.zone must be"),
        ("ingress-ip --ingress-ip-cidr=192.0.2.0/33", "", 2, "--ingress-ip-cidr"),
        ("ingress-ip", "", 1, "cidr is required"),
        ("ingress-ip,service-lb", "", 1, "would fight"),
        ("service-lb", "", 1, "addressPool is required"),
        ("service-lb", "service-lb: {addressPool: 127.0.8.1/24}", 1, "service-lb.addressPool must be"),
        ("route", "route: {clusterCIDRs: [everything]}", 1, "route.clusterCIDRs must be"),
        ("route --dry-run", "route: {clusterCIDRs: [198.19.0.0/16]}", 1, "no dry run"),
        ("vip", "vip: {interface: \"eth0\\nnotify\"}", 1, "vip.interface must be"),
        ("vip", "vip: {configMap: a/b, output: missing/file, reloadCommand: ['true']}", 1, "cannot write its output"),
    ] {
        let file = folder.path().join("config.yaml");
        std::fs::write(&file, config).unwrap();
        assert_fails(
            lookout(CLUSTER.kubeconfig(), &format!("run --controllers={flags} --config")).arg(file),
            code,
            &[cause],
        );
    }
}

#[test]
fn manifests_put_vip_on_each_node_with_rights_of_its_own_and_give_dns_a_service() {
    let kubectl = CLUSTER.kubectl().in_namespace("printed");
    let (namespace, read) =
        (kubectl.namespace(), |line: &str| kubectl.run(line.split(' ')).unwrap_or_else(|error| error.to_string()));
    CLUSTER
        .kubectl()
        .apply(success(&mut lookout("", &format!("manifests --controllers=replicaset,dns,route,vip -n {namespace}"))))
        .unwrap();
    assert_eq!(
        read("get daemonset lookout-vip -o=jsonpath={..hostNetwork},{..containers[*].name},{..args[1]}"),
        "true,lookout keepalived,--controllers=vip"
    );
    assert_eq!(read("get deployment lookout -o=jsonpath={..hostNetwork},{..args[1]}"), ",--controllers=replicaset,dns");
    assert_eq!(
        read("get deployment lookout-edge -o=jsonpath={..hostNetwork},{..add[*]},{..nodeSelector.*}"),
        "true,NET_ADMIN,true"
    );
    assert_eq!(read("get service lookout-dns -o=jsonpath={..targetPort}"), "5353 5353");
    assert!(read("get configmap lookout -o=yaml").contains(":5353"));
    let may = |account| {
        read(&format!("auth can-i create pods --as=system:serviceaccount:{namespace}:{account}")).contains("yes")
    };
    assert_eq!(["lookout", "lookout-vip"].map(may), [true, false]);
}
