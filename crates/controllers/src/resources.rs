//! What a pod takes of a node, or of a quota.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::quantity;

/// Far more than any node has, and small enough that sums cannot overflow.
const LARGEST: u128 = 1 << 80;

type List = BTreeMap<String, Quantity>;

/// Amounts in thousandths, by resource name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Resources(BTreeMap<String, u128>);

impl Resources {
    pub(crate) fn read(list: Option<&List>) -> Self {
        let amount = |quantity| quantity::millis(quantity).unwrap_or(LARGEST).min(LARGEST);
        Self(list.into_iter().flatten().map(|(name, quantity)| (name.clone(), amount(quantity))).collect())
    }

    /// With its overhead.
    pub(crate) fn requested_by(spec: &PodSpec, status: Option<&PodStatus>) -> Self {
        let mut requests = Self::at_peak(spec, status, |all| all.requests.as_ref());
        requests.add(&Self::read(spec.overhead.as_ref()));
        requests.set("pods", 1000);
        requests
    }

    /// The most that a pod has at any time: init containers run one by one, beside the sidecars before them.
    pub(crate) fn at_peak(
        spec: &PodSpec,
        status: Option<&PodStatus>,
        side: fn(&ResourceRequirements) -> Option<&List>,
    ) -> Self {
        let read = |all: &Option<ResourceRequirements>| Self::read(all.as_ref().and_then(side));
        let mut conditions = status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_infeasible =
            conditions.any(|it| it.type_ == "PodResizePending" && it.reason.as_deref() == Some("Infeasible"));
        // During a resize, a container takes the larger of what it has and what it may yet get.
        let of = |container: &Container| {
            let mut statuses =
                status.iter().flat_map(|it| [&it.container_statuses, &it.init_container_statuses]).flatten().flatten();
            let reported = statuses.find(|it| it.name == container.name && it.resources.is_some());
            let mut held = reported.map_or_else(Self::default, |it| read(&it.resources));
            if reported.is_none() || !is_infeasible {
                held.combine(&read(&container.resources), u128::max);
            }
            held
        };
        let (mut lasting, mut peak) = (Self::default(), Self::default());
        for container in spec.init_containers.iter().flatten() {
            let mut while_it_runs = of(container);
            while_it_runs.add(&lasting);
            peak.combine(&while_it_runs, u128::max);
            if container.restart_policy.as_deref() == Some("Always") {
                lasting = while_it_runs;
            }
        }
        spec.containers.iter().for_each(|container| lasting.add(&of(container)));
        peak.combine(&lasting, u128::max);
        peak.0.extend(read(&spec.resources).0);
        peak
    }

    pub(crate) fn set(&mut self, name: &str, amount: u128) {
        self.0.insert(name.into(), amount);
    }

    pub(crate) fn get(&self, name: &str) -> u128 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, u128)> {
        self.0.iter().map(|(name, &amount)| (&**name, amount))
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.combine(other, u128::saturating_add);
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.combine(other, u128::saturating_sub);
    }

    fn combine(&mut self, other: &Self, combine: fn(u128, u128) -> u128) {
        for (name, amount) in other.iter() {
            self.0.insert(name.into(), combine(self.get(name), amount));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_its_peak_plus_overhead() {
        let container = |cpu: &str, memory: &str, policy: Option<&str>| json!({"name": "c", "restartPolicy": policy, "resources": {"requests": {"cpu": cpu, "memory": memory}}});
        let spec = json!({
            "initContainers": [container("1", "1", Some("Always")), container("4", "1", None)],
            "containers": [container("1", "2", None), container("1", "3", None)],
            "overhead": {"cpu": "100m"},
        });
        let needs = Resources::requested_by(&serde_json::from_value(spec).unwrap(), None);
        assert_eq!(needs.iter().collect::<Vec<_>>(), [("cpu", 5100), ("memory", 6000), ("pods", 1000)]);
    }
}
