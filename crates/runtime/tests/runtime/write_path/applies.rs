//! Applies add up, keep a child's owner, and bring nothing back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_lookout::context::Manifest;
use kube_lookout::{Action, Controller, ObjectKey};
use serde_json::json;

use super::{Cx, Gadget, Pokes, Rig, map, secret};

#[tokio::test(flavor = "multi_thread")]
async fn applies_to_one_object_add_up_across_a_restart_until_one_is_dropped() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        cx.apply_child(map("child", &json!({"a": "1"}))).await?;
        cx.apply(map("plain", &json!({"a": "1"}))).await?;
        cx.apply_status(json!({"a": 1})).await?;
        if gadget.spec.size == 1 {
            cx.apply_child(map("child", &json!({"b": "2"}))).await?;
            cx.apply(map("plain", &json!({"b": "2"}))).await?;
            cx.apply_status(json!({"b": 2})).await?;
        }
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let start = async || rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    let state = || format!("{} {}", rig.read("configmaps", "{.items[*].data}"), rig.read("gadget a", "{.status}"));
    let operator = start().await;
    pokes.assert_at_rest(&rig, "gadget a").await;
    assert_eq!(state(), r#"{"a":"1","b":"2"} {"a":"1","b":"2"} {"a":1,"b":2}"#);

    drop(operator);
    let versions = rig.read("configmaps", "{.items[*].metadata.resourceVersion}");
    let _operator = start().await;
    pokes.assert_at_rest(&rig, "gadget a").await;
    assert_eq!(rig.read("configmaps", "{.items[*].metadata.resourceVersion}"), versions);

    rig.resize(2);
    pokes.assert_at_rest(&rig, "gadget a").await;
    assert_eq!(state(), r#"{"a":"1"} {"a":"1"} {"a":1}"#);
    assert_eq!(rig.read("configmaps", "{..manager}"), "test test");
}

#[tokio::test(flavor = "multi_thread")]
async fn where_applies_overlap_the_last_wins_without_a_loop() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        cx.apply_status(json!({"phase": "Working", "conditions": [cx.condition("Ready", false, "Working", "")]}))
            .await?;
        cx.apply_child(map("child", &json!({"key": "first"}))).await?;
        if gadget.spec.size == 1 {
            cx.apply_child(map("child", &json!({"key": "last"}))).await?;
        }
        cx.apply_status(json!({"phase": "Done", "conditions": [cx.condition("Ready", true, "Done", "")]})).await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let _operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    for (size, expected) in [(1, "last"), (2, "first")] {
        rig.resize(size);
        pokes.assert_at_rest(&rig, "gadget a").await;
        assert_eq!(rig.read("configmap child", "{.data.key}"), expected);
        assert_eq!(rig.read("gadget a", "{.status.phase}/{.status.conditions[*].status}"), "Done/True");
    }
    rig.run(r#"patch configmap child -p {"data":{"key":"drift"}}"#);
    rig.shows("configmap child", "{.data.key}", "first").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_apply_to_a_child_keeps_its_owner_and_its_other_fields() {
    let reconcile = async |_, cx: Cx| {
        if cx.get::<ConfigMap>("child").await?.is_none() {
            cx.apply_child(map("child", &json!({"password": "kept"}))).await?;
        }
        cx.apply(map("child", &json!({"extra": "added"}))).await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    for _ in 0..2 {
        let _operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
        pokes.assert_at_rest(&rig, "gadget a").await;
        let child = rig.read("configmap child", "{.metadata.ownerReferences[*].name}{.data}");
        assert_eq!(child, r#"a{"extra":"added","password":"kept"}"#);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_apply_to_the_reconciled_object_neither_revives_it_nor_reaches_a_successor() {
    let rig = Rig::with_gadget(1).await;
    let manager = rig.manager().await.build().await.unwrap();
    let key = ObjectKey::new(rig.kubectl.namespace(), "a");
    let (_, cx) = manager.arguments::<Gadget, _>("test", &key, ()).await.unwrap().unwrap();
    let label = || cx.apply(Manifest::<Gadget>::partial(json!({"metadata": {"name": "a", "labels": {"late": "yes"}}})));
    rig.run("delete gadget a");
    assert!(label().await.unwrap_err().is_outdated());
    assert_eq!(rig.run("get gadgets -o name"), "");
    rig.resize(2);
    assert!(label().await.unwrap_err().is_outdated());
    assert_eq!(rig.read("gadget a", "{.metadata.labels}"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replaced_child_gets_its_owner_back_and_a_strangers_object_is_reported_on_the_owner() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        cx.apply_child(map("child", &json!({"kept": "1", "edited": "1"}))).await?;
        if gadget.spec.size == 2 {
            cx.apply_child(secret("strangers")).await?;
        }
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let start = async || rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    let replace = |data| {
        let replacement = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "child"}, "data": data});
        rig.kubectl.run_with_input(["replace", "-f=-"], replacement.to_string()).unwrap();
    };
    let is_repaired =
        async || rig.shows("configmap child", "{.metadata.ownerReferences[*].name}{.data.*}", "a1 1").await;
    let operator = start().await;
    is_repaired().await;
    replace(json!({}));
    is_repaired().await;

    drop(operator);
    replace(json!({"kept": "1", "edited": "2"}));
    let _operator = start().await;
    is_repaired().await;

    rig.run("create secret generic strangers");
    rig.resize(2);
    assert!(rig.warning("ChildNotOwned").await.contains("/strangers"));
    assert_eq!(rig.read("secret strangers", "{.metadata.ownerReferences}{.data}"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_character_of_a_string_survives_an_apply() {
    let rig = Rig::new().await;
    let cx = rig.context(rig.manager().await).await;
    let rare = ['\u{2028}', '\u{2029}', '\u{d7ff}', '\u{e000}', '\u{feff}', '\u{fffd}', '\u{fffe}', '\u{ffff}', '😀'];
    let text = String::from_iter(('\0'..='\u{ff}').chain(rare).flat_map(|character| [character, ' ']));
    let applied = cx.apply(map("text", &json!({"text": text}))).await.unwrap();
    assert_eq!(applied.data.as_ref().unwrap()["text"], text);
    let secret = Manifest::<Secret>::partial(json!({"metadata": {"name": "text"}, "stringData": {"text": text}}));
    assert_eq!(cx.apply(secret).await.unwrap().data.as_ref().unwrap()["text"].0, text.as_bytes());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_apply_before_an_operation_takes_effect_the_second_time_too() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        let size = gadget.spec.size;
        cx.apply_child(map("server", &json!({"mode": "stopped"}))).await?;
        let migrate = async move {
            if size == 2 {
                std::future::pending::<()>().await;
            }
            anyhow::Ok(())
        };
        if cx.operation(size, || migrate)?.is_some() {
            cx.apply_child(map("server", &json!({"mode": "serving"}))).await?;
        }
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let _operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    rig.shows("configmap server", "{.data.mode}", "serving").await;
    rig.resize(2);
    pokes.settle(&rig, "gadget a").await;
    assert_eq!(rig.read("configmap server", "{.data.mode}"), "stopped");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_status_that_is_applied_before_a_failure_shows() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        cx.apply_status(json!({"phase": "Working"})).await?;
        anyhow::ensure!(gadget.spec.size == 1, "on purpose");
        cx.apply_status(json!({"phase": "Ready"})).await?;
        Ok(Action::done())
    };
    let rig = Rig::with_gadget(1).await;
    let _operator = rig.operator(|manager| manager.add(Controller::new("test", reconcile))).await;
    rig.shows("gadget a", "{.status.phase}", "Ready").await;
    rig.resize(2);
    rig.shows("gadget a", "{.status.phase}", "Working").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_apply_with_a_resource_version_does_not_revive_the_reconciled_object() {
    let rig = Rig::with_gadget(1).await;
    let manager = rig.manager().await.build().await.unwrap();
    let key = ObjectKey::new(rig.kubectl.namespace(), "a");
    let (gadget, cx) = manager.arguments::<Gadget, _>("test", &key, ()).await.unwrap().unwrap();
    rig.run("delete gadget a");
    let metadata = json!({"name": "a", "resourceVersion": gadget.metadata.resource_version, "labels": {"late": "yes"}});
    _ = cx.apply(Manifest::<Gadget>::partial(json!({"metadata": metadata}))).await;
    assert_eq!(rig.run("get gadgets -o name"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn reports_of_progress_do_not_pile_up_field_managers() {
    static MOST: AtomicUsize = AtomicUsize::new(0);
    let reconcile = async |_, cx: Cx| {
        let is_done = cx.object().decode()?.status.as_ref().is_some_and(|status| status["done"] == 39);
        for done in if is_done { 39..40 } else { 0..40 } {
            cx.apply_status(json!({"phase": "Copying", "done": done})).await?;
            let stored = cx.object().view_with_managed_fields::<serde_json::Value>()?;
            MOST.fetch_max(stored["metadata"]["managedFields"].as_array().unwrap().len(), Ordering::Relaxed);
        }
        anyhow::Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let _operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    rig.shows("gadget a", "{.status.done}", "39").await;
    assert!(MOST.load(Ordering::Relaxed) <= 10);
    pokes.assert_at_rest(&rig, "gadget a").await;
    assert!(!rig.read("gadget a", "{..manager}").contains('#'));
    let status = rig.run("get gadget a -o jsonpath={.status}");
    assert_eq!(status, r#"{"done":39,"phase":"Copying"}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_was_only_plainly_applied_is_not_taken_as_a_child() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        match gadget.spec.size {
            1 => cx.apply(Manifest::partial(json!({"metadata": {"name": "users", "labels": {"used": "yes"}}}))).await?,
            _ => cx.apply_child(secret("users")).await?,
        };
        anyhow::Ok(Action::done())
    };
    let rig = Rig::with_gadget(1).await;
    rig.run("create secret generic users --from-literal=key=theirs");
    let operator = rig.operator(|manager| manager.add(Controller::new("test", reconcile))).await;
    rig.shows("secret users", "{.metadata.labels.used}", "yes").await;
    drop(operator);
    rig.resize(2);
    let _operator = rig.operator(|manager| manager.add(Controller::new("test", reconcile))).await;
    rig.warning("ChildNotOwned").await;
    assert_eq!(rig.read("secret users", "{.metadata.ownerReferences[*].name}{.data.key}"), "dGhlaXJz");
}
