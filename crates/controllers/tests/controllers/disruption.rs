use serde_json::{Value, json};

use crate::objects::{budget, definition, list, object, pod, workload};
use crate::scenario::{Scenario, Side};

const COUNTS: &str =
    "{.status.expectedPods}/{.status.desiredHealthy}/{.status.currentHealthy}/{.status.disruptionsAllowed}";

fn annotate(look: u32) -> Value {
    json!({"metadata": {"annotations": {"look": look.to_string()}}})
}

#[test]
fn budgets_of_each_form_are_counted() {
    // Of several budgets that select a pod, upstream tells only one, at random, of a change to it.
    let test = Scenario::new().ignoring("annotations");
    let of_web = json!({"matchLabels": {"app": "web"}});
    test.put(&list([
        workload("Deployment", "web", 7, json!({})),
        workload("StatefulSet", "db", 2, json!({})),
        pod("loose", json!({"metadata": {"labels": {"app": "web"}}})),
        budget("web", json!({"minAvailable": "50%"})),
        budget("db", json!({"maxUnavailable": "10%"})),
        budget("whole", json!({"minAvailable": 2, "selector": of_web})),
        budget("none", json!({"maxUnavailable": 1})),
        object("policy/v1", "PodDisruptionBudget", "null", json!({"spec": {"minAvailable": 1}})),
        object("policy/v1", "PodDisruptionBudget", "all", json!({"spec": {"maxUnavailable": 3, "selector": {}}})),
    ]));
    for (name, counts) in
        [("web", "7/4/8/4"), ("db", "2/1/2/1"), ("whole", "8/2/8/6"), ("all", "9/6/10/4"), ("null", "0/1/0/0")]
    {
        test.shows_when_nudged(&format!("pdb {name}"), COUNTS, counts, annotate);
    }
    test.agree_on("poddisruptionbudgets");
    test.tell("delete pod loose");
    test.shows_when_nudged("pdb web", COUNTS, "7/4/7/3", annotate);
}

#[test]
fn of_many_evictions_at_once_only_the_allowed_one_succeeds() {
    let test = Scenario::new();
    let pods = (0..6).map(|number| pod(&format!("web-{number}"), json!({"metadata": {"labels": {"app": "web"}}})));
    test.put(&list(pods.chain([budget("web", json!({"minAvailable": 5}))])));
    test.shows("pdb web", COUNTS, "6/5/6/1");
    test.each(|side| {
        let evict = |name: String| {
            let path = format!("/api/v1/namespaces/{}/pods/{name}/eviction", side.namespace());
            side.run_with_input(
                ["create", "--raw", &path, "-f=-"],
                object("policy/v1", "Eviction", &name, json!({})).to_string(),
            )
        };
        let outcomes = std::thread::scope(|scope| {
            let evictions: Vec<_> = side.names("pods").into_iter().map(|name| scope.spawn(|| evict(name))).collect();
            evictions.into_iter().filter_map(|eviction| eviction.join().unwrap().err()).collect::<Vec<_>>()
        });
        assert!(
            outcomes.len() == 5 && outcomes.iter().all(|error| error.to_string().contains("TooManyRequests")),
            "{outcomes:?}"
        );
    });
    test.shows("pdb web", &format!("{COUNTS} {{.status.disruptedPods}}"), "5/5/5/0");
    test.agree_on("poddisruptionbudgets");
}

#[test]
fn a_custom_owner_counts_by_its_scale_and_fails_the_budget_without_one() {
    let test = Scenario::new();
    let scale = json!({"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}});
    for (name, subresources) in [("unscaled", json!({})), ("scaled", scale)] {
        let (group, version) = (format!("{name}.example"), format!("{name}.example/v1"));
        test.put(&definition(&group, &subresources));
        test.tell(&format!("wait crd/widgets.{group} --for=condition=Established"));
        test.put(&object(&version, "Widget", name, json!({"spec": {"replicas": 4}})));
        test.each(|side| {
            let uid = side.read(&format!("widgets.{group} {name}"), "{.metadata.uid}");
            let owner = json!({"apiVersion": version, "kind": "Widget", "name": name, "uid": uid, "controller": true});
            side.put(&pod(name, json!({"metadata": {"labels": {"app": name}, "ownerReferences": [owner]}})));
        });
        test.put(&budget(name, json!({"maxUnavailable": 1})));
    }
    test.shows_when_nudged("pdb scaled", COUNTS, "4/3/1/0", annotate);
    test.shows("pdb unscaled", "{.status.conditions[0].reason}/{.status.disruptionsAllowed}", "SyncFailed/0");
}

#[test]
fn a_stale_mark_is_withdrawn_unless_a_kubelet_made_it() {
    let test = Scenario::new();
    for (name, reason) in [("kubelets", "TerminationByKubelet"), ("stale", "PreemptionByScheduler")] {
        test.put(&pod(name, json!({"spec": {"schedulerName": "none"}})));
        let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": "2020-01-01T00:00:00Z"});
        test.tell(&format!("patch pod {name} --subresource=status -p {}", json!({"status": {"conditions": [mark]}})));
    }
    test.shows("pod stale", "{.status.conditions[0].status}", "False");
    test.shows("pod kubelets", "{.status.conditions[0].status}", "True");
}
