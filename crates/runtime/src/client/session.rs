//! Sends requests under the current credentials.
//!
//! A connection keeps the certificate that it began with. So when credentials change, later requests get a whole new
//! session, while the watches of the old one run to their end.

use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use kube::Config;
use kube::client::{AuthError, Body, ConfigExt};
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
    current: Arc<Mutex<Current>>,
}

struct Current {
    session: Arc<Session>,
    checked: Instant,
    /// When a session was last asked for, whether or not it came.
    opened: Instant,
    is_failing: bool,
}

struct Login {
    config: Config,
    hasher: RandomState,
}

struct Session {
    service: BoxCloneSyncService<Request<Body>, Response<ResponseBody>, BoxError>,
    /// The hash of the files that it was made from.
    files: u64,
    was_rejected: AtomicBool,
}

impl Sessions {
    pub(super) async fn open(config: Config) -> Result<Self, String> {
        let login = Arc::new(Login { config, hasher: RandomState::new() });
        let first = login.clone();
        let session = spawn_blocking(move || first.open().map_err(|error| first.explain(&*error)));
        let (session, now) = (Arc::new(session.await.map_err(|error| error.to_string())??), Instant::now());
        Ok(Self {
            login,
            current: Arc::new(Mutex::new(Current { session, checked: now, opened: now, is_failing: false })),
        })
    }

    pub(super) async fn send(&self, request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        let session = self.current().await?;
        let response = session.service.clone().oneshot(request).await;
        let response = response.map_err(|error| self.login.plugin_failure(&*error).map_or(error, Into::into))?;
        if response.status() == StatusCode::UNAUTHORIZED {
            session.was_rejected.store(true, Ordering::Relaxed);
        }
        Ok(response)
    }

    async fn current(&self) -> Result<Arc<Session>, BoxError> {
        let (mut current, login) = (self.current.clone().lock_owned().await, self.login.clone());
        if current.checked.elapsed() < CHECK_INTERVAL {
            return Ok(current.session.clone());
        }
        // The thread holds the lock, so a plugin that hangs is run once however many callers give up on it.
        let renewed = spawn_blocking(move || {
            login.renew(&mut current);
            current.checked = Instant::now();
            current.session.clone()
        });
        Ok(renewed.await?)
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
        Ok(Session { service, files, was_rejected: AtomicBool::new(false) })
    }

    fn renew(&self, current: &mut Current) {
        let has_plugin = self.config.auth_info.exec.is_some();
        let is_outdated = has_plugin && current.session.was_rejected.load(Ordering::Relaxed)
            || self.hash_files() != current.session.files;
        if !is_outdated || has_plugin && current.opened.elapsed() < PLUGIN_INTERVAL {
            return;
        }
        let opened = self.open();
        let was_failing = std::mem::replace(&mut current.is_failing, opened.is_err());
        current.opened = Instant::now();
        match opened {
            Ok(session) => current.session = Arc::new(session),
            // A certificate and its key are not written in one step, so this may pass.
            Err(error) if !was_failing => tracing::warn!("keeping the old credentials: {}", self.explain(&*error)),
            Err(_) => {}
        }
    }

    fn explain(&self, error: &(dyn Error + 'static)) -> String {
        self.plugin_failure(error).unwrap_or_else(|| report(error))
    }

    /// kube's own text has what the plugin printed, which may be a credential.
    fn plugin_failure(&self, error: &(dyn Error + 'static)) -> Option<String> {
        let mut causes = std::iter::successors(Some(error), |&cause| cause.source());
        let command = self.config.auth_info.exec.as_ref()?.command.as_deref()?;
        let what = match causes.find_map(|cause| cause.downcast_ref::<AuthError>())? {
            AuthError::AuthExecStart(cause) => format!("cannot be run: {cause}"),
            // It may have written straight to the terminal.
            AuthError::AuthExecRun { out, .. } if out.stderr.is_empty() => format!("failed ({})", out.status),
            AuthError::AuthExecRun { out, .. } => {
                format!("failed ({}): {:?}", out.status, String::from_utf8_lossy(&out.stderr).trim())
            }
            AuthError::AuthExecParse(_) => "printed no ExecCredential".into(),
            _ => return None,
        };
        Some(format!("the credential plugin {command:?} {what}"))
    }

    fn hash_files(&self) -> u64 {
        let user = &self.config.auth_info;
        let paths = [&user.token_file, &user.client_certificate, &user.client_key];
        self.hasher.hash_one(paths.map(|path| std::fs::read(path.as_ref()?).ok()))
    }
}
