//! Requests through `Client::send`. The client's higher-level calls hide the content type, and assume that errors
//! are JSON.

use std::error::Error;
use std::io;

use futures::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::core::response::StatusDetails;
use kube_lookout_wire::{Encoding, RawObject};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::pool::Pinged;
use super::socket::LONGEST_SILENCE;
use crate::report::{innermost, report};
use crate::source::{Response, SourceError};

const ERROR_BODY_LIMIT: usize = 64 << 10;

/// Makes any text one segment of a path or one value of a query.
pub(crate) fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

pub(crate) fn get(uri: &str, accept: &str) -> http::request::Builder {
    // Any crate in the build can turn on kube's `gzip` feature, whose decoder stops after a streaming list's first flush.
    http::Request::get(uri).header(ACCEPT, accept).header(ACCEPT_ENCODING, "identity")
}

pub(crate) async fn send(
    client: &kube::Client,
    request: http::request::Builder,
    body: Vec<u8>,
) -> Result<Response, SourceError> {
    let request = request.body(Body::from(body)).map_err(|error| SourceError::status(400, &report(&error)))?;
    let uri = request.uri().clone();
    let (head, body) = client.send(request).await.map_err(|error| connection_error(&error))?.into_parts();
    super::warnings::log_once(uri.path(), &head.headers);

    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let encoding = Encoding::from_content_type(header(CONTENT_TYPE));
    let body = body.into_data_stream().map_err(|error| broken(&error));
    let mut response = Response::new(encoding.unwrap_or(Encoding::Json), body);
    response.is_pinged = head.extensions.get::<Pinged>().is_some();
    response.lists = head.extensions.get().cloned();
    if !head.status.is_success() {
        return Err(refusal(head.status.as_u16(), header(RETRY_AFTER).parse().ok(), response).await);
    }
    match encoding {
        Some(_) => Ok(response),
        None => Err(SourceError::Protocol(format!(
            "the response is {:?}, not JSON or protobuf: is this a Kubernetes API server?",
            header(CONTENT_TYPE)
        ))),
    }
}

/// Reads until the body ends or passes `limit`.
pub(crate) async fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>, SourceError> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.body.next().await
    {
        body.extend_from_slice(&chunk?);
    }
    Ok(body)
}

async fn refusal(code: u16, retry_after: Option<u32>, response: Response) -> SourceError {
    let encoding = response.encoding;
    let body = read_body(response, ERROR_BODY_LIMIT).await.unwrap_or_default();
    let object = match encoding {
        Encoding::Json => Some(RawObject { encoding, bytes: &body }),
        Encoding::Protobuf => RawObject::from_envelope(&body).ok().map(|(_, object)| object),
        _ => None,
    };
    let status = object.map(SourceError::from_status_object).filter(|error| error.code() == Some(code));
    let mut error = status.unwrap_or_else(|| SourceError::status(code, &excerpt(&body)));
    if let (SourceError::Status(status), Some(retry_after_seconds)) = (&mut error, retry_after) {
        let [name, group, kind, uid] = Default::default();
        let none = StatusDetails { name, group, kind, uid, causes: Vec::new(), retry_after_seconds };
        status.details = Some(StatusDetails { retry_after_seconds, ..status.details.take().unwrap_or(none) });
    }
    error
}

/// The start of a page from a proxy, on one line.
fn excerpt(body: &[u8]) -> String {
    let text: String = String::from_utf8_lossy(body).split_whitespace().collect::<Vec<_>>().join(" ");
    format!("the server answered {:?}", text.chars().take(200).collect::<String>())
}

fn broken(error: &kube::Error) -> SourceError {
    match io_kind(error) {
        Some(io::ErrorKind::UnexpectedEof) => SourceError::Connection(describe(error)),
        Some(io::ErrorKind::TimedOut) => SourceError::Timeout(LONGEST_SILENCE),
        _ => SourceError::Connection(format!("the connection broke: {}", describe(error))),
    }
}

/// The first cause of a failed connection.
pub(super) fn describe(error: &(dyn Error + 'static)) -> String {
    match io_kind(error) {
        // TLS libraries describe this ordinary case at length.
        Some(io::ErrorKind::UnexpectedEof) => "the connection was cut".into(),
        _ => innermost(error).to_string(),
    }
}

fn io_kind(error: &(dyn Error + 'static)) -> Option<io::ErrorKind> {
    let cause = innermost(error);
    cause.downcast_ref::<io::Error>().or_else(|| cause.downcast_ref::<h2::Error>()?.get_io()).map(io::Error::kind)
}

fn connection_error(error: &kube::Error) -> SourceError {
    // These variants add only their own names to the text.
    SourceError::Connection(match error {
        kube::Error::Service(cause) => report(&**cause),
        kube::Error::HyperError(cause) => report(cause),
        _ => report(error),
    })
}
