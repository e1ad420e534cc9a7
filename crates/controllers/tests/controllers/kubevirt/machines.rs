use kube_lookout_testkit::Kubectl;
use serde_json::{Value, json};

use super::machine;
use crate::cluster::Cluster;
use crate::objects::{NAMES, list, merged, node};
use crate::scenario::{Side, until};

const STATE: &str = "{.status.printableStatus} {.status.ready}";

/// Waits for an instance other than `earlier` to be running, and gives its UID.
fn running_after(side: &Kubectl, name: &str, earlier: &str) -> String {
    let read = || side.read(&format!("vmi {name}"), "{.status.phase} {.metadata.uid}");
    until(&true, || read().strip_prefix("Running ").is_some_and(|uid| uid != earlier));
    side.shows(&format!("vm {name}"), STATE, "Running true");
    side.read(&format!("vmi {name}"), "{.metadata.uid}")
}

fn request(side: &Kubectl, name: &str, requests: &Value) {
    let patch = json!({"status": {"stateChangeRequests": requests}});
    side.tell(&format!("patch vm {name} --subresource=status --type=merge -p={patch}"));
}

/// As the node agent does when a guest ends.
fn end(side: &Kubectl, name: &str, phase: &str) {
    side.tell(&format!("patch vmi {name} --type=merge -p={}", json!({"status": {"phase": phase}})));
}

pub(super) fn a_machine_starts_restarts_and_stops(_: &Cluster, side: &Kubectl) {
    side.put(&machine("db", "Halted", json!({})));
    side.shows("vm db", "{.status.printableStatus} {.status.conditions[*].reason}", "Stopped VMINotExists");
    side.put(&machine("db", "Always", json!({})));
    let first = running_after(side, "db", "");
    let identity = "{.spec.domain.firmware.uuid} {.metadata.ownerReferences[0].uid}";
    let before = side.read("vmi db", identity);
    assert_eq!(before, side.read("vm db", "{.metadata.uid} {.metadata.uid}"));

    request(side, "db", &json!([{"action": "Stop", "uid": first}, {"action": "Start"}]));
    running_after(side, "db", &first);
    side.shows("vm db", "{.status.stateChangeRequests}", "");
    assert_eq!((side.read("vmi db", identity), side.names("pods").len()), (before, 1));

    side.put(&machine("db", "Halted", json!({})));
    side.shows("vm db", STATE, "Stopped");
    side.shows("vmis,pods", NAMES, "");
    side.put(&machine("db", "Always", json!({})));
    running_after(side, "db", "");
    side.tell("delete vm db --timeout=120s");
    assert_eq!(side.read("vmis,pods", NAMES), "");
}

pub(super) fn each_strategy_treats_an_ending_in_its_own_way(_: &Cluster, side: &Kubectl) {
    let all = [("always", "Always"), ("rerun", "RerunOnFailure"), ("once", "Once")];
    side.put(&list(all.map(|(name, strategy)| machine(name, strategy, json!({})))));
    let [always, rerun, once] = all.map(|(name, _)| running_after(side, name, ""));
    end(side, "once", "Failed");
    end(side, "rerun", "Failed");
    running_after(side, "rerun", &rerun);
    end(side, "rerun", "Succeeded");
    side.shows("vmi rerun", "{.metadata.name}", "");
    side.shows("vm rerun once", "{.items[*].status.printableStatus}", "Stopped Stopped");
    end(side, "always", "Succeeded");
    running_after(side, "always", &always);
    assert_eq!(side.names("vmis"), ["always", "once"]);
    assert_eq!(side.read("vmi once", "{.metadata.uid} {.status.phase}"), format!("{once} Failed"));
}

pub(super) fn a_manual_machine_acts_on_requests_alone(_: &Cluster, side: &Kubectl) {
    side.put(&machine("desk", "Manual", json!({})));
    side.shows("vm desk", STATE, "Stopped");
    request(side, "desk", &json!([{"action": "Start"}]));
    let uid = running_after(side, "desk", "");
    side.shows("vm desk", "{.status.stateChangeRequests}", "");
    request(side, "desk", &json!([{"action": "Stop", "uid": "an-earlier-one"}]));
    side.shows("vm desk", "{.status.stateChangeRequests}", "");
    assert_eq!(running_after(side, "desk", ""), uid);
    request(side, "desk", &json!([{"action": "Stop", "uid": uid}]));
    side.shows("vm desk", "{.status.printableStatus} {.status.stateChangeRequests}", "Stopped");
    assert_eq!(side.read("vmis", NAMES), "");
}

pub(super) fn a_machine_that_never_boots_backs_off(_: &Cluster, side: &Kubectl) {
    let booting = |boots| machine("sick", "Always", json!({"metadata": {"annotations": {"lookout/boots": boots}}}));
    side.put(&booting("false"));
    until(&true, || {
        let state = side.read("vm sick", "{.status.printableStatus} {.status.startFailure.consecutiveFailCount}");
        state.strip_prefix("CrashLoopBackOff ").is_some_and(|count| count != "1")
    });
    side.put(&booting("true"));
    running_after(side, "sick", "");
    side.shows("vm sick", "{.status.startFailure}", "");
}

pub(super) fn unmodelled_fields_reach_the_instance_and_survive_every_write(_: &Cluster, side: &Kubectl) {
    let domain = json!({
        "machine": {"type": "q35"},
        "cpu": {"cores": 2, "model": "host-passthrough"},
        "firmware": {"uuid": "5d307ca9-b3ef-428c-8861-06e72d69f223", "bootloader": {"efi": {"secureBoot": false}}},
        "memory": {"hugepages": {"pageSize": "2Mi"}},
        "resources": {"overcommitGuestOverhead": true},
    });
    let template = json!({"spec": {"domain": domain, "evictionStrategy": "None"}});
    let whole = merged(machine("rich", "Always", template), json!({"spec": {"updateVolumesStrategy": "Replacement"}}));
    let get = |what: &str, path: &str| side.read(what, path).parse::<Value>().unwrap();
    side.put(&whole);
    running_after(side, "rich", "");

    let agent = json!({"status": {"guestOSInfo": {"name": "Cirros"}}});
    side.tell(&format!("patch vmi rich --type=merge -p={agent}"));
    side.tell(r#"patch vm rich --subresource=status --type=merge -p={"status":{"snapshotInProgress":"nightly"}}"#);
    side.tell("annotate pods --all lookout/ready=false");
    side.shows("vm rich", "{.status.conditions[*].reason}", "PodNotReady");
    assert_eq!(get("vmi rich", "{.spec}"), whole["spec"]["template"]["spec"]);
    assert_eq!(get("vm rich", "{.spec}"), whole["spec"]);
    assert_eq!(side.read("vm,vmi", "{..snapshotInProgress} {..guestOSInfo.name}"), "nightly Cirros");
}

/// Its nodes are tainted, so no other scenario's pod goes there.
pub(super) fn the_machines_of_a_lost_node_come_back_elsewhere(_: &Cluster, side: &Kubectl) {
    let pool = side.namespace();
    let add_node = |name: &str| {
        let metadata = json!({"labels": {"lookout/simulated": "true", "pool": pool}});
        let spec = json!({"taints": [{"key": "pool", "effect": "NoSchedule"}]});
        let manifest = node(name, &[], json!({"metadata": metadata, "spec": spec}));
        side.run_with_input(["create", "-f=-"], manifest.to_string()).unwrap();
        side.tell(&format!("wait node {name} --for=condition=Ready --timeout=120s"));
    };
    let placement = json!({"nodeSelector": {"pool": pool}, "tolerations": [{"key": "pool", "operator": "Exists"}]});
    let (names, places) = (["a", "b"], "{.items[*].status.nodeName}");
    add_node("first");
    side.put(&list(names.map(|name| machine(name, "Always", json!({"spec": placement})))));
    let uids = names.map(|name| running_after(side, name, ""));

    add_node("second");
    side.tell("delete node first");
    let uids = [0, 1].map(|place| running_after(side, names[place], &uids[place]));
    assert_eq!(side.read("vmis", places), "second second");

    // One that only stops answering may still run its guests, so they are not started twice until it is deleted.
    add_node("third");
    side.tell("label node second lookout/simulated-");
    let silent = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    side.tell(&format!("patch node second --subresource=status -p={}", json!({"status": {"conditions": [silent]}})));
    until(&true, || {
        names.iter().zip(&uids).all(|(name, uid)| {
            side.read(&format!("vmi {name}"), "{.status.phase} {.metadata.uid}") != format!("Running {uid}")
        })
    });
    side.tell("delete node second");
    side.shows("vmis", places, "third third");
    side.shows("pods", "{.items[*].spec.nodeName}", "third third");
}
