use std::ops::Range;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube_lookout::selector::SelectorError;
use kube_lookout::{Informer, Informers, Scope};

use super::{
    POD_LABEL, VirtualMachine, VirtualMachineInstance, VirtualMachineInstancePreset, VirtualMachineInstanceReplicaSet,
};

const RESYNC: Range<Duration> = Duration::from_hours(12)..Duration::from_hours(24);

/// Informers for all that KubeVirt's controllers read.
///
/// Any number of sets from one factory share a watch for each kind, with each other and with a manager that is built on
/// that factory and caches the same scopes. Every informer has a namespace index, for [`Query::namespace`](kube_lookout::Query::namespace).
#[derive(Clone)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named for its kind")]
pub struct KubeVirtInformers {
    pub machines: Informer<VirtualMachine>,
    pub instances: Informer<VirtualMachineInstance>,
    pub replica_sets: Informer<VirtualMachineInstanceReplicaSet>,
    pub presets: Informer<VirtualMachineInstancePreset>,
    /// Only those that have the label `kubevirt.io`.
    pub pods: Informer<Pod>,
    pub nodes: Informer<Node>,
}

impl KubeVirtInformers {
    /// Their subscribers are told of every object again after 12 to 24 hours.
    pub fn new(factory: &Informers, scope: &Scope) -> Result<Self, SelectorError> {
        Ok(Self {
            machines: factory.get(scope.clone()).with_resync(RESYNC),
            instances: factory.get(scope.clone()).with_resync(RESYNC),
            replica_sets: factory.get(scope.clone()).with_resync(RESYNC),
            presets: factory.get(scope.clone()).with_resync(RESYNC),
            pods: factory.get(scope.clone().labels(POD_LABEL)?).with_resync(RESYNC),
            nodes: factory.get(Scope::all_namespaces()).with_resync(RESYNC),
        })
    }
}
