//! The defaults of a container.

use serde_json::Value;

use crate::server::json::Json;

pub(super) const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
pub(super) const PROTOCOLS: [&str; 3] = ["SCTP", "TCP", "UDP"];

pub(super) fn apply_defaults(container: &mut Value) {
    container.set_default("imagePullPolicy", pull_policy(container["image"].text()));
    container.set_default("terminationMessagePath", "/dev/termination-log");
    container.set_default("terminationMessagePolicy", "File");
    container.each_mut("ports").for_each(|port| port.set_default("protocol", "TCP"));
    container.each_mut("env").filter_map(|variable| variable.get_mut("valueFrom")).for_each(default_field_reference);
    for key in PROBES {
        let Some(probe) = container.get_mut(key) else { continue };
        for (key, value) in
            [("timeoutSeconds", 1), ("periodSeconds", 10), ("successThreshold", 1), ("failureThreshold", 3)]
        {
            probe.set_default(key, value);
        }
        default_handler(probe);
    }
    for key in ["postStart", "preStop"] {
        if let Some(handler) = container.get_mut("lifecycle").and_then(|lifecycle| lifecycle.get_mut(key)) {
            default_handler(handler);
        }
    }
}

pub(super) fn default_field_reference(source: &mut Value) {
    if let Some(reference) = source.get_mut("fieldRef") {
        reference.set_default("apiVersion", "v1");
    }
}

fn default_handler(handler: &mut Value) {
    if let Some(get) = handler.get_mut("httpGet") {
        get.set_default("path", "/");
        get.set_default("scheme", "HTTP");
    }
    if let Some(grpc) = handler.get_mut("grpc") {
        grpc.set_default("service", "");
    }
}

fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    let is_latest = tag.map_or(digest.is_empty() && !image.is_empty(), |tag| tag == "latest");
    if is_latest { "Always" } else { "IfNotPresent" }
}
