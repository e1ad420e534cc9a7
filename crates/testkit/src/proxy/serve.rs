use std::error::Error;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, HOST};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use kube::config::{AuthInfo, Kubeconfig};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::{Fault, Request, Shared};
use crate::error::Step;
use crate::{ControlPlane, Result};

type BoxError = Box<dyn Error + Send + Sync>;

/// It adds no credentials, so the proxy gives no one a right that they lack.
pub(super) async fn anonymous_client(plane: &ControlPlane) -> Result<kube::Client> {
    let kubeconfig = Kubeconfig::read_from(plane.kubeconfig()).step("read the kubeconfig")?;
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
    let mut config = config.step("read the kubeconfig")?;
    (config.auth_info, config.proxy_url, config.default_retry) = (AuthInfo::default(), None, false);
    config.try_into().step("connect")
}

pub(super) fn acceptor(plane: &ControlPlane) -> Result<TlsAcceptor> {
    let [certificate, key] = plane.identity_files();
    let certificate = CertificateDer::from_pem_file(certificate).step("read the server's certificate")?;
    let key = PrivateKeyDer::from_pem_file(key).step("read the server's key")?;
    let config = rustls::ServerConfig::builder_with_provider(crate::tls::provider())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(vec![certificate], key));
    Ok(Arc::new(config.step("set up TLS")?).into())
}

pub(super) async fn accept(listener: TcpListener, tls: TlsAcceptor, shared: Arc<Shared>) {
    while let Ok((stream, _)) = listener.accept().await {
        let cut = shared.connections.lock().clone();
        tokio::spawn(cut.run_until_cancelled_owned(serve(stream, tls.clone(), shared.clone())));
    }
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, shared: Arc<Shared>) -> std::result::Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(tls.accept(stream).await?);
    Ok(http1::Builder::new().serve_connection(stream, service_fn(|request| answer(request, shared.clone()))).await?)
}

async fn answer(
    request: http::Request<Incoming>,
    shared: Arc<Shared>,
) -> std::result::Result<http::Response<Body>, BoxError> {
    let (mut head, body) = request.into_parts();
    let fault = shared.rule.lock()(&Request { uri: head.uri.clone() });
    match fault {
        Some(Fault::Expire) => {
            let status = json!({
                "apiVersion": "v1", "kind": "Status", "status": "Failure",
                "code": 410, "reason": "Expired", "message": "too old resource version",
            });
            let event = format!("{}\n", json!({"type": "ERROR", "object": status}));
            Ok(http::Response::builder().header(CONTENT_TYPE, "application/json").body(event.into_bytes().into())?)
        }
        None => {
            head.headers.remove(HOST);
            let body = body.collect().await?.to_bytes();
            Ok(shared.upstream.send(http::Request::from_parts(head, body.into())).await?)
        }
    }
}
