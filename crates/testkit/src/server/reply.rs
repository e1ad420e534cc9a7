//! Responses, and their bodies.

use std::io;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Frame};
use serde_json::Value;

use super::failure::Failure;

pub(crate) enum Reply {
    Whole(Bytes),
    /// A watch. Each item is one whole line.
    Events(BoxStream<'static, Bytes>),
}

impl Reply {
    pub(crate) fn into_body(self) -> impl Body<Data = Bytes, Error = io::Error> + Send + 'static {
        match self {
            Self::Whole(bytes) => Full::new(bytes).map_err(|never| match never {}).boxed_unsync(),
            Self::Events(lines) => StreamBody::new(lines.map(|line| Ok(Frame::data(line)))).boxed_unsync(),
        }
    }

    pub(super) fn json(value: &Value) -> Self {
        Self::Whole(serde_json::to_vec(value).unwrap_or_default().into())
    }

    pub(super) fn with_code(self, code: u16) -> Response<Self> {
        let mut response = Response::new(self);
        *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

impl From<Failure> for Response<Reply> {
    fn from(failure: Failure) -> Self {
        let mut response = Reply::json(&failure.to_status()).with_code(failure.code);
        response.headers_mut().extend(failure.retry_after_seconds().map(|seconds| (RETRY_AFTER, seconds.into())));
        response
    }
}

/// A failure with a `Status` body that names no object.
pub(crate) fn status_reply(code: u16, reason: &str, message: &str) -> Response<Reply> {
    Failure::new(code, reason, message).into()
}
