use kube_lookout::Informers;
use kube_lookout_testkit::{ControlPlane, SimulatedNodes, eventually};
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn nodes_become_ready_and_run_finish_and_remove_their_pods() {
    let cluster = ControlPlane::builder().start().unwrap();
    let (kubectl, client) = (cluster.kubectl(), cluster.client().await.unwrap());
    let nodes = SimulatedNodes::new(client.clone(), &Informers::new(client));
    tokio::spawn(nodes.clone().run(std::future::pending()));
    kubectl.apply(r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "real"}}"#).unwrap();
    nodes.add(["simulated"]).await.unwrap();

    let each = |resource, fields: &str| {
        kubectl
            .run(["get", resource, "-o", &format!("jsonpath={{range .items[*]}}{{.metadata.name}} {fields};{{end}}")])
            .unwrap()
    };
    let ready = "{.status.conditions[?(@.type=='Ready')].status}";
    assert_eq!(
        each("nodes", &format!("{ready}{{.spec.taints[*].key}}")),
        "real node.kubernetes.io/not-ready;simulated True;"
    );

    for (name, node, policy, annotations) in [
        ("a-server", "simulated", "Always", json!({})),
        ("b-unready", "simulated", "Always", json!({"lookout/ready": "false"})),
        ("c-job", "simulated", "Never", json!({})),
        ("d-crash", "simulated", "Never", json!({"lookout/exit-code": "3"})),
        ("e-elsewhere", "real", "Always", json!({})),
    ] {
        let spec = json!({"nodeName": node, "restartPolicy": policy, "containers": [{"name": "app", "image": "none"}]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "annotations": annotations}, "spec": spec});
        kubectl.apply(pod.to_string()).unwrap();
    }
    let expected = "a-server Running True;b-unready Running False;c-job Succeeded False;d-crash Failed False;e-elsewhere Pending ;";
    eventually(expected, async || each("pods", &format!("{{.status.phase}} {ready}"))).await;
    let addresses = kubectl.run(["get", "pods", "-o", "jsonpath={..podIP}"]).unwrap();
    assert_eq!(addresses.split(' ').collect::<std::collections::BTreeSet<_>>().len(), 4, "{addresses}");

    kubectl.run(["delete", "pod", "a-server", "c-job", "--timeout=60s"]).unwrap();
    assert_eq!(each("pods", ""), "b-unready ;d-crash ;e-elsewhere ;");
}
