//! What a write sends, and what it makes of the answer.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use kube_lookout::context::{Manifest, Patch, Target};
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, ObjectKey};
use kube_lookout_testkit::proxy::Fault;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::{Cx, Gadget, Rig, Sprocket, logged, secret};
use crate::controller::passes;

#[tokio::test(flavor = "multi_thread")]
async fn a_field_that_the_server_does_not_know_fails_every_kind_of_write() {
    let rig = Rig::new().await;
    rig.sprocket(1);
    let manager = rig.manager().await.build().await.unwrap();
    let key = ObjectKey::new(rig.kubectl.namespace(), "a");
    let (sprocket, cx) = manager.arguments::<Sprocket, _>("test", &key, ()).await.unwrap().unwrap();
    let errors = [
        cx.create(Manifest::<ConfigMap>::partial(json!({"metadata": {"name": "a"}, "misspelt": {}}))).await.err(),
        cx.create_child(Manifest::<Sprocket>::partial(json!({"metadata": {"name": "b"}, "spec": {"misspelt": 1}})))
            .await
            .err(),
        cx.set_status(&json!({"misspelt": "a"})).await.err(),
        cx.apply_status(json!({"misspelt": "a"})).await.err(),
        cx.patch(&sprocket, Patch::Merge(json!({"spec": {"misspelt": 1}}))).await.err(),
        cx.update(&sprocket, |it: &mut Sprocket| it.status = Some(json!({"misspelt": 1}))).status().await.err(),
    ];
    let texts = errors.map(|error| error.map(|error| error.to_string()).unwrap_or_default());
    assert!(texts.iter().all(|text| text.contains("misspelt")), "{texts:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_error_about_a_secret_names_the_field_and_never_the_value() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Numbers {
        data: std::collections::BTreeMap<String, u8>,
    }
    let rig = Rig::new().await;
    let cx = rig.context(rig.manager().await).await;
    let stored = json!({"metadata": {"name": "a"}, "stringData": {"password": "hunter2"}});
    let stored = cx.create(Manifest::<Secret>::partial(stored)).await.unwrap();
    let mut errors = vec![("data.password", cx.view::<Secret, Numbers>("a").await.unwrap_err())];
    for (field, member, value) in [
        ("strngData", "strngData", json!({"password": "hunter2"})),
        ("data", "data", json!({"password": "hunter2!"})),
        ("stringData", "stringData", json!({"password": ["hunter2"]})),
    ] {
        let manifest = || Manifest::<Secret>::partial(json!({"metadata": {"name": "b"}, member: value}));
        errors.push((field, cx.create(manifest()).await.unwrap_err()));
        errors.push((field, cx.apply(manifest()).await.unwrap_err()));
        errors.push((field, cx.patch(&stored, Patch::Merge(json!({member: value}))).await.unwrap_err()));
    }
    for (field, error) in errors {
        let everything = format!("{error} {error:?}");
        assert!(error.to_string().contains(&format!(": {field}")), "{field}: {error}");
        assert!(!everything.contains("hunter2") && !everything.contains("aHVudGVyMg"), "{everything}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_warning_of_the_server_is_logged_once() {
    let rig = Rig::new().await;
    let _logging = rig.operator(|_| ()).await;
    let cx = rig.context(rig.manager().await).await;
    for name in ["a", "b"] {
        let spec = json!({"type": "ExternalName", "externalName": "a.example", "externalIPs": ["192.0.2.1"]});
        cx.create(Manifest::<Service>::partial(json!({"metadata": {"name": name}, "spec": spec}))).await.unwrap();
    }
    assert_eq!(logged(&["WARN", "spec.externalIPs is ignored when spec.type is \"ExternalName\""]).len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_write_waits_out_a_429_and_so_does_an_event() {
    let rig = Rig::new().await;
    let cx = rig.context(rig.manager().await).await;
    let target = || Target::<Secret>::named(rig.kubectl.namespace(), "a");
    for verb in ["create", "patch", "delete"] {
        let (mut throttle, start) = (Some(Fault::Throttle(1)), Instant::now());
        rig.proxy.inject(move |request| throttle.take_if(|_| request.is_write()));
        match verb {
            "create" => cx.create(secret("a")).await.map(drop),
            "patch" => cx.patch(target(), Patch::Merge(json!({"immutable": false}))).await.map(drop),
            _ => cx.delete(target()).await,
        }
        .unwrap();
        assert!(start.elapsed() >= Duration::from_secs(1) && rig.written().len() == 2, "{verb}");
    }
    for (reason, fault) in [("Throttled", Fault::Throttle(1)), ("WithoutRetryAfter", Fault::Status(429))] {
        let mut fault = Some(fault);
        rig.proxy.inject(move |request| fault.take_if(|_| request.path().ends_with("/events")));
        cx.record(Event::warning(reason, "kept"));
        assert_eq!(rig.warning(reason).await, "kept");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_may_take_as_long_as_a_webhook() {
    let rig = Rig::new().await;
    let cx = rig.context(rig.manager().await).await;
    rig.proxy.inject(|request| request.is_write().then_some(Fault::Hold(Duration::from_secs(31))));
    cx.create(secret("slow")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generated_name_is_used_again_only_for_the_same_body() {
    let (rig, (sender, mut names)) = (Rig::with_gadget(1).await, passes());
    let mut lost = Some(Fault::Status(504));
    rig.proxy.inject(move |request| lost.take_if(|_| request.is_write()));
    let reconcile = move |gadget: Arc<Gadget>, cx: Cx| {
        let sender = sender.clone();
        async move {
            for size in (1..=gadget.spec.size).rev() {
                let body = json!({"metadata": {"generateName": "part-"}, "data": {"size": size.to_string()}});
                let created = cx.create_child(Manifest::<ConfigMap>::partial(body)).await;
                _ = sender.send(match &created {
                    Ok(map) => map.metadata.name.clone().unwrap(),
                    Err(error) => error.to_string().split(['/', '"']).nth(2).unwrap().to_owned(),
                });
                created?;
            }
            anyhow::Ok(Action::done())
        }
    };
    let _operator = rig.operator(|manager| manager.add(Controller::new("test", reconcile).retry_limit(0))).await;
    let unanswered = names.next().await;
    rig.resize(2);
    assert_ne!(names.next().await, unanswered);
    assert_eq!(names.next().await, unanswered);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_of_the_reconciled_object_leaves_every_predicate_in_force() {
    let (rig, (sender, mut calls)) = (Rig::with_gadget(1).await, passes());
    let reconcile = move |gadget: Arc<Gadget>, cx: Cx| {
        let sender = sender.clone();
        async move {
            cx.update(&gadget, |_: &mut Gadget| ()).await?;
            _ = sender.send(format!("{} {}", cx.object().name(), gadget.spec.size));
            anyhow::Ok(Action::done())
        }
    };
    let controller = Controller::new("test", reconcile).workers(std::num::NonZeroUsize::MIN);
    let controller = controller.only_if(|old, new| old.generation() != new.generation());
    let controller = controller.only_if(|_, new| new.labels().get("paused").is_none());
    let _operator = rig.operator(|manager| manager.add(controller)).await;
    calls.until("a 1").await;
    rig.run("annotate gadget a fails=first");
    rig.run("label gadget a paused=yes");
    rig.resize(2);
    rig.gadget("later", &json!({}));
    assert_eq!(calls.until("later 0").await, [""; 0]);
}
