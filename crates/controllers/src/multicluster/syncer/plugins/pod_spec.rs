//! What a tenant's pod becomes in the shared cluster, so that it sees the tenant's world and has no rights in the shared one.

use k8s_openapi::api::core::v1::{
    Container, EnvVar, HostAlias, Pod, PodAffinityTerm, PodDNSConfigOption, PodSpec, Volume,
};
use kube::ResourceExt;

use super::plain::config_map_name;
use crate::syncer::Tenant;
use crate::syncer::tenant::{CLUSTER, shortened};

/// Of the copies of the tenant's API and DNS Services.
pub(super) struct Addresses {
    pub(super) api: Option<String>,
    pub(super) dns: Option<String>,
}

pub(super) fn refused_field(spec: &PodSpec) -> Option<&'static str> {
    let fields = [
        ("nodeName", spec.node_name.as_ref().is_some_and(|it| !it.is_empty())),
        ("resourceClaims", spec.resource_claims.is_some()),
    ];
    fields.into_iter().find_map(|(field, is_given)| is_given.then_some(field))
}

/// The token that admission adds to every pod is left out too, but that is no news.
pub(super) fn asks_for_token(spec: &PodSpec) -> bool {
    let has_token = |volume: &Volume| {
        volume.projected.iter().flat_map(|it| it.sources.iter().flatten()).any(|it| it.service_account_token.is_some())
    };
    spec.volumes.iter().flatten().any(|volume| !volume.name.starts_with("kube-api-access-") && has_token(volume))
}

pub(super) fn shared(original: &Pod, tenant: &Tenant, addresses: &Addresses) -> PodSpec {
    let (mut spec, namespace) = (original.spec.clone().unwrap_or_default(), original.namespace().unwrap_or_default());
    spec.automount_service_account_token = Some(false);
    // The shared cluster's admission sets these. A class of its own would let a tenant preempt the others.
    (spec.priority_class_name, spec.priority, spec.preemption_policy, spec.overhead) = Default::default();
    (spec.subdomain, spec.ephemeral_containers) = Default::default();
    for volume in spec.volumes.iter_mut().flatten() {
        rewrite_volume(volume);
        confine_claim_template(volume, tenant);
    }
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        rewrite_environment(container, &namespace, &original.uid().unwrap_or_default());
    }
    if let Some(address) = &addresses.api {
        let hostnames = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(String::from);
        spec.host_aliases
            .get_or_insert_default()
            .push(HostAlias { ip: address.clone(), hostnames: Some(hostnames.into()) });
    }
    rewrite_dns(&mut spec, &namespace, tenant, addresses.dns.as_deref());

    let affinity = spec.affinity.get_or_insert_default();
    let together = affinity.pod_affinity.iter_mut().map(|it| {
        (
            &mut it.required_during_scheduling_ignored_during_execution,
            &mut it.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let apart = affinity.pod_anti_affinity.iter_mut().map(|it| {
        (
            &mut it.required_during_scheduling_ignored_during_execution,
            &mut it.preferred_during_scheduling_ignored_during_execution,
        )
    });
    for (required, preferred) in together.chain(apart) {
        let terms =
            required.iter_mut().flatten().chain(preferred.iter_mut().flatten().map(|it| &mut it.pod_affinity_term));
        terms.for_each(|term| confine(term, tenant));
    }
    spec.affinity.take_if(|affinity| *affinity == Default::default());
    spec
}

/// What may change in a pod that exists.
pub(super) fn update(copy: &mut PodSpec, original: &PodSpec) {
    let wanted = || original.containers.iter().chain(original.init_containers.iter().flatten());
    for container in copy.containers.iter_mut().chain(copy.init_containers.iter_mut().flatten()) {
        wanted().find(|it| it.name == container.name).inspect(|it| container.image = it.image.clone());
    }
    copy.active_deadline_seconds = original.active_deadline_seconds.or(copy.active_deadline_seconds);
    copy.scheduling_gates
        .iter_mut()
        .for_each(|gates| gates.retain(|gate| original.scheduling_gates.iter().flatten().any(|it| it == gate)));
    copy.scheduling_gates.take_if(|gates| gates.is_empty());
}

/// The kubelet would ask the shared cluster for a token or a certificate.
fn rewrite_volume(volume: &mut Volume) {
    volume.config_map.iter_mut().for_each(|map| map.name = config_map_name(&map.name));
    for sources in volume.projected.iter_mut().filter_map(|it| it.sources.as_mut()) {
        sources.retain(|it| it.config_map.is_some() || it.secret.is_some() || it.downward_api.is_some());
        sources
            .iter_mut()
            .filter_map(|it| it.config_map.as_mut())
            .for_each(|map| map.name = config_map_name(&map.name));
    }
}

/// The claim of an ephemeral volume is held to the same rules as the copy of any other claim.
fn confine_claim_template(volume: &mut Volume, tenant: &Tenant) {
    let Some(template) = volume.ephemeral.as_mut().and_then(|it| it.volume_claim_template.as_mut()) else { return };
    template.spec.data_source_ref.iter_mut().for_each(|source| source.namespace = None);
    for texts in template.metadata.iter_mut().flat_map(|it| [&mut it.labels, &mut it.annotations]).flatten() {
        texts.retain(|key, _| !tenant.is_opaque(key));
    }
}

/// The kubelet adds the variables of the namespace's Services itself, with the addresses of their copies.
fn rewrite_environment(container: &mut Container, namespace: &str, uid: &str) {
    let variables = container.env.get_or_insert_default();
    for variable in variables.iter_mut() {
        let Some(source) = &mut variable.value_from else { continue };
        source.config_map_key_ref.iter_mut().for_each(|map| map.name = config_map_name(&map.name));
        let literal = match source.field_ref.as_ref().map(|field| &*field.field_path) {
            Some("metadata.namespace") => namespace,
            Some("metadata.uid") => uid,
            _ => continue,
        };
        (variable.value, variable.value_from) = (Some(literal.into()), None);
    }
    for (name, value) in [("KUBERNETES_SERVICE_HOST", "kubernetes"), ("KUBERNETES_SERVICE_PORT", "443")] {
        if variables.iter().all(|it| it.name != name) {
            variables.insert(0, EnvVar { name: name.into(), value: Some(value.into()), value_from: None });
        }
    }
    container
        .env_from
        .iter_mut()
        .flatten()
        .filter_map(|it| it.config_map_ref.as_mut())
        .for_each(|map| map.name = config_map_name(&map.name));
}

fn rewrite_dns(spec: &mut PodSpec, namespace: &str, tenant: &Tenant, server: Option<&str>) {
    match spec.dns_policy.as_deref() {
        Some("ClusterFirstWithHostNet") => {}
        Some("ClusterFirst") | None if spec.host_network != Some(true) => {}
        _ => return,
    }
    spec.dns_policy = Some(if server.is_some() { "None" } else { "Default" }.into());
    let Some(server) = server else { return };
    let domain = Some(&*tenant.spec.cluster_domain).filter(|it| !it.is_empty()).unwrap_or("cluster.local");
    let config = spec.dns_config.get_or_insert_default();
    let servers = config.nameservers.get_or_insert_default();
    servers.insert(0, server.into());
    servers.truncate(3);
    config
        .searches
        .get_or_insert_default()
        .splice(..0, [format!("{namespace}.svc.{domain}"), format!("svc.{domain}"), domain.into()]);
    let options = config.options.get_or_insert_default();
    if options.iter().all(|it| it.name.as_deref() != Some("ndots")) {
        options.push(PodDNSConfigOption { name: Some("ndots".into()), value: Some("5".into()) });
    }
}

/// Otherwise a tenant could keep the pods of others off a node.
fn confine(term: &mut PodAffinityTerm, tenant: &Tenant) {
    for selector in term.label_selector.iter_mut() {
        selector.match_labels.get_or_insert_default().insert(CLUSTER.into(), shortened(tenant.key().into()));
    }
    term.namespaces.iter_mut().flatten().for_each(|namespace| *namespace = tenant.shared_namespace(namespace));
}
