//! Finds the dependents of owners that are being deleted with the policy `Orphan`.
//!
//! They are listed from the server, since one that a cache had not seen yet would be collected. One search serves every owner
//! that was waiting when it began, so the number of lists does not grow with the number of owners.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::channel::mpsc;
use futures::{Stream, StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::PartialObjectMeta;
use kube_lookout::client::Discovery;
use kube_lookout::context::Target;
use kube_lookout::hash::HashMap;
use kube_lookout::{Action, Object, Query, ResourceType};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::graph::{Item, Owned};
use super::resources::collectable;
use super::unlisted::{self, CLUSTER_HOME, Record, home_of, is_any, name_of, name_of_group};
use super::{Context, collect, disown};
use crate::kinds::group_of;

/// After that, a resource counts as one that cannot be listed, and the owners are recorded for it.
const LIST_PATIENCE: Duration = Duration::from_secs(5);
const RECORDED_LIST_PATIENCE: Duration = Duration::from_secs(60);
const LISTS_AT_ONCE: usize = 8;
/// Lets more owners gather for the next search.
const BETWEEN_SEARCHES: Duration = Duration::from_secs(1);
/// With owners in more namespaces, each resource is listed once for the whole cluster.
const MOST_NAMESPACES: usize = 3;
/// They store no objects, and are often down.
const METRICS_GROUPS: [&str; 3] = ["metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io"];

type Dependents = Vec<Object<Owned>>;
/// An owner, and its dependents once they have been found.
type Search = (Object<Owned>, Option<Dependents>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Work {
    /// Finds the dependents of the owners that are waiting.
    Search,
    /// Orphans the dependents in resources that can be listed again, and removes their records.
    CatchUp,
}

pub(super) struct Searches {
    owners: Mutex<HashMap<Item, Search>>,
    last_ended: Mutex<Option<Instant>>,
    wanted: mpsc::UnboundedSender<Work>,
    searched: mpsc::UnboundedSender<Item>,
}

impl Searches {
    /// Also gives the keys for [`reconcile`], and the owners whose search has ended.
    pub(super) fn new() -> (Self, impl Stream<Item = Work>, impl Stream<Item = Item>) {
        let (wanted, work) = mpsc::unbounded();
        let (searched, owners) = mpsc::unbounded();
        let this = Self { owners: Mutex::default(), last_ended: Mutex::default(), wanted, searched };
        (this, stream::iter([Work::CatchUp]).chain(work), owners)
    }

    /// `None` until a search has found them. The owner is then requeued.
    pub(super) fn dependents(&self, owner: &Object<Owned>) -> Option<Dependents> {
        let mut owners = self.owners.lock();
        if let Some((_, found)) = owners.get(&Item::of(owner)).filter(|(known, _)| known.uid() == owner.uid()) {
            return found.clone();
        }
        owners.insert(Item::of(owner), (owner.clone(), None));
        _ = self.wanted.unbounded_send(Work::Search);
        None
    }

    pub(super) fn forget(&self, owner: &Item) {
        self.owners.lock().remove(owner);
    }

    fn waiting(&self) -> Vec<Object<Owned>> {
        self.owners.lock().values().filter(|(_, found)| found.is_none()).map(|(owner, _)| owner.clone()).collect()
    }

    fn finish(&self, owner: &Object<Owned>, dependents: Dependents) {
        let item = Item::of(owner);
        if let Some((_, found)) = self.owners.lock().get_mut(&item).filter(|(known, _)| known.uid() == owner.uid()) {
            *found = Some(dependents);
        }
        _ = self.searched.unbounded_send(item);
    }
}

pub(super) async fn reconcile(work: Work, cx: Context) -> anyhow::Result<Action> {
    if work == Work::CatchUp {
        for home in unlisted::homes(&cx).await? {
            if let Err(error) = catch_up(&home, &cx).await {
                cx.state().homes.lock().insert(home.clone());
                tracing::warn!("cannot finish the orphaning deletions that {home} has a record of: {error:#}");
            }
        }
        return Ok(Action::requeue_after(cx.state().period));
    }
    let searches = &cx.state().searches;
    let since_last = searches.last_ended.lock().map_or(Duration::MAX, |time| time.elapsed());
    if since_last < BETWEEN_SEARCHES {
        return Ok(Action::requeue_after(BETWEEN_SEARCHES - since_last));
    }
    let owners = searches.waiting();
    if !owners.is_empty() {
        let outcome = search(&owners, &cx).await;
        *searches.last_ended.lock() = Some(Instant::now());
        outcome?;
    }
    Ok(Action::done())
}

async fn search(owners: &[Object<Owned>], cx: &Context) -> anyhow::Result<()> {
    let discovery = Discovery::fetch(&cx.state().client).await?;
    let namespaces = BTreeSet::from_iter(owners.iter().map(Object::namespace));
    let queries = match namespaces.contains("") || namespaces.len() > MOST_NAMESPACES {
        true => vec![Query::all()],
        false => namespaces.iter().map(|&namespace| Query::namespace(namespace)).collect(),
    };
    let mut resources = collectable(&discovery);
    resources.retain(|resource| resource.is_namespaced() || namespaces.contains(""));
    let mut lists = Vec::new();
    for resource in resources {
        lists.extend(
            queries.iter().map(|query| async move { (resource, list(resource, query, LIST_PATIENCE, cx).await) }),
        );
    }

    let mut unlisted = unserved(&discovery, cx);
    let mut found = HashMap::from_iter(owners.iter().map(|owner| (owner.uid(), Dependents::new())));
    let mut lists = stream::iter(lists).buffered(LISTS_AT_ONCE);
    while let Some((resource, listed)) = lists.next().await {
        unlisted.extend(listed.is_err().then(|| name_of(resource)));
        for object in listed.unwrap_or_default() {
            for owner in object.owners() {
                found.get_mut(owner.uid).into_iter().for_each(|dependents| dependents.push(object.clone()));
            }
        }
    }

    let mut by_home = BTreeMap::<_, Vec<_>>::new();
    owners.iter().for_each(|owner| by_home.entry(home_of(owner.namespace())).or_default().push(owner));
    let watched = collectable(&discovery).into_iter().filter(|resource| cx.state().graph.is_working(resource));
    let watched = BTreeSet::from_iter(watched.map(name_of));
    let mut outcome = Ok(());
    for (home, owners) in by_home {
        if !unlisted.is_empty() {
            tracing::warn!("cannot list {unlisted:?}, so dependents there are orphaned later, by a record on {home}");
            let uids = Vec::from_iter(owners.iter().map(|owner| owner.uid()));
            if let Err(error) = unlisted::edit(home, |record| record.add(&unlisted, &uids, &watched), cx).await {
                outcome = Err(error);
                continue;
            }
        }
        for owner in owners {
            cx.state().searches.finish(owner, found.remove(owner.uid()).unwrap_or_default());
        }
    }
    outcome
}

/// The groups that did not answer discovery, and the custom resources that are defined but served at no version.
fn unserved(discovery: &Discovery, cx: &Context) -> BTreeSet<String> {
    let down = discovery.unavailable().iter().map(|api_version| group_of(api_version));
    let served = BTreeSet::from_iter(discovery.resources().iter().map(|served| name_of(served.resource())));
    let definitions = cx.state().graph.informer("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    let defined = definitions.into_iter().flat_map(|informer| informer.cached()).map(|it| it.name().to_owned());
    let groups = down.filter(|group| !METRICS_GROUPS.contains(group)).map(name_of_group);
    groups.chain(defined.filter(|name| !served.contains(name))).collect()
}

async fn catch_up(home: &str, cx: &Context) -> anyhow::Result<()> {
    let record = unlisted::read(home, cx).await?;
    if record.entries().next().is_none() {
        return Ok(());
    }
    let discovery = Discovery::fetch(&cx.state().client).await?;
    let query = if home == CLUSTER_HOME { Query::all() } else { Query::namespace(home) };
    for (name, owners) in record.entries() {
        let mut resources = collectable(&discovery);
        resources.retain(|it| [name_of(it), name_of_group(&it.api().group)].contains(name));
        let is_down = discovery.unavailable().iter().any(|version| name_of_group(group_of(version)) == *name);
        if is_down || resources.is_empty() && !is_uninstalled(name, cx).await? {
            continue;
        }
        resources.retain(|resource| resource.is_namespaced() || home == CLUSTER_HOME);
        let mut is_complete = true;
        for resource in resources {
            // A list that is likely to hang would hold up the searches.
            let listed = match cx.state().graph.is_working(resource) {
                true => list(resource, &query, RECORDED_LIST_PATIENCE, cx).await.ok(),
                false => None,
            };
            is_complete &= listed.is_some();
            for object in listed.unwrap_or_default() {
                orphan(&object, owners, cx).await?;
            }
        }
        if is_complete {
            let remove = |record: &mut Record| {
                record.remove(name);
                Ok(())
            };
            unlisted::edit(home, remove, cx).await?;
        }
    }
    Ok(())
}

async fn orphan(object: &Object<Owned>, owners: &BTreeSet<String>, cx: &Context) -> anyhow::Result<()> {
    let recorded = Vec::from_iter(object.owners().map(|owner| owner.uid).filter(|uid| owners.contains(*uid)));
    if !recorded.is_empty() {
        disown(object, &recorded, cx).await?;
    } else if is_any(owners) && object.owners().next().is_some() && !object.is_deleting() {
        // Any requeue that it asks for is for a change that the watch of this resource will show.
        _ = collect(object, cx).await?;
    }
    Ok(())
}

/// Of a resource that discovery lacks. Nothing can show that the objects of an aggregated API have gone.
async fn is_uninstalled(name: &str, cx: &Context) -> anyhow::Result<bool> {
    let definition = Target::<PartialObjectMeta<CustomResourceDefinition>>::named("", name);
    Ok(!name.starts_with('*') && cx.fetch(definition).await?.is_none())
}

async fn list(resource: &ResourceType, query: &Query, patience: Duration, cx: &Context) -> anyhow::Result<Dependents> {
    Ok(timeout(patience, cx.fetch_metadata(resource, query)).await??)
}
