//! Objects that a cache's selectors or namespaces leave out.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_lookout::context::Manifest;
use kube_lookout::controller::Cleanup;
use kube_lookout::informer::ReadError;
use kube_lookout::manager::RunsOn;
use kube_lookout::{Action, Context, Controller, Informers, NamespaceSet, Query, Scope};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::Fault;
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use super::{Cx, Gadget, Operator, Pokes, Rig, map};
use crate::controller::passes;
use crate::{CLUSTER, PATIENCE, run};

fn labelled_secret(name: &str) -> Manifest<Secret> {
    Manifest::partial(json!({"metadata": {"name": name, "labels": {"mine": "yes"}}}))
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unlabelled_object_that_was_read_or_applied_is_a_trigger() {
    let reconcile = async |_, cx: Cx| {
        let supplied = cx.get::<Secret>("supplied").await?;
        let keys = supplied.map(|secret| secret.data.as_ref().map_or(0, |data| data.len()));
        cx.apply(map("plain", &json!({"keys": format!("{keys:?}")}))).await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let builder = rig.manager().await.cache::<Secret>(rig.labelled("mine")).cache::<ConfigMap>(rig.labelled("mine"));
    let operator = Operator::start(builder, |manager| manager.add(pokes.controller("test", reconcile))).await;
    pokes.assert_at_rest(&rig, "gadget a").await;
    for (line, expected) in [
        ("create secret generic supplied", "Some(0)"),
        (r#"patch secret supplied -p {"stringData":{"a":"b"}}"#, "Some(1)"),
        (r#"patch configmap plain -p {"data":{"keys":"drift"}}"#, "Some(1)"),
        ("delete configmap plain", "Some(1)"),
        ("delete secret supplied", "None"),
    ] {
        rig.run(line);
        rig.shows("configmap plain", "{.data.keys}", expected).await;
    }
    assert_eq!(operator.metric("workqueue_retries_total"), 0., "it polled");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_has_lost_its_label_is_found_and_pruned_even_after_a_restart() {
    let reconcile = async |gadget: Arc<Gadget>, cx: Cx| {
        if gadget.spec.size == 1 {
            cx.apply_child(labelled_secret("applied")).await?;
        }
        if cx.children::<Secret>().await?.iter().all(|child| child.name() == "applied") {
            let body = json!({"metadata": {"generateName": "created-", "labels": {"mine": "yes"}}});
            cx.create_child(Manifest::<Secret>::partial(body)).await?;
        }
        cx.prune::<Secret>().await?;
        Ok(Action::done())
    };
    let (rig, pokes) = (Rig::with_gadget(1).await, Pokes::default());
    let start = async || {
        let builder = rig.manager().await.cache::<Secret>(rig.labelled("mine"));
        Operator::start(builder, |manager| manager.add(pokes.controller("test", reconcile))).await
    };
    let operator = start().await;
    pokes.settle(&rig, "gadget a").await;
    drop(operator);
    rig.take_writes();
    rig.run("label secrets --all mine-");
    rig.resize(2);
    let _operator = start().await;
    pokes.settle(&rig, "gadget a").await;
    assert_eq!(rig.written(), ["DELETE secrets/applied"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_leaves_the_selector_is_cleaned_up_when_it_is_deleted_and_by_the_right_instance() {
    let (rig, (sender, mut cleaned)) = (Rig::new().await, passes());
    let start = async |instance: &'static str| {
        type Cx = Context<ConfigMap, UnboundedSender<String>>;
        let controller = Controller::with_state("test", sender.clone(), async |_, _: Cx| anyhow::Ok(Action::done()));
        let controller = controller.finalizer("test.example/a", move |_, cx: Cx| async move {
            _ = cx.state().send(format!("{instance} cleans {}", cx.object().name()));
            Ok(Cleanup::Done)
        });
        let builder = rig.manager().await.scope(rig.labelled(&format!("instance={instance}")));
        Operator::start(builder, |manager| manager.add(controller)).await
    };
    let blue = start("blue").await;
    for name in ["moved", "running", "stopped"] {
        rig.run(&format!("create configmap {name}"));
        rig.run(&format!("label configmap {name} instance=blue"));
        rig.shows(&format!("configmap {name}"), "{.metadata.finalizers[0]}", "test.example/a").await;
    }
    rig.run("label configmap running instance-");
    rig.run("delete configmap running --timeout=60s");
    assert_eq!(cleaned.next().await, "blue cleans running");

    let green = start("green").await;
    rig.run("label configmap moved instance=green --overwrite");
    eventually(true, async || rig.read("configmap moved", "{.metadata.annotations}").contains("green")).await;
    drop((blue, green));
    rig.run("label configmap stopped instance-");
    rig.run("delete configmaps moved stopped --wait=false");
    let _blue = start("blue").await;
    rig.has("configmaps", "moved").await;
    let _green = start("green").await;
    assert_eq!([cleaned.next().await, cleaned.next().await], ["blue cleans stopped", "green cleans moved"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_outside_any_kind_of_scope_is_refused() {
    let here = || Scope::all_namespaces();
    for scope in [
        Scope::following(&NamespaceSet::new(["default"])),
        Scope::namespaces_labelled("kubernetes.io/metadata.name=default").unwrap(),
        here().fields("type=kubernetes.io/tls").unwrap(),
    ] {
        let rig = Rig::new().await;
        let cx = rig.context(rig.manager().await.cache::<Secret>(scope)).await;
        cx.children::<Secret>().await.unwrap();
        let refused = cx.create_child(labelled_secret("lost")).await.unwrap_err().to_string();
        assert!(refused.contains("its kind is") && refused.contains("cached"), "{refused}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_across_namespaces_never_leaves_out_one_that_was_just_added() {
    let (rig, other) = (Rig::new().await, CLUSTER.kubectl().in_new_namespace().unwrap());
    let (first, second) = (rig.kubectl.namespace(), other.namespace().to_owned());
    run(&other, "create configmap b");
    rig.run(&format!("label namespace {first} group={first}"));
    let set = NamespaceSet::new([first]);
    for scope in [Scope::following(&set), Scope::namespaces_labelled(&format!("group={first}")).unwrap()] {
        let informers = Informers::new(rig.proxy.client().await.unwrap());
        let manager = rig.manager().await.informers(informers.clone()).scope(scope.clone()).build().await.unwrap();
        let (cx, maps) = (manager.contexts("test", RunsOn::Leader)(), informers.get::<ConfigMap>(scope));
        let index = maps.index(|_: serde_json::Value| Some(()));
        maps.wait_for_sync(PATIENCE).await.unwrap();

        let (slow, mut requested) = (second.clone(), passes());
        let sender = requested.0.clone();
        rig.proxy.inject(move |request| {
            request.path().contains(&slow).then(|| _ = sender.send(())).map(|()| Fault::Hold(Duration::from_secs(3)))
        });
        set.insert(&second);
        if matches!(maps.list(&Query::all()), Ok(found) if found.is_empty()) {
            rig.run(&format!("label namespace {second} group={first}"));
        }
        requested.1.next().await;
        let listed = maps.list(&Query::all()).map(|found| found.len());
        assert!(matches!(listed, Err(ReadError::NotSynced(_)) | Ok(1)), "{listed:?}");
        assert!(index.get(()).map_or(true, |found| found.len() == 1));
        assert_eq!(cx.list::<ConfigMap>(&Query::all()).await.unwrap().len(), 1);
    }
}
