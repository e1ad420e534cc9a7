//! A prune deletes only what its own controller applied, and no longer names.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams};
use kube_lookout::Action;
use kube_lookout::context::{Manifest, Target};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::Fault;
use serde_json::json;

use super::{Cx, Gadget, Operator, Pokes, Rig, logged, map, secret};

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_was_created_read_updated_or_adopted_stays_and_a_deletion_is_logged() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        let namespace = cx.object().namespace().to_owned();
        if cx.get::<Secret>("password").await?.is_none() {
            cx.create_child(secret("password")).await?;
        }
        if gadget.spec.size == 1 {
            for name in ["tls", "read", "updated", "plain"] {
                cx.apply_child(secret(name)).await?;
            }
            cx.create_child(secret("created")).await.ok();
            cx.adopt(Target::<Secret>::named(&namespace, "restored")).await?;
        } else {
            cx.get::<Secret>("read").await?;
            cx.update(Target::named(&namespace, "updated"), |it: &mut Secret| it.immutable = Some(false)).await?;
            let api = kube::Api::<Secret>::namespaced(cx.client(), &namespace);
            api.patch("plain", &PatchParams::default(), &Patch::Merge(json!({}))).await?;
        }
        cx.prune::<Secret>().await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    rig.run("create secret generic restored");
    let _operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    pokes.settle(&rig, "gadget a").await;
    assert_eq!(rig.deleted(), [""; 0]);
    rig.resize(2);
    pokes.settle(&rig, "gadget a").await;
    assert_eq!(rig.deleted(), ["secrets/tls"]);
    rig.has("secrets", "created password plain read restored updated").await;
    assert_eq!(logged(&["INFO", "pruning", &format!("{}/tls", rig.kubectl.namespace())]).len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_controllers_of_one_kind_prune_only_their_own_whatever_their_field_managers() {
    let child_while = |name: &'static str, size: u32, manager: Option<&'static str>| {
        move |gadget: Arc<Gadget>, cx: Cx| async move {
            if gadget.spec.size <= size {
                manager.into_iter().fold(cx.apply_child(secret(name)), |it, name| it.field_manager(name)).await?;
            }
            cx.prune::<Secret>().await?;
            Ok(Action::done())
        }
    };
    for (shared, per_call) in [(None, None), (Some("shared"), None), (None, Some("own"))] {
        let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
        let start = async || {
            rig.operator(|manager| {
                for (name, size) in [("first", 1), ("second", 2)] {
                    let controller = pokes.controller(name, child_while(name, size, per_call));
                    manager.add(controller.field_manager(shared.unwrap_or(name)));
                }
            })
            .await
        };
        let operator = start().await;
        pokes.settle(&rig, "gadget a").await;
        assert_eq!(rig.deleted(), [""; 0]);
        drop(operator);
        rig.resize(2);
        let _operator = start().await;
        pokes.settle(&rig, "gadget a").await;
        assert_eq!(rig.deleted(), ["secrets/first"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_two_controllers_apply_goes_when_the_last_drops_it() {
    let part_while = |key: &'static str, size: u32| {
        move |gadget: Arc<Gadget>, cx: Cx| async move {
            if gadget.spec.size <= size {
                cx.apply_child(map("shared", &json!({key: "set"}))).await?;
            }
            cx.prune::<ConfigMap>().await?;
            Ok(Action::done())
        }
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let _first = rig.operator(|manager| manager.add(pokes.controller("first", part_while("first", 1)))).await;
    let _second = rig.operator(|manager| manager.add(pokes.controller("second", part_while("second", 2)))).await;
    pokes.settle(&rig, "gadget a").await;
    rig.resize(2);
    pokes.settle(&rig, "gadget a").await;
    assert_eq!((rig.deleted(), &*rig.read("configmap shared", "{.data}")), (vec![], r#"{"second":"set"}"#));
    rig.resize(3);
    rig.has("configmaps", "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_order_does_not_matter_and_a_reconcile_that_fails_prunes_nothing() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        cx.prune::<Secret>().await?;
        anyhow::ensure!(gadget.spec.size == 1, "on purpose");
        cx.apply_child(secret("data")).await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    pokes.settle(&rig, "gadget a").await;
    rig.resize(2);
    eventually(true, async || operator.metric("controller_runtime_reconcile_errors_total") > 2.).await;
    assert_eq!(rig.written(), ["PATCH secrets/data"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_is_applied_only_while_none_is_listed_outlives_a_restart_and_an_edit() {
    let reconcile = async |_, cx: Cx| {
        if cx.children::<Secret>().await?.is_empty() {
            cx.apply_child(password()).await?;
        }
        cx.prune::<Secret>().await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let start = async || rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    let operator = start().await;
    pokes.settle(&rig, "gadget a").await;
    let first = rig.read("secret password", "{.data.password}");
    drop(operator);
    let _operator = start().await;
    pokes.settle(&rig, "gadget a").await;
    rig.resize(2);
    pokes.settle(&rig, "gadget a").await;
    assert_eq!((rig.deleted(), rig.read("secret password", "{.data.password}")), (vec![], first));
    pokes.assert_at_rest(&rig, "gadget a").await;
}

fn password() -> Manifest<Secret> {
    let generated = fastrand::u64(..).to_string();
    Manifest::partial(json!({"metadata": {"name": "password"}, "stringData": {"password": generated}}))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_spares_a_generated_child_even_after_a_rotation_but_not_the_child_beside_it() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        cx.prune::<Secret>().await?;
        let rotates = gadget.spec.size == 2;
        let is_wanted = gadget.spec.size < 4;
        if rotates || (is_wanted && cx.children::<Secret>().await?.iter().all(|child| child.name() != "password")) {
            cx.apply_child(password()).await?;
        }
        if gadget.spec.size < 3 {
            cx.apply_child(secret("tls")).await?;
        }
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let _operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    for size in [1, 2, 3] {
        rig.resize(size);
        pokes.settle(&rig, "gadget a").await;
    }
    assert_eq!(rig.deleted(), ["secrets/tls"]);
    // This reconcile makes no list.
    rig.resize(4);
    rig.has("secrets", "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn children_that_are_all_applied_only_while_some_are_missing_stay() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        let api = kube::Api::<Secret>::namespaced(cx.client(), cx.object().namespace());
        if api.list(&Default::default()).await?.items.len() < gadget.spec.size as usize {
            for number in 0..gadget.spec.size {
                cx.apply_child(secret(&format!("member-{number}"))).await?;
            }
        }
        cx.prune::<Secret>().await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let _operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    for size in [1, 2] {
        rig.resize(size);
        pokes.settle(&rig, "gadget a").await;
    }
    assert_eq!(rig.deleted(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reconciler_that_lists_its_children_first_prunes_them_down_to_none_even_after_a_restart() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        cx.children::<Secret>().await?;
        for number in 0..gadget.spec.size {
            cx.apply_child(secret(&format!("member-{number}"))).await?;
        }
        cx.prune::<Secret>().await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(2).await, Pokes::default());
    let start = async || rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    let operator = start().await;
    // The annotation goes with no further event.
    rig.has("secrets", "member-0 member-1").await;
    eventually(String::new(), async || rig.read("secrets", "{.items[*].metadata.annotations}")).await;
    rig.resize(1);
    rig.has("secrets", "member-0").await;
    pokes.assert_at_rest(&rig, "gadget a").await;
    drop(operator);
    rig.resize(0);
    let _operator = start().await;
    rig.has("secrets", "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_pruned_while_an_operation_runs() {
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    for is_quick in [true, false] {
        let reconcile = move |_, cx: Cx| async move {
            let work = async move {
                if !is_quick {
                    std::future::pending::<()>().await;
                }
                anyhow::Ok(())
            };
            if cx.operation((), || work)?.is_some() {
                cx.apply_child(secret("result")).await?;
            }
            cx.prune::<Secret>().await?;
            Ok(Action::done())
        };
        let _operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
        pokes.settle(&rig, "gadget a").await;
        rig.has("secrets", "result").await;
    }
    assert_eq!(rig.deleted(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_prune_waits_until_a_stale_cache_is_live_again() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        if cx.get::<ConfigMap>(&format!("source-{}", gadget.spec.size)).await?.is_some() {
            cx.apply_child(secret("copy")).await?;
        }
        cx.prune::<Secret>().await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    rig.run("create configmap source-1");
    let operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    pokes.settle(&rig, "gadget a").await;
    let is_stale = |operator: &Operator| {
        let metrics = operator.admin.metrics();
        metrics.lines().any(|line| line.contains(r#"resource="configmaps",state="stale"} 1"#))
    };
    rig.proxy.inject(|request| request.path().ends_with("/configmaps").then_some(Fault::Status(503)));
    rig.proxy.cut();
    eventually(true, async || is_stale(&operator)).await;

    rig.run("create configmap source-2");
    for size in [2, 3] {
        rig.resize(size);
        pokes.settle(&rig, "gadget a").await;
        assert_eq!(rig.deleted(), [""; 0]);
    }
    rig.proxy.heal();
    rig.has("secrets", "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_an_operation_applied_is_not_pruned() {
    let reconcile = async |_, cx: Cx| {
        let there = cx.clone();
        cx.operation((), || async move { there.apply_child(secret("backup")).await.map(drop) })?;
        cx.prune::<Secret>().await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let _operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    rig.has("secrets", "backup").await;
    pokes.settle(&rig, "gadget a").await;
    assert_eq!(rig.deleted(), [""; 0]);
}
