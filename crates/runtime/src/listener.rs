//! Serves HTTP for the admin address and for webhooks, within limits.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// Any more wait to be accepted, so that clients cannot use up the process's files.
const MOST_CONNECTIONS: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which Go's client keeps a connection, so that it never sends on one that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// An address that cannot be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address:?}")]
pub struct ListenError {
    address: String,
    source: io::Error,
}

pub(crate) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    pub(crate) async fn bind(address: &str) -> Result<Self, ListenError> {
        let socket = match address.strip_prefix(':') {
            Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
                // The machine may have no IPv6.
                Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
                bound => bound,
            },
            None => TcpListener::bind(address).await,
        };
        let listener = socket.and_then(|socket| Ok(Self { address: socket.local_addr()?, socket }));
        listener.map_err(|source| ListenError { address: address.into(), source })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// After `stop`, it finishes the requests that it has begun.
    pub(crate) async fn serve(self, router: Router, tls: Option<TlsAcceptor>, stop: impl Future<Output = ()>) {
        let (mut stop, stopping, mut connections) = (pin!(stop), CancellationToken::new(), JoinSet::new());
        loop {
            let accepted = tokio::select! {
                () = &mut stop => break,
                Some(_) = connections.join_next() => continue,
                accepted = self.socket.accept(), if connections.len() < MOST_CONNECTIONS => accepted,
            };
            match accepted {
                Ok((stream, _)) => _ = connections.spawn(greet(stream, router.clone(), tls.clone(), stopping.clone())),
                Err(error) => {
                    tracing::warn!(address = %self.address, "cannot accept a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(self);
        stopping.cancel();
        while connections.join_next().await.is_some() {}
    }
}

async fn greet(stream: TcpStream, router: Router, tls: Option<TlsAcceptor>, stopping: CancellationToken) {
    _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return converse(stream, router, stopping).await };
    match stopping.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, tls.accept(stream))).await {
        Some(Ok(Ok(stream))) => converse(stream, router, stopping).await,
        // A TCP probe connects and leaves.
        Some(Ok(Err(error))) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::warn!("a TLS handshake failed: {error}")
        }
        _ => {}
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, stopping: CancellationToken) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    if stopping.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
    }
}
