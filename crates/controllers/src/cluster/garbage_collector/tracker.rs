//! Keeps the graph up to date with every informer's events, and names the objects that each may have doomed or freed.

use std::sync::Arc;

use futures::stream::{self, AbortHandle, BoxStream, SelectAll};
use futures::{Stream, StreamExt};
use kube_lookout::hash::HashMap;
use kube_lookout::{Event, Object, ResourceType};
use tokio::sync::watch;

use super::graph::{Graph, Informers, Item, ORPHAN, Owned, is_held_by, is_waiting};

struct Tracker {
    graph: Arc<Graph>,
    changes: watch::Receiver<Informers>,
    subscriptions: SelectAll<BoxStream<'static, Vec<Item>>>,
    followed: HashMap<ResourceType, AbortHandle>,
}

/// It subscribes only once it is read, and so costs a standby nothing.
pub(super) fn suspects(graph: Arc<Graph>) -> impl Stream<Item = Item> {
    let mut changes = graph.informers.subscribe();
    changes.mark_changed();
    let tracker = Tracker { graph, changes, subscriptions: SelectAll::new(), followed: HashMap::default() };
    let batches = stream::unfold(tracker, async |mut tracker| {
        let items = tokio::select! {
            biased;
            changed = tracker.changes.changed() => changed.ok().map(|()| tracker.follow())?,
            Some(items) = tracker.subscriptions.next() => items,
        };
        // Most events name nothing, and a first list must not keep the thread.
        tokio::task::consume_budget().await;
        Some((stream::iter(items), tracker))
    });
    batches.flatten()
}

impl Tracker {
    fn follow(&mut self) -> Vec<Item> {
        // A subscription that falls far behind hears nothing of an owner that both came and went meanwhile.
        let (graph, mut items) = (&self.graph, self.graph.bereaved());
        for (resource, subscription) in self.followed.extract_if(|resource, _| !graph.watches(resource)) {
            subscription.abort();
            items.extend(graph.forget(&resource).iter().flat_map(|object| waiting_owners(graph, object)));
        }
        for informer in graph.all() {
            let (graph, resource) = (graph.clone(), informer.resource().clone());
            self.followed.entry(resource.clone()).or_insert_with(|| {
                let (events, handle) = stream::abortable(informer.subscribe());
                self.subscriptions.push(events.map(move |event| observe(&graph, &resource, &event)).boxed());
                handle
            });
        }
        items
    }
}

fn observe(graph: &Graph, resource: &ResourceType, event: &Event<Owned>) -> Vec<Item> {
    let (old, new) = match event {
        Event::Added(new) => (None, Some(new)),
        Event::Updated { old, new } => (Some(old), Some(new)),
        Event::Deleted { object, .. } => (Some(object), None),
        Event::Synced { .. } => {
            graph.entered.lock().insert(resource.clone());
            return Vec::new();
        }
        _ => return Vec::new(),
    };
    if ["CustomResourceDefinition", "APIService"].contains(&&*resource.api().kind) {
        graph.rediscover.notify_one();
    }
    graph.relink(old, new);

    let mut items = Vec::new();
    let dependents = |owner| graph.dependents(owner).into_iter().map(|dependent| Item::of(&dependent));
    let has_new_owners = old.zip(new).is_none_or(|(old, new)| old.owners().ne(new.owners()));
    items.extend(old.into_iter().filter(|_| has_new_owners).flat_map(|old| waiting_owners(graph, old)));
    if let Event::Deleted { object, final_state_unknown, .. } = event {
        if !final_state_unknown {
            graph.note_deleted(object);
        }
        items.extend(dependents(object));
    }
    let Some(new) = new else { return items };
    let is_unsure = |reference| graph.owner(&reference, new).is_none_or(|owner| is_waiting(&owner));
    if is_waiting(new) && !old.is_some_and(is_waiting) {
        items.extend(dependents(new));
    }
    if is_waiting(new) || is_held_by(new, ORPHAN) || has_new_owners && !new.is_deleting() && new.owners().any(is_unsure)
    {
        items.push(Item::of(new));
    }
    items
}

fn waiting_owners(graph: &Graph, object: &Object<Owned>) -> Vec<Item> {
    object
        .owners()
        .filter_map(|reference| graph.owner(&reference, object))
        .filter(is_waiting)
        .map(|owner| Item::of(&owner))
        .collect()
}
