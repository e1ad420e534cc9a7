//! Runs a Job's pods to completion, and counts each exactly once.

mod attempt;
mod delay;
mod indexes;
mod ledger;
mod orphans;
mod plan;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::PartialObjectMeta;
use kube::{Resource, ResourceExt};
use kube_lookout::context::{Error, Patch, Propagation, Target, slow_start};
use kube_lookout::events::Event;
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Action, Backoff, Controller, Manager, Object, Query, clock};
use serde_json::json;

use self::attempt::{Attempt, FINALIZER};
use self::delay::Delays;
use self::ledger::Ledger;
use self::plan::Steps;
use super::support::{is_among, is_supported};
use super::template::Template;
use super::{create_pod, delete_pod};
use crate::config::Settings;
use crate::number::{seconds, time_left};
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{FIRST_RETRY, Key, LONGEST_RETRY, SYNC_TIMEOUT, TIMEOUT, WORKERS};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "job",
    group: "workloads",
    on_by_default: true,
    summary: "Runs each Job's pods until enough have succeeded",
    upstream: &["job-controller", "ttl-after-finished-controller"],
    permissions: &[
        may(&["get", "list", "watch", "delete"], "batch", "jobs"),
        may(&["patch"], "batch", "jobs/status"),
        may(&["update"], "batch", "jobs/finalizers"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "", "pods"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[&[
        WORKERS.setting,
        TIMEOUT.setting,
        SYNC_TIMEOUT.setting,
        FIRST_RETRY.setting,
        LONGEST_RETRY.with_default("1m").setting,
        FIRST_DELAY.setting,
        LONGEST_DELAY.setting,
    ]],
    ..Registration::of(add_to)
};

const HONOURED: &str = "activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions managedBy \
    manualSelector maxFailedIndexes parallelism podFailurePolicy podReplacementPolicy selector successPolicy suspend \
    template ttlSecondsAfterFinished";
const FIRST_DELAY: Key<Duration> =
    Key::new("firstReplacementDelay", "10s", "The wait before a failed pod is replaced, which then doubles");
const LONGEST_DELAY: Key<Duration> = Key::new("longestReplacementDelay", "10m", "The longest such wait");
const NEAR_DEADLINE: Duration = Duration::from_secs(60);

type Context = kube_lookout::Context<Job, Delays>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let delays = Delays::new(Backoff::new(settings.get(&FIRST_DELAY)?, settings.get(&LONGEST_DELAY)?));
    let forget = async |job: Object<Job>, cx: kube_lookout::Context<(), Delays>| {
        cx.state().forget(job.uid());
        Ok(())
    };
    let jobs = Controller::with_state(REGISTRATION.name, delays, reconcile).including_deleting().on_gone(forget);
    manager.add(settings.tune(jobs.sharded().reads::<Pod>())?);
    manager.add(settings.tune(orphans::controller())?);
    Ok(())
}

fn is_ours(spec: &JobSpec) -> bool {
    spec.managed_by.as_deref().is_none_or(|manager| manager == "kubernetes.io/job-controller")
}

async fn reconcile(job: Arc<Job>, cx: Context) -> anyhow::Result<Action> {
    let Some(spec) = job.spec.as_ref().filter(|spec| is_ours(spec) && !ledger::is_finished(&job)) else {
        cx.state().forget(cx.object().uid());
        return Ok(expire(&job, &cx).await?);
    };
    if !is_supported(HONOURED, &cx)?
        || !is_among(&["NonIndexed", "Indexed"], "completionMode", spec.completion_mode.as_deref(), &cx)
        || !is_among(
            &["TerminatingOrFailed", "Failed"],
            "podReplacementPolicy",
            spec.pod_replacement_policy.as_deref(),
            &cx,
        )
    {
        return Ok(Action::done());
    }
    let (pods, now) = (claim(spec, &cx).await?, clock::now());
    let is_deleting = job.metadata.deletion_timestamp.is_some();
    let mut ledger = Ledger::open(&job, spec, &pods, now);

    // A pod's outcome is stored before its finalizer goes, and is counted only afterwards.
    let entered = ledger.enter(&pods, is_deleting);
    if !entered.is_empty() || ledger.has_ended() {
        cx.set_status(&ledger.status(&pods)).await?;
    }
    let mut steps = match is_deleting {
        true => Steps::default(),
        false => plan::steps(spec, &ledger, &pods, cx.state(), cx.object().uid(), now),
    };
    let mut released = entered;
    if ledger.has_ended() {
        steps.delete.retain(|pod| !pod.is_tracked || released.iter().any(|other| other.member.uid == pod.member.uid));
    } else {
        released.extend(steps.delete.iter().filter(|pod| pod.is_tracked));
    }
    let namespace = job.namespace().unwrap_or_default();
    slow_start(released.iter().map(|pod| release(pod.member.target(&namespace), &cx))).await?;
    let outcome = carry_out(&job, &steps, &cx).await;

    let pods = Attempt::read_all(spec, &cx.children().await?)?;
    let news = ledger.close(&pods);
    cx.set_status(&ledger.status(&pods)).await?;
    news.into_iter().for_each(|event| cx.record(event));
    // A back-off must not carry the Job past its deadline.
    if let Some(left) = ledger.time_left().filter(|left| outcome.is_err() && *left < NEAR_DEADLINE) {
        return Ok(Action::requeue_after(left.min(NEAR_DEADLINE / 10)));
    }
    outcome?;
    Ok(Action::soonest([steps.wait, ledger.time_left()]))
}

/// Deletes a finished Job once its time to live is over.
async fn expire(job: &Job, cx: &Context) -> Result<Action, Error> {
    let lifetime =
        job.spec.as_ref().and_then(|spec| spec.ttl_seconds_after_finished).filter(|_| !cx.object().is_deleting());
    let Some((lifetime, finished)) = lifetime.zip(ledger::finished_at(job)) else { return Ok(Action::done()) };
    let left = time_left(seconds(lifetime), finished, clock::now());
    if left.is_none() {
        cx.delete(job).propagation(Propagation::Foreground).if_unchanged().await?;
    }
    Ok(Action::soonest([left]))
}

async fn claim(spec: &JobSpec, cx: &Context) -> anyhow::Result<Vec<Attempt>> {
    let selector =
        LabelSelector::try_from(spec.selector.as_ref().ok_or_else(|| anyhow::anyhow!("it has no selector"))?)?;
    let matching = cx.list::<Pod>(&Query::namespace(cx.object().namespace()).labels(selector.clone())).await?;
    let orphans = Vec::from_iter(matching.iter().filter(|pod| pod.controller().is_none() && !pod.is_deleting()));
    if !orphans.is_empty() && cx.fetch(&cx.object()).await?.is_some_and(|live| !live.is_deleting()) {
        // In one write, since a pod that was adopted and not tracked would never be counted.
        let owner = cx
            .object()
            .decode()?
            .controller_owner_ref(&())
            .map(|it| OwnerReference { block_owner_deletion: Some(true), ..it });
        for orphan in orphans {
            let metadata = json!({"ownerReferences": [owner], "finalizers": [FINALIZER]});
            cx.patch(orphan, Patch::Strategic(json!({"metadata": metadata}))).if_unchanged().await?;
        }
    }
    cx.claim::<Pod>(&selector, |pod| pod.controller().is_some()).await?;
    Ok(Attempt::read_all(spec, &cx.children().await?)?)
}

async fn carry_out(job: &Job, Steps { create, delete, .. }: &Steps<'_>, cx: &Context) -> Result<(), Error> {
    slow_start(delete.iter().map(|pod| delete_pod(&pod.member, cx))).await?;
    if create.is_empty() {
        return Ok(());
    }
    let (template, name) = (Template::of(&cx.object())?, job.name_any());
    match slow_start(create.iter().map(|order| create_pod(order.manifest(&name, &template), cx))).await {
        Err(error) if !error.is_namespace_terminating() => {
            cx.record(Event::warning("FailedCreate", error.message()));
            Err(error)
        }
        _ => Ok(()),
    }
}

async fn release(pod: Target<PartialObjectMeta<Pod>>, cx: &Context) -> Result<(), Error> {
    match cx.patch(pod, untracking()).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

fn untracking() -> Patch {
    Patch::Strategic(json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}}))
}

#[cfg(test)]
mod tests {
    use kube_lookout_testkit::Fixture;

    use super::*;

    /// No pinned server has this field.
    #[tokio::test]
    async fn a_job_with_a_field_that_is_not_honoured_gets_a_warning_and_no_pod() {
        let spec = json!({"selector": {}, "template": {}, "scheduling": {}});
        let job: Job = serde_json::from_value(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap();
        let fixture = Fixture::default().with(&job);
        assert_eq!(
            fixture.reconcile("default", "a", Delays::new(Backoff::default()), reconcile).await.unwrap(),
            Action::done()
        );
        assert_eq!((fixture.take_writes(), fixture.take_events()), (vec![], vec!["Warning Unsupported".to_owned()]));
    }
}
