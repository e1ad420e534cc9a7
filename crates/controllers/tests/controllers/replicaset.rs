use kube_lookout_testkit::Kubectl;
use serde_json::json;

use crate::history::History;
use crate::objects::{NAMES, list, object, pod, replication_controller, workload};
use crate::scenario::{Scenario, Side, until};

const MEMBERS: &str = "pods -l app=web";

/// Waits until the status and the server's pods both show this many, all available.
fn settled(side: &Kubectl, replicas: usize) {
    until(&replicas, || side.names(MEMBERS).len());
    side.shows("rs web", "{.status.replicas}/{.status.availableReplicas}", &format!("{replicas}/{replicas}"));
}

#[test]
fn scaling_deleting_and_relabelling_converge_without_one_pod_too_many() {
    let test = Scenario::new();
    test.each(|side| {
        let mut history = History::of(side);
        side.put(&workload("ReplicaSet", "web", 3, json!({})));
        for (replicas, expected) in [(3, (3, 0)), (50, (47, 0)), (2, (0, 48))] {
            side.tell(&format!("scale rs web --replicas={replicas}"));
            settled(side, replicas);
            assert_eq!(history.created_and_deleted(), expected);
        }
        side.tell(&format!("delete pod {}", side.names(MEMBERS)[0]));
        settled(side, 2);
        assert_eq!(history.created_and_deleted(), (1, 1));

        let stray = &side.names(MEMBERS)[0];
        side.tell(&format!("label pod {stray} app=debug --overwrite"));
        settled(side, 2);
        side.shows(&format!("pod {stray}"), "{.metadata.ownerReferences}", "");
        side.tell(&format!("label pod {stray} app=web --overwrite"));
        settled(side, 2);
        assert_eq!(history.created_and_deleted(), (1, 1));
    });
    test.agree_on("replicasets,pods");
}

#[test]
fn an_orphan_is_adopted_and_anothers_pod_is_not() {
    let test = Scenario::new();
    let other =
        json!([{"apiVersion": "unknown.example/v1", "kind": "Other", "name": "other", "uid": "1", "controller": true}]);
    let pods = [("orphan", json!([])), ("taken", other)];
    test.put(&list(
        pods.map(|(name, owners)| {
            pod(name, json!({"metadata": {"labels": {"app": "web"}, "ownerReferences": owners}}))
        }),
    ));
    test.tell("wait pod --all --for=condition=Ready --timeout=60s");
    test.put(&workload("ReplicaSet", "web", 2, json!({"minReadySeconds": 2})));
    test.shows("rs web", "{.status.availableReplicas}", "2");
    test.shows("pods", "{..ownerReferences[*].name}", "web web other");
    test.shows("pod orphan", "{..ownerReferences[*].name}", "web");
    test.agree_on("replicasets,pods");
}

#[test]
fn the_cheapest_pods_go_first_and_a_failed_pod_is_replaced() {
    let test = Scenario::new();
    test.put(&workload("ReplicaSet", "web", 5, json!({})));
    test.each(|side| {
        settled(side, 5);
        let precious = side.names(MEMBERS).remove(2);
        side.tell(&format!("annotate pod {precious} controller.kubernetes.io/pod-deletion-cost=10"));
        // The status shows when the lagging cache has come this far.
        side.tell("annotate pods --all lookout/ready=false");
        side.shows("rs web", "{.status.readyReplicas}", "");
        side.tell("scale rs web --replicas=1");
        side.shows(MEMBERS, NAMES, &precious);
        side.tell(&format!(r#"patch pod {precious} --subresource=status -p {{"status":{{"phase":"Failed"}}}}"#));
        side.shows("pods", "{..phase}", "Failed Running");
    });
    test.agree_on("replicasets,pods");
}

#[test]
fn a_quota_refusal_shows_as_a_condition_until_the_quota_is_raised() {
    let test = Scenario::new();
    let allow = |pods: u32| {
        test.put(&object("v1", "ResourceQuota", "pods", json!({"spec": {"hard": {"pods": pods}}})));
        test.tell(&format!(
            "patch quota pods --subresource=status -p {}",
            json!({"status": {"hard": {"pods": pods}, "used": {"pods": 0}}})
        ));
    };
    allow(0);
    // The server's admission has a cache too.
    test.each(|side| until(&true, || side.run(["run", "probe", "--image=none", "--dry-run=server"]).is_err()));
    test.put(&workload("ReplicaSet", "web", 3, json!({})));
    test.shows("rs web", "{.status.conditions[*].reason}", "FailedCreate");
    test.each(|side| assert!(side.read("rs web", "{..message}").contains("exceeded quota")));
    test.agree_on("replicasets");
    allow(9);
    test.shows("rs web", "{.status.readyReplicas} {.status.conditions}", "3");
}

#[test]
fn a_pod_with_a_time_that_rust_cannot_hold_still_counts() {
    let test = Scenario::new();
    test.put(&workload("ReplicaSet", "web", 1, json!({"template": {"spec": {"schedulerName": "none"}}})));
    let never = json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z"}]}});
    test.each(|side| {
        until(&1, || side.names(MEMBERS).len());
        side.tell(&format!("patch pod {} --subresource=status -p {never}", side.names(MEMBERS)[0]));
    });
    test.tell("scale rs web --replicas=2");
    test.shows("rs web", "{.status.replicas}/{.status.readyReplicas}", "2/1");
    test.tell("delete rs web");
}

#[test]
fn a_replication_controller_scales_adopts_and_reports_as_upstreams_does() {
    let test = Scenario::new();
    test.put(&pod("orphan", json!({"metadata": {"labels": {"app": "web"}}})));
    test.put(&replication_controller("web", 3, json!({})));
    test.shows("rc web", "{.status.availableReplicas}", "3");
    test.agree_on("replicationcontrollers,pods");
    test.tell("scale rc web --replicas=0");
    test.shows("pods", NAMES, "");
    test.agree_on("replicationcontrollers");
}
