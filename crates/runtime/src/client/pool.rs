//! Spreads requests over connections.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Version};
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::Body;
use parking_lot::Mutex;
use tower::BoxError;

use super::dial::Dialer;
use super::socket::{LONGEST_SILENCE, PING_INTERVAL};

/// kube-apiserver allows 100 requests at once on a connection. hyper would queue the rest behind watches, for minutes.
const REQUESTS_PER_LANE: usize = 64;
/// How much of one response may wait unread.
const STREAM_WINDOW: u32 = 1 << 20;
/// Longer than any watch, so that renewing one needs no new connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(11 * 60);

pub(super) type ResponseBody = BoxBody<Bytes, hyper::Error>;

/// Marks a response whose connection is pinged, so that it cannot freeze unnoticed.
#[derive(Clone, Copy)]
pub(super) struct Pinged;

/// Marks a request that nothing may hold up, as for a Lease. It skips the rate limit, is sent once, and shares no
/// connection with ordinary requests.
#[derive(Clone, Copy)]
pub(crate) struct Vital {
    /// The last one got no answer, so its connection may be frozen.
    pub(crate) needs_new_connection: bool,
}

/// One HTTP/2 connection, or as many HTTP/1.1 connections as it takes. Each request in flight holds a reference.
type Lane = Arc<Client<Dialer, Body>>;

#[derive(Clone)]
pub(super) struct Pool {
    dialer: Dialer,
    lanes: Arc<Mutex<Vec<Lane>>>,
    vital_lane: Arc<Mutex<Option<Lane>>>,
}

impl Pool {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self { dialer, lanes: Arc::default(), vital_lane: Arc::default() }
    }

    pub(super) async fn send(self, request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        // `exec` and `port-forward` take a whole HTTP/1.1 connection over.
        let is_upgrade = request.headers().contains_key(http::header::UPGRADE);
        let lane = match request.extensions().get() {
            Some(&vital) => self.vital_lane(vital),
            None if is_upgrade => new_lane(self.dialer.clone().without_http2()),
            None => self.free_lane(),
        };
        let mut response = lane.request(request).await?;
        response.extensions_mut().insert(self.dialer.lists);
        if response.version() == Version::HTTP_2 {
            response.extensions_mut().insert(Pinged);
        }
        let hold_lane = move |error| {
            let _ = &lane;
            error
        };
        Ok(response.map(|body| body.map_err(hold_lane).boxed()))
    }

    fn vital_lane(&self, Vital { needs_new_connection }: Vital) -> Lane {
        let mut lane = self.vital_lane.lock();
        lane.take_if(|_| needs_new_connection);
        lane.get_or_insert_with(|| new_lane(self.dialer.clone())).clone()
    }

    fn free_lane(&self) -> Lane {
        let mut lanes = self.lanes.lock();
        let free = lanes.iter().find(|lane| Arc::strong_count(lane) <= REQUESTS_PER_LANE).cloned();
        free.unwrap_or_else(|| lanes.push_mut(new_lane(self.dialer.clone())).clone())
    }
}

fn new_lane(dialer: Dialer) -> Lane {
    let client = Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_while_idle(true)
        // The socket gives up first.
        .http2_keep_alive_timeout(LONGEST_SILENCE)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        // So that a response which is not being read holds up no other.
        .http2_initial_connection_window_size(STREAM_WINDOW * REQUESTS_PER_LANE as u32)
        .build(dialer);
    Arc::new(client)
}
