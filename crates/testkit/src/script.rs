//! A [`Source`] whose every answer is given by the test, for bytes and timings that no server would send.
//!
//! For an ordinary server, use the one [in memory](crate::server).
//!
//! ```
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube_lookout::{Event, Informers, Scope};
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let (source, mut script) = kube_lookout_testkit::script::new();
//! let informers = Informers::new(source);
//! let mut events = informers.get::<ConfigMap>(Scope::all_namespaces()).subscribe();
//! informers.start();
//!
//! let watch = script.next().await.stream_list(&[], "1");
//! watch.send("ADDED", &json!({"metadata": {"namespace": "default", "name": "settings", "resourceVersion": "2"}}));
//! # while !matches!(events.next().await.unwrap(), Event::Added(map) if map.name() == "settings") {}
//! # }
//! ```

use bytes::Bytes;
use futures::future::BoxFuture;
use kube_lookout::source::{Encoding, Request, Response, Source, SourceError};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

/// A source for an informer, and the script that answers for it.
pub fn new() -> (impl Source, Script) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Scripted(sender), Script(receiver))
}

struct Scripted(mpsc::UnboundedSender<Exchange>);

/// The requests that a scripted source has received.
pub struct Script(mpsc::UnboundedReceiver<Exchange>);

/// A request that waits for its answer. Dropping it breaks the connection.
pub struct Exchange {
    request: Request,
    answer: oneshot::Sender<Result<Response, SourceError>>,
}

/// The open body of a response. Dropping it ends the response in good order.
pub struct Body(mpsc::UnboundedSender<Result<Bytes, SourceError>>);

impl Source for Scripted {
    fn open(&self, request: Request) -> BoxFuture<'_, Result<Response, SourceError>> {
        let (answer, answered) = oneshot::channel();
        _ = self.0.send(Exchange { request, answer });
        Box::pin(async { answered.await.unwrap_or_else(|_| Err(broken())) })
    }
}

impl Script {
    /// Waits for the next request.
    ///
    /// # Panics
    /// If the source has been dropped.
    pub async fn next(&mut self) -> Exchange {
        self.0.recv().await.expect("the source was dropped, so no request can come")
    }

    /// Whether no request is waiting.
    pub fn is_idle(&self) -> bool {
        self.0.is_empty()
    }
}

impl Exchange {
    /// What was asked.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Answers with an HTTP error.
    pub fn refuse(self, code: u16, message: &str) {
        _ = self.answer.send(Err(SourceError::status(code, message)));
    }

    /// Answers with one page of a list, which is the last if `continue_token` is empty.
    pub fn list(self, items: &[Value], version: &str, continue_token: &str) {
        let list = json!({"metadata": {"resourceVersion": version, "continue": continue_token}, "items": items});
        self.open(Encoding::Json).send_bytes(list.to_string());
    }

    /// Answers with a whole streaming list, and goes on as a watch.
    pub fn stream_list(self, items: &[Value], version: &str) -> Body {
        let body = self.open(Encoding::Json);
        items.iter().for_each(|item| body.send("ADDED", item));
        let annotations = json!({"k8s.io/initial-events-end": "true"});
        body.send("BOOKMARK", &json!({"metadata": {"resourceVersion": version, "annotations": annotations}}));
        body
    }

    /// Answers with success, and leaves the body to the caller.
    pub fn open(self, encoding: Encoding) -> Body {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let body = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        _ = self.answer.send(Ok(Response::new(encoding, body)));
        Body(sender)
    }
}

impl Body {
    /// Sends a JSON watch event: `ADDED`, `MODIFIED`, `DELETED`, `BOOKMARK` or `ERROR`.
    pub fn send(&self, event_type: &str, object: &Value) {
        self.send_bytes(format!("{}\n", json!({"type": event_type, "object": object})));
    }

    /// Sends any bytes.
    pub fn send_bytes(&self, bytes: impl Into<Bytes>) {
        _ = self.0.send(Ok(bytes.into()));
    }

    /// Breaks the connection.
    pub fn cut(self) {
        _ = self.0.send(Err(broken()));
    }

    /// Waits until the reader has abandoned the response.
    pub async fn abandoned(&self) {
        self.0.closed().await;
    }
}

fn broken() -> SourceError {
    SourceError::Connection("the script broke the connection".into())
}
