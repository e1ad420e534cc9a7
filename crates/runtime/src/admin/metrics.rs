//! The built-in metrics. They are read from their owners at each scrape, and no label names an object.

use std::collections::BTreeSet;
use std::fmt::{self, Debug};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::Subject;
use crate::controller::monitor::{Activity, Monitor, Outcome, Totals};
use crate::election::Standing;
use crate::informer::{Census, State};

/// As in client-go, only the last digits are given, which a float holds exactly.
const VERSION_MODULUS: u128 = 10u128.pow(15);

type Labels = Vec<(&'static str, String)>;

struct Scrape(Arc<Subject>);

/// Things that each give one series of some metrics.
struct Rows<'a, 'b, T>(&'a mut DescriptorEncoder<'b>, Vec<(Labels, T)>);

struct Controller {
    monitor: Arc<Monitor>,
    activity: Activity,
    totals: Totals,
    running: Vec<Duration>,
}

pub(super) fn registry(subject: Arc<Subject>) -> Registry {
    let mut registry = Registry::default();
    crate::client::traffic::register(&mut registry);
    crate::webhook::tally::register(&mut registry);
    registry.register_collector(Box::new(Scrape(subject)));
    registry
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let controllers: Vec<_> = self.0.monitors().into_iter().map(Controller::of).collect();
        queues(&mut out, &controllers)?;
        passes(&mut out, &controllers)?;
        informers(&mut out, &self.0)?;
        self.0.standing.iter().try_for_each(|standing| election(&mut out, standing))?;

        let tasks =
            tokio::runtime::Handle::try_current().map(|runtime| (Vec::new(), runtime.metrics().num_alive_tasks()));
        Rows(&mut out, Vec::from_iter(tasks)).count("lookout_tasks", "Tokio tasks that are alive", |&count| count)?;

        let dropped = self.0.recorder.dropped();
        let reasons = [("overflow", dropped.overflow), ("spam", dropped.spam), ("failed", dropped.failed)];
        let mut rows = Rows(&mut out, reasons.map(|(reason, count)| (vec![("reason", reason.into())], count)).into());
        rows.counter("lookout_events_dropped", "Events that were not written", |&count| count)
    }
}

fn queues(out: &mut DescriptorEncoder<'_>, controllers: &[Controller]) -> fmt::Result {
    let labels = |it: &Controller| vec![("name", it.monitor.name.clone()), ("controller", it.monitor.name.clone())];
    let mut rows = Rows(out, controllers.iter().map(|it| (labels(it), it)).collect());
    rows.by("priority", |it| ["low", "normal", "high"].into_iter().zip(it.activity.queue.depths)).count(
        "workqueue_depth",
        "Keys that are ready for a worker",
        |&depth| depth,
    )?;
    rows.counter("workqueue_adds", "Times that a key became ready", |it| it.activity.queue.adds)?;
    rows.counter("workqueue_retries", "Times that a key was asked for after a delay", |it| it.activity.queue.delays)?;
    rows.write("workqueue_queue_duration_seconds", "Time that a ready key waited", |it| {
        it.monitor.queue_seconds.clone()
    })?;
    rows.write("workqueue_work_duration_seconds", "Time that a worker held a key", |it| {
        it.monitor.work_seconds.clone()
    })?;
    rows.time("workqueue_unfinished_work_seconds", "Total age of the passes in flight", |it| it.running.iter().sum())?;
    rows.time("workqueue_longest_running_processor_seconds", "Age of the oldest pass in flight", |it| {
        it.running.iter().copied().max().unwrap_or_default()
    })
}

fn passes(out: &mut DescriptorEncoder<'_>, controllers: &[Controller]) -> fmt::Result {
    use Outcome::{Cancelled, Conflicted, Panicked, Parked, Requeued, Succeeded, TimedOut};
    let mut rows =
        Rows(out, controllers.iter().map(|it| (vec![("controller", it.monitor.name.clone())], it)).collect());
    let results = |Controller { totals, .. }: &&Controller| {
        let (success, requeue, after) =
            (totals.of(&[Succeeded]), totals.of(&[Parked, Cancelled, Conflicted]), totals.of(&[Requeued]));
        [("success", success), ("error", totals.errors()), ("requeue", requeue), ("requeue_after", after)]
    };
    rows.by("result", results).counter("controller_runtime_reconcile", "Passes that have ended", |&count| count)?;
    rows.counter("controller_runtime_reconcile_errors", "Passes that failed", |it| it.totals.errors())?;
    rows.counter("controller_runtime_terminal_reconcile_errors", "Failures that are not retried", |it| {
        it.totals.given_up
    })?;
    rows.counter("controller_runtime_reconcile_panics", "Passes that panicked", |it| it.totals.of(&[Panicked]))?;
    rows.counter("controller_runtime_reconcile_timeouts", "Passes that timed out", |it| it.totals.of(&[TimedOut]))?;
    rows.write("controller_runtime_reconcile_time_seconds", "Time of a pass", |it| {
        it.monitor.reconcile_seconds.clone()
    })?;
    rows.count("controller_runtime_max_concurrent_reconciles", "Workers", |it| it.monitor.workers)?;
    rows.count("controller_runtime_active_workers", "Workers that are in a pass", |it| it.running.len())?;
    rows.count("lookout_controller_failing_keys", "Keys whose last pass failed", |it| {
        it.monitor.troubles(|trouble| trouble.error.is_some(), 0).0
    })?;
    rows.count("lookout_controller_hot_keys", "Keys that are slowed for being in a hot loop", |it| {
        it.monitor.troubles(|trouble| trouble.hot_loop.is_some(), 0).0
    })
}

fn informers(out: &mut DescriptorEncoder<'_>, subject: &Subject) -> fmt::Result {
    let (all, mut taken) = (subject.census(), BTreeSet::new());
    let mut labels = |Census { resource, scope, .. }: &Census| {
        let metadata = if scope.metadata_only { "-metadata" } else { "" };
        let stem = format!("{}{metadata}{}", subject.name, if scope.share.is_some() { "-share" } else { "" });
        let api = resource.api();
        let kind = [("group", api.group.clone()), ("version", api.version.clone()), ("resource", api.plural.clone())];
        let names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
        let mut candidates = names.map(|name| [&[("name", name)][..], &kind].concat());
        candidates.find(|labels| taken.insert(labels.clone())).unwrap_or_default()
    };
    let mut rows = Rows(out, all.iter().map(|census| (labels(census), census)).collect());
    rows.count("informer_queued_items", "Events that wait for subscribers", |it| it.waiting_events())?;
    rows.write("informer_processing_latency_seconds", "Time to store an event", |it| it.latency.clone())?;
    rows.write("informer_store_resource_version", "Last 15 digits of the version that the cache has reached", |it| {
        ConstGauge::new((it.version.unwrap_or(0) % VERSION_MODULUS) as i64)
    })?;
    rows.count("lookout_cache_objects", "Objects in the cache", |it| it.objects)?;
    rows.count("lookout_cache_bytes", "Size of the packed objects, without tables and indexes", |it| it.bytes)?;
    rows.count("lookout_cache_undecodable_objects", "Objects that did not fit a reader's type", |it| it.unfit)?;
    rows.time("lookout_cache_stale_seconds", "Time for which the cache's requests have failed", |it| it.failing_for)?;
    rows.time("lookout_subscriber_lag_seconds", "Age of the oldest event that waits for a subscriber", |it| {
        it.longest_lag()
    })?;
    rows.by("state", |it| State::NAMES.map(|name| (name, name == it.state.name()))).count(
        "lookout_cache_state",
        "1 for the state that the cache is in",
        |&is_in| is_in.into(),
    )
}

fn election(out: &mut DescriptorEncoder<'_>, standing: &Standing) -> fmt::Result {
    let mut rows = Rows(out, vec![(vec![("name", standing.name.clone())], standing)]);
    rows.count("leader_election_master_status", "1 while this replica leads", |it| it.lead.get(0).is_sure().into())?;
    rows.counter("leader_election_slowpath", "Renewals that had to read the Lease first", |it| it.slow_renewals.get())?;
    if standing.share.is_some() {
        rows.count("lookout_shards", "Shards of all replicas", |it| it.shard_count())?;
        rows.count("lookout_shards_held", "Shards of this replica", |it| it.shards.open_places().len())?;
        rows.count("lookout_replicas", "Replicas that share the shards", |it| it.replicas.load(Ordering::Relaxed))?;
    }
    Ok(())
}

impl Controller {
    fn of(monitor: Arc<Monitor>) -> Self {
        let running = monitor.running().into_iter().map(|(_, time)| time).collect();
        Self { activity: monitor.activity().unwrap_or_default(), totals: monitor.totals(), running, monitor }
    }
}

impl<'b, T> Rows<'_, 'b, T> {
    /// Splits each row by one more label.
    fn by<U, I>(&mut self, label: &'static str, split: impl Fn(&T) -> I) -> Rows<'_, 'b, U>
    where
        I: IntoIterator<Item = (&'static str, U)>,
    {
        let parts = self.1.iter().flat_map(|(labels, row)| {
            split(row).into_iter().map(|(value, part)| ([labels, &[(label, value.into())][..]].concat(), part))
        });
        Rows(self.0, parts.collect())
    }

    fn counter(&mut self, name: &str, help: &str, value: impl Fn(&T) -> u64) -> fmt::Result {
        self.write(name, help, |row| ConstCounter::new(value(row)))
    }

    fn count(&mut self, name: &str, help: &str, value: impl Fn(&T) -> usize) -> fmt::Result {
        self.write(name, help, |row| ConstGauge::new(value(row) as i64))
    }

    fn time(&mut self, name: &str, help: &str, value: impl Fn(&T) -> Duration) -> fmt::Result {
        self.write(name, help, |row| ConstGauge::new(value(row).as_secs_f64()))
    }

    fn write<M: EncodeMetric>(&mut self, name: &str, help: &str, metric: impl Fn(&T) -> M) -> fmt::Result {
        let series: Vec<_> = self.1.iter().map(|(labels, row)| (labels, metric(row))).collect();
        let Some((_, first)) = series.first() else { return Ok(()) };
        let mut family = self.0.encode_descriptor(name, help, None, first.metric_type())?;
        series.iter().try_for_each(|(labels, metric)| metric.encode(family.encode_family(*labels)?))
    }
}

impl Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scrape").field(&self.0.name).finish()
    }
}
