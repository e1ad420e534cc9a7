use serde_json::json;

use crate::objects::{NAMES, list, merged, object, pod};
use crate::scenario::{Pair, Side};

/// Its threshold is for a whole cluster, and upstream's periods cannot be shortened, so this is one test on its own.
#[test]
fn surplus_stranded_and_unschedulable_pods_go_and_the_rest_stay() {
    let pair = Pair::start(
        "*,scheduler",
        "--terminated-pod-gc-threshold=2",
        json!({"pod-gc": {"terminatedPodThreshold": 2, "period": "1s"}}),
    );
    let test = pair.scenario();
    let on = |name, node| pod(name, json!({"spec": {"nodeName": node}}));
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    let out_of_service =
        json!({"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]}});
    test.put(&list([
        object("v1", "Node", "down", out_of_service.clone()),
        object("v1", "Node", "up", out_of_service),
        on("on-down", "down"),
        on("on-up", "up"),
    ]));
    test.tell(r#"patch node up --subresource=status -p {"status":{"conditions":[{"type":"Ready","status":"True"}]}}"#);
    test.tell("delete pods on-down on-up --wait=false");

    let unscheduled = |name: &str| pod(name, json!({"spec": {"schedulerName": "none"}}));
    let finished = ["old-1", "old-2", "old-3", "young-1", "young-2", "young-evicted"];
    test.put(&list(finished.map(unscheduled)));
    for name in finished.into_iter().rev() {
        let status = json!({"status": {"phase": "Failed", "reason": if name.ends_with("evicted") { "Evicted" } else { "Other" }}});
        test.tell(&format!("patch pod {name} --subresource=status -p {status}"));
    }
    // The node must come within the quarantine, so neither side waits for the other.
    test.each(|side| {
        side.put(&list([merged(on("stranded", "missing"), held.clone()), on("saved", "late")]));
        side.shows("pods", NAMES, "stranded saved on-up young-1 young-2");
        side.put(&object("v1", "Node", "late", json!({})));
    });
    test.tell("delete pods young-1 young-2");

    test.put(&merged(unscheduled("unscheduled"), held));
    test.tell("delete pod unscheduled --wait=false");
    let states = "{range .items[*]}{.metadata.name}={.status.phase}{.status.conditions[*].reason} {end}";
    test.shows("pods", states, "stranded=FailedDeletionByPodGC unscheduled=Failed saved=Pending on-up=Pending");
    test.ignoring("observedGeneration").agree_on("pods");
}
