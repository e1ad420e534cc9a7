//! Credential plugins: when they run, and what they are told.

use std::fs;

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use kube_lookout_testkit::eventually;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::pki::{DAY, Issued, client};
use super::server::Server;
use super::{KubeconfigFile, SECRET, assert_none, base64, credentials_seen, merged};

const VERSION: &str = "client.authentication.k8s.io/v1";

/// Prints a file, and records the input of each run.
struct Plugin(TempDir);

impl Plugin {
    fn printing(status: &Value) -> Self {
        let plugin = Self(tempfile::tempdir().unwrap());
        plugin.print(status);
        plugin
    }

    fn print(&self, status: &Value) {
        self.print_text(&credential(status).to_string());
    }

    fn print_text(&self, text: &str) {
        fs::write(self.0.path().join("output"), text).unwrap();
    }

    fn user(&self) -> Value {
        let script = r#"printf '%s\n' "$KUBERNETES_EXEC_INFO" >> "$FOLDER/runs"; cat "$FOLDER/output""#;
        let env = json!([{"name": "FOLDER", "value": self.0.path()}]);
        json!({"exec": {"apiVersion": VERSION, "interactiveMode": "IfAvailable", "command": "sh", "args": ["-c", script], "env": env}})
    }

    fn runs(&self) -> Vec<Value> {
        let runs = fs::read_to_string(self.0.path().join("runs")).unwrap_or_default();
        serde_json::Deserializer::from_str(&runs).into_iter().map(Result::unwrap).collect()
    }
}

fn credential(status: &Value) -> Value {
    json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})
}

fn certificate(issued: &Issued) -> Value {
    json!({"clientCertificateData": issued.pem(), "clientKeyData": issued.key_pem()})
}

fn expiring(status: Value, seconds: i64) -> Value {
    let expiry = Timestamp::now() + SignedDuration::from_secs(seconds);
    merged(status, &json!({"expirationTimestamp": expiry.to_string()}))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plugin_runs_once_for_as_long_as_its_credential_is_valid() {
    let (_server, cluster) = Server::ordinary().await;
    let token = || json!({"token": "abc"});
    let mut runs = Vec::new();
    for status in [token(), expiring(token(), DAY), expiring(token(), 55), certificate(&client("alice").self_signed())]
    {
        let plugin = Plugin::printing(&status);
        let client = KubeconfigFile::new(&cluster, &plugin.user()).connect().await.unwrap();
        try_join_all([(); 10].map(|()| credentials_seen(&client))).await.unwrap();
        runs.push(plugin.runs().len());
    }
    assert_eq!(runs, [1; 4]);
}

/// The server here refuses nothing, so no 401 prompts the renewal.
#[tokio::test(flavor = "multi_thread")]
async fn no_request_is_sent_with_an_expired_credential() {
    let (_server, cluster) = Server::ordinary().await;
    let bob = certificate(&client("bob").self_signed());
    let mut clients = Vec::new();
    for first in [
        expiring(certificate(&client("alice").self_signed()), 2),
        certificate(&client("alice").valid(-DAY, 2).self_signed()),
        expiring(json!({"token": "abc"}), 2),
    ] {
        let plugin = Plugin::printing(&first);
        let client = KubeconfigFile::new(&cluster, &plugin.user()).connect().await.unwrap();
        plugin.print(&bob);
        clients.push((client, plugin));
    }
    let expired = Timestamp::now() + SignedDuration::from_secs(2);
    eventually(true, async || Timestamp::now() > expired).await;
    for (client, plugin) in clients {
        assert_eq!(try_join_all([(); 5].map(|()| credentials_seen(&client))).await.unwrap(), ["bob"; 5]);
        assert_eq!(plugin.runs().len(), 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plugin_that_fails_after_the_expiry_fails_requests_until_it_works() {
    let (_server, cluster) = Server::ordinary().await;
    let plugin = Plugin::printing(&expiring(certificate(&client("alice").self_signed()), 1));
    let client = KubeconfigFile::new(&cluster, &plugin.user()).connect().await.unwrap();
    plugin.print_text(SECRET);
    let names_the_plugin = |error: String| error.ends_with("plugin \"sh\" printed no ExecCredential");
    eventually(true, async || credentials_seen(&client).await.is_err_and(names_the_plugin)).await;
    plugin.print(&json!({"token": "new"}));
    eventually(Ok("Bearer new".into()), async || credentials_seen(&client).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_credential_that_comes_expired_is_used_and_is_renewed_once_a_second() {
    let (_server, cluster) = Server::ordinary().await;
    let plugin = Plugin::printing(&expiring(json!({"token": "abc"}), -DAY));
    let start = std::time::Instant::now();
    let client = KubeconfigFile::new(&cluster, &plugin.user()).connect().await.unwrap();
    for _ in 0..50 {
        assert_eq!(credentials_seen(&client).await.unwrap(), "Bearer abc");
    }
    assert!(plugin.runs().len() as u64 <= 1 + start.elapsed().as_secs(), "{} runs", plugin.runs().len());
}

#[tokio::test(flavor = "multi_thread")]
async fn output_and_precedence_are_as_in_kubectl() {
    let (_server, cluster) = Server::ordinary().await;
    let alice = client("alice").self_signed();
    let output = |status| credential(&status).to_string();
    let token = output(json!({"token": "abc"}));
    let own_certificate =
        json!({"client-certificate-data": base64(alice.pem()), "client-key-data": base64(alice.key_pem())});
    let missing = json!({"exec": {"command": "./missing", "installHint": "ask your administrator"}});
    let mut mismatches = Vec::new();
    for (case, output, settings, expected) in [
        ("both", output(merged(certificate(&alice), &json!({"token": "abc"}))), json!({}), Ok("alice, Bearer abc")),
        ("empty members", output(json!({"token": "abc", "clientKeyData": ""})), json!({}), Ok("Bearer abc")),
        (
            "YAML",
            format!("apiVersion: {VERSION}\nkind: ExecCredential\nstatus:\n  token: abc"),
            json!({}),
            Ok("Bearer abc"),
        ),
        ("a token comes first", token.clone(), json!({"token": "own"}), Ok("Bearer own")),
        ("a certificate comes first", token.clone(), own_certificate, Ok("alice")),
        ("nothing", output(json!({})), json!({}), Err("neither a token nor a certificate")),
        ("half a pair", output(json!({"clientKeyData": SECRET})), json!({}), Err("only one of")),
        ("a bad date", output(json!({"token": SECRET, "expirationTimestamp": SECRET})), json!({}), Err("expiration")),
        ("a bad token", output(json!({"token": format!("{SECRET}\n.")})), json!({}), Err("token")),
        ("another version", token.replace("/v1", "/v1beta1"), json!({}), Err("apiVersion")),
        ("not installed", token.clone(), missing, Err("cannot be run")),
    ] {
        let plugin = Plugin::printing(&json!({}));
        plugin.print_text(&output);
        let file = KubeconfigFile::new(&cluster, &merged(plugin.user(), &settings));
        mismatches.extend(file.mismatch(case, expected).await);
    }
    assert_none(&mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plugin_is_told_what_kubectl_tells_it() {
    let (_server, cluster) = Server::ordinary().await;
    let extension = json!({"name": "client.authentication.k8s.io/exec", "extension": {"audience": "test"}});
    let settings =
        json!({"tls-server-name": "api.example.test", "disable-compression": true, "extensions": [extension]});
    let plugin = Plugin::printing(&json!({"token": "abc"}));
    let user = merged(plugin.user(), &json!({"exec": {"provideClusterInfo": true, "interactiveMode": "Never"}}));
    let file = KubeconfigFile::new(&merged(cluster, &settings), &user);
    file.through_kubectl().unwrap();
    file.through_lookout().await.unwrap();
    let runs = plugin.runs();
    assert_eq!(runs.last(), runs.first());
}
