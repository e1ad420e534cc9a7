use std::error::Error;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use http::header::HOST;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use kube::config::{AuthInfo, Kubeconfig};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::fault::{Body, Response};
use super::{Request, Shared};
use crate::error::Step;
use crate::{ControlPlane, Result};

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// As in kube-apiserver.
const STREAMS_PER_CONNECTION: u32 = 100;

/// The switches of one connection, or of all.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) cut: CancellationToken,
    pub(super) freeze: CancellationToken,
}

/// It adds no credentials, so the proxy gives no one a right that they lack.
pub(super) async fn anonymous_client(plane: &ControlPlane) -> Result<kube::Client> {
    let kubeconfig = Kubeconfig::read_from(plane.kubeconfig()).step("read the kubeconfig")?;
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
    let mut config = config.step("read the kubeconfig")?;
    (config.auth_info, config.proxy_url, config.default_retry) = (AuthInfo::default(), None, false);
    config.try_into().step("connect")
}

pub(crate) fn acceptor(plane: &ControlPlane) -> Result<TlsAcceptor> {
    let [certificate, key] = plane.identity_files();
    let certificate = CertificateDer::from_pem_file(certificate).step("read the server's certificate")?;
    let key = PrivateKeyDer::from_pem_file(key).step("read the server's key")?;
    let config = rustls::ServerConfig::builder_with_provider(crate::tls::provider())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(vec![certificate], key));
    let mut config = config.step("set up TLS")?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

pub(super) async fn accept(listener: TcpListener, tls: TlsAcceptor, shared: Arc<Shared>) {
    while let Ok((stream, _)) = listener.accept().await {
        let all = shared.links.lock().clone();
        let link = Link { cut: all.cut.child_token(), freeze: all.freeze.child_token() };
        let (serving, open) = (serve(stream, tls.clone(), link.clone(), shared.clone()), shared.connections.clone());
        tokio::spawn(link.cut.clone().run_until_cancelled_owned(async move {
            let (mut serving, _open) = (std::pin::pin!(serving), open);
            tokio::select! {
                biased;
                // The socket stays open, and is never again read or written.
                () = link.freeze.cancelled() => std::future::pending().await,
                _ = &mut serving => {}
            }
        }));
    }
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, link: Link, shared: Arc<Shared>) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(tls.accept(stream).await?);
    let service = service_fn(move |request| {
        let framed = |body: Body| StreamBody::new(body.map_ok(Frame::data).map_err(std::io::Error::other).boxed());
        let answering = answer(request, link.clone(), shared.clone());
        answering.map_ok(move |response| response.map(framed)).map_err(std::io::Error::other).boxed()
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http2().max_concurrent_streams(STREAMS_PER_CONNECTION);
    server.serve_connection(stream, service).await.map_err(std::io::Error::other)
}

async fn answer(
    request: http::Request<Incoming>,
    link: Link,
    shared: Arc<Shared>,
) -> std::result::Result<Response, BoxError> {
    let (mut head, body) = request.into_parts();
    let (request, body) = (Request::new(&head), body.collect().await?.to_bytes());
    let unanswered = request.is_write().then(|| shared.writes.clone());
    let (is_watch, fault) = (request.is_watch(), shared.rule.lock()(&request));
    shared.log.lock().push(request);

    let upstream = async move {
        head.uri = head.uri.path_and_query().ok_or("no path")?.clone().into();
        head.version = http::Version::HTTP_11;
        head.headers.remove(HOST);
        let response = shared.upstream.send(http::Request::from_parts(head, body.into())).await?;
        drop(unanswered);
        let open = is_watch.then(|| shared.watches.clone());
        let hold_open = move |error: kube::Error| {
            let _ = &open;
            BoxError::from(error)
        };
        Ok(response.map(|body| body.into_data_stream().map_err(hold_open).boxed()))
    };
    match fault {
        Some(fault) => fault.apply(is_watch, link, upstream).await,
        None => upstream.await,
    }
}
