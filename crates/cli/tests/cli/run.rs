use kube_lookout_testkit::{ControlPlane, eventually};
use serde_json::{Value, json};

use crate::CLUSTER;
use crate::process::{Running, assert_fails, lookout, success};
use crate::workload::{creators, scale};

#[test]
fn controllers_are_listed() {
    let listed = success(&mut lookout("", "controllers"));
    let scheduler = listed.lines().find(|line| line.starts_with("scheduler")).unwrap();
    assert_eq!(scheduler.split_whitespace().take(3).collect::<Vec<_>>(), ["scheduler", "workloads", "no"]);
    let details = success(&mut lookout("", "controllers replicaset")).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(details.contains("burstReplicas 500") && details.contains("apps replicasets/status patch"), "{details}");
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

#[test]
fn flags_and_configs_that_cannot_work_are_refused_before_any_cluster_is_looked_for() {
    for (line, cause) in [
        ("run --shards=0", "from 1 to 256"),
        ("run --shards=2 --leader-elect=false", "--shards needs Leases"),
        ("run --leader-elect-renew-deadline=20s", "longer than the renew deadline"),
        ("run --leader-elect-retry-period=2", "such as 10s"),
        ("run --namespace=Shop", "lowercase"),
        ("run --namespace=shop --controllers=scheduler", "must see every namespace"),
        ("run --admin-address=8080", "HOST:PORT"),
        ("run --kube-api-qps=NaN", "expected a number"),
        ("controllers nothing", "no controller \"nothing\""),
        ("manifests --image=a;b", "expected a reference"),
    ] {
        assert_fails(&mut lookout("missing", line), 2, &[cause]);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "replicaset: {worker: 1}").unwrap();
    for command in ["run", "dev", "manifests"] {
        assert_fails(lookout("missing", command).arg("--config").arg(file.path()), 1, &["has no setting \"worker\""]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_config_the_namespaces_and_the_rate_limit_take_effect_and_no_log_has_the_token() {
    let (kubectl, file) = (CLUSTER.kubectl(), tempfile::NamedTempFile::new().unwrap());
    scale(&kubectl, &["outside", "inside"], 6);
    std::fs::write(&file, "replicaset: {workers: 2, burstReplicas: 4}").unwrap();
    let line = "run -n inside --leader-elect=false --kube-api-qps=5 --kube-api-burst=1 --admin-address=127.0.0.1:0 \
                --log-level=trace --log-format=json --config";
    let mut running = Running::start(lookout(CLUSTER.kubeconfig(), line).arg(file.path()));
    let mut log = running.stderr.through("starting");
    let admin = running.admin();
    let accounts =
        |namespace| kubectl.run(["get", "serviceaccounts", "-o=name", "-n", namespace]).unwrap().lines().count();
    eventually((6, 1), async || (creators(&kubectl, "inside").len(), accounts("inside"))).await;
    assert_eq!(admin.metric(&["max_concurrent_reconciles", "replicaset"]), 2);
    assert!(admin.metric(&["lookout_client_throttled_requests_total"]) > 0);
    let history: Value =
        serde_json::from_str(&admin.get("/inspector/key.json?controller=replicaset&key=inside/web")).unwrap();
    let first_writes = history["runs"].as_array().unwrap().last().unwrap()["writes"].to_string();
    assert_eq!(first_writes.matches("create ").count(), 4, "{first_writes}");

    log.extend(["/metrics", "/inspector.json"].map(|path| json!(admin.get(path)).to_string()));
    running.signal("TERM");
    log.extend(running.stderr.through("stopping"));
    assert_eq!(
        (running.child.wait().unwrap().code(), creators(&kubectl, "outside").len(), accounts("outside")),
        (Some(0), 0, 0)
    );
    let token = kubectl.run(["config", "view", "--raw", "-o", "jsonpath={..token}"]).unwrap();
    assert!(log.iter().all(|line| serde_json::from_str::<Value>(line).is_ok() && !line.contains(&token)));
}

#[test]
fn a_dry_run_logs_its_writes_in_their_spans_and_stores_nothing() {
    let kubectl = CLUSTER.kubectl();
    scale(&kubectl, &["dry"], 2);
    let line = "run --dry-run -n dry --leader-elect-resource-namespace=dry --log-format=json";
    let mut running = Running::start(&mut lookout(CLUSTER.kubeconfig(), line));
    let record: Value = serde_json::from_str(&running.stderr.until("dry run: would create pods")).unwrap();
    let span =
        json!({"name": "reconcile", "controller": "replicaset", "key": "dry/web", "trigger": "the controller started"});
    assert_eq!(record["span"], span);
    running.stderr.until("status");
    assert_eq!(running.end("INT"), Some(0));
    assert_eq!(kubectl.run(["get", "pods,serviceaccounts,leases,events", "-n=dry", "-o=name"]).unwrap(), "");
    assert_eq!(kubectl.run(["get", "replicaset/web", "-n=dry", "-o=jsonpath={.status}"]).unwrap(), r#"{"replicas":0}"#);
}

#[tokio::test]
async fn a_log_that_is_not_read_holds_up_neither_the_controllers_nor_a_signal() {
    let side = CLUSTER.kubectl().in_new_namespace().unwrap();
    let line = format!("run --controllers replicaset --log-level trace --namespace {}", side.namespace());
    let (_unread, mut pipe) = std::io::pipe().unwrap();
    let filler = pipe.try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut std::io::Read::take(std::io::repeat(b'\n'), 1 << 20), &mut pipe));
    let mut child = lookout(CLUSTER.kubeconfig(), &line).stderr(filler).spawn().unwrap();
    scale(&side, &[side.namespace()], 3);
    eventually(3, async || side.run(["get", "pods", "-o=name"]).unwrap().lines().count()).await;
    success(std::process::Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]));
    assert_eq!(child.wait().unwrap().code(), Some(0));
}
