//! Copies of the shared cluster's objects in a tenant.

use std::sync::Arc;

use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube_lookout::context::{Error, Kind};
use kube_lookout::{Context, Object};
use serde::Serialize;

use crate::ProviderError;
use crate::syncer::pair::is_copy_of;
use crate::syncer::tenant::{CLUSTER, UID};
use crate::syncer::{Audience, Pair};

const PUBLIC: &str = "tenancy.x-k8s.io/super.public";

pub(super) fn is_public(shared: &impl ResourceExt) -> bool {
    shared.labels().get(PUBLIC).is_some_and(|value| value == "true")
}

pub(super) fn everyone_if_public<K>(shared: &Object<K>) -> Audience {
    if shared.labels().get(PUBLIC) == Some("true") { Audience::Everyone } else { Audience::Nobody }
}

/// The shared cluster's object, if every tenant is to have it.
pub(super) async fn if_public<K: Kind + Serialize + Clone>(
    pair: &Pair<K>,
    shared: &Context<()>,
) -> Result<Option<K>, Error> {
    let found = shared.get::<K>(pair.key()).await?.filter(|found| is_public(&**found));
    Ok(pair.note(found).map(Arc::unwrap_or_clone))
}

/// `wanted` has the metadata of the shared cluster's object. One that the tenant made itself is left alone.
pub(super) async fn copy_up<K: Kind + Serialize + Clone + Default>(
    pair: &Pair<K>,
    wanted: Option<K>,
    shape: impl Fn(&mut K, &K) + Send + Sync,
) -> Result<(), ProviderError> {
    let Some(wanted) = wanted else { return Ok(()) };
    let marks =
        [(CLUSTER.to_owned(), pair.tenant().key().to_owned()), (UID.to_owned(), wanted.uid().unwrap_or_default())];
    let edit = |copy: &mut K| {
        shape(copy, &wanted);
        copy.meta_mut().labels = wanted.meta().labels.clone();
        copy.annotations_mut().extend(wanted.annotations().clone().into_iter().chain(marks.clone()));
    };
    match pair.tenant_object().await? {
        None => {
            let mut copy = K::default();
            *copy.meta_mut() = ObjectMeta { name: Some(wanted.name_any()), ..ObjectMeta::default() };
            edit(&mut copy);
            pair.in_tenant().create(copy).await?;
        }
        Some(own) if !pair.tenant().has_marked(own.annotations()) => {
            pair.warn(
                &own,
                "NameTaken",
                "the shared cluster has one of this name for this tenant, which this one hides".into(),
            );
        }
        Some(copy) if is_copy_of(&*copy, &wanted) => _ = pair.in_tenant().update(&copy, edit).await?,
        Some(_) => {}
    }
    Ok(())
}

/// Deletes a copy that was made here, if both servers say that the tenant should not have it.
pub(super) async fn remove_stray<
    K: Kind + Serialize + Clone + Default,
    F: Future<Output = Result<Option<K>, Error>>,
>(
    pair: &Pair<K>,
    wanted: impl Fn(Context<()>, Context<()>) -> F,
) -> Result<(), ProviderError> {
    let copy = pair
        .tenant_object()
        .await?
        .filter(|it| pair.tenant().has_marked(it.annotations()) && it.meta().deletion_timestamp.is_none());
    let Some(copy) = copy else { return Ok(()) };
    let (shared, tenant) = (pair.in_shared(), pair.in_tenant());
    for (shared, tenant) in [(shared.clone(), tenant.clone()), (shared.live(), tenant.live())] {
        if wanted(shared, tenant).await?.is_some_and(|wanted| is_copy_of(&*copy, &wanted)) {
            return Ok(());
        }
    }
    Ok(tenant.delete(&copy).await?)
}
