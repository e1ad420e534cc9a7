//! What a kubelet would report about a pod by now. No I/O, and no clock.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStatus, Pod, PodCondition,
    PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube_lookout::Backoff;

const DEFAULT_RUN: Duration = Duration::from_secs(1);
/// Added to each run after a restart, so that a crashing pod does not write for ever at full speed.
const RESTART_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
const TERMINATED_BY_SIGTERM: i32 = 143;

/// How a pod's containers behave, from its annotations.
#[derive(Debug)]
struct Behaviour {
    /// `None` is for ever.
    runs_for: Option<Duration>,
    exit_code: i32,
    restarts: bool,
    ready: bool,
}

pub(super) struct Report {
    pub(super) status: PodStatus,
    /// When the status will change by itself.
    pub(super) changes_in: Option<Duration>,
}

pub(super) fn is_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

/// `now` must be in whole seconds, as the server keeps no more.
pub(super) fn report(pod: &Pod, now: Timestamp) -> Result<Report, String> {
    let is_deleting = pod.metadata.deletion_timestamp.is_some();
    let behaviour = if is_deleting { Behaviour::TERMINATING } else { Behaviour::of(pod)? };
    let mut status = pod.status.clone().unwrap_or_default();
    let start = status.start_time.get_or_insert(Time(now)).0;

    let first = status.container_statuses.iter().flatten().next();
    let mut restarts = first.map_or(0, |first| first.restart_count);
    let mut since =
        first.and_then(|first| first.state.as_ref()?.running.as_ref()?.started_at.as_ref()).map_or(now, |time| time.0);
    let left = |restarts: i32, since: Timestamp| {
        let run = behaviour.runs_for?.saturating_add(RESTART_BACKOFF.delay(if is_deleting {
            0
        } else {
            restarts.unsigned_abs()
        }));
        Some(run.saturating_sub(now.duration_since(since).try_into().unwrap_or_default()))
    };
    let has_exited = left(restarts, since) == Some(Duration::ZERO);
    if has_exited && behaviour.restarts {
        (restarts, since) = (restarts.saturating_add(1), now);
    }
    let is_over = has_exited && !behaviour.restarts;

    let state = if is_over { exited(behaviour.exit_code, since, now) } else { running(since) };
    let containers_ready = behaviour.ready && !is_over;
    let spec = pod.spec.clone().unwrap_or_default();
    let main_status = |container| container_status(container, state.clone(), containers_ready, restarts);
    status.container_statuses = Some(spec.containers.iter().map(main_status).collect());
    status.init_container_statuses = spec.init_containers.as_ref().map(|containers| {
        let status = |container| match is_sidecar(container) {
            true => main_status(container),
            false => container_status(container, exited(0, start, start), true, 0),
        };
        containers.iter().map(status).collect()
    });
    let phase = if !is_over {
        "Running"
    } else if behaviour.exit_code == 0 {
        "Succeeded"
    } else {
        "Failed"
    };
    status.phase = Some(phase.into());

    let conditions = status.conditions.get_or_insert_default();
    let is_met = |gate: &str| conditions.iter().any(|condition| condition.type_ == gate && condition.status == "True");
    let ready = containers_ready && spec.readiness_gates.iter().flatten().all(|gate| is_met(&gate.condition_type));
    for (name, holds) in
        [("PodScheduled", true), ("Initialized", true), ("ContainersReady", containers_ready), ("Ready", ready)]
    {
        set_condition(conditions, name, holds, now);
    }
    Ok(Report { status, changes_in: left(restarts, since).filter(|_| !is_over) })
}

impl Behaviour {
    const TERMINATING: Self =
        Self { runs_for: Some(Duration::ZERO), exit_code: TERMINATED_BY_SIGTERM, restarts: false, ready: false };

    fn of(pod: &Pod) -> Result<Self, String> {
        let policy = pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()).unwrap_or("Always");
        let runs_for =
            annotation(pod, "lookout/run-for", "a duration such as 30s, or \"forever\"", |text| match text {
                "forever" => Some(None),
                _ => text.parse::<SignedDuration>().ok()?.try_into().ok().map(Some),
            })?;
        let exit_code = annotation(pod, "lookout/exit-code", "a number from 0 to 255", |text| text.parse::<u8>().ok())?;
        let exit_code = exit_code.unwrap_or(0).into();
        let holds_guest =
            pod.metadata.labels.iter().flatten().any(|(key, value)| key == "kubevirt.io" && value == "virt-launcher");
        Ok(Self {
            runs_for: runs_for.unwrap_or((policy != "Always" && !holds_guest).then_some(DEFAULT_RUN)),
            exit_code,
            restarts: policy == "Always" || (policy == "OnFailure" && exit_code != 0),
            ready: annotation(pod, "lookout/ready", "true or false", |text| text.parse().ok())?.unwrap_or(true),
        })
    }
}

fn annotation<T>(pod: &Pod, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
    let parse =
        |text: &String| parse(text).ok_or_else(|| format!("the annotation {key} is {text:?}, but must be {expected}"));
    pod.annotations().get(key).map(parse).transpose()
}

fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

fn running(since: Timestamp) -> ContainerState {
    ContainerState { running: Some(ContainerStateRunning { started_at: Some(Time(since)) }), ..Default::default() }
}

fn exited(exit_code: i32, since: Timestamp, until: Timestamp) -> ContainerState {
    let terminated = ContainerStateTerminated {
        exit_code,
        reason: Some(if exit_code == 0 { "Completed" } else { "Error" }.into()),
        started_at: Some(Time(since)),
        finished_at: Some(Time(until)),
        ..Default::default()
    };
    ContainerState { terminated: Some(terminated), ..Default::default() }
}

fn container_status(container: &Container, state: ContainerState, ready: bool, restart_count: i32) -> ContainerStatus {
    ContainerStatus {
        name: container.name.clone(),
        image: container.image.clone().unwrap_or_default(),
        started: Some(state.running.is_some()),
        state: Some(state),
        last_state: Some(ContainerState::default()),
        ready,
        restart_count,
        ..Default::default()
    }
}

fn set_condition(conditions: &mut Vec<PodCondition>, name: &str, holds: bool, now: Timestamp) {
    let status = if holds { "True" } else { "False" }.into();
    let new = PodCondition { type_: name.into(), status, last_transition_time: Some(Time(now)), ..Default::default() };
    match conditions.iter_mut().find(|condition| condition.type_ == name) {
        Some(old) if old.status == new.status => {}
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(policy: &str, annotations: &Value) -> Pod {
        let spec = json!({"restartPolicy": policy, "containers": [{"name": "app"}]});
        serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec})).unwrap()
    }

    /// The phase, restarts and seconds until the next change, at each of these times.
    fn life<const N: usize>(mut pod: Pod, seconds: [i64; N]) -> [(String, i32, Option<u64>); N] {
        seconds.map(|second| {
            let Report { status, changes_in } = report(&pod, Timestamp::from_second(second).unwrap()).unwrap();
            let status = pod.status.insert(status).clone();
            (
                status.phase.unwrap(),
                status.container_statuses.unwrap()[0].restart_count,
                changes_in.map(|left| left.as_secs()),
            )
        })
    }

    #[test]
    fn the_restart_policy_decides_what_follows_an_exit() {
        let crashing = json!({"lookout/run-for": "10s", "lookout/exit-code": "3"});
        let running = |restarts, left| ("Running".to_owned(), restarts, left);
        assert_eq!(life(pod("Always", &json!({})), [0, 999]), [running(0, None), running(0, None)]);
        assert_eq!(life(pod("OnFailure", &json!({})), [0, 1]), [running(0, Some(1)), ("Succeeded".into(), 0, None)]);
        assert_eq!(life(pod("Never", &crashing), [0, 4, 10])[1..], [running(0, Some(6)), ("Failed".into(), 0, None)]);
        assert_eq!(life(pod("OnFailure", &crashing), [0, 10, 21])[1..], [running(1, Some(11)), running(2, Some(12))]);
    }

    #[test]
    fn a_bad_annotation_is_named() {
        for (key, value) in [("lookout/run-for", "-1s"), ("lookout/exit-code", "256"), ("lookout/ready", "yes")] {
            let error = report(&pod("Never", &json!({key: value})), Timestamp::UNIX_EPOCH).err().unwrap();
            assert!(error.contains(key) && error.contains(value), "{error}");
        }
    }
}
