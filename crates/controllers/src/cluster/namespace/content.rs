//! Deletes what a namespace holds, and says what is left.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_lookout::client::Discovery;
use kube_lookout::context::{Error, Propagation};
use kube_lookout::{Object, Query, ResourceType, clock};
use serde::Deserialize;

use super::Context;
use crate::deletion::is_half_deleted;

const DELETIONS_AT_ONCE: usize = 32;

#[derive(Default)]
pub(super) struct Leftovers {
    pub(super) failures: Vec<String>,
    /// Such as `3 pods`.
    pub(super) objects: Vec<String>,
    finalizers: BTreeMap<String, usize>,
}

#[derive(Deserialize)]
struct View {
    metadata: ObjectMeta,
}

/// Each at its preferred version.
pub(super) fn resources(discovery: &Discovery) -> Vec<&ResourceType> {
    let mut seen = BTreeSet::new();
    let deletable = discovery.resources().iter().filter(|served| served.supports("list") && served.supports("delete"));
    let namespaced = deletable.map(|served| served.resource()).filter(|resource| resource.is_namespaced());
    namespaced.filter(|resource| seen.insert((&resource.api().group, &resource.api().plural))).collect()
}

pub(super) async fn remove(resource: &ResourceType, left: &mut Leftovers, cx: &Context) {
    if let Err(error) = try_to_remove(resource, left, cx).await {
        left.failures.push(error.to_string());
    }
}

/// Each goes by its UID, and only if the namespace outlasted the list. A request for the whole collection could
/// reach a successor of the same name.
async fn try_to_remove(resource: &ResourceType, left: &mut Leftovers, cx: &Context) -> Result<(), Error> {
    let mut objects = list(resource, cx).await?;
    let due = Vec::from_iter(objects.iter().filter(|it| needs_a_delete(it)));
    if !due.is_empty() && cx.fetch(&cx.object()).await?.is_some() {
        let deletions =
            Vec::from_iter(due.into_iter().map(|it| cx.delete(it).propagation(Propagation::Background).into_future()));
        let outcomes: Vec<_> = stream::iter(deletions).buffered(DELETIONS_AT_ONCE).collect().await;
        left.failures.extend(outcomes.into_iter().find_map(Result::err).map(|error| error.to_string()));
        objects = list(resource, cx).await?;
    }
    left.objects.extend((!objects.is_empty()).then(|| format!("{} {resource}", objects.len())));
    let mut overdue = 0;
    for object in objects {
        let View { metadata } = object.view()?;
        let is_late = metadata.deletion_timestamp.is_some_and(|deadline| deadline.0 < clock::now());
        overdue += usize::from(is_late && metadata.finalizers.is_none());
        metadata.finalizers.into_iter().flatten().for_each(|name| *left.finalizers.entry(name).or_default() += 1);
    }
    left.failures.extend((overdue > 0).then(|| format!("{overdue} {resource} did not stop in time")));
    Ok(())
}

fn needs_a_delete(object: &Object<View>) -> bool {
    !object.is_deleting() || object.view().is_ok_and(|View { metadata }| is_half_deleted(&metadata))
}

async fn list(resource: &ResourceType, cx: &Context) -> Result<Vec<Object<View>>, Error> {
    match cx.fetch_metadata(resource, &Query::namespace(cx.object().name())).await {
        // Its definition has gone since the discovery, and its objects with it.
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed,
    }
}

impl Leftovers {
    pub(super) fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.failures.is_empty()
    }

    pub(super) fn finalizers(&self) -> Vec<String> {
        self.finalizers.iter().map(|(name, count)| format!("{name} on {count}")).collect()
    }
}
