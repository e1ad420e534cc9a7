use std::collections::BTreeSet;
use std::process::Command;

use futures::{StreamExt, stream};
use kube_lookout_testkit::ControlPlane;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::process::{Running, lookout, success};

#[tokio::test]
#[ignore = "needs ../shared and PyYAML"]
async fn twenty_thousand_pods_are_held_in_under_80_mib() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/workload/pods.py");
    let pods = success(Command::new("python3").args([script, "20000"]));
    let cluster = ControlPlane::builder().start().unwrap();
    load(&cluster.client().await.unwrap(), &pods).await;

    let mut watching = Running::start(&mut lookout(cluster.kubeconfig(), "watch pods -A -o none"));
    assert_eq!(watching.event(), json!({"type": "SYNCED", "count": 20_000}));
    let peak_mib = watching.peak_mib();
    println!("peak: {peak_mib} MiB");
    assert!(peak_mib < 80);
}

/// Creates each pod and then sets its status, as two managers, so that it has real managedFields.
async fn load(client: &kube::Client, pods: &str) {
    let send = async |method: &str, path: String, content_type: &str, body: Vec<u8>| {
        let request = http::Request::builder().method(method).uri(path).header("Content-Type", content_type);
        client.request::<IgnoredAny>(request.body(body).unwrap()).await.unwrap();
    };
    let mut namespaces = BTreeSet::new();
    let parsed = || pods.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    for namespace in
        parsed().map(|pod| pod["metadata"]["namespace"].to_string()).filter(|name| namespaces.insert(name.clone()))
    {
        let manifest = format!(r#"{{"metadata": {{"name": {namespace}}}}}"#);
        send("POST", "/api/v1/namespaces".into(), "application/json", manifest.into()).await;
    }
    let load_one = async |pod: Value| {
        let [namespace, name] = ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap());
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        send(
            "POST",
            format!("{pods}?fieldManager=kube-controller-manager"),
            "application/json",
            pod.to_string().into(),
        )
        .await;
        let (status, merge) = (json!({"status": pod["status"]}).to_string(), "application/merge-patch+json");
        send("PATCH", format!("{pods}/{name}/status?fieldManager=kubelet"), merge, status.into()).await;
    };
    stream::iter(parsed()).for_each_concurrent(8, load_one).await;
}
