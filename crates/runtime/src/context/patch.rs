use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;

use super::send::{Hints, decode};
use super::{Context, Reconcile, Target};
use crate::cluster::{Error, Patch, Precondition, Reply, Result, Verb, Write};

/// A patch, which is sent when it is awaited.
#[must_use = "nothing is written until this is awaited"]
pub struct Patching<K> {
    reconcile: Arc<Reconcile>,
    target: Target<K>,
    patch: Patch,
    subresource: Option<String>,
    if_unchanged: bool,
}

impl<T, S> Context<T, S> {
    /// Patches an object, and gives it as it then is.
    pub fn patch<K>(&self, target: impl Into<Target<K>>, patch: Patch) -> Patching<K> {
        Patching::new(self.reconcile.clone(), target.into(), patch, None)
    }
}

impl<K> Patching<K> {
    pub(super) fn new(reconcile: Arc<Reconcile>, target: Target<K>, patch: Patch, subresource: Option<String>) -> Self {
        Self { reconcile, target, patch, subresource, if_unchanged: false }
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
        let Self { reconcile, target, patch, subresource, if_unchanged } = self;
        let Target { address, uid, version, .. } = target;
        let refuse = |why| Error::invalid(format_args!("patch {address}"), why);
        patch.check_shape().map_err(refuse)?;
        let needs_version = if_unchanged || subresource.as_deref() == Some("status") && uid.is_some();
        let may_try_version = subresource.is_none() && !patch.sets_resource_version();

        let write =
            |precondition| Write { subresource, ..Write::new(address.clone(), Verb::Patch(patch), precondition) };
        let outcome = if needs_version {
            let resource_version = version.ok_or_else(|| refuse("its resourceVersion is not known"))?;
            reconcile.send(write(Precondition::Version { uid, resource_version }), Hints::default()).await
        } else {
            let seen_version = reconcile.seen_version(&address, uid.as_deref()).or(version).filter(|_| may_try_version);
            let seen = seen_version.map(|version| Precondition::of(uid.clone(), Some(version)));
            reconcile.send_optimistically(write(Precondition::of(uid, None)), seen).await.0
        };
        let reply = outcome.into_result()?;
        if reply.is_object_at(&address) { Ok(reply) } else { reconcile.cluster.server.read(&address, None).await }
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
