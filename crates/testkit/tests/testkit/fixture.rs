use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResource;
use kube_lookout::context::{Error, ErrorKind, Manifest, Patch};
use kube_lookout::{Action, Context};
use kube_lookout_testkit::Fixture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

async fn want_only(_: Arc<ConfigMap>, cx: Context<ConfigMap, &'static str>) -> Result<Action, Error> {
    cx.prune::<Secret>().await?;
    cx.apply_child(Manifest::<Secret>::partial(json!({"metadata": {"name": cx.state()}}))).await?;
    Ok(Action::done())
}

#[tokio::test]
async fn each_controller_prunes_its_own_children_when_its_reconcile_has_ended() {
    let mut owner = ConfigMap::default();
    owner.metadata.name = Some("a".into());
    let first = Fixture::default().with(&owner);
    let second = first.controller("second");
    for (fixture, child) in [(&first, "old"), (&second, "other"), (&first, "new")] {
        assert_eq!(fixture.reconcile("default", "a", child, want_only).await.unwrap(), Action::done());
    }
    let applies = ["old", "other", "new"].map(|name| format!("apply secrets default/{name}"));
    assert_eq!(first.take_writes(), [&applies[..], &["delete secrets default/old".into()]].concat());
}

/// Applies the state as a child.
async fn apply_secret(_: Arc<ConfigMap>, cx: Context<ConfigMap, Value>) -> Result<(), Error> {
    let mut secret = cx.state().clone();
    secret["metadata"]["name"] = "child".into();
    cx.apply_child(Manifest::<Secret>::partial(secret)).await.map(drop)
}

fn owner() -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": "a", "uid": "owner"}})).unwrap()
}

fn data(fixture: &Fixture) -> Value {
    json!(fixture.get::<Secret>("default", "child").unwrap())["data"].take()
}

#[tokio::test]
async fn an_apply_converts_string_data_and_removes_what_it_no_longer_has() {
    let fixture = Fixture::default().with(&owner());
    let both = json!({"data": {"a": "MQ==", "b": "Mg=="}, "stringData": {"c": "3"}});
    fixture.reconcile("default", "a", both, apply_secret).await.unwrap();
    assert_eq!(data(&fixture), json!({"a": "MQ==", "b": "Mg==", "c": "Mw=="}));
    let fewer = json!({"data": {"a": "MQ=="}, "stringData": {"c": "3"}});
    fixture.reconcile("default", "a", fewer, apply_secret).await.unwrap();
    assert_eq!(data(&fixture), json!({"a": "MQ==", "c": "Mw=="}));
}

#[tokio::test]
async fn a_repeated_apply_is_skipped_until_someone_changes_its_fields() {
    let fixture = Fixture::default().with(&owner());
    let writes_of_reconcile = async |fixture: &Fixture| {
        fixture.reconcile("default", "a", json!({"data": {"a": "MQ=="}}), apply_secret).await.unwrap();
        fixture.take_writes()
    };
    assert_eq!(writes_of_reconcile(&fixture).await, ["apply secrets default/child"]);
    assert_eq!(writes_of_reconcile(&fixture).await, [""; 0]);

    let mut edited = fixture.get::<Secret>("default", "child").unwrap();
    edited.data = None;
    let fixture = fixture.with(&edited);
    assert_eq!(writes_of_reconcile(&fixture).await, ["apply secrets default/child"]);
    assert_eq!(data(&fixture), json!({"a": "MQ=="}));
}

#[tokio::test]
async fn a_child_that_is_given_counts_as_applied() {
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": "owner", "controller": true}]);
    let child = json!({"metadata": {"name": "child", "ownerReferences": owners}, "data": {"old": "MQ=="}});
    let child: Secret = serde_json::from_value(child).unwrap();
    let fixture = Fixture::default().with(&owner()).with(&child);
    fixture.reconcile("default", "a", json!({"data": {"new": "MQ=="}}), apply_secret).await.unwrap();
    assert_eq!(data(&fixture), json!({"new": "MQ=="}));

    let fixture = fixture.with(&child);
    assert_eq!(fixture.reconcile("default", "a", "another", want_only).await.unwrap(), Action::done());
    assert_eq!(fixture.get::<Secret>("default", "child"), None);
}

#[tokio::test]
async fn a_chosen_write_fails_for_one_reconcile() {
    let fixture = Fixture::default().with(&owner());
    for (code, kind) in [(403, ErrorKind::Forbidden), (409, ErrorKind::Conflict), (500, ErrorKind::Unavailable)] {
        fixture.fail("apply secrets default/child", code);
        let error = fixture.reconcile("default", "a", json!({}), apply_secret).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_eq!(fixture.get::<Secret>("default", "child"), None);
    }
    fixture.reconcile("default", "a", json!({}), apply_secret).await.unwrap();
    assert!(fixture.get::<Secret>("default", "child").is_some());
}

#[tokio::test]
#[should_panic(
    expected = r#"["apply secrets default/typo"] was to fail, but the reconciler sent only ["apply secrets"#
)]
async fn a_failure_that_no_write_meets_is_reported() {
    let fixture = Fixture::default().with(&owner());
    fixture.fail("apply secrets default/typo", 500);
    _ = fixture.reconcile("default", "a", json!({}), apply_secret).await;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, CustomResource)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced, status = "Value", schema = "disabled")]
struct WidgetSpec {
    size: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    color: Option<String>,
}

/// Counts its calls in the status, and makes a child of the size in the state.
async fn grow(widget: Arc<Widget>, cx: Context<Widget, i32>) -> Result<usize, Error> {
    let calls = widget.status.as_ref().unwrap()["replicas"].as_i64().unwrap();
    cx.patch(&cx.object(), Patch::Merge(json!({"status": {"replicas": calls + 1}}))).subresource("status").await?;
    cx.apply_child(Widget::new("part", WidgetSpec { size: *cx.state(), color: None })).await?;
    Ok(cx.children::<Widget>().await?.len())
}

fn widget() -> Widget {
    Widget { status: Some(json!({"replicas": 7})), ..Widget::new("a", WidgetSpec { size: 1, color: None }) }
}

#[tokio::test]
async fn a_custom_kind_needs_no_definition() {
    let fixture = Fixture::default().with(&widget());
    assert_eq!(fixture.reconcile("default", "a", 99, grow).await.unwrap(), 1);
    assert_eq!(fixture.take_writes(), ["patch widgets default/a status", "apply widgets default/part"]);
    assert_eq!(fixture.get::<Widget>("default", "a").unwrap().status, Some(json!({"replicas": 8})));
}

#[tokio::test]
async fn a_definition_that_is_given_defaults_and_validates() {
    let definitions: Vec<CustomResourceDefinition> =
        serde_saphyr::from_str(include_str!("server/differential/definitions.yaml")).unwrap();
    let fixture = Fixture::default().with(&definitions[0]).with(&widget());
    let error = fixture.reconcile("default", "a", 99, grow).await.unwrap_err();
    assert!(kube_lookout::report(&error).contains("spec.size"), "{error}");
    fixture.reconcile("default", "a", 2, grow).await.unwrap();
    assert_eq!(fixture.get::<Widget>("default", "part").unwrap().spec.color.as_deref(), Some("red"));
}

#[tokio::test]
async fn an_incomplete_object_can_be_edited_but_not_made_worse() {
    let mut deployment = Deployment::default();
    deployment.metadata.name = Some("a".into());
    deployment.metadata.namespace = Some("absent".into());
    let fixture = Fixture::default().with(&deployment);
    let scale = async |_: Arc<Deployment>, cx: Context<Deployment, i32>| {
        cx.patch(&cx.object(), Patch::Merge(json!({"spec": {"replicas": cx.state()}}))).await.map(drop)
    };
    fixture.reconcile("absent", "a", 3, scale).await.unwrap();
    assert_eq!(fixture.reconcile("absent", "a", -1, scale).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(fixture.get::<Deployment>("absent", "a").unwrap().spec.replicas, Some(3));
}
