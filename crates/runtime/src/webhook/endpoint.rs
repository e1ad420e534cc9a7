//! One webhook's HTTP: the limits on a request, and the envelope of a review.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::Instrument;

use super::review::Refusal;
use super::tally::Visit;
use crate::report::report_panic;

/// The API server waits no longer than this.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// For all the bodies that one webhook has at once. Any more wait.
const ROOM_KIB: u32 = 128 << 10;

/// From the `request` of a review to its `response`.
pub(super) type Handler = Box<dyn Fn(Value) -> BoxFuture<'static, Value> + Send + Sync>;

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Admission,
    Conversion,
}

pub(super) struct Endpoint {
    path: String,
    protocol: Protocol,
    handler: Handler,
    body_limit: usize,
    /// In KiB.
    room: Semaphore,
}

impl Endpoint {
    pub(super) fn new(path: String, protocol: Protocol, handler: Handler, body_limit: Option<usize>) -> Self {
        let body_limit = body_limit.unwrap_or(match protocol {
            Protocol::Admission => 7 << 20,
            Protocol::Conversion => 128 << 20,
        });
        Self { path, protocol, handler, body_limit, room: Semaphore::new(ROOM_KIB as usize) }
    }

    pub(super) fn add_to(self, router: Router) -> Router {
        let (path, this) = (self.path.clone(), Arc::new(self));
        let serve = move |body: Body| async move {
            let visit = Visit::begin(&this.path);
            let response = this.review(body).await.into_response();
            visit.end(response.status());
            response
        };
        router.route(&path, post(serve))
    }

    async fn review(&self, body: Body) -> Result<Json<Value>, (StatusCode, String)> {
        let kind = match self.protocol {
            Protocol::Admission => "AdmissionReview",
            Protocol::Conversion => "ConversionReview",
        };
        let size = body.size_hint().upper().unwrap_or(u64::MAX).min(self.body_limit as u64);
        let _room = self.room.acquire_many(size.div_ceil(1024).min(ROOM_KIB.into()) as u32).await;
        let mut review = self.read(body).await?;
        if review["kind"] != kind || !review["request"]["uid"].is_string() {
            return Err((StatusCode::BAD_REQUEST, format!("the body must be a request of the kind {kind}")));
        }
        let request = review["request"].take();
        let (uid, text) = (request["uid"].clone(), |member: &str| request[member].as_str());
        let span =
            tracing::error_span!("webhook", path = self.path, namespace = text("namespace"), name = text("name"));
        let handling = AssertUnwindSafe(async { (self.handler)(request).await }).catch_unwind();
        let mut response = handling.instrument(span.clone()).await.unwrap_or_else(|panic| {
            tracing::error!(parent: span, "the webhook {}", report_panic(&*panic));
            let refusal = Refusal::internal("the webhook panicked; its log has the cause");
            match self.protocol {
                Protocol::Admission => refusal.of_admission(),
                Protocol::Conversion => refusal.of_conversion(),
            }
        });
        response["uid"] = uid;
        Ok(Json(json!({ "apiVersion": review["apiVersion"], "kind": kind, "response": response })))
    }

    async fn read(&self, body: Body) -> Result<Value, (StatusCode, String)> {
        let too_large =
            || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {} bytes", self.body_limit));
        if body.size_hint().lower() > self.body_limit as u64 {
            return Err(too_large());
        }
        let bytes = match timeout(BODY_TIMEOUT, Limited::new(body, self.body_limit).collect()).await {
            Ok(Ok(collected)) => collected.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
            Ok(Err(error)) => return Err((StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))),
            Err(_) => return Err((StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_TIMEOUT:?}"))),
        };
        serde_json::from_slice(&bytes)
            .map_err(|error| (StatusCode::BAD_REQUEST, format!("the body is not JSON: {error}")))
    }
}
