//! Reads a Service's ready endpoints from its slices, whoever manages those.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube_lookout::selector::SelectorError;
use kube_lookout::{Context, Query};
use serde::Deserialize;

pub(super) const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// By the name of the Service's port, which may be empty.
pub(super) type Backends = BTreeMap<String, BTreeSet<SocketAddr>>;

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(super) struct Slice {
    address_type: String,
    endpoints: Option<Vec<Endpoint>>,
    ports: Option<Vec<Port>>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Endpoint {
    addresses: Vec<String>,
    conditions: Conditions,
    hostname: Option<String>,
}

#[derive(Deserialize, PartialEq, Default)]
struct Conditions {
    ready: Option<bool>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
pub(super) struct Port {
    pub(super) name: String,
    pub(super) protocol: String,
    /// The server does not check a slice's.
    port: Option<i64>,
}

impl Port {
    pub(super) fn number(&self) -> Option<u16> {
        self.port?.try_into().ok().filter(|&number| number != 0)
    }
}

impl Slice {
    /// With each one's hostname. The API says to take an unknown readiness as ready, and only the first address.
    pub(super) fn ready(&self) -> impl Iterator<Item = (IpAddr, Option<&str>)> {
        // The server lets `127.0.0.1` through as a domain name, though not as an address.
        let has_addresses = matches!(&*self.address_type, "IPv4" | "IPv6");
        let ready = self
            .endpoints
            .iter()
            .flatten()
            .filter(move |endpoint| has_addresses && endpoint.conditions.ready != Some(false));
        ready.filter_map(|endpoint| Some((endpoint.addresses.first()?.parse().ok()?, endpoint.hostname.as_deref())))
    }

    pub(super) fn ports(&self) -> &[Port] {
        self.ports.as_deref().unwrap_or_default()
    }
}

pub(super) fn slices_of(namespace: &str, service: &str) -> Result<Query, SelectorError> {
    Ok(Query::namespace(namespace)
        .labels((&BTreeMap::from([(SERVICE_NAME.to_owned(), service.to_owned())])).try_into()?))
}

pub(super) async fn read<T, S>(namespace: &str, service: &str, cx: &Context<T, S>) -> anyhow::Result<Backends> {
    let mut backends = Backends::new();
    for (_, slice) in cx.list_views::<EndpointSlice, Slice>(&slices_of(namespace, service)?).await? {
        for (name, number) in slice.ports().iter().filter_map(|port| Some((&port.name, port.number()?))) {
            let ready = slice.ready().map(|(address, _)| SocketAddr::new(address, number));
            backends.entry(name.clone()).or_default().extend(ready);
        }
    }
    backends.retain(|_, addresses| !addresses.is_empty());
    Ok(backends)
}
