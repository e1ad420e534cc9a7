//! Writes that the pod cache does not show yet. Counting pods before it does would overshoot.

use std::time::Duration;

use foldhash::HashMap;
use k8s_openapi::api::core::v1::Pod;
use kube_lookout::Object;
use tokio::time::Instant;

/// How long a created pod may stay unseen before the server is asked whether it still exists.
pub(super) const OVERDUE: Duration = Duration::from_secs(5);

/// The writes of one ReplicaSet, by pod name.
#[derive(Default)]
pub(super) struct Pending(HashMap<String, Write>);

enum Write {
    Created(Instant),
    /// A create that failed, but may have taken effect. Trying the same name again cannot make a second pod.
    InDoubt,
    Deleted {
        uid: String,
    },
}

impl Pending {
    /// Call this before the request, since the watch may be quicker than the reply.
    pub(super) fn creating(&mut self, name: &str, now: Instant) {
        self.0.insert(name.into(), Write::Created(now));
    }

    pub(super) fn create_failed(&mut self, name: &str) {
        self.0.get_mut(name).into_iter().for_each(|write| *write = Write::InDoubt);
    }

    pub(super) fn deleted(&mut self, name: &str, uid: &str) {
        self.0.insert(name.into(), Write::Deleted { uid: uid.into() });
    }

    /// The cache has held this pod, or never will.
    pub(super) fn settle_create(&mut self, name: &str) {
        if matches!(self.0.get(name), Some(Write::Created(_) | Write::InDoubt)) {
            self.0.remove(name);
        }
    }

    /// Forgets the writes that the cache shows.
    pub(super) fn catch_up(&mut self, cached: impl Fn(&str) -> Option<Object<Pod>>) {
        self.0.retain(|name, write| match write {
            Write::Created(_) | Write::InDoubt => cached(name).is_none(),
            Write::Deleted { uid } => cached(name).is_some_and(|pod| pod.uid() == uid && !pod.is_deleting()),
        });
    }

    pub(super) fn is_cache_behind(&self) -> bool {
        self.0.values().any(|write| !matches!(write, Write::InDoubt))
    }

    pub(super) fn names_in_doubt(&self) -> Vec<String> {
        self.0.iter().filter(|(_, write)| matches!(write, Write::InDoubt)).map(|(name, _)| name.clone()).collect()
    }

    /// The created pods that are overdue. They will be so again after another wait.
    pub(super) fn take_overdue(&mut self, now: Instant) -> Vec<String> {
        let mut overdue = Vec::new();
        for (name, write) in &mut self.0 {
            if matches!(write, Write::Created(since) if now >= *since + OVERDUE) {
                *write = Write::Created(now);
                overdue.push(name.clone());
            }
        }
        overdue
    }
}
