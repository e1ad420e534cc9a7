//! What each controller declares of itself.

use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_lookout::Manager;

use crate::cluster::{
    csr, garbage_collector, legacy_token, namespace, nodes, pull_secrets, resource_quota, role_aggregation,
    service_account, volumes,
};
use crate::config::Settings;
use crate::kubevirt::{preset, replica_set, vm, vmi};
use crate::multicluster::{federation, health, syncer};
use crate::network::{dns, endpoints, ingress_ip, route, service_lb, vip};
use crate::workloads::{
    cronjob, daemonset, deployment, disruption, hpa, job, pod_gc, replicaset, replication_controller, scheduler,
    statefulset,
};
use crate::{Config, SelectionError, Setting};

/// Every controller.
pub const CONTROLLERS: &[Registration] = &[
    replicaset::REGISTRATION,
    deployment::REGISTRATION,
    statefulset::REGISTRATION,
    daemonset::REGISTRATION,
    replication_controller::REGISTRATION,
    job::REGISTRATION,
    cronjob::REGISTRATION,
    hpa::REGISTRATION,
    disruption::REGISTRATION,
    pod_gc::REGISTRATION,
    scheduler::REGISTRATION,
    garbage_collector::REGISTRATION,
    namespace::REGISTRATION,
    service_account::REGISTRATION,
    legacy_token::REGISTRATION,
    role_aggregation::REGISTRATION,
    nodes::lifecycle::REGISTRATION,
    nodes::eviction::REGISTRATION,
    resource_quota::REGISTRATION,
    volumes::REGISTRATION,
    volumes::protection::REGISTRATION,
    volumes::ephemeral::REGISTRATION,
    csr::REGISTRATION,
    pull_secrets::REGISTRATION,
    endpoints::subsets::REGISTRATION,
    endpoints::slices::REGISTRATION,
    endpoints::mirroring::REGISTRATION,
    dns::REGISTRATION,
    service_lb::REGISTRATION,
    ingress_ip::REGISTRATION,
    route::REGISTRATION,
    vip::REGISTRATION,
    health::REGISTRATION,
    federation::namespaces::REGISTRATION,
    federation::ingresses::REGISTRATION,
    syncer::REGISTRATION,
    vm::REGISTRATION,
    vmi::REGISTRATION,
    replica_set::REGISTRATION,
    preset::REGISTRATION,
];

/// A controller that can be selected by name.
#[derive(Debug)]
pub struct Registration {
    /// As in `--controllers`, and in the config.
    pub name: &'static str,
    /// The family that it belongs to.
    pub group: &'static str,
    /// Whether `*` includes it.
    pub on_by_default: bool,
    /// What it does, in a line.
    pub summary: &'static str,
    /// Its names in kube-controller-manager, if that has it.
    pub upstream: &'static [&'static str],
    /// Whether it would be wrong if it saw only some namespaces.
    pub needs_every_namespace: bool,
    /// All the rights that it needs with its default settings, throughout the cluster.
    pub permissions: &'static [Permission],
    pub(crate) more_rules: fn(&Config) -> Vec<PolicyRule>,
    pub(crate) settings: &'static [&'static [Setting]],
    pub(crate) definitions: fn() -> Vec<CustomResourceDefinition>,
    pub(crate) add_to: fn(&Manager, Settings<'_>) -> anyhow::Result<()>,
}

/// One rule of RBAC.
#[derive(Debug)]
#[non_exhaustive]
pub struct Permission {
    /// The API group, which is empty for the core one.
    pub group: &'static str,
    /// Such as `pods` or `pods/status`.
    pub resource: &'static str,
    /// Such as `list`.
    pub verbs: &'static [&'static str],
    /// The only objects that it is for, unless this is empty.
    pub names: &'static [&'static str],
}

impl Permission {
    pub(crate) const fn only(self, names: &'static [&'static str]) -> Self {
        Self { names, ..self }
    }
}

pub(crate) const fn may(verbs: &'static [&'static str], group: &'static str, resource: &'static str) -> Permission {
    Permission { group, resource, verbs, names: &[] }
}

pub(crate) fn rule(verbs: &[&str], group: &str, resource: &str) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![resource.into()]),
        verbs: verbs.iter().map(ToString::to_string).collect(),
        ..PolicyRule::default()
    }
}

pub(crate) const MAY_RECORD_EVENTS: Permission = may(&["create", "patch"], "events.k8s.io", "events");

impl Registration {
    /// What holds for a controller unless it says otherwise.
    pub(crate) const fn of(add_to: fn(&Manager, Settings<'_>) -> anyhow::Result<()>) -> Self {
        Self {
            name: "",
            group: "",
            on_by_default: false,
            summary: "",
            upstream: &[],
            needs_every_namespace: false,
            permissions: &[],
            more_rules: |_| Vec::new(),
            settings: &[],
            definitions: Vec::new,
            add_to,
        }
    }

    /// Finds one of [`CONTROLLERS`].
    pub fn named(name: &str) -> Result<&'static Self, SelectionError> {
        CONTROLLERS.iter().find(|controller| controller.name == name).ok_or_else(|| {
            let names: Vec<_> = CONTROLLERS.iter().map(|controller| controller.name).collect();
            SelectionError(format!("there is no controller {name:?}; there are {}", names.join(", ")))
        })
    }

    /// What its part of the [config](crate::Config) may have.
    pub fn settings(&self) -> impl Iterator<Item = &'static Setting> + use<> {
        self.settings.iter().copied().flatten()
    }

    /// Its [`permissions`](Self::permissions), and any more that its settings call for. Each rule has one resource.
    pub fn rules(&self, config: &Config) -> Vec<PolicyRule> {
        let usual = self.permissions.iter().map(|it| PolicyRule {
            resource_names: (!it.names.is_empty()).then(|| it.names.iter().map(ToString::to_string).collect()),
            ..rule(it.verbs, it.group, it.resource)
        });
        usual.chain((self.more_rules)(config)).collect()
    }

    /// The custom resources that must be installed for it.
    pub fn definitions(&self) -> Vec<CustomResourceDefinition> {
        (self.definitions)()
    }
}
