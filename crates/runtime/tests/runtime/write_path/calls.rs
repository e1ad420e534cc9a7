//! The calls and settings with which a reconciler says what it means.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::CustomResource;
use kube_lookout::context::{ErrorKind, Manifest, Patch, Target};
use kube_lookout::manager::Caching;
use kube_lookout::{Action, Controller};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::Fault;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Cx, Gadget, Operator, Pokes, Rig, map, random, secret};
use crate::controller::passes;

#[tokio::test(flavor = "multi_thread")]
async fn create_child_once_never_writes_to_what_exists_even_if_the_cache_has_not_seen_it() {
    let rig = Rig::new().await;
    rig.proxy.inject(|request| {
        let is_watch = request.is_watch() && request.path().ends_with("/secrets");
        is_watch.then(|| {
            if request.is_streaming_list() { Fault::Status(422) } else { Fault::Delay(Duration::from_secs(3600)) }
        })
    });
    let cx = rig.context(rig.manager().await).await;
    let once = async |name: &str| {
        let body = json!({"metadata": {"name": name}, "stringData": {"key": random()}});
        cx.create_child_once(Manifest::<Secret>::partial(body))
            .await
            .map(|secret| secret.data.clone().unwrap()["key"].0.clone())
    };
    assert_eq!(once("made").await.unwrap(), once("made").await.unwrap());
    rig.run("create secret generic restored --from-literal=key=backup");
    assert_eq!(once("restored").await.unwrap(), b"backup");
    assert_eq!(rig.read("secrets", "{.items[*].metadata.ownerReferences[*].name}"), "owner");

    let rotated =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "replaced"}, "stringData": {"key": "new"}});
    let manager = rig.manager().await.build().await.unwrap();
    once("replaced").await.unwrap();
    rig.kubectl.run_with_input(["replace", "-f=-"], rotated.to_string()).unwrap();
    let owner = kube_lookout::ObjectKey::new(rig.kubectl.namespace(), "owner");
    let (_, restarted) = manager.arguments::<ConfigMap, _>("test", &owner, ()).await.unwrap().unwrap();
    restarted.create_child_once(secret("replaced")).await.unwrap();
    assert_eq!(rig.read("secret replaced", "{.metadata.ownerReferences[*].name}/{.data.key}"), "owner/bmV3");

    rig.run("create secret generic rivals");
    let rival = json!({"apiVersion": "v1", "kind": "Pod", "name": "rival", "uid": "1", "controller": true});
    rig.run(&format!("patch secret rivals -p {}", json!({"metadata": {"ownerReferences": [rival]}})));
    assert_eq!(once("rivals").await.unwrap_err().kind(), ErrorKind::NotOwned);
}

#[tokio::test(flavor = "multi_thread")]
async fn keep_spares_a_child_and_a_renamed_controller_takes_over_fields_and_children() {
    let (rig, old, new) = (Rig::with_gadget(1).await, Pokes::default(), Pokes::default());
    let before = async |_, cx: Cx| {
        for name in ["kept", "dropped"] {
            cx.apply_child(secret(name)).await?;
        }
        cx.apply_child(map("child", &json!({"stays": "1", "goes": "1"}))).await?;
        cx.apply_status(json!({"goes": 1, "conditions": [cx.condition("Old", true, "Old", "")]})).await?;
        Ok(Action::done())
    };
    let after = async |_, cx: Cx| {
        cx.keep::<Secret>("kept")?;
        cx.prune::<Secret>().await?;
        cx.apply_child(map("child", &json!({"stays": "1"}))).await?;
        cx.apply_status(json!({"conditions": [cx.condition("New", true, "New", "")]})).await?;
        Ok(Action::done())
    };
    let operator = rig.operator(|manager| manager.add(old.controller("old", before))).await;
    old.settle(&rig, "gadget a").await;
    drop(operator);
    let _operator = rig.operator(|manager| manager.add(new.controller("new", after).formerly("old"))).await;
    new.assert_at_rest(&rig, "gadget a").await;
    rig.has("secrets", "kept").await;
    assert_eq!(rig.read("configmap child", "{.data}{..manager}{..ownerReferences[*].name}"), r#"{"stays":"1"}newa"#);
    assert_eq!(rig.read("gadget a", "{.status.goes}{.status.conditions[*].type}"), "New");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_is_mirrored_into_a_condition_and_told_to_a_hook_until_it_is_over() {
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        anyhow::ensure!(gadget.spec.size != 2, "two is too many");
        assert_ne!(gadget.spec.size, 3, "three is too many");
        cx.apply_status(json!({"fine": true, "conditions": [cx.condition("Ready", true, "Fine", "")]})).await?;
        Ok(Action::done())
    };
    let controller = pokes.controller("test", reconcile).failure_condition("Ready").failure_condition("Synced");
    let controller = controller.without_failure_events().on_failure(async |gadget, failure, cx| {
        cx.apply_status(json!({"told": format!("{} {}", gadget.name(), failure.will_retry())})).await?;
        Ok(())
    });
    let _operator = rig.operator(|manager| manager.add(controller)).await;
    let path = "{.status.fine}/{.status.told}/{.status.conditions[*].status}/{.status.conditions[0].reason}";
    rig.shows("gadget a", path, "true//True/Fine").await;
    for (size, message) in [(2, "two is too many"), (3, "three is too many")] {
        rig.resize(size);
        eventually(true, async || rig.read("gadget a", "{.status.conditions[0].message}").contains(message)).await;
        rig.shows("gadget a", path, "true/a true/False False/ReconcileFailed").await;
    }
    rig.gadget("a", &json!({"size": -1}));
    rig.shows("gadget a", "{.status.conditions[0].reason}", "Undecodable").await;
    rig.resize(1);
    pokes.assert_at_rest(&rig, "gadget a").await;
    assert_eq!(rig.read("gadget a", path), "true//True/Fine");
    assert_eq!(rig.run("get events -o name"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn errors_have_kinds() {
    #[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
    #[kube(group = "absent.example", version = "v1", kind = "Absent", namespaced, schema = "disabled")]
    struct AbsentSpec {}

    let rig = Rig::new().await;
    let cx = rig.context(rig.manager().await).await;
    let namespace = rig.kubectl.namespace();
    let made = cx.apply(map("a", &json!({"key": "1"}))).await.unwrap();
    let edit = || Patch::Merge(json!({"data": {"other": random()}}));
    cx.patch(&made, edit()).await.unwrap();
    let kinds = [
        cx.patch(Target::<ConfigMap>::named(namespace, "none"), edit()).await.err(),
        cx.create(map("a", &json!({}))).await.err(),
        cx.patch(&made, edit()).if_unchanged().await.err(),
        cx.apply(map("a", &json!({"key": "2"}))).field_manager("other").force(false).await.err(),
        cx.apply(map("b", &json!({"key": 2}))).await.err(),
        cx.create(map("No Name", &json!({}))).await.err(),
        cx.apply_status(json!({})).await.err(),
        cx.create(Absent::new("a", AbsentSpec {})).await.err(),
        cx.view::<ConfigMap, u8>("a").await.err(),
    ];
    use ErrorKind::*;
    let expected =
        [NotFound, AlreadyExists, Conflict, FieldConflict, Invalid, Invalid, NotServed, NotServed, Undecodable];
    assert_eq!(kinds.map(|error| error.unwrap().kind()), expected);
    // Discovery confirms that the whole kind is missing.
    cx.delete(Target::<Absent>::named(namespace, "a")).await.unwrap();
    assert!(cx.live().get::<Absent>("a").await.unwrap().is_none());

    for (code, kind) in [(403, Forbidden), (429, Throttled), (503, Unavailable), (504, NoAnswer)] {
        rig.proxy.inject(move |request| request.is_write().then_some(Fault::Status(code)));
        assert_eq!(cx.create(secret("a")).await.unwrap_err().kind(), kind);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reconciler_learns_that_a_cache_is_stale_and_is_requeued_when_it_is_live() {
    let (rig, (sender, mut reports)) = (Rig::with_gadget(1).await, passes());
    let reconcile = move |_, cx: Cx| {
        let sender = sender.clone();
        async move {
            cx.get::<Secret>("none").await?;
            _ = sender.send(cx.stale_cache().map_or("live".into(), |failure| failure.resource.to_string()));
            anyhow::Ok(Action::done())
        }
    };
    let operator = rig.operator(|manager| manager.add(Controller::new("test", reconcile))).await;
    reports.until("live").await;
    rig.proxy.inject(|request| request.path().ends_with("/secrets").then_some(Fault::Status(503)));
    rig.proxy.cut();
    eventually(true, async || operator.admin.metrics().contains(r#"resource="secrets",state="stale"} 1"#)).await;
    rig.resize(2);
    reports.until("secrets").await;
    rig.proxy.heal();
    reports.until("live").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_brake_has_a_setting_and_an_outside_change_gets_past_it() {
    let (rig, (sender, mut seen)) = (Rig::with_gadget(1).await, passes());
    let churn = move |_, cx: Cx| {
        let sender = sender.clone();
        async move {
            cx.apply_status(json!({"random": random()})).await?;
            _ = sender.send(cx.object().labels().get("edit").unwrap_or("none").to_owned());
            anyhow::Ok(Action::done())
        }
    };
    let controller = Controller::new("test", churn).loop_brake(NonZeroU32::new(5).unwrap(), Duration::from_secs(3600));
    let operator = rig.operator(|manager| manager.add(controller)).await;
    eventually(true, async || operator.metric("workqueue_retries_total") > 0.).await;
    rig.run("label gadget a edit=made");
    assert_eq!(seen.until("made").await.len(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_get_that_no_watch_covers_is_repeated_and_starts_no_wider_watch() {
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let reconcile = async |_, cx: Cx| Ok(cx.get::<Secret>("unlabelled").await.map(|_| Action::done())?);
    let builder = rig.manager().await.cache::<Secret>(Caching::from(rig.labelled("mine")).selected_only());
    let operator = Operator::start(builder, |manager| manager.add(pokes.controller("test", reconcile))).await;
    pokes.settle(&rig, "gadget a").await;
    assert!(operator.metric("workqueue_retries_total") > 0.);
    let watches = rig.proxy.take_requests().into_iter().filter(|it| it.is_watch() && it.path().ends_with("/secrets"));
    let are_selective =
        std::collections::BTreeSet::from_iter(watches.map(|it| it.parameter("labelSelector").is_some()));
    assert_eq!(are_selective, [true].into());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_condition_is_removed_only_by_the_controller_that_set_it() {
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let fails = Controller::new("fails", async |_, _: Cx| Err::<Action, _>("on purpose")).failure_condition("Ready");
    let _fails = rig.operator(|manager| manager.add(fails)).await;
    rig.shows("gadget a", "{.status.conditions[*].message}", "fails: on purpose").await;
    let works = pokes.controller("works", async |_, _: Cx| Ok(Action::done())).failure_condition("Ready");
    rig.take_writes();
    let _works = rig.operator(|manager| manager.add(works)).await;
    pokes.settle(&rig, "gadget a").await;
    assert_eq!(rig.written(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_condition_never_makes_its_object_undecodable() {
    #[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
    #[kube(group = "controlled.example", version = "v1", kind = "Gadget", root = "Strict", namespaced)]
    #[kube(status = "Required", schema = "disabled")]
    struct StrictSpec {}
    #[derive(Debug, Clone, Serialize, Deserialize)]
    struct Required {
        phase: String,
    }
    let rig = Rig::with_gadget(1).await;
    let fails = Controller::new("test", async |_: Arc<Strict>, _| Err::<Action, _>("on purpose"));
    let _operator = rig.operator(|manager| manager.add(fails.failure_condition("Ready"))).await;
    rig.warning("ReconcileFailed").await;
    assert_eq!(rig.read("gadget a", "{.status}"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_controller_may_let_the_server_drop_unknown_fields() {
    let rig = Rig::with_gadget(1).await;
    let body = || Manifest::<ConfigMap>::partial(json!({"metadata": {"name": "made"}, "fromTheFuture": 1}));
    let controller =
        Controller::new("test", move |_, cx: Cx| async move { cx.create(body()).await.map(|_| Action::done()) });
    let _operator = rig.operator(|manager| manager.add(controller.dropping_unknown_fields())).await;
    rig.has("configmaps", "made").await;
    eventually(1, async || super::logged(&["WARN", "unknown field \"fromTheFuture\""]).len()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fight_over_more_objects_than_the_brake_follows_is_slowed() {
    let rig = Rig::with_gadget(1).await;
    let start = async |name: &'static str| {
        let reconcile = move |_, cx: Cx| async move {
            for number in 0..12 {
                cx.apply(map(&format!("map-{number}"), &json!({"owner": name}))).await?;
            }
            anyhow::Ok(Action::done())
        };
        // Each round has many writes, and so is slow.
        let controller =
            Controller::new(name, reconcile).loop_brake(NonZeroU32::new(8).unwrap(), Duration::from_secs(3600));
        rig.operator(|manager| manager.add(controller)).await
    };
    let _operators = [start("first").await, start("second").await];
    super::loops::assert_slow(&rig, 12).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delete_by_name_that_lands_late_misses_a_successor() {
    let rig = Rig::new().await;
    let cx = rig.context(rig.manager().await).await;
    rig.run("create secret generic a");
    rig.proxy.inject(|request| request.is_write().then_some(Fault::Hold(Duration::from_secs(3))));
    let deleting = tokio::spawn(cx.delete(Target::<Secret>::named(rig.kubectl.namespace(), "a")).into_future());
    eventually(1, async || rig.proxy.open_writes()).await;
    rig.run("delete secret a --ignore-not-found");
    rig.run("create secret generic a");
    deleting.await.unwrap().unwrap();
    assert_eq!(rig.run("get secrets -o jsonpath={.items[*].metadata.name}"), "a");
}
