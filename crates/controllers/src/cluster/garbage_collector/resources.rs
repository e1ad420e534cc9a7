//! Keeps one informer for each resource that the server has, as resources come and go.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use kube_lookout::client::Discovery;
use kube_lookout::{Informer, ResourceType};
use tokio::time::{sleep, timeout};

use super::graph::{Graph, Informers};
use crate::kinds::group_of;

/// An owner that is not cached yet costs a request for each of its dependents, but a broken resource must hold up nothing.
const SYNC_PATIENCE: Duration = Duration::from_secs(10);
/// Discovery shows a new resource a moment after its definition does.
const SETTLING: Duration = Duration::from_secs(1);
/// They are many, and own nothing.
const IGNORED: [(&str, &str); 2] = [("", "events"), ("events.k8s.io", "events")];

pub(super) async fn follow(
    graph: Arc<Graph>,
    client: kube::Client,
    watch: impl Fn(&ResourceType) -> Informer<()>,
    period: Duration,
    stop: BoxFuture<'static, ()>,
) -> Result<(), Infallible> {
    let following = async move {
        loop {
            match Discovery::fetch(&client).await {
                Ok(discovery) => {
                    let informers = informers(&discovery, &graph, &watch);
                    let new =
                        informers.values().flat_map(|kinds| kinds.values()).filter(|it| !graph.watches(it.resource()));
                    join_all(Vec::from_iter(new.map(|informer| informer.wait_for_sync(SYNC_PATIENCE)))).await;
                    graph.informers.send_replace(informers);
                    _ = timeout(period, graph.rediscover.notified()).await;
                }
                Err(error) => {
                    tracing::warn!(
                        controller = "garbage-collector",
                        "cannot get the server's resources: {error}; retrying"
                    );
                    sleep(period.min(SYNC_PATIENCE)).await;
                }
            }
            sleep(SETTLING.min(period)).await;
        }
    };
    tokio::select! {
        biased;
        () = stop => Ok(()),
        never = following => never,
    }
}

/// Each at its preferred version, which comes first.
pub(super) fn collectable(discovery: &Discovery) -> Vec<&ResourceType> {
    let mut seen = BTreeSet::from(IGNORED);
    let complete = discovery
        .resources()
        .iter()
        .filter(|served| ["list", "watch", "delete"].iter().all(|verb| served.supports(verb)));
    complete.map(|served| served.resource()).filter(|it| seen.insert((&it.api().group, &it.api().plural))).collect()
}

fn informers(discovery: &Discovery, graph: &Graph, watch: impl Fn(&ResourceType) -> Informer<()>) -> Informers {
    let (known, mut informers) = (graph.informers.borrow().clone(), Informers::default());
    for resource in collectable(discovery) {
        let api = resource.api();
        let same = known.get(&api.group).and_then(|kinds| kinds.get(&api.kind)).filter(|it| it.resource() == resource);
        let informer = same.cloned().unwrap_or_else(|| watch(resource).cast());
        informers.entry(api.group.clone()).or_default().insert(api.kind.clone(), informer);
    }
    // A group that does not answer has not gone.
    for group in discovery.unavailable().iter().map(|api_version| group_of(api_version)) {
        for (kind, informer) in known.get(group).into_iter().flatten() {
            informers.entry(group.into()).or_default().insert(kind.clone(), informer.clone());
        }
    }
    informers
}
