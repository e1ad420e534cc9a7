//! Kinds that only go down.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret, ServiceAccount};
use kube::ResourceExt;
use kube_lookout::Query;

use crate::ProviderError;
use crate::syncer::{Pair, SyncPlugin, Tenant, VirtualCluster};

pub(super) struct Namespaces;
pub(super) struct ConfigMaps;
pub(super) struct Secrets;
pub(super) struct ServiceAccounts;

/// The shared cluster publishes its own authority under that name.
pub(super) fn config_map_name(name: &str) -> String {
    if name == "kube-root-ca.crt" { format!("tenant-{name}") } else { name.into() }
}

impl SyncPlugin for Namespaces {
    type Object = Namespace;
    const ID: &'static str = "namespace";

    async fn downward(&self, pair: &Pair<Namespace>) -> Result<(), ProviderError> {
        if let (Some(original), None) = (pair.tenant_object().await?, pair.shared_object().await?) {
            let (own, name) = (pair.tenant(), pair.tenant().shared_namespace(pair.key().name()));
            let all = pair.in_shared().list::<VirtualCluster>(&Query::all()).await?;
            let mut tenants = all.iter().filter_map(|it| Some(Tenant::of(&*it.decode().ok()?)));
            if tenants.any(|other| other.key().len() > own.key().len() && other.covers(&name)) {
                pair.warn(&original, "NameTaken", "its name in the shared cluster is kept for another tenant".into());
                return Ok(());
            }
        }
        pair.copy_down(|_, _| {}).await
    }
}

impl SyncPlugin for ConfigMaps {
    type Object = ConfigMap;
    const ID: &'static str = "configmap";

    fn shared_name(&self, name: &str) -> String {
        config_map_name(name)
    }

    async fn downward(&self, pair: &Pair<ConfigMap>) -> Result<(), ProviderError> {
        pair.copy_down(|copy, original| *copy = ConfigMap { metadata: copy.metadata.clone(), ..original.clone() }).await
    }
}

impl SyncPlugin for Secrets {
    type Object = Secret;
    const ID: &'static str = "secret";

    /// The shared cluster would fill a token Secret with a token of its own.
    async fn downward(&self, pair: &Pair<Secret>) -> Result<(), ProviderError> {
        let shape = |copy: &mut Secret, original: &Secret| {
            *copy = Secret { metadata: copy.metadata.clone(), ..original.clone() };
            if original.type_.as_deref() == Some("kubernetes.io/service-account-token") {
                copy.type_ = Some("Opaque".into());
                copy.labels_mut().insert("tenancy.x-k8s.io/secret.UID".into(), original.uid().unwrap_or_default());
                copy.annotations_mut().insert("tenancy.x-k8s.io/secret.name".into(), original.name_any());
            }
        };
        pair.copy_down(shape).await
    }
}

impl SyncPlugin for ServiceAccounts {
    type Object = ServiceAccount;
    const ID: &'static str = "serviceaccount";

    /// A copy is only a name for pods to run under. The shared cluster makes its own `default`, which serves as well.
    async fn downward(&self, pair: &Pair<ServiceAccount>) -> Result<(), ProviderError> {
        if pair.key().name() == "default" && pair.tenant_object().await?.and(pair.shared_object().await?).is_some() {
            return Ok(());
        }
        pair.copy_down(|copy, _| copy.automount_service_account_token = Some(false)).await
    }
}
