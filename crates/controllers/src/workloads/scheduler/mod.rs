//! Binds pods to nodes. One task owns the [`Model`], so each decision counts all the earlier ones.

mod choice;
mod disks;
mod feeds;
mod model;
mod mounts;
mod preemption;
mod profile;
mod storage;
mod topology;
mod world;
mod writes;

use std::convert::Infallible;
use std::future::poll_fn;
use std::num::NonZeroUsize;
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube_lookout::manager::RunsOn;
use kube_lookout::{Backoff, Context, Manager};
use tokio::time::sleep;

use self::feeds::Source;
use self::model::{Decision, Model, Verdict};
use self::writes::carry_out;
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{self, Key};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "scheduler",
    group: "workloads",
    summary: "Binds pods to nodes that have room for them",
    needs_every_namespace: true,
    permissions: &[
        may(&["list", "watch"], "", "nodes"),
        may(&["list", "watch"], "", "namespaces"),
        may(&["get", "list", "watch", "patch"], "", "persistentvolumeclaims"),
        may(&["get", "list", "watch", "patch"], "", "persistentvolumes"),
        may(&["list", "watch"], "policy", "poddisruptionbudgets"),
        may(&["list", "watch"], "storage.k8s.io", "storageclasses"),
        may(&["list", "watch"], "storage.k8s.io", "csinodes"),
        may(&["list", "watch"], "storage.k8s.io", "csidrivers"),
        may(&["list", "watch"], "storage.k8s.io", "csistoragecapacities"),
        may(&["list", "watch"], "storage.k8s.io", "volumeattachments"),
        MAY_RECORD_EVENTS,
        may(&["get", "list", "watch", "delete"], "", "pods"),
        may(&["create"], "", "pods/binding"),
        may(&["patch"], "", "pods/status"),
    ],
    settings: &[&[NAME.setting, WRITES.setting, FIRST_RETRY.setting, LONGEST_RETRY.setting]],
    ..Registration::of(add_to)
};

const NAME: Key<String> =
    Key::new("schedulerName", "default-scheduler", "It takes the pods that have this schedulerName");
const WRITES: Key<NonZeroUsize> = Key::new("concurrentWrites", "16", "How many pods are bound or marked at once");
const FIRST_RETRY: Key<Duration> = setting::FIRST_RETRY.with_default("1s");
const LONGEST_RETRY: Key<Duration> = setting::LONGEST_RETRY.with_default("10s");

struct Pace {
    most_writes: usize,
    backoff: Backoff,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let sources = feeds::sources(manager)?;
    let model = Model::new(settings.get(&NAME)?);
    let backoff = Backoff::new(settings.get(&FIRST_RETRY)?, settings.get(&LONGEST_RETRY)?);
    let pace = Pace { most_writes: settings.get(&WRITES)?.get(), backoff };
    let contexts = manager.contexts(REGISTRATION.name, RunsOn::Leader);
    manager.add_task(REGISTRATION.name, RunsOn::Leader, |stop| run(sources, model, pace, contexts, stop));
    Ok(())
}

async fn run(
    sources: Vec<Source>,
    mut model: Model,
    pace: Pace,
    contexts: impl Fn() -> Context<()>,
    mut stop: BoxFuture<'static, ()>,
) -> Result<(), Infallible> {
    let mut feeds = Vec::from_iter(sources.into_iter().map(|subscribe| subscribe()));
    let (mut writes, mut backoffs) = (FuturesUnordered::new(), FuturesUnordered::new());
    loop {
        // No decision is made while there is news that could change it.
        while !feeds.iter().any(|feed| feed.is_behind())
            && writes.len() < pace.most_writes
            && let Some(decision) = model.decide()
        {
            writes.push(carry_out(decision, contexts()));
        }
        let next_event = poll_fn(|cx| {
            feeds.iter_mut().map(|feed| feed.poll_event(&mut model, cx)).find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        tokio::select! {
            biased;
            () = &mut stop => break,
            Some(outcome) = writes.next() => {
                if let Err(failed) = outcome && let Some(failures) = model.write_failed(&failed.uid) {
                    backoffs.push(sleep(pace.backoff.delay(failures)).map(|()| failed));
                }
            }
            Some(Decision { uid, verdict, .. }) = backoffs.next() => match verdict {
                Verdict::Bind(_) => model.retry(&uid),
                Verdict::Reserve(..) => model.retry_if_reserving(&uid),
                Verdict::Unschedulable(..) => model.retry_if_parked(&uid),
            },
            event = next_event => if event.is_none() { break },
        }
    }
    writes.count().await;
    Ok(())
}
