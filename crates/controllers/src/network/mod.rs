//! Controllers that bring traffic to pods.

mod addresses;
mod backends;
pub(crate) mod dns;
pub(crate) mod endpoints;
pub(crate) mod ingress_ip;
pub(crate) mod route;
pub(crate) mod service_lb;
pub(crate) mod vip;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use kube_lookout::Manager;
use tokio::net::{TcpListener, TcpStream};

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The server cannot try out what happens outside it.
fn refuse_dry_run(manager: &Manager) -> anyhow::Result<()> {
    anyhow::ensure!(!manager.is_dry_run(), "it changes things outside the cluster, so it has no dry run");
    Ok(())
}

/// Waits out any failure, such as a shortage of descriptors.
async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
