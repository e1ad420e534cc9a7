use std::sync::LazyLock;

use kube_lookout_controllers::Config;
use serde_json::json;

use super::{CONTROLLERS, instance, machine, preset, replica_set};
use crate::cluster::{Cluster, own_definitions};
use crate::crashes::{BARE, check_with};
use crate::objects::{NAMES, object};
use crate::scenario::{Side, until};

/// It has the CRDs, and no controllers.
pub(super) static IDLE: LazyLock<&Cluster> = LazyLock::new(|| {
    BARE.install(&own_definitions(CONTROLLERS));
    &BARE
});

fn config() -> Config {
    IDLE.config(json!({"vm": {"startFailureDelay": "1ms"}}))
}

#[test]
fn vm() {
    check_with("vm", config(), "vms,vmis", 8, |side| {
        side.put(&machine("db", "RerunOnFailure", json!({})));
        side.shows("vm db", "{.status.created}", "true");
        let first = side.read("vmi db", "{.metadata.uid}");
        let ran = json!({"status": {"phase": "Failed", "phaseTransitionTimestamps": [{"phase": "Running"}]}});
        side.tell(&format!("patch vmi db --type=merge -p={ran}"));
        until(&true, || ![first.as_str(), ""].contains(&&*side.read("vmi db", "{.metadata.uid}")));
        side.shows("vm db", "{.status.created} {.status.stateChangeRequests}", "true");
    });
}

#[test]
fn vmi() {
    check_with("vmi", config(), "vmis,pods", 5, |side| {
        side.put(&instance("db", &json!({}), json!({})));
        side.shows("vmi db", "{.status.phase}", "Scheduling");
        let binding = object("v1", "Binding", &side.names("pods")[0], json!({"target": {"name": "node-1"}}));
        side.run_with_input(["create", "-f=-"], binding.to_string()).unwrap();
        side.shows("vmi db", "{.status.conditions[?(@.type=='Ready')].status}", "True");
    });
}

#[test]
fn vmi_replicaset() {
    check_with("vmi-replicaset", config(), "vmirs,vmis", 5, |side| {
        side.put(&replica_set("web", 2));
        side.shows("vmirs web", "{.status.replicas}", "2");
        side.tell("scale vmirs web --replicas=1");
        side.shows("vmirs web", "{.status.replicas}", "1");
    });
}

#[test]
fn vmi_preset() {
    check_with("vmi-preset", config(), "vmis", 1, |side| {
        side.put(&preset("large", "large", json!({"cpu": {"cores": 4}})));
        side.put(&instance("db", &json!({"large": "yes"}), json!({})));
        side.shows("vmis", &format!("{NAMES} {{..cores}}"), "db 4");
    });
}
