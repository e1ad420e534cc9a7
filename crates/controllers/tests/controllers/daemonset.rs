use serde_json::{Value, json};

use crate::history::History;
use crate::objects::{daemon_set, merged};
use crate::scenario::Side;
use crate::scheduler::Yard;

const DONE: &str = "rollout status daemonset/agent --timeout=120s";
const COUNTS: &str = "{.status.desiredNumberScheduled}/{.status.numberAvailable}/{.status.numberMisscheduled}";

fn start(nodes: &[&str], spec: Value) -> Yard {
    let Yard { test, prefix } = Yard::new(nodes);
    let yard = Yard { test: test.ignoring("controller-revision-hash"), prefix };
    yard.test.put(&daemon_set("agent", merged(json!({"template": {"spec": yard.spec(json!({}))}}), spec)));
    yard.test.tell(DONE);
    yard
}

#[test]
fn each_suitable_node_has_one_pod_as_nodes_and_taints_come_and_go() {
    let yard = start(&["a1", "a2"], json!({}));
    let test = &yard.test;
    test.agree_on("daemonsets,pods");
    test.tell(&format!("cordon {}", yard.node("a1")));
    test.tell(&format!("taint node {} busy:NoSchedule", yard.node("a2")));
    yard.add_node("a3");
    test.shows("ds agent", COUNTS, "2/2/1");
    yard.places("agent", "a1 a2 a3");
    test.tell(&format!("label node {} yard-", yard.node("a3")));
    yard.places("agent", "a1 a2");

    test.each(|side| {
        let pod = side.names(&format!("pods --field-selector=spec.nodeName={}", yard.node("a1"))).remove(0);
        side.tell(&format!(r#"patch pod {pod} --subresource=status -p {{"status":{{"phase":"Failed"}}}}"#));
        side.shows(&format!("pod {pod}"), "{.kind}", "");
    });
    test.shows("ds agent", COUNTS, "1/1/1");
    test.agree_on("daemonsets,pods");
}

#[test]
fn a_rollout_keeps_to_its_limits_and_can_be_undone() {
    let yard = start(&["a1", "a2", "a3"], json!({"revisionHistoryLimit": 1}));
    let surge = json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}});
    yard.test.each(|side| {
        let mut history = History::of(side);
        let mut roll = |change: &str| {
            side.tell(change);
            side.tell(DONE);
            side.shows("pods", "{..phase}", "Running Running Running");
            let stretch = history.stretch();
            (stretch.created, stretch.most, stretch.fewest_ready)
        };
        assert_eq!(roll("set image ds/agent app=second"), (3, 3, 2));
        side.tell(&format!("patch ds agent -p {surge}"));
        assert_eq!(roll("rollout undo ds/agent").2, 3);
        side.shows("pods", "{.items[*].spec.containers[0].image}", "none none none");
        roll("set image ds/agent app=third");
        side.shows("pods", "{.items[*].spec.containers[0].image}", "third third third");
    });
    yard.test.shows("controllerrevisions", "{..revision}", "3 4");
    yard.test.agree_on("daemonsets,pods");
}
