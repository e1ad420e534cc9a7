//! What the network controllers need beyond a plain pod.

use kube_lookout_controllers::Config;
use serde_json::{Value, json};

use super::{Manifests, workload};

/// A pod that is not root may listen on it.
const DNS_PORT: u16 = 5353;
/// These are ports of the node itself, so they are unusual ones.
pub(super) const EDGE_ADMIN_PORT: u16 = 10_276;
const VIP_ADMIN_PORT: u16 = 10_277;
/// They serve from the one machine that has the addresses, or that is the gateway.
pub(super) const ON_THE_EDGE: [&str; 2] = ["service-lb", "route"];
pub(super) const EDGE_LABEL: &str = "lookout/edge";
const SHARED_FOLDER: &str = "/run/vip";

/// Loopback, the default, would reach no one.
pub(super) fn with_dns_address(manifests: &Manifests, config: &Config) -> anyhow::Result<Config> {
    let config = config.clone();
    Ok(if chooses_dns_address(manifests, &config) {
        config.set("dns", "address", format!(":{DNS_PORT}"))?
    } else {
        config
    })
}

pub(super) fn dns_service(manifests: &Manifests, config: &Config) -> Option<Value> {
    let port = |protocol: &str| json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": 53, "targetPort": DNS_PORT});
    let spec = json!({"selector": manifests.labels(), "ports": [port("UDP"), port("TCP")]});
    let metadata = manifests.metadata(Some(&manifests.namespace), &format!("{}-dns", manifests.name));
    chooses_dns_address(manifests, config)
        .then(|| json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
}

fn chooses_dns_address(manifests: &Manifests, config: &Config) -> bool {
    manifests.controllers.includes("dns") && config.get("dns", "address").is_none()
}

pub(super) fn is_on_the_edge(manifests: &Manifests) -> bool {
    ON_THE_EDGE.iter().any(|name| manifests.controllers.includes(name))
}

pub(super) fn put_on_the_edge(manifests: &Manifests, pod: &mut Value) {
    let needs = ON_THE_EDGE.into_iter().zip(["NET_BIND_SERVICE", "NET_ADMIN"]);
    let capabilities = needs.filter(|(name, _)| manifests.controllers.includes(name)).map(|(_, capability)| capability);
    put_on_host(pod);
    pod["nodeSelector"] = json!({EDGE_LABEL: "true"});
    pod["containers"][0]["securityContext"]["capabilities"]["add"] = capabilities.collect();
}

/// Only root gets the capabilities that a container adds.
fn put_on_host(pod: &mut Value) {
    pod["hostNetwork"] = json!(true);
    pod["securityContext"]["runAsNonRoot"] = json!(false);
    pod["securityContext"]["runAsUser"] = json!(0);
}

/// A DaemonSet whose pods have keepalived beside the controller, from the same image.
pub(super) fn vip(manifests: &Manifests, config: &Config) -> anyhow::Result<Vec<Value>> {
    let (file, pid) = (format!("{SHARED_FOLDER}/keepalived.conf"), format!("{SHARED_FOLDER}/keepalived.pid"));
    let reload = json!(["sh", "-c", format!("[ ! -s {pid} ] || kill -HUP $(cat {pid})")]);
    let source =
        config.get("vip", "configMap").cloned().unwrap_or_else(|| format!("{}/vips", manifests.namespace).into());
    let config = config.clone().set("vip", "configMap", source)?.set("vip", "output", &*file)?.set(
        "vip",
        "reloadCommand",
        reload,
    )?;
    anyhow::ensure!(
        config.get("vip", "nodeName").is_none(),
        "every pod of the DaemonSet would take vip.nodeName for its own: remove it"
    );
    let (mut template, settings) =
        workload::pod(manifests, &config, VIP_ADMIN_PORT, vec!["--leader-elect=false".into()])?;

    let (pod, mount) = (&mut template["spec"], json!({"name": "shared", "mountPath": SHARED_FOLDER}));
    let start = format!(
        "until [ -s {file} ]; do sleep 1; done; rm -f {pid}; exec keepalived --dont-fork --log-console --use-file={file} --pid={pid}"
    );
    let keepalived = json!({
        "name": "keepalived",
        "image": manifests.image,
        "command": ["sh", "-c", start],
        "volumeMounts": [mount],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW"]}},
    });
    put_on_host(pod);
    pod["shareProcessNamespace"] = json!(true);
    pod["nodeSelector"] = config.get("vip", "nodeSelector").cloned().unwrap_or_else(|| json!({}));
    push(&mut pod["containers"][0]["volumeMounts"], mount);
    push(&mut pod["containers"], keepalived);
    push(&mut pod["volumes"], json!({"name": "shared", "emptyDir": {}}));

    let spec = json!({"selector": {"matchLabels": manifests.labels()}, "template": template});
    let metadata = manifests.metadata(Some(&manifests.namespace), &manifests.name);
    Ok(settings
        .into_iter()
        .chain([json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec})])
        .collect())
}

fn push(list: &mut Value, item: Value) {
    *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
}
