//! Each kind of write, and what it refuses.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::ResourceExt;
use kube_lookout::context::{Error, Manifest, Patch, Propagation};
use kube_lookout::controller::Cleanup;
use kube_lookout::{Action, Context, Controller, ObjectKey, ResourceType, Scope};
use kube_lookout_testkit::proxy::Fault;
use serde_json::{Value, json};

use super::{Gadget, Part, passes};
use crate::rig::Rig;

const OWNERS: &str = "get secrets -o jsonpath={..ownerReferences[*].name}";

fn secret(name: &str) -> Manifest<Secret> {
    Manifest::partial(json!({"metadata": {"name": name}, "stringData": {"key": "mine"}}))
}

/// From now on its caches hear nothing.
fn deafen(rig: &Rig) {
    rig.proxy.inject(|request| {
        request.is_watch().then_some(Fault::Status(503)).or(request.is_history_check().then_some(Fault::Status(503)))
    });
    rig.proxy.cut();
}

async fn reconnected<T, S>(cx: &Context<T, S>) {
    kube_lookout_testkit::eventually(true, async || cx.live().get::<ConfigMap>("owner").await.is_ok()).await;
}

async fn pass_over_a_gadget(rig: &Rig) -> (Arc<Gadget>, Context<Gadget>) {
    rig.gadget("a", &json!({}));
    let manager = rig.manager().await.build().await.unwrap();
    let key = ObjectKey::new(rig.kubectl.namespace(), "a");
    manager.arguments("test", &key, ()).await.unwrap().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_is_never_taken_from_anyone_even_if_the_cache_has_not_seen_it() {
    let rig = Rig::new().await;
    let cx = rig.context(rig.manager().await).await;
    cx.apply_child(secret("released")).await.unwrap();
    deafen(&rig);
    reconnected(&cx).await;
    rig.run("create secret generic unseen");
    rig.run(r#"patch secret released --type=merge -p {"metadata":{"ownerReferences":null}}"#);
    let refused = cx.apply_child(secret("unseen")).await.unwrap_err();
    assert!(refused.to_string().ends_with("has no controller; `adopt` would allow that"));
    assert_eq!(rig.run(OWNERS), "");

    cx.apply_child(secret("unseen")).adopt().await.unwrap();
    rig.run(r#"patch secret released -p {"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":"rival","uid":"1","controller":true}]}}"#);
    let changed = Manifest::<Secret>::partial(json!({"metadata": {"name": "released", "labels": {"a": "b"}}}));
    assert!(cx.apply_child(changed).adopt().await.unwrap_err().to_string().contains("Pod \"rival\""));
    let far = Manifest::<Secret>::partial(json!({"metadata": {"name": "far", "namespace": "default"}}));
    assert!(cx.apply_child(far).await.unwrap_err().to_string().contains("its owner is in the namespace"));

    rig.run("create secret generic orphan");
    let orphan = cx.live().get::<Secret>("orphan").await.unwrap().unwrap();
    assert!(cx.adopt(&orphan).await.unwrap());
    assert_eq!(rig.run(OWNERS), "owner rival owner");
    cx.release(&orphan).await.unwrap();
    rig.run("delete configmap owner");
    assert!(cx.adopt(&orphan).await.unwrap_err().to_string().ends_with("it has been deleted"));
    assert_eq!(rig.run(OWNERS), "rival owner");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_scoped_owner_prunes_only_when_told_and_only_its_own() {
    let rig = Rig::new().await;
    let (manager, namespace) = (rig.manager().await.build().await.unwrap(), rig.kubectl.namespace());
    let pass = async |names: &[&str]| {
        let (_, cx) =
            manager.arguments::<Namespace, _>("test", &ObjectKey::new("", namespace), ()).await.unwrap().unwrap();
        for name in names {
            let child = json!({"metadata": {"name": name, "namespace": namespace}});
            cx.apply_child(Manifest::dynamic(ResourceType::of::<Secret>(), child)).await.unwrap();
        }
        cx
    };
    rig.run("create secret generic foreign");
    pass(&["a", "b", "released"]).await;
    let cx = pass(&["b"]).await;
    rig.run(r#"patch secret released --type=merge -p {"metadata":{"ownerReferences":null}}"#);
    assert_eq!(rig.run("get secrets -o name").lines().count(), 4);
    assert_eq!(cx.prune::<Secret>().await.unwrap(), 1);
    assert_eq!(rig.run("get secrets -o jsonpath={.items[*].metadata.name}"), "b foreign released");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_apply_has_a_manager_may_be_unforced_and_is_repeated_only_when_needed() {
    let rig = Rig::new().await;
    let cx = rig.context(rig.manager().await).await;
    let map = |value: &str| Manifest::<ConfigMap>::partial(json!({"metadata": {"name": "a"}, "data": {"key": value}}));
    for _ in 0..2 {
        cx.apply(map("first")).await.unwrap();
        cx.apply(secret("a")).await.unwrap();
    }
    assert_eq!(rig.take_writes().len(), 2);
    let refused = cx.apply(map("second")).field_manager("a b&c").force(false).await.unwrap_err();
    assert!(refused.is_conflict() && refused.status().unwrap().message.contains("\"test\""), "{refused}");
    cx.apply(map("second")).field_manager("a b&c").await.unwrap();
    assert_eq!(rig.run("get configmap a --show-managed-fields -o jsonpath={..manager}"), "a b&c");
    assert_eq!(cx.apply(map("first")).await.unwrap().data.as_ref().unwrap()["key"], "first");

    // What was applied as `stringData` is stored elsewhere.
    let tampered = cx
        .patch(&cx.get::<Secret>("a").await.unwrap().unwrap(), Patch::Merge(json!({"stringData": {"key": "theirs"}})));
    tampered.await.unwrap();
    assert_eq!(cx.apply(secret("a")).await.unwrap().data.as_ref().unwrap()["key"].0, b"mine");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_survives_a_conflict_and_keeps_what_the_type_or_the_cache_left_out() {
    let rig = Rig::new().await;
    let spec = |size: u32, parts: Value| json!({"size": size, "unknown": "kept", "parts": parts});
    rig.gadget("a", &spec(1, json!([{"name": "x", "size": 1, "unknown": "kept"}])));
    let slim = Scope::namespaces([rig.kubectl.namespace()]).dropping("data").unwrap();
    let cx = rig.context(rig.manager().await.cache::<ConfigMap>(slim)).await;
    let gadget = cx.get::<Gadget>("a").await.unwrap().unwrap();
    deafen(&rig);
    reconnected(&cx).await;
    rig.run(r#"patch gadget a --type=merge -p {"spec":{"size":10}}"#);

    let grow = |gadget: &mut Gadget| {
        gadget.spec.size += 1;
        gadget.spec.parts[0].size = 2;
        gadget.spec.parts.insert(0, Part { name: "w".into(), size: 0 });
    };
    cx.update(&gadget, grow).await.unwrap();
    let expected = spec(11, json!([{"name": "w", "size": 0}, {"name": "x", "size": 2, "unknown": "kept"}]));
    assert_eq!(rig.run("get gadget a -o jsonpath={.spec}").parse::<Value>().unwrap(), expected);
    let renamed = cx.update(&gadget, |gadget: &mut Gadget| gadget.spec.parts[1].name = "y".into()).await;
    assert!(renamed.unwrap_err().to_string().contains("the list spec.parts"));
    cx.update(&gadget, |gadget: &mut Gadget| gadget.status = Some(json!({"seen": true}))).status().await.unwrap();
    assert_eq!(rig.run("get gadget a -o jsonpath={.status.seen}"), "true");

    rig.run(r#"patch configmap owner -p {"data":{"old":"kept"}}"#);
    let owner = cx.get::<ConfigMap>("owner").await.unwrap().unwrap();
    cx.update(&owner, |map: &mut ConfigMap| _ = map.data.get_or_insert_default().insert("new".into(), "added".into()))
        .await
        .unwrap();
    assert_eq!(rig.run("get configmap owner -o jsonpath={.data}"), r#"{"new":"added","old":"kept"}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_status_can_have_a_field_manager_of_its_own() {
    let rig = Rig::new().await;
    let (_, cx) = pass_over_a_gadget(&rig).await;
    cx.apply_status(json!({"first": 1})).field_manager("other").await.unwrap();
    assert!(cx.apply_status(json!({"first": 2})).force(false).await.unwrap_err().is_conflict());
    let applied = cx.apply_status(json!({"second": 2})).await.unwrap();
    assert_eq!(applied.status, Some(json!({"first": 1, "second": 2})));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_write_reaches_a_successor_of_the_object_that_was_read() {
    let rig = Rig::new().await;
    let (old, cx) = pass_over_a_gadget(&rig).await;
    rig.run("delete gadget a");
    rig.gadget("a", &json!({}));
    let before = rig.run("get gadget a -o json");

    let change = || json!({"spec": {"size": 9}, "status": {"late": true}});
    assert!(cx.apply_status(json!({"late": true})).await.unwrap_err().is_conflict());
    assert!(cx.patch(&old, Patch::Merge(change())).subresource("status").await.unwrap_err().is_conflict());
    cx.patch(&old, Patch::Merge(change())).await.unwrap_err();
    cx.patch(&old, Patch::Json(json!([{"op": "add", "path": "/spec/size", "value": 9}]))).await.unwrap_err();
    cx.update(&old, |gadget: &mut Gadget| gadget.spec.size = 9).await.unwrap_err();
    cx.delete(&old).await.unwrap();
    assert_eq!(rig.run("get gadget a -o json"), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn subresources_and_delete_options_reach_the_server() {
    let rig = Rig::new().await;
    rig.run("create deployment web --image=none");
    let cx = rig.context(rig.manager().await).await;
    let web = cx.get::<Deployment>("web").await.unwrap().unwrap();
    let scaled = cx.patch(&web, Patch::Merge(json!({"spec": {"replicas": 3}}))).subresource("scale").await.unwrap();
    assert_eq!(cx.subresource(&web, "scale").await.unwrap()["spec"]["replicas"], 3);
    assert!(cx.delete(&web).if_unchanged().await.unwrap_err().is_conflict());
    cx.delete(&scaled).if_unchanged().propagation(Propagation::Foreground).await.unwrap();
    assert_eq!(cx.get::<Deployment>("web").await.unwrap().unwrap().finalizers(), ["foregroundDeletion"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_finalizer_comes_before_the_first_pass_and_stays_while_cleanup_says_not_yet() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    rig.run("create configmap a");
    rig.run("create secret generic blocker");
    type Cx = Context<ConfigMap, tokio::sync::mpsc::UnboundedSender<String>>;
    let reconcile = async |map: Arc<ConfigMap>, cx: Cx| {
        _ = cx.state().send(map.finalizers().join(","));
        Ok::<_, Error>(Action::done())
    };
    let cleanup = async |_, cx: Cx| {
        let is_blocked = cx.get::<Secret>("blocker").await?.is_some();
        _ = cx.state().send(format!("blocked: {is_blocked}"));
        Ok(if is_blocked { Cleanup::NotYet(Duration::from_secs(3600)) } else { Cleanup::Done })
    };
    let controller = Controller::with_state("test", sender, reconcile).finalizer("test.example/cleanup", cleanup);
    let _running = rig
        .start(controller.on_gone(async |map, cx| Ok(_ = cx.state().send(format!("{} has gone", map.name())))))
        .await;
    assert_eq!(passes.next().await, "test.example/cleanup");
    rig.run("delete configmap a --wait=false");
    passes.until("blocked: true").await;
    assert_eq!(rig.run("get configmaps -o name"), "configmap/a\n");
    rig.run("delete secret blocker");
    assert_eq!(passes.until("a has gone").await.pop().unwrap(), "blocked: false");
    assert_eq!(rig.run("get configmaps -o name"), "");
}
