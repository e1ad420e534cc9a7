use std::ops::Range;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube_lookout::selector::SelectorError;
use kube_lookout::{Informer, Informers, Scope};
use kube_lookout_controllers::kubevirt::{
    VirtualMachine, VirtualMachineInstance, VirtualMachineInstancePreset, VirtualMachineInstanceReplicaSet,
};

/// The block puts this constant beside the function, but uses it as one of the module.
const RESYNC: Range<Duration> = KubeVirtInformers::RESYNC;

struct KubeVirtInformers {
    machines: Informer<VirtualMachine>,
    instances: Informer<VirtualMachineInstance>,
    replica_sets: Informer<VirtualMachineInstanceReplicaSet>,
    presets: Informer<VirtualMachineInstancePreset>,
    pods: Informer<Pod>,
    nodes: Informer<Node>,
}

impl KubeVirtInformers {
    // BLOCK docs/kubevirt.md 1
}
