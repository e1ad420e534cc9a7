//! Recorded accesses, and Roles.

use k8s_openapi::api::rbac::v1::{ClusterRole, Role};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::server::{ApiServer, Permissions};
use serde_json::{Value, json};

use super::{APPLY, Http, JSON, REAL, config_map};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/limited";

fn role(name: &str, rules: &Value) -> Value {
    json!({"metadata": {"name": name, "namespace": "limited"}, "rules": rules})
}

#[tokio::test]
async fn a_role_allows_and_refuses_what_it_does_on_the_real_server() {
    let rules = json!([
        {
            "apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["own", "new"],
            "verbs": ["get", "list", "patch"],
        },
        {"apiGroups": ["apps"], "resources": ["*/status"], "verbs": ["*"]},
        {"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["roles"], "verbs": ["create"]},
    ]);
    let memory = ApiServer::default();
    memory.enforce("carol", serde_json::from_value::<Role>(role("r", &rules)).unwrap());
    let real = Http(REAL.client().await.unwrap());
    for admin in [&real, &Http(memory.client("admin"))] {
        admin.create_namespace("limited").await;
        admin.create("/api/v1/namespaces/limited/configmaps", &config_map("own")).await;
    }
    real.create(&format!("{RBAC}/roles"), &role("r", &rules)).await;
    let binding = json!({
        "metadata": {"name": "r"}, "roleRef": {"kind": "Role", "name": "r"},
        "subjects": [{"kind": "User", "name": "carol"}],
    });
    real.create(&format!("{RBAC}/rolebindings"), &binding).await;
    let as_carol = async |method: &str, path: &str, content_type: &str, body: &Value| {
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        real.exchange(request.header("impersonate-user", "carol"), body).await
    };
    let maps = "/api/v1/namespaces/limited/configmaps";
    eventually(200, async || as_carol("GET", &format!("{maps}/own"), JSON, &Value::Null).await.code).await;

    let carol = Http(memory.client("carol"));
    let deployment = "/apis/apps/v1/namespaces/limited/deployments/web";
    let for_secrets = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]);
    let cases = [
        (200, "GET", format!("{maps}?fieldSelector=metadata.name%3Down"), Value::Null),
        (403, "GET", maps.into(), Value::Null),
        (403, "GET", format!("{maps}/other"), Value::Null),
        (403, "GET", "/api/v1/namespaces/default/configmaps/own".into(), Value::Null),
        (403, "GET", "/api/v1/nodes".into(), Value::Null),
        (403, "DELETE", format!("{maps}/own"), Value::Null),
        (200, "PATCH", format!("{maps}/own?fieldManager=carol"), config_map("own")),
        (403, "PATCH", format!("{maps}/new?fieldManager=carol"), config_map("new")),
        (404, "GET", format!("{deployment}/status"), Value::Null),
        (403, "GET", format!("{deployment}/scale"), Value::Null),
        (201, "POST", format!("{RBAC}/roles"), role("same", &rules)),
        (403, "POST", format!("{RBAC}/roles"), role("more", &for_secrets)),
    ];
    for (code, method, path, body) in cases {
        let content_type = if method == "PATCH" { APPLY } else { JSON };
        let expected = as_carol(method, &path, content_type, &body).await;
        let actual = carol.send(method, &path, content_type, &body).await;
        assert_eq!((expected.code, actual.code), (code, code), "{method} {path}");
        if code == 403 && body.is_null() {
            assert_eq!(actual.body, expected.body);
        }
    }
}

#[tokio::test]
async fn each_user_has_a_record_of_its_own() {
    let memory = ApiServer::default();
    let rules = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]});
    memory.enforce(
        "dave",
        Permissions::from(serde_json::from_value::<ClusterRole>(rules).unwrap()).in_namespace("default"),
    );
    let dave = Http(memory.client("dave"));
    let applied =
        dave.send("PATCH", "/api/v1/namespaces/default/configmaps/a?fieldManager=m", APPLY, &config_map("a")).await;
    assert_eq!(applied.code, 201);
    assert_eq!(dave.get("/apis/apps/v1/deployments?watch=true").await.code, 403);
    dave.get("/apis/apps/v1/namespaces/default/deployments/web/scale").await;

    let expected = [
        "create configmaps in default",
        "get deployments.apps/scale in default",
        "patch configmaps in default",
        "watch deployments.apps",
    ];
    assert_eq!(Vec::from_iter(memory.accesses("dave").iter().map(ToString::to_string)), expected);
    assert!(memory.accesses("erin").is_empty() && memory.fork(1).accesses("dave").is_empty());
}
