//! What admission and conversion share: decoding an object, and saying no.

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::controller::ReconcileError;
use crate::report::{SECRET_WITHHELD, report};

/// An object in a request does not fit the handler's type.
#[derive(Debug, thiserror::Error)]
#[error("the object does not fit the webhook's type at {path}: {cause}")]
pub struct DecodeError {
    path: String,
    cause: String,
}

pub(super) struct Refusal {
    code: u16,
    reason: &'static str,
    message: String,
}

pub(super) fn decode<T: DeserializeOwned>(object: &Value) -> Result<T, DecodeError> {
    serde_path_to_error::deserialize(object).map_err(|error| {
        let cause = if object["kind"] == "Secret" { SECRET_WITHHELD.into() } else { error.inner().to_string() };
        DecodeError { path: error.path().to_string(), cause }
    })
}

pub(super) fn encode(object: &impl Serialize) -> Result<Value, Refusal> {
    serde_json::to_value(object)
        .map_err(|error| Refusal::internal(format_args!("the webhook's object is not JSON: {error}")))
}

impl Refusal {
    pub(super) fn by_handler(error: impl ReconcileError) -> Self {
        Self { code: 403, reason: "Forbidden", message: report(&*error.into()) }
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self { code: 400, reason: "BadRequest", message: message.to_string() }
    }

    pub(super) fn internal(message: impl Display) -> Self {
        Self { code: 500, reason: "InternalError", message: message.to_string() }
    }

    pub(super) fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub(super) fn of_admission(&self) -> Value {
        json!({ "allowed": false, "status": self.status() })
    }

    pub(super) fn of_conversion(&self) -> Value {
        json!({ "result": self.status() })
    }

    fn status(&self) -> Value {
        json!({ "status": "Failure", "code": self.code, "reason": self.reason, "message": self.message })
    }
}

impl From<DecodeError> for Refusal {
    fn from(error: DecodeError) -> Self {
        Self::bad_request(error)
    }
}
