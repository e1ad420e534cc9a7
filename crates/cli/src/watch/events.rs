//! Joins the events of several informers into one stream, as if from one.

use std::future::ready;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use kube_lookout::informer::{Subscription, SyncError};
use kube_lookout::{Event, Informer, Informers, ResourceType, Scope};
use serde_json::Value;

use super::Obstacle;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Watched {
    informers: Vec<Informer<Value>>,
    subscriptions: Vec<Subscription<Value>>,
}

impl Watched {
    pub(super) fn new(factory: &Informers, resources: Vec<ResourceType>, scope: &Scope) -> Self {
        let informers: Vec<_> = resources.into_iter().map(|resource| factory.get_as(resource, scope.clone())).collect();
        let subscriptions = informers.iter().map(Informer::subscribe).collect();
        factory.start();
        Self { informers, subscriptions }
    }

    pub(super) fn has_several_resources(&self) -> bool {
        self.informers.len() > 1
    }

    /// Fails only if the server refuses. A new resource is listed by discovery a moment before it is served.
    pub(super) async fn wait_for_sync(&self, may_be_absent: bool, obstacle: &mut Obstacle) -> Result<(), SyncError> {
        for informer in &self.informers {
            while let Err(error) = informer.wait_for_sync(CHECK_INTERVAL).await {
                match &error {
                    SyncError::TimedOut(..) => {}
                    SyncError::Failed(failure) if !failure.is_refusal() => obstacle.note(failure),
                    SyncError::Failed(failure) if may_be_absent && failure.is_absence() => {
                        obstacle.note(failure);
                        tokio::time::sleep(CHECK_INTERVAL).await;
                    }
                    _ => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// The first state of each resource in turn, one `Synced` for them all, and then changes as they come.
    pub(super) fn into_events(self, end_after_sync: bool) -> impl Stream<Item = Event<Value>> {
        let start = Joined { unsynced: self.subscriptions.into(), synced: stream::SelectAll::new(), count: 0 };
        let events = stream::unfold(start, move |mut joined| async move {
            let event = if !joined.unsynced.is_empty() {
                joined.next_until_synced().await
            } else if end_after_sync {
                None
            } else {
                joined.synced.next().await
            };
            event.map(|event| (event, joined))
        });
        let mut stale = 0;
        events.filter(move |event| {
            match event {
                Event::Stale(_) => stale += 1,
                Event::Live => stale -= 1,
                _ => {}
            }
            // It is live again only when every resource is.
            ready(!matches!(event, Event::Live) || stale == 0)
        })
    }
}

struct Joined {
    unsynced: std::collections::VecDeque<Subscription<Value>>,
    synced: stream::SelectAll<Subscription<Value>>,
    count: usize,
}

impl Joined {
    async fn next_until_synced(&mut self) -> Option<Event<Value>> {
        while let Some(subscription) = self.unsynced.front_mut() {
            match subscription.next().await? {
                Event::Synced { count } => self.count += count,
                event => return Some(event),
            }
            self.synced.extend(self.unsynced.pop_front());
        }
        Some(Event::Synced { count: self.count })
    }
}
