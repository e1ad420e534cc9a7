use kube_lookout_testkit::ControlPlane;
use serde_json::json;

use crate::process::{Running, lookout, success};

#[test]
fn controllers_are_listed() {
    let listed = success(&mut lookout("", "controllers"));
    let scheduler = listed.lines().find(|line| line.starts_with("scheduler")).unwrap();
    assert_eq!(scheduler.split_whitespace().take(3).collect::<Vec<_>>(), ["scheduler", "workloads", "no"]);
}

#[test]
fn the_defaults_run_only_while_the_upstream_lease_is_not_being_renewed() {
    let cluster = ControlPlane::builder().start().unwrap();
    let kubectl = cluster.kubectl();
    let renew = |seconds: u32| {
        let now = format!("{:.6}", jiff::Timestamp::now());
        let spec = json!({"holderIdentity": "upstream", "leaseDurationSeconds": seconds, "renewTime": now});
        let metadata = json!({"namespace": "kube-system", "name": "kube-controller-manager"});
        let lease =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
        kubectl.apply(lease.to_string()).unwrap();
    };

    renew(120);
    let mut defaults = Running::start(&mut lookout(cluster.kubeconfig(), "run"));
    let mut named = Running::start(&mut lookout(cluster.kubeconfig(), "run --controllers serviceaccount"));
    defaults.stderr.until("watching the Lease");
    named.stderr.until("watching the Lease");
    renew(1);
    defaults.stderr.until("error: kube-controller-manager is running (\"upstream\"");
    assert_eq!(defaults.child.wait().unwrap().code(), Some(1));
    named.stderr.until("WARN kube-controller-manager is running");
    assert_eq!(named.end("TERM"), Some(0));

    let mut running = Running::start(&mut lookout(cluster.kubeconfig(), "run --leader-elect=false"));
    kubectl.apply(include_str!("../../../../examples/web.yaml")).unwrap();
    kubectl.run(["wait", "replicaset/web", "--for=jsonpath={.status.replicas}=3", "--timeout=60s"]).unwrap();
    assert_eq!(running.end("INT"), Some(0));
}
