//! How a server's address is read, and which credentials go to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::Response;
use serde_json::json;

use super::pki::{authority, serving};
use super::server::{Server, echo, presenting};
use super::{KubeconfigFile, SECRET, assert_none, base64, merged};

#[tokio::test(flavor = "multi_thread")]
async fn an_address_without_a_scheme_is_plain_http_and_gets_no_credentials() {
    let server = Server::start(None, echo).await;
    let address = server.address;
    let ca = base64(authority("ca").self_signed().pem());
    let mut mismatches = Vec::new();
    for (cluster, expected) in [
        (json!({"server": address}), Ok("")),
        (json!({"server": format!("{address}/")}), Ok("")),
        (json!({"server": format!("localhost:{}", address.port())}), Ok("")),
        (json!({"server": address, "certificate-authority-data": ca}), Ok("")),
        (json!({"server": address, "insecure-skip-tls-verify": true}), Ok("")),
        (json!({"server": format!("http://{address}")}), Ok("")),
        (json!({"server": format!("HTTP://{address}/prefix")}), Ok("")),
        (json!({"server": format!("{address}/prefix")}), Err("a URL or a host:port pair")),
        (json!({"server": format!("ftp://{address}")}), Err("must begin with")),
    ] {
        let file = KubeconfigFile::new(&cluster, &json!({"token": SECRET}));
        mismatches.extend(file.mismatch(&cluster.to_string(), expected).await);
    }
    assert_none(&mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn tokens_and_passwords_have_kubectls_precedence() {
    let (_server, cluster) = Server::ordinary().await;
    let mut mismatches = Vec::new();
    for (user, expected) in [
        (json!({"token": "inline", "tokenFile": "token"}), Ok("Bearer filed")),
        (json!({"token": "inline", "tokenFile": "missing"}), Ok("Bearer inline")),
        (json!({"tokenFile": "missing"}), Err("missing")),
        (json!({"username": "a", "password": "b"}), Ok("Basic YTpi")),
        (json!({"username": "a"}), Ok("Basic YTo=")),
        (json!({"username": "a", "password": SECRET, "token": SECRET}), Err("both")),
        (json!({"token": format!("{SECRET}\nmore")}), Err("token")),
        (json!({"auth-provider": {"name": "gcp", "config": {"id-token": SECRET}}}), Err("\"gcp\"")),
    ] {
        let file = KubeconfigFile::new(&cluster, &user);
        file.write("token", "filed\n");
        mismatches.extend(file.mismatch(&user.to_string(), expected).await);
    }
    assert_none(&mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_https_proxy_is_verified_as_the_server_is() {
    let ca = authority("ca").self_signed();
    let server = Server::start(Some(presenting(&[&serving().signed_by(&ca)])), echo).await;
    let certificate = serving().with("basicConstraints", "CA:TRUE").self_signed();
    let tunnels = Arc::new(AtomicUsize::new(0));
    let counted = tunnels.clone();
    let proxy = Server::start(Some(presenting(&[&certificate])), move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        Response::default()
    });
    let proxy = proxy.await;
    let mut mismatches = Vec::new();
    for (case, trusted, expected) in
        [("trusted", ca.pem() + &certificate.pem(), Ok("Bearer abc")), ("unknown", ca.pem(), Err("unknown authority"))]
    {
        let cluster = merged(server.cluster(&trusted), &json!({"proxy-url": proxy.url()}));
        mismatches.extend(KubeconfigFile::new(&cluster, &json!({"token": "abc"})).mismatch(case, expected).await);
    }
    assert_none(&mismatches);
    assert_eq!(tunnels.load(Ordering::Relaxed), 2, "one for kubectl and one for Lookout");
}
