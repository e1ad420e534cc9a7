use kube_lookout_testkit::eventually;
use serde_json::{Value, json};

use crate::cluster::{CLUSTER, Namespace};

fn pod(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

/// The pod's node, or why it has none.
fn placement(test: &Namespace, pod: &str) -> String {
    test.run(&format!(
        "get pod {pod} -o jsonpath={{.spec.nodeName}}{{.status.conditions[?(@.type=='PodScheduled')].message}}"
    ))
}

async fn expect_refusal(test: &Namespace, pod: &str, cause: &str) {
    eventually(cause, async || Some(placement(test, pod)).filter(|why| !why.contains(cause)).unwrap_or(cause.into()))
        .await;
}

#[tokio::test]
async fn a_burst_of_pods_fills_the_nodes_and_the_rest_wait_for_room() {
    let test = CLUSTER.namespace().await;
    let nodes = [test.add_node("a").await, test.add_node("b").await];
    let pods: Vec<_> = (0..5).map(|number| pod(&format!("pod-{number}"), &test.pod_spec(16))).collect();
    test.apply(&json!({"apiVersion": "v1", "kind": "List", "items": pods}));
    let loads = async || {
        let placed = test.run("get pods -o jsonpath={..nodeName}");
        nodes.each_ref().map(|node| placed.matches(node).count())
    };
    eventually([2, 2], loads).await;
    let waiting = test.run("get pods --field-selector=spec.nodeName= -o jsonpath={.items[*].metadata.name}");
    expect_refusal(&test, &waiting, "2 with insufficient cpu").await;

    test.run(&format!("delete pods --field-selector=spec.nodeName={}", nodes[1]));
    eventually(nodes[1].clone(), async || placement(&test, &waiting)).await;
}

#[tokio::test]
async fn taints_and_cordons_keep_pods_off_until_they_are_lifted() {
    let test = CLUSTER.namespace().await;
    let node = test.add_node("a").await;
    test.run(&format!("taint node {node} reserved=yes:NoSchedule"));
    let mut tolerant = test.pod_spec(0);
    tolerant["tolerations"] = json!([{"key": "reserved", "value": "yes"}]);
    test.apply(&pod("plain", &test.pod_spec(0)));
    test.apply(&pod("tolerant", &tolerant));
    eventually(node.clone(), async || placement(&test, "tolerant")).await;
    expect_refusal(&test, "plain", "taint reserved").await;

    test.run(&format!("cordon {node}"));
    test.run(&format!("taint node {node} reserved-"));
    expect_refusal(&test, "plain", "taint node.kubernetes.io/unschedulable").await;
    test.run(&format!("uncordon {node}"));
    eventually(node, async || placement(&test, "plain")).await;
}

#[tokio::test]
async fn a_requirement_that_it_cannot_check_is_refused_and_another_schedulers_pod_is_left() {
    let test = CLUSTER.namespace().await;
    test.add_node("a").await;
    let (mut foreign, mut host_port) = (test.pod_spec(0), test.pod_spec(0));
    foreign["schedulerName"] = json!("other");
    host_port["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
    test.apply(&pod("foreign", &foreign));
    test.apply(&pod("host-port", &host_port));
    expect_refusal(&test, "host-port", "host ports").await;
    assert_eq!(placement(&test, "foreign"), "");
}
