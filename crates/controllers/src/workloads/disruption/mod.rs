//! Tells the API server, through each PodDisruptionBudget's status, how many pods it may evict.

mod owners;
mod stale;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec, PodDisruptionBudgetStatus};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube_lookout::events::Event;
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Action, Controller, Manager, Object, Query, clock};

use super::member::Member;
use super::support::is_supported;
use crate::config::Settings;
use crate::kinds::Kinds;
use crate::number::{Round, capped, share, time_left};
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "disruption",
    group: "workloads",
    on_by_default: true,
    summary: "Works out how many evictions each PodDisruptionBudget allows",
    upstream: &["disruption-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "policy", "poddisruptionbudgets"),
        may(&["patch"], "policy", "poddisruptionbudgets/status"),
        may(&["get", "list", "watch"], "", "pods"),
        may(&["patch"], "", "pods/status"),
        may(&["list", "watch"], "apps", "deployments"),
        may(&["list", "watch"], "apps", "replicasets"),
        may(&["list", "watch"], "apps", "statefulsets"),
        may(&["get"], "*", "*/scale"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE, &[EVICTION_TIMEOUT.setting, SCALE_PERIOD.setting]],
    ..Registration::of(add_to)
};

const HONOURED: &str = "maxUnavailable minAvailable selector unhealthyPodEvictionPolicy";
const EVICTION_TIMEOUT: Key<Duration> =
    Key::new("evictionTimeout", "2m", "When an eviction that has deleted nothing is written off");
const SCALE_PERIOD: Key<Duration> =
    Key::new("scalePeriod", "30s", "How often the size of a custom workload is read again");
const ALLOWED: &str = "DisruptionAllowed";

struct State {
    kinds: Kinds,
    eviction_timeout: Duration,
    scale_period: Duration,
}

type Context = kube_lookout::Context<PodDisruptionBudget, State>;

struct Needs {
    expected: i64,
    healthy: i64,
    /// If no watch would tell of a change.
    valid_for: Option<Duration>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let (eviction_timeout, scale_period) = (settings.get(&EVICTION_TIMEOUT)?, settings.get(&SCALE_PERIOD)?);
    let state = State { kinds: Kinds::of(manager), eviction_timeout, scale_period };
    let budgets = Controller::with_state(REGISTRATION.name, state, reconcile).including_deleting().sharded();
    manager
        .add(settings.tune(budgets.reads::<Pod>().reads::<ReplicaSet>().reads::<Deployment>().reads::<StatefulSet>())?);
    manager.add(settings.tune(stale::controller(eviction_timeout))?);
    Ok(())
}

/// Every write carries the version that it was worked out from, so a budget that an eviction has just spent is not
/// handed out again.
async fn reconcile(budget: Arc<PodDisruptionBudget>, cx: Context) -> anyhow::Result<Action> {
    if !is_supported(HONOURED, &cx)? {
        return Ok(Action::done());
    }
    let mut status = budget.status.clone().unwrap_or_default();
    let counted = count(&budget.spec.clone().unwrap_or_default(), &mut status, &cx).await;
    let (reason, message) = match &counted {
        Ok(_) if status.disruptions_allowed > Some(0) => ("SufficientPods", String::new()),
        Ok(_) => ("InsufficientPods", String::new()),
        Err(error) => {
            status.disruptions_allowed = Some(0);
            cx.record(Event::warning("CalculateExpectedPodCountFailed", format!("{error:#}")));
            ("SyncFailed", format!("{error:#}"))
        }
    };
    let mut condition = cx.condition(ALLOWED, status.disruptions_allowed > Some(0), reason, &message);
    condition.observed_generation = status.observed_generation;
    let conditions = status.conditions.get_or_insert_default();
    conditions.retain(|other| other.type_ != ALLOWED);
    conditions.push(condition);
    cx.set_status(&status).await?;
    counted
}

/// Changes the status only if it succeeds.
async fn count(
    spec: &PodDisruptionBudgetSpec,
    status: &mut PodDisruptionBudgetStatus,
    cx: &Context,
) -> anyhow::Result<Action> {
    let pods = match spec.selector.as_ref().map(LabelSelector::try_from).transpose()? {
        Some(selector) => cx.list::<Pod>(&Query::namespace(cx.object().namespace()).labels(selector)).await?,
        None => Vec::new(),
    };
    let (needs, now) = (needs(spec, &pods, cx).await?, clock::now());
    let mut members = Member::read_all(&pods)?;
    members.retain(|pod| !pod.is_deleting);

    let pending = |evicted: Timestamp| time_left(cx.state().eviction_timeout, evicted, now);
    let mut evicted = status.disrupted_pods.take().unwrap_or_default();
    evicted.retain(|name, time| pending(time.0).is_some() && members.iter().any(|pod| pod.name == *name));
    let healthy = members.iter().filter(|pod| pod.is_ready && !evicted.contains_key(&pod.name)).count() as i64;
    let next = Action::soonest(evicted.values().map(|time| pending(time.0)).chain([needs.valid_for]));

    status.observed_generation = Some(cx.object().generation());
    [status.expected_pods, status.desired_healthy, status.current_healthy] =
        [needs.expected, needs.healthy, healthy].map(capped).map(Some);
    status.disruptions_allowed = Some(if needs.expected > 0 { capped((healthy - needs.healthy).max(0)) } else { 0 });
    status.disrupted_pods = Some(evicted).filter(|evicted| !evicted.is_empty());
    Ok(next)
}

async fn needs(spec: &PodDisruptionBudgetSpec, pods: &[Object<Pod>], cx: &Context) -> anyhow::Result<Needs> {
    let amount = match (&spec.max_unavailable, &spec.min_available) {
        (None, None) => return Ok(Needs { expected: 0, healthy: 0, valid_for: None }),
        (None, Some(IntOrString::Int(least))) => {
            return Ok(Needs { expected: pods.len() as i64, healthy: (*least).into(), valid_for: None });
        }
        (Some(amount), _) | (_, Some(amount)) => amount,
    };
    if let Some(pod) = pods.iter().find(|pod| pod.controller().is_none()) {
        let note = format!("the pod {} has no controller, so only a whole minAvailable can account for it", pod.name());
        cx.record(Event::warning("UnmanagedPods", note));
    }
    let (expected, is_watched) = owners::total_replicas(pods, cx).await?;
    let amount = share(amount, expected, Round::Up)?;
    let healthy = if spec.max_unavailable.is_some() { (expected - amount).max(0) } else { amount };
    Ok(Needs { expected, healthy, valid_for: (!is_watched).then_some(cx.state().scale_period) })
}
