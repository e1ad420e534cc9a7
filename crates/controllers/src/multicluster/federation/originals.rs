//! An original's finalizer, and the deletion of its copies.

use std::sync::Arc;

use kube::ResourceExt;
use kube_lookout::context::Error;
use kube_lookout::events::Event;
use kube_lookout::fleet::ClusterProfile;
use kube_lookout::{Action, Query};

use super::membership::{Member, Selector};
use super::{Context, FINALIZER, Federated, State, has_opted_in, is_cascading, is_copy_of};

pub(super) async fn reconcile<K: Federated>(original: Arc<K>, cx: Context<K>) -> anyhow::Result<Action> {
    let is_held = original.finalizers().iter().any(|name| name == FINALIZER);
    if has_opted_in(&*original) && !cx.object().is_deleting() {
        if !is_held {
            cx.update(&original, |it| it.finalizers_mut().push(FINALIZER.into())).await?;
        }
        match Selector::of(&*original) {
            Ok(selector) => {
                let members =
                    cx.list_views::<ClusterProfile, Member>(&Query::all()).await?.into_iter().map(|(_, it)| it);
                original.coordinate(&Vec::from_iter(members.filter(|it| selector.matches(it))), &cx).await?;
            }
            Err(flaw) => cx.record(Event::warning("InvalidClusterSelector", format!("{flaw:#}"))),
        }
    } else if is_held {
        // It may just have been told to leave its copies, or to take them.
        if cx.fetch(&original).await?.is_none_or(|live| live.resource_version() != cx.object().resource_version()) {
            return Ok(Action::done());
        }
        if is_cascading(&*original) && !delete_copies(&*original, &cx).await? {
            return Ok(Action::requeue_after(cx.state().recheck));
        }
        cx.update(&original, |it| it.finalizers_mut().retain(|name| name != FINALIZER)).await?;
    }
    Ok(Action::done())
}

/// Gives whether every member has said that it has none. The profiles are the list, so one that is offline is waited for.
async fn delete_copies<K: Federated>(original: &K, cx: &Context<K>) -> Result<bool, Error> {
    let (State { fleet, deadline, .. }, key) = (cx.state(), cx.object().key());
    let members = cx.live().list_views::<ClusterProfile, Member>(&Query::all()).await?;
    let (ready, offline): (Vec<_>, Vec<_>) = members.into_iter().partition(|(_, member)| member.is_ready());
    let is_gone = async |there: Context| {
        let copy = there.live().get::<K>(&key).await?.filter(|copy| is_copy_of(&**copy, original));
        if let Some(copy) = copy.as_ref().filter(|copy| copy.meta().deletion_timestamp.is_none()) {
            there.delete(copy).await?;
        }
        Ok::<_, Error>(copy.is_none())
    };
    let names = Vec::from_iter(ready.iter().map(|(name, _)| name.to_string()));
    let outcomes = cx.in_each_cluster(fleet, names, *deadline, |there, _| is_gone(there)).await;
    let failures = outcomes.iter().filter_map(|(name, outcome)| Some(format!("{name}: {}", outcome.as_ref().err()?)));
    for failure in failures.chain(offline.iter().map(|(name, _)| format!("{name} is not ready"))) {
        cx.record(Event::warning("DeleteInClusterFailed", failure));
    }
    Ok(offline.is_empty() && outcomes.into_values().all(|outcome| outcome.is_ok_and(|is_gone| is_gone)))
}
