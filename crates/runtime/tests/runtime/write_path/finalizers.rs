//! Every cleanup runs, after everything that it must clean up.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use kube_lookout::context::Target;
use kube_lookout::controller::Cleanup;
use kube_lookout::{Action, Context, Controller, Object};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::Fault;
use tokio::sync::mpsc::UnboundedSender;

use super::{Cx, Gadget, Operator, Pokes, Rig, secret};
use crate::PATIENCE;
use crate::controller::passes;

type Telling = Context<Gadget, UnboundedSender<String>>;

fn telling(sender: &UnboundedSender<String>) -> Controller<Gadget, UnboundedSender<String>, anyhow::Error> {
    Controller::with_state("test", sender.clone(), async |gadget: Arc<Gadget>, cx: Telling| {
        _ = cx.state().send(format!("reconcile {}", gadget.name_any()));
        Ok(Action::done())
    })
    .workers(std::num::NonZeroUsize::MIN)
}

fn tell(what: &'static str) -> impl Fn(Arc<Gadget>, Telling) -> std::future::Ready<anyhow::Result<Cleanup>> {
    move |_, cx| {
        _ = cx.state().send(what.into());
        std::future::ready(Ok(Cleanup::Done))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_calls_neither_a_cleanup_nor_on_gone() {
    let (rig, (sender, mut calls)) = (Rig::with_gadget(1).await, passes());
    rig.run(r#"patch gadget a --type=merge -p {"metadata":{"finalizers":["test.example/a"]}}"#);
    rig.gadget("b", &serde_json::json!({}));
    let controller = telling(&sender).finalizer("test.example/a", tell("cleanup"));
    let controller = controller.on_gone(async |_, cx| Ok(cx.state().send("gone".into())?));
    let _operator = Operator::start(rig.manager().await.dry_run(), |manager| manager.add(controller)).await;
    let _both = [calls.next().await, calls.next().await];
    rig.run("delete gadgets a b --wait=false");
    rig.gadget("later", &serde_json::json!({}));
    assert_eq!(calls.until("reconcile later").await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_finalizer_name_for_two_cleanups_is_refused_at_the_start() {
    let rig = Rig::with_gadget(1).await;
    let manager = rig.manager().await.build().await.unwrap();
    for name in ["first", "second"] {
        let controller = Controller::new(name, async |_, _: Cx| anyhow::Ok(Action::done()));
        manager.add(controller.finalizer("test.example/same", async |_, _| Ok(Cleanup::Done)));
    }
    let stopped = manager.run_until(rig.shows("gadget a", "{.metadata.finalizers[0]}", "test.example/same")).await;
    assert!(stopped.unwrap_err().to_string().contains("\"test.example/same\" is given twice for gadgets"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_finalizer_or_on_gone_adds_to_the_first() {
    let (rig, (sender, mut calls)) = (Rig::with_gadget(1).await, passes());
    let controller =
        telling(&sender).finalizer("test.example/a", tell("first")).finalizer("test.example/b", tell("second"));
    let controller = controller.on_gone(async |_, cx| Ok(cx.state().send("gone".into())?));
    let controller = controller.on_gone(async |_, cx| Ok(cx.state().send("last".into())?));
    let _operator = rig.operator(|manager| manager.add(controller)).await;
    calls.next().await;
    assert_eq!(rig.read("gadget a", "{.metadata.finalizers[*]}"), "test.example/a test.example/b");
    rig.run("delete gadget a");
    let mut told = calls.until("last").await;
    told.retain(|call| call != "reconcile a");
    assert_eq!(told, ["first", "second", "gone"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_gone_gets_the_final_state_even_if_no_reconcile_saw_it() {
    let (rig, (sender, mut calls)) = (Rig::with_gadget(1).await, passes());
    let controller = telling(&sender).only_if(|_, _| false).on_gone(async |gadget: Object<Gadget>, cx| {
        Ok(cx.state().send(format!("gone at size {}", gadget.decode()?.spec.size))?)
    });
    let _operator = rig.operator(|manager| manager.add(controller)).await;
    calls.next().await;
    rig.resize(2);
    rig.run("delete gadget a");
    assert_eq!(calls.next().await, "gone at size 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_went_before_its_finalizer_was_added_is_not_reconciled() {
    let (rig, (sender, mut calls)) = (Rig::with_gadget(1).await, passes());
    // The deletion comes just before the patch, and the watch is too late to tell of it.
    let kubectl = rig.kubectl.clone();
    rig.proxy.inject(move |request| {
        if request.is_write() && request.path().ends_with("/a") {
            kubectl.run(["delete", "gadget", "a", "--ignore-not-found"]).unwrap();
        }
        request.is_watch().then_some(Fault::Delay(Duration::from_secs(2)))
    });
    let _operator =
        rig.operator(|manager| manager.add(telling(&sender).finalizer("test.example/a", tell("cleanup")))).await;
    rig.has("gadgets", "").await;
    rig.gadget("later", &serde_json::json!({}));
    assert_eq!(calls.until("reconcile later").await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cleanup_comes_after_the_write_of_a_cancelled_operation_and_later_writes_are_refused() {
    let (rig, (sender, mut contexts)) = (Rig::with_gadget(1).await, passes());
    rig.proxy.inject(|request| {
        (request.is_write() && request.path().ends_with("/secrets")).then_some(Fault::Hold(Duration::from_secs(3)))
    });
    let reconcile = move |_, cx: Cx| {
        _ = sender.send(cx.clone());
        let started = cx.clone().operation((), move || async move { cx.create(secret("outside")).await });
        std::future::ready(started.map(|_| Action::done()))
    };
    let cleanup = async |_, cx: Cx| {
        cx.delete(Target::<Secret>::named(cx.object().namespace(), "outside")).await.map(|()| Cleanup::Done)
    };
    let controller = Controller::new("test", reconcile).finalizer("test.example/a", cleanup);
    let _operator = rig.operator(|manager| manager.add(controller)).await;
    eventually(true, async || rig.written().contains(&"POST secrets".into())).await;
    rig.run("delete gadget a");
    eventually(0, async || rig.proxy.open_writes()).await;
    assert_eq!(rig.run("get secrets -o name"), "");
    assert!(contexts.next().await.create(secret("late")).await.unwrap_err().to_string().contains("being deleted"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collected_child_is_not_made_again_while_the_cache_still_has_its_owner() {
    let (rig, (sender, mut outcomes)) = (Rig::with_gadget(1).await, passes());
    let reconcile = move |_, cx: Cx| {
        let sender = sender.clone();
        async move {
            let applied = cx.apply_child(secret("child")).await;
            _ = sender.send(applied.as_ref().map_or_else(|error| format!("{:?}", error.kind()), |_| "applied".into()));
            applied.map(|_| Action::done())
        }
    };
    let _operator = rig.operator(|manager| manager.add(Controller::new("test", reconcile))).await;
    outcomes.until("applied").await;
    rig.proxy.inject(|request| request.path().ends_with("/gadgets").then_some(Fault::Status(503)));
    rig.proxy.cut();
    rig.run("delete gadget a");
    rig.run("delete secret child");
    outcomes.until("NotFound").await;
    assert_eq!(rig.run("get secrets -o name"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateways_bare_404_proves_nothing() {
    let rig = Rig::new().await;
    rig.run("create secret generic there");
    let cx = rig.context(rig.manager().await).await;
    let there = cx.get::<Secret>("there").await.unwrap().unwrap();
    let page = Fault::Reply { code: 404, content_type: "text/html", body: "<h1>Not Found</h1>".into(), ends: true };
    for fault in [page.clone(), Fault::Status(404)] {
        rig.proxy.inject(move |request| request.path().ends_with("/there").then(|| fault.clone()));
        let errors = [
            cx.live().get::<Secret>("there").await.unwrap_err(),
            cx.delete(&there).await.unwrap_err(),
            cx.update(&there, |it: &mut Secret| it.immutable = Some(false)).await.unwrap_err(),
            cx.release(Target::<ConfigMap>::named("default", "there")).await.unwrap_err(),
        ];
        assert!(errors.iter().all(|error| !error.is_not_found()), "{errors:?}");
        assert!(cx.get::<Secret>("there").await.unwrap().is_some());
    }

    // The removal of a finalizer is tried again.
    let pokes = Pokes::default();
    rig.resize(1);
    let controller = pokes.controller("test", async |_, _: Cx| Ok(Action::done()));
    let controller = controller.finalizer("test.example/a", async |_, _| Ok(Cleanup::Done));
    let _operator = rig.operator(|manager| manager.add(controller)).await;
    pokes.settle(&rig, "gadget a").await;
    let mut once = Some(page);
    rig.proxy.inject(move |request| once.take_if(|_| request.is_write()));
    rig.run(&format!("delete gadget a --timeout={}s", PATIENCE.as_secs() / 2));
}
