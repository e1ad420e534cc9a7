use kube_lookout_controllers::Config;
use kube_lookout_testkit::Kubectl;
use kube_lookout_testkit::proxy::Request;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::Trio;
use crate::objects::{list, merged, node, object};
use crate::scenario::{Side, until};

const HEALTH: &str = "{.status.conditions[0]['status','reason']}";
const NAME: &str = "{.metadata.name}";

fn federate(trio: &Trio) -> ([AbortOnDropHandle<()>; 3], [Kubectl; 3]) {
    let quick = json!({"recheckPeriod": "300ms", "firstRetryDelay": "100ms", "longestRetryDelay": "1s"});
    let settings =
        json!({"cluster-health": {"period": "300ms"}, "federated-namespace": quick, "federated-ingress": quick});
    let (config, names) =
        (Config::try_from(settings).unwrap(), ["cluster-health", "federated-namespace", "federated-ingress"]);
    let running = names.map(|name| trio.host.start_for_now(name, &config));
    let sides = [&trio.host, &trio.others[0], &trio.others[1]].map(|cluster| cluster.plane.kubectl());
    sides[0].shows("clusterprofiles", "{.items[*].status.conditions[0].status}", "True True");
    (running, sides)
}

fn federated(manifest: Value) -> Value {
    merged(manifest, json!({"metadata": {"labels": {"lookout/federate": "true"}}}))
}

fn namespace(name: &str, annotations: &Value) -> Value {
    federated(object(
        "v1",
        "Namespace",
        name,
        json!({"metadata": {"labels": {"team": "red"}, "annotations": annotations}}),
    ))
}

fn disconnect(trio: &Trio, member: usize) {
    trio.proxies[member].inject(|_| Some(kube_lookout_testkit::proxy::Fault::Cut));
    trio.proxies[member].cut();
}

#[test]
fn a_member_that_was_offline_catches_up_and_is_waited_for() {
    lose_and_regain_a_member(&Trio::lock());
}

pub(super) fn lose_and_regain_a_member(trio: &Trio) {
    let (_running, [host, one, two]) = federate(trio);
    let place = |zone| json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone, "topology.kubernetes.io/region": "north"}}});
    two.put(&list(["a", "b"].map(|zone| node(zone, &[], place(zone)))));
    host.shows("clusterprofile two", "{.status.properties[*].value}", "a,b north");
    assert!(host.read("clusterprofile two", "{.status.version.kubernetes}").starts_with("v1."));
    two.tell("delete nodes a b");
    host.put(&namespace("doomed", &json!({})));
    [&one, &two].into_iter().for_each(|member| member.shows("namespace doomed", NAME, "doomed"));

    disconnect(trio, 1);
    host.shows("clusterprofile two", HEALTH, "False ClusterNotReachable");
    host.put(&namespace("missed", &json!({})));
    host.tell("delete namespace doomed --wait=false");
    one.shows("namespaces missed doomed", "{.items[*].metadata.name}", "missed");
    host.shows("namespace doomed", "{.spec.finalizers} {.status.phase}", "Terminating");
    assert_eq!(two.read("namespaces missed doomed", "{.items[*].metadata.name}"), "doomed");

    trio.thaw();
    host.shows("clusterprofile two", HEALTH, "True ClusterReady");
    two.shows("namespaces missed doomed", "{.items[*].metadata.name}", "missed");
    host.shows("namespace doomed", NAME, "");
}

#[test]
fn copies_follow_the_selector_and_drift_is_repaired_and_then_nothing_is_written() {
    let trio = Trio::lock();
    let (_running, [host, one, two]) = federate(&trio);
    let only =
        |selector: &str| namespace("chosen", &json!({"federation.alpha.kubernetes.io/cluster-selector": selector}));
    let named = |name| json!([{"key": "name", "operator": "In", "values": [name]}]).to_string();
    host.put(&list([object("v1", "Namespace", "private", json!({})), only(&named("one"))]));
    one.shows("namespace chosen", "{.metadata.labels.team}", "red");
    host.put(&only(&named("two")));
    one.shows("namespace chosen", NAME, "");
    two.shows("namespace chosen", "{.metadata.labels.team}", "red");
    two.tell("label namespace chosen team=blue --overwrite");
    two.shows("namespace chosen", "{.metadata.labels.team}", "red");
    assert_eq!(two.read("namespace private", NAME), "");

    host.put(&only("[{"));
    host.shows("events -A --field-selector=reason=InvalidClusterSelector", "{.items[0].involvedObject.name}", "chosen");
    trio.proxies[1].take_requests();
    let requests = parking_lot::Mutex::new(Vec::new());
    until(&true, || {
        requests.lock().extend(trio.proxies[1].take_requests());
        requests.lock().iter().filter(|request| request.path() == "/healthz").count() >= 5
    });
    assert!(!requests.lock().iter().any(Request::is_write));
    assert_eq!(two.read("namespace chosen", "{.status.phase}"), "Active");
}

#[test]
fn orphaned_copies_stay_and_so_does_a_members_own_namesake() {
    let trio = Trio::lock();
    let (_running, [host, one, two]) = federate(&trio);
    two.tell("create namespace namesake");
    host.put(&list([namespace("orphaned", &json!({"lookout/orphan": "true"})), namespace("namesake", &json!({}))]));
    let (both, phases) = ("namespaces orphaned namesake", "{.items[*].status.phase}");
    [&one, &two].into_iter().for_each(|member| member.shows(both, phases, "Active Active"));
    host.tell(&format!("delete {both} --timeout=120s"));
    assert_eq!([&one, &two].map(|member| member.read(both, phases)), ["Active", "Active Active"]);
}

#[test]
fn an_ingress_reaches_one_member_and_then_all_under_one_uid() {
    share_an_ingress(&Trio::lock());
}

pub(super) fn share_an_ingress(trio: &Trio) {
    let (_running, [host, one, two]) = federate(trio);
    let backend = json!({"spec": {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}});
    host.put(&federated(object("networking.k8s.io/v1", "Ingress", "shop", backend)));
    one.shows("ingress shop", NAME, "shop");
    assert_eq!(two.read("ingress shop", NAME), "");
    one.tell("annotate ingress shop ingress.kubernetes.io/static-ip=shop-address");
    two.shows("ingress shop", r"{.metadata.annotations.kubernetes\.io/ingress\.global-static-ip-name}", "shop-address");
    two.tell(
        r#"patch ingress shop --subresource=status -p={"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.9"}]}}}"#,
    );
    host.shows("ingress shop", "{..ip}", "192.0.2.9");
    host.tell("delete ingress shop --timeout=120s");
    assert_eq!([&one, &two].map(|member| member.read("ingress shop", NAME)), ["", ""]);

    let (map, record) =
        ("configmap ingress-uid -n=kube-system", r"{.items[*].metadata.annotations.kubernetes\.io/ingress\.uid}");
    two.tell(&format!("create {map} --from-literal=uid=first"));
    host.shows("clusterprofiles", record, "first");
    one.tell(&format!("create {map} --from-literal=uid=second"));
    one.shows(map, "{.data['uid','provider-uid']}", "first cb9d85a3d15dfbe9");
    two.shows(map, "{.data['uid','provider-uid']}", "first efb0555f068dee96");
}
