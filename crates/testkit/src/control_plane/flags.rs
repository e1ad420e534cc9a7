//! The servers' command lines. Both run in the `run` folder, so no path of the user's appears in a flag.

use std::io;
use std::net::TcpListener;

use super::Builder;

#[derive(Clone, Copy)]
pub(super) struct Ports {
    pub(super) api: u16,
    etcd: u16,
    etcd_peer: u16,
}

impl Ports {
    /// Another process may take one before a server does.
    pub(super) fn free() -> io::Result<Self> {
        let [api, etcd, etcd_peer] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0"));
        let port = |listener: &TcpListener| listener.local_addr().map(|address| address.port());
        let listeners = [api?, etcd?, etcd_peer?];
        Ok(Self { api: port(&listeners[0])?, etcd: port(&listeners[1])?, etcd_peer: port(&listeners[2])? })
    }
}

pub(super) fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

pub(super) fn etcd(options: &Builder, ports: Ports) -> Vec<String> {
    let (client, peer) = (url(ports.etcd), url(ports.etcd_peer));
    let mut flags = vec![
        "--data-dir=../etcd".into(),
        format!("--listen-client-urls={client}"),
        format!("--advertise-client-urls={client}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
        // A lone member has no one to wait for before it elects itself.
        "--heartbeat-interval=20".into(),
        "--election-timeout=200".into(),
    ];
    for side in ["", "peer-"] {
        let tls = ["cert-file=etcd.crt", "key-file=etcd.key", "trusted-ca-file=etcd-ca.crt", "client-cert-auth"];
        flags.extend(tls.map(|flag| format!("--{side}{flag}")));
    }
    flags.extend(options.directory.is_none().then(|| "--unsafe-no-fsync".into()));
    flags
}

pub(super) fn api_server(options: &Builder, ports: Ports) -> Vec<String> {
    let fixed = [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        // Endpoints may not be on loopback.
        "--endpoint-reconciler-type=none",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--tls-cert-file=api.crt",
        "--tls-private-key-file=api.key",
        "--token-auth-file=tokens.csv",
        "--etcd-cafile=etcd-ca.crt",
        "--etcd-certfile=etcd.crt",
        "--etcd-keyfile=etcd.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=service-account.pub",
        "--service-account-signing-key-file=../service-account.key",
    ];
    let mut flags = Vec::from(fixed.map(String::from));
    flags.extend([format!("--secure-port={}", ports.api), format!("--etcd-servers={}", url(ports.etcd))]);
    flags.extend((!options.service_account_admission).then(|| "--disable-admission-plugins=ServiceAccount".into()));
    flags.extend(options.api_server_flags.iter().cloned());
    flags
}
