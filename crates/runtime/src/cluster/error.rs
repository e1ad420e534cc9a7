use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kube::core::Status;

use super::Address;
use super::outcome::classify;
use super::redact::redact;
use crate::cache::DecodeError;
use crate::informer::Failure;
use crate::source::SourceError;

/// Why a read or write through a [`Context`](crate::Context) failed. Match on its [kind](Self::kind).
///
/// The text names the step, the object and the cause. For a Secret it names the field, and never a value.
#[derive(Debug, Clone)]
pub struct Error(Arc<Inner>);

/// What sort of failure an [`Error`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server says that the object, or its namespace, does not exist.
    NotFound,
    /// A create found its name taken.
    AlreadyExists,
    /// The object has changed, or has been replaced, since it was read.
    Conflict,
    /// An apply without force met fields that another field manager owns.
    FieldConflict,
    /// An object has the name of a child, and is not controlled by the reconciled object.
    NotOwned,
    /// The request is not valid, as the server or Lookout found.
    Invalid,
    /// The credentials, RBAC, a quota or an admission check do not allow the request.
    Forbidden,
    /// The server asks for fewer requests.
    Throttled,
    /// A 404 that does not name the object. The resource or subresource is not served, or a gateway has lost its server.
    NotServed,
    /// The server answered with an error of its own. A write may have been carried out even so.
    Unavailable,
    /// The server's answer did not arrive. A write may have been carried out, or may still be.
    NoAnswer,
    /// An object does not fit the Rust type that it was read as.
    Undecodable,
    /// The caller may no longer act: its Lease is lost, its manager has stopped, or its object is being deleted.
    Cancelled,
}

#[derive(Debug)]
struct Inner {
    kind: ErrorKind,
    /// What could not be done, such as `create pods "default/web"`.
    step: String,
    cause: Cause,
}

#[derive(Debug, Clone)]
enum Cause {
    Request(SourceError),
    Cache(Failure),
    Decode(DecodeError),
    Local(String),
}

/// Tells whether anyone still holds an error, however they have wrapped it.
pub(crate) struct WeakError(Weak<Inner>);

impl Error {
    /// A failure that Lookout itself found.
    pub(crate) fn new(kind: ErrorKind, step: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self::with_cause(kind, step, Cause::Local(why.to_string()))
    }

    pub(crate) fn invalid(step: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, step, why)
    }

    pub(super) fn of_request(step: impl fmt::Display, address: &Address, cause: SourceError) -> Self {
        Self::with_cause(classify(&cause, Some(address)), step, Cause::Request(redact(cause, &address.resource)))
    }

    pub(super) fn with_kind(&self, kind: ErrorKind) -> Self {
        Self::with_cause(kind, &self.0.step, self.0.cause.clone())
    }

    fn with_cause(kind: ErrorKind, step: impl fmt::Display, cause: Cause) -> Self {
        Self(Arc::new(Inner { kind, step: step.to_string(), cause }))
    }

    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The server's answer, if it turned a request down.
    pub fn status(&self) -> Option<&Status> {
        match &self.0.cause {
            Cause::Request(SourceError::Status(status)) => Some(status),
            Cause::Cache(Failure { cause: SourceError::Status(status), .. }) => Some(status),
            _ => None,
        }
    }

    /// The text for a condition or an Event, where the step is plain already: the server's own words, if it refused.
    pub fn message(&self) -> String {
        self.status().map_or_else(|| self.to_string(), |status| status.message.clone())
    }

    /// Whether the server says that the object does not exist.
    pub fn is_not_found(&self) -> bool {
        self.kind() == ErrorKind::NotFound
    }

    /// Whether the object had changed since it was read, a create found its name taken, or an apply was not forced.
    pub fn is_conflict(&self) -> bool {
        matches!(self.kind(), ErrorKind::Conflict | ErrorKind::AlreadyExists | ErrorKind::FieldConflict)
    }

    /// Whether a write lost a race: its object has changed, gone, or come to exist.
    pub fn is_outdated(&self) -> bool {
        matches!(self.kind(), ErrorKind::Conflict | ErrorKind::AlreadyExists | ErrorKind::NotFound)
    }

    /// Whether a create was refused because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|details| details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating"))
    }

    /// Whether the same request may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.kind(), ErrorKind::Throttled | ErrorKind::Unavailable | ErrorKind::NoAnswer)
    }

    /// How long the server asks the client to wait.
    pub(crate) fn retry_after(&self) -> Duration {
        let details = self.status().and_then(|status| status.details.as_ref());
        Duration::from_secs(details.map_or(0, |details| details.retry_after_seconds.into()))
    }

    pub(crate) fn downgrade(&self) -> WeakError {
        WeakError(Arc::downgrade(&self.0))
    }
}

impl WeakError {
    pub(crate) fn upgrade(&self) -> Option<Error> {
        self.0.upgrade().map(Error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { step, cause, .. } = &*self.0;
        match cause {
            Cause::Request(cause) => write!(f, "cannot {step}: {cause}"),
            Cause::Local(why) => write!(f, "cannot {step}: {why}"),
            Cause::Cache(failure) => failure.fmt(f),
            Cause::Decode(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::with_cause(ErrorKind::Undecodable, "", Cause::Decode(error))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::with_cause(classify(&failure.cause, None), "", Cause::Cache(failure))
    }
}
