//! No tenant reaches, starves or stalls another.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout_controllers::Config;
use serde_json::json;

use super::{Trio, map, virtual_cluster};
use crate::objects::{NAMES, claim, list, merged, object, volume};
use crate::scenario::{Side, until};

const IDENTITIES: &str = "{.items[*].metadata.uid}";

#[test]
fn forged_annotations_reach_nothing_of_another_tenants() {
    let trio = Trio::lock();
    let (_syncer, [victim, its_copies], [forger, forged_copies]) =
        (trio.syncer(Config::default()), trio.namespace(0, "forge"), trio.namespace(1, "forge"));
    victim.put(&list([map("settings", "the victim's"), claim("data", "forge", "1Gi", json!({}))]));
    its_copies.put(&volume("the-victims", "forge", "1Gi", json!({})));
    victim.shows("pvc data", "{.status.phase}", "Bound");
    its_copies.shows("configmap settings", "{.data.key}", "the victim's");
    let marks = |what| its_copies.read(what, "{.metadata.annotations}").parse::<serde_json::Value>().unwrap();
    let before = its_copies.read("configmaps,pvc", IDENTITIES);

    forger.put(&merged(map("settings", "forged"), json!({"metadata": {"annotations": marks("configmap settings")}})));
    let wanted = claim("data", "forge", "1Gi", json!({"volumeName": "the-victims"}));
    forger.put(&merged(wanted, json!({"metadata": {"annotations": marks("pvc data")}})));
    let owners = r"{.items[*].metadata.annotations.tenancy\.x-k8s\.io/cluster}";
    forged_copies.shows("configmaps,pvc", owners, "two two");
    forger.tell("delete configmaps,pvc --all");
    forged_copies.shows("configmaps,pvc", NAMES, "");
    assert_eq!(forger.read("pv the-victims", "{.metadata.name}"), "");
    assert_eq!(its_copies.read("configmaps,pvc", IDENTITIES), before);
    assert_eq!(its_copies.read("configmap settings", "{.data.key}"), "the victim's");

    victim.tell("delete pvc data");
    victim.shows("pv the-victims", "{.metadata.name}", "");
}

/// `one` + `a-b` and `one-a` + `b` are the same name.
#[test]
fn a_colliding_namespace_is_refused_and_a_deleted_tenant_takes_only_its_own() {
    let trio = Trio::lock();
    let (_syncer, [first, shared], [second, _]) =
        (trio.syncer(Config::default()), trio.namespace(0, "a-b"), trio.namespace(1, "b"));
    first.put(&map("settings", "first"));
    shared.shows("configmaps", "{..key}", "first");
    let before = shared.read("configmaps", IDENTITIES);

    second.put(&list([map("settings", "second"), map("more", "second")]));
    let host = trio.host.plane.kubectl();
    host.put(&virtual_cluster("third", "one-a", &std::fs::read_to_string(trio.others[1].plane.kubeconfig()).unwrap()));
    second.shows(
        "events -A --field-selector=reason=NameTaken,involvedObject.name=b",
        "{..involvedObject.kind}",
        "Namespace",
    );
    second.put(&object("v1", "Namespace", "c", json!({})));
    host.shows("namespace one-a-c", "{.status.phase}", "Active");
    first.put(&object("v1", "Namespace", "a-d", json!({})));
    first.shows(
        "events -A --field-selector=reason=NameTaken,involvedObject.name=a-d",
        "{.items[0].involvedObject.kind}",
        "Namespace",
    );
    host.tell(r#"patch virtualcluster third --type=merge -p={"status":{"clusterNamespace":"moved"}}"#);
    host.shows("events --field-selector=reason=ClusterKeyChanged", "{.items[0].involvedObject.name}", "third");
    assert_eq!(host.read("namespace moved-default", "{.metadata.name}"), "");
    host.tell("delete virtualcluster third");
    host.shows("namespace one-a-c", "{.metadata.name}", "");
    assert_eq!(shared.read("configmaps", &format!("{IDENTITIES} {{..key}}")), format!("{before} first"));
}

#[test]
fn a_frozen_tenant_stalls_no_other_and_loses_nothing() {
    let trio = Trio::lock();
    let config = || Config::default().set("tenant-syncer", "patrolPeriod", "2s").unwrap();
    let (syncer, [awake, awake_copies], [frozen, frozen_copies]) =
        (trio.syncer(config()), trio.namespace(0, "freeze"), trio.namespace(1, "freeze"));
    frozen.put(&list(["kept", "deleted"].map(|name| map(name, ""))));
    frozen_copies.shows("configmaps", NAMES, "kept deleted");
    let identity = || frozen_copies.read("configmap kept", "{.metadata.uid}");
    let before = identity();

    trio.freeze(1);
    frozen.tell("delete configmap deleted");
    awake.put(&map("during", ""));
    awake_copies.shows("configmaps", NAMES, "during");
    // This one has never heard from the frozen tenant.
    drop(syncer);
    let _syncer = trio.syncer(config());
    awake.put(&map("after", ""));
    awake_copies.shows("configmaps", NAMES, "during after");
    assert_eq!(frozen_copies.names("configmaps"), ["deleted", "kept"]);

    trio.thaw();
    frozen_copies.shows("configmaps", NAMES, "kept");
    assert_eq!(identity(), before);
}

#[test]
fn one_tenants_write_overtakes_anothers_backlog_of_a_thousand() {
    let trio = Trio::lock();
    let ([busy, busy_copies], [light, light_copies]) = (trio.namespace(0, "backlog"), trio.namespace(1, "backlog"));
    trio.host.runtime.block_on(async {
        let api = &kube::Api::<ConfigMap>::namespaced(trio.others[0].plane.client().await.unwrap(), "backlog");
        let create = async |number| {
            let map = serde_json::from_value(map(&format!("map-{number}"), "")).unwrap();
            api.create(&Default::default(), &map).await.unwrap();
        };
        stream::iter(0..1000).for_each_concurrent(16, create).await;
    });
    // With one worker for each tenant, the backlog lasts far longer than a call of kubectl.
    let _syncer = trio.syncer(Config::default().set("tenant-syncer", "workers", 1).unwrap());
    until(&false, || busy_copies.read("configmaps", NAMES).is_empty());
    light.put(&map("single", ""));
    light_copies.shows("configmaps", NAMES, "single");
    until(&1000, || busy_copies.names("configmaps").len());

    let versions = |copies: &kube_lookout_testkit::Kubectl| {
        let all = copies.read("configmaps", "{.items[*].metadata.resourceVersion}");
        Vec::from_iter(all.split(' ').map(|version| version.parse::<u64>().unwrap()))
    };
    let single = versions(&light_copies)[0];
    let overtaken = versions(&busy_copies).into_iter().filter(|version| *version > single).count();
    eprintln!("it overtook {overtaken}");
    assert!(overtaken > 0);
    busy.tell("delete --raw /api/v1/namespaces/backlog/configmaps");
    busy_copies.tell("delete --raw /api/v1/namespaces/one-backlog/configmaps");
}

#[test]
fn the_claim_of_an_ephemeral_volume_is_left_to_the_host_and_has_no_forged_marks() {
    let trio = Trio::lock();
    let _syncer = trio.syncer(Config::default());
    let [own, shared] = trio.namespace(0, "ephemeral");
    let mut pod = crate::objects::pod_with_scratch("web");
    pod["spec"]["volumes"][0]["ephemeral"]["volumeClaimTemplate"]["metadata"]["annotations"] =
        json!({"tenancy.x-k8s.io/uid": "forged", "team": "red"});
    own.put(&pod);
    shared.shows("pod web", "{..volumeClaimTemplate.metadata.annotations}", r#"{"team":"red"}"#);

    let uid = own.read("pod web", "{.metadata.uid}");
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "web", "uid": uid, "controller": true});
    for name in ["web-data", "web-other"] {
        own.put(&merged(claim(name, "none", "1Gi", json!({})), json!({"metadata": {"ownerReferences": [owner]}})));
    }
    shared.shows("pvc", NAMES, "web-other");
    own.tell("delete pods,pvc --all --timeout=120s");
    shared.shows("pods,pvc", NAMES, "");
}
