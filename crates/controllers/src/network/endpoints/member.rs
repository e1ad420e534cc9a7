//! The parts of a pod that decide its endpoint. A change to any other wakes nothing.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{ObjectReference, Pod, Service, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube_lookout::{Context, Query};
use serde::{Deserialize, Serialize};

use crate::network::addresses::Family;

#[derive(Deserialize, PartialEq)]
pub(super) struct Member {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    deletion_timestamp: Option<String>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    hostname: String,
    subdomain: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    ports: Vec<ContainerPort>,
    restart_policy: String,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    name: String,
    protocol: String,
    container_port: i32,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Address {
    ip: String,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

/// As both Endpoints and slices write it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Port {
    pub(super) name: String,
    pub(super) port: i32,
    pub(super) protocol: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) app_protocol: Option<String>,
}

/// The pods that the Service selects and that have not finished, by name.
pub(super) async fn of<S>(spec: &ServiceSpec, cx: &Context<Service, S>) -> anyhow::Result<Vec<Member>> {
    let query =
        Query::namespace(cx.object().namespace()).labels((&spec.selector.clone().unwrap_or_default()).try_into()?);
    let pods = cx.list_views::<Pod, Member>(&query).await?.into_iter().map(|(_, pod)| pod);
    Ok(pods.filter(|pod| !matches!(&*pod.status.phase, "Succeeded" | "Failed")).collect())
}

impl Member {
    pub(super) fn address(&self, family: Family) -> Option<IpAddr> {
        self.status.addresses.iter().filter_map(|it| it.ip.parse().ok()).find(|address| Family::of(*address) == family)
    }

    pub(super) fn is_serving(&self) -> bool {
        self.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True")
    }

    pub(super) fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Empty if it has none.
    pub(super) fn node(&self) -> &str {
        &self.spec.node_name
    }

    pub(super) fn hostname_under(&self, service: &str) -> Option<String> {
        (self.spec.subdomain == service && !self.spec.hostname.is_empty()).then(|| self.spec.hostname.clone())
    }

    pub(super) fn reference(&self) -> ObjectReference {
        let Metadata { namespace, name, uid, .. } = &self.metadata;
        let [kind, namespace, name, uid] = ["Pod", namespace, name, uid].map(|text| Some(text.to_owned()));
        ObjectReference { kind, namespace, name, uid, ..ObjectReference::default() }
    }

    /// The Service's ports as this pod has them, without any named one that it lacks.
    pub(super) fn ports(&self, spec: &ServiceSpec) -> Vec<Port> {
        spec.ports.iter().flatten().filter_map(|port| self.resolve(port)).collect()
    }

    fn resolve(&self, port: &ServicePort) -> Option<Port> {
        let protocol = port.protocol.clone().unwrap_or_default();
        let number = match port.target_port.as_ref()? {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let sidecars = self.spec.init_containers.iter().filter(|it| it.restart_policy == "Always");
                let mut ports = self.spec.containers.iter().chain(sidecars).flat_map(|it| &it.ports);
                ports.find(|it| it.name == *name && it.protocol == protocol)?.container_port
            }
        };
        let (name, app_protocol) = (port.name.clone().unwrap_or_default(), port.app_protocol.clone());
        Some(Port { name, port: number, protocol, app_protocol })
    }
}
