//! A server on loopback that presents any certificate, and tells a client which credentials it saw.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use openssl::nid::Nid;
use openssl::ssl::{Ssl, SslContext, SslContextBuilder, SslMethod, SslVerifyMode};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_openssl::SslStream;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::base64;
use super::pki::{Issued, authority, serving};

type Handler = Arc<dyn Fn(Request<String>) -> Response<String> + Send + Sync>;

/// The common names of the certificates that the client presented.
#[derive(Clone, Default)]
struct ClientChain(Vec<String>);

pub(super) struct Server {
    pub(super) address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

/// Presents a chain, leaf first, and takes any client certificate whose key the client holds.
pub(super) fn presenting(chain: &[&Issued]) -> SslContextBuilder {
    let mut tls = SslContext::builder(SslMethod::tls_server()).unwrap();
    tls.set_security_level(0);
    tls.set_certificate(&chain[0].certificate).unwrap();
    tls.set_private_key(&chain[0].key).unwrap();
    for issuer in &chain[1..] {
        tls.add_extra_chain_cert(issuer.certificate.clone()).unwrap();
    }
    tls.set_verify_callback(SslVerifyMode::PEER, |_, _| true);
    tls
}

/// Answers with the client's common names and its `Authorization` header, such as `alice, Bearer abc`.
pub(super) fn echo(mut request: Request<String>) -> Response<String> {
    let ClientChain(mut seen) = request.extensions_mut().remove().unwrap();
    seen.extend(request.headers().get("authorization").map(|value| value.to_str().unwrap().to_owned()));
    Response::new(seen.join(", "))
}

impl Server {
    pub(super) async fn start(
        tls: Option<SslContextBuilder>,
        handler: impl Fn(Request<String>) -> Response<String> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let tls = tls.map(SslContextBuilder::build);
        let handler: Handler = Arc::new(handler);
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(accept(stream, tls.clone(), handler.clone()));
            }
        });
        Self { address, _task: AbortOnDropHandle::new(task) }
    }

    /// An [`echo`] server with an ordinary certificate, and the `cluster` of a kubeconfig for it.
    pub(super) async fn ordinary() -> (Self, Value) {
        let ca = authority("ca").self_signed();
        let server = Self::start(Some(presenting(&[&serving().signed_by(&ca)])), echo).await;
        let cluster = server.cluster(&ca.pem());
        (server, cluster)
    }

    pub(super) fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub(super) fn cluster(&self, trusted: &str) -> Value {
        json!({"server": self.url(), "certificate-authority-data": base64(trusted)})
    }
}

async fn accept(stream: TcpStream, tls: Option<SslContext>, handler: Handler) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return serve(stream, ClientChain::default(), handler).await };
    let mut stream = SslStream::new(Ssl::new(&tls)?, stream)?;
    Pin::new(&mut stream).accept().await?;
    let leaf = stream.ssl().peer_certificate();
    let chain = leaf.as_deref().into_iter().chain(stream.ssl().peer_cert_chain().into_iter().flatten());
    let names = chain.flat_map(|certificate| certificate.subject_name().entries_by_nid(Nid::COMMONNAME));
    let names = names.map(|name| String::from_utf8_lossy(name.data().as_slice()).into()).collect();
    serve(stream, ClientChain(names), handler).await
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    client: ClientChain,
    handler: Handler,
) -> Result<(), BoxError> {
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(client.clone());
        respond(request, handler.clone())
    });
    let connection = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    Ok(connection.with_upgrades().await?)
}

/// A `CONNECT` that the handler allows becomes a tunnel to that port on loopback.
async fn respond(mut request: Request<Incoming>, handler: Handler) -> Result<Response<Full<Bytes>>, BoxError> {
    if request.method() == Method::CONNECT {
        let mut target = TcpStream::connect(("127.0.0.1", request.uri().port_u16().unwrap())).await?;
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async move {
            let mut client = TokioIo::new(upgrade.await.ok()?);
            tokio::io::copy_bidirectional(&mut client, &mut target).await.ok()
        });
    }
    let (head, body) = request.into_parts();
    let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
    Ok(handler(Request::from_parts(head, body)).map(Full::from))
}
