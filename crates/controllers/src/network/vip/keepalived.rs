//! Writes keepalived's configuration. It takes only addresses, numbers and fixed words, so no text can add a directive.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU8;

use serde_json::Value;

use super::place::Place;
use crate::network::addresses::Family;
use crate::setting::FromConfig;

const LONGEST_INTERFACE: usize = 15;

pub(super) struct Plan {
    pub(super) place: Place,
    pub(super) router: NonZeroU8,
    pub(super) addresses: BTreeMap<IpAddr, Vec<VirtualServer>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct VirtualServer {
    pub(super) port: u16,
    pub(super) protocol: Protocol,
    pub(super) method: Method,
    pub(super) backends: Vec<SocketAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Method {
    Nat,
    DirectRouting,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Protocol(&'static str);

/// A name that has no character with a meaning to keepalived.
#[derive(Clone)]
pub(super) struct Interface(String);

impl Protocol {
    pub(super) fn named(name: &str) -> Option<Self> {
        ["TCP", "UDP", "SCTP"].into_iter().find(|known| *known == name).map(Self)
    }
}

impl Interface {
    pub(super) fn named(name: &str) -> anyhow::Result<Self> {
        // An address may have a label, such as `eth0:1`.
        let device = name.split(':').next().unwrap_or_default();
        Self::read(&device.into()).ok_or_else(|| anyhow::anyhow!("keepalived cannot be given the interface {name:?}"))
    }
}

impl FromConfig for Interface {
    const EXPECTED: &'static str = "the name of an interface, such as eth0";

    fn read(value: &Value) -> Option<Self> {
        let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        String::read(value).filter(|name| is_plain(name) && name.len() <= LONGEST_INTERFACE).map(Self)
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "# Written by Lookout's vip controller, which undoes any edit.\nglobal_defs {{\n  vrrp_version 3\n}}"
        )?;
        // VRRP does not mix the two in one instance.
        [Family::V4, Family::V6].into_iter().try_for_each(|family| self.instance(family, f))?;
        self.addresses
            .iter()
            .try_for_each(|(address, servers)| servers.iter().try_for_each(|server| server.write(*address, f)))
    }
}

impl Plan {
    fn instance(&self, family: Family, f: &mut Formatter<'_>) -> fmt::Result {
        let addresses = Vec::from_iter(self.addresses.keys().copied().filter(|address| Family::of(*address) == family));
        if addresses.is_empty() {
            return Ok(());
        }
        let Place { interface: Interface(interface), priority, is_unicast, .. } = &self.place;
        writeln!(f, "\nvrrp_instance vips_{} {{\n  state BACKUP\n  nopreempt\n  advert_int 1", family.name())?;
        writeln!(f, "  interface {interface}\n  virtual_router_id {}\n  priority {priority}", self.router)?;
        let peers = self.place.peers(family);
        if let Some(source) = self.place.source(family).filter(|_| *is_unicast && !peers.is_empty()) {
            writeln!(f, "  unicast_src_ip {source}")?;
            list("unicast_peer", &peers, f)?;
        }
        list("virtual_ipaddress", &addresses, f)?;
        writeln!(f, "}}")
    }
}

fn list(keyword: &str, addresses: &[IpAddr], f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "  {keyword} {{")?;
    addresses.iter().try_for_each(|address| writeln!(f, "    {address}"))?;
    writeln!(f, "  }}")
}

impl VirtualServer {
    fn write(&self, address: IpAddr, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { port, protocol: Protocol(protocol), method, backends } = self;
        let method = if *method == Method::Nat { "NAT" } else { "DR" };
        writeln!(f, "\nvirtual_server {address} {port} {{\n  delay_loop 5\n  lvs_sched wlc\n  lvs_method {method}")?;
        writeln!(f, "  persistence_timeout 1800\n  protocol {protocol}")?;
        for backend in backends {
            writeln!(f, "  real_server {} {} {{\n    weight 1", backend.ip(), backend.port())?;
            // It would fail every backend of another protocol.
            if *protocol == "TCP" {
                writeln!(f, "    TCP_CHECK {{\n      connect_timeout 3\n    }}")?;
            }
            writeln!(f, "  }}")?;
        }
        writeln!(f, "}}")
    }
}
