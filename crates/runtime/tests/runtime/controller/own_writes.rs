//! A controller sees its own writes, however late the watch or the reply.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::ResourceExt;
use kube_lookout::context::{Error, Indexer, Manifest, Patch, Target};
use kube_lookout::{Action, Context, Controller, Query, Scope};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::{Fault, Request};
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use super::passes;
use crate::rig::Rig;

const NEVER: Duration = Duration::from_secs(3600);

#[derive(serde::Deserialize)]
struct ByType {
    r#type: String,
}

impl Indexer for ByType {
    type Of = Secret;
    type Key = String;

    fn keys(self) -> impl IntoIterator<Item = String> {
        [self.r#type]
    }
}

fn secret(metadata: &serde_json::Value) -> Manifest<Secret> {
    Manifest::partial(json!({"metadata": metadata, "type": "mine"}))
}

/// Only the changes are late, and not the list.
fn delay_watch(request: &Request, resource: &str, delay: Duration) -> Option<Fault> {
    let is_it = request.is_watch() && request.path().ends_with(resource);
    is_it.then(|| if request.is_streaming_list() { Fault::Status(422) } else { Fault::Delay(delay) })
}

async fn one_child(_: Arc<ConfigMap>, cx: Context<ConfigMap, UnboundedSender<String>>) -> Result<Action, Error> {
    let children = cx.children::<Secret>().await?;
    if children.is_empty() {
        cx.create_child(secret(&json!({"generateName": "child-"}))).await?;
    }
    _ = cx
        .state()
        .send(format!("{} marked", children.iter().filter(|child| child.labels().get("marked").is_some()).count()));
    Ok(Action::requeue_after(Duration::from_millis(20)))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generated_child_is_made_once_under_a_late_watch_or_a_lost_reply() {
    // The fault of the create, and how many of the gets that would settle it then fail.
    let cases = [(None, 0), (Some(Fault::LoseReply), 0), (Some(Fault::LoseReply), 3), (Some(Fault::Status(500)), 0)];
    let run = async |(mut fault, mut failing_gets): (Option<Fault>, u32)| {
        let (rig, (sender, mut passes)) = (Rig::new().await, passes());
        rig.run("create configmap owner");
        rig.proxy.inject(move |request| match request.method() {
            "POST" => fault.take(),
            _ if request.path().contains("/secrets/") && failing_gets > 0 => {
                failing_gets -= 1;
                Some(Fault::Status(503))
            }
            _ => delay_watch(request, "secrets", Duration::from_secs(5)),
        });
        let _running = rig.start(Controller::with_state("test", sender, one_child)).await;
        passes.until("0 marked").await;
        // Once this shows, so has every event before it.
        rig.run("label secrets --all marked=yes");
        assert!(passes.until("1 marked").await.len() > 5);
        assert_eq!(rig.run("get secrets -o name").lines().count(), 1);
    };
    futures::future::join_all(cases.map(run)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn gets_queries_and_indexes_show_writes_that_no_watch_has_brought() {
    let rig = Rig::new().await;
    rig.proxy.inject(|request| delay_watch(request, "secrets", NEVER));
    let scope = Scope::namespaces([rig.kubectl.namespace()]).labels("!hidden").unwrap().blanking("data").unwrap();
    let cx = rig.context(rig.manager().await.cache::<Secret>(scope)).await;
    let web = Query::all().labels("app=web".parse().unwrap());
    let counts = async || {
        let found = [cx.list::<Secret>(&web).await, cx.children().await, cx.lookup::<ByType>("mine").await];
        found.map(|found| found.unwrap().len())
    };
    assert_eq!(counts().await, [0, 0, 0]);

    let made = cx
        .create_child(secret(&json!({"name": "a", "labels": {"app": "web"}, "finalizers": ["a.example/b"]})))
        .await
        .unwrap();
    assert_eq!(counts().await, [1, 1, 1]);
    let patch = async |patch| cx.patch(&made, Patch::Merge(patch)).await.unwrap();
    patch(json!({"metadata": {"labels": {"app": "db"}}, "stringData": {"key": "value"}})).await;
    assert_eq!(counts().await, [0, 1, 1]);
    assert!(cx.get::<Secret>("a").await.unwrap().unwrap().data.as_ref().unwrap()["key"].0.is_empty());
    patch(json!({"metadata": {"labels": {"hidden": "yes"}}})).await;
    assert_eq!(counts().await, [0, 1, 0]);
    patch(json!({"metadata": {"labels": {"hidden": null}}})).await;

    cx.delete(&made).await.unwrap();
    assert!(cx.children::<Secret>().await.unwrap()[0].is_deleting());
    patch(json!({"metadata": {"finalizers": null}})).await;
    assert_eq!(counts().await, [0, 0, 0]);

    let api = kube::Api::<Secret>::namespaced(cx.client(), rig.kubectl.namespace());
    let elsewhere = serde_json::from_value(json!({"metadata": {"name": "a"}, "type": "mine"})).unwrap();
    cx.saw_write(&api.create(&Default::default(), &elsewhere).await.unwrap()).await.unwrap();
    assert_eq!(counts().await, [0, 0, 1]);
    cx.delete(Target::<Secret>::named(rig.kubectl.namespace(), "a")).await.unwrap();
    assert_eq!(counts().await, [0, 0, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_binding_is_seen_though_its_reply_is_only_a_status() {
    let rig = Rig::new().await;
    rig.run("run web --image=none");
    rig.proxy.inject(|request| delay_watch(request, "pods", NEVER));
    let cx = rig.context(rig.manager().await).await;
    let pod = cx.get::<Pod>("web").await.unwrap().unwrap();
    let binding =
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "web"}, "target": {"name": "node"}});
    cx.create_subresource(&pod, "binding", binding).await.unwrap();
    assert_eq!(cx.get::<Pod>("web").await.unwrap().unwrap().spec.as_ref().unwrap().node_name.as_deref(), Some("node"));
    cx.delete(&pod).grace_period(Duration::ZERO).await.unwrap();
    assert_eq!(cx.get::<Pod>("web").await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_reply_neither_rolls_an_object_back_nor_revives_it() {
    let rig = Rig::new().await;
    let cx = rig.context(rig.manager().await).await;
    rig.proxy.inject(|request| request.is_write().then_some(Fault::Delay(Duration::from_secs(5))));
    for (name, line, expected) in [("a", "label secret a later=yes", Some(1)), ("b", "delete secret b", None)] {
        let state = async || cx.get::<Secret>(name).await.unwrap().map(|secret| secret.labels().len());
        assert_eq!(state().await, None);
        let meanwhile = async {
            eventually(Some(0), state).await;
            rig.run(line);
            eventually(expected, state).await;
        };
        tokio::join!(cx.create(secret(&json!({"name": name}))), meanwhile).0.unwrap();
        assert_eq!(state().await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_came_and_went_unwatched_is_found_out_by_a_forced_relist() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    rig.run("create configmap owner");
    // A watch that is open and silent, as when a server's own cache is stuck.
    let mut stuck =
        Some(Fault::Reply { code: 200, content_type: "application/json", body: Default::default(), ends: false });
    rig.proxy.inject(move |request| match request {
        _ if !request.path().ends_with("/secrets") => None,
        _ if request.is_streaming_list() => Some(Fault::Status(422)),
        _ => stuck.take_if(|_| request.is_watch()),
    });
    let reconcile = async |map, cx| one_child(map, cx).await.map(|_| Action::done());
    let _running = rig.start(Controller::with_state("test", sender, reconcile)).await;
    passes.next().await;
    rig.run("delete secrets --all");
    passes.next().await;
    assert_eq!(rig.run("get secrets -o name").lines().count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_its_cache_would_never_hold_is_refused() {
    let rig = Rig::new().await;
    let mine = Scope::namespaces([rig.kubectl.namespace()]).labels("mine").unwrap();
    let cx = rig.context(rig.manager().await.cache::<Secret>(mine)).await;
    let refused = cx.create_child(secret(&json!({"generateName": "a-"}))).await.unwrap_err();
    assert!(refused.to_string().ends_with("only if it matches \"mine\""), "{refused}");
    cx.create_child(secret(&json!({"generateName": "a-", "labels": {"mine": ""}}))).await.unwrap();
}
