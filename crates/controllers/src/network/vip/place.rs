//! Finds this machine's Node, its interface, and its peers.

use std::net::IpAddr;
use std::sync::Once;

use anyhow::Context as _;
use k8s_openapi::api::core::v1::Node;
use kube_lookout::Query;
use serde::Deserialize;

use super::Context;
use super::keepalived::Interface;
use crate::network::addresses::{self, Family, NodeAddress};

const LOWEST_PRIORITY: usize = 100;
/// VRRP keeps 255 for a machine that owns the addresses outright.
const HIGHEST_PRIORITY: usize = 254;

/// What the settings say of it.
pub(super) struct Whereabouts {
    pub(super) node: Option<String>,
    pub(super) peers: Query,
    pub(super) interface: Option<Interface>,
    pub(super) is_unicast: bool,
}

pub(super) struct Place {
    pub(super) interface: Interface,
    pub(super) priority: usize,
    pub(super) is_unicast: bool,
    own: Vec<IpAddr>,
    peers: Vec<Vec<IpAddr>>,
}

#[derive(Deserialize, PartialEq)]
struct View {
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Status {
    addresses: Vec<NodeAddress>,
}

impl Whereabouts {
    pub(super) async fn find(&self, cx: &Context) -> anyhow::Result<Place> {
        let nodes = cx.list_views::<Node, View>(&self.peers).await?;
        let mut nodes =
            Vec::from_iter(nodes.into_iter().map(|(key, node)| (key, addresses::of_node(&node.status.addresses))));
        nodes.retain(|(_, addresses)| !addresses.is_empty());
        nodes.sort_by_cached_key(|(_, addresses)| addresses[0].to_string());

        let local = if_addrs::get_if_addrs().context("cannot list this machine's interfaces")?;
        let holder =
            |addresses: &[IpAddr]| addresses.iter().find_map(|address| local.iter().find(|it| it.ip() == *address));
        let rank = match &self.node {
            Some(name) => nodes.iter().position(|(key, _)| key.name() == name).with_context(|| {
                format!("the Node {name} is missing, has no address, or lacks the labels of nodeSelector")
            }),
            None => nodes
                .iter()
                .position(|(_, addresses)| holder(addresses).is_some())
                .context("no Node that takes part has an address of this machine; set nodeName"),
        }?;
        let (_, own) = nodes.remove(rank);
        let interface = match (&self.interface, holder(&own)) {
            (Some(given), _) => given.clone(),
            (None, Some(found)) => Interface::named(&found.name)?,
            (None, None) => {
                static WARNING: Once = Once::new();
                let first = local.iter().min_by_key(|it| it.is_loopback()).context("this machine has no interface")?;
                WARNING.call_once(|| {
                    tracing::warn!(
                        interface = first.name,
                        "no interface has the node's address, so vip takes the first"
                    )
                });
                Interface::named(&first.name)?
            }
        };
        let peers = nodes.into_iter().map(|(_, addresses)| addresses).collect();
        Ok(Place {
            interface,
            priority: (LOWEST_PRIORITY + rank).min(HIGHEST_PRIORITY),
            is_unicast: self.is_unicast,
            own,
            peers,
        })
    }
}

impl Place {
    pub(super) fn admit(&self, address: IpAddr) -> Result<(), &'static str> {
        if self.peers.iter().flatten().chain(&self.own).any(|it| *it == address) {
            Err("it is the address of a node")
        } else if self.is_unicast && self.source(Family::of(address)).is_none() {
            Err("unicast needs the node to have an address of its family")
        } else {
            Ok(())
        }
    }

    pub(super) fn source(&self, family: Family) -> Option<IpAddr> {
        first_of(family, &self.own)
    }

    pub(super) fn peers(&self, family: Family) -> Vec<IpAddr> {
        self.peers.iter().filter_map(|addresses| first_of(family, addresses)).collect()
    }
}

fn first_of(family: Family, addresses: &[IpAddr]) -> Option<IpAddr> {
    addresses.iter().copied().find(|address| Family::of(*address) == family)
}
