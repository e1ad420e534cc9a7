//! ReplicaSets whose pods nothing runs.

use kube_lookout_testkit::Kubectl;
use serde_json::json;

/// Applies one named `web` in each namespace.
pub(crate) fn scale(kubectl: &Kubectl, namespaces: &[impl AsRef<str>], replicas: usize) {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none"}]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    let objects = namespaces.iter().map(AsRef::as_ref).flat_map(|namespace| {
        let metadata = json!({"namespace": namespace, "name": "web"});
        [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}),
        ]
    });
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects.collect::<Vec<_>>()});
    kubectl.run_with_input(["apply", "--server-side", "--validate=false", "-f=-"], list.to_string()).unwrap();
}

/// The field manager that created each pod of a namespace, in order.
pub(crate) fn creators(kubectl: &Kubectl, namespace: &str) -> Vec<String> {
    let printed =
        kubectl.run(["get", "pods", "-n", namespace, "-o=jsonpath={.items[*].metadata.managedFields[0].manager}"]);
    let mut creators: Vec<_> = printed.unwrap().split_whitespace().map(String::from).collect();
    creators.sort();
    creators
}
