//! The pod that holds a place for a guest.

use std::num::NonZeroUsize;

use anyhow::Context;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use crate::config::Settings;
use crate::kubevirt::{Domain, POD_LABEL, VirtualMachineInstance};
use crate::quantity;
use crate::setting::{FromConfig, Key, Setting};

pub(super) const SETTINGS: &[Setting] = &[IMAGE.setting, OVERHEAD.setting, CPU_RATIO.setting];
const IMAGE: Key<String> =
    Key::new("launcherImage", "quay.io/kubevirt/virt-launcher:v1.6.0", "The image of each instance's pod");
const OVERHEAD: Key<Amount> = Key::new("memoryOverhead", "256Mi", "The memory that a pod needs besides its guest's");
const CPU_RATIO: Key<NonZeroUsize> =
    Key::new("cpuAllocationRatio", "10", "How many virtual CPUs share a real one, if no request is given");

pub(super) const CREATED_BY: &str = "kubevirt.io/created-by";
/// An instance's spec has these under the same names as a pod's.
const PASSED_ON: [&str; 10] = [
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "schedulerName",
    "priorityClassName",
    "terminationGracePeriodSeconds",
    "hostname",
    "subdomain",
    "dnsPolicy",
    "dnsConfig",
];

pub(super) struct Launcher {
    image: String,
    overhead: u128,
    cpu_ratio: u128,
}

/// In thousandths.
struct Amount(u128);

impl FromConfig for Amount {
    const EXPECTED: &'static str = "an amount such as 256Mi";

    fn read(value: &Value) -> Option<Self> {
        quantity::millis(&Quantity(value.as_str().map_or_else(|| value.to_string(), String::from))).map(Self)
    }
}

impl Launcher {
    pub(super) fn new(settings: Settings<'_>) -> anyhow::Result<Self> {
        let cpu_ratio = settings.get(&CPU_RATIO)?.get() as u128;
        Ok(Self { image: settings.get(&IMAGE)?, overhead: settings.get(&OVERHEAD)?.0, cpu_ratio })
    }

    pub(super) fn pod(&self, instance: &VirtualMachineInstance) -> anyhow::Result<Value> {
        let (name, spec) = (instance.name_any(), &instance.spec);
        let (mut labels, mut annotations) = (instance.labels().clone(), instance.annotations().clone());
        labels.extend([
            (POD_LABEL.into(), "virt-launcher".into()),
            (CREATED_BY.into(), instance.uid().unwrap_or_default()),
        ]);
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        annotations.insert("kubevirt.io/domain".into(), name.clone());
        let mut selector = spec.node_selector.clone().unwrap_or_default();
        selector
            .extend(spec.architecture.clone().filter(|it| !it.is_empty()).map(|it| ("kubernetes.io/arch".into(), it)));
        // A claim may decide where the pod can run.
        let claims = spec.volumes.iter().flatten().filter_map(|volume| {
            let claim = volume.pointer("/persistentVolumeClaim/claimName").or(volume.pointer("/dataVolume/name"))?;
            Some(json!({"name": volume["name"], "persistentVolumeClaim": {"claimName": claim}}))
        });
        let resources = self.resources(&spec.domain.clone().unwrap_or_default())?;
        let mut pod = json!({
            "containers": [{"name": "compute", "image": self.image, "resources": resources}],
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "nodeSelector": selector,
            "volumes": Value::from_iter(claims),
        });
        PASSED_ON.into_iter().for_each(|field| pod[field] = json!(spec.rest.get(field)));
        let metadata = json!({"generateName": format!("virt-launcher-{}-", name.replace('.', "-")), "labels": labels, "annotations": annotations});
        Ok(json!({"metadata": metadata, "spec": pod}))
    }

    fn resources(&self, domain: &Domain) -> anyhow::Result<Value> {
        let (given, cpu) = (domain.resources.clone().unwrap_or_default(), domain.cpu.clone().unwrap_or_default());
        let [mut requests, mut limits] = [given.requests, given.limits].map(Option::<Map<_, _>>::unwrap_or_default);
        let with_overhead = |memory: Option<&Value>| {
            let guest = memory
                .map(|it| Amount::read(it).with_context(|| format!("its memory, {it}, is no amount")))
                .transpose()?;
            let total = guest.map_or(0, |guest| guest.0).saturating_add(self.overhead);
            anyhow::Ok(json!(quantity::in_binary(total).unwrap_or_else(|| quantity::from_millis(total))))
        };
        let guest = domain.memory.as_ref().and_then(|memory| memory.guest.as_ref());
        let memory = with_overhead(requests.get("memory").or(guest).or(limits.get("memory")))?;
        requests.insert("memory".into(), memory);
        if let Some(limit) = limits.get_mut("memory") {
            *limit = with_overhead(Some(limit))?;
        }
        let whole_cpus: u128 = [cpu.sockets, cpu.cores, cpu.threads]
            .map(|count| u128::from(count.unwrap_or(1).max(1).unsigned_abs()))
            .iter()
            .product();
        if cpu.dedicated_cpu_placement == Some(true) {
            // The kubelet pins whole CPUs, and only for a pod whose limits are its requests.
            requests.entry("cpu").or_insert(limits.get("cpu").cloned().unwrap_or(json!(whole_cpus.to_string())));
            limits.extend(["cpu", "memory"].map(|name| (name.to_owned(), requests[name].clone())));
        } else if !limits.contains_key("cpu") {
            requests.entry("cpu").or_insert(json!(quantity::from_millis((whole_cpus * 1000).div_ceil(self.cpu_ratio))));
        }
        Ok(json!({"requests": requests, "limits": limits}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resources_follow_from_the_domain() {
        let launcher = Launcher { image: String::new(), overhead: (256 << 20) * 1000, cpu_ratio: 10 };
        let of = |domain| launcher.resources(&serde_json::from_value(domain).unwrap());
        let shared = json!({"cpu": {"sockets": 2, "cores": 3}, "memory": {"guest": "1Gi"}});
        assert_eq!(of(shared).unwrap(), json!({"requests": {"cpu": "600m", "memory": "1280Mi"}, "limits": {}}));
        let explicit = json!({"resources": {"requests": {"cpu": 2, "memory": 1024}, "limits": {"memory": "768Mi"}}, "memory": {"guest": "9Gi"}});
        assert_eq!(
            of(explicit).unwrap(),
            json!({"requests": {"cpu": 2, "memory": "262145Ki"}, "limits": {"memory": "1Gi"}})
        );
        let pinned = of(json!({"cpu": {"cores": 4, "dedicatedCpuPlacement": true}})).unwrap();
        assert_eq!([&pinned["requests"], &pinned["limits"]], [&json!({"cpu": "4", "memory": "256Mi"}); 2]);
        assert!(of(json!({"memory": {"guest": "lots"}})).unwrap_err().to_string().contains("\"lots\""));
    }
}
