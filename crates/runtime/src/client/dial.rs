//! Opens connections: TCP, then any proxy, then TLS.

use std::task::{Context, Poll};
use std::time::Duration;

use base64::Engine;
use futures::future::BoxFuture;
use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use kube::Config;
use tokio::io::BufReader;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use super::batched::{Batched, Lists};
use super::socket::{Io, Socket};
use super::tls::{Tls, TlsSettings};

/// For all the steps together.
const DEADLINE: Duration = Duration::from_secs(15);
/// OpenSSL asks for the header and the body of each record separately, which would be a system call for each.
const READ_BUFFER_BYTES: usize = 64 << 10;

type Route = BoxCloneSyncService<Uri, Box<dyn Io>, BoxError>;

#[derive(Clone)]
pub(super) struct Dialer {
    route: Route,
    /// `None` for an `http://` server.
    tls: Option<Tls>,
    offers_http2: bool,
    pub(super) lists: Lists,
}

impl Dialer {
    pub(super) fn new(config: &Config, settings: &TlsSettings) -> Result<Self, String> {
        let url = &config.cluster_url;
        let name = config.tls_server_name.as_deref().unwrap_or(bare_host(url));
        let tls = (url.scheme_str() == Some("https")).then(|| Tls::new(settings, name)).transpose()?;
        let lists = Lists::default();
        let route = route(config, settings, lists.clone()).map_err(|error| error.to_string())?;
        Ok(Self { route, tls, offers_http2: true, lists })
    }

    pub(super) fn without_http2(self) -> Self {
        Self { offers_http2: false, ..self }
    }

    async fn dial(self, server: Uri) -> Result<Socket, BoxError> {
        let io = self.route.oneshot(server).await?;
        let Some(tls) = self.tls else { return Ok(Socket::new(io, false)) };
        let (io, is_http2) = tls.connect(BufReader::with_capacity(READ_BUFFER_BYTES, io), self.offers_http2).await?;
        Ok(Socket::new(io, is_http2))
    }
}

impl Service<Uri> for Dialer {
    type Response = Socket;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Socket, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let dialled = tokio::time::timeout(DEADLINE, self.clone().dial(server));
        Box::pin(async { dialled.await.map_err(|_| format!("no connection within {} s", DEADLINE.as_secs()))? })
    }
}

/// Without the brackets of an IPv6 address.
pub(super) fn bare_host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn route(config: &Config, settings: &TlsSettings, lists: Lists) -> Result<Route, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let Some(proxy) = config.proxy_url.clone() else {
        let batched = move |io: TokioIo<_>| Box::new(Batched::new(io.into_inner(), lists)) as Box<dyn Io>;
        return Ok(Route::new(tcp.map_err(Into::into).map_response(batched)));
    };
    match proxy.scheme_str() {
        Some("http") => tunnel(proxy, tcp),
        Some("https") => {
            let tls = Tls::new(settings, bare_host(&proxy))?;
            let secure = |io: TokioIo<_>| async move {
                let (io, _) = tls.connect(io.into_inner(), false).await?;
                Ok::<_, BoxError>(TokioIo::new(io))
            };
            tunnel(proxy, tcp.map_err(BoxError::from).and_then(secure))
        }
        Some("socks5" | "socks5h") => Ok(boxed(match login(&proxy) {
            Some((user, password)) => SocksV5::new(proxy, tcp).with_auth(user, password),
            None => SocksV5::new(proxy, tcp),
        })),
        _ => Err("a proxy's address must begin with http://, https:// or socks5://".into()),
    }
}

fn tunnel<C>(proxy: Uri, connector: C) -> Result<Route, BoxError>
where
    Tunnel<C>: Connector,
{
    let Some((user, password)) = login(&proxy) else { return Ok(boxed(Tunnel::new(proxy, connector))) };
    let encoded = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
    Ok(boxed(Tunnel::new(proxy, connector).with_auth(HeaderValue::try_from(format!("Basic {encoded}"))?)))
}

fn login(proxy: &Uri) -> Option<(String, String)> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let unescape = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((unescape(user), unescape(password)))
}

trait Connector:
    Service<Uri, Response: HyperIo, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static
{
}

impl<C> Connector for C where
    C: Service<Uri, Response: HyperIo, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static
{
}

trait HyperIo: hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static {}

impl<T: hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static> HyperIo for T {}

fn boxed(connector: impl Connector) -> Route {
    Route::new(connector.map_err(Into::into).map_response(|io| Box::new(TokioIo::new(io)) as Box<dyn Io>))
}
