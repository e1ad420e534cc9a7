//! Validation and mutation.

use std::marker::PhantomData;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use k8s_openapi::api::authentication::v1::UserInfo;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::review::{DecodeError, Refusal, decode, encode};
use crate::context::difference::rebase;
use crate::controller::ReconcileError;

/// The circumstances of a request to admit an object of the type `T`.
pub struct Admission<T> {
    request: Arc<Request>,
    kind: PhantomData<fn() -> T>,
}

/// What a request does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Operation {
    /// Also by an apply.
    Create,
    /// Also by a patch.
    Update,
    /// The handler is given the stored object.
    Delete,
    /// As by `kubectl exec`. The handler is given the options.
    Connect,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    operation: Operation,
    namespace: Option<String>,
    sub_resource: Option<String>,
    dry_run: Option<bool>,
    #[serde(default)]
    user_info: UserInfo,
    #[serde(default)]
    object: Value,
    #[serde(default)]
    old_object: Value,
    #[serde(skip)]
    warnings: Mutex<Vec<String>>,
}

/// The patch, if the request is allowed.
type Verdict = Result<Option<json_patch::Patch>, Refusal>;

impl<T> Admission<T> {
    /// What the request does.
    pub fn operation(&self) -> Operation {
        self.request.operation
    }

    /// The object as it is stored, on an update or a delete. One that no longer fits `T` is an error only here, so that a
    /// handler can let it be mended.
    pub fn old_object(&self) -> Result<Option<T>, DecodeError>
    where
        T: DeserializeOwned,
    {
        decode(&self.request.old_object)
    }

    /// The namespace of the request, which a new object may not name itself.
    pub fn namespace(&self) -> Option<&str> {
        self.request.namespace.as_deref()
    }

    /// Such as `status` or `scale`.
    pub fn subresource(&self) -> Option<&str> {
        self.request.sub_resource.as_deref()
    }

    /// Who sent the request.
    pub fn user(&self) -> &UserInfo {
        &self.request.user_info
    }

    /// If so, nothing will be stored, and the handler must change nothing elsewhere.
    pub fn is_dry_run(&self) -> bool {
        self.request.dry_run == Some(true)
    }

    /// Shows the sender a warning, whether or not the request is allowed.
    pub fn warn(&self, text: impl Into<String>) {
        // The server drops a warning that has control characters.
        self.request.warnings.lock().push(text.into().replace(char::is_control, " "));
    }

    fn of(request: &Arc<Request>) -> Self {
        Self { request: request.clone(), kind: PhantomData }
    }
}

pub(super) fn validate<T, F, E>(request: Value, handler: &impl Fn(T, Admission<T>) -> F) -> BoxFuture<'static, Value>
where
    T: DeserializeOwned,
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: ReconcileError,
{
    respond(request, |request| {
        let object = if request.operation == Operation::Delete { &request.old_object } else { &request.object };
        let handling = handler(decode(object)?, Admission::of(&request));
        Ok(handling.map(|outcome| outcome.map(|()| None).map_err(Refusal::by_handler)).boxed())
    })
}

pub(super) fn mutate<T, F, E>(request: Value, handler: &impl Fn(T, Admission<T>) -> F) -> BoxFuture<'static, Value>
where
    T: DeserializeOwned + Serialize + 'static,
    F: Future<Output = Result<T, E>> + Send + 'static,
    E: ReconcileError,
{
    respond(request, |request| {
        if request.operation == Operation::Delete {
            return Ok(ready(Ok(None)).boxed());
        }
        let object: T = decode(&request.object)?;
        let before = encode(&object)?;
        let handling = handler(object, Admission::of(&request));
        let patch = move |outcome: Result<T, E>| {
            let after = encode(&outcome.map_err(Refusal::by_handler)?)?;
            let edited = rebase(&before, &after, &request.object).map_err(|lossy| {
                Refusal::internal(format_args!(
                    "the webhook's edit of {} would lose fields that its type lacks",
                    lossy.list()
                ))
            })?;
            Ok(Some(json_patch::diff(&request.object, &edited)).filter(|patch| !patch.is_empty()))
        };
        Ok(handling.map(patch).boxed())
    })
}

fn respond(
    request: Value,
    begin: impl FnOnce(Arc<Request>) -> Result<BoxFuture<'static, Verdict>, Refusal>,
) -> BoxFuture<'static, Value> {
    let request: Arc<Request> = match serde_path_to_error::deserialize(request) {
        Ok(request) => Arc::new(request),
        Err(error) => {
            return ready(Refusal::bad_request(format_args!("the review is malformed: {error}")).of_admission())
                .boxed();
        }
    };
    let judging = begin(request.clone()).unwrap_or_else(|refusal| ready(Err(refusal)).boxed());
    let respond = move |verdict: Verdict| {
        // The reason is only for the sender, since it may quote the object.
        tracing::debug!(operation = ?request.operation, allowed = verdict.is_ok(), "reviewed");
        let mut response = match verdict {
            Ok(None) => json!({ "allowed": true }),
            Ok(Some(patch)) => {
                json!({ "allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string()) })
            }
            Err(refusal) => refusal.of_admission(),
        };
        response["warnings"] = std::mem::take(&mut *request.warnings.lock()).into();
        response
    };
    judging.map(respond).boxed()
}
