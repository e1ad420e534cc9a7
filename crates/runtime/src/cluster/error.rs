use std::fmt;

use kube::core::Status;

use crate::cache::DecodeError;
use crate::informer::Failure;
use crate::source::SourceError;

/// Why a read or write through a [`Context`](crate::Context) failed. The text names the step, the object and the cause.
#[derive(Debug, Clone)]
pub struct Error(Box<(String, Cause)>);

#[derive(Debug, Clone)]
pub(crate) enum Cause {
    Request(SourceError),
    Cache(Failure),
    Decode(DecodeError),
    /// Nothing was sent.
    Refused(String),
}

impl Error {
    /// `step` is what could not be done, such as `create pods "default/web"`.
    pub(crate) fn new(step: impl fmt::Display, cause: Cause) -> Self {
        Self(Box::new((step.to_string(), cause)))
    }

    pub(crate) fn refused(step: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self::new(step, Cause::Refused(why.to_string()))
    }

    /// The server's answer, if it turned a request down.
    pub fn status(&self) -> Option<&Status> {
        match &self.0.1 {
            Cause::Request(SourceError::Status(status)) => Some(status),
            Cause::Cache(Failure { cause: SourceError::Status(status), .. }) => Some(status),
            _ => None,
        }
    }

    /// The text for a condition or an Event, where the step is plain already: the server's own words, if it refused.
    pub fn message(&self) -> String {
        self.status().map_or_else(|| self.to_string(), |status| status.message.clone())
    }

    /// Whether the object, or its whole resource, does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the object had changed since it was read, or a create found its name taken.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether a write lost a race: its object has changed, gone, or come to exist.
    pub fn is_outdated(&self) -> bool {
        self.is_conflict() || self.is_not_found()
    }

    /// Whether a create was refused because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|details| details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating"))
    }

    /// Whether a write may have taken effect all the same.
    pub(crate) fn is_in_doubt(&self) -> bool {
        matches!(self.0.1, Cause::Request(_)) && self.code().is_none_or(|code| code >= 500 || code == 408)
    }

    fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            (step, Cause::Request(cause)) => write!(f, "cannot {step}: {cause}"),
            (step, Cause::Refused(why)) => write!(f, "cannot {step}: {why}"),
            (_, Cause::Cache(failure)) => failure.fmt(f),
            (_, Cause::Decode(error)) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::new("", Cause::Decode(error))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new("", Cause::Cache(failure))
    }
}
