//! What follows from a change of a CustomResourceDefinition, a Namespace or a StorageClass.

use futures::StreamExt;
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::server::ApiServer;
use serde_json::{Value, json};

use super::{DEFINITIONS, Http, JSON, MERGE, both, config_map, definition, summary, text};

#[tokio::test]
async fn a_definition_gives_new_defaults_to_old_objects_and_takes_them_with_it() {
    let with_default = |color: Value| {
        let spec = json!({"type": "object", "properties": {"color": {"type": "string", "default": color}}});
        definition("life.example.com", &[("v1", spec)])
    };
    let things = "/apis/life.example.com/v1/namespaces/default/things";
    let path = format!("{DEFINITIONS}/things.life.example.com");
    let thing =
        |metadata| json!({"apiVersion": "life.example.com/v1", "kind": "Thing", "metadata": metadata, "spec": {}});
    for (side, server) in both().await {
        server.define(&with_default(Value::Null)).await;
        server.create(things, &thing(json!({"name": "free"}))).await;
        let held = server.create(things, &thing(json!({"name": "held", "finalizers": ["example.com/a"]}))).await;
        assert_eq!(held["spec"], json!({}), "{side}");
        assert_eq!(server.send("PATCH", &path, MERGE, &with_default(json!("red"))).await.code, 200, "{side}");
        eventually(json!("red"), async || server.get(&format!("{things}/held")).await.body["spec"]["color"].take())
            .await;

        let version = server.get(things).await.body["metadata"]["resourceVersion"].take();
        eventually(200, async || server.get(&format!("{things}?resourceVersion=0")).await.code).await;
        let watch = server.watch(&format!("{things}?watch=true&resourceVersion={}", text(&version)), JSON).await;
        let deleted = server.send("DELETE", &path, JSON, &Value::Null).await.body;
        assert_eq!(deleted["metadata"]["finalizers"], json!(["customresourcecleanup.apiextensions.k8s.io"]), "{side}");
        let mut events: Vec<_> = watch.take(2).map(|event| summary(&event)).collect().await;
        events.sort();
        assert_eq!(events, ["DELETED free", "MODIFIED held"], "{side}");
        assert_eq!(server.send("POST", things, JSON, &thing(json!({"name": "late"}))).await.code, 403, "{side}");

        server.send("PATCH", &format!("{things}/held"), MERGE, &json!({"metadata": {"finalizers": null}})).await;
        eventually(404, async || server.get(&path).await.code).await;
        eventually(404, async || server.get(things).await.code).await;
    }
}

#[tokio::test]
async fn a_definition_that_is_not_valid_is_refused() {
    let mut misnamed = definition("bad.example.com", &[("v1", json!({"type": "object"}))]);
    misnamed["metadata"]["name"] = "other.bad.example.com".into();
    let untyped = definition("bad.example.com", &[("v1", json!({"description": "It has no type."}))]);
    for (side, server) in both().await {
        for (definition, field) in [(&misnamed, "metadata.name"), (&untyped, "openAPIV3Schema.properties[spec].type")] {
            let answer = server.send("POST", DEFINITIONS, JSON, definition).await;
            let cause = &answer.body["details"]["causes"][0];
            assert!(answer.code == 422 && text(&cause["field"]).ends_with(field), "{side}: {answer:?}");
        }
    }
}

#[tokio::test]
async fn a_namespace_that_is_missing_or_terminating_takes_no_new_object() {
    let mut refusals = Vec::new();
    for (side, server) in both().await {
        let maps = "/api/v1/namespaces/ending/configmaps";
        let missing = server.send("POST", maps, JSON, &config_map("a")).await.body;
        server.create_namespace("ending").await;
        server.create(maps, &config_map("a")).await;
        server.send("DELETE", "/api/v1/namespaces/ending", JSON, &Value::Null).await;
        let create = async || server.send("POST", &format!("{maps}?dryRun=All"), JSON, &config_map("b")).await;
        eventually(403, async || create().await.code).await;
        assert_eq!(
            server.send("PATCH", &format!("{maps}/a"), MERGE, &json!({"data": {"k": "v"}})).await.code,
            200,
            "{side}"
        );
        let immortal = server.send("DELETE", "/api/v1/namespaces/default", JSON, &Value::Null).await.body;
        refusals.push([missing, create().await.body, immortal]);
    }
    assert_eq!(refusals[0], refusals[1]);
}

/// Only in memory, since a default class on the shared real server would change the claims of other tests.
#[tokio::test]
async fn a_default_class_is_given_to_a_claim_that_names_none() {
    let server = Http(ApiServer::default().client("admin"));
    let metadata = json!({"name": "fast", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    let class = json!({"metadata": metadata, "provisioner": "example.com/disk"});
    server.create("/apis/storage.k8s.io/v1/storageclasses", &class).await;
    for (named, expected) in [(None, "fast"), (Some(""), ""), (Some("slow"), "slow")] {
        let resources = json!({"requests": {"storage": "1Gi"}});
        let spec = json!({"storageClassName": named, "accessModes": ["ReadWriteOnce"], "resources": resources});
        let claim = json!({"metadata": {"generateName": "data-"}, "spec": spec});
        let claim = server.create("/api/v1/namespaces/default/persistentvolumeclaims", &claim).await;
        assert_eq!(claim["spec"]["storageClassName"], expected);
    }
}
