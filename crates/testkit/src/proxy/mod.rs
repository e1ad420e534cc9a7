//! A proxy on loopback, in front of a [`ControlPlane`], that breaks requests on cue.

mod serve;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::error::Step;
use crate::{ControlPlane, Result};

/// Passes requests on to the API server, under their own credentials, until it is told otherwise.
///
/// It runs on the Tokio runtime that started it, and ends when it is dropped.
pub struct FaultProxy {
    shared: Arc<Shared>,
    kubeconfig: NamedTempFile,
    _stop: DropGuard,
}

/// A request that reached the proxy.
#[derive(Debug, Clone)]
pub struct Request {
    uri: http::Uri,
}

/// What to do with a request instead of passing it on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Fault {
    /// Answer that the version asked for is too old, as the server does: a 410 within the stream of a watch.
    Expire,
}

type Rule = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

struct Shared {
    upstream: kube::Client,
    rule: Mutex<Rule>,
    stop: CancellationToken,
    /// Cancelled, and replaced, to cut the connections that exist.
    connections: Mutex<CancellationToken>,
}

impl FaultProxy {
    /// Listens on a free port, with the API server's own certificate.
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.step("listen")?;
        let url = format!("https://{}", listener.local_addr().step("listen")?);
        let mut kubeconfig = NamedTempFile::new().step("write a kubeconfig")?;
        kubeconfig.write_all(plane.kubeconfig_for(&url).as_bytes()).step("write a kubeconfig")?;

        let stop = CancellationToken::new();
        let shared = Arc::new(Shared {
            upstream: serve::anonymous_client(plane).await?,
            rule: Mutex::new(Box::new(|_| None)),
            connections: Mutex::new(stop.child_token()),
            stop: stop.clone(),
        });
        let accepting = serve::accept(listener, serve::acceptor(plane)?, shared.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(accepting));
        Ok(Self { shared, kubeconfig, _stop: stop.drop_guard() })
    }

    /// A kubeconfig file with every right, that leads through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// Decides the fate of each request from now on, in place of any earlier rule.
    pub fn inject(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        std::mem::replace(&mut *self.shared.connections.lock(), self.shared.stop.child_token()).cancel();
    }
}

impl Request {
    /// The value of a query parameter, still escaped.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether it is a watch that goes on from a version, rather than a streaming list.
    pub fn is_resumed_watch(&self) -> bool {
        self.parameter("watch").is_some() && self.parameter("sendInitialEvents").is_none()
    }
}
