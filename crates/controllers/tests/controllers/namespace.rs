use serde_json::json;

use crate::crashes::{BARE, check_with};
use crate::garbage_collector::{BROKEN_GROUP, MAPS, broken_group, put_map};
use crate::objects::{NAMES, definition, list, object, pod};
use crate::scenario::{Scenario, Side};

const PROBLEMS: &str = "{.status.conditions[?(@.status=='True')].reason}";

#[test]
fn pods_go_first_then_the_rest_and_a_finalizer_or_a_broken_group_holds_the_namespace() {
    let test = Scenario::new();
    let (namespace, widgets) = (format!("namespace {}", test.namespace()), "widgets.emptied.example");
    test.put(&definition("emptied.example", &json!({})));
    test.tell("wait crd/widgets.emptied.example --for=condition=Established");
    test.put(&list([
        pod("stuck", json!({"spec": {"nodeName": "absent", "terminationGracePeriodSeconds": 1}})),
        object("v1", "ConfigMap", "settings", json!({})),
        object("emptied.example/v1", "Widget", "plain", json!({})),
        object("emptied.example/v1", "Widget", "held", json!({"metadata": {"finalizers": ["example.com/hold"]}})),
    ]));
    let bare = r#"{"status":{"conditions":[{"type":"Audited","status":"False"}]}}"#;
    test.tell(&format!("patch {namespace} --subresource=status -p {bare}"));
    let _alone = BROKEN_GROUP.lock();
    test.tell(&format!("delete {namespace} --wait=false"));
    test.shows(&namespace, "{.status.conditions[?(@.type=='NamespaceDeletionContentFailure')].status}", "True");
    test.shows(MAPS, NAMES, "settings");

    test.tell("delete pod stuck --force --ignore-not-found");
    test.shows(&namespace, PROBLEMS, "SomeResourcesRemain SomeFinalizersRemain");
    test.shows("configmaps", NAMES, "");
    test.shows(widgets, NAMES, "held");
    let [theirs, ours] =
        test.each(|side| side.read(&namespace, "{range .status.conditions[*]}{.type}={.status},{.reason} {end}"));
    assert_eq!(ours, theirs);

    test.put(&broken_group());
    test.tell("wait apiservice/v1.broken.example --for=condition=Available=false");
    test.shows(&namespace, PROBLEMS, "DiscoveryFailed SomeResourcesRemain SomeFinalizersRemain");
    test.tell(&format!(r#"patch {widgets} held --type=merge -p {{"metadata":{{"finalizers":null}}}}"#));
    test.shows(&namespace, PROBLEMS, "DiscoveryFailed");
    test.tell("delete apiservice v1.broken.example");
    test.shows(&namespace, "{.kind}", "");
}

#[test]
fn it_survives_a_crash_at_each_write() {
    check_with("namespace", BARE.config(json!({"namespace": {"gracePeriod": "1ms"}})), "configmaps", 3, |side| {
        put_map(side, "settings", &[]);
        side.tell(&format!("delete namespace {} --timeout=120s", side.namespace()));
    });
}
