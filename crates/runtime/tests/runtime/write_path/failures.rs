//! A failure shows on its object, and only another writer's edit ends its back-off.

use std::sync::Arc;
use std::time::Duration;

use kube_lookout::context::Patch;
use kube_lookout::controller::Cleanup;
use kube_lookout::{Action, Backoff, Context, Controller, Scope};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::Fault;
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use super::{Cx, Gadget, Operator, Pokes, Rig, Sprocket, logged, random};
use crate::controller::passes;

const HOUR: Backoff = Backoff::new(Duration::from_secs(3600), Duration::from_secs(3600));

#[tokio::test(flavor = "multi_thread")]
async fn a_reconcile_that_keeps_failing_records_a_warning() {
    let rig = Rig::with_gadget(1).await;
    let reconcile = async |_, _: Cx| Err::<Action, _>(anyhow::anyhow!("the disk is full").context("cannot back up"));
    let _operator = rig.operator(|manager| manager.add(Controller::new("test", reconcile))).await;
    assert_eq!(rig.warning("ReconcileFailed").await, "cannot back up: the disk is full");
    assert!(rig.run("describe gadget a").contains("the disk is full"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conflict_is_retried_without_being_logged_or_counted() {
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let kubectl = rig.kubectl.clone();
    let mut edits = 0..3;
    rig.proxy.inject(move |request| {
        if request.is_write() && edits.next().is_some() {
            kubectl.run(["annotate", "gadget", "a", "--overwrite", &format!("edit={}", random())]).unwrap();
        }
        None
    });
    let reconcile = async |_, cx: Cx| {
        anyhow::Context::context(cx.apply_status(json!({"done": true})).await, "wrapped")?;
        Ok(Action::done())
    };
    let operator = rig.operator(|manager| manager.add(pokes.controller("test", reconcile).limiter(HOUR))).await;
    rig.shows("gadget a", "{.status.done}", "true").await;
    assert!(rig.written().len() > 3);
    assert_eq!(operator.metric("controller_runtime_reconcile_errors_total"), 0.);
    assert_eq!(logged(&["wrapped", rig.kubectl.namespace()]), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_does_not_decode_gets_a_warning_that_names_the_field_and_can_be_deleted() {
    let rig = Rig::new().await;
    rig.sprocket(1);
    let controller = Controller::new("test", async |_, _: Context<Sprocket>| anyhow::Ok(Action::done()));
    let controller = controller.finalizer("test.example/a", async |_, _| Ok(Cleanup::Done));
    let _operator = rig.operator(|manager| manager.add(controller)).await;
    rig.shows("sprocket a", "{.metadata.finalizers[0]}", "test.example/a").await;
    rig.sprocket(5_000_000_000);
    assert!(rig.warning("Undecodable").await.contains("spec.teeth: invalid value: integer `5000000000`"));
    rig.run("delete sprocket a --wait=false");
    eventually(true, async || rig.warning("Undecodable").await.contains("Correct that field so that its cleanup"))
        .await;
    rig.sprocket(2);
    rig.has("sprockets", "").await;
}

/// The reconciler's patch changes nothing, and is answered with the state after another writer's edit.
#[tokio::test(flavor = "multi_thread")]
async fn an_edit_that_comes_back_in_the_reply_to_an_own_write_ends_the_back_off_and_is_not_vouched_for() {
    let within_list = (
        json!([{"op": "add", "path": "/spec/parts/0/size", "value": 1}]),
        json!({"spec": {"parts": [{"name": "x", "size": 1}, {"name": "fixed", "size": 1}]}}),
        false,
    );
    let in_transformed_cache = (
        json!([{"op": "add", "path": "/spec/size", "value": 1}]),
        json!({"metadata": {"labels": {"fixed": "yes"}}}),
        true,
    );
    for (patch, edit, is_transformed) in [within_list, in_transformed_cache] {
        let (rig, (sender, mut calls)) = (Rig::new().await, passes());
        rig.gadget("a", &json!({"size": 1, "parts": [{"name": "x", "size": 1}]}));
        let (kubectl, mut edit) = (rig.kubectl.clone(), Some(edit));
        rig.proxy.inject(move |request| {
            let edit = edit.take_if(|_| request.is_write())?;
            kubectl.run(["patch", "gadget", "a", "--type=merge", "-p", &edit.to_string()]).unwrap();
            None
        });
        let reconcile = move |gadget: Arc<Gadget>, cx: Context<Gadget, UnboundedSender<String>>| {
            let patch = Patch::Json(patch.clone());
            async move {
                cx.patch(&gadget, patch).await?;
                let has_written = cx.apply_status(json!({"done": true})).await.is_ok();
                _ = cx.state().send(format!("{} {has_written}", json!(*gadget).to_string().contains("fixed")));
                anyhow::bail!("on purpose")
            }
        };
        let scope = Scope::namespaces([rig.kubectl.namespace()]);
        let scope = if is_transformed { scope.dropping("metadata.annotations").unwrap() } else { scope };
        let controller = Controller::with_state("test", sender, reconcile).limiter(HOUR);
        let _operator = Operator::start(rig.manager().await.scope(scope), |manager| manager.add(controller)).await;
        assert_eq!([calls.next().await, calls.next().await], ["false false", "true true"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_that_a_relist_merges_with_an_own_write_ends_the_back_off() {
    let (rig, (sender, mut calls)) = (Rig::with_gadget(1).await, passes());
    // The watch is silent, so only the relist that an overdue write forces brings the edit, and the cache is never stale.
    let silence = Fault::Reply { code: 200, content_type: "application/json", body: Default::default(), ends: false };
    let (kubectl, mut edits) = (rig.kubectl.clone(), 0..1);
    rig.proxy.inject(move |request| {
        if request.is_write() && edits.next().is_some() {
            kubectl.run(["patch", "gadget", "a", "--type=merge", "-p", r#"{"spec":{"size":2}}"#]).unwrap();
        }
        request.is_watch().then(|| if request.is_streaming_list() { Fault::Status(422) } else { silence.clone() })
    });
    let reconcile = async |gadget: Arc<Gadget>, cx: Context<Gadget, UnboundedSender<String>>| {
        cx.update(&gadget, |it: &mut Gadget| it.status = Some(json!({"attempt": random()}))).status().await?;
        _ = cx.state().send(gadget.spec.size.to_string());
        anyhow::bail!("on purpose")
    };
    let _operator = rig.operator(|it| it.add(Controller::with_state("test", sender, reconcile).limiter(HOUR))).await;
    assert_eq!([calls.next().await, calls.next().await], ["1", "2"]);
}
