use k8s_openapi::api::core::v1::LimitRange;
use kube_lookout_controllers::syncer::{Pair, SyncPlugin};
use kube_lookout_controllers::{Config, ProviderError};
use kube_lookout_testkit::proxy::Fault;
use serde_json::json;

use super::{Trio, map};
use crate::objects::{NAMES, claim, class, list, object, pod, service, volume};
use crate::outages::serve;
use crate::scenario::Side;

struct LimitRanges;

impl SyncPlugin for LimitRanges {
    type Object = LimitRange;
    const ID: &'static str = "limitrange";

    async fn downward(&self, pair: &Pair<LimitRange>) -> Result<(), ProviderError> {
        pair.copy_down(|copy, original| copy.spec = original.spec.clone()).await
    }
}

#[test]
fn a_pod_runs_in_the_host_and_reports_to_its_tenant() {
    run_a_pod(&Trio::lock());
}

pub(super) fn run_a_pod(trio: &Trio) {
    let (_syncer, [own, shared]) = (trio.syncer(Config::default()), trio.namespace(0, "pods"));
    let home = json!({"name": "HOME_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}});
    let spec = json!({"spec": {"containers": [{"name": "app", "image": "first", "env": [home]}]}});
    own.put(&list([
        pod("web", spec.clone()),
        pod("evicted", spec),
        pod("pinned", json!({"spec": {"nodeName": "node-1"}})),
    ]));
    shared.shows("pods", NAMES, "web evicted");
    own.shows("events --field-selector=reason=NotSupported", "{..involvedObject.name}", "pinned");
    let rewritten = "{.spec.automountServiceAccountToken} {.spec.dnsPolicy} {..env[?(@.name=='HOME_NAMESPACE')].value}";
    assert_eq!(shared.read("pod web", rewritten), "false Default pods");

    for name in ["web", "evicted"] {
        let binding = object("v1", "Binding", name, json!({"target": {"name": "node-2"}}));
        shared.run_with_input(["create", "-f=-"], binding.to_string()).unwrap();
        own.shows(&format!("pod {name}"), "{.spec.nodeName} {.status.phase}", "node-2 Running");
    }
    own.shows("nodes", "{.items[*].metadata.name} {.items[*].spec.unschedulable}", "node-2 true");
    own.tell("set image pod/web app=second");
    shared.shows("pod web", "{.spec.containers[0].image}", "second");
    let subject = json!({"kind": "Pod", "namespace": shared.namespace(), "name": "web", "uid": shared.read("pod web", "{.metadata.uid}")});
    shared.put(&object("v1", "Event", "web.1", json!({"involvedObject": subject, "reason": "Pulled"})));
    own.shows("event web.1", "{.involvedObject.uid}", &own.read("pod web", "{.metadata.uid}"));

    shared.tell("delete pod evicted");
    own.shows("pods", NAMES, "web pinned");
    own.tell("delete pods web pinned --timeout=120s");
    assert_eq!(shared.read("pods", NAMES), "");
    own.shows("nodes", NAMES, "");
}

#[test]
fn objects_go_down_and_drift_is_repaired() {
    let trio = Trio::lock();
    let host = trio.host.plane.kubectl();
    host.tell("create clusterrole limits --verb=* --resource=limitranges");
    host.tell("create clusterrolebinding limits --clusterrole=limits --user=tenant-syncer");
    let (_syncer, [own, shared]) = (trio.syncer(Config::default().sync_plugin(LimitRanges)), trio.namespace(0, "down"));
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": "robot"}}});
    own.put(&list([
        map("settings", "wanted"),
        map("kube-root-ca.crt", "the tenant's"),
        object("v1", "ServiceAccount", "robot", json!({})),
        object("v1", "Secret", "token", token),
        object("v1", "LimitRange", "limits", json!({"spec": {"limits": [{"type": "Pod", "max": {"cpu": "2"}}]}})),
        object("v1", "Service", "manual", json!({"spec": {"ports": [{"port": 80}]}})),
        object(
            "v1",
            "Endpoints",
            "manual",
            json!({"subsets": [{"addresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 80}]}]}),
        ),
        service("web", json!({"type": "LoadBalancer"})),
    ]));
    shared.shows("configmaps,serviceaccounts,limitranges", NAMES, "settings tenant-kube-root-ca.crt robot limits");
    shared.shows("secret token", "{.type}", "Opaque");
    shared.shows("endpoints manual", "{..ip}", "192.0.2.1");

    shared.shows("service web", "{.spec.type}", "LoadBalancer");
    let allocated = "{.spec.clusterIP} {..nodePort}";
    let before = shared.read("service web", allocated);
    let address = r"{.metadata.annotations.transparency\.tenancy\.x-k8s\.io/clusterIP}";
    own.shows("service web", address, &shared.read("service web", "{.spec.clusterIP}"));
    shared.tell(
        r#"patch service web --subresource=status -p={"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.7"}]}}}"#,
    );
    own.shows("service web", "{..ingress[0].ip}", "192.0.2.7");
    own.put(&service("web", json!({"type": "LoadBalancer", "selector": {"app": "other"}})));
    shared.shows("service web", &format!("{{.spec.selector.app}} {allocated}"), &format!("other {before}"));

    shared.put(&object("v1", "Endpoints", "web", json!({"subsets": [{"addresses": [{"ip": "192.0.2.2"}]}]})));
    own.put(&object("v1", "Endpoints", "web", json!({"subsets": [{"addresses": [{"ip": "192.0.2.3"}]}]})));
    own.tell(r#"patch service web -p={"spec":{"selector":null}}"#);
    shared.shows("endpoints web", "{..ip}", "192.0.2.3");
    own.tell("label configmap settings lookout/federate=true team=red");
    shared.shows("configmap settings", "{.metadata.labels['team','lookout/federate']}", "red");

    shared.put(&map("settings", "drifted"));
    shared.shows("configmap settings", "{.data.key}", "wanted");
    shared.tell("delete serviceaccount robot --wait=false");
    shared.shows("serviceaccounts", NAMES, "robot");
    own.tell("delete namespace down --timeout=120s");
    host.shows("namespace one-down", "{.metadata.name}", "");
}

#[test]
fn a_copy_of_what_was_replaced_or_deleted_while_the_syncer_was_stopped_goes() {
    let trio = Trio::lock();
    let (syncer, [own, shared]) = (trio.syncer(Config::default()), trio.namespace(0, "stale"));
    own.tell("create secret generic replaced --from-literal=key=old");
    own.tell("create secret generic deleted");
    shared.shows("secrets", NAMES, "replaced deleted");
    shared.tell("create secret generic the-hosts-own");
    drop(syncer);
    crate::scenario::until(&0, || trio.proxies[0].open_watches());
    own.tell("delete secrets --all");
    own.tell("create secret generic replaced --type=example.com/other");

    let _syncer = trio.syncer(Config::default());
    shared.shows(
        "secrets",
        "{range .items[*]}{.metadata.name}={.type} {end}",
        "replaced=example.com/other the-hosts-own=Opaque",
    );
}

#[test]
fn a_bound_volume_comes_up_to_the_tenant_of_its_claim_alone() {
    let trio = Trio::lock();
    let (_syncer, [own, shared], [other, _]) =
        (trio.syncer(Config::default()), trio.namespace(0, "storage"), trio.namespace(1, "storage"));
    let public = json!({"metadata": {"labels": {"tenancy.x-k8s.io/super.public": "true"}}});
    shared.put(&list([
        class("public", "example.com/none", public),
        class("private", "example.com/none", json!({})),
        volume("claimed", "public", "1Gi", json!({})),
        volume("unclaimed", "private", "1Gi", json!({})),
    ]));
    other.put(&list([class("its-own", "example.com/none", json!({})), volume("its-own", "its-own", "1Gi", json!({}))]));
    own.put(&claim("data", "public", "1Gi", json!({})));
    own.shows("pvc data", "{.status.phase} {.spec.volumeName}", "Bound claimed");
    let reference = own.read("pv claimed", "{.spec.claimRef['namespace','name','uid']}");
    assert_eq!(reference, own.read("pvc data", "{.metadata['namespace','name','uid']}"));
    own.shows("pv,storageclasses", NAMES, "claimed public");
    other.shows("pv,storageclasses", NAMES, "its-own its-own public");

    own.tell(r#"patch pv claimed -p={"spec":{"capacity":{"storage":"9Gi"}}}"#);
    own.shows("pv claimed", "{.spec.capacity.storage}", "1Gi");

    // The syncer learns of this deletion only from a relist.
    trio.proxies[0].inject(|_| Some(Fault::Cut));
    trio.proxies[0].cut();
    own.tell("delete pvc data");
    trio.proxies[0].inject(|request| request.is_resumed_watch().then_some(Fault::Expire));
    shared.shows("pvc", NAMES, "");
    trio.proxies[0].heal();
    shared.tell("delete storageclass public");
    own.shows("pv,storageclasses", NAMES, "");
    other.shows("pv,storageclasses", NAMES, "its-own its-own");
}

#[test]
fn no_tenant_loses_anything_while_its_kind_is_not_served() {
    let trio = Trio::lock();
    let (syncer, [own, shared]) = (trio.syncer(Config::default()), trio.namespace(0, "unserved"));
    own.put(&map("kept", "a"));
    shared.shows("configmap kept", "{.data.key}", "a");
    let uid = shared.read("configmap kept", "{.metadata.uid}");
    let definition = "virtualclusters.tenancy.x-k8s.io";
    serve(&shared, definition, false);
    // This makes the syncer ask whether the namespace's tenant exists.
    let abandoned = json!({"tenancy.x-k8s.io/vcnamespace": "default", "tenancy.x-k8s.io/vcname": "gone", "tenancy.x-k8s.io/vcuid": "1"});
    shared.put(&object("v1", "Namespace", "abandoned", json!({"metadata": {"annotations": abandoned}})));
    let failures = "events --namespace=default --field-selector=reason=ReconcileFailed,involvedObject.name=abandoned";
    shared.shows(failures, "{.items[0].reason}", "ReconcileFailed");
    assert_eq!(shared.read("namespace abandoned", "{.status.phase}"), "Active");

    serve(&shared, definition, true);
    drop(syncer);
    let _syncer = trio.syncer(Config::default());
    shared.shows("namespace abandoned", "{.kind}", "");
    own.put(&map("kept", "b"));
    shared.shows("configmap kept", "{.data.key} {.metadata.uid}", &format!("b {uid}"));
}
