//! Points the real server at webhooks that a test serves on loopback.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube_lookout::webhook::Certificate;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::error::Step;
use crate::tls::Issued;
use crate::{Error, Kubectl, Result};

const PATIENCE: Duration = Duration::from_secs(60);
const INTERVAL: Duration = Duration::from_millis(100);
const PROBE_LABEL: &str = "lookout/webhook-probe";

/// A certificate for loopback, with which an operator's own manifests can be made to reach its webhooks in a test.
///
/// ```no_run
/// # use kube_lookout::{Manager, webhook::Webhooks};
/// # use kube_lookout_testkit::{ControlPlane, WebhookHost};
/// # async fn example(cluster: &ControlPlane, manager: &Manager, webhooks: Webhooks) -> Result<(), Box<dyn std::error::Error>> {
/// let host = WebhookHost::new()?;
/// let server = webhooks.listen("127.0.0.1:0", host.certificate()).await?;
/// let _installed = host.install(&cluster.kubectl(), server.address(), std::fs::read("deploy/webhooks.yaml")?)?;
/// manager.add_webhooks(server);
/// # Ok(()) }
/// ```
pub struct WebhookHost {
    folder: TempDir,
    authority: String,
}

/// Admission webhooks that are in force. Dropping this removes them; definitions of custom resources stay.
#[must_use]
pub struct InstalledWebhooks {
    kubectl: Kubectl,
    /// Each with the marker of its probe.
    configurations: Vec<(Value, String)>,
}

impl WebhookHost {
    /// Makes a certificate in a temporary folder.
    pub fn new() -> Result<Self> {
        let mut this = Self { folder: tempfile::tempdir().step("make a folder")?, authority: String::new() };
        this.rotate().map(|()| this)
    }

    /// The folder that has `tls.crt` and `tls.key`, for an operator in another process.
    pub fn directory(&self) -> &Path {
        self.folder.path()
    }

    /// What to serve with.
    pub fn certificate(&self) -> Certificate {
        Certificate::in_directory(self.directory())
    }

    /// What a client must trust, in PEM.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    /// Replaces the files with a certificate from a new authority. [Install](Self::install) again to have that trusted.
    pub fn rotate(&mut self) -> Result<()> {
        let Issued { authority, certificate, key } = Issued::new("webhook").step("make a certificate")?;
        self.authority = authority;
        let write = |name: &str, pem: String| std::fs::write(self.directory().join(name), pem);
        write("tls.key", key).and_then(|()| write("tls.crt", certificate)).step("write a certificate")
    }

    /// Applies manifests, with each admission and conversion webhook in them led to `address` under the path that it has.
    /// It blocks until the server acts on them.
    pub fn install(
        &self,
        kubectl: &Kubectl,
        address: SocketAddr,
        manifests: impl AsRef<[u8]>,
    ) -> Result<InstalledWebhooks> {
        let mut installed = InstalledWebhooks { kubectl: kubectl.clone(), configurations: Vec::new() };
        let printed =
            kubectl.run_with_input(["create", "--dry-run=client", "--validate=false", "-o=json", "-f=-"], manifests)?;
        for object in serde_json::Deserializer::from_str(&printed).into_iter::<Value>() {
            let (mut object, marker) = (object.step("read the manifests")?, format!("probe-{:x}", fastrand::u64(..)));
            if let Some(webhooks) = object.get_mut("webhooks").and_then(Value::as_array_mut) {
                for webhook in &mut *webhooks {
                    self.redirect(&mut webhook["clientConfig"], address)?;
                    push(
                        &mut webhook["objectSelector"]["matchExpressions"],
                        json!({"key": PROBE_LABEL, "operator": "DoesNotExist"}),
                    );
                }
                webhooks.push(probe_webhook(&marker, address));
                kubectl.apply(object.to_string())?;
                installed.configurations.push((object, marker.clone()));
                wait_until("call its webhooks", || is_probed(kubectl, &marker))?;
            } else if let Some(client) = object.pointer_mut("/spec/conversion/webhook/clientConfig") {
                self.redirect(client, address)?;
                push(&mut object["spec"]["names"]["categories"], json!(marker));
                kubectl.apply(object.to_string())?;
                wait_until("serve the custom resource", || is_discovered(kubectl, &object["spec"], &marker))?;
            } else {
                kubectl.apply(object.to_string())?;
            }
        }
        Ok(installed)
    }

    fn redirect(&self, client: &mut Value, address: SocketAddr) -> Result<()> {
        let url = client["url"].as_str().map(str::parse::<http::Uri>).transpose().step("read the URL of a webhook")?;
        let path = url.as_ref().map(http::Uri::path).or(client["service"]["path"].as_str()).unwrap_or("/");
        *client = json!({"url": loopback_url(address, path), "caBundle": BASE64_STANDARD.encode(&self.authority)});
        Ok(())
    }
}

impl Drop for InstalledWebhooks {
    fn drop(&mut self) {
        for (configuration, marker) in &self.configurations {
            if self.kubectl.run_with_input(["delete", "-f=-"], configuration.to_string()).is_ok() {
                _ = wait_until("forget its webhooks", || !is_probed(&self.kubectl, marker));
            }
        }
    }
}

/// The server loads a configuration as a whole, so one more webhook in it, which always fails, shows when it has.
fn probe_webhook(marker: &str, address: SocketAddr) -> Value {
    json!({
        "name": format!("{marker}.lookout.test"),
        "clientConfig": {"url": loopback_url(address, &format!("/{marker}"))},
        "rules": [{"apiGroups": ["scheduling.k8s.io"], "apiVersions": ["v1"], "resources": ["priorityclasses"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {PROBE_LABEL: marker}},
        // It fails as it is evaluated, so no call is made.
        "matchConditions": [{"name": marker, "expression": format!("object.metadata.labels['no-{marker}'] == ''")}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    })
}

fn is_probed(kubectl: &Kubectl, marker: &str) -> bool {
    let metadata = json!({"name": "probe", "labels": {PROBE_LABEL: marker}});
    let probe =
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata, "value": 0});
    let created = kubectl.run_with_input(["create", "--dry-run=server", "--validate=false", "-f=-"], probe.to_string());
    created.is_err_and(|error| error.0.contains(marker))
}

fn is_discovered(kubectl: &Kubectl, spec: &Value, category: &str) -> bool {
    let mut served = spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
    served.all(|version| {
        let [group, version] = [&spec["group"], &version["name"]].map(|text| text.as_str().unwrap_or_default());
        kubectl
            .run(["get", "--raw", &format!("/apis/{group}/{version}")])
            .is_ok_and(|resources| resources.contains(category))
    })
}

fn loopback_url(address: SocketAddr, path: &str) -> String {
    format!("https://127.0.0.1:{}{path}", address.port())
}

fn push(list: &mut Value, item: Value) {
    *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
}

fn wait_until(deed: &str, is_done: impl Fn() -> bool) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() {
        if Instant::now() > deadline {
            return Err(Error(format!("the server did not {deed} within {PATIENCE:?}")));
        }
        std::thread::sleep(INTERVAL);
    }
    Ok(())
}
