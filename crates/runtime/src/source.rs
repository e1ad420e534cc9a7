//! Where informers get their bytes. [`kube::Client`] is a [`Source`]; so can a recording or a test's script be.

use std::mem::discriminant;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{BoxStream, Stream, StreamExt};
use kube::core::Status;
pub use kube_lookout_wire::Encoding;

use crate::ResourceType;
use crate::client::Lists;
use crate::selector::{FieldSelector, LabelSelector};

/// Answers lists and watches as an API server does. Retries and deadlines are the caller's job.
pub trait Source: Send + Sync + 'static {
    /// Begins a response. Dropping the future or the response abandons the request.
    fn open(&self, request: Request) -> BoxFuture<'_, Result<Response, SourceError>>;

    /// Whether a resource that answers 404 is gone for certain, and its objects with it. A 404 alone does not show
    /// that: a gateway sends those too, as does a server that stores the objects but does not serve that version.
    fn is_uninstalled<'a>(&'a self, _resource: &'a ResourceType) -> BoxFuture<'a, bool> {
        Box::pin(std::future::ready(false))
    }
}

/// A list or watch of one resource.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Request {
    /// What to ask about.
    pub resource: ResourceType,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    /// The source must leave out objects that do not match.
    pub labels: LabelSelector,
    /// The source must leave out objects that do not match.
    pub fields: FieldSelector,
    /// The source may send each object as a `PartialObjectMetadata`. If it uses protobuf, it must.
    pub metadata_only: bool,
    /// The encoding to use if the source can. JSON is always accepted.
    pub encoding: Encoding,
    /// What to ask for.
    pub verb: Verb,
}

impl Request {
    /// Asks for whole objects from the whole cluster, in the best encoding that the resource has.
    pub fn new(resource: ResourceType, verb: Verb) -> Self {
        let ((labels, fields), encoding) = (Default::default(), resource.wire_kind(false).best_encoding());
        Self { resource, namespace: None, labels, fields, metadata_only: false, encoding, verb }
    }
}

/// The three requests that a reflector makes.
///
/// A source has to answer them all, so there will be no more. Anything optional is added to [`Request`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verb {
    /// A watch that begins with an `ADDED` for each current object, then a bookmark with the annotation
    /// `k8s.io/initial-events-end`. A source may refuse it, and is then asked for a list.
    StreamList {
        /// When the source should end the watch.
        timeout: Duration,
    },
    /// One page of the current objects, never from a stale copy.
    ///
    /// Before it resumes a watch, a reflector asks for a page of one, to check that the server has not gone back in time.
    List {
        /// The most items wanted, which a source may exceed.
        limit: Option<u32>,
        /// The token from the page before.
        continue_token: Option<String>,
    },
    /// The changes after a version.
    Watch {
        /// The version of the last list, event or bookmark.
        after: String,
        /// When the source should end the watch.
        timeout: Duration,
    },
}

/// The body of a successful response.
pub struct Response {
    pub(crate) encoding: Encoding,
    pub(crate) body: BoxStream<'static, Result<Bytes, SourceError>>,
    /// Whether the body fails by itself if its connection freezes.
    pub(crate) is_pinged: bool,
    pub(crate) lists: Option<Lists>,
}

impl Response {
    /// The bytes may be cut into chunks anywhere.
    pub fn new(encoding: Encoding, body: impl Stream<Item = Result<Bytes, SourceError>> + Send + 'static) -> Self {
        Self { encoding, body: body.boxed(), is_pinged: false, lists: None }
    }

    /// Lets the connection save work at the price of a few milliseconds, until the result is dropped. It suits a list.
    #[doc(hidden)]
    #[must_use]
    pub fn read_in_batches(&self) -> Option<impl Send + Sync + use<>> {
        self.lists.as_ref().map(Lists::begin)
    }

    /// How to read the bytes.
    pub fn encoding(&self) -> Encoding {
        self.encoding
    }
}

/// The body, so that one source can wrap another.
impl Stream for Response {
    type Item = Result<Bytes, SourceError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.body.poll_next_unpin(context)
    }
}

/// Why a request failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum SourceError {
    /// The server answered with an error.
    #[error("{} ({})", .0.message, format!("{} {}", .0.code, .0.reason).trim_end())]
    Status(Box<Status>),
    /// The server could not be reached, or the connection broke.
    #[error("{0}")]
    Connection(String),
    /// Nothing came in time.
    #[error("no answer for {} s", .0.as_secs())]
    Timeout(Duration),
    /// The response could not be read.
    #[error("unreadable response: {0}")]
    Unreadable(#[from] kube_lookout_wire::Error),
    /// The response could be read, but breaks the API's rules.
    #[error("{0}")]
    Protocol(String),
}

impl SourceError {
    /// An answer with an HTTP status code, such as `(410, "too old resource version")`.
    pub fn status(code: u16, message: &str) -> Self {
        let reason = http::StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason());
        Self::Status(Status::failure(message, reason.unwrap_or("Error")).with_code(code).boxed())
    }

    /// The HTTP status code, if the server answered with an error.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether it is the same trouble, however it is worded.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let is_network = |error: &Self| matches!(error, Self::Connection(_) | Self::Timeout(_));
        is_network(self) && is_network(other)
            || (discriminant(self), self.code()) == (discriminant(other), other.code())
    }

    /// Reads the `Status` in the body of an error response or of an `ERROR` event.
    pub(crate) fn from_status_object(object: kube_lookout_wire::RawObject<'_>) -> Self {
        match kube_lookout_wire::Kind::new("v1", "Status").decode(object, kube_lookout_wire::ManagedFields::Skip) {
            Ok(status) => Self::Status(status),
            Err(error) => error.into(),
        }
    }
}
