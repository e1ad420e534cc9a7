//! The Deployment, and the ConfigMap of its settings.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kube_lookout_controllers::Config;
use serde_json::{Value, json};

use super::Manifests;

const ADMIN_PORT: u16 = 8080;
const CONFIG_FOLDER: &str = "/etc/lookout";
const CONFIG_FILE: &str = "config.yaml";

pub(super) fn objects(manifests: &Manifests, config: &Config) -> anyhow::Result<Vec<Value>> {
    let (metadata, labels) = (manifests.metadata(Some(&manifests.namespace), &manifests.name), manifests.labels());
    let (config, sources) = with_files_in_a_secret(manifests, config.clone())?;
    let settings = (config != Config::default()).then(|| serde_saphyr::to_string(&config)).transpose()?;
    let spread = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}});
    let mut pod = json!({
        "metadata": {"labels": labels},
        "spec": {
            "serviceAccountName": manifests.name,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
            "affinity": {"podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": spread}],
            }},
            "containers": [container(manifests, settings.is_some())],
        },
    });
    let mut objects = Vec::new();
    if let Some(settings) = settings {
        // The file is read once, so a change must replace the pods.
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&settings);
        pod["metadata"]["annotations"] = json!({"lookout/config-digest": format!("h{digest:016x}")});
        pod["spec"]["volumes"] = json!([{"name": "config", "projected": {"sources": sources}}]);
        objects.push(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {CONFIG_FILE: settings}}),
        );
    }
    let spec = json!({
        "replicas": manifests.replicas,
        // A replica with other controllers or shards is refused for as long as an old one runs.
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": labels},
        "template": pod,
    });
    objects.push(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}));
    Ok(objects)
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

fn container(manifests: &Manifests, has_config: bool) -> Value {
    let mut arguments = vec![
        "run".into(),
        format!("--controllers={}", manifests.controllers.as_list()),
        format!("--leader-elect-resource-name={}", manifests.name),
        format!("--leader-elect-resource-namespace={}", manifests.namespace),
        format!("--admin-address=:{ADMIN_PORT}"),
    ];
    arguments.extend(manifests.shards.map(|shards| format!("--shards={shards}")));
    arguments.extend(has_config.then(|| format!("--config={CONFIG_FOLDER}/{CONFIG_FILE}")));
    let probe = |path: &str, failures: u32| json!({"httpGet": {"path": path, "port": "admin"}, "timeoutSeconds": 5, "failureThreshold": failures});
    let mut container = json!({
        "name": "lookout",
        "image": manifests.image,
        "command": ["lookout"],
        "args": arguments,
        "ports": [{"name": "admin", "containerPort": ADMIN_PORT}],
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
