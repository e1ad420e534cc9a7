use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::send::Hints;
use super::{Context, Reconcile, Target};
use crate::cluster::{Error, Outcome, Precondition, Propagation, Result, Verb, Write};

/// A delete, which is sent when it is awaited. See [`Context::delete`].
#[must_use = "nothing is deleted until this is awaited"]
pub struct Deleting {
    reconcile: Arc<Reconcile>,
    target: Target<()>,
    propagation: Propagation,
    grace: Option<Duration>,
    if_unchanged: bool,
}

impl<T, S> Context<T, S> {
    /// Deletes an object. It is no error if it has gone already, even if another has its name.
    ///
    /// A target that has only a name is first read from the server, so that the delete can have its UID as a precondition.
    /// If that read is forbidden, the delete has no precondition.
    ///
    /// Its dependents are deleted in the background, unless it has the finalizer `orphan` or `foregroundDeletion`. The
    /// server would orphan the pods of a Job or a ReplicationController by default, so for those two kinds the policy is
    /// `Background`, which also removes either finalizer.
    pub fn delete<K>(&self, target: impl Into<Target<K>>) -> Deleting {
        Deleting::new(self.reconcile.clone(), target.into().cast())
    }
}

impl Deleting {
    pub(super) fn new(reconcile: Arc<Reconcile>, target: Target<()>) -> Self {
        let api = target.address.resource.api();
        let server_orphans = matches!((&*api.group, &*api.plural), ("batch", "jobs") | ("", "replicationcontrollers"));
        // Any explicit policy would take the `orphan` finalizer off an object that a user is deleting without its dependents.
        let propagation = if server_orphans { Propagation::Background } else { Propagation::Unchanged };
        Self { reconcile, target, propagation, grace: None, if_unchanged: false }
    }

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
        let Self { reconcile, target, propagation, grace, if_unchanged } = self;
        let Target { address, uid, version, .. } = target;
        if if_unchanged && version.is_none() {
            return Err(Error::invalid(format_args!("delete {address}"), "its resourceVersion is not known"));
        }
        // Without a UID, a request that lands late would delete whatever has taken the name since.
        let uid = match uid {
            Some(uid) => Some(uid),
            None => match reconcile.refresh(&address).await {
                Ok(Some(found)) => Some(found.metadata.uid.to_string()),
                Ok(None) => return Ok(()),
                Err(error) if error.status().is_some_and(|status| status.code == 403) => None,
                Err(error) => return Err(error),
            },
        };
        let precondition = Precondition::of(uid.clone(), version.clone().filter(|_| if_unchanged));
        let write = Write::new(address.clone(), Verb::Delete { propagation, grace_period: grace }, precondition);
        match reconcile.send(write, Hints { seen_version: version, generated: None }).await {
            Outcome::Gone(_) => Ok(()),
            Outcome::Conflict(error) => match reconcile.refresh(&address).await? {
                Some(now) if uid.is_none_or(|uid| now.metadata.uid == uid) => Err(error),
                _ => Ok(()),
            },
            outcome => outcome.into_result().map(drop),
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
