//! CRDs for a cluster that has no KubeVirt. They check nothing, and keep every field.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::json;

use super::{VirtualMachine, VirtualMachineInstance, VirtualMachineInstancePreset, VirtualMachineInstanceReplicaSet};
use crate::definition::open;

const READY: [&str; 2] = ["Ready", ".status.conditions[?(@.type=='Ready')].status"];

pub(super) fn machine() -> CustomResourceDefinition {
    open(VirtualMachine::crd(), &json!({"status": {}}), &[["Status", ".status.printableStatus"], READY])
}

pub(super) fn instance() -> CustomResourceDefinition {
    open(
        VirtualMachineInstance::crd(),
        &json!({}),
        &[["Phase", ".status.phase"], ["NodeName", ".status.nodeName"], READY],
    )
}

pub(super) fn replica_set() -> CustomResourceDefinition {
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.labelSelector"});
    let columns = [["Desired", ".spec.replicas"], ["Current", ".status.replicas"], ["Ready", ".status.readyReplicas"]];
    open(VirtualMachineInstanceReplicaSet::crd(), &json!({"status": {}, "scale": scale}), &columns)
}

pub(super) fn preset() -> CustomResourceDefinition {
    open(VirtualMachineInstancePreset::crd(), &json!({}), &[])
}
