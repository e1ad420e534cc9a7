//! Metrics, health and the inspector.
//!
//! | Path | Gives |
//! |---|---|
//! | `/metrics` | Prometheus text |
//! | `/readyz` | 503 while a needed cache is unsynced or stale, or the manager is not running |
//! | `/healthz` | 503 only when a restart would help |
//! | `/inspector` | A page that shows what each informer and controller is doing, and why |
//! | `/inspector.json`, `/inspector/key.json?controller=…&key=…` | What the page shows |
//!
//! They show names of objects and the text of errors, and ask for no credentials.

mod health;
mod inspector;
mod metrics;
mod subject;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::{Metric, Registry};
#[doc(no_inline)]
pub use {axum, prometheus_client};

use self::health::Checks;
pub(crate) use self::health::why_not_live;
pub(crate) use self::subject::{Phase, Subject};
use crate::controller::ReconcileError;

/// A manager's metrics, health and inspector. Clones are the same, and do not keep the manager's caches running.
///
/// ```no_run
/// # use kube_lookout::Manager;
/// use kube_lookout::admin::axum::{Router, routing::get};
/// use kube_lookout::admin::prometheus_client::metrics::counter::Counter;
///
/// # async fn example() -> anyhow::Result<()> {
/// let manager = Manager::builder("shop-operator").admin_address(":8080").build().await?;
/// let (admin, orders) = (manager.admin(), Counter::<u64>::default());
/// admin.add_metric("shop_orders", "Orders that were placed", orders.clone());
/// admin.add_readiness_check("prices", async || std::fs::metadata("prices.csv").map(drop));
/// admin.add_routes(Router::new().route("/version", get("1.2.0")));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Admin(Arc<Shared>);

struct Shared {
    subject: Arc<Subject>,
    address: Option<SocketAddr>,
    registry: Mutex<Registry>,
    readiness: Checks,
    liveness: Checks,
    routes: Mutex<Router>,
}

impl Admin {
    pub(crate) fn new(subject: Subject, address: Option<SocketAddr>) -> Self {
        let (subject, (readiness, liveness, routes)) = (Arc::new(subject), Default::default());
        let registry = Mutex::new(metrics::registry(subject.clone()));
        Self(Arc::new(Shared { subject, address, registry, readiness, liveness, routes }))
    }

    /// Where the manager listens, if it was given an [admin address](crate::manager::Builder::admin_address).
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.address
    }

    /// Adds a metric. A counter's name gains `_total`.
    pub fn add_metric(&self, name: &str, help: &str, metric: impl Metric) {
        self.with_registry(|registry| registry.register(name, help, metric));
    }

    /// For collectors, prefixes and anything else that a registry can do.
    pub fn with_registry<R>(&self, edit: impl FnOnce(&mut Registry) -> R) -> R {
        edit(&mut self.0.registry.lock())
    }

    /// Makes `/readyz` fail while `check` fails, panics or takes over five seconds.
    pub fn add_readiness_check<F, E: ReconcileError>(&self, name: &str, check: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.0.readiness.add(name, check);
    }

    /// The same for `/healthz`. Fail it only when a restart would help.
    pub fn add_liveness_check<F, E: ReconcileError>(&self, name: &str, check: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.0.liveness.add(name, check);
    }

    /// Serves these too on the admin address, if they are added before the manager runs. The built-in paths come first.
    ///
    /// # Panics
    /// As [`Router::merge`] does, if two calls give the same route.
    pub fn add_routes(&self, routes: Router) {
        let mut all = self.0.routes.lock();
        *all = std::mem::take(&mut *all).merge(routes);
    }

    /// The built-in paths, to merge or nest in a server of your own.
    pub fn router(&self) -> Router {
        let metrics = async |State(admin): State<Self>| {
            ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], admin.metrics()).into_response()
        };
        let router = Router::new()
            .route("/metrics", get(metrics))
            .route("/readyz", get(health::readiness))
            .route("/healthz", get(health::liveness))
            .route("/inspector", get(inspector::page))
            .route("/inspector.json", get(inspector::overview))
            .route("/inspector/key.json", get(inspector::key));
        router.with_state(self.clone())
    }

    /// What `/metrics` gives, to append to the text of another registry.
    pub fn metrics(&self) -> String {
        let mut text = String::new();
        if let Err(error) = prometheus_text::encode(&mut text, &self.0.registry.lock()) {
            tracing::warn!("a metric cannot be written, and so hides those after it: {error}");
        }
        text
    }

    pub(crate) fn subject(&self) -> &Subject {
        &self.0.subject
    }

    /// All that the admin address serves.
    pub(crate) fn site(&self) -> Router {
        self.router().route("/", get(inspector::page)).fallback_service(self.0.routes.lock().clone())
    }
}
