//! Address families, and the ranges that settings name.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use serde::Deserialize;
use serde_json::Value;

use crate::setting::FromConfig;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Family {
    V4,
    V6,
}

impl Family {
    pub(super) fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// The primary one comes first.
    pub(super) fn of_service(service: &Service) -> Vec<Self> {
        let names = service.spec.iter().flat_map(|spec| spec.ip_families.iter().flatten());
        names.filter_map(|name| [Self::V4, Self::V6].into_iter().find(|family| family.name() == name)).collect()
    }

    /// As the API writes it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }
}

/// Addresses to hand out: the hosts of some networks.
pub(super) struct Pool(pub(super) Vec<IpNet>);

impl Pool {
    pub(super) fn serves(&self, family: Family) -> bool {
        self.hosts(family).next().is_some()
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| is_host(network, address))
    }

    pub(super) fn hosts(&self, family: Family) -> impl Iterator<Item = IpAddr> {
        let networks = self.0.iter().filter(move |network| Family::of(network.addr()) == family);
        networks.flat_map(|network| network.hosts().filter(|address| is_host(network, *address)))
    }
}

fn is_host(network: &IpNet, address: IpAddr) -> bool {
    let has_no_spares = network.prefix_len() + 1 >= network.max_prefix_len();
    let is_reserved = address == network.network() || address.is_ipv4() && address == network.broadcast();
    network.contains(&address) && (has_no_spares || !is_reserved)
}

impl FromConfig for IpNet {
    const EXPECTED: &'static str = "a unicast network such as 192.0.2.0/24 or 2001:db8::/64, with no host bits set";
    const EXPECTED_LIST: &'static str =
        "one or more unicast networks such as 192.0.2.0/24 or 2001:db8::/64, with no host bits set";

    fn read(value: &Value) -> Option<Self> {
        let network: Self = value.as_str()?.parse().ok()?;
        let first = network.network();
        (first == network.addr() && !first.is_unspecified() && !first.is_multicast()).then_some(network)
    }
}

/// One of a Node's `status.addresses`.
#[derive(Deserialize, PartialEq)]
pub(super) struct NodeAddress {
    #[serde(rename = "type")]
    type_: String,
    address: String,
}

/// The internal ones come first.
pub(super) fn of_node(addresses: &[NodeAddress]) -> Vec<IpAddr> {
    let of_type = |type_| addresses.iter().filter(move |it| it.type_ == type_).filter_map(|it| it.address.parse().ok());
    of_type("InternalIP").chain(of_type("ExternalIP")).collect()
}

/// Those in the status of a Service's load balancer.
pub(super) fn of_ingress(service: &Service) -> Vec<IpAddr> {
    let points = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    points.into_iter().flatten().filter_map(|point| point.ip.as_ref()?.parse().ok()).collect()
}

/// One with a class belongs to another controller.
pub(super) fn wants_load_balancer(service: &Service) -> bool {
    let spec = service.spec.as_ref();
    spec.is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer") && spec.load_balancer_class.is_none())
}

/// The text of `loadBalancerIP`, which the server does not check.
pub(super) fn requested_by(service: &Service) -> Option<&str> {
    service.spec.as_ref()?.load_balancer_ip.as_deref().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_hands_out_just_the_addresses_that_it_contains() {
        for (network, expected) in [
            ("192.0.2.0/30", "192.0.2.1 192.0.2.2"),
            ("192.0.2.0/31", "192.0.2.0 192.0.2.1"),
            ("192.0.2.7/32", "192.0.2.7"),
            ("2001:db8::/126", "2001:db8::1 2001:db8::2 2001:db8::3"),
        ] {
            let network = IpNet::read(&network.into()).unwrap();
            let pool = Pool(vec![network]);
            let hosts = Vec::from_iter(pool.hosts(Family::of(network.addr())));
            assert_eq!(Vec::from_iter(hosts.iter().map(IpAddr::to_string)).join(" "), expected);
            for edge in [network.network(), network.broadcast()] {
                assert_eq!(pool.contains(edge), hosts.contains(&edge));
            }
        }
        for bad in ["192.0.2.1/24", "192.0.2.0", "192.0.2.0/33", "0.0.0.0/0", "224.0.0.0/24", "ff02::/64", ""] {
            assert_eq!(IpNet::read(&bad.into()), None, "{bad}");
        }
    }
}
