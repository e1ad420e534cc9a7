use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::serve::{BoxError, Link};

pub(super) type Body = BoxStream<'static, Result<Bytes, BoxError>>;
pub(super) type Response = http::Response<Body>;

/// Time for the bytes before a freeze to leave the proxy's buffers.
const FLUSH: Duration = Duration::from_millis(100);

/// What to do with a request, other than simply pass it on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Fault {
    /// Answer with this HTTP code and a `Status`.
    Status(u16),
    /// Answer 429, with a `Retry-After` of this many seconds.
    Throttle(u32),
    /// Answer a watch with 200, and then an `ERROR` event that has this code. Any other request gets the code itself.
    StreamError(u16),
    /// Answer that the version or continue token is too old: a [`StreamError`](Self::StreamError) of 410.
    Expire,
    /// Answer with anything at all.
    Reply {
        /// The HTTP code.
        code: u16,
        /// The `Content-Type`.
        content_type: &'static str,
        /// The body.
        body: Bytes,
        /// Whether the response then ends, or stays open.
        ends: bool,
    },
    /// Close the request's connection, with everything else on it.
    Cut,
    /// Pass the request on, and close its connection in place of the reply. The server gets it even if the client gives up.
    LoseReply,
    /// [Freeze](super::FaultProxy::freeze) the request's connection before any answer.
    Freeze,
    /// Pass the request on, and freeze its connection after this many bytes of the body.
    FreezeAfter(usize),
    /// Pass the request on, and end the response after this many bytes as if it were whole.
    Truncate(usize),
    /// Pass the request on, and deliver the headers and each piece of the body this much later.
    Delay(Duration),
    /// Pass the request on only after this long. The server gets it even if the client has given up meanwhile.
    Hold(Duration),
}

impl Fault {
    /// `upstream` reaches the server only if it is awaited.
    pub(super) async fn apply(
        self,
        is_watch: bool,
        link: Link,
        upstream: impl Future<Output = Result<Response, BoxError>> + Send + 'static,
    ) -> Result<Response, BoxError> {
        match self {
            Self::Expire => stream_error(410, is_watch),
            Self::StreamError(code) => stream_error(code, is_watch),
            Self::Status(code) => json_reply(code, &status(code)),
            Self::Throttle(seconds) => {
                let mut response = json_reply(429, &status(429))?;
                response.headers_mut().insert(RETRY_AFTER, seconds.into());
                Ok(response)
            }
            Self::Reply { code, content_type, body, ends } => {
                let response = reply(code, content_type, body)?;
                Ok(if ends { response } else { response.map(|body| body.chain(stream::pending()).boxed()) })
            }
            Self::Cut | Self::Freeze => {
                if let Self::Cut = self { &link.cut } else { &link.freeze }.cancel();
                std::future::pending().await
            }
            Self::LoseReply => {
                tokio::spawn(upstream.map(move |_| link.cut.cancel()));
                std::future::pending().await
            }
            Self::FreezeAfter(length) => {
                let freeze = async move {
                    sleep(FLUSH).await;
                    link.freeze.cancel();
                    std::future::pending().await
                };
                Ok(truncated(upstream.await?, length).map(|body| body.chain(freeze.into_stream()).boxed()))
            }
            Self::Truncate(length) => Ok(truncated(upstream.await?, length)),
            Self::Hold(delay) => tokio::spawn(sleep(delay).then(|()| upstream)).await?,
            Self::Delay(delay) => {
                let response = delayed(upstream.await?, delay);
                sleep(delay).await;
                Ok(response)
            }
        }
    }
}

fn status(code: u16) -> Value {
    let reason = match code {
        410 => "Expired".into(),
        _ => http::StatusCode::from_u16(code)
            .ok()
            .and_then(|code| code.canonical_reason())
            .unwrap_or("")
            .replace(' ', ""),
    };
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "an injected fault"})
}

fn stream_error(code: u16, is_watch: bool) -> Result<Response, BoxError> {
    if is_watch {
        json_reply(200, &json!({"type": "ERROR", "object": status(code)}))
    } else {
        json_reply(code, &status(code))
    }
}

fn json_reply(code: u16, body: &Value) -> Result<Response, BoxError> {
    reply(code, "application/json", format!("{body}\n").into())
}

fn reply(code: u16, content_type: &str, body: Bytes) -> Result<Response, BoxError> {
    Ok(http::Response::builder()
        .status(code)
        .header(CONTENT_TYPE, content_type)
        .body(stream::iter([Ok(body)]).boxed())?)
}

fn truncated(mut response: Response, length: usize) -> Response {
    response.headers_mut().remove(CONTENT_LENGTH);
    response.map(|body| {
        let chunks = stream::try_unfold((body, length), async |(mut body, left)| {
            let chunk = if left > 0 { body.next().await.transpose()? } else { None };
            Ok(chunk.map(|chunk| (chunk.slice(..left.min(chunk.len())), (body, left.saturating_sub(chunk.len())))))
        });
        chunks.boxed()
    })
}

/// A task reads ahead, so that the delays of the pieces do not add up.
fn delayed(response: Response, delay: Duration) -> Response {
    response.map(|mut body| {
        let (sender, mut receiver) = mpsc::channel(4096);
        tokio::spawn(async move {
            while let Some(chunk) = tokio::select! { chunk = body.next() => chunk, () = sender.closed() => None } {
                _ = sender.send((Instant::now() + delay, chunk)).await;
            }
        });
        let timed = stream::poll_fn(move |context| receiver.poll_recv(context));
        timed.then(|(due, chunk)| sleep_until(due).map(|()| chunk)).boxed()
    })
}
