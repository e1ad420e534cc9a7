//! The allocation of cluster IPs and node ports. One is in use for as long as a stored Service has it.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::service::{has_cluster_ip, has_health_check, has_node_ports};
use crate::server::checks::Errors;
use crate::server::failure::{Failure, Result};
use crate::server::json::Json;
use crate::server::state::State;

/// 10.96.0.0/16, without the address of the `kubernetes` Service.
const CLUSTER_IPS: RangeInclusive<i64> = 0x0a60_0002..=0x0a60_fffe;
const NODE_PORTS: RangeInclusive<i64> = 30000..=32767;

struct Pool {
    range: RangeInclusive<i64>,
    /// How many at the start of the range are left for clients to ask for.
    reserved: i64,
    used: BTreeSet<i64>,
}

impl Pool {
    fn take_any(&mut self, random: &mut fastrand::Rng) -> Result<i64> {
        let first = random.i64(self.range.start() + self.reserved..=*self.range.end());
        let free = (first..=*self.range.end()).chain(self.range.clone()).find(|it| self.used.insert(*it));
        free.ok_or_else(|| Failure::internal("failed to allocate: range is full"))
    }

    fn take(&mut self, wanted: i64) -> std::result::Result<(), &'static str> {
        match self.range.contains(&wanted) {
            true if self.used.insert(wanted) => Ok(()),
            true => Err("is already allocated"),
            false => Err("is not in the valid range"),
        }
    }
}

pub(super) fn allocate(state: &mut State, service: &mut Value, old: Option<&Value>) -> Result<()> {
    let mut addresses = Pool { range: CLUSTER_IPS, reserved: 255, used: BTreeSet::new() };
    let mut ports = Pool { range: NODE_PORTS, reserved: 86, used: BTreeSet::new() };
    let is_same =
        |other: &Value| ["namespace", "name"].iter().all(|key| other["metadata"][key] == service["metadata"][key]);
    for other in state.store.values("", "services", "").filter(|other| old.is_none() || !is_same(other)) {
        addresses.used.extend(address(&other["spec"]["clusterIP"]));
        ports.used.extend(node_ports(&other["spec"]).chain(other["spec"]["healthCheckNodePort"].as_i64()));
    }

    let mut errors = Errors::default();
    let spec = &mut service["spec"];
    let old = old.map_or(&Value::Null, |old| &old["spec"]);
    if has_cluster_ip(spec) {
        allocate_address(spec, old, &mut addresses, &mut state.random, &mut errors)?;
    } else if old["clusterIPs"].is_null() {
        spec.set_default("clusterIPs", Vec::from_iter(spec.get("clusterIP").cloned()));
    }
    if has_node_ports(spec) && errors.0.is_empty() {
        allocate_ports(spec, old, &mut ports, &mut state.random, &mut errors)?;
    }
    match errors.0.is_empty() {
        true => Ok(()),
        false => Err(Failure::invalid("", "Service", service["metadata"]["name"].text(), &errors.0)),
    }
}

fn address(text: &Value) -> Option<i64> {
    text.text().parse::<Ipv4Addr>().ok().map(|address| address.to_bits().into())
}

fn node_ports(spec: &Value) -> impl Iterator<Item = i64> {
    spec["ports"].items().iter().filter_map(|port| port["nodePort"].as_i64())
}

fn allocate_address(
    spec: &mut Value,
    old: &Value,
    pool: &mut Pool,
    random: &mut fastrand::Rng,
    errors: &mut Errors,
) -> Result<()> {
    spec.set_default("clusterIP", old["clusterIP"].clone());
    spec.set_default("ipFamilyPolicy", old["ipFamilyPolicy"].clone());
    // A headless Service with no selector has endpoints of any family. The cluster itself has only IPv4.
    let is_open = spec["clusterIP"] == "None" && spec["selector"].is_null();
    if !is_open {
        if spec["ipFamilyPolicy"] == "RequireDualStack" {
            let detail = "this cluster is not configured for dual-stack services";
            errors.invalid("spec.ipFamilyPolicy", &spec["ipFamilyPolicy"], detail);
        }
        for (index, family) in spec["ipFamilies"].items().iter().enumerate().filter(|(_, family)| *family == "IPv6") {
            errors.invalid(format_args!("spec.ipFamilies[{index}]"), family, "not configured on this cluster");
        }
    }
    if !old.is_null() && has_cluster_ip(old) {
        // An address is allocated only when a Service first needs one.
    } else if spec["clusterIP"].is_null() {
        spec.set("clusterIP", Ipv4Addr::from_bits(pool.take_any(random)? as u32).to_string());
    } else if spec["clusterIP"] != "None" {
        let taken = address(&spec["clusterIP"]).ok_or("is not a valid IP address").and_then(|it| pool.take(it));
        if let Err(problem) = taken {
            errors.invalid("spec.clusterIPs", &spec["clusterIP"], format_args!("the provided IP {problem}"));
        }
    }
    spec.set("clusterIPs", Vec::from_iter(spec.get("clusterIP").cloned()));
    spec.set_default("ipFamilyPolicy", if is_open { "RequireDualStack" } else { "SingleStack" });
    let has_both = is_open && spec["ipFamilyPolicy"] != "SingleStack";
    spec.set("ipFamilies", if has_both { json!(["IPv4", "IPv6"]) } else { json!(["IPv4"]) });
    Ok(())
}

fn allocate_ports(
    spec: &mut Value,
    old: &Value,
    pool: &mut Pool,
    random: &mut fastrand::Rng,
    errors: &mut Errors,
) -> Result<()> {
    // A port that is sent without its node port keeps the one that it had under the same name.
    let sent: BTreeSet<_> = node_ports(spec).collect();
    for port in spec.each_mut("ports") {
        let before = old["ports"].items().iter().find(|before| before["name"] == port["name"]);
        port.set_default("nodePort", before.and_then(|it| it["nodePort"].as_i64()).filter(|it| !sent.contains(it)));
    }
    let mut own = BTreeSet::new();
    for (index, port) in spec["ports"].items().iter().enumerate() {
        if let Some(Err(problem)) = port["nodePort"].as_i64().filter(|it| own.insert(*it)).map(|it| pool.take(it)) {
            let field = format!("spec.ports[{index}].nodePort");
            errors.invalid(field, &port["nodePort"], format_args!("provided port {problem}"));
            return Ok(());
        }
    }
    pool.used.extend(node_ports(old).chain(old["healthCheckNodePort"].as_i64()));
    if spec["allocateLoadBalancerNodePorts"] != false {
        for port in spec.each_mut("ports").filter(|port| port["nodePort"].is_null()) {
            port.set("nodePort", pool.take_any(random)?);
        }
    }
    if has_health_check(spec) {
        spec.set_default("healthCheckNodePort", old["healthCheckNodePort"].clone());
        if spec["healthCheckNodePort"].is_null() {
            spec.set("healthCheckNodePort", pool.take_any(random)?);
        }
    }
    Ok(())
}
