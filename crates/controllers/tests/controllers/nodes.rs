use serde_json::json;

use crate::objects::{NAMES, list, pod};
use crate::scenario::Pair;
use crate::scheduler::Yard;

#[test]
fn a_no_execute_taint_evicts_at_once_or_after_the_toleration() {
    let yard = Yard::new(&["a1"]);
    let tolerating = |seconds: Option<u32>| {
        let broken =
            json!({"key": "broken", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
        json!({"tolerations": [{"key": "yard", "value": yard.prefix}, broken]})
    };
    for (name, spec) in [
        ("plain", json!({})),
        ("brief", tolerating(Some(2))),
        ("patient", tolerating(Some(900))),
        ("lasting", tolerating(None)),
    ] {
        yard.place(name, spec, "a1");
    }
    yard.test.tell(r#"patch pod plain -p {"metadata":{"finalizers":["example.com/hold"]}}"#);
    let far = json!({"type": "Audited", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z"});
    let patch = json!({"status": {"conditions": [far]}});
    yard.test.tell(&format!("patch node {} --subresource=status -p {patch}", yard.node("a1")));
    yard.test.tell(&format!("taint node {} broken:NoExecute", yard.node("a1")));
    yard.test.shows("pods --field-selector=status.phase=Running", NAMES, "patient lasting");
    yard.test.shows(
        "pod plain",
        "{.status.conditions[?(@.type=='DisruptionTarget')].reason}",
        "DeletionByTaintManager",
    );
}

#[test]
fn a_node_that_fails_is_tainted_and_loses_its_pods_until_it_returns() {
    let flags = "--node-monitor-grace-period=25s --node-monitor-period=1s";
    let config = json!({"nodelifecycle": {"gracePeriod": "25s", "period": "1s"}});
    let pair = Pair::start("nodelifecycle,taint-eviction", flags, config);
    let test = pair.scenario();
    let brief = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1});
    test.put(&list([
        pod("brief", json!({"spec": {"nodeName": "node-1", "tolerations": [brief]}})),
        pod("usual", json!({"spec": {"nodeName": "node-1"}})),
    ]));
    let readiness = "{range .items[*]}{.metadata.name}={.status.conditions[?(@.type=='Ready')].status} {end}";
    let taints = "{range .items[*].spec.taints[*]}{.key}:{.effect} {end}";
    test.shows("pods", readiness, "brief=True usual=True");
    test.tell("annotate node node-1 lookout/failed=true");
    test.tell("cordon node-2");
    test.shows("nodes", readiness, "node-1=Unknown node-2=True node-3=True");
    let [cordoned, unreachable] = ["unschedulable", "unreachable"].map(|name| format!("node.kubernetes.io/{name}"));
    test.shows("nodes", taints, &format!("{cordoned}:NoSchedule {unreachable}:NoSchedule {unreachable}:NoExecute"));
    test.shows("pods", readiness, "brief=False usual=False");
    test.shows("pods", "{.items[?(@.metadata.deletionTimestamp)].metadata.name}", "brief");
    test.shows("node node-1", "{.status.conditions[*].reason}", &["NodeStatusUnknown"; 4].join(" "));

    test.tell("annotate node node-1 lookout/failed-");
    test.tell("uncordon node-2");
    test.shows("nodes", "{..taints}", "");
    test.shows("pods", readiness, "usual=True");
}
