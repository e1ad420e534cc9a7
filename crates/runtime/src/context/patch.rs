use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::send::{Write, decode};
use super::{Context, Pass, Target};
use crate::cluster::{Call, Error, Reply, Result};

/// A change to an object. See [`Context::patch`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Patch {
    /// RFC 7386: objects merge, a null removes, and a list is replaced whole.
    Merge(Value),
    /// Like `Merge`, but many lists merge by a key. Only built-in kinds take it.
    Strategic(Value),
    /// RFC 6902: a list of operations.
    Json(Value),
}

/// A patch, which is sent when it is awaited.
#[must_use = "nothing is written until this is awaited"]
pub struct Patching<K> {
    pass: Arc<Pass>,
    target: Target<K>,
    patch: Patch,
    subresource: Option<String>,
    if_unchanged: bool,
}

impl<T, S> Context<T, S> {
    /// Patches an object, and gives it as it then is.
    pub fn patch<K>(&self, target: impl Into<Target<K>>, patch: Patch) -> Patching<K> {
        Patching::new(self.pass.clone(), target.into(), patch, None)
    }
}

impl<K> Patching<K> {
    pub(super) fn new(pass: Arc<Pass>, target: Target<K>, patch: Patch, subresource: Option<String>) -> Self {
        Self { pass, target, patch, subresource, if_unchanged: false }
    }

    /// Patches a subresource, such as `scale`. For `status`, an object that was read must also be
    /// [unchanged](Self::if_unchanged), because there the server does not check its UID.
    pub fn subresource(self, name: &str) -> Self {
        Self { subresource: Some(name.into()), ..self }
    }

    /// Fails with a conflict if the object has changed since it was read.
    pub fn if_unchanged(self) -> Self {
        Self { if_unchanged: true, ..self }
    }

    pub(super) async fn send(self) -> Result<Reply> {
        let Self { pass, target, patch, subresource, if_unchanged } = self;
        let address = target.address.clone();
        let refuse = |why| Error::refused(format_args!("patch {address}"), why);
        let is_guarded = if_unchanged || subresource.as_deref() == Some("status") && target.uid.is_some();
        let version =
            is_guarded.then(|| target.version.clone().ok_or_else(|| refuse("its version is not known"))).transpose()?;
        let (content_type, body) = patch.guarded(target.uid.as_deref(), version.as_deref()).map_err(refuse)?;

        let mut write = Write::to(target, "patch", body);
        (write.call.content_type, write.call.subresource) = (content_type, subresource);
        let reply = pass.send(write).await?;
        if reply.is_object_at(&address) {
            return Ok(reply);
        }
        pass.host.cluster.server.send(&Call::new("get", address, Value::Null)).await
    }
}

impl<K: DeserializeOwned + Send + 'static> IntoFuture for Patching<K> {
    type Output = Result<Arc<K>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let address = self.target.address.clone();
        async move { decode(&address, &self.send().await?) }.boxed()
    }
}

impl Patch {
    fn guarded(
        self,
        uid: Option<&str>,
        version: Option<&str>,
    ) -> std::result::Result<(&'static str, Value), &'static str> {
        // A version pins the UID too, and gives the clearer error.
        let guard = version.map(|version| ("resourceVersion", version)).or(uid.map(|uid| ("uid", uid)));
        let (content_type, mut body) = match self {
            Self::Merge(body) => ("application/merge-patch+json", body),
            Self::Strategic(body) => ("application/strategic-merge-patch+json", body),
            Self::Json(Value::Array(operations)) => {
                let guard = guard.map(
                    |(member, value)| json!({"op": "replace", "path": format!("/metadata/{member}"), "value": value}),
                );
                return Ok(("application/json-patch+json", guard.into_iter().chain(operations).collect()));
            }
            Self::Json(_) => return Err("a JSON patch must be a list"),
        };
        if !body.is_object() || !(body["metadata"].is_object() || body["metadata"].is_null()) {
            return Err("a merge patch, and its metadata, must be objects");
        }
        if let Some((member, value)) = guard {
            body["metadata"][member] = json!(value);
        }
        Ok((content_type, body))
    }
}
