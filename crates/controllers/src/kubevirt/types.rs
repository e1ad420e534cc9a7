#![allow(missing_docs, reason = "the fields are KubeVirt's own, and its API reference describes them")]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, Time};
use kube::CustomResource;
use kube_lookout::clock;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Declares a struct whose fields are all optional, and that carries the ones which it does not name.
macro_rules! open_struct {
    ($(#[$attribute:meta])* $name:ident { $($(#[$field_attribute:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        $(#[$attribute])*
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name {
            $(
                $(#[$field_attribute])*
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $field: Option<$type>,
            )*
            /// Every other field, as it was read. A later release may give one of them a field of its own.
            #[serde(flatten)]
            pub rest: Map<String, Value>,
        }
    };
}

open_struct! {
    #[derive(CustomResource)]
    #[kube(group = "kubevirt.io", version = "v1", kind = "VirtualMachine", namespaced, schema = "disabled")]
    #[kube(status = "VirtualMachineStatus", shortname = "vm", shortname = "vms")]
    #[kube(doc = "A machine that can be started and stopped. While it runs, it has an instance of the same name.")]
    VirtualMachineSpec {
        running: bool,
        run_strategy: String,
        template: InstanceTemplate,
    }
}

open_struct! {
    VirtualMachineStatus {
        created: bool,
        ready: bool,
        printable_status: String,
        run_strategy: String,
        observed_generation: i64,
        conditions: Vec<Condition>,
        state_change_requests: Vec<StateChangeRequest>,
        start_failure: StartFailure,
    }
}

open_struct! {
    StateChangeRequest {
        action: String,
        uid: String,
    }
}

open_struct! {
    StartFailure {
        consecutive_fail_count: u32,
        #[serde(rename = "lastFailedVMIUID")]
        last_failed_uid: String,
        retry_after_timestamp: Time,
    }
}

open_struct! {
    InstanceTemplate {
        /// The schema lets it hold anything.
        metadata: Value,
        spec: VirtualMachineInstanceSpec,
    }
}

open_struct! {
    #[derive(CustomResource)]
    #[kube(group = "kubevirt.io", version = "v1", kind = "VirtualMachineInstance", namespaced, schema = "disabled")]
    #[kube(status = "VirtualMachineInstanceStatus", shortname = "vmi", shortname = "vmis")]
    #[kube(doc = "One run of a machine. Its status has no subresource, and is written on the object itself.")]
    VirtualMachineInstanceSpec {
        domain: Domain,
        architecture: String,
        node_selector: BTreeMap<String, String>,
        volumes: Vec<Value>,
    }
}

open_struct! {
    Domain {
        resources: DomainResources,
        cpu: Cpu,
        memory: Memory,
        firmware: Firmware,
    }
}

open_struct! {
    /// An amount may be a number or a text.
    DomainResources {
        requests: Map<String, Value>,
        limits: Map<String, Value>,
    }
}

open_struct! {
    Cpu {
        sockets: i32,
        cores: i32,
        threads: i32,
        dedicated_cpu_placement: bool,
    }
}

open_struct! {
    Memory {
        guest: Value,
    }
}

open_struct! {
    Firmware {
        uuid: String,
    }
}

open_struct! {
    VirtualMachineInstanceStatus {
        phase: String,
        reason: String,
        node_name: String,
        conditions: Vec<Condition>,
        phase_transition_timestamps: Vec<PhaseTransition>,
    }
}

open_struct! {
    PhaseTransition {
        phase: String,
        phase_transition_timestamp: Time,
    }
}

open_struct! {
    #[derive(CustomResource)]
    #[kube(group = "kubevirt.io", version = "v1", kind = "VirtualMachineInstanceReplicaSet", namespaced, schema = "disabled")]
    #[kube(status = "VirtualMachineInstanceReplicaSetStatus", shortname = "vmirs", shortname = "vmirss")]
    #[kube(doc = "A number of alike instances.")]
    VirtualMachineInstanceReplicaSetSpec {
        replicas: i32,
        paused: bool,
        selector: LabelSelector,
        template: InstanceTemplate,
    }
}

open_struct! {
    VirtualMachineInstanceReplicaSetStatus {
        replicas: i32,
        ready_replicas: i32,
        label_selector: String,
        conditions: Vec<Condition>,
    }
}

open_struct! {
    #[derive(CustomResource)]
    #[kube(group = "kubevirt.io", version = "v1", kind = "VirtualMachineInstancePreset", namespaced, schema = "disabled")]
    #[kube(shortname = "vmipreset", shortname = "vmipresets")]
    #[kube(doc = "Defaults for the instances that it selects.")]
    VirtualMachineInstancePresetSpec {
        selector: LabelSelector,
        domain: Domain,
    }
}

open_struct! {
    Condition {
        r#type: String,
        status: String,
        reason: String,
        message: String,
        last_transition_time: Time,
    }
}

impl InstanceTemplate {
    pub(super) fn metadata(&self) -> Result<ObjectMeta, String> {
        let parsed = self.metadata.as_ref().map(ObjectMeta::deserialize).transpose();
        parsed.map(Option::unwrap_or_default).map_err(|error| format!("its template's metadata is malformed: {error}"))
    }
}

impl VirtualMachineInstance {
    /// Empty until a controller has seen it.
    pub fn phase(&self) -> &str {
        self.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
    }

    /// Whether it has succeeded or failed, and so will never run again.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    pub(super) fn has_run(&self) -> bool {
        let mut history = self.status.iter().flat_map(|status| status.phase_transition_timestamps.iter().flatten());
        self.phase() == "Running" || history.any(|entry| entry.phase.as_deref() == Some("Running"))
    }

    /// Its condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.is(type_))
    }

    /// Whether it is ready, and has not finished.
    pub fn is_ready(&self) -> bool {
        !self.is_finished() && self.condition("Ready").is_some_and(Condition::is_true)
    }
}

impl VirtualMachineInstanceStatus {
    /// Notes when the phase began, unless that is noted already.
    pub(super) fn enter(&mut self, phase: &str) {
        let history = self.phase_transition_timestamps.get_or_insert_default();
        if history.iter().all(|entry| entry.phase.as_deref() != Some(phase)) {
            history.push(PhaseTransition {
                phase: Some(phase.into()),
                phase_transition_timestamp: Some(now()),
                rest: Map::new(),
            });
        }
        self.phase = Some(phase.into());
    }
}

impl Condition {
    pub(super) fn new(type_: &str, is_true: bool, reason: &str, message: &str) -> Self {
        let status = if is_true { "True" } else { "False" };
        let [r#type, status, reason, message] =
            [type_, status, reason, message].map(|text| (!text.is_empty()).then(|| text.into()));
        Self { r#type, status, reason, message, ..Self::default() }
    }

    /// Whether its status is `True`.
    pub fn is_true(&self) -> bool {
        self.status.as_deref() == Some("True")
    }

    pub(super) fn is(&self, type_: &str) -> bool {
        self.r#type.as_deref() == Some(type_)
    }

    /// Replaces or removes the one of a type. Its time stays unless its status changes.
    pub(super) fn set(all: &mut Option<Vec<Self>>, type_: &str, new: Option<Self>) {
        let list = all.get_or_insert_default();
        match (list.iter().position(|condition| condition.is(type_)), new) {
            (Some(place), Some(new)) => {
                let old = std::mem::take(&mut list[place]);
                let since = if old.status == new.status { old.last_transition_time } else { Some(now()) };
                list[place] = Self { last_transition_time: since, rest: old.rest, ..new };
            }
            (None, Some(new)) => list.push(Self { last_transition_time: Some(now()), ..new }),
            (Some(place), None) => _ = list.remove(place),
            (None, None) => {}
        }
        all.take_if(|list| list.is_empty());
    }
}

fn now() -> Time {
    Time(clock::now())
}
