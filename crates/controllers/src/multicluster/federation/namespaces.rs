use k8s_openapi::api::core::v1::Namespace;
use kube_lookout::Manager;

use super::{Federated, SETTINGS};
use crate::config::Settings;
use crate::multicluster::{MAY_READ_KUBECONFIGS, MAY_READ_PROFILES, profile_definition};
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "federated-namespace",
    group: "multicluster",
    summary: "Copies the Namespaces that opt in to the member clusters",
    needs_every_namespace: true,
    permissions: &[
        MAY_READ_PROFILES,
        MAY_READ_KUBECONFIGS,
        may(&["get", "list", "watch", "patch"], "", "namespaces"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[SETTINGS],
    definitions: profile_definition,
    ..Registration::of(add_to)
};

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    super::add::<Namespace>(REGISTRATION.name, manager, settings)
}

impl Federated for Namespace {
    /// The server takes a spec only at the creation.
    fn shape(copy: &mut Self, wanted: &Self) {
        copy.metadata.labels = wanted.metadata.labels.clone();
        copy.metadata.annotations = wanted.metadata.annotations.clone();
        copy.spec = copy.spec.take().or_else(|| wanted.spec.clone());
    }
}
