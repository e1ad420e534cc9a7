//! Counts the requests to every webhook in the process, as controller-runtime does.

use std::sync::LazyLock;

use http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

const SECONDS: [f64; 13] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30.];
/// By convention, for a request whose client left first.
const ABANDONED: u16 = 499;

type Label = (&'static str, String);

static REQUESTS: LazyLock<Family<[Label; 2], Counter>> = LazyLock::new(Family::default);
static IN_FLIGHT: LazyLock<Family<[Label; 1], Gauge>> = LazyLock::new(Family::default);
static LATENCY: LazyLock<Family<[Label; 1], Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(SECONDS)));

pub(crate) fn register(registry: &mut Registry) {
    let registry = registry.sub_registry_with_prefix("controller_runtime_webhook");
    registry.register("requests", "Requests to a webhook, by HTTP status", REQUESTS.clone());
    registry.register("requests_in_flight", "Requests that a webhook has not answered yet", IN_FLIGHT.clone());
    registry.register("latency_seconds", "Time to answer a request", LATENCY.clone());
}

/// A request in flight.
pub(super) struct Visit {
    webhook: [Label; 1],
    began: Instant,
    code: u16,
}

impl Visit {
    pub(super) fn begin(path: &str) -> Self {
        let webhook = [("webhook", path.into())];
        IN_FLIGHT.get_or_create(&webhook).inc();
        Self { webhook, began: Instant::now(), code: ABANDONED }
    }

    pub(super) fn end(mut self, status: StatusCode) {
        self.code = status.as_u16();
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        IN_FLIGHT.get_or_create(&self.webhook).dec();
        LATENCY.get_or_create(&self.webhook).observe(self.began.elapsed().as_secs_f64());
        REQUESTS.get_or_create(&[("code", self.code.to_string()), self.webhook[0].clone()]).inc();
    }
}
