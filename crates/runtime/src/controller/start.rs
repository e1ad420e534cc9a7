//! A controller's life: sync, wait for a Lease, relist, work, and take on shards as they come.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::engine::{Engine, Handler, KeyType};
use super::error::RunError;
use super::monitor::Monitor;
use super::settings::{Placement, Settings};
use super::wiring::{Site, Wired, Wiring};
use crate::cluster::Cache;
use crate::context::Identity;
use crate::informer::{Failure, SyncError};
use crate::lease_term::{LeaseTerm, LeaseTerms};
use crate::watch;

const SYNC_TIMEOUT: Duration = Duration::from_secs(120);
/// Even a refusal is waited out for a while: RBAC and CRDs are often installed together with their controller.
const RIGHTS_TIMEOUT: Duration = Duration::from_secs(15);

/// Calling it starts the caches. The future does the rest, until the token is cancelled.
pub(crate) type Runnable = Box<dyn FnOnce(CancellationToken) -> BoxFuture<'static, Result<(), RunError>> + Send>;

struct Driver<K> {
    engine: Arc<Engine<K>>,
    terms: watch::Receiver<Vec<Arc<LeaseTerm>>>,
    caches: Vec<Arc<Cache>>,
    sync_timeout: Option<Duration>,
}

pub(super) fn prepare<K: KeyType>(
    identity: Arc<Identity>,
    mut settings: Settings<K>,
    handler: Handler<K>,
    terms: &LeaseTerms,
) -> (Arc<Monitor>, Runnable) {
    let (triggers, terms, sync_timeout) =
        (std::mem::take(&mut settings.triggers), terms.follow(), settings.sync_timeout);
    let is_shardable =
        identity.names.reconciled.as_ref().is_none_or(|kind| kind.is_namespaced() || kind.holds_namespaces());
    let unshardable =
        identity.names.reconciled.clone().filter(|_| settings.placement == Placement::Sharded && !is_shardable);
    if settings.placement == Placement::Sharded && identity.cluster.terms.share.is_none() {
        settings.placement = Placement::Leader;
    }
    let site = Site { identity: identity.clone(), placement: settings.placement };
    let engine = Engine::new(identity, settings, handler);
    let monitor = engine.monitor.clone();
    let wire = move |triggers: Vec<Wiring<K>>| match unshardable {
        Some(resource) => Err(RunError::Unshardable { controller: site.identity.names.name.clone(), resource }),
        None => triggers.into_iter().map(|wire| wire(&site)).collect::<Result<Vec<_>, _>>(),
    };
    let runnable = move |stop| {
        let wired = wire(triggers);
        let run = async move {
            let wired = wired?;
            let caches = wired.iter().filter_map(|wired| wired.cache.clone()).collect();
            Driver { engine, terms, caches, sync_timeout }.run(wired, stop).await
        };
        run.boxed()
    };
    (monitor, Box::new(runnable))
}

/// Waits until caches have synced or, with a `barrier`, have been listed since.
pub(crate) async fn sync(
    caches: &[Arc<Cache>],
    barrier: Option<Instant>,
    timeout: Option<Duration>,
) -> Result<(), SyncError> {
    if let Some(time) = barrier.filter(|&time| time > Instant::now()) {
        tokio::time::sleep_until(time).await;
    }
    let is_forbidden = |failure: &Failure| matches!(failure.cause.code(), Some(401 | 403));
    let sync_one = async |cache: &Arc<Cache>| {
        let informer = &cache.informer;
        if cache.is_optional {
            barrier.inspect(|&time| informer.shared().raise_barrier(time));
            return Ok(());
        }
        let first = informer.wait_until_synced_or(barrier, timeout.unwrap_or(RIGHTS_TIMEOUT), |_| false).await;
        if first.is_ok() || timeout.is_some() {
            return first;
        }
        informer.wait_until_synced_or(barrier, SYNC_TIMEOUT - RIGHTS_TIMEOUT, is_forbidden).await.map_err(|error| {
            match error {
                SyncError::TimedOut(resource, _) => SyncError::TimedOut(resource, SYNC_TIMEOUT),
                other => other,
            }
        })
    };
    try_join_all(caches.iter().map(|cache| sync_one(cache)).collect::<Vec<_>>()).await.map(drop)
}

impl<K: KeyType> Driver<K> {
    async fn run(mut self, wired: Vec<Wired<K>>, stop: CancellationToken) -> Result<(), RunError> {
        let (engine, mut working) = (self.engine.clone(), JoinSet::new());
        let outcome = stop.run_until_cancelled(self.serve(wired, &mut working)).await;
        stop.cancel();
        engine.queue.shut_down();
        working.join_all().await;
        outcome.map_or(Ok(()), Err)
    }

    async fn serve(&mut self, wired: Vec<Wired<K>>, working: &mut JoinSet<()>) -> RunError {
        let (engine, mut following) = (self.engine.clone(), JoinSet::new());
        let name = &engine.monitor.name;
        following.spawn(engine.monitor.clone().sample());
        if let Err(cause) = self.wait_for_turn().await {
            return RunError::unsynced(name, cause);
        }
        tracing::info!(controller = name, "started");

        // The workers begin only after this, so that a key which several triggers name at the start runs once.
        let mut recalls = Vec::new();
        for Wired { mut signals, recall, .. } in wired {
            engine.follow(&mut signals, true).await;
            recalls.extend(recall);
            let engine = engine.clone();
            following.spawn(async move { engine.follow(&mut signals, false).await });
        }
        for _ in 0..engine.monitor.workers {
            working.spawn(engine.clone().work());
        }
        loop {
            let gained = tokio::select! {
                biased;
                gained = self.next_gain() => gained,
                Some(ended) = following.join_next() => {
                    let cause = ended.map_or_else(|panic| format!("a trigger failed: {panic}"), |()| "an informer was stopped".into());
                    return RunError::ended(name, cause.into());
                }
            };
            match gained {
                Ok(places) => recalls.iter().for_each(|recall| engine.take_on(&recall(), &places)),
                Err(cause) => return RunError::unsynced(name, cause),
            }
        }
    }

    async fn wait_for_turn(&mut self) -> Result<(), SyncError> {
        sync(&self.caches, None, self.sync_timeout).await?;
        self.next_gain().await.map(drop)
    }

    /// Waits until some new lease terms have been admitted, and gives their places.
    async fn next_gain(&mut self) -> Result<Vec<usize>, SyncError> {
        loop {
            if self.terms.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
            let newcomers = self.engine.gate.newcomers(&self.terms.borrow_and_update());
            self.engine.forget_ended();
            if let Some(barrier) = newcomers.iter().map(|(_, term)| term.since).max() {
                let all_closed =
                    futures::future::join_all(newcomers.iter().map(|(_, term)| term.closed()).collect::<Vec<_>>());
                tokio::select! {
                    biased;
                    synced = sync(&self.caches, barrier, self.sync_timeout) => synced?,
                    _ = all_closed => continue,
                }
                newcomers.iter().for_each(|(place, term)| self.engine.gate.admit(*place, term.clone()));
                return Ok(newcomers.into_iter().map(|(place, _)| place).collect());
            }
        }
    }
}
