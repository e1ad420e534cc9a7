use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube_lookout::informer::Subscription;
use kube_lookout::{Event, Informers, Scope};
use kube_lookout_testkit::eventually;
use serde_json::{Value, json};

use crate::cluster::{CLUSTER, Namespace};

fn replica_set(test: &Namespace, replicas: u32) -> Value {
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": test.pod_spec(0)});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web"}, "spec": spec})
}

fn members(test: &Namespace) -> Vec<String> {
    test.run("get pods -l app=web -o jsonpath={.items[*].metadata.name}").split_whitespace().map(String::from).collect()
}

/// Waits until the status and the server's pods both show this many, all available.
async fn settled(test: &Namespace, replicas: usize) {
    let status =
        "get replicaset web -o jsonpath={.status.replicas}/{.status.readyReplicas}/{.status.availableReplicas}";
    let expected = (format!("{replicas}/{replicas}/{replicas}"), replicas);
    eventually(expected, async || (test.run(status), members(test).len())).await;
}

/// Counts every pod that is ever created or removed, through a watch that does not lag.
struct Audit {
    events: Subscription<Pod>,
    marks: u32,
}

impl Audit {
    async fn new(test: &Namespace) -> Self {
        let informers = Informers::new(CLUSTER.plane.client().await.unwrap());
        let mut events = informers.get::<Pod>(Scope::namespaces([test.kubectl.namespace()])).subscribe();
        while !matches!(events.next().await.unwrap(), Event::Synced { .. }) {}
        Self { events, marks: 0 }
    }

    /// Since the last call. A pod of its own marks the present in the stream.
    async fn created_and_deleted(&mut self, test: &Namespace) -> (usize, usize) {
        self.marks += 1;
        let mark = format!("mark-{}", self.marks);
        test.run(&format!(r#"run {mark} --image=none --overrides={{"spec":{{"schedulerName":"none"}}}}"#));
        let (mut created, mut deleted) = (0, 0);
        loop {
            match self.events.next().await.unwrap() {
                Event::Added(pod) if pod.name() == mark => return (created, deleted),
                Event::Added(_) => created += 1,
                Event::Deleted { .. } => deleted += 1,
                _ => {}
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn scaling_deleting_and_relabelling_converge_without_one_pod_too_many() {
    let test = CLUSTER.namespace().await;
    test.add_node("a").await;
    let mut audit = Audit::new(&test).await;
    test.apply(&replica_set(&test, 3));
    for (replicas, expected) in [(3, (3, 0)), (50, (47, 0)), (2, (0, 48))] {
        test.run(&format!("scale replicaset web --replicas={replicas}"));
        settled(&test, replicas).await;
        assert_eq!(audit.created_and_deleted(&test).await, expected);
    }

    test.run(&format!("delete pod {}", members(&test)[0]));
    settled(&test, 2).await;
    assert_eq!(audit.created_and_deleted(&test).await, (1, 1));

    let stray = &members(&test)[0];
    test.run(&format!("label pod {stray} app=debug --overwrite"));
    settled(&test, 2).await;
    assert_eq!(test.run(&format!("get pod {stray} -o jsonpath={{.metadata.ownerReferences}}")), "");
    assert_eq!(audit.created_and_deleted(&test).await, (1, 0));

    test.run(&format!("label pod {stray} app=web --overwrite"));
    settled(&test, 2).await;
    assert_eq!(audit.created_and_deleted(&test).await, (0, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_orphan_is_adopted_and_anothers_pod_is_not() {
    let test = CLUSTER.namespace().await;
    test.add_node("a").await;
    let other = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "other", "uid": "1", "controller": true}]);
    for (name, owners) in [("a-orphan", json!([])), ("b-taken", other)] {
        let metadata = json!({"name": name, "labels": {"app": "web"}, "ownerReferences": owners});
        test.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": test.pod_spec(0)}));
    }
    // The scheduler shares the controller's cache, so this shows that the cache has them.
    test.run("wait pod --all --for=condition=Ready --timeout=60s");
    let mut audit = Audit::new(&test).await;
    test.apply(&replica_set(&test, 2));
    test.run("wait replicaset web --for=jsonpath={.status.readyReplicas}=2 --timeout=60s");
    assert_eq!(test.run("get pods -o jsonpath={..ownerReferences[*].name}"), "web other web");
    assert_eq!(audit.created_and_deleted(&test).await, (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cheapest_pods_go_first_and_a_failed_pod_is_replaced() {
    let test = CLUSTER.namespace().await;
    test.add_node("a").await;
    test.apply(&replica_set(&test, 5));
    settled(&test, 5).await;
    let precious = members(&test).remove(2);
    test.run(&format!("annotate pod {precious} controller.kubernetes.io/pod-deletion-cost=10"));
    // The status shows when the lagging cache has come this far.
    test.run("annotate pods --all lookout/ready=false");
    eventually("", async || test.run("get replicaset web -o jsonpath={.status.readyReplicas}")).await;
    test.run("scale replicaset web --replicas=1");
    eventually([&*precious], async || members(&test)).await;

    test.run(&format!(r#"patch pod {precious} --subresource=status -p {{"status":{{"phase":"Failed"}}}}"#));
    let phases =
        async || test.run("get pods -o jsonpath={..phase}").split(' ').map(String::from).collect::<BTreeSet<_>>();
    eventually(BTreeSet::from(["Failed".to_owned(), "Running".into()]), phases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_pod_shows_as_a_condition_until_the_cause_is_gone() {
    let test = CLUSTER.namespace().await;
    test.add_node("a").await;
    let mut set = replica_set(&test, 3);
    set["spec"]["template"]["spec"]["serviceAccountName"] = json!("late");
    test.apply(&set);
    let condition = "get replicaset web -o jsonpath={.status.conditions[*].reason}";
    eventually("FailedCreate", async || test.run(condition)).await;
    assert!(test.run("get replicaset web -o jsonpath={..message}").contains("serviceaccount \"late\" not found"));

    test.run("create serviceaccount late");
    settled(&test, 3).await;
    assert_eq!(test.run(condition), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_with_a_time_that_rust_cannot_hold_still_counts() {
    let test = CLUSTER.namespace().await;
    test.apply(&replica_set(&test, 1));
    eventually(1, async || members(&test).len()).await;
    let never = json!({"type": "Ready", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z"});
    test.run(&format!(
        "patch pod {} --subresource=status -p {}",
        members(&test)[0],
        json!({"status": {"conditions": [never]}})
    ));
    test.run("wait replicaset web --for=jsonpath={.status.readyReplicas}=1 --timeout=60s");
    test.run("scale replicaset web --replicas=2");
    eventually(2, async || members(&test).len()).await;
}
