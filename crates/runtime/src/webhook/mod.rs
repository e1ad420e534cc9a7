//! Admission and conversion webhooks, as async functions.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube_lookout::Manager;
//! use kube_lookout::webhook::{Admission, Certificate, Webhooks};
//!
//! async fn sign(mut map: ConfigMap, request: Admission<ConfigMap>) -> anyhow::Result<ConfigMap> {
//!     let author = request.user().username.clone().unwrap_or_default();
//!     map.metadata.annotations.get_or_insert_default().insert("example.com/author".into(), author);
//!     Ok(map)
//! }
//!
//! async fn check(map: ConfigMap, _: Admission<ConfigMap>) -> anyhow::Result<()> {
//!     anyhow::ensure!(map.binary_data.is_none(), "binary data belongs in a volume");
//!     Ok(())
//! }
//!
//! # async fn example() -> anyhow::Result<()> {
//! let manager = Manager::builder("shop-operator").build().await?;
//! let webhooks = Webhooks::default().mutate("/sign", sign).validate("/check", check);
//! manager.add_webhooks(webhooks.listen(":9443", Certificate::in_directory("/certs")).await?);
//! manager.run().await?;
//! # Ok(()) }
//! ```

mod admission;
mod certificate;
mod conversion;
mod endpoint;
mod review;
pub(crate) mod tally;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::admission::{Admission, Operation};
pub use self::certificate::Certificate;
use self::certificate::Served;
pub use self::conversion::Conversions;
use self::endpoint::{Endpoint, Handler, Protocol};
pub use self::review::DecodeError;
use crate::controller::ReconcileError;
use crate::listener::{ListenError, Listener};

/// Handlers, by path.
///
/// A handler is cancelled when the API server gives up on it. One that panics refuses its request.
#[derive(Default)]
#[must_use]
pub struct Webhooks {
    handlers: Vec<(String, Protocol, Handler)>,
    body_limit: Option<usize>,
}

/// Webhooks with an address and a certificate. Give it to [`Manager::add_webhooks`](crate::Manager::add_webhooks).
#[must_use]
pub struct WebhookServer {
    listener: Listener,
    router: Router,
    certificate: Arc<Served>,
}

/// Why webhooks cannot be served. It never quotes a key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WebhookError {
    /// It does not begin with `/`, or has more than letters, digits and `/._-`.
    #[error("{0:?} cannot be the path of a webhook: begin with `/`, and use only letters, digits and `/._-`")]
    BadPath(String),
    /// One would hide the other.
    #[error("two webhooks have the path {0:?}")]
    DuplicatePath(String),
    /// The certificate or its key cannot be used.
    #[error("cannot use {}: {cause}", path.display())]
    #[non_exhaustive]
    Certificate {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The address cannot be used.
    #[error(transparent)]
    Listen(#[from] ListenError),
}

impl Webhooks {
    /// Refuses a request if `handler` fails, with the error's text. On a delete, it is given the stored object.
    pub fn validate<T, F, E>(self, path: &str, handler: impl Fn(T, Admission<T>) -> F + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: ReconcileError,
    {
        self.add(path, Protocol::Admission, Box::new(move |request| admission::validate(request, &handler)))
    }

    /// Stores the edits that `handler` makes, or refuses the request if it fails. It is not called for a delete.
    ///
    /// Fields that `T` lacks are kept. An edit of a list that would lose some is refused.
    pub fn mutate<T, F, E>(self, path: &str, handler: impl Fn(T, Admission<T>) -> F + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned + Serialize + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
        E: ReconcileError,
    {
        self.add(path, Protocol::Admission, Box::new(move |request| admission::mutate(request, &handler)))
    }

    /// Converts custom resources between their versions.
    pub fn convert(self, path: &str, conversions: Conversions) -> Self {
        let conversions = Arc::new(conversions);
        self.add(path, Protocol::Conversion, Box::new(move |request| conversions.clone().answer(request).boxed()))
    }

    /// The most bytes in a request. The default is 7 MiB for admission, which fits two of the largest objects, and 128 MiB
    /// for conversion, where a whole list may come at once.
    pub fn body_limit(self, bytes: usize) -> Self {
        Self { body_limit: Some(bytes), ..self }
    }

    /// Reads the certificate and binds the address, which is `HOST:PORT`, or `:PORT` for every interface.
    pub async fn listen(self, address: &str, certificate: Certificate) -> Result<WebhookServer, WebhookError> {
        let (router, certificate) = (self.into_router()?, Served::load(certificate)?);
        Ok(WebhookServer { listener: Listener::bind(address).await?, router, certificate })
    }

    /// For a server of your own, which must provide the TLS.
    pub fn into_router(self) -> Result<Router, WebhookError> {
        let (mut router, mut paths) = (Router::new(), BTreeSet::new());
        for (path, protocol, handler) in self.handlers {
            if !path.starts_with('/') || !path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
                return Err(WebhookError::BadPath(path));
            }
            if !paths.insert(path.clone()) {
                return Err(WebhookError::DuplicatePath(path));
            }
            router = Endpoint::new(path, protocol, handler, self.body_limit).add_to(router);
        }
        Ok(router)
    }

    fn add(mut self, path: &str, protocol: Protocol, handler: Handler) -> Self {
        self.handlers.push((path.into(), protocol, handler));
        self
    }
}

impl WebhookServer {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Serves without a manager. After `stop`, it answers the requests that it has begun.
    pub async fn run_until(self, stop: impl Future<Output = ()>) {
        tracing::info!(address = %self.address(), "serving webhooks");
        let Self { listener, router, certificate } = self;
        tokio::select! {
            () = listener.serve(router, Some(certificate.acceptor()), stop) => {}
            never = certificate.follow() => match never {},
        }
    }
}
