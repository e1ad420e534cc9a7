//! TLS to a server, accepting and refusing what Go's client does.
//!
//! It is OpenSSL's, because rustls refuses several kinds of certificate and key that work with kubectl.

mod identity;
mod path;
mod pem;
mod policy;
mod stream;
mod trust;

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use openssl::error::ErrorStack;
use openssl::ssl::{self, Ssl, SslContext, SslMethod, SslMode, SslOptions, SslVerifyMode, SslVersion};
use openssl::x509::{X509StoreContext, X509StoreContextRef};
use tokio_openssl::SslStream;
use tower::BoxError;

pub(super) use self::identity::Identity;
pub(super) use self::pem::Pem;
use self::stream::EofIsError;
pub(super) use self::trust::Trust;
use super::socket::Io;

/// Go's defaults for TLS 1.2.
const CIPHERS: &str = "ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES+SHA1";
const HANDSHAKE_SIGNATURES: &str = "ECDSA+SHA256:ECDSA+SHA384:ECDSA+SHA512:ed25519:\
    rsa_pss_rsae_sha256:rsa_pss_rsae_sha384:rsa_pss_rsae_sha512:RSA+SHA256:RSA+SHA384:RSA+SHA512";

#[derive(Clone, PartialEq)]
pub(super) struct TlsSettings {
    pub(super) trust: Trust,
    pub(super) identity: Option<Identity>,
}

/// Makes TLS connections to one server.
#[derive(Clone)]
pub(super) struct Tls {
    context: SslContext,
    trust: Trust,
    name: Arc<str>,
}

impl Tls {
    /// The server's certificate must be valid for `name`, a host name or an IP address.
    pub(super) fn new(settings: &TlsSettings, name: &str) -> Result<Self, String> {
        let name = name.trim_matches(['[', ']']);
        if name.is_empty() || name.len() > 255 || name.contains('\0') {
            return Err(format!("{name:?} cannot be a TLS server name"));
        }
        Ok(Self {
            context: context(settings).map_err(|error| format!("cannot set up TLS: {}", reason(&error)))?,
            trust: settings.trust.clone(),
            name: name.strip_suffix('.').unwrap_or(name).into(),
        })
    }

    /// Also says whether the server chose HTTP/2.
    pub(super) async fn connect(self, io: impl Io, offers_http2: bool) -> Result<(Box<dyn Io>, bool), BoxError> {
        let mut ssl = Ssl::new(&self.context)?;
        if self.name.parse::<IpAddr>().is_err() {
            ssl.set_hostname(&self.name)?;
        }
        if offers_http2 {
            ssl.set_alpn_protos(b"\x02h2\x08http/1.1")?;
        }
        // OpenSSL calls this at least once, before it sends the client's certificate.
        let verdict = Arc::new(OnceLock::new());
        let shared = verdict.clone();
        ssl.set_verify_callback(SslVerifyMode::PEER, move |_, store| shared.get_or_init(|| self.verify(store)).is_ok());

        let mut stream = SslStream::new(ssl, EofIsError(io))?;
        match (Pin::new(&mut stream).connect().await, verdict.get()) {
            (_, Some(Err(cause))) => Err(format!("the TLS certificate of the server is refused: {cause}").into()),
            (Err(error), _) => Err(handshake_failure(error)),
            (Ok(()), None) => Err("the server presented no TLS certificate".into()),
            (Ok(()), Some(Ok(()))) => {
                let is_http2 = stream.ssl().selected_alpn_protocol() == Some(b"h2");
                Ok((Box::new(stream), is_http2))
            }
        }
    }

    fn verify(&self, store: &X509StoreContextRef) -> Result<(), String> {
        let ssl = X509StoreContext::ssl_idx().ok().and_then(|index| store.ex_data(index));
        let presented = ssl.and_then(|ssl| ssl.peer_cert_chain()).ok_or("it is missing")?;
        let verdict = self.trust.verify(presented, &self.name);
        // A failed attempt leaves errors on this thread, which OpenSSL would report for the next connection to use it.
        drop(ErrorStack::get());
        verdict
    }
}

fn context(settings: &TlsSettings) -> Result<SslContext, ErrorStack> {
    let mut context = SslContext::builder(SslMethod::tls_client())?;
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    // A higher level would also judge the client's own certificate. `policy` judges the server's.
    context.set_security_level(0);
    context.set_cipher_list(CIPHERS)?;
    context.set_sigalgs_list(HANDSHAKE_SIGNATURES)?;
    context.set_options(SslOptions::NO_COMPRESSION | SslOptions::NO_RENEGOTIATION);
    // An asynchronous write may be partial, and may be repeated from another buffer.
    context.set_mode(SslMode::ENABLE_PARTIAL_WRITE | SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::AUTO_RETRY);
    context.set_mode(SslMode::NO_AUTO_CHAIN | SslMode::RELEASE_BUFFERS);
    if let Some(identity) = &settings.identity {
        identity.install(&mut context)?;
    }
    Ok(context.build())
}

fn handshake_failure(error: ssl::Error) -> BoxError {
    match error.into_io_error() {
        Ok(error) => error.into(),
        Err(error) => {
            format!("the TLS handshake failed: {}", error.ssl_error().map_or_else(|| error.to_string(), reason)).into()
        }
    }
}

/// Without OpenSSL's codes and source lines.
fn reason(stack: &ErrorStack) -> String {
    stack.errors().iter().find_map(|error| error.reason()).map_or_else(|| stack.to_string(), Into::into)
}
