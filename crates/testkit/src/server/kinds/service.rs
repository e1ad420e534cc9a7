//! The defaults and validation of a Service.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use super::containers::PROTOCOLS;
use super::{DEFAULT, Strategy, service_addresses};
use crate::server::checks::{Errors, Format};
use crate::server::json::Json;

pub(in crate::server) static SERVICE: Strategy = Strategy {
    apply_defaults,
    prepare: drop_fields_of_old_type,
    allocate: service_addresses::allocate,
    validate,
    validate_status,
    name_format: Format::ServiceName,
    selectable_fields: &["spec.clusterIP", "spec.type"],
    is_created_by_update: true,
    returns_deleted_object: true,
    ..DEFAULT
};

pub(super) fn has_cluster_ip(spec: &Value) -> bool {
    spec["type"] != "ExternalName"
}

pub(super) fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_load_balancer(spec)
}

pub(super) fn has_health_check(spec: &Value) -> bool {
    is_load_balancer(spec) && spec["externalTrafficPolicy"] == "Local"
}

fn is_load_balancer(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer"
}

fn is_external(spec: &Value) -> bool {
    has_node_ports(spec) || spec["type"] == "ClusterIP" && !spec["externalIPs"].is_null()
}

fn apply_defaults(service: &mut Value) {
    let spec = &mut service["spec"];
    spec.set_default("type", "ClusterIP");
    spec.set_default("sessionAffinity", "None");
    match spec["sessionAffinity"].text() {
        "None" => spec.unset("sessionAffinityConfig"),
        "ClientIP" => spec["sessionAffinityConfig"]["clientIP"].set_default("timeoutSeconds", 10800),
        _ => {}
    }
    for port in spec.each_mut("ports") {
        port.set_default("protocol", "TCP");
        if port["targetPort"].integer() == 0 && port["targetPort"].text().is_empty() {
            port.set("targetPort", port["port"].clone());
        }
    }
    if is_external(spec) {
        spec.set_default("externalTrafficPolicy", "Cluster");
    }
    if has_cluster_ip(spec) {
        spec.set_default("internalTrafficPolicy", "Cluster");
    }
    if is_load_balancer(spec) {
        spec.set_default("allocateLoadBalancerNodePorts", true);
        let ingresses = service.pointer_mut("/status/loadBalancer").into_iter().flat_map(|it| it.each_mut("ingress"));
        ingresses.filter(|it| !it["ip"].is_null()).for_each(|ingress| ingress.set_default("ipMode", "VIP"));
    }
}

/// When the type changes, the fields that only the old type has are dropped, unless the client changed them too.
fn drop_fields_of_old_type(service: &mut Value, old: Option<&Value>, _: Timestamp) {
    let Some(old) = old.map(|old| &old["spec"]) else { return };
    let spec = &mut service["spec"];
    if !has_cluster_ip(spec) && spec["clusterIP"] != old["clusterIP"] && spec["clusterIPs"] == old["clusterIPs"] {
        spec.set("clusterIPs", Vec::from_iter(spec.get("clusterIP").cloned()));
    }
    type Need = fn(&Value) -> bool;
    let fields: [(Need, &[&str]); 4] = [
        (has_cluster_ip, &["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "internalTrafficPolicy"]),
        (has_health_check, &["healthCheckNodePort"]),
        (is_load_balancer, &["allocateLoadBalancerNodePorts", "loadBalancerClass"]),
        (is_external, &["externalTrafficPolicy"]),
    ];
    for (is_needed, keys) in fields {
        for key in keys {
            if is_needed(old) && !is_needed(spec) && spec[key] == old[key] {
                spec.unset(key);
            }
        }
    }
    let was_allocated = |port: &Value| {
        port["nodePort"].is_null() || old["ports"].items().iter().any(|old| old["nodePort"] == port["nodePort"])
    };
    if has_node_ports(old) && !has_node_ports(spec) && spec["ports"].items().iter().all(was_allocated) {
        spec.each_mut("ports").for_each(|port| port.unset("nodePort"));
    }
    if !is_load_balancer(spec) {
        service["status"]["loadBalancer"].unset("ingress");
    }
}

fn validate(service: &Value, old: Option<&Value>, errors: &mut Errors) {
    let spec = &service["spec"];
    let is_headless = spec["clusterIPs"][0] == "None";
    errors.one_of("spec.type", &spec["type"], &["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    errors.one_of("spec.sessionAffinity", &spec["sessionAffinity"], &["ClientIP", "None"]);
    errors.labels("spec.selector", &spec["selector"]);
    if spec["ports"].is_null() && !is_headless && has_cluster_ip(spec) {
        errors.required("spec.ports", "");
    }
    if has_cluster_ip(spec) && !spec["clusterIP"].is_null() && spec["clusterIPs"].is_null() {
        errors.required("spec.clusterIPs", "");
    }
    if is_headless && has_node_ports(spec) {
        let detail = format!("may not be set to 'None' for {} services", spec["type"].text());
        errors.invalid("spec.clusterIPs[0]", &spec["clusterIP"], detail);
    }
    if !has_cluster_ip(spec) {
        errors.present("spec.externalName", &spec["externalName"]);
        for key in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"].into_iter().filter(|key| !spec[key].is_null()) {
            errors.forbidden(format_args!("spec.{key}"), "may not be set for ExternalName services");
        }
    }
    if !is_external(spec) && !spec["externalTrafficPolicy"].is_null() {
        let detail = "may only be set for externally-accessible services";
        errors.invalid("spec.externalTrafficPolicy", &spec["externalTrafficPolicy"], detail);
    }
    if !is_load_balancer(spec) && !spec["allocateLoadBalancerNodePorts"].is_null() {
        errors.forbidden("spec.allocateLoadBalancerNodePorts", "may only be used when `type` is 'LoadBalancer'");
    }
    validate_ports(spec, errors);
    if let Some(old) = old.map(|old| &old["spec"]).filter(|old| has_cluster_ip(old) && has_cluster_ip(spec))
        && old["clusterIPs"][0] != spec["clusterIPs"][0]
        && !old["clusterIPs"].is_null()
    {
        errors.invalid("spec.clusterIPs[0]", &spec["clusterIPs"], "may not change once set");
    }
}

fn validate_status(service: &Value, _: &Value, errors: &mut Errors) {
    const PATH: &str = "status.loadBalancer.ingress";
    if !is_load_balancer(&service["spec"]) && !service.at(PATH).is_null() {
        return errors.forbidden(PATH, "may only be used when `spec.type` is 'LoadBalancer'");
    }
    for (index, ingress) in service.at(PATH).items().iter().enumerate() {
        if !ingress["ip"].is_null() && ingress["ipMode"].is_null() {
            errors.required(format_args!("{PATH}[{index}].ipMode"), "must be specified when `ip` is set");
        }
    }
}

fn validate_ports(spec: &Value, errors: &mut Errors) {
    let ports = spec["ports"].items();
    let mut names = BTreeSet::new();
    let mut numbers = BTreeSet::new();
    for (index, port) in ports.iter().enumerate() {
        let path = format!("spec.ports[{index}]");
        if ports.len() > 1 || !port["name"].is_null() {
            errors.unique_name(&path, port, &mut names);
        }
        errors.port(format_args!("{path}.port"), &port["port"]);
        errors.one_of(format_args!("{path}.protocol"), &port["protocol"], &PROTOCOLS);
        errors.port_or_name(format_args!("{path}.targetPort"), &port["targetPort"]);
        if spec["type"] == "ClusterIP" && !port["nodePort"].is_null() {
            errors.forbidden(format_args!("{path}.nodePort"), "may not be used when `type` is 'ClusterIP'");
        }
        for (key, field) in [("port", ""), ("nodePort", ".nodePort")] {
            if !port[key].is_null() && !numbers.insert((key, port[key].integer(), port["protocol"].text())) {
                errors.duplicate(format_args!("{path}{field}"), &port[key]);
            }
        }
    }
}
