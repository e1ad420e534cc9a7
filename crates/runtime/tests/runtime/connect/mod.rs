//! Certificates and credentials in a kubeconfig, with the real kubectl as the control.

mod addresses;
mod client_certificates;
mod oidc;
mod pki;
mod plugins;
mod server;
mod server_certificates;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube_lookout::client::Connect;
use kube_lookout_testkit::Binaries;
use serde_json::{Value, json};
use tempfile::TempDir;

static KUBECTL: LazyLock<PathBuf> = LazyLock::new(|| Binaries::locate(None).unwrap().kubectl);

/// A kubeconfig with one context, in a folder of its own.
struct KubeconfigFile {
    folder: TempDir,
    path: PathBuf,
}

impl KubeconfigFile {
    fn new(cluster: &Value, user: &Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
        });
        std::fs::write(&path, config.to_string()).unwrap();
        Self { folder, path }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), content).unwrap();
    }

    async fn connect(&self) -> Result<kube::Client, String> {
        Connect::default().kubeconfig(&self.path).connect().await.map_err(|error| error.to_string())
    }

    /// The credentials that the server sees from a new client.
    async fn through_lookout(&self) -> Result<String, String> {
        credentials_seen(&self.connect().await?).await
    }

    fn through_kubectl(&self) -> Result<String, String> {
        kubectl(&self.path, &["get", "--raw=/credentials"])
    }

    /// Describes how kubectl or Lookout departs from what is expected: either the credentials that the server sees, or
    /// a refusal. Lookout's refusal must contain the given cause.
    async fn mismatch(&self, case: &str, expected: Result<&str, &str>) -> Option<String> {
        let control = self.through_kubectl();
        if control.as_deref().ok() != expected.ok() {
            return Some(format!("{case}: kubectl gives {control:?}"));
        }
        match (self.through_lookout().await, expected) {
            (Ok(seen), Ok(expected)) if seen == expected => None,
            (Err(error), Err(cause)) if error.contains(cause) && !error.contains(SECRET) => None,
            (actual, _) => Some(format!("{case}: expected {expected:?}, but Lookout gives {actual:?}")),
        }
    }
}

/// A credential that no error may quote.
const SECRET: &str = "hunter2";

fn kubectl(kubeconfig: impl AsRef<Path>, arguments: &[&str]) -> Result<String, String> {
    let mut command = std::process::Command::new(&*KUBECTL);
    command.args(arguments).env("KUBECONFIG", kubeconfig.as_ref()).env("KUBERC", "off");
    let output = command.env_remove("KUBERNETES_SERVICE_HOST").stdin(Stdio::null()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

async fn credentials_seen(client: &kube::Client) -> Result<String, String> {
    let request = http::Request::get("/credentials").body(Vec::new()).unwrap();
    client.request_text(request).await.map_err(|error| kube_lookout::report(&error))
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// `base` with the members of `patch` added, or removed where they are null.
fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

fn assert_none(mismatches: &[String]) {
    assert!(mismatches.is_empty(), "{} cases differ:\n{}", mismatches.len(), mismatches.join("\n"));
}
