//! What each object costs, under the names that quotas use.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube_lookout::ResourceType;

use crate::cluster::volumes::class_of_claim;
use crate::number::{seconds, time_left};
use crate::quantity;
use crate::resources::Resources;

pub(super) const ONE: u128 = 1000;
/// Stands for the number of objects of a resource that is only counted.
pub(super) const OBJECTS: &str = "objects";
const STANDARD: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const OF_A_CLASS: &str = ".storageclass.storage.k8s.io/";

/// Where the usage under one name comes from.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meter {
    Pods,
    Claims,
    Services,
    Objects { group: String, plural: String },
    None,
}

impl Meter {
    pub(super) fn of(name: &str) -> Self {
        let counted = name.strip_prefix("count/");
        let (requested, limited) = (name.strip_prefix("requests."), name.strip_prefix("limits."));
        match counted.unwrap_or(name) {
            "pods" => Self::Pods,
            "persistentvolumeclaims" | "requests.storage" => Self::Claims,
            "services" | "services.nodeports" | "services.loadbalancers" => Self::Services,
            _ if name.contains(OF_A_CLASS) => Self::Claims,
            resource
                if counted.is_some()
                    || ["configmaps", "secrets", "replicationcontrollers", "resourcequotas"].contains(&name) =>
            {
                let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
                Self::Objects { group: group.into(), plural: plural.into() }
            }
            _ if STANDARD.contains(&requested.or(limited).unwrap_or(name)) => Self::Pods,
            _ if requested.unwrap_or(name).starts_with("hugepages-") => Self::Pods,
            _ if requested.is_some_and(|name| name.contains('/') && !name.contains("kubernetes.io/")) => Self::Pods,
            _ => Self::None,
        }
    }

    pub(super) fn reads(&self, resource: &ResourceType) -> bool {
        let read = match self {
            Self::Pods => ("", "pods"),
            Self::Claims => ("", "persistentvolumeclaims"),
            Self::Services => ("", "services"),
            Self::Objects { group, plural } => (&**group, &**plural),
            Self::None => return false,
        };
        read == (&resource.api().group, &resource.api().plural)
    }
}

pub(super) fn of_pod(pod: &Pod, now: Timestamp) -> Resources {
    let mut usage = Resources::default();
    usage.set("count/pods", ONE);
    let has_ended =
        pod.status.as_ref().is_some_and(|status| matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")));
    if has_ended || pod.metadata.deletion_timestamp.is_some() && grace_left(pod, now).is_none() {
        return usage;
    }
    let Some(spec) = &pod.spec else { return usage };
    let (requests, overhead) =
        (Resources::requested_by(spec, pod.status.as_ref()), Resources::read(spec.overhead.as_ref()));
    let limits = Resources::at_peak(spec, pod.status.as_ref(), |all| all.limits.as_ref());
    for (name, amount) in requests.iter() {
        usage.set(&format!("requests.{name}"), amount);
        if !name.contains('/') {
            usage.set(name, amount);
        }
    }
    for (name, amount) in limits.iter().filter(|(_, amount)| *amount > 0) {
        usage.set(&format!("limits.{name}"), amount + overhead.get(name));
    }
    usage
}

/// A pod on a node that has been lost would otherwise be charged for ever.
pub(super) fn grace_left(pod: &Pod, now: Timestamp) -> Option<Duration> {
    time_left(seconds(pod.metadata.deletion_grace_period_seconds?), pod.metadata.deletion_timestamp.as_ref()?.0, now)
}

pub(super) fn of_claim(claim: &PersistentVolumeClaim) -> Resources {
    let requested = Resources::read(claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()));
    let allocated = Resources::read(claim.status.as_ref().and_then(|status| status.allocated_resources.as_ref()));
    let storage = requested.get("storage").max(allocated.get("storage")).next_multiple_of(ONE);
    let mut usage = Resources::default();
    usage.set("count/persistentvolumeclaims", ONE);
    let class = class_of_claim(claim).filter(|class| !class.is_empty()).map(|class| format!("{class}{OF_A_CLASS}"));
    for prefix in [String::new()].into_iter().chain(class) {
        usage.set(&format!("{prefix}persistentvolumeclaims"), ONE);
        usage.set(&format!("{prefix}requests.storage"), storage);
    }
    usage
}

pub(super) fn of_service(service: &Service) -> Resources {
    let mut usage = Resources::default();
    ["services", "count/services"].into_iter().for_each(|name| usage.set(name, ONE));
    let Some(spec) = &service.spec else { return usage };
    let is_balanced = spec.type_.as_deref() == Some("LoadBalancer");
    let allocates = spec.type_.as_deref() == Some("NodePort")
        || is_balanced && spec.allocate_load_balancer_node_ports != Some(false);
    let ports = spec.ports.iter().flatten().filter(|port| allocates || is_balanced && port.node_port.is_some());
    usage.set("services.nodeports", ports.count() as u128 * ONE);
    usage.set("services.loadbalancers", u128::from(is_balanced) * ONE);
    usage
}

/// Bytes are in binary units where those are shorter.
pub(super) fn written(name: &str, amount: u128) -> Quantity {
    let is_bytes = name.ends_with("memory") || name.ends_with("storage") || name.contains("hugepages-");
    let decimal = quantity::from_millis(amount);
    quantity::in_binary(amount).filter(|binary| is_bytes && binary.0.len() <= decimal.0.len()).unwrap_or(decimal)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_costs_the_larger_side_of_a_resize_until_its_grace_is_over() {
        let pod = json!({
            "metadata": {"deletionTimestamp": "1970-01-01T00:01:00Z", "deletionGracePeriodSeconds": 30},
            "spec": {"overhead": {"cpu": "1", "memory": "1"}, "containers": [{"name": "a", "resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "5"}}}]},
            "status": {"containerStatuses": [{"name": "a", "resources": {"requests": {"cpu": "3"}, "limits": {"cpu": "4"}}}]},
        });
        let pod = serde_json::from_value(pod).unwrap();
        let at = |second| {
            let usage = of_pod(&pod, Timestamp::from_second(second).unwrap());
            ["cpu", "limits.cpu", "limits.memory", "pods", "count/pods"].map(|name| usage.get(name) / ONE)
        };
        assert_eq!([at(89), at(90)], [[4, 6, 0, 1, 1], [0, 0, 0, 0, 1]]);
    }
}
