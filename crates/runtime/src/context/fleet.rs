//! Reads and writes in the member clusters of a fleet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{Context, LeaseScope, Reconcile};
use crate::cluster::{Cluster, Error, ErrorKind, Reader, Result};
use crate::events::Recorder;
use crate::fleet::Fleet;

impl<T, S> Context<T, S> {
    /// A context for one cluster of a fleet, with the same guarantees: its reads trigger this key, and show its writes. Its
    /// writes need the manager's Lease, and its Events go to that cluster.
    ///
    /// `None` if the fleet has no such cluster, which says nothing of the objects there. The key is requeued when the
    /// cluster joins, leaves or is repointed.
    pub async fn in_cluster(&self, fleet: &Fleet, name: &str) -> Result<Option<Context<(), S>>> {
        self.in_member(fleet, name, true).await
    }

    /// Does some work in many clusters at once, under one deadline, and gives a result for each.
    ///
    /// No cluster waits for another, so one whose cache has yet to sync fails, and requeues the key when it has. A write
    /// that the deadline overtakes may still land, and the key's next reconcile waits to hear of it.
    pub async fn in_each_cluster<R, E: From<Error>, F: Future<Output = std::result::Result<R, E>>>(
        &self,
        fleet: &Fleet,
        names: impl IntoIterator<Item = impl Into<String>>,
        deadline: Duration,
        work: impl Fn(Context<(), S>, &str) -> F,
    ) -> BTreeMap<String, std::result::Result<R, E>> {
        let end = Instant::now().checked_add(deadline).unwrap_or_else(far_future);
        let work = &work;
        let in_one = |name: String| async move {
            let fail = |kind, why: &str| Error::new(kind, format_args!("work in the cluster {name}"), why);
            let attempt = async {
                let there = self.in_member(fleet, &name, false).await?;
                let there = there.ok_or_else(|| fail(ErrorKind::Unavailable, "it is not in the fleet"))?;
                let needs_cache = there.reconcile.needs_cache.clone();
                tokio::select! {
                    biased;
                    done = work(there, &name) => done,
                    () = needs_cache.notified() => Err(fail(ErrorKind::Unavailable, "its cache has not synced").into()),
                }
            };
            let outcome = timeout_at(end, attempt).await;
            let late = |_| Err(fail(ErrorKind::NoAnswer, &format!("it took over {deadline:?}")).into());
            let outcome = outcome.unwrap_or_else(late);
            (name, outcome)
        };
        join_all(Vec::from_iter(names.into_iter().map(Into::into).map(in_one))).await.into_iter().collect()
    }

    async fn in_member(&self, fleet: &Fleet, name: &str, waits_for_caches: bool) -> Result<Option<Context<(), S>>> {
        let key: Arc<dyn Reader> = self.reconcile.key().clone();
        let Some(member) = fleet.member_for(name, &key) else { return Ok(None) };
        let recorder = member.recorder.named(&self.reconcile.controller.names.name);
        let recorder = if self.reconcile.is_dry_run() { recorder.logging_only() } else { recorder };
        let recorder = recorder.during(self.reconcile.lease.term.clone());
        let there = self.reconcile.in_other_cluster(&member.cluster, recorder, waits_for_caches);
        there.prepare().await?;
        Ok(Some(Context { reading: self.reading, ..Context::new(there, self.state.clone()) }))
    }
}

impl Reconcile {
    /// The same reconcile, with access to a cluster. With `waits_for_caches`, a cache there that has not synced cancels the
    /// whole reconcile, and not just the work in that cluster.
    pub(super) fn in_other_cluster(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        recorder: Recorder,
        waits_for_caches: bool,
    ) -> Arc<Self> {
        if cluster.id == self.cluster.id && waits_for_caches {
            return self.clone();
        }
        Arc::new(Self {
            controller: self.controller.clone(),
            cluster: cluster.clone(),
            recorder,
            retained: self.retained.clone(),
            number: self.number,
            lease: LeaseScope { term: self.lease.term.clone(), shard_namespace: None },
            object: Mutex::default(),
            calls: self.calls.clone(),
            needs_cache: if waits_for_caches { self.needs_cache.clone() } else { Arc::default() },
        })
    }
}

fn far_future() -> Instant {
    Instant::now() + Duration::from_hours(24 * 365)
}
