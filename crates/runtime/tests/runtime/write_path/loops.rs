//! A loop of writes is slowed down and named. Honest work and outside changes are not slowed.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_lookout::context::{Manifest, Patch};
use kube_lookout::{Action, Controller};
use kube_lookout_testkit::eventually;
use serde_json::json;
use tokio::time::Instant;

use super::{Cx, Gadget, Operator, Reconciled, Rig, logged, map, random};

async fn stamp(name: &str, gadget: Arc<Gadget>, cx: Cx) -> Reconciled {
    let annotations = json!({name: random(), "seen": cx.object().labels().get("edit")});
    cx.patch(&gadget, Patch::Merge(json!({"metadata": {"annotations": annotations}}))).await?;
    Ok(Action::done())
}

async fn assert_braked(rig: &Rig, operators: &[Operator]) {
    let hot_keys = || operators.iter().map(|operator| operator.metric("lookout_controller_hot_keys")).sum::<f64>();
    eventually(true, async || hot_keys() > 0.).await;
    assert_ne!(logged(&["a hot loop", rig.kubectl.namespace()]), [""; 0]);
    assert_slow(rig, 10).await;
}

/// Waits until there have been five seconds with no more than so many writes.
pub(super) async fn assert_slow(rig: &Rig, most_writes: usize) {
    let (mut start, mut writes) = (Instant::now(), 0);
    eventually(true, async || {
        writes += rig.take_writes().len();
        if writes > most_writes {
            (start, writes) = (Instant::now(), 0);
        }
        start.elapsed() >= Duration::from_secs(5)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_controllers_that_each_stamp_an_annotation_are_slowed_and_still_follow_an_edit() {
    let rig = Rig::with_gadget(1).await;
    let start = async |name: &'static str| {
        rig.operator(|manager| manager.add(Controller::new(name, move |gadget, cx| stamp(name, gadget, cx)))).await
    };
    let operators = [start("first").await, start("second").await];
    assert_braked(&rig, &operators).await;
    rig.run("label gadget a edit=made");
    rig.shows("gadget a", "{.metadata.annotations.seen}", "made").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loop_of_creates_and_deletes_is_slowed_within_one_controller_or_between_two() {
    let create = async |cx: &Cx| {
        cx.create_child(Manifest::<Secret>::partial(json!({"metadata": {"generateName": "a-"}}))).await.map(drop)
    };
    let toggle = move |creates: bool, deletes: bool| {
        move |_, cx: Cx| async move {
            match cx.children::<Secret>().await?.first() {
                None if creates => create(&cx).await?,
                Some(child) if deletes => cx.delete(child).await?,
                _ => {}
            }
            anyhow::Ok(Action::done())
        }
    };
    for parts in [&[("both", true, true)][..], &[("creator", true, false), ("deleter", false, true)]] {
        let (rig, mut operators) = (Rig::with_gadget(1).await, Vec::new());
        for &(name, creates, deletes) in parts {
            operators.push(rig.operator(|manager| manager.add(Controller::new(name, toggle(creates, deletes)))).await);
        }
        assert_braked(&rig, &operators).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_keys_that_undo_each_others_apply_are_slowed() {
    let rig = Rig::with_gadget(1).await;
    rig.gadget("b", &json!({}));
    let claim =
        async |_, cx: Cx| cx.apply(map("shared", &json!({"owner": cx.object().name()}))).await.map(|_| Action::done());
    let operators = [rig.operator(|manager| manager.add(Controller::new("test", claim))).await];
    assert_braked(&rig, &operators).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_steps_with_one_status_write_each_are_never_slowed() {
    let rig = Rig::with_gadget(100).await;
    let step = async |gadget: Arc<Gadget>, cx: Cx| {
        let done = gadget.status.as_ref().and_then(|status| status["step"].as_u64()).unwrap_or(0);
        cx.apply_status(json!({"step": (done + 1).min(gadget.spec.size.into())})).await.map(|_| Action::done())
    };
    let operator = rig.operator(|manager| manager.add(Controller::new("test", step))).await;
    for size in [100, 200] {
        rig.resize(size);
        rig.shows("gadget a", "{.status.step}", &size.to_string()).await;
    }
    assert_eq!(logged(&["a hot loop", rig.kubectl.namespace()]), [""; 0]);
    assert_eq!(operator.metric("workqueue_retries_total"), 0., "some reconcile was delayed");
}

#[tokio::test(flavor = "multi_thread")]
async fn edits_of_the_spec_are_never_delayed_however_quickly_each_follows_a_write() {
    let (rig, (sender, mut sizes)) = (Rig::with_gadget(0).await, crate::controller::passes());
    let mirror = move |gadget: Arc<Gadget>, cx: Cx| {
        let sender = sender.clone();
        async move {
            cx.apply(Manifest::<ConfigMap>::partial(
                json!({"metadata": {"name": "copy"}, "data": {"size": gadget.spec.size.to_string()}}),
            ))
            .await?;
            _ = sender.send(gadget.spec.size.to_string());
            anyhow::Ok(Action::done())
        }
    };
    let operator = rig.operator(|manager| manager.add(Controller::new("test", mirror))).await;
    let api = kube::Api::<Gadget>::namespaced(rig.proxy.client().await.unwrap(), rig.kubectl.namespace());
    for size in 1..300 {
        api.patch("a", &Default::default(), &kube::api::Patch::Merge(json!({"spec": {"size": size}}))).await.unwrap();
        sizes.until(&size.to_string()).await;
    }
    assert_eq!(logged(&["a hot loop", rig.kubectl.namespace()]), [""; 0]);
    assert_eq!(operator.metric("workqueue_retries_total"), 0., "some reconcile was delayed");
}
