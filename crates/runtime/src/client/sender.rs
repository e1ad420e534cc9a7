//! Decides when a request is sent, and whether it is sent again.

use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request, Response, StatusCode};
use hyper_util::client::legacy::pool;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::BoxError;

use super::pool::{ResponseBody, Vital};
use super::session::Sessions;
use super::traffic::Host;
use super::transport::describe;
use crate::TokenBucket;
use crate::report::{causes, innermost};

const MOST_RETRIES: u32 = 5;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

/// Marks a request whose caller paces its own retries, and reports each failure.
#[derive(Clone, Copy)]
pub(super) struct SendOnce;

pub(super) struct Sender {
    pub(super) server: String,
    pub(super) traffic: Host,
    pub(super) sessions: Sessions,
    pub(super) limiter: Option<Mutex<TokenBucket>>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot reach {server}: {}", describe(&**cause))]
struct Unreachable {
    server: String,
    cause: BoxError,
}

impl Unreachable {
    /// A server closes a healthy connection after a 401, or to spread its load. The next request gets a new one.
    fn was_turned_away(&self) -> bool {
        let cause = innermost(&*self.cause);
        let reason = cause.downcast_ref::<h2::Error>().and_then(h2::Error::reason);
        matches!(reason, Some(h2::Reason::NO_ERROR | h2::Reason::REFUSED_STREAM))
            // The connection closed while the request was waiting for it, or was queued on it.
            || matches!(cause.downcast_ref(), Some(pool::Error::CheckedOutClosedValue))
            || causes(&*self.cause).filter_map(|cause| cause.downcast_ref()).any(hyper::Error::is_canceled)
    }
}

impl Sender {
    pub(super) async fn send(&self, mut request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        let is_idempotent = is_idempotent(&request);
        for _ in 0..MOST_RETRIES {
            let Some(again) = copy(&request) else { break };
            let response = match self.send_once(std::mem::replace(&mut request, again)).await {
                Err(error) if is_idempotent && error.downcast_ref().is_some_and(Unreachable::was_turned_away) => {
                    self.traffic.retried(request.method(), None);
                    continue;
                }
                response => response?,
            };
            // A request that got a 429 was not carried out. After a server error, it may have been.
            let may_repeat = response.status() == StatusCode::TOO_MANY_REQUESTS
                || is_idempotent && response.status().is_server_error();
            let Some(delay) = retry_after(&response).filter(|_| may_repeat) else { return Ok(response) };
            self.traffic.retried(request.method(), Some(response.status()));
            drop(response);
            sleep(delay).await;
        }
        self.send_once(request).await
    }

    async fn send_once(&self, request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        if let Some(limiter) = self.limiter.as_ref().filter(|_| !is_watch && !is_vital(&request)) {
            let wait = limiter.lock().take(Instant::now());
            self.traffic.waited(request.method(), wait);
            sleep(wait).await;
        }
        let exchange = self.traffic.begin(&request);
        self.sessions.send(request).await.map(|response| exchange.end(response, is_watch)).map_err(|cause| {
            // Callers can match on kube's own errors.
            if cause.is::<kube::Error>() { cause } else { Box::new(Unreachable { server: self.server.clone(), cause }) }
        })
    }
}

/// A second create can make a second object, a second patch can append twice, and a second delete can hit a successor.
fn is_idempotent(request: &Request<Body>) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    match *request.method() {
        Method::GET | Method::HEAD | Method::PUT => true,
        Method::PATCH => content_type.starts_with(b"application/apply-patch"),
        _ => false,
    }
}

/// `None` for a request that is never sent twice.
fn copy(request: &Request<Body>) -> Option<Request<Body>> {
    if is_vital(request) || request.extensions().get::<SendOnce>().is_some() {
        return None;
    }
    let mut copy = Request::new(request.body().try_clone()?);
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    *copy.extensions_mut() = request.extensions().clone();
    Some(copy)
}

fn is_vital(request: &Request<Body>) -> bool {
    request.extensions().get::<Vital>().is_some()
}

fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let delay = Duration::from_secs(response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?);
    (delay <= LONGEST_RETRY_AFTER).then_some(delay)
}
