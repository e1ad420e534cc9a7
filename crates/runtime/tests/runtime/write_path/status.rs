//! Status and conditions, with more than one writer.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube_lookout::context::Kind;
use kube_lookout::{Action, Context, ObjectKey, Scope};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Cx, Gadget, Pokes, Reconciled, Rig, Sprocket};

#[derive(Serialize, Deserialize)]
struct Status {
    #[serde(default)]
    conditions: Vec<Condition>,
}

fn types(rig: &Rig, object: &str) -> Vec<String> {
    let mut types = Vec::from_iter(rig.read(object, "{.status.conditions[*].type}").split(' ').map(String::from));
    types.sort();
    types
}

async fn set<T: Kind>(cx: Context<T>, type_: &str, applies: bool) -> Reconciled {
    let status = Status { conditions: vec![cx.condition(type_, true, "Fine", "")] };
    if applies { cx.apply_status(status).await.map(drop) } else { cx.set_status(&status).await.map(drop) }?;
    Ok(Action::done())
}

async fn two_conditions_stay<T: Kind>(rig: &Rig, object: &str, applies: bool) {
    let mut times = Vec::new();
    for _ in 0..2 {
        // Each has a manager of its own, as in two processes.
        let pokes = Pokes::default();
        let start = async |type_| {
            rig.operator(|manager| manager.add(pokes.controller(type_, move |_, cx| set::<T>(cx, type_, applies))))
                .await
        };
        let operators = [start("First").await, start("Second").await];
        pokes.assert_at_rest(rig, object).await;
        assert_eq!(types(rig, object), ["First", "Second"]);
        assert!(operators.iter().all(|it| it.metric("controller_runtime_reconcile_errors_total") == 0.));
        times.push(rig.read(object, "{.status.conditions}"));
    }
    assert!(!applies || times[0] == times[1], "a restart changed them: {times:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_controllers_that_each_apply_a_condition_keep_both() {
    let rig = Rig::with_gadget(1).await;
    two_conditions_stay::<Gadget>(&rig, "gadget a", true).await;
    rig.sprocket(1);
    two_conditions_stay::<Sprocket>(&rig, "sprocket a", true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_controllers_that_each_set_the_status_to_one_condition_keep_both() {
    two_conditions_stay::<Gadget>(&Rig::with_gadget(1).await, "gadget a", false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_condition_that_is_no_longer_applied_goes_and_anothers_stays() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        let mut conditions = vec![cx.condition("Ready", true, "Fine", "")];
        conditions.extend((gadget.spec.size == 1).then(|| cx.condition("Degraded", true, "Small", "")));
        cx.apply_status(json!({"size": gadget.spec.size, "conditions": conditions})).await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let start = async || rig.operator(|manager| manager.add(pokes.controller("test", reconcile))).await;
    let operator = start().await;
    pokes.settle(&rig, "gadget a").await;
    drop(operator);
    rig.resize(2);
    let _operator = start().await;
    pokes.settle(&rig, "gadget a").await;
    assert_eq!(types(&rig, "gadget a"), ["Ready"]);

    let add = json!([{"op": "add", "path": "/status/conditions/-", "value": {"type": "Approved", "status": "True"}}]);
    rig.run(&format!("patch gadget a --subresource=status --type=json -p {add}"));
    for (size, expected) in [(1, &["Approved", "Degraded", "Ready"][..]), (2, &["Approved", "Ready"])] {
        rig.resize(size);
        pokes.assert_at_rest(&rig, "gadget a").await;
        assert_eq!(types(&rig, "gadget a"), expected);
        assert_eq!(rig.read("gadget a", "{.status.size}"), size.to_string());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn set_status_keeps_what_its_type_or_the_cache_lacks_within_lists() {
    #[derive(Serialize, Deserialize)]
    struct Members {
        members: Vec<Member>,
    }
    #[derive(Serialize, Deserialize)]
    struct Member {
        name: String,
        size: u32,
    }
    let rig = Rig::with_gadget(1).await;
    let whole = Scope::namespaces([rig.kubectl.namespace()]);
    for scope in [whole.clone(), whole.dropping("status.members.unknown").unwrap()] {
        let stored = json!({"status": {"members": [{"name": "x", "size": 1, "unknown": "kept"}]}});
        rig.run(&format!("patch gadget a --subresource=status --type=merge -p {stored}"));
        let manager = rig.manager().await.cache::<Gadget>(scope).build().await.unwrap();
        let key = ObjectKey::new(rig.kubectl.namespace(), "a");
        let (_, cx) = manager.arguments::<Gadget, _>("test", &key, ()).await.unwrap().unwrap();
        assert!(cx.set_status(&Members { members: vec![Member { name: "x".into(), size: 2 }] }).await.unwrap());
        assert_eq!(rig.read("gadget a", "{.status.members}"), r#"[{"name":"x","size":2,"unknown":"kept"}]"#);
    }
}
