//! Two controllers of one kind: one runs the server, and one keeps the settings for its backups.

use std::sync::Arc;

use anyhow::Context as _;
use base64::prelude::{BASE64_URL_SAFE, Engine};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::{CustomResource, ResourceExt};
use kube_lookout::context::{Manifest, Target};
use kube_lookout::controller::Cleanup;
use kube_lookout::{Action, Context, Controller, Manager};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
#[kube(group = "lookout.example", version = "v1", kind = "Database", namespaced)]
#[kube(status = "Value", schema = "disabled")]
#[serde(rename_all = "camelCase")]
pub(crate) struct DatabaseSpec {
    version: String,
    /// A Secret with a certificate and its key.
    tls_from: Option<String>,
    /// The URL of a bucket.
    backup_to: Option<String>,
}

pub(crate) fn add_to(manager: &Manager) {
    manager
        .add(Controller::new("servers", serve).finalizer("lookout.example/role", clean_up).failure_condition("Ready"));
    manager.add(Controller::new("backups", configure_backups));
}

async fn serve(database: Arc<Database>, cx: Context<Database>) -> anyhow::Result<Action> {
    let name = database.name_any();
    // If someone deletes this Secret, it gets a new password, while the volume still has the old one.
    cx.create_child_once(secret(&format!("{name}-password"), &json!({"password": new_password()?}))).await?;
    if let Some(source) = &database.spec.tls_from {
        let source = cx.get::<Secret>(source).await?.with_context(|| format!("there is no Secret {source:?}"))?;
        let copy = json!({"metadata": {"name": format!("{name}-tls")}, "data": source.data});
        cx.apply_child(Manifest::<Secret>::partial(copy)).await?;
    }
    cx.prune::<Secret>().await?;

    // Kubernetes lets no namespaced object own a cluster-scoped one, so the finalizer deletes this.
    cx.apply(role_for(&database)).await?;
    let server = cx.apply_child(stateful_set_for(&database)).await?;
    let is_ready = server.status.as_ref().and_then(|status| status.ready_replicas) == Some(1);
    let ready = cx.condition("Ready", is_ready, if is_ready { "Serving" } else { "Starting" }, "");
    cx.apply_status(json!({"conditions": [ready]})).await?;
    Ok(Action::done())
}

async fn clean_up(database: Arc<Database>, cx: Context<Database>) -> anyhow::Result<Cleanup> {
    cx.delete(Target::<ClusterRole>::named("", &role_name(&database))).await?;
    Ok(Cleanup::Done)
}

async fn configure_backups(database: Arc<Database>, cx: Context<Database>) -> anyhow::Result<Action> {
    let bucket = &database.spec.backup_to;
    if let Some(url) = bucket {
        cx.apply_child(secret(&format!("{}-backup", database.name_any()), &json!({"url": url}))).await?;
    }
    cx.prune::<Secret>().await?;
    let reason = if bucket.is_some() { "BucketSet" } else { "NoBucket" };
    cx.apply_status(json!({"conditions": [cx.condition("BackupsConfigured", bucket.is_some(), reason, "")]})).await?;
    Ok(Action::done())
}

fn new_password() -> anyhow::Result<String> {
    let mut bytes = [0; 24];
    getrandom::getrandom(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(BASE64_URL_SAFE.encode(bytes))
}

fn secret(name: &str, text: &Value) -> Manifest<Secret> {
    Manifest::partial(json!({"metadata": {"name": name}, "stringData": text}))
}

fn role_name(database: &Database) -> String {
    format!("database:{}:{}", database.namespace().unwrap_or_default(), database.name_any())
}

/// Whoever is bound to it in the database's namespace may read the password.
fn role_for(database: &Database) -> Manifest<ClusterRole> {
    let password = format!("{}-password", database.name_any());
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": [password], "verbs": ["get"]});
    Manifest::partial(json!({"metadata": {"name": role_name(database)}, "rules": [rule]}))
}

fn stateful_set_for(database: &Database) -> Manifest<StatefulSet> {
    let name = database.name_any();
    let labels = json!({"database": name});
    let password = json!({"secretKeyRef": {"name": format!("{name}-password"), "key": "password"}});
    let tls = ["-c", "ssl=on", "-c", "ssl_cert_file=/tls/tls.crt", "-c", "ssl_key_file=/tls/tls.key"];
    let pod = json!({
        "securityContext": {"fsGroup": 999},
        "containers": [{
            "name": "postgres",
            "image": format!("postgres:{}", database.spec.version),
            "args": database.spec.tls_from.as_ref().map(|_| tls),
            "env": [{"name": "POSTGRES_PASSWORD", "valueFrom": password}, {"name": "PGDATA", "value": "/data/postgres"}],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "tls", "mountPath": "/tls"}],
        }],
        "volumes": [{"name": "tls", "secret": {"secretName": format!("{name}-tls"), "optional": true, "defaultMode": 0o440}}],
    });
    let storage = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    Manifest::partial(json!({
        "metadata": {"name": name},
        "spec": {
            "serviceName": name,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage}],
        },
    }))
}
