//! Starts the Jobs of each CronJob on its schedule, and deletes old ones.
//!
//! A Job is named after the time that it is for, as upstream names it, so no crash or takeover starts one twice.

mod plan;
mod schedule;

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{CronJob, CronJobStatus, Job};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Error, Manifest, Target};
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, Manager, Object};
use serde::Deserialize;
use serde_json::{Value, json};

use self::plan::{Outcome, Run};
use self::schedule::Schedule;
use super::member::{Condition, Moment};
use super::support::is_supported;
use crate::config::Settings;
use crate::outcome::unless_terminating;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "cronjob",
    group: "workloads",
    summary: "Starts the Jobs of each CronJob on its schedule",
    upstream: &["cronjob-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "batch", "cronjobs"),
        may(&["patch"], "batch", "cronjobs/status"),
        may(&["update"], "batch", "cronjobs/finalizers"),
        may(&["get", "list", "watch", "create", "delete"], "batch", "jobs"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE],
    ..Registration::of(add_to)
};

const HONOURED: &str = "concurrencyPolicy failedJobsHistoryLimit jobTemplate schedule startingDeadlineSeconds \
    successfulJobsHistoryLimit suspend timeZone";
const SCHEDULED_FOR: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";

type Context = kube_lookout::Context<CronJob>;

#[derive(Deserialize, Default)]
#[serde(default)]
struct View {
    status: Status,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    start_time: Moment,
    completion_time: Moment,
    conditions: Vec<Condition>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    manager.add(settings.tune(Controller::new(REGISTRATION.name, reconcile).sharded().reads::<Job>())?);
    Ok(())
}

async fn reconcile(cron: Arc<CronJob>, cx: Context) -> anyhow::Result<Action> {
    if !is_supported(HONOURED, &cx)? {
        return Ok(Action::done());
    }
    let spec = &cron.spec;
    let mut status = cron.status.clone().unwrap_or_default();
    let mut runs = runs(&status, &cx).await?;
    // A Job that was started just before a crash is not in the status yet.
    for run in &runs {
        let time =
            scheduled_time(&cron, run).filter(|&time| status.last_schedule_time < Some(Time(time)) && time <= cx.now());
        time.into_iter().for_each(|time| note_started(&mut status, run, time));
    }
    let ended = Vec::from_iter(status.active.iter().flatten().filter_map(|listed| ending(listed, &runs)));
    let mut status = plan::status(status, &runs);

    let schedule = Schedule::parse(&spec.schedule, spec.time_zone.as_deref());
    let schedule =
        schedule.inspect_err(|flaw| cx.record(Event::warning("UnparseableSchedule", format!("{flaw:#}")))).ok();
    let now = cx.now();
    let last =
        |status: &CronJobStatus| status.last_schedule_time.clone().or(cron.creation_timestamp()).map_or(now, |it| it.0);
    let mut outcome = Ok(());
    let due = schedule.as_ref().and_then(|schedule| plan::due(spec, schedule, last(&status), now));
    // `@every` can name two times in one minute, and their Jobs would have one name.
    if let Some(time) = due.filter(|&time| !runs.iter().any(|run| run.reference.name == Some(job_name(&cron, time)))) {
        match start(&cron, time, &mut status, &cx).await {
            Ok(run) => runs.extend(run),
            Err(error) => outcome = Err(error),
        }
    }
    // This comes before the deletions, since a Job that has gone is known only from the status.
    cx.set_status(&status).await?;
    ended.into_iter().for_each(|event| cx.record(event));
    for run in plan::surplus(spec, &runs) {
        delete(&run.reference, &cx).await?;
    }
    outcome?;
    let next = schedule
        .filter(|_| spec.suspend != Some(true))
        .and_then(|schedule| schedule.next(schedule.latest(last(&status), now).unwrap_or(last(&status))));
    Ok(Action::soonest([next.map(|time| time.duration_since(cx.now()).try_into().unwrap_or_default())]))
}

async fn runs(status: &CronJobStatus, cx: &Context) -> Result<Vec<Run>, Error> {
    let mut jobs = cx.children::<Job>().await?;
    // The cache may be behind the status, and `Forbid` must not start a second Job because of that.
    for listed in status.active.iter().flatten() {
        if !jobs.iter().any(|job| Some(job.uid()) == listed.uid.as_deref()) {
            let live = cx.fetch(target(listed, cx)).await?;
            jobs.extend(live.filter(|job| job.controller().is_some_and(|owner| owner.uid == cx.object().uid())));
        }
    }
    jobs.iter().map(read).collect()
}

/// The Event for a Job that the status lists as active, unless it still is.
fn ending(listed: &ObjectReference, runs: &[Run]) -> Option<Event> {
    let name = listed.name.as_deref().unwrap_or_default();
    match runs.iter().find(|run| run.reference.uid == listed.uid).map(|run| &run.outcome) {
        Some(Outcome::Running) => None,
        Some(Outcome::Complete(_)) => Some(Event::normal("SawCompletedJob", format!("Job {name} has completed"))),
        Some(Outcome::Failed) => Some(Event::normal("SawCompletedJob", format!("Job {name} has failed"))),
        None => Some(Event::normal("MissingJob", format!("Job {name} was deleted while it was active"))),
    }
}

fn read(job: &Object<Job>) -> Result<Run, Error> {
    let View { status } = job.view()?;
    let has = |name| status.conditions.iter().any(|condition| condition.is(name, "True"));
    let outcome = match () {
        () if has("Complete") => Outcome::Complete(status.completion_time.0),
        () if has("Failed") => Outcome::Failed,
        () => Outcome::Running,
    };
    Ok(Run { reference: reference(&job.view()?), started: status.start_time.0, outcome })
}

/// Gives the new Job, unless the concurrency policy forbids one.
async fn start(
    cron: &CronJob,
    time: Timestamp,
    status: &mut CronJobStatus,
    cx: &Context,
) -> Result<Option<Run>, Error> {
    // The cache may not show yet that it has been suspended or deleted, or that this Job has come and gone.
    if cx.fetch(cron).await?.is_none_or(|live| live.resource_version() != cx.object().resource_version()) {
        return Ok(None);
    }
    match cron.spec.concurrency_policy.as_deref() {
        Some("Forbid") if status.active.is_some() => {
            cx.record(Event::normal("JobAlreadyActive", "not starting a Job while the last one runs"));
            return Ok(None);
        }
        Some("Replace") => {
            for job in status.active.iter().flatten() {
                delete(job, cx).await?;
            }
            status.active = None;
        }
        _ => {}
    }
    let mut job = cx.object().view::<Value>()?["spec"]["jobTemplate"].take();
    let mut metadata = json!({"labels": job["metadata"]["labels"], "annotations": job["metadata"]["annotations"]});
    metadata["name"] = json!(job_name(cron, time));
    metadata["annotations"][SCHEDULED_FOR] = json!(schedule::format(time, cron.spec.time_zone.as_deref()));
    job["metadata"] = metadata;
    let created = unless_terminating(cx.create_child(Manifest::<PartialObjectMeta<Job>>::partial(job)).await);
    let created = created.inspect_err(|error| cx.record(Event::warning("FailedCreate", error.message())))?;
    Ok(created.map(|job| {
        cx.record(Event::normal("SuccessfulCreate", format!("Created job {}", job.name_any())));
        let run = Run { reference: reference(&job), started: None, outcome: Outcome::Running };
        note_started(status, &run, time);
        run
    }))
}

fn job_name(cron: &CronJob, time: Timestamp) -> String {
    format!("{}-{}", cron.name_any(), time.as_second() / 60)
}

/// To the minute, from a name that this CronJob would give.
fn scheduled_time(cron: &CronJob, run: &Run) -> Option<Timestamp> {
    let minutes: i64 = run.reference.name.as_ref()?.strip_prefix(&cron.name_any())?.strip_prefix('-')?.parse().ok()?;
    Timestamp::from_second(minutes.checked_mul(60)?).ok().filter(|&time| cron.creation_timestamp() < Some(Time(time)))
}

fn note_started(status: &mut CronJobStatus, run: &Run, time: Timestamp) {
    status.active.get_or_insert_default().push(run.reference.clone());
    status.last_schedule_time = Some(Time(time));
}

async fn delete(job: &ObjectReference, cx: &Context) -> Result<(), Error> {
    cx.delete(target(job, cx)).await?;
    cx.record(Event::normal("SuccessfulDelete", format!("Deleted job {}", job.name.as_deref().unwrap_or_default())));
    Ok(())
}

fn reference(job: &PartialObjectMeta<Job>) -> ObjectReference {
    ObjectReference {
        api_version: Some("batch/v1".into()),
        kind: Some("Job".into()),
        namespace: job.namespace(),
        name: Some(job.name_any()),
        uid: job.uid(),
        resource_version: job.resource_version(),
        field_path: None,
    }
}

fn target(job: &ObjectReference, cx: &Context) -> Target<Job> {
    let [name, uid] = [&job.name, &job.uid].map(|it| it.as_deref().unwrap_or_default());
    Target::named(cx.object().namespace(), name).with_uid(uid)
}
