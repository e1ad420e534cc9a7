//! A map rebuilt from events alone. It panics at any event that does not follow from those before.

use std::collections::BTreeMap;

use futures::FutureExt;
use kube_lookout::informer::Subscription;
use kube_lookout::{Event, Informer, Object, ObjectKey, Query};
use serde_json::Value;

use crate::brief;

pub(crate) type Contents = BTreeMap<ObjectKey, Value>;

pub(crate) struct Mirror<T> {
    events: Subscription<T>,
    pub(crate) objects: Contents,
    /// Every event so far, in [`brief`].
    pub(crate) told: Vec<String>,
    is_stale: bool,
}

impl<T> Mirror<T> {
    pub(crate) fn new(events: Subscription<T>) -> Self {
        Self { events, objects: Contents::new(), told: Vec::new(), is_stale: false }
    }

    /// Takes the events that are waiting.
    pub(crate) fn catch_up(&mut self) {
        while let Some(Some(event)) = tokio::task::unconstrained(self.events.next()).now_or_never() {
            self.told.push(brief(&event));
            match &event {
                Event::Added(new) => assert_eq!(self.objects.insert(new.key(), whole(new)), None),
                Event::Updated { old, new } => {
                    assert!(old.uid() == new.uid() && whole(old) != whole(new), "{event:?}");
                    assert_eq!(self.objects.insert(new.key(), whole(new)), Some(whole(old)));
                }
                Event::Deleted { object, .. } => {
                    assert_eq!(self.objects.remove(&object.key()).unwrap()["metadata"]["uid"], object.uid());
                }
                Event::Synced { count } => assert_eq!(*count, self.objects.len()),
                Event::Stale(_) => assert!(!std::mem::replace(&mut self.is_stale, true)),
                Event::Live => assert!(std::mem::replace(&mut self.is_stale, false)),
                _ => panic!("{event:?}"),
            }
        }
    }
}

pub(crate) fn contents<T>(informer: &Informer<T>) -> Contents {
    informer.list(&Query::all()).unwrap_or_default().iter().map(|object| (object.key(), whole(object))).collect()
}

pub(crate) fn key_of(object: &Value) -> ObjectKey {
    let text = |member: &str| object["metadata"][member].as_str().unwrap_or_default();
    ObjectKey::new(text("namespace"), text("name"))
}

fn whole<T>(object: &Object<T>) -> Value {
    object.view().unwrap()
}
