//! The records at and below the name of one Service.

use std::collections::BTreeSet;
use std::net::IpAddr;

use hickory_proto::rr::rdata::{CNAME, SRV};
use hickory_proto::rr::{Name, RData};
use serde::Deserialize;

use crate::network::backends::{Port, Slice};

#[derive(Deserialize)]
pub(super) struct View {
    pub(super) spec: Spec,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    r#type: String,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
    external_name: String,
    ports: Vec<Port>,
}

/// What a name has. A name with no records exists all the same if there are names below it.
#[derive(Default)]
pub(super) struct Node {
    pub(super) records: Vec<RData>,
    /// The addresses of the targets of its SRV records.
    pub(super) glue: Vec<(Name, IpAddr)>,
}

/// Something that answers for a Service: its cluster address, or one ready endpoint.
struct Host<'a> {
    address: IpAddr,
    /// `None` stands for the Service's own name.
    label: Option<String>,
    ports: &'a [Port],
}

impl Spec {
    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        self.cluster_ips.iter().filter_map(|text| text.parse().ok()).collect()
    }

    pub(super) fn is_headless(&self) -> bool {
        self.cluster_ips.first().is_some_and(|address| address == "None")
    }

    /// `below` has the labels under the Service's `name`, nearest first. Only a headless one needs its `slices`.
    pub(super) fn node(&self, name: impl Fn() -> Option<Name>, below: &[&str], slices: &[Slice]) -> Option<Node> {
        if self.r#type == "ExternalName" {
            let alias = RData::CNAME(CNAME(super::domain(&self.external_name)?));
            return below.is_empty().then(|| Node::of([alias]));
        }
        let own = self.addresses().into_iter().map(|address| Host { address, label: None, ports: &self.ports });
        let endpoints = slices.iter().flat_map(|slice| {
            slice.ready().map(|(address, hostname)| Host {
                address,
                label: Some(label(address, hostname)),
                ports: slice.ports(),
            })
        });
        let hosts = own.chain(endpoints);
        match below {
            [] => addresses(hosts),
            [protocol, rest @ ..] if protocol.starts_with('_') => locations(hosts, &name()?, &protocol[1..], rest),
            [label] => addresses(hosts.filter(|host| host.label.as_deref() == Some(label))),
            _ => None,
        }
    }
}

impl Node {
    pub(super) fn of(records: impl IntoIterator<Item = RData>) -> Self {
        Self { records: records.into_iter().collect(), glue: Vec::new() }
    }
}

/// An endpoint that has no hostname goes by its address.
pub(super) fn label(address: IpAddr, hostname: Option<&str>) -> String {
    let dashed = || match address {
        IpAddr::V4(address) => address.to_string().replace('.', "-"),
        // Written out in full, since a label may not begin or end with a dash.
        IpAddr::V6(address) => address.segments().map(|segment| format!("{segment:x}")).join("-"),
    };
    hostname.map_or_else(dashed, String::from)
}

fn addresses<'a>(hosts: impl Iterator<Item = Host<'a>>) -> Option<Node> {
    let distinct = BTreeSet::from_iter(hosts.map(|host| host.address));
    (!distinct.is_empty()).then(|| Node::of(distinct.into_iter().map(RData::from)))
}

fn locations<'a>(
    hosts: impl Iterator<Item = Host<'a>>,
    service: &Name,
    protocol: &str,
    below: &[&str],
) -> Option<Node> {
    let is_named = |port: &&Port| !port.name.is_empty() && port.protocol.eq_ignore_ascii_case(protocol);
    let mut offers = hosts.flat_map(|host| {
        Vec::from_iter(host.ports.iter().filter(is_named).map(|port| (port, host.label.clone(), host.address)))
    });
    let wanted = match below {
        [] => return offers.next().map(|_| Node::default()),
        [port] => port.strip_prefix('_')?,
        _ => return None,
    };
    let (mut targets, mut glue) = (BTreeSet::new(), BTreeSet::new());
    for (port, label, address) in offers.filter(|(port, ..)| port.name == wanted) {
        let target = label.map_or_else(|| Ok(service.clone()), |label| service.prepend_label(label.as_bytes()));
        if let Some((target, number)) = target.ok().zip(port.number()) {
            targets.insert((target.clone(), number));
            glue.insert((target, address));
        }
    }
    let records =
        Vec::from_iter(targets.into_iter().map(|(target, number)| RData::SRV(SRV::new(0, 100, number, target))));
    (!records.is_empty()).then(|| Node { records, glue: Vec::from_iter(glue) })
}
