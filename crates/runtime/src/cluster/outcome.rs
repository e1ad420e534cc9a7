//! The one place that reads status codes: what the server's answer says of a request. No I/O.

use kube::core::Status;

use super::{Address, Error, ErrorKind, Reply};
use crate::source::SourceError;

/// What became of a write.
pub(crate) enum Outcome {
    Done(Box<Reply>),
    /// The server itself says that the object does not exist.
    Gone(Error),
    /// The precondition did not hold.
    Conflict(Error),
    /// It was not carried out, for another reason.
    Refused(Error),
    /// It may have been carried out, or may still be.
    Unknown(Error),
}

impl Outcome {
    pub(super) fn of(answer: Result<Reply, Error>) -> Self {
        match answer {
            Ok(reply) => Self::Done(Box::new(reply)),
            Err(error) => match error.kind() {
                ErrorKind::NotFound => Self::Gone(error),
                ErrorKind::Conflict | ErrorKind::AlreadyExists => Self::Conflict(error),
                ErrorKind::Unavailable | ErrorKind::NoAnswer => Self::Unknown(error),
                _ => Self::Refused(error),
            },
        }
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        match self {
            Self::Done(_) => None,
            Self::Gone(error) | Self::Conflict(error) | Self::Refused(error) | Self::Unknown(error) => Some(error),
        }
    }

    pub(crate) fn into_result(self) -> Result<Reply, Error> {
        match self {
            Self::Done(reply) => Ok(*reply),
            Self::Gone(error) | Self::Conflict(error) | Self::Refused(error) | Self::Unknown(error) => Err(error),
        }
    }
}

/// `address` is the object that the request was about, unless it was a list.
pub(super) fn classify(error: &SourceError, address: Option<&Address>) -> ErrorKind {
    let SourceError::Status(status) = error else { return ErrorKind::NoAnswer };
    let has_cause = |test: &dyn Fn(&str, &str) -> bool| {
        status.details.iter().flat_map(|details| &details.causes).any(|cause| test(&cause.reason, &cause.field))
    };
    match status.code {
        401 | 403 => ErrorKind::Forbidden,
        404 if address.is_some_and(|address| names(status, address)) => ErrorKind::NotFound,
        404 => ErrorKind::NotServed,
        409 if status.reason == "AlreadyExists" => ErrorKind::AlreadyExists,
        409 if has_cause(&|reason, _| reason == "FieldManagerConflict") => ErrorKind::FieldConflict,
        409 => ErrorKind::Conflict,
        // This is how a patch fails whose UID is that of a predecessor.
        422 if has_cause(&|_, field| field == "metadata.uid") => ErrorKind::Conflict,
        429 => ErrorKind::Throttled,
        // The server gives this code for an apply that does not fit the schema.
        500 if status.message.starts_with("failed to create typed patch object") => ErrorKind::Invalid,
        408 | 502 | 504 => ErrorKind::NoAnswer,
        500.. => ErrorKind::Unavailable,
        _ => ErrorKind::Invalid,
    }
}

/// A gateway that has lost its server answers 404 too, but cannot name the object or its namespace.
fn names(status: &Status, Address { key, .. }: &Address) -> bool {
    status.details.as_ref().filter(|details| !details.name.is_empty()).is_some_and(|details| {
        details.name == key.name() || details.kind == "namespaces" && details.name == key.namespace()
    })
}
