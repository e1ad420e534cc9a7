//! Several processes, and the real kube-controller-manager, on one cluster.

use std::path::Path;

use kube_lookout_testkit::proxy::{FaultProxy, Request};
use kube_lookout_testkit::{ControlPlane, Kubectl, eventually};

use crate::CLUSTER;
use crate::process::{Running, lookout};
use crate::workload::{creators, scale};

const BRIEF: &str =
    "--leader-elect-lease-duration=8s --leader-elect-renew-deadline=6s --leader-elect-retry-period=500ms";

fn run(kubeconfig: impl AsRef<Path>, flags: &str) -> Running {
    Running::start(&mut lookout(kubeconfig, &format!("run --admin-address=127.0.0.1:0 {BRIEF} {flags}")))
}

fn lease(kubectl: &Kubectl, field: &str) -> String {
    let output = format!("-o=jsonpath={{.spec.{field}}}");
    kubectl.run(["get", "lease", "kube-controller-manager", "-n=kube-system", &output]).unwrap_or_default()
}

#[tokio::test(flavor = "multi_thread")]
async fn lookout_and_the_real_controller_manager_take_turns_at_one_lease() {
    const GO: &str = "kube-controller-manager";
    let cluster = ControlPlane::builder().start().unwrap();
    let (kubectl, proxy) = (cluster.kubectl(), FaultProxy::start(&cluster).await.unwrap());
    let start_ours = || run(cluster.kubeconfig(), "--leader-elect-resource-name=kube-controller-manager");
    let start_theirs = || {
        let through_proxy = format!("--kubeconfig={}", proxy.kubeconfig().display());
        cluster
            .start_controller_manager(BRIEF.split(' ').chain(["--controllers=replicaset-controller", &through_proxy]))
            .unwrap()
    };
    let acts = async |who: &str, namespace: &str| {
        scale(&kubectl, &[namespace], 2);
        eventually([who; 2], async || creators(&kubectl, namespace)).await;
    };
    // Renewals are at least half a second apart, so this many span more than the Lease's duration.
    let holds_on = async || {
        let holder = lease(&kubectl, "holderIdentity");
        for _ in 0..20 {
            let before = lease(&kubectl, "renewTime");
            eventually(true, async || lease(&kubectl, "renewTime") != before).await;
        }
        assert_eq!(lease(&kubectl, "holderIdentity"), holder);
    };

    let theirs = start_theirs();
    acts(GO, "first").await;
    let mut ours = start_ours();
    ours.stderr.until("another replica leads");
    holds_on().await;
    acts(GO, "second").await;

    drop(theirs);
    acts("replicaset", "third").await;
    proxy.take_requests();
    let mut theirs = start_theirs();
    eventually(true, async || proxy.take_requests().iter().any(|request| request.path().contains("/leases/"))).await;
    holds_on().await;
    acts("replicaset", "fourth").await;

    assert_eq!(ours.end("TERM"), Some(0));
    acts(GO, "fifth").await;
    theirs.check_running().unwrap();
    assert_eq!(lease(&kubectl, "leaseTransitions"), "2");
}

#[tokio::test(flavor = "multi_thread")]
async fn three_replicas_hold_a_third_each_and_one_is_killed_under_load() {
    const PODS: usize = 20;
    let cluster = ControlPlane::builder().start().unwrap();
    let (kubectl, namespaces) = (cluster.kubectl(), Vec::from_iter((0..90).map(|number| format!("team-{number}"))));
    let total = |pods_each: usize| (namespaces.len() * pods_each) as u64;
    let mut watch = Running::start(&mut lookout(cluster.kubeconfig(), "watch pods -A -o json --metadata-only"));
    watch.stdout.until("SYNCED");
    // The limit keeps the killed replica at work for long enough to be caught at it.
    let mut replicas = [(); 3]
        .map(|()| run(cluster.kubeconfig(), "--controllers=replicaset,serviceaccount --shards=12 --kube-api-qps=100"));
    let admins = replicas.each_mut().map(Running::admin);
    eventually([4; 3], async || admins.each_ref().map(|admin| admin.metric(&["lookout_shards_held"]))).await;

    scale(&kubectl, &namespaces, 2);
    let stored = |name: &str| admins.each_ref().map(|admin| admin.metric(&[name, "resource=\"pods\""]));
    eventually(total(2), async || stored("lookout_cache_objects").iter().sum::<u64>()).await;
    let (objects, bytes) = (stored("lookout_cache_objects"), stored("lookout_cache_bytes"));
    println!("pods of each replica: {objects:?}, in bytes: {bytes:?}");
    assert!(bytes.iter().all(|share| (20..=47).contains(&(share * 100 / bytes.iter().sum::<u64>()))), "{bytes:?}");

    std::thread::scope(|scope| {
        scope.spawn(|| scale(&kubectl, &namespaces, PODS));
        while admins[0].metric(&["controller_runtime_active_workers", "replicaset"]) == 0
            || admins[0].metric(&["lookout_cache_objects", "resource=\"pods\""]) < objects[0] + 30
        {
            assert!(admins[0].metric(&["lookout_cache_objects", "resource=\"pods\""]) < objects[0] * PODS as u64 / 2);
        }
        assert_eq!(replicas[0].end("KILL"), None);
    });
    let sizes = async || kubectl.run(["get", "replicasets", "-A", "-o=jsonpath={.items[*].status.replicas}"]).unwrap();
    eventually(vec![PODS.to_string(); namespaces.len()].join(" "), sizes).await;
    eventually([6; 2], async || [1, 2].map(|place| admins[place].metric(&["lookout_shards_held"]))).await;
    assert_eq!([1, 2].map(|place| replicas[place].end("TERM")), [Some(0); 2]);

    // One pod too many would be in the history, even if it had since been deleted.
    kubectl.run(["run", "last-of-all", "--image=none"]).unwrap();
    let history = watch.stdout.through("last-of-all");
    assert!(history.iter().all(|line| line.starts_with(r#"{"type":"ADDED""#)));
    assert_eq!(history.len() as u64, total(PODS) + 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_was_paused_past_its_lease_writes_nothing_when_it_wakes() {
    let (kubectl, proxy) = (CLUSTER.kubectl(), FaultProxy::start(&CLUSTER).await.unwrap());
    let flags = "--controllers=replicaset --namespace=paused --leader-elect-resource-name=paused";
    scale(&kubectl, &["paused"], 1);
    let mut first = run(proxy.kubeconfig(), flags);
    let admin = first.admin();
    eventually((1, 0), async || {
        (creators(&kubectl, "paused").len(), admin.metric(&["controller_runtime_active_workers"]))
    })
    .await;
    let mut second = run(CLUSTER.kubeconfig(), flags);
    second.stderr.until("another replica leads");

    first.signal("STOP");
    scale(&kubectl, &["paused"], 3);
    eventually(3, async || creators(&kubectl, "paused").len()).await;
    proxy.take_requests();
    assert_eq!(first.end("CONT"), Some(1));
    first.stderr.until("error: no longer the leader: the Lease kube-system/paused");
    let is_work = |request: &Request| request.method() != "GET" && !request.path().contains("/leases/");
    assert_eq!(proxy.take_requests().into_iter().filter(is_work).count(), 0);
}

#[test]
fn a_replica_with_other_controllers_or_shards_is_refused() {
    let start = |flags: &str| {
        run(CLUSTER.kubeconfig(), &format!("--namespace=empty --leader-elect-resource-name=agreed {flags}"))
    };
    let mut first = start("--controllers=replicaset --shards=2");
    first.stderr.until("gained shards");
    for (flags, ours) in [
        ("--controllers=replicaset --shards=3", "3 shards"),
        ("--controllers=replicaset", "no shards"),
        ("--controllers=serviceaccount --shards=2", "2 shards and \"the controllers serviceaccount in empty\""),
    ] {
        let mut other = start(flags);
        let error = other.stderr.until("error: ");
        assert!(error.contains("must agree") && error.contains(&format!("this one has {ours}")), "{error}");
        assert_eq!(other.child.wait().unwrap().code(), Some(1));
    }
    assert_eq!(first.end("TERM"), Some(0));
}
