//! Errors, as the `Status` objects that the real server sends.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde_json::{Value, json};

use super::json::Json;
use super::resource::Resource;
use super::schema::{ApplyError, FieldError};

pub(super) type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub(super) code: u16,
    pub(super) reason: String,
    pub(super) message: String,
    details: Box<Value>,
}

impl Failure {
    pub(super) fn new(code: u16, reason: &str, message: impl Display) -> Self {
        Self { code, reason: reason.into(), message: message.to_string(), details: Box::default() }
    }

    pub(super) fn with_details(self, details: Value) -> Self {
        Self { details: Box::new(details), ..self }
    }

    /// Names the object. `kind` is the plural, except in an `Invalid` failure.
    pub(super) fn about(mut self, group: &str, kind: &str, name: &str) -> Self {
        for (key, value) in [("name", name), ("group", group), ("kind", kind)] {
            self.details.set(key, Some(value).filter(|value| !value.is_empty()));
        }
        self
    }

    pub(super) fn with_cause(mut self, reason: &str, message: &str, field: &str) -> Self {
        let mut cause = json!({});
        for (key, value) in [("reason", reason), ("message", message), ("field", field)] {
            cause.set(key, Some(value).filter(|value| !value.is_empty()));
        }
        self.details.push("causes", cause);
        self
    }

    pub(super) fn with_causes(self, causes: &[FieldError]) -> Self {
        causes.iter().fold(self, |failure, cause| failure.with_cause(cause.reason, &cause.message, &cause.field))
    }

    pub(super) fn retry_after(mut self, seconds: u64) -> Self {
        self.details.set("retryAfterSeconds", seconds);
        self
    }

    pub(super) fn retry_after_seconds(&self) -> Option<u64> {
        self.details["retryAfterSeconds"].as_u64()
    }

    /// For what the real server does and this one does not.
    pub(super) fn unmodelled(what: impl Display) -> Self {
        Self::new(501, "NotImplemented", format_args!("the in-memory API server does not model {what}"))
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub(super) fn internal(cause: impl Display) -> Self {
        let cause = cause.to_string();
        Self::new(500, "InternalError", format_args!("Internal error occurred: {cause}")).with_cause("", &cause, "")
    }

    pub(super) fn no_such_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource").with_details(json!({}))
    }

    pub(super) fn method_not_allowed() -> Self {
        Self::new(405, "MethodNotAllowed", "the server does not allow this method on the requested resource")
            .with_details(json!({}))
    }

    pub(super) fn expired(message: impl Display) -> Self {
        Self::new(410, "Expired", message)
    }

    pub(super) fn not_found(group: &str, plural: &str, name: &str) -> Self {
        Self::new(404, "NotFound", format_args!("{} {name:?} not found", qualified(plural, group)))
            .about(group, plural, name)
    }

    pub(super) fn already_exists(resource: &Resource, name: &str, is_terminating: bool) -> Self {
        let prefix = if is_terminating { "object is being deleted: " } else { "" };
        Self::new(409, "AlreadyExists", format_args!("{prefix}{resource} {name:?} already exists")).about(
            &resource.group,
            &resource.plural,
            name,
        )
    }

    pub(super) fn conflict(group: &str, kind: &str, name: &str, cause: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {} {name:?}: {cause}", qualified(kind, group));
        Self::new(409, "Conflict", message).about(group, kind, name)
    }

    pub(super) fn forbidden(group: &str, plural: &str, name: &str, cause: impl Display) -> Self {
        let quoted = if name.is_empty() { String::new() } else { format!(" {name:?}") };
        Self::new(403, "Forbidden", format_args!("{}{quoted} is forbidden: {cause}", qualified(plural, group)))
            .about(group, plural, name)
    }

    pub(super) fn invalid(group: &str, kind: &str, name: &str, errors: &[FieldError]) -> Self {
        let mut seen = BTreeSet::new();
        let texts = errors.iter().map(|error| format!("{}: {}", error.field, error.message));
        let texts: Vec<_> = texts.filter(|text| seen.insert(text.clone())).collect();
        let list = if texts.len() == 1 { texts.concat() } else { format!("[{}]", texts.join(", ")) };
        Self::new(422, "Invalid", format_args!("{} {name:?} is invalid: {list}", qualified(kind, group)))
            .about(group, kind, name)
            .with_causes(errors)
    }

    pub(super) fn to_status(&self) -> Value {
        let mut status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"});
        status.set("message", &*self.message);
        status.set("reason", Some(&*self.reason).filter(|reason| !reason.is_empty()));
        status.set("details", (*self.details).clone());
        status.set("code", self.code);
        status
    }
}

impl From<ApplyError> for Failure {
    fn from(error: ApplyError) -> Self {
        match error {
            ApplyError::Invalid(message) if message.starts_with("failed to create typed") => {
                Self::new(500, "", message)
            }
            ApplyError::Invalid(message) => Self::bad_request(message),
            ApplyError::Conflicts { message, causes } => Self::new(409, "Conflict", message).with_causes(&causes),
        }
    }
}

/// Such as `pods` and `deployments.apps`.
pub(super) fn qualified(name: &str, group: &str) -> String {
    if group.is_empty() { name.into() } else { format!("{name}.{group}") }
}
