//! What the server does not model is refused by name, and bad input gets an error.

use kube_lookout_testkit::server::ApiServer;
use serde_json::{Value, json};

use super::{APPLY, Answer, DEFINITIONS, Http, JSON, MERGE, config_map, definition, text};

const DEFAULT: &str = "/api/v1/namespaces/default";

#[track_caller]
fn assert_refused(answer: &Answer, naming: &str) {
    assert!(answer.code == 501 && text(&answer.body["message"]).contains(naming), "{answer:?}");
}

#[tokio::test]
async fn what_is_not_modelled_is_named() {
    let server = Http(ApiServer::default().client("admin"));
    for (path, naming) in [
        ("/apis/certificates.k8s.io/v1/certificatesigningrequests", "certificatesigningrequests.certificates.k8s.io"),
        ("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies", "validatingadmissionpolicies"),
        ("/apis/autoscaling/v1/horizontalpodautoscalers", "horizontalpodautoscalers.autoscaling at v1"),
        ("/api/v1/namespaces/default/pods/a/log", "pods/log"),
        ("/api/v1/pods?shardSelector=x", "shardSelector"),
        ("/openapi/v3", "/openapi/v3"),
    ] {
        assert_refused(&server.get(path).await, naming);
    }
    assert_eq!(server.get("/apis/unknown.example.com/v1/things").await.code, 404);

    let protobuf = "application/vnd.kubernetes.protobuf";
    assert_refused(
        &server.exchange(http::Request::get(DEFAULT).header("accept", protobuf), &Value::Null).await,
        protobuf,
    );
    assert_refused(&server.send("POST", &format!("{DEFAULT}/configmaps"), protobuf, &json!({})).await, protobuf);
    let named = json!({"metadata": {"name": "a"}});
    assert_refused(&server.send("POST", &format!("{DEFAULT}/resourcequotas"), JSON, &named).await, "ResourceQuota");
    assert_refused(&server.send("POST", &format!("{DEFAULT}/limitranges"), JSON, &named).await, "LimitRange");

    let webhook = json!({"name": "a.example.com", "matchConditions": [{"name": "c", "expression": "true"}]});
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let configuration = json!({"metadata": {"name": "a"}, "webhooks": [webhook]});
    assert_refused(&server.send("POST", path, JSON, &configuration).await, "matchConditions");

    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    server.send("PATCH", DEFAULT, MERGE, &restricted).await;
    assert_refused(&server.send("POST", &format!("{DEFAULT}/pods"), JSON, &named).await, "restricted Pod Security");
}

#[tokio::test]
async fn cel_rules_are_refused_until_the_user_lets_them_go() {
    let memory = ApiServer::default();
    let server = Http(memory.client("admin"));
    let spec = json!({"type": "object", "x-kubernetes-validations": [{"rule": "false"}]});
    let definition = definition("cel.example.com", &[("v1", spec)]);
    let answer = server.send("POST", DEFINITIONS, JSON, &definition).await;
    assert_refused(&answer, "x-kubernetes-validations");
    assert_refused(&answer, "ignore_cel_rules");

    memory.ignore_cel_rules();
    server.define(&definition).await;
    let thing = json!({"apiVersion": "cel.example.com/v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": {}});
    server.create("/apis/cel.example.com/v1/namespaces/default/things", &thing).await;
}

#[tokio::test]
async fn a_body_of_the_wrong_shape_is_an_error_for_every_verb() {
    let server = Http(ApiServer::default().client("admin"));
    server.define(&definition("shapes.example.com", &[("v1", json!({"type": "object"}))])).await;
    let thing = json!({"apiVersion": "shapes.example.com/v1", "kind": "Thing", "metadata": {"name": "a"}});
    let things = "/apis/shapes.example.com/v1/namespaces/default/things".to_owned();
    for (collection, valid) in [(format!("{DEFAULT}/configmaps"), config_map("a")), (things, thing)] {
        server.create(&collection, &valid).await;
        let object = format!("{collection}/a?fieldManager=m");
        let with = |pointer: &str, value: Value| {
            let mut object = valid.clone();
            *object.pointer_mut(pointer).unwrap() = value;
            object
        };
        let bodies = [
            json!(7),
            json!([1]),
            with("/metadata", json!("a")),
            with("/metadata/name", json!([])),
            with("/kind", json!("Other")),
        ];
        for body in bodies {
            let replacement = json!([{"op": "replace", "path": "", "value": body}]);
            for (method, path, content_type, body) in [
                ("POST", &collection, JSON, &body),
                ("PUT", &object, JSON, &body),
                ("PATCH", &object, MERGE, &body),
                ("PATCH", &object, APPLY, &body),
                ("PATCH", &object, "application/json-patch+json", &replacement),
            ] {
                let answer = server.send(method, path, content_type, body).await;
                assert!(answer.code >= 400 && answer.body["kind"] == "Status", "{method} {body}: {answer:?}");
            }
        }
        assert_eq!(server.send("DELETE", &object, JSON, &json!({"preconditions": 1})).await.code, 400);
    }
}
