//! Sends requests under the current credentials.
//!
//! A connection keeps the certificate that it began with. So when credentials change, later requests get a whole new
//! session, while the watches of the old one run to their end.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use kube::Config;
use kube::client::{Body, ConfigExt};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::dial::Dialer;
use super::pool::{Pool, ResponseBody};
use crate::report::report;

/// How often the token and certificate files are read, at most.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often a 401 may run a credential plugin again.
const PLUGIN_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Sessions {
    login: Arc<Login>,
    current: Mutex<Current>,
}

struct Current {
    session: Arc<Session>,
    checked: Instant,
}

struct Login {
    config: Config,
    hasher: RandomState,
}

struct Session {
    service: BoxCloneSyncService<Request<Body>, Response<ResponseBody>, BoxError>,
    /// The hash of the files that it was made from.
    files: u64,
    opened: Instant,
    was_rejected: AtomicBool,
}

impl Sessions {
    pub(super) async fn open(config: Config) -> Result<Self, BoxError> {
        let login = Arc::new(Login { config, hasher: RandomState::new() });
        let first = login.clone();
        let session = Arc::new(spawn_blocking(move || first.open()).await??);
        Ok(Self { login, current: Mutex::new(Current { session, checked: Instant::now() }) })
    }

    pub(super) async fn send(&self, request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        let session = self.current().await;
        let response = session.service.clone().oneshot(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            session.was_rejected.store(true, Ordering::Relaxed);
        }
        Ok(response)
    }

    async fn current(&self) -> Arc<Session> {
        let mut current = self.current.lock().await;
        if current.checked.elapsed() >= CHECK_INTERVAL {
            let (login, session) = (self.login.clone(), current.session.clone());
            match spawn_blocking(move || login.is_outdated(&session).then(|| login.open())).await {
                Ok(Some(Ok(session))) => current.session = Arc::new(session),
                // A certificate and its key are not written in one step, so this may pass.
                Ok(Some(Err(error))) => tracing::debug!(error = report(&*error), "keeping the old credentials"),
                Ok(None) | Err(_) => {}
            }
            current.checked = Instant::now();
        }
        current.session.clone()
    }
}

/// These block, on files and on credential plugins.
impl Login {
    fn open(&self) -> Result<Session, BoxError> {
        let (files, mut config) = (self.hash_files(), self.config.clone());
        // kube would put the file's last newline into the header.
        if let Some(path) = config.auth_info.token_file.take() {
            let token = std::fs::read_to_string(&path).map_err(|error| format!("cannot read {path}: {error}"))?;
            if token.trim().is_empty() {
                return Err(format!("the token file {path} is empty").into());
            }
            config.auth_info.token = Some(token.trim().into());
        }
        let pool = Pool::new(Dialer::new(&config)?);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .service_fn(move |request| pool.clone().send(request));
        let service = BoxCloneSyncService::new(service);
        Ok(Session { service, files, opened: Instant::now(), was_rejected: AtomicBool::new(false) })
    }

    fn is_outdated(&self, session: &Session) -> bool {
        let may_run_plugin = self.config.auth_info.exec.is_some() && session.opened.elapsed() >= PLUGIN_INTERVAL;
        may_run_plugin && session.was_rejected.load(Ordering::Relaxed) || self.hash_files() != session.files
    }

    fn hash_files(&self) -> u64 {
        let user = &self.config.auth_info;
        let paths = [&user.token_file, &user.client_certificate, &user.client_key];
        self.hasher.hash_one(paths.map(|path| std::fs::read(path.as_ref()?).ok()))
    }
}
