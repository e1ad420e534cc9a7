use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::quantity;

/// Far more than any node has, and small enough that sums cannot overflow.
const LARGEST: u128 = 1 << 80;

/// Amounts in thousandths, by resource name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Resources(BTreeMap<String, u128>);

impl Resources {
    pub(super) fn read(list: Option<&BTreeMap<String, Quantity>>) -> Self {
        let amount = |quantity| quantity::millis(quantity).unwrap_or(LARGEST).min(LARGEST);
        Self(list.into_iter().flatten().map(|(name, quantity)| (name.clone(), amount(quantity))).collect())
    }

    /// The most that a pod holds at any time: init containers run one by one, beside the sidecars before them.
    pub(super) fn requested_by(pod: &PodSpec) -> Self {
        let requests = |resources: &Option<ResourceRequirements>| {
            Self::read(resources.as_ref().and_then(|all| all.requests.as_ref()))
        };
        let (mut lasting, mut peak) = (Self::default(), Self::default());
        for container in pod.init_containers.iter().flatten() {
            let mut while_it_runs = requests(&container.resources);
            while_it_runs.add(&lasting);
            peak.combine(&while_it_runs, u128::max);
            if container.restart_policy.as_deref() == Some("Always") {
                lasting = while_it_runs;
            }
        }
        pod.containers.iter().for_each(|container| lasting.add(&requests(&container.resources)));
        peak.combine(&lasting, u128::max);
        peak.0.extend(requests(&pod.resources).0);
        peak.add(&Self::read(pod.overhead.as_ref()));
        peak.0.insert("pods".into(), 1000);
        peak
    }

    pub(super) fn get(&self, name: &str) -> u128 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, u128)> {
        self.0.iter().map(|(name, &amount)| (&**name, amount))
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.combine(other, u128::saturating_add);
    }

    pub(super) fn subtract(&mut self, other: &Self) {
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
        let needs = Resources::requested_by(&serde_json::from_value(spec).unwrap());
        assert_eq!(needs.iter().collect::<Vec<_>>(), [("cpu", 5100), ("memory", 6000), ("pods", 1000)]);
    }
}
