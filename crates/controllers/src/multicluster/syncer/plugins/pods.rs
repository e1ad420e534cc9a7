//! Pods go down. Their node and status come up, and a deletion crosses either way.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, PodCondition, PodSpec, Service};
use kube::ResourceExt;
use kube_lookout::context::Error;
use serde_json::json;

use super::pod_spec::{self, Addresses};
use super::{nodes, priority};
use crate::ProviderError;
use crate::deletion::awaits_only_finalizers;
use crate::number::seconds;
use crate::syncer::pair::is_copy_of;
use crate::syncer::tenant::{CLUSTER, shortened};
use crate::syncer::{Pair, SyncPlugin};

/// On a tenant's pod, from its binding on. It tells a pod whose copy has gone from one that chose its own node.
const PLACED: &str = "tenancy.x-k8s.io/placed";

pub(super) struct Pods {
    pub(super) keeps_public_priority: bool,
}

impl SyncPlugin for Pods {
    type Object = Pod;
    const ID: &'static str = "pod";

    async fn patrol(&self, pair: &Pair<Pod>) -> Result<(), ProviderError> {
        pair.remove_orphan().await?;
        let Some(original) = pair.tenant_object().await?.filter(|pod| node_of(pod).is_some()) else { return Ok(()) };
        let grace = |pod: &Pod| pod.metadata.deletion_grace_period_seconds;
        match pair.both().await? {
            // The shorter grace period is the one that holds.
            Some((_, copy)) => match (grace(&original), grace(&copy)) {
                (Some(asked), given) if given.is_none_or(|given| asked < given) => {
                    pair.in_shared().delete(&copy).grace_period(seconds(asked)).await?;
                }
                (None, Some(given)) => pair.in_tenant().delete(&original).grace_period(seconds(given.max(1))).await?,
                _ => {}
            },
            None if !awaits_only_finalizers(&original.metadata)
                && (was_placed(&original) || grace(&original).is_some()) =>
            {
                let place = (&pair.tenant().shared_namespace(pair.key().namespace()), pair.key().name());
                if !pair.in_shared().live().get::<Pod>(place).await?.is_some_and(|copy| is_copy_of(&*copy, &*original))
                {
                    pair.in_tenant().delete(&original).grace_period(Duration::ZERO).await?;
                }
            }
            None => {}
        }
        Ok(())
    }

    async fn downward(&self, pair: &Pair<Pod>) -> Result<(), ProviderError> {
        let Some(original) = pair.tenant_object().await? else { return Ok(()) };
        if let Some((_, copy)) = pair.both().await? {
            pair.copy_down(|copy, original| pod_spec::update(copy.spec.get_or_insert_default(), spec_of(original)))
                .await?;
            let gates = gate_conditions(&original, &original);
            if gates != gate_conditions(&copy, &original) {
                pair.in_shared().update(&copy, |it| set_gates(it, &gates, &original)).status().await?;
            }
            return Ok(());
        }
        if was_placed(&original) {
            return Ok(());
        }
        if let Some(field) = pod_spec::refused_field(spec_of(&original)) {
            pair.warn(&original, "NotSupported", format!("a tenant's pod may not have spec.{field}"));
            return Ok(());
        }
        let (Some(api), Some(dns)) =
            (address_of("default", "kubernetes", pair).await?, address_of("kube-system", "kube-dns", pair).await?)
        else {
            return Ok(());
        };
        if pod_spec::asks_for_token(spec_of(&original)) {
            pair.warn(&original, "NotSupported", "a projected serviceAccountToken is left out".into());
        }
        let mut class = spec_of(&original).priority_class_name.clone();
        if let Some(name) = &class
            && !(self.keeps_public_priority && priority::is_offered(name, pair.in_shared()).await?)
        {
            let note = "priorityClassName is left out, as the shared cluster does not offer that class to tenants";
            pair.warn(&original, "NotSupported", note.into());
            class = None;
        }
        let shape = |copy: &mut Pod, original: &Pod| {
            copy.labels_mut().insert(CLUSTER.into(), shortened(pair.tenant().key().into()));
            copy.spec.get_or_insert_with(|| PodSpec {
                priority_class_name: class.clone(),
                ..pod_spec::shared(original, pair.tenant(), &Addresses { api: api.clone(), dns: dns.clone() })
            });
        };
        pair.copy_down(shape).await
    }

    async fn upward(&self, pair: &Pair<Pod>) -> Result<(), ProviderError> {
        let Some((original, copy)) = pair.both().await? else { return Ok(()) };
        if let Some(node) =
            node_of(&copy).filter(|_| node_of(&original).is_none() && original.metadata.deletion_timestamp.is_none())
        {
            nodes::ensure(node, pair.in_tenant(), pair.in_shared()).await?;
            let metadata =
                json!({"name": original.name_any(), "uid": original.uid(), "annotations": {PLACED: original.uid()}});
            let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": node}});
            pair.in_tenant().create_subresource(&original, "binding", binding).await?;
        } else if let Some(node) = node_of(&original).filter(|node| node_of(&copy) == Some(node)) {
            nodes::ensure(node, pair.in_tenant(), pair.in_shared()).await?;
        }
        pair.copy_metadata_up(None).await?;
        let mirror = |it: &mut Pod| {
            let (gates, class) =
                (gate_conditions(it, &original), it.status.as_ref().and_then(|status| status.qos_class.clone()));
            it.status = copy.status.clone();
            // The shared cluster may add resources, but a pod's class cannot change.
            it.status.get_or_insert_default().qos_class = class;
            set_gates(it, &gates, &original);
        };
        pair.in_tenant().update(&original, mirror).status().await?;
        Ok(())
    }
}

/// The address of the copy of a Service, if the tenant has one. `None` while that is on its way, as a pod cannot be told later.
async fn address_of(namespace: &str, name: &str, pair: &Pair<Pod>) -> Result<Option<Option<String>>, Error> {
    if pair.in_tenant().get::<Service>((namespace, name)).await?.is_none() {
        return Ok(Some(None));
    }
    let copy = pair.copy_of::<Service>(namespace, name).await?;
    Ok(copy
        .map(|it| it.spec.as_ref()?.cluster_ip.clone().filter(|address| address.parse::<std::net::IpAddr>().is_ok())))
}

fn spec_of(pod: &Pod) -> &PodSpec {
    static NONE: std::sync::LazyLock<PodSpec> = std::sync::LazyLock::new(PodSpec::default);
    pod.spec.as_ref().unwrap_or(&NONE)
}

fn node_of(pod: &Pod) -> Option<&str> {
    spec_of(pod).node_name.as_deref().filter(|name| !name.is_empty())
}

/// A pod that is made from the manifest of another brings that one's annotation.
fn was_placed(pod: &Pod) -> bool {
    pod.annotations().get(PLACED) == pod.metadata.uid.as_ref()
}

/// The conditions of readiness gates are the tenant's to write, unless they are the kubelet's own.
fn is_gate(condition: &PodCondition, original: &Pod) -> bool {
    condition.type_.contains('/')
        && spec_of(original).readiness_gates.iter().flatten().any(|it| it.condition_type == condition.type_)
}

fn gate_conditions(pod: &Pod, original: &Pod) -> Vec<PodCondition> {
    let all = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    all.filter(|condition| is_gate(condition, original)).cloned().collect()
}

fn set_gates(pod: &mut Pod, gates: &[PodCondition], original: &Pod) {
    let conditions = &mut pod.status.get_or_insert_default().conditions;
    let others = conditions.take().into_iter().flatten().filter(|condition| !is_gate(condition, original));
    *conditions = Some(Vec::from_iter(others.chain(gates.iter().cloned()))).filter(|all| !all.is_empty());
}
