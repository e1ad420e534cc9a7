//! Services, and the endpoints of those that the shared cluster cannot work out for itself.

use k8s_openapi::api::core::v1::{Endpoints, Service, ServiceSpec};
use kube::ResourceExt;

use crate::ProviderError;
use crate::syncer::{Pair, SyncPlugin, Tenant};

pub(super) struct Services;
pub(super) struct ManualEndpoints;

impl SyncPlugin for Services {
    type Object = Service;
    const ID: &'static str = "service";

    async fn downward(&self, pair: &Pair<Service>) -> Result<(), ProviderError> {
        if let Some(original) = pair.tenant_object().await?
            && original.spec.as_ref().is_some_and(|spec| spec.external_ips.as_ref().is_some_and(|it| !it.is_empty()))
        {
            pair.warn(
                &original,
                "NotSupported",
                "externalIPs is left out, as it could take the traffic of others".into(),
            );
        }
        let shape = |copy: &mut Service, original: &Service| {
            let wanted = original.spec.clone().unwrap_or_default();
            copy.annotations_mut()
                .extend(wanted.cluster_ip.clone().map(|address| ("tenancy.x-k8s.io/clusterIP".into(), address)));
            copy.spec = Some(shared_spec(wanted, copy.spec.take().unwrap_or_default(), pair.tenant()));
        };
        pair.copy_down(shape).await
    }

    async fn upward(&self, pair: &Pair<Service>) -> Result<(), ProviderError> {
        let Some((original, copy)) = pair.both().await? else { return Ok(()) };
        let address = copy.spec.as_ref().and_then(|spec| spec.cluster_ip.clone());
        pair.copy_metadata_up(address.map(|address| ("transparency.tenancy.x-k8s.io/clusterIP".into(), address)))
            .await?;
        let type_of = |service: &Service| service.spec.as_ref().and_then(|spec| spec.type_.clone());
        if original.status != copy.status && type_of(&original) == type_of(&copy) {
            pair.in_tenant().update(&original, |it| it.status = copy.status.clone()).status().await?;
        }
        Ok(())
    }
}

/// Addresses and node ports are the shared cluster's to give.
fn shared_spec(mut wanted: ServiceSpec, stored: ServiceSpec, tenant: &Tenant) -> ServiceSpec {
    if wanted.cluster_ip.as_deref() != Some("None") {
        (wanted.cluster_ip, wanted.cluster_ips) = (stored.cluster_ip, stored.cluster_ips);
    }
    for port in wanted.ports.iter_mut().flatten() {
        let same = stored.ports.iter().flatten().find(|it| (it.port, &it.protocol) == (port.port, &port.protocol));
        port.node_port = port.node_port.and(same.and_then(|it| it.node_port));
    }
    wanted.health_check_node_port = wanted.health_check_node_port.and(stored.health_check_node_port);
    if wanted.external_ips.take().is_some() && wanted.type_.as_deref() == Some("ClusterIP") {
        wanted.external_traffic_policy = None;
    }
    if wanted.type_.as_deref() == Some("LoadBalancer") {
        wanted.external_ips = stored.external_ips;
    }
    // Such a label is not on the pods' copies, so the tenant's own endpoints go down instead.
    wanted.selector.take_if(|selector| selector.keys().any(|key| tenant.is_opaque(key)));
    wanted
}

impl SyncPlugin for ManualEndpoints {
    type Object = Endpoints;
    const ID: &'static str = "endpoints";

    async fn downward(&self, pair: &Pair<Endpoints>) -> Result<(), ProviderError> {
        let service = pair.copy_of::<Service>(pair.key().namespace(), pair.key().name()).await?;
        let is_manual = service.is_some_and(|it| it.spec.as_ref().is_some_and(|spec| spec.selector.is_none()));
        if pair.tenant_object().await?.is_none() || !is_manual {
            return Ok(());
        }
        // It dates from when the Service had a selector.
        if let Some(stale) = pair.shared_object().await?.filter(|it| !pair.tenant().has_marked(it.annotations())) {
            pair.in_shared().delete(&stale).await?;
        }
        let shape = |copy: &mut Endpoints, original: &Endpoints| {
            copy.subsets = original.subsets.clone();
            // The references are to objects of the tenant.
            let lists =
                copy.subsets.iter_mut().flatten().flat_map(|it| [&mut it.addresses, &mut it.not_ready_addresses]);
            lists.flatten().flatten().for_each(|address| address.target_ref = None);
        };
        pair.copy_down(shape).await
    }
}
