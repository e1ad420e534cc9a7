//! Each scenario runs on the CRDs that `lookout manifests` prints, and again on KubeVirt's own schemas.

mod crashes;
mod informers;
mod instances;
mod machines;

use std::sync::LazyLock;

use kube_lookout_testkit::Kubectl;
use serde_json::{Value, json};

use crate::cluster::{Cluster, own_definitions, shared_data};
use crate::objects::{merged, object};
use crate::scenario::Side;

const CONTROLLERS: &str = "vm,vmi,vmi-replicaset,vmi-preset";

static OPEN: LazyLock<Cluster> = LazyLock::new(|| start(&own_definitions(CONTROLLERS)));
static STRICT: LazyLock<Cluster> = LazyLock::new(|| start(&shared_data("kubevirt/crds.yaml")));

macro_rules! on_both_schemas {
    ($($module:ident::$scenario:ident,)*) => {
        mod open {
            $(#[test]
            fn $scenario() {
                super::$module::$scenario(&super::OPEN, &super::side_of(&super::OPEN));
            })*
        }

        mod strict {
            $(#[test]
            #[ignore = "needs ../shared"]
            fn $scenario() {
                super::$module::$scenario(&super::STRICT, &super::side_of(&super::STRICT));
            })*
        }
    };
}

on_both_schemas! {
    machines::a_machine_starts_restarts_and_stops,
    machines::each_strategy_treats_an_ending_in_its_own_way,
    machines::a_manual_machine_acts_on_requests_alone,
    machines::a_machine_that_never_boots_backs_off,
    machines::unmodelled_fields_reach_the_instance_and_survive_every_write,
    machines::the_machines_of_a_lost_node_come_back_elsewhere,
    instances::a_replica_set_scales_without_overshoot_and_can_pause,
    instances::a_replica_set_adopts_and_releases,
    instances::presets_fill_what_is_unset_before_the_pod_is_made,
    instances::an_instance_fails_with_its_pod,
}

fn start(definitions: &str) -> Cluster {
    let cluster = Cluster::start();
    cluster.install(definitions);
    let settings = json!({
        "vm": {"startFailureDelay": "1s"},
        "vmi": {"waitForPresets": true, "launcherImage": "launcher:test", "nodeGracePeriod": "1s"},
    });
    cluster.start_these(&format!("{CONTROLLERS},scheduler").parse().unwrap(), &cluster.config(settings));
    cluster
}

fn side_of(cluster: &Cluster) -> Kubectl {
    cluster.plane.kubectl().in_new_namespace().unwrap()
}

fn guest(more: Value) -> Value {
    merged(json!({"domain": {"devices": {}, "memory": {"guest": "128Mi"}}, "terminationGracePeriodSeconds": 0}), more)
}

fn machine(name: &str, strategy: &str, template: Value) -> Value {
    let spec = json!({"runStrategy": strategy, "template": merged(json!({"spec": guest(json!({}))}), template)});
    object("kubevirt.io/v1", "VirtualMachine", name, json!({"spec": spec}))
}

fn instance(name: &str, labels: &Value, spec: Value) -> Value {
    object(
        "kubevirt.io/v1",
        "VirtualMachineInstance",
        name,
        json!({"metadata": {"labels": labels}, "spec": guest(spec)}),
    )
}

fn replica_set(name: &str, replicas: u32) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": guest(json!({}))});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("kubevirt.io/v1", "VirtualMachineInstanceReplicaSet", name, json!({"spec": spec}))
}

fn preset(name: &str, label: &str, domain: Value) -> Value {
    let spec = json!({"selector": {"matchLabels": {label: "yes"}}, "domain": merged(json!({"devices": {}}), domain)});
    object("kubevirt.io/v1", "VirtualMachineInstancePreset", name, json!({"spec": spec}))
}

#[test]
#[ignore = "needs ../shared"]
fn kubevirts_own_examples_run() {
    let side = side_of(&STRICT);
    for name in ["vmi-preset-small", "vm-cirros", "vmi-ephemeral", "vmi-replicaset-cirros"] {
        side.apply(shared_data(&format!("kubevirt/{name}.yaml"))).unwrap();
    }
    side.shows("vm vm-cirros", "{.status.printableStatus}", "Stopped");
    side.tell(r#"patch vm vm-cirros --type=merge -p={"spec":{"runStrategy":"Always"}}"#);
    side.shows("vm vm-cirros", "{.status.printableStatus} {.status.ready}", "Running true");
    side.shows("vmis", "{.items[*].status.phase}", &"Running ".repeat(5));
    let volumes = side.read("vm vm-cirros", "{.spec.template.spec.volumes}");
    assert_eq!(side.read("vmi vm-cirros", "{.spec.volumes}"), volumes);
}

#[test]
fn a_malformed_machine_stops_no_other() {
    let side = side_of(&OPEN);
    side.put(&machine("a-wrong-type", "Always", json!({"spec": {"domain": {"cpu": {"cores": "many"}}}})));
    side.put(&machine("b-wrong-amount", "Always", json!({"spec": {"domain": {"memory": {"guest": "lots"}}}})));
    side.put(&merged(machine("c-two-strategies", "Always", json!({})), json!({"spec": {"running": true}})));
    side.put(&instance("d-wrong-type", &json!({"app": "set"}), json!({"volumes": 7})));
    side.put(&machine("sound", "Always", json!({})));
    side.put(&replica_set("set", 1));
    side.shows("vm sound", "{.status.ready}", "true");
    side.shows("vmirs set", "{.status.readyReplicas}", "1");
    side.shows("vm c-two-strategies", "{.status.conditions[?(@.type=='Failure')].reason}", "InvalidRunStrategy");
    let flaw = "{.status.conditions[?(@.type=='Synchronized')].message}";
    side.shows("vmi b-wrong-amount", flaw, "its memory, \"lots\", is no amount");

    side.put(&machine("e-wrong-label", "Always", json!({"metadata": {"labels": {"version": 1}}})));
    side.shows("vm e-wrong-label", "{.status.conditions[?(@.type=='Failure')].reason}", "InvalidTemplate");
    side.tell("delete vm e-wrong-label --timeout=120s");
    side.put(&machine("a-wrong-type", "Always", json!({})));
    side.shows("vm a-wrong-type", "{.status.ready}", "true");
}
