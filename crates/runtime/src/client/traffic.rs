//! Counts the requests of every client in the process that [`Connect`](super::Connect) has built, as client-go does.

use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashSet;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use kube::client::Body;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use super::pool::ResponseBody;

/// Any more share the label `other`.
const MOST_HOSTS: usize = 128;
const SECONDS: [f64; 12] = [0.005, 0.025, 0.1, 0.25, 0.5, 1., 2., 4., 8., 15., 30., 60.];
const BYTES: [f64; 10] = [64., 256., 512., 1024., 4096., 16384., 65536., 262_144., 1_048_576., 4_194_304.];

type Labels<const N: usize> = [(&'static str, String); N];

static TRAFFIC: LazyLock<Traffic> = LazyLock::new(|| {
    let seconds = || Family::new_with_constructor((|| Histogram::new(SECONDS)) as fn() -> _);
    let bytes = || Family::new_with_constructor((|| Histogram::new(BYTES)) as fn() -> _);
    let (hosts, requests, retries, throttled) = Default::default();
    let (durations, waits, sent, received) = (seconds(), seconds(), bytes(), bytes());
    Traffic { hosts, requests, retries, throttled, durations, waits, sent, received }
});

struct Traffic {
    hosts: Mutex<HashSet<String>>,
    requests: Family<Labels<3>, Counter>,
    retries: Family<Labels<3>, Counter>,
    throttled: Family<Labels<2>, Counter>,
    durations: Family<Labels<2>, Histogram>,
    waits: Family<Labels<2>, Histogram>,
    sent: Family<Labels<2>, Histogram>,
    received: Family<Labels<2>, Histogram>,
}

pub(crate) fn register(registry: &mut Registry) {
    let Traffic { requests, retries, throttled, durations, waits, sent, received, .. } = &*TRAFFIC;
    registry.register("lookout_client_throttled_requests", "Requests that the rate limit held up", throttled.clone());
    let registry = registry.sub_registry_with_prefix("rest_client");
    registry.register("requests", "Requests to API servers", requests.clone());
    registry.register("request_retries", "Requests that were sent again, by the answer before", retries.clone());
    registry.register("request_duration_seconds", "Time until the headers of a reply", durations.clone());
    registry.register("rate_limiter_duration_seconds", "Time spent waiting for the rate limit", waits.clone());
    registry.register("request_size_bytes", "Size of a request's body", sent.clone());
    registry.register("response_size_bytes", "Size of a reply's body, except for watches", received.clone());
}

/// The counts of one server.
pub(super) struct Host(String);

/// A request in flight. One that is dropped counts as an error.
pub(super) struct Exchange {
    labels: Labels<2>,
    began: Instant,
    code: Option<StatusCode>,
}

/// Counts a body as it is read.
struct Received(Histogram, usize);

impl Host {
    pub(super) fn new(name: &str) -> Self {
        let mut hosts = TRAFFIC.hosts.lock();
        if hosts.len() < MOST_HOSTS {
            hosts.insert(name.into());
        }
        Self(if hosts.contains(name) { name } else { "other" }.into())
    }

    pub(super) fn waited(&self, method: &Method, wait: Duration) {
        let labels = self.labels(method);
        TRAFFIC.waits.get_or_create(&labels).observe(wait.as_secs_f64());
        TRAFFIC.throttled.get_or_create(&labels).inc_by((!wait.is_zero()).into());
    }

    pub(super) fn retried(&self, method: &Method, code: Option<StatusCode>) {
        let [verb, host] = self.labels(method);
        TRAFFIC.retries.get_or_create(&[code_label(code), verb, host]).inc();
    }

    pub(super) fn begin(&self, request: &Request<Body>) -> Exchange {
        let labels = self.labels(request.method());
        TRAFFIC.sent.get_or_create(&labels).observe(request.body().size_hint().lower() as f64);
        Exchange { labels, began: Instant::now(), code: None }
    }

    fn labels(&self, method: &Method) -> Labels<2> {
        let is_usual = matches!(*method, Method::GET | Method::POST | Method::PUT | Method::PATCH | Method::DELETE);
        [("verb", if is_usual { method.as_str() } else { "OTHER" }.into()), ("host", self.0.clone())]
    }
}

impl Exchange {
    pub(super) fn end(mut self, response: Response<ResponseBody>, is_watch: bool) -> Response<ResponseBody> {
        self.code = Some(response.status());
        if is_watch {
            return response;
        }
        let mut received = Received(TRAFFIC.received.get_or_create_owned(&self.labels), 0);
        let count = move |frame: hyper::body::Frame<bytes::Bytes>| {
            received.add(frame.data_ref().map_or(0, bytes::Bytes::len));
            frame
        };
        response.map(|body| body.map_frame(count).boxed())
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        TRAFFIC.durations.get_or_create(&self.labels).observe(self.began.elapsed().as_secs_f64());
        let [(_, method), host] = std::mem::take(&mut self.labels);
        TRAFFIC.requests.get_or_create(&[code_label(self.code), ("method", method), host]).inc();
    }
}

impl Received {
    fn add(&mut self, bytes: usize) {
        self.1 += bytes;
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        self.0.observe(self.1 as f64);
    }
}

fn code_label(code: Option<StatusCode>) -> (&'static str, String) {
    ("code", code.as_ref().map_or("<error>", StatusCode::as_str).into())
}
