//! The example operator that holds data, whole.

#[path = "../../../examples/database/operator.rs"]
mod operator;

use kube_lookout::{Manager, Scope};
use kube_lookout_testkit::{CrashCheck, Kubectl, eventually};
use serde_json::{Value, json};

use super::{Operator, Rig};
use crate::controller::install;
use crate::{CLUSTER, run};

const CONDITIONS: &str =
    r#"{.status.conditions[?(@.type=="Ready")].reason}/{.status.conditions[?(@.type=="BackupsConfigured")].reason}"#;
const EVERYTHING: &str = "databases,secrets,statefulsets";

fn apply_database(kubectl: &Kubectl, spec: &Value) {
    static INSTALLED: std::sync::Once = std::sync::Once::new();
    INSTALLED.call_once(|| install(include_str!("../../../examples/database/crd.yaml"), "databases.lookout.example"));
    let database =
        json!({"apiVersion": "lookout.example/v1", "kind": "Database", "metadata": {"name": "db"}, "spec": spec});
    kubectl.apply(database.to_string()).unwrap();
}

/// Waits until both controllers have been through the database three more times, and gives what they wrote meanwhile.
async fn writes_while_poked(rig: &Rig, operator: &Operator) -> Vec<String> {
    let successes = || {
        ["servers", "backups"].map(|name| {
            operator.metric(&format!(r#"controller_runtime_reconcile_total{{controller="{name}",result="success"}}"#))
        })
    };
    rig.take_writes();
    for _ in 0..3 {
        let before = successes();
        rig.run(&format!("label database db poke={} --overwrite", super::random()));
        eventually(true, async || successes().iter().zip(before).all(|(now, before)| *now > before)).await;
    }
    rig.written()
}

#[tokio::test(flavor = "multi_thread")]
async fn it_converges_then_makes_no_writes_and_keeps_its_password_across_restarts() {
    let rig = Rig::new().await;
    let role = format!("clusterrole database:{}:db", rig.kubectl.namespace());
    let password = || rig.read("secret db-password", "{.metadata.uid}{.data.password}");
    apply_database(&rig.kubectl, &json!({"tlsFrom": "issued", "backupTo": "s3://bucket"}));
    let operator = rig.operator(operator::add_to).await;
    rig.shows("database db", CONDITIONS, "ReconcileFailed/BucketSet").await;
    let first_password = password();
    rig.run("create secret generic issued --from-literal=tls.crt=a --from-literal=tls.key=b");
    rig.shows("database db", CONDITIONS, "Starting/BucketSet").await;
    rig.run(r#"patch statefulset db --subresource=status -p {"status":{"replicas":1,"readyReplicas":1}}"#);
    rig.shows("database db", CONDITIONS, "Serving/BucketSet").await;
    rig.has("secrets", "db-backup db-password db-tls issued").await;
    assert_eq!(rig.read(&role, "{.rules[0].resourceNames[0]}"), "db-password");
    assert_eq!(rig.deleted(), [""; 0]);
    writes_while_poked(&rig, &operator).await;
    assert_eq!(writes_while_poked(&rig, &operator).await, [""; 0]);

    drop(operator);
    let children = || rig.read("secrets,statefulsets", "{.items[*].metadata.resourceVersion}");
    let before = (children(), rig.read("database db", "{.status}"));
    let operator = rig.operator(operator::add_to).await;
    writes_while_poked(&rig, &operator).await;
    assert_eq!(writes_while_poked(&rig, &operator).await, [""; 0]);
    assert_eq!((children(), rig.read("database db", "{.status}")), before);

    drop(operator);
    apply_database(&rig.kubectl, &json!({}));
    let _operator = rig.operator(operator::add_to).await;
    rig.has("secrets", "db-password issued").await;
    rig.shows("database db", CONDITIONS, "Serving/NoBucket").await;
    assert_eq!(password(), first_password);

    rig.run("delete database db --timeout=60s");
    assert_eq!(rig.run(&format!("get {role} --ignore-not-found")), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_at_each_write_it_ends_with_the_same_server() {
    apply_database(&CLUSTER.kubectl().in_new_namespace().unwrap(), &json!({}));
    let check = CrashCheck::new(&CLUSTER, "statefulsets", async |client, namespace| {
        let manager =
            Manager::builder("test").client(client).scope(Scope::namespaces([namespace])).build().await.unwrap();
        operator::add_to(&manager);
        manager.run_until(std::future::pending()).await.unwrap();
    });
    let crashes = check.run(async |kubectl| {
        apply_database(kubectl, &json!({"backupTo": "s3://bucket"}));
        let conditions = format!("-o=jsonpath={CONDITIONS}");
        eventually("Starting/BucketSet", async || kubectl.run(["get", "database", "db", &conditions]).unwrap()).await;
        assert_eq!(run(kubectl, &format!("get {EVERYTHING} -o name")).lines().count(), 4);
    });
    assert!(crashes.await.unwrap() >= 10);
}
