//! Reads and writes in the clusters of a fleet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::{Context, Host, Memory, Pass, Warrant};
use crate::cluster::{Error, Result};
use crate::fleet::{Fleet, Member};

impl<T, S> Context<T, S> {
    /// A context for one cluster of a fleet, with the same guarantees: its reads wake this key, and show its writes. Its
    /// writes need the manager's Lease, and its Events go to that cluster.
    ///
    /// `None` if the fleet has no such cluster, which says nothing of the objects there. The key is woken when the cluster
    /// joins, leaves or is repointed.
    pub async fn in_cluster(&self, fleet: &Fleet, name: &str) -> Result<Option<Context<(), S>>> {
        self.visit(fleet, name, true).await
    }

    /// Does some work in many clusters at once, under one deadline, and gives a result for each.
    ///
    /// No cluster waits for another, so one whose cache has yet to sync fails, and wakes the key when it has. A write that
    /// the deadline overtakes may still land, and the key's next pass waits to hear of it.
    pub async fn in_each_cluster<R, E: From<Error>, F: Future<Output = std::result::Result<R, E>>>(
        &self,
        fleet: &Fleet,
        names: impl IntoIterator<Item = impl Into<String>>,
        deadline: Duration,
        work: impl Fn(Context<(), S>, &str) -> F,
    ) -> BTreeMap<String, std::result::Result<R, E>> {
        let (end, work) = (Instant::now().checked_add(deadline).unwrap_or_else(far_future), &work);
        let in_one = |name: String| async move {
            let refuse = |why: &str| Error::refused(format_args!("work in the cluster {name}"), why);
            let attempt = async {
                let there = self.visit(fleet, &name, false).await?.ok_or_else(|| refuse("it is not in the fleet"))?;
                let parked = there.pass.parked.clone();
                tokio::select! {
                    biased;
                    done = work(there, &name) => done,
                    () = parked.notified() => Err(refuse("its cache has not synced").into()),
                }
            };
            let outcome = timeout_at(end, attempt).await;
            let outcome = outcome.unwrap_or_else(|_| Err(refuse(&format!("it took over {deadline:?}")).into()));
            (name, outcome)
        };
        join_all(Vec::from_iter(names.into_iter().map(Into::into).map(in_one))).await.into_iter().collect()
    }

    async fn visit(&self, fleet: &Fleet, name: &str, may_park: bool) -> Result<Option<Context<(), S>>> {
        let Some(member) = fleet.member_for(name, &self.pass.memory.waker) else { return Ok(None) };
        let pass = self.pass.begin_visit(&member, may_park);
        pass.settle_doubts().await?;
        Ok(Some(Context { reading: self.reading, ..Context::new(pass, self.state.clone()) }))
    }
}

impl Pass {
    /// Each cluster has a memory of its own, since two may have an object of the same name.
    fn begin_visit(&self, member: &Arc<Member>, may_park: bool) -> Arc<Self> {
        let mut visits = self.visits.lock();
        let (memory, is_first) = self.memory.abroad(member);
        let Host { name, field_manager, .. } = &*self.host;
        let recorder = member.recorder.named(name);
        let recorder = if self.is_dry_run { recorder.logging_only() } else { recorder };
        let host = Host {
            name: name.clone(),
            field_manager: field_manager.clone(),
            cluster: member.cluster.clone(),
            recorder,
        };
        let mut pass = Self::new(Arc::new(host), memory, Warrant { tenure: self.tenure.clone(), home: None });
        (pass.trail, pass.is_dry_run) = (self.trail.clone(), self.is_dry_run);
        if may_park {
            pass.parked = self.parked.clone();
        }
        pass.memory.lock().passes += u64::from(is_first);
        visits.push(Arc::new(pass));
        visits[visits.len() - 1].clone()
    }
}

impl Memory {
    /// Also gives whether this pass had not asked for it before.
    fn abroad(&self, member: &Arc<Member>) -> (Arc<Self>, bool) {
        let mut inner = self.lock();
        let (pass, member) = (inner.passes, Arc::downgrade(member));
        inner.abroad.retain(|(visited, ..)| visited.strong_count() > 0);
        if let Some((_, memory, last)) = inner.abroad.iter_mut().find(|(visited, ..)| visited.ptr_eq(&member)) {
            return (memory.clone(), std::mem::replace(last, pass) != pass);
        }
        let memory = Arc::new(Self::new(self.waker.clone()));
        inner.abroad.reserve_exact(1);
        inner.abroad.push((member, memory.clone(), pass));
        (memory, true)
    }
}

fn far_future() -> Instant {
    Instant::now() + Duration::from_hours(24 * 365)
}
