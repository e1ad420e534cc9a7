//! Scales a workload to its metrics.

mod history;
mod metrics;
mod proposal;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use k8s_openapi::api::autoscaling::v1::Scale;
use k8s_openapi::api::autoscaling::v2::{
    HorizontalPodAutoscaler as Autoscaler, HorizontalPodAutoscalerCondition as Condition,
    HorizontalPodAutoscalerSpec as Spec, HorizontalPodAutoscalerStatus as Status, MetricStatus,
};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_lookout::events::Event;
use kube_lookout::hash::HashMap;
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Action, Controller, Manager, Object, ObjectKey, Query, clock};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use self::history::History;
use self::proposal::Workload;
use self::usage::{Startup, Tolerance};
use super::support::is_supported;
use crate::config::Settings;
use crate::kinds::Kinds;
use crate::number::nonzero;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Fraction, Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "hpa",
    group: "workloads",
    on_by_default: true,
    summary: "Scales each HorizontalPodAutoscaler's target to its metrics",
    upstream: &["horizontal-pod-autoscaler-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "autoscaling", "horizontalpodautoscalers"),
        may(&["patch"], "autoscaling", "horizontalpodautoscalers/status"),
        may(&["get", "update"], "*", "*/scale"),
        may(&["list", "watch"], "", "pods"),
        may(&["list"], "metrics.k8s.io", "pods"),
        may(&["get", "list"], "custom.metrics.k8s.io", "*"),
        may(&["get", "list"], "external.metrics.k8s.io", "*"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[
        OF_A_QUEUE,
        &[PERIOD.setting, STABILIZATION.setting, TOLERANCE.setting, CPU_STARTUP.setting, READINESS_DELAY.setting],
    ],
    ..Registration::of(add_to)
};

const HONOURED: &str = "behavior maxReplicas metrics minReplicas scaleTargetRef";
const PERIOD: Key<Duration> = Key::new("period", "15s", "How often the metrics are read");
const STABILIZATION: Key<Duration> =
    Key::new("downscaleStabilization", "5m", "How long a high recommendation holds off scaling down");
const TOLERANCE: Key<Fraction> = Key::new("tolerance", "0.1", "How far a metric may be from its target without effect");
const CPU_STARTUP: Key<Duration> =
    Key::new("cpuInitializationPeriod", "5m", "How long a new pod's CPU may be that of starting up");
const READINESS_DELAY: Key<Duration> =
    Key::new("initialReadinessDelay", "30s", "How long a new pod's first readiness may take");

const ABLE: &str = "AbleToScale";
const ACTIVE: &str = "ScalingActive";

struct State {
    kinds: Kinds,
    period: Duration,
    stabilization: Duration,
    tolerance: f64,
    startup: Startup,
    histories: Mutex<HashMap<ObjectKey, History>>,
    /// Those of the targets.
    selectors: Mutex<HashMap<ObjectKey, LabelSelector>>,
}

type Context = kube_lookout::Context<Autoscaler, State>;

/// A pass cannot go on. It becomes a condition that is false, and a warning.
struct Obstacle {
    condition: &'static str,
    reason: String,
    cause: anyhow::Error,
}

struct Pass<'a> {
    spec: &'a Spec,
    status: Status,
    key: ObjectKey,
    cx: &'a Context,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let state = State {
        kinds: Kinds::of(manager),
        period: settings.get(&PERIOD)?,
        stabilization: settings.get(&STABILIZATION)?,
        tolerance: settings.get(&TOLERANCE)?.0,
        startup: Startup { cpu: settings.get(&CPU_STARTUP)?, readiness: settings.get(&READINESS_DELAY)? },
        histories: Mutex::default(),
        selectors: Mutex::default(),
    };
    let forget = async |gone: Object<Autoscaler>, cx: kube_lookout::Context<(), State>| {
        cx.state().histories.lock().remove(&gone.key());
        cx.state().selectors.lock().remove(&gone.key());
        Ok(())
    };
    let controller = Controller::with_state(REGISTRATION.name, state, reconcile).only_if(has_new_spec).on_gone(forget);
    manager.add(settings.tune(controller.sharded().reads::<Pod>())?);
    Ok(())
}

/// Its generation does not count edits.
fn has_new_spec(old: &Object<Autoscaler>, new: &Object<Autoscaler>) -> bool {
    #[derive(Deserialize, PartialEq)]
    struct View {
        spec: Spec,
    }
    old.view::<View>().ok() != new.view().ok()
}

async fn reconcile(autoscaler: Arc<Autoscaler>, cx: Context) -> anyhow::Result<Action> {
    if !is_supported(HONOURED, &cx)? {
        return Ok(Action::done());
    }
    let (status, cx) = (autoscaler.status.clone().unwrap_or_default(), cx.untracked());
    let mut pass = Pass { spec: &autoscaler.spec, status, key: cx.object().key(), cx: &cx };
    if let Err(Obstacle { condition, reason, cause }) = pass.scale().await {
        pass.set(condition, false, &reason, &format!("{cause:#}"));
        cx.record(Event::warning(&reason, format!("{cause:#}")));
    }
    pass.status.observed_generation = autoscaler.metadata.generation;
    match cx.set_status(&pass.status).await {
        // A retry at once would take a second step within the period.
        Err(error) if !error.is_outdated() => tracing::warn!("{error}"),
        _ => {}
    }
    Ok(Action::requeue_after(cx.state().period))
}

impl Pass<'_> {
    async fn scale(&mut self) -> Result<(), Obstacle> {
        let (cx, reference, key) = (self.cx, &self.spec.scale_target_ref, self.key.clone());
        let api_version = reference.api_version.as_deref().unwrap_or_default();
        let target = || cx.state().kinds.target(api_version, &reference.kind, key.namespace(), &reference.name);
        let read =
            async { anyhow::Ok(serde_json::from_value::<Scale>(cx.subresource(target().await?, "scale").await?)?) };
        let mut scale = read.await.map_err(obstacle(ABLE, "FailedGetScale"))?;
        let current = scale.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0);
        self.status.current_replicas = nonzero(current);
        let mut able = ("SucceededGetScale", "the target's size is known".to_owned());

        let desired = self.decide(&scale, current, &mut able).await;
        if let Some(&desired) = desired.as_ref().ok().filter(|&&desired| desired != current) {
            scale.spec.get_or_insert_default().replicas = Some(desired);
            let write = async { anyhow::Ok(cx.replace_subresource(target().await?, "scale", &scale).await?) };
            write.await.map_err(obstacle(ABLE, "FailedUpdateScale"))?;
            self.history(current, |history| history.note_step(desired - current, Instant::now()));
            able = ("SucceededRescale", format!("the target was scaled from {current} to {desired}"));
            cx.record(Event::normal("SuccessfulRescale", &able.1));
            self.status.last_scale_time = Some(Time(clock::now()));
        }
        self.set(ABLE, true, able.0, &able.1);
        self.status.desired_replicas = desired?;
        Ok(())
    }

    async fn decide(&mut self, scale: &Scale, current: i32, able: &mut (&str, String)) -> Result<i32, Obstacle> {
        let (spec, least) = (self.spec, self.spec.min_replicas.unwrap_or(1));
        self.history(current, |_| ());
        self.status.current_metrics = None;
        if current == 0 && least > 0 {
            self.set(ACTIVE, false, "ScalingDisabled", "the target has been scaled to zero");
            return Ok(0);
        }
        if !(least..=spec.max_replicas).contains(&current) {
            return Ok(current.max(least).min(spec.max_replicas));
        }
        let proposed = self.propose(scale, current).await?;
        let window = self.cx.state().stabilization;
        let step = self.history(current, |history| history.next_step(spec, current, proposed, window, Instant::now()));
        *able = (step.stability.0, step.stability.1.into());
        self.set("ScalingLimited", step.is_limited, step.limit.0, step.limit.1);
        Ok(step.replicas)
    }

    /// The most that any metric asks for. One that cannot be read may be the one that holds the size up.
    async fn propose(&mut self, scale: &Scale, current: i32) -> Result<i32, Obstacle> {
        let scale = scale.status.clone().unwrap_or_default();
        let selector = scale.selector.filter(|text| !text.is_empty()).context("the target's scale has no selector");
        let selector = selector.and_then(|text| Ok(text.parse()?)).map_err(obstacle(ACTIVE, "InvalidSelector"))?;
        let pods = self.pods(&selector).await.map_err(obstacle(ACTIVE, "AmbiguousSelector"))?;
        let tolerance = Tolerance::of(self.spec, self.cx.state().tolerance);
        let workload =
            Workload { namespace: self.key.namespace(), selector, pods, current, actual: scale.replicas, tolerance };

        let (mut most, mut failure, mut statuses) = (None, None, Vec::new());
        for metric in self.spec.metrics.iter().flatten() {
            match workload.propose(metric, self.cx).await {
                Ok((replicas, status)) => {
                    most = most.max(Some(replicas));
                    statuses.push(status);
                }
                Err(cause) => {
                    failure.get_or_insert(Obstacle {
                        condition: ACTIVE,
                        reason: format!("FailedGet{}Metric", metric.type_),
                        cause,
                    });
                    statuses.push(MetricStatus::default());
                }
            }
        }
        self.status.current_metrics = Some(statuses).filter(|statuses| !statuses.is_empty());
        if let Some(failure) = failure.filter(|_| most < Some(current)) {
            return Err(failure);
        }
        self.set(ACTIVE, true, "ValidMetricFound", "the metrics give a number of replicas");
        Ok(most.unwrap_or(current))
    }

    /// It fails if another autoscaler has any of them.
    async fn pods(&self, selector: &LabelSelector) -> anyhow::Result<Vec<Object<Pod>>> {
        let pods = self.cx.list::<Pod>(&Query::namespace(self.key.namespace()).labels(selector.clone())).await?;
        let mut selectors = self.cx.state().selectors.lock();
        selectors.insert(self.key.clone(), selector.clone());
        let mut neighbours =
            selectors.iter().filter(|(key, _)| key.namespace() == self.key.namespace() && **key != self.key);
        match neighbours.find(|(_, theirs)| pods.iter().any(|pod| theirs.matches(&pod.labels()))) {
            Some((other, _)) => anyhow::bail!("the autoscaler {} has some of the same pods", other.name()),
            None => Ok(pods),
        }
    }

    fn history<R>(&self, current: i32, consult: impl FnOnce(&mut History) -> R) -> R {
        let (state, now) = (self.cx.state(), Instant::now());
        let mut histories = state.histories.lock();
        let history = histories.entry(self.key.clone()).or_insert_with(|| History::new(current, now));
        history.resume(current, state.period, now);
        consult(history)
    }

    /// The message of a condition that holds is not rewritten for its own sake, so a takeover writes nothing.
    fn set(&mut self, type_: &str, holds: bool, reason: &str, message: &str) {
        let fresh = self.cx.condition(type_, holds, reason, message);
        let (is_failure, conditions) = (reason.starts_with("Failed"), self.status.conditions.get_or_insert_default());
        let new = Condition {
            type_: fresh.type_,
            status: fresh.status,
            reason: Some(fresh.reason),
            message: Some(fresh.message),
            last_transition_time: Some(fresh.last_transition_time),
            observed_generation: None,
        };
        match conditions.iter_mut().find(|old| old.type_ == type_) {
            Some(old) if (&old.status, &old.reason) == (&new.status, &new.reason) && !is_failure => {}
            Some(old) => *old = new,
            None => conditions.push(new),
        }
    }
}

fn obstacle(condition: &'static str, reason: &'static str) -> impl FnOnce(anyhow::Error) -> Obstacle {
    move |cause| Obstacle { condition, reason: reason.into(), cause }
}
