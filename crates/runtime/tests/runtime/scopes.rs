//! Namespaces that change, and objects that are stored only in part.

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::core::PartialObjectMeta;
use kube_lookout::informer::{ReadError, State};
use kube_lookout::source::Encoding;
use kube_lookout::{Informers, NamespaceSet, Query, Scope};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::Fault;
use serde_json::{Value, json};

use crate::rig::Rig;
use crate::{CLUSTER, PATIENCE, expect, run};

#[tokio::test(flavor = "multi_thread")]
async fn namespaces_join_and_leave_with_only_namespaced_rights() {
    let (rig, other) = (Rig::new().await, CLUSTER.kubectl().in_new_namespace().unwrap());
    let (first, second) = (rig.kubectl.namespace(), other.namespace());
    let informers = Informers::new(rig.reader().await);
    rig.run("create configmap a");
    run(&other, "create configmap b");
    rig.grant(first, "--verb=list,watch --resource=configmaps");
    let set = NamespaceSet::new([first]);
    let maps = informers.get::<ConfigMap>(Scope::following(&set));
    let mut events = maps.subscribe();
    expect(&mut events, "+a Synced(1)").await;
    assert!(matches!(maps.get(second, "b"), Err(ReadError::OutOfScope { .. })));

    set.insert(second);
    assert!(matches!(maps.get(second, "b"), Err(ReadError::NotSynced(_))));
    assert!(maps.wait_for_sync(PATIENCE).await.unwrap_err().to_string().contains(second));
    rig.grant(second, "--verb=list,watch --resource=configmaps");
    expect(&mut events, "Stale +b Live").await;

    set.replace([second, "forbidden"]);
    expect(&mut events, "?a Stale").await;
    set.remove("forbidden");
    expect(&mut events, "Live").await;
    assert!(matches!(maps.get(first, "a"), Err(ReadError::OutOfScope { .. })));
    eventually(1, async || rig.proxy.open_watches()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn namespaces_are_chosen_by_label_and_trouble_with_that_choice_shows() {
    let rig = Rig::new().await;
    let namespace = rig.kubectl.namespace();
    rig.run("create configmap a");
    let scope = Scope::namespaces_labelled(&format!("team={namespace}")).unwrap();
    let maps = Informers::new(rig.proxy.client().await.unwrap()).get::<ConfigMap>(scope);
    let mut events = maps.subscribe();
    expect(&mut events, "Synced(0)").await;
    rig.run(&format!("label namespace {namespace} team={namespace}"));
    expect(&mut events, "+a").await;

    rig.proxy.inject(|request| request.path().ends_with("/namespaces").then_some(Fault::Status(403)));
    rig.proxy.cut();
    eventually(
        true,
        async || matches!(maps.state(), State::Forbidden(failure) if failure.resource.to_string() == "namespaces"),
    )
    .await;
    assert!(maps.get(namespace, "a").unwrap().is_some());
    rig.run(&format!("label namespace {namespace} team-"));
    rig.proxy.heal();
    eventually((true, 0), async || (matches!(maps.state(), State::Live), maps.list(&Query::all()).unwrap().len()))
        .await;
    drop((maps, events));
    eventually(0, async || rig.proxy.open_watches()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn metadata_alone_is_fetched_as_protobuf_and_whole_readers_are_not_affected() {
    let rig = Rig::new().await;
    let (informers, namespace) = (Informers::new(rig.proxy.client().await.unwrap()), rig.kubectl.namespace());
    let partial = informers.get::<PartialObjectMeta<Secret>>(Scope::namespaces([namespace]));
    let whole = informers.get::<Secret>(Scope::namespaces([namespace]));
    rig.run("create secret generic listed --from-literal=key=value");
    informers.wait_for_sync(PATIENCE).await.unwrap();
    let watched = partial.wait_until(|secret| secret.name() == "watched", PATIENCE);
    rig.run("create secret generic watched --from-literal=key=value");

    for secret in [partial.get(namespace, "listed").unwrap().unwrap(), watched.await.unwrap()] {
        let served: Value = serde_json::from_str(&rig.run(&format!("get secret {} -o json", secret.name()))).unwrap();
        assert_eq!(
            secret.view::<Value>().unwrap(),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": served["metadata"]})
        );
        assert_eq!(secret.encoding(), Encoding::Protobuf);
    }
    assert!(whole.get(namespace, "listed").unwrap().unwrap().decode().unwrap().data.is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transform_takes_fields_out_before_storage_and_a_misspelt_one_is_refused() {
    let rig = Rig::new().await;
    let (informers, namespace) = (Informers::new(rig.proxy.client().await.unwrap()), rig.kubectl.namespace());
    let scope = || Scope::namespaces([namespace]);
    let slim = scope().dropping("metadata.managedFields").unwrap().blanking("spec.containers.env.value").unwrap();
    let mut events = informers.get::<Pod>(slim.dropping("status").unwrap()).subscribe();
    expect(&mut events, "Synced(0)").await;
    rig.run("run web --image=none --env=PASSWORD=secret");
    let told = expect(&mut events, "+web").await;
    let pod: Value = told[0].objects().next().unwrap().view_with_managed_fields().unwrap();
    assert_eq!(pod["spec"]["containers"][0]["env"], json!([{"name": "PASSWORD"}]));
    assert!(
        pod["status"].is_null()
            && pod["metadata"]["managedFields"].is_null()
            && pod["metadata"]["labels"]["run"] == "web"
    );

    let misspelt = informers.get::<Secret>(scope().blanking("date").unwrap());
    let error = misspelt.wait_for_sync(PATIENCE).await.unwrap_err().to_string();
    assert!(error.contains("Secret has no field \"date\""), "{error}");
}
