//! One operator's admission and conversion webhooks, called by each server.

use std::io;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::CustomResource;
use kube_lookout::webhook::{Admission, Conversions, Operation, Webhooks};
use kube_lookout_testkit::server::ApiServer;
use kube_lookout_testkit::{WebhookHost, eventually};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{APPLY, DEFINITIONS, Http, JSON, MERGE, REAL, definition, items, text};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

mod v1 {
    use super::*;

    #[derive(Clone, Debug, Serialize, Deserialize, CustomResource)]
    #[kube(group = "convert.example.com", version = "v1", kind = "Thing", namespaced, schema = "disabled")]
    pub(super) struct Spec {
        pub(super) metres: i64,
    }
}

mod v2 {
    use super::*;

    #[derive(Clone, Debug, Serialize, Deserialize, CustomResource)]
    #[kube(group = "convert.example.com", version = "v2", kind = "Thing", namespaced, schema = "disabled")]
    pub(super) struct Spec {
        pub(super) centimetres: i64,
    }
}

async fn sign(mut map: ConfigMap, request: Admission<ConfigMap>) -> io::Result<ConfigMap> {
    map.data.get_or_insert_default().insert("author".into(), request.user().username.clone().unwrap_or_default());
    Ok(map)
}

async fn check(map: ConfigMap, request: Admission<ConfigMap>) -> io::Result<()> {
    let data = map.data.unwrap_or_default();
    match request.operation() {
        Operation::Delete if data.contains_key("keep") => Err(io::Error::other("it is to be kept")),
        _ if data.contains_key("hang") => std::future::pending().await,
        _ if data.contains_key("bad") => Err(io::Error::other("it is bad")),
        _ => Ok(()),
    }
}

fn handlers() -> Webhooks {
    let up = async |old: v1::Thing| {
        Ok::<_, io::Error>(v2::Thing { metadata: old.metadata, spec: v2::Spec { centimetres: old.spec.metres * 100 } })
    };
    let down = async |new: v2::Thing| {
        Ok::<_, io::Error>(v1::Thing { metadata: new.metadata, spec: v1::Spec { metres: new.spec.centimetres / 100 } })
    };
    let conversions = Conversions::default().with(up).with(down);
    Webhooks::default().mutate("/sign", sign).validate("/check", check).convert("/convert", conversions)
}

fn client_config(path: &str) -> Value {
    json!({"service": {"namespace": "default", "name": "operator", "path": path}})
}

fn configuration(kind: &str, webhooks: &[(&str, &str, &str)]) -> Value {
    let webhooks = webhooks.iter().map(|(name, path, failure_policy)| {
        json!({
            "name": format!("{name}.example.com"), "clientConfig": client_config(path), "failurePolicy": failure_policy,
            "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "guarded"}},
            "objectSelector": {"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}],
        })
    });
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "guard"},
        "webhooks": Value::from_iter(webhooks),
    })
}

fn converted_definition() -> Value {
    let spec = |field: &str| json!({"type": "object", "properties": {field: {"type": "integer"}}});
    let mut definition = definition("convert.example.com", &[("v1", spec("metres")), ("v2", spec("centimetres"))]);
    let webhook = json!({"clientConfig": client_config("/convert"), "conversionReviewVersions": ["v1"]});
    definition["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    definition["apiVersion"] = "apiextensions.k8s.io/v1".into();
    definition["kind"] = "CustomResourceDefinition".into();
    definition
}

/// Gives what each request came to.
async fn admit_some(server: &Http) -> Vec<String> {
    server.create_namespace("guarded").await;
    let maps = "/api/v1/namespaces/guarded/configmaps";
    let map = |name: &str, key: &str| json!({"metadata": {"name": name}, "data": {key: ""}});
    let exempt = json!({"metadata": {"name": "exempt", "labels": {"exempt": ""}}, "data": {"bad": ""}});
    let answers = [
        server.send("POST", maps, JSON, &map("a", "keep")).await,
        server.send("POST", maps, JSON, &map("b", "bad")).await,
        server.send("POST", maps, JSON, &exempt).await,
        server.send("POST", "/api/v1/namespaces/default/configmaps", JSON, &map("unguarded", "bad")).await,
        server.send("PATCH", &format!("{maps}/a"), MERGE, &json!({"data": {"author": "forged"}})).await,
        server.send("DELETE", &format!("{maps}/a"), JSON, &Value::Null).await,
    ];
    let outcome = |super::Answer { code, body, .. }: &super::Answer| match text(&body["message"]) {
        "" => format!("{code} by {}", body["data"]["author"]),
        message => format!("{code} {message}"),
    };
    answers.iter().map(outcome).collect()
}

async fn convert_some(server: &Http) -> Vec<Value> {
    let things = |version: &str| format!("/apis/convert.example.com/{version}/namespaces/default/things");
    eventually(200, async || server.get(&format!("{}?resourceVersion=0", things("v2"))).await.code).await;
    let start = server.get(&things("v2")).await.body["metadata"]["resourceVersion"].take();
    let mut watch = server.watch(&format!("{}?watch=true&resourceVersion={}", things("v2"), text(&start)), JSON).await;
    let thing = json!(v2::Thing::new("a", v2::Spec { centimetres: 250 }));
    let patch = json!({"spec": {"metres": 7}});
    let objects = [
        server.create(&things("v2"), &thing).await,
        server.get(&format!("{}/a", things("v1"))).await.body,
        server.send("PATCH", &format!("{}/a", things("v1")), MERGE, &patch).await.body,
        items(&server.get(&things("v2")).await.body["items"])[0].clone(),
        watch.next().await.unwrap()["object"].take(),
    ];
    objects.iter().map(|object| object["spec"].clone()).collect()
}

/// Gives the conflict of an apply with a field that has another name in its owner's version, and the owners after
/// force.
async fn apply_across_versions(server: &Http) -> Value {
    let path =
        |version| format!("/apis/convert.example.com/{version}/namespaces/default/things/b?fieldManager={version}");
    server.send("PATCH", &path("v1"), APPLY, &json!(v1::Thing::new("b", v1::Spec { metres: 1 }))).await;
    let other = json!(v2::Thing::new("b", v2::Spec { centimetres: 300 }));
    let refused = server.send("PATCH", &path("v2"), APPLY, &other).await.body;
    let forced = server.send("PATCH", &format!("{}&force=true", path("v2")), APPLY, &other).await.body;
    let owners = items(&forced["metadata"]["managedFields"]).iter().map(|entry| entry["manager"].clone());
    json!([refused["message"], Value::from_iter(owners)])
}

#[tokio::test(flavor = "multi_thread")]
async fn both_servers_call_the_same_webhooks_to_the_same_effect() {
    let mutating =
        configuration("MutatingWebhookConfiguration", &[("broken", "/convert", "Ignore"), ("sign", "/sign", "Fail")]);
    let validating = configuration("ValidatingWebhookConfiguration", &[("check", "/check", "Fail")]);
    let definition = converted_definition();

    let in_memory = ApiServer::default();
    in_memory.serve_webhooks(handlers()).unwrap();
    let memory = Http(in_memory.client("admin"));
    memory.create(&format!("{ADMISSION}/mutatingwebhookconfigurations"), &mutating).await;
    memory.create(&format!("{ADMISSION}/validatingwebhookconfigurations"), &validating).await;
    memory.create(DEFINITIONS, &definition).await;

    let host = WebhookHost::new().unwrap();
    let listening = handlers().listen("127.0.0.1:0", host.certificate()).await.unwrap();
    let address = listening.address();
    tokio::spawn(listening.run_until(std::future::pending()));
    let _installed = host.install(&REAL.kubectl(), address, format!("{mutating}{validating}{definition}")).unwrap();
    let real = Http(REAL.client().await.unwrap());

    let admitted = [
        r#"201 by "admin""#,
        r#"403 admission webhook "check.example.com" denied the request: it is bad"#,
        "201 by null",
        "201 by null",
        r#"200 by "admin""#,
        r#"403 admission webhook "check.example.com" denied the request: it is to be kept"#,
    ];
    let converted =
        json!([{"centimetres": 200}, {"metres": 2}, {"metres": 7}, {"centimetres": 700}, {"centimetres": 200}]);
    let check = async |side: &str, server: &Http| {
        assert_eq!(admit_some(server).await, admitted, "{side}");
        assert_eq!(convert_some(server).await, items(&converted), "{side}");
        let conflict = r#"Apply failed with 1 conflict: conflict with "v1": .spec.metres"#;
        assert_eq!(apply_across_versions(server).await, json!([conflict, ["v2"]]), "{side}");
    };
    tokio::join!(check("real", &real), check("in-memory", &memory));
}

#[tokio::test(start_paused = true)]
async fn a_webhook_that_is_not_served_or_does_not_answer_fails_the_write() {
    let memory = ApiServer::default();
    let server = Http(memory.client("admin"));
    server.create_namespace("guarded").await;
    let validating = configuration("ValidatingWebhookConfiguration", &[("check", "/check", "Fail")]);
    server.create(&format!("{ADMISSION}/validatingwebhookconfigurations"), &validating).await;
    let map = json!({"metadata": {"name": "a"}, "data": {"hang": ""}});
    let create = async || server.send("POST", "/api/v1/namespaces/guarded/configmaps", JSON, &map).await;
    assert!(text(&create().await.body["message"]).contains("nothing serves /check"));

    memory.serve_webhooks(handlers()).unwrap();
    let start = tokio::time::Instant::now();
    let answer = create().await;
    assert!(text(&answer.body["message"]).ends_with(r#""check.example.com": context deadline exceeded"#), "{answer:?}");
    assert_eq!((answer.code, start.elapsed().as_secs()), (500, 30));
}
