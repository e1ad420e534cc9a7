//! A proxy on loopback, in front of a [`ControlPlane`], that breaks requests on cue.
//!
//! ```no_run
//! use kube_lookout_testkit::proxy::{Fault, FaultProxy};
//!
//! # async fn example(cluster: kube_lookout_testkit::ControlPlane) -> Result<(), kube_lookout_testkit::Error> {
//! let proxy = FaultProxy::start(&cluster).await?;
//! let informers = kube_lookout::Informers::new(proxy.client().await?);
//!
//! // Force a relist.
//! proxy.inject(|request| request.is_resumed_watch().then_some(Fault::Expire));
//! proxy.cut();
//! # Ok(()) }
//! ```

mod fault;
mod request;
pub(crate) mod serve;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use kube_lookout::client::Connect;
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::fault::Fault;
pub use self::request::Request;
use self::serve::Link;
use crate::error::Step;
use crate::{ControlPlane, Result};

/// Passes requests on to the API server, under their own tokens, until it is told otherwise. It speaks HTTP/2 and
/// HTTP/1.1.
///
/// It runs on the Tokio runtime that started it, and ends when it is dropped.
pub struct FaultProxy {
    shared: Arc<Shared>,
    kubeconfig: NamedTempFile,
    _stop: DropGuard,
}

type Rule = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

struct Shared {
    upstream: kube::Client,
    rule: Mutex<Rule>,
    stop: CancellationToken,
    /// Each is cancelled, and replaced, to act on the connections that exist.
    links: Mutex<Link>,
    log: Mutex<Vec<Request>>,
    /// These three count by their references.
    connections: Arc<()>,
    watches: Arc<()>,
    writes: Arc<()>,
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
            links: Mutex::new(Link { cut: stop.child_token(), freeze: CancellationToken::new() }),
            log: Mutex::default(),
            connections: Arc::default(),
            watches: Arc::default(),
            writes: Arc::default(),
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

    /// A new client for that kubeconfig.
    pub async fn client(&self) -> Result<kube::Client> {
        Connect::default().kubeconfig(self.kubeconfig()).connect().await.step("connect")
    }

    /// Decides the fate of each request from now on, in place of any earlier rule.
    pub fn inject(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    /// Passes every request on again.
    pub fn heal(&self) {
        self.inject(|_| None);
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        std::mem::replace(&mut self.shared.links.lock().cut, self.shared.stop.child_token()).cancel();
    }

    /// Makes every open connection silent without closing it, as a lost route does. Not even pings are answered.
    pub fn freeze(&self) {
        std::mem::take(&mut self.shared.links.lock().freeze).cancel();
    }

    /// The requests since the last call, oldest first.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.shared.log.lock())
    }

    /// How many connections from clients are open. A frozen one counts until it is cut.
    pub fn open_connections(&self) -> usize {
        Arc::strong_count(&self.shared.connections) - 1
    }

    /// How many writes the server has yet to answer.
    pub fn open_writes(&self) -> usize {
        Arc::strong_count(&self.shared.writes) - 1
    }

    /// How many watches are open at the server.
    pub fn open_watches(&self) -> usize {
        Arc::strong_count(&self.shared.watches) - 1
    }
}
