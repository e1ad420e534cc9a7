use serde_json::json;

use crate::garbage_collector::{put_map, reference};
use crate::history::History;
use crate::objects::{NAMES, merged, stateful_set};
use crate::scenario::{Scenario, Side};

/// Revisions keep their names in the comparison, so this also shows that those are upstream's.
const ALL: &str = "statefulsets,controllerrevisions,pods,persistentvolumeclaims";
const DONE: &str = "rollout status statefulset/db --timeout=120s";
const IMAGES: &str = "{range .items[*]}{.metadata.name}={.spec.containers[0].image} {end}";

#[test]
fn pods_come_in_order_are_updated_from_the_top_and_go_back_to_an_old_revision() {
    let test = Scenario::new();
    test.each(|side| {
        let mut history = History::of(side);
        side.put(&stateful_set("db", 3, json!({"revisionHistoryLimit": 1})));
        side.tell(DONE);
        assert_eq!(history.stretch().story.join(" "), "+db-0 db-0 +db-1 db-1 +db-2 db-2");
    });
    test.agree_on(ALL);

    test.tell(r#"patch sts db -p {"spec":{"updateStrategy":{"rollingUpdate":{"partition":2}}}}"#);
    test.tell("set image sts/db app=second");
    test.tell(DONE);
    test.tell("delete pod db-0 --wait=false");
    test.shows("pods", IMAGES, "db-0=none db-1=none db-2=second");
    test.agree_on(ALL);

    test.each(|side| {
        let mut history = History::of(side);
        side.tell(r#"patch sts db -p {"spec":{"updateStrategy":{"rollingUpdate":{"partition":0}}}}"#);
        side.tell(DONE);
        assert_eq!(history.stretch().story.join(" "), "-db-1 +db-1 db-1 -db-0 +db-0 db-0");
    });
    for change in ["rollout undo sts/db", "set image sts/db app=third"] {
        test.tell(change);
        test.tell(DONE);
        test.agree_on(ALL);
    }
    test.shows("controllerrevisions", "{..revision}", "3 4");
}

#[test]
fn claims_follow_the_retention_policy() {
    let test = Scenario::new();
    let policy = json!({"whenScaled": "Delete", "whenDeleted": "Delete"});
    let spec = json!({"podManagementPolicy": "Parallel", "ordinals": {"start": 5}, "persistentVolumeClaimRetentionPolicy": policy});
    test.put(&stateful_set("db", 3, spec));
    test.tell(DONE);
    test.agree_on(ALL);
    let demote = json!([{"op": "replace", "path": "/metadata/ownerReferences/0/controller", "value": false}]);
    test.tell(&format!("patch pvc data-db-6 --type=json -p {demote}"));
    test.tell("delete pod db-5 --wait=false");
    test.tell("scale sts db --replicas=2");
    test.shows("persistentvolumeclaims", NAMES, "data-db-5 data-db-6");
    test.shows("pvc data-db-6", "{..ownerReferences[*].controller}", "true");
    test.agree_on(ALL);

    test.tell(r#"patch sts db -p {"spec":{"persistentVolumeClaimRetentionPolicy":{"whenDeleted":"Retain"}}}"#);
    test.shows("persistentvolumeclaims", "{..ownerReferences}", "");
    test.tell("delete sts db");
    test.shows(ALL, NAMES, "data-db-5 data-db-6");
}

#[test]
fn on_delete_waits_for_the_user_and_a_failed_pod_is_made_again() {
    let test = Scenario::new();
    test.put(&stateful_set("db", 2, json!({"updateStrategy": {"type": "OnDelete"}, "minReadySeconds": 1})));
    test.shows("sts db", "{.status.availableReplicas}", "2");
    test.tell("set image sts/db app=second");
    test.shows("sts db", "{.status.observedGeneration}", "2");
    test.tell(r#"patch pod db-0 --subresource=status -p {"status":{"phase":"Failed"}}"#);
    test.shows("pods", IMAGES, "db-0=second db-1=none");
    test.shows("sts db", "{.status.availableReplicas}", "2");
    test.agree_on(ALL);
}

#[test]
fn a_claim_keeps_the_controller_that_its_template_names() {
    let test = Scenario::new();
    test.each(|side| {
        put_map(side, "keeper", &[]);
        let keeper =
            merged(reference(side, "configmap keeper"), json!({"controller": true, "blockOwnerDeletion": false}));
        let mut set = stateful_set("db", 1, json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}));
        set["spec"]["volumeClaimTemplates"][0]["metadata"]["ownerReferences"] = json!([keeper]);
        side.put(&set);
        side.tell(DONE);
    });
    test.shows("persistentvolumeclaims", "{..ownerReferences[*].name}", "keeper");
}

/// Upstream 1.34 does neither.
#[test]
fn a_claim_without_a_pod_follows_a_change_to_retain_and_on_delete_completes_its_rollout() {
    let [_, side] = Scenario::new().each(|side| side.clone());
    let spec = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}, "updateStrategy": {"type": "OnDelete"}});
    side.put(&stateful_set("db", 2, spec));
    side.shows("sts db", "{.status.readyReplicas}", "2");
    side.tell("scale sts db --replicas=1");
    side.shows("pods", NAMES, "db-0");
    side.tell(r#"patch sts db -p {"spec":{"persistentVolumeClaimRetentionPolicy":{"whenDeleted":"Retain","whenScaled":"Delete"}}}"#);
    side.shows("persistentvolumeclaims", "{..ownerReferences}", "");

    side.tell("set image sts/db app=second");
    side.shows("sts db", "{.status.observedGeneration}", "4");
    side.tell("delete pod db-0 --wait=false");
    side.shows("sts db", "{.status.currentRevision}", &side.read("sts db", "{.status.updateRevision}"));
    assert_eq!(side.read("persistentvolumeclaims", NAMES), "data-db-0 data-db-1");
}

#[test]
fn a_scale_down_keeps_a_claim_that_was_made_in_advance() {
    let test = Scenario::new();
    let mut set = stateful_set("db", 2, json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}));
    set["spec"]["template"]["spec"]["nodeName"] = json!("absent");
    let spec = &set["spec"]["volumeClaimTemplates"][0]["spec"];
    test.put(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data-db-1"}, "spec": spec}),
    );
    test.put(&set);
    test.shows("sts db", "{.status.replicas}", "1");
    test.tell("scale sts db --replicas=1");
    test.shows("sts db", "{.status.observedGeneration}", "2");
    test.shows("persistentvolumeclaims", "{..deletionTimestamp}{.items[*].metadata.name}", "data-db-0 data-db-1");
}

/// Upstream 1.34 starts the pod, on a claim that is about to be deleted.
#[test]
fn a_pod_waits_for_a_claim_that_goes_with_an_earlier_set_of_the_same_name() {
    let [_, side] = Scenario::new().each(|side| side.clone());
    let set = stateful_set("db", 1, json!({}));
    // The garbage collector cannot resolve the first owner, and so leaves the claim as if it were behind.
    let owners = json!([
        {"apiVersion": "absent.example/v1", "kind": "Keeper", "name": "a", "uid": "keeper"},
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "earlier", "controller": true},
    ]);
    let metadata = json!({"name": "data-db-0", "ownerReferences": owners});
    let spec = &set["spec"]["volumeClaimTemplates"][0]["spec"];
    side.put(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}));
    side.put(&set);
    side.shows("sts db", "{.status.observedGeneration}", "1");
    assert_eq!(side.read("pods", NAMES), "");
    side.tell(r#"patch pvc data-db-0 -p {"metadata":{"ownerReferences":null}}"#);
    side.shows("pods", NAMES, "db-0");
}
