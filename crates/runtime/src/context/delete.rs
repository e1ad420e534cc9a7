use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::json;

use super::send::Write;
use super::{Context, Pass, Target};
use crate::cluster::{Error, Result};

/// What becomes of the objects that a deleted one owns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub enum Propagation {
    /// They are deleted after it. This is the default for every kind, even those for which the server's is `Orphan`.
    #[default]
    Background,
    /// They are deleted before it.
    Foreground,
    /// They stay, and lose their reference to it.
    Orphan,
    /// As the object's own `orphan` or `foregroundDeletion` finalizer says, which any other choice removes. Without
    /// either, it is the server's default for the kind.
    #[serde(untagged)]
    Unchanged,
}

/// A delete, which is sent when it is awaited. See [`Context::delete`].
#[must_use = "nothing is deleted until this is awaited"]
pub struct Deleting {
    pass: Arc<Pass>,
    target: Target<()>,
    propagation: Propagation,
    grace: Option<Duration>,
    if_unchanged: bool,
}

impl<T, S> Context<T, S> {
    /// Deletes an object. It is no error if it has gone already, even if another has its name.
    pub fn delete<K>(&self, target: impl Into<Target<K>>) -> Deleting {
        let (pass, target) = (self.pass.clone(), target.into().cast());
        Deleting { pass, target, propagation: Propagation::default(), grace: None, if_unchanged: false }
    }
}

impl Deleting {
    /// What becomes of the objects that it owns.
    pub fn propagation(self, propagation: Propagation) -> Self {
        Self { propagation, ..self }
    }

    /// How long a pod has to stop, in whole seconds.
    pub fn grace_period(self, grace: Duration) -> Self {
        Self { grace: Some(grace), ..self }
    }

    /// Fails with a conflict if the object has changed since it was read.
    pub fn if_unchanged(self) -> Self {
        Self { if_unchanged: true, ..self }
    }

    async fn run(self) -> Result<()> {
        let Self { pass, target, propagation, grace, if_unchanged } = self;
        let (address, uid) = (target.address.clone(), target.uid.clone());
        if if_unchanged && target.version.is_none() {
            return Err(Error::refused(format_args!("delete {address}"), "its version is not known"));
        }
        let options = json!({
            "preconditions": {"uid": uid, "resourceVersion": target.version.as_ref().filter(|_| if_unchanged)},
            "propagationPolicy": propagation,
            "gracePeriodSeconds": grace.map(|grace| grace.as_secs()),
        });
        match pass.send(Write::to(target, "delete", options)).await {
            Err(error) if error.is_conflict() => match pass.refresh(&address).await? {
                Some(now) if uid.is_none_or(|uid| now.metadata.uid == uid) => Err(error),
                _ => Ok(()),
            },
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}

impl IntoFuture for Deleting {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}
