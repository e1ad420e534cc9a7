//! Sends requests under the current credentials, and decides when to renew them.
//!
//! A connection keeps the certificate that it began with. So when a certificate changes, later requests get new
//! connections, while the watches on the old ones run to their end.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response, StatusCode};
use jiff::Timestamp;
use kube::client::{Body, ConfigExt};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::credentials::{Credentials, Source};
use super::dial::Dialer;
use super::kubeconfig::Target;
use super::pool::{Pool, ResponseBody};
use super::tls::{Pem, TlsSettings};
use crate::report::report;

/// How often the token, certificate and CA files are read, and expired credentials are renewed, at most.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often credentials that have not expired are asked for again after a 401.
const REJECTION_INTERVAL: Duration = Duration::from_secs(10);

type Service = BoxCloneSyncService<Request<Body>, Response<ResponseBody>, BoxError>;

pub(super) struct Sessions {
    login: Arc<Login>,
    current: Arc<Mutex<Current>>,
}

struct Current {
    session: Arc<Session>,
    next_check: Instant,
    /// When a session was last asked for, whether or not it came.
    opened: Instant,
    /// Why it did not come.
    failure: Option<String>,
}

struct Login {
    target: Target,
    source: Source,
    hasher: RandomState,
}

struct Session {
    service: Service,
    tls: TlsSettings,
    authorization: Option<HeaderValue>,
    expiry: Option<Timestamp>,
    /// The hash of the files that it was made from.
    files: u64,
    was_rejected: AtomicBool,
}

impl Sessions {
    pub(super) async fn open(target: Target) -> Result<Self, String> {
        let login = Arc::new(Login { source: Source::of(&target)?, target, hasher: RandomState::new() });
        let first = login.clone();
        let session = Arc::new(spawn_blocking(move || first.open(None)).await.map_err(|error| error.to_string())??);
        let current = Current { next_check: session.next_check(), session, opened: Instant::now(), failure: None };
        Ok(Self { login, current: Arc::new(Mutex::new(current)) })
    }

    pub(super) async fn send(&self, mut request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        let session = self.current().await?;
        if let Some(authorization) = &session.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let response = session.service.clone().oneshot(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            session.was_rejected.store(true, Ordering::Relaxed);
        }
        Ok(response)
    }

    async fn current(&self) -> Result<Arc<Session>, BoxError> {
        let mut current = self.current.clone().lock_owned().await;
        if Instant::now() >= current.next_check {
            let login = self.login.clone();
            // The thread holds the lock, so a plugin that hangs is run once however many callers give up on it.
            let renewed = spawn_blocking(move || {
                login.renew(&mut current);
                current.next_check = current.session.next_check();
                current
            });
            current = renewed.await?;
        }
        match &current.failure {
            Some(failure) if current.session.has_expired() => Err(failure.clone().into()),
            _ => Ok(current.session.clone()),
        }
    }
}

impl Session {
    fn has_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry <= Timestamp::now())
    }

    fn next_check(&self) -> Instant {
        let remaining = self.expiry.and_then(|expiry| expiry.duration_since(Timestamp::now()).try_into().ok());
        Instant::now() + remaining.unwrap_or(CHECK_INTERVAL).min(CHECK_INTERVAL)
    }
}

/// These block, as the credentials' source does.
impl Login {
    fn open(&self, previous: Option<&Session>) -> Result<Session, String> {
        let files = self.hash_files();
        let trust = self.target.trust()?;
        let Credentials { authorization, identity, expiry } = self.source.load(&self.target.config.auth_info)?;
        let tls = TlsSettings { trust, identity };
        let service = match previous {
            Some(previous) if previous.tls == tls => previous.service.clone(),
            _ => self.new_service(&tls)?,
        };
        Ok(Session { service, tls, authorization, expiry, files, was_rejected: AtomicBool::new(false) })
    }

    fn new_service(&self, tls: &TlsSettings) -> Result<Service, String> {
        let config = &self.target.config;
        let pool = Pool::new(Dialer::new(config, tls)?);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(config.extra_headers_layer().map_err(|error| report(&error))?)
            .service_fn(move |request| pool.clone().send(request));
        Ok(Service::new(service))
    }

    fn renew(&self, current: &mut Current) {
        if !self.is_outdated(current) {
            return;
        }
        let opened = self.open(Some(&current.session));
        current.opened = Instant::now();
        let previous_failure = std::mem::replace(&mut current.failure, opened.as_ref().err().cloned());
        match opened {
            Ok(session) => current.session = Arc::new(session),
            // A certificate and its key are not written in one step, so this may pass.
            Err(error) if previous_failure.is_none() => tracing::warn!("cannot renew the credentials: {error}"),
            Err(_) => {}
        }
    }

    fn is_outdated(&self, Current { session, opened, .. }: &Current) -> bool {
        let have_files_changed = self.hash_files() != session.files;
        if matches!(self.source, Source::Fields) {
            return have_files_changed;
        }
        let was_rejected = session.was_rejected.load(Ordering::Relaxed);
        session.has_expired() || (was_rejected || have_files_changed) && opened.elapsed() >= REJECTION_INTERVAL
    }

    fn hash_files(&self) -> u64 {
        let user = &self.target.config.auth_info;
        let paths = [&user.token_file, &user.client_certificate, &user.client_key];
        let mut paths: Vec<_> = paths.into_iter().flatten().map(Path::new).collect();
        if let Some(Pem::File(path)) = &self.target.authority {
            paths.push(path);
        }
        self.hasher.hash_one(Vec::from_iter(paths.into_iter().map(|path| std::fs::read(path).ok())))
    }
}
