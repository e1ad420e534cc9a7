use kube_lookout_controllers::Config;
use kube_lookout_testkit::Kubectl;
use kube_lookout_testkit::proxy::{Fault, FaultProxy, Request};
use serde_json::{Value, json};

use crate::crashes::{BARE, run};
use crate::objects::{NAMES, definition, merged, object, pod};
use crate::scenario::{Scenario, Side};

pub(crate) const MAPS: &str = "configmaps --field-selector=metadata.name!=kube-root-ca.crt";

/// Held while the shared clusters have a group that does not answer, or while a test needs them to have none.
pub(crate) static BROKEN_GROUP: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

pub(crate) fn reference(side: &Kubectl, what: &str) -> Value {
    let owner: Value = serde_json::from_str(&side.read(what, "{}")).unwrap();
    let metadata = &owner["metadata"];
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "blockOwnerDeletion": true})
}

/// A ConfigMap with some others as its owners.
pub(crate) fn put_map(side: &Kubectl, name: &str, owners: &[&str]) {
    let owners = Value::from_iter(owners.iter().map(|owner| reference(side, &format!("configmap {owner}"))));
    side.put(&object("v1", "ConfigMap", name, json!({"metadata": {"ownerReferences": owners}})));
}

#[test]
fn a_tree_is_deleted_in_the_background_in_the_foreground_or_not_at_all() {
    let test = Scenario::new();
    test.each(|side| {
        for tree in ["background", "foreground", "orphan"] {
            put_map(side, tree, &[]);
            put_map(side, &format!("{tree}-child"), &[tree]);
            put_map(side, &format!("{tree}-grandchild"), &[&format!("{tree}-child")]);
            // At once, while a lagging cache has not seen the last of them.
            if tree == "orphan" {
                side.tell("delete configmap orphan --cascade=orphan --wait=false");
            }
        }
    });
    test.tell(r#"patch configmap foreground-grandchild -p {"metadata":{"finalizers":["example.com/hold"]}}"#);
    test.tell("delete configmap background");
    test.shows(MAPS, NAMES, "foreground foreground-child foreground-grandchild orphan-child orphan-grandchild");
    test.tell("delete configmap foreground --cascade=foreground --wait=false");
    test.shows(
        MAPS,
        "{.items[?(@.metadata.deletionTimestamp)].metadata.name}",
        "foreground foreground-child foreground-grandchild",
    );
    test.agree_on("configmaps");
    test.tell(r#"patch configmap foreground-grandchild -p {"metadata":{"finalizers":null}}"#);
    test.shows(MAPS, NAMES, "orphan-child orphan-grandchild");
    test.shows(MAPS, "{..ownerReferences[*].name}", "orphan-child");
}

#[test]
fn one_living_owner_saves_an_object_but_a_namesake_does_not_and_a_cycle_ends() {
    let test = Scenario::new();
    test.each(|side| {
        ["first", "second", "reborn", "egg"].iter().for_each(|name| put_map(side, name, &[]));
        put_map(side, "shared", &["first", "second"]);
        put_map(side, "hen", &["egg"]);
        put_map(side, "egg", &["hen"]);
        let former = reference(side, "configmap reborn");
        side.tell("delete configmap first reborn");
        put_map(side, "reborn", &[]);
        side.put(&object("v1", "ConfigMap", "heir", json!({"metadata": {"ownerReferences": [former]}})));
        side.tell("delete configmap egg --cascade=foreground --wait=false");
    });
    test.shows(MAPS, NAMES, "second shared reborn");
    test.shows(MAPS, "{..ownerReferences[*].name}", "second");
    test.agree_on("configmaps");
}

#[test]
fn an_owner_in_another_namespace_counts_as_gone_and_cannot_take_a_cluster_scoped_object() {
    let (test, elsewhere) = (Scenario::new(), Scenario::new());
    let (theirs, role) = (elsewhere.namespace(), format!("clusterrole {}", test.namespace()));
    elsewhere.each(|side| put_map(side, "owner", &[]));
    test.each(|side| {
        let owned =
            json!({"metadata": {"ownerReferences": [reference(side, &format!("configmap owner -n {theirs}"))]}});
        side.put(&object("rbac.authorization.k8s.io/v1", "ClusterRole", side.namespace(), owned.clone()));
        side.put(&object("v1", "ConfigMap", "stray", owned));
    });
    test.shows(MAPS, NAMES, "");
    elsewhere.each(|side| put_map(side, "proper", &["owner"]));
    elsewhere.tell("delete configmap owner");
    elsewhere.shows(MAPS, NAMES, "");
    test.shows(&role, "{.kind}", "ClusterRole");
}

#[test]
fn custom_resources_are_followed_as_they_come_and_go_beside_a_broken_group() {
    let test = Scenario::new();
    let _alone = BROKEN_GROUP.lock();
    test.put(&broken_group());
    test.put(&definition("collected.example", &json!({})));
    test.tell("wait crd/widgets.collected.example --for=condition=Established");
    let widget = |name, owners: &[Value]| {
        object("collected.example/v1", "Widget", name, json!({"metadata": {"ownerReferences": owners}}))
    };
    test.each(|side| {
        put_map(side, "root", &[]);
        side.put(&widget("child", &[reference(side, "configmap root")]));
        side.put(&widget("parent", &[]));
        let owned = json!({"metadata": {"ownerReferences": [reference(side, "widgets.collected.example parent")]}});
        side.put(&object("v1", "ConfigMap", "leaf", owned));
    });
    test.tell("delete configmap root");
    test.shows("widgets.collected.example", NAMES, "parent");
    test.tell("delete crd widgets.collected.example");
    test.shows(MAPS, NAMES, "");
    test.tell("delete apiservice v1.broken.example");
}

pub(crate) fn broken_group() -> Value {
    let service = json!({"namespace": "default", "name": "missing"});
    let spec = json!({"group": "broken.example", "version": "v1", "service": service, "groupPriorityMinimum": 1, "versionPriority": 1});
    object("apiregistration.k8s.io/v1", "APIService", "v1.broken.example", json!({"spec": spec}))
}

#[test]
fn an_orphaning_deletion_spares_a_dependent_whose_watch_is_failing() {
    let (cluster, hold) = (&*BARE, |request: &Request| request.path().ends_with("/secrets") && request.is_watch());
    let side = cluster.plane.kubectl().in_new_namespace().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let proxy = runtime.block_on(FaultProxy::start(&cluster.plane)).unwrap();
    proxy.inject(move |request| hold(request).then_some(Fault::Cut));
    runtime.spawn(run(
        "garbage-collector",
        Config::default(),
        runtime.block_on(proxy.client()).unwrap(),
        side.namespace().into(),
    ));
    put_map(&side, "first", &[]);
    side.tell("delete configmap first --cascade=orphan");

    put_map(&side, "owner", &[]);
    side.put(&object(
        "v1",
        "Secret",
        "kept",
        json!({"metadata": {"ownerReferences": [reference(&side, "configmap owner")]}}),
    ));
    side.tell("delete configmap owner --cascade=orphan");
    assert_eq!(side.read("secret kept", "{.metadata.name}{.metadata.ownerReferences}"), "kept");
}

#[test]
fn a_pod_that_is_deleted_without_its_dependents_keeps_them_and_a_kind_may_be_in_lower_case() {
    let test = Scenario::new();
    test.put(&pod("owner", json!({"spec": {"nodeName": "node-1"}})));
    test.shows("pod owner", "{.status.phase}", "Running");
    test.each(|side| {
        side.put(&object(
            "v1",
            "ConfigMap",
            "kept",
            json!({"metadata": {"ownerReferences": [reference(side, "pod owner")]}}),
        ));
        put_map(side, "parent", &[]);
        let parent = merged(reference(side, "configmap parent"), json!({"kind": "configmap"}));
        side.put(&object("v1", "ConfigMap", "child", json!({"metadata": {"ownerReferences": [parent]}})));
    });
    test.tell("delete pod owner --cascade=orphan");
    test.tell("delete configmap parent");
    test.shows(MAPS, "{.items[*].metadata.name} {..ownerReferences}", "kept");
}
