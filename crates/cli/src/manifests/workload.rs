//! The Deployment, and the ConfigMap of its settings.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kube_lookout_controllers::Config;
use serde_json::{Value, json};

use super::{Manifests, network};

const ADMIN_PORT: u16 = 8080;
const CONFIG_FOLDER: &str = "/etc/lookout";
const CONFIG_FILE: &str = "config.yaml";

pub(super) fn deployment(manifests: &Manifests, config: &Config) -> anyhow::Result<Vec<Value>> {
    let mut flags = vec![
        format!("--leader-elect-resource-name={}", manifests.name),
        format!("--leader-elect-resource-namespace={}", manifests.namespace),
    ];
    flags.extend(manifests.shards.map(|shards| format!("--shards={shards}")));
    let admin_port = if network::is_on_the_edge(manifests) { network::EDGE_ADMIN_PORT } else { ADMIN_PORT };
    let (mut pod, settings) = pod(manifests, &network::with_dns_address(manifests, config)?, admin_port, flags)?;
    let selector = json!({"matchLabels": manifests.labels()});
    let spread =
        json!({"weight": 100, "podAffinityTerm": {"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}});
    pod["spec"]["affinity"] = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [spread]}});
    if network::is_on_the_edge(manifests) {
        network::put_on_the_edge(manifests, &mut pod["spec"]);
    }

    let spec = json!({
        "replicas": manifests.replicas,
        // A replica with other controllers or shards is refused for as long as an old one runs.
        "strategy": {"type": "Recreate"},
        "selector": selector,
        "template": pod,
    });
    let metadata = manifests.metadata(Some(&manifests.namespace), &manifests.name);
    Ok(settings
        .into_iter()
        .chain([json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})])
        .collect())
}

/// Gives the template of a pod that runs the controllers, and the ConfigMap of their settings if they have any.
pub(super) fn pod(
    manifests: &Manifests,
    config: &Config,
    admin_port: u16,
    flags: Vec<String>,
) -> anyhow::Result<(Value, Option<Value>)> {
    warn_of_missing(manifests, config);
    let (config, sources) = with_files_in_a_secret(manifests, config.clone().only(&manifests.controllers))?;
    let mut pod = json!({
        "metadata": {"labels": manifests.labels()},
        "spec": {
            "serviceAccountName": manifests.name,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container(manifests, admin_port, flags, config != Config::default())],
        },
    });
    if config == Config::default() {
        return Ok((pod, None));
    }
    let settings = serde_saphyr::to_string(&config)?;
    // The file is read once, so a change must replace the pods.
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&settings);
    pod["metadata"]["annotations"] = json!({"lookout/config-digest": format!("h{digest:016x}")});
    pod["spec"]["volumes"] = json!([{"name": "config", "projected": {"sources": sources}}]);
    let metadata = manifests.metadata(Some(&manifests.namespace), &manifests.name);
    Ok((
        pod,
        Some(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {CONFIG_FILE: settings}})),
    ))
}

fn warn_of_missing(manifests: &Manifests, config: &Config) {
    for controller in manifests.controllers.controllers() {
        for setting in
            controller.settings().filter(|it| it.is_required && config.get(controller.name, it.name).is_none())
        {
            tracing::warn!("the pods will not start until --config has {}.{}", controller.name, setting.name);
        }
    }
}

/// Gives the sources of the config's folder too. No key is printed, so the user makes that Secret.
fn with_files_in_a_secret(manifests: &Manifests, mut config: Config) -> anyhow::Result<(Config, Vec<Value>)> {
    let (Manifests { name, namespace, .. }, mut flags) = (manifests, String::new());
    for (controller, setting, path) in config.input_files() {
        config = config.set(controller, setting, setting)?;
        flags += &format!(" --from-file={setting}={}", crate::output::quoted(&path));
    }
    let mut sources = vec![json!({"configMap": {"name": name}})];
    if !flags.is_empty() {
        tracing::warn!(
            "the pods need their files: kubectl create secret generic {name}-files --namespace={namespace}{flags}"
        );
        sources.push(json!({"secret": {"name": format!("{name}-files")}}));
    }
    Ok((config, sources))
}

fn container(manifests: &Manifests, admin_port: u16, flags: Vec<String>, has_config: bool) -> Value {
    let mut arguments = vec!["run".into(), format!("--controllers={}", manifests.controllers.as_list())];
    arguments.extend(flags.into_iter().chain([format!("--admin-address=:{admin_port}")]));
    arguments.extend(has_config.then(|| format!("--config={CONFIG_FOLDER}/{CONFIG_FILE}")));
    let probe = |path: &str, failures: u32| json!({"httpGet": {"path": path, "port": "admin"}, "timeoutSeconds": 5, "failureThreshold": failures});
    let mut container = json!({
        "name": "lookout",
        "image": manifests.image,
        "command": ["lookout"],
        "args": arguments,
        "ports": [{"name": "admin", "containerPort": admin_port}],
        "readinessProbe": probe("/readyz", 3),
        // Nothing answers while it first watches the Lease of kube-controller-manager.
        "startupProbe": probe("/healthz", 60),
        "livenessProbe": probe("/healthz", 3),
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    if has_config {
        container["volumeMounts"] = json!([{"name": "config", "mountPath": CONFIG_FOLDER, "readOnly": true}]);
    }
    container
}
