//! What the controllers delete, and how much they ask, while a kind is not served or much happens at once.

use std::time::Duration;

use kube_lookout::{Manager, Scope};
use kube_lookout_controllers::{Config, Selection};
use kube_lookout_testkit::Kubectl;
use kube_lookout_testkit::proxy::{Fault, FaultProxy, Request};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{Cluster, connect};
use crate::crashes::BARE;
use crate::garbage_collector::{MAPS, put_map, reference};
use crate::objects::{NAMES, definition, list, object, pod, quota, workload};
use crate::scenario::{Side, until};

const RECORD: &str = r"{.metadata.annotations.lookout/orphaned-owners}";

pub(crate) fn serve(side: &Kubectl, definition: &str, is_served: bool) {
    let patch = json!([{"op": "replace", "path": "/spec/versions/0/served", "value": is_served}]);
    side.tell(&format!("patch crd {definition} --type=json -p {patch}"));
    until(&is_served, || side.tell("api-resources -o=name --cached=false").contains(definition));
}

/// A controller in a new namespace, whose requests can be counted.
fn behind_proxy(controller: &str) -> (Kubectl, FaultProxy, AbortOnDropHandle<()>) {
    let side = BARE.plane.kubectl().in_new_namespace().unwrap();
    let (proxy, manager) = BARE.runtime.block_on(async {
        let proxy = FaultProxy::start(&BARE.plane).await.unwrap();
        let builder = Manager::builder("test").client(connect(proxy.kubeconfig()).await);
        (proxy, builder.scope(Scope::namespaces([side.namespace()])).build().await.unwrap())
    });
    controller.parse::<Selection>().unwrap().add_to(&manager, &Config::default()).unwrap();
    let running = BARE.runtime.spawn(async { manager.run_until(std::future::pending()).await.unwrap() });
    (side, proxy, AbortOnDropHandle::new(running))
}

fn lists_of(resource: &str, proxy: &FaultProxy) -> usize {
    let is_list = |it: &&Request| it.path().ends_with(resource) && !it.is_watch() && !it.is_write();
    proxy.take_requests().iter().filter(is_list).count()
}

#[test]
fn dependents_that_cannot_be_listed_outlive_an_orphaning_deletion_and_a_restart() {
    let cluster = Cluster::with_nodes(&[]);
    let side = cluster.plane.kubectl().in_new_namespace().unwrap();
    let namespace = format!("namespace {}", side.namespace());
    let config = cluster.config(json!({"garbage-collector": {"discoveryPeriod": "1s"}}));
    cluster.install(&definition("away.example", &json!({})).to_string());
    for owner in ["orphaning", "cascading"] {
        put_map(&side, owner, &[]);
        let owned = json!({"metadata": {"ownerReferences": [reference(&side, &format!("configmap {owner}"))]}});
        side.put(&object("away.example/v1", "Widget", owner, owned));
    }
    serve(&side, "widgets.away.example", false);

    let collector = cluster.start_for_now("garbage-collector", &config);
    side.tell("delete configmap cascading");
    side.tell("delete configmap orphaning --cascade=orphan");
    assert!(side.read(&namespace, RECORD).contains("widgets.away.example"));
    drop(collector);
    serve(&side, "widgets.away.example", true);
    let _collector = cluster.start_for_now("garbage-collector", &config);
    side.shows("widgets.away.example", "{.items[*].metadata.name} {..ownerReferences}", "orphaning");
    side.shows(&namespace, RECORD, "");

    // Its kind now moves to another version.
    let mut moved = definition("away.example", &json!({}));
    let old = moved["spec"]["versions"][0].clone();
    let versions = [("v1", false), ("v2", true)].map(|(name, is_used)| {
        crate::objects::merged(old.clone(), json!({"name": name, "served": is_used, "storage": is_used}))
    });
    moved["spec"]["versions"] = json!(versions);
    side.put(&moved);
    let widget = "widgets.v2.away.example orphaning";
    until(&true, || side.tell("api-resources --api-group=away.example --cached=false").contains("/v2"));
    side.put(&object("v1", "ConfigMap", "child", json!({"metadata": {"ownerReferences": [reference(&side, widget)]}})));
    side.tell(&format!("delete {widget} --cascade=foreground --timeout=100s"));
    side.shows(MAPS, NAMES, "");
}

#[test]
fn many_orphaning_deletions_share_their_lists() {
    let (side, proxy, _running) = behind_proxy("garbage-collector");
    let owner = |number| object("v1", "ConfigMap", &format!("owner-{number}"), json!({}));
    side.put(&list((0..40).map(owner)));
    side.tell("delete configmap owner-0 --cascade=orphan");
    proxy.take_requests();
    let began = std::time::Instant::now();
    side.tell("delete configmaps --all --cascade=orphan --wait=false");
    side.shows("configmaps", NAMES, "");
    // One search may begin each second, however many owners wait.
    let lists = lists_of("/secrets", &proxy);
    assert!((1..39).contains(&lists) && lists as u64 <= began.elapsed().as_secs() + 1, "{lists}");
}

#[test]
fn a_quota_lists_nothing_while_its_caches_account_for_every_admission() {
    let (side, proxy, _running) = behind_proxy("resourcequota");
    let used = |count: usize| side.shows("quota few", "{.status.used.pods}", &count.to_string());
    side.put(&list((0..9).map(|number| pod(&format!("pod-{number}"), json!({})))));
    side.put(&list([
        object("v1", "Secret", "key", json!({})),
        quota("few", json!({"hard": {"pods": 20, "secrets": 1}})),
    ]));
    used(9);
    // The first count may have come before the cache had every pod.
    side.tell("delete pod pod-8");
    used(8);
    proxy.take_requests();
    for number in (0..8).rev() {
        side.tell(&format!("delete pod pod-{number}"));
        used(number);
    }
    assert!(lists_of("/pods", &proxy) <= 1);

    // A pod that the cache has not seen is not taken for room.
    proxy.inject(|it| (it.path().ends_with("/pods") && it.is_watch()).then_some(Fault::Hold(Duration::from_secs(600))));
    proxy.cut();
    side.put(&pod("unseen", json!({})));
    side.tell("delete secret key");
    side.shows("quota few", "{.status.used.secrets}", "0");
    assert_eq!(side.read("quota few", "{.status.used.pods}"), "1");
}

#[test]
fn a_deployments_own_set_that_its_cache_lacks_is_no_collision() {
    let (side, proxy, _controller) = behind_proxy("deployment");
    side.put(&workload("Deployment", "web", 1, json!({})));
    side.shows("replicasets", "{.items[*].spec.replicas}", "1");
    let mut set: serde_json::Value = serde_json::from_str(&side.read("replicasets", "{.items[0]}")).unwrap();
    set["metadata"]["resourceVersion"].take();

    let is_late = |request: &Request| request.is_watch() && request.path().ends_with("replicasets");
    let late = move |request: &Request| is_late(request).then_some(Fault::Delay(Duration::from_secs(3)));
    proxy.inject(move |request| late(request).or((request.method() == "POST").then_some(Fault::Status(403))));
    proxy.cut();
    side.tell("delete replicasets --all");
    let reason = "{.status.conditions[?(@.type=='Progressing')].reason}";
    side.shows("deployment web", reason, "ReplicaSetCreateError");
    // This stands for a create that lands late.
    side.run_with_input(["create", "-f=-"], set.to_string()).unwrap();
    proxy.inject(late);
    side.tell("scale deployment web --replicas=2");
    side.shows("replicasets", "{.items[*].spec.replicas}", "2");
    assert_eq!(side.read("deployment web", "{.status.collisionCount}"), "");
}
