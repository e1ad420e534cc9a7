use serde_json::json;

use crate::history::History;
use crate::objects::{annotated, workload};
use crate::scenario::{Scenario, Side};

const ALL: &str = "deployments,replicasets,pods";
const DONE: &str = "rollout status deployment/web --timeout=120s";
const SIZES: &str = "{.items[*].spec.replicas}";
const PROGRESS: &str = "{.status.conditions[?(@.type=='Progressing')].reason}";

#[test]
fn a_rollout_keeps_within_both_bounds_and_a_rollback_reuses_the_old_set() {
    let test = Scenario::new();
    test.put(&workload("Deployment", "web", 8, json!({"revisionHistoryLimit": 1})));
    test.tell("annotate deployment web kubernetes.io/change-cause=first");
    test.tell(DONE);
    test.agree_on(ALL);
    let [theirs, ours] = test.each(|side| {
        let (mut history, first) = (History::of(side), side.names("replicasets"));
        side.tell("set image deployment/web app=second");
        side.tell(DONE);
        side.tell("rollout undo deployment/web");
        side.tell(DONE);
        side.shows(&format!("rs {}", first[0]), "{.status.readyReplicas}", "8");
        history.stretch()
    });
    assert_eq!((ours.created, theirs.created), (16, 16));
    assert!(ours.most <= 10 && ours.fewest_ready >= 6, "{ours:?}");
    test.agree_on(ALL);

    test.tell("set image deployment/web app=third");
    test.tell(DONE);
    test.shows("replicasets", "{..image}", "none third");
    test.agree_on(ALL);
}

#[test]
fn a_stuck_rollout_scales_in_proportion_and_runs_out_of_time() {
    let test = Scenario::new();
    let spec =
        json!({"progressDeadlineSeconds": 5, "strategy": {"rollingUpdate": {"maxSurge": 3, "maxUnavailable": 2}}});
    test.put(&workload("Deployment", "web", 10, spec));
    test.tell("wait deployment/web --for=jsonpath={.status.availableReplicas}=10 --timeout=120s");
    test.tell(&format!("patch deployment web -p {}", json!({"spec": annotated(&json!({"lookout/ready": "false"}))})));
    test.shows("replicasets", "{.items[*].status.replicas}", "8 5");
    test.tell("scale deployment web --replicas=15");
    test.shows("replicasets", SIZES, "11 7");
    test.shows("deployment web", PROGRESS, "ProgressDeadlineExceeded");
    test.agree_on(ALL);
    test.tell("scale deployment web --replicas=0");
    test.shows("pods", "{.items[*].kind}", "");
    test.agree_on(ALL);
}

#[test]
fn a_paused_deployment_scales_but_does_not_roll_and_recreate_leaves_no_overlap() {
    let test = Scenario::new();
    test.put(&workload("Deployment", "web", 2, json!({"strategy": {"type": "Recreate"}, "minReadySeconds": 1})));
    test.tell(DONE);
    for line in
        ["rollout pause deployment/web", "set image deployment/web app=second", "scale deployment web --replicas=3"]
    {
        test.tell(line);
    }
    test.shows("deployment web", &format!("{{.status.availableReplicas}} {PROGRESS}"), "3 DeploymentPaused");
    test.shows("replicasets", SIZES, "3");
    test.agree_on(ALL);

    test.each(|side| {
        let mut history = History::of(side);
        side.tell("rollout resume deployment/web");
        side.tell(DONE);
        let signs: String = history
            .stretch()
            .story
            .iter()
            .filter_map(|step| step.chars().next().filter(|sign| "+-".contains(*sign)))
            .collect();
        assert_eq!(signs, "---+++");
    });
    test.agree_on(ALL);
}

#[test]
fn a_refused_pod_is_reported_and_an_orphaned_set_is_adopted_without_a_roll() {
    let test = Scenario::new();
    test.put(&workload("Deployment", "refused", 1, json!({"template": {"spec": {"priorityClassName": "missing"}}})));
    test.shows("deployment refused", "{.status.conditions[?(@.type=='ReplicaFailure')].reason}", "FailedCreate");

    let web = workload("Deployment", "web", 2, json!({}));
    test.put(&web);
    test.tell(DONE);
    test.each(|side| {
        let mut history = History::of(side);
        side.tell("delete deployment web --cascade=orphan");
        side.put(&web);
        side.tell(DONE);
        assert_eq!(history.created_and_deleted(), (0, 0));
    });
    test.agree_on(ALL);
}
