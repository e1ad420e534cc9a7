//! What a run strategy and the requests in the status call for.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use crate::kubevirt::{
    Condition, StartFailure, StateChangeRequest, VirtualMachine, VirtualMachineInstance as Instance,
    VirtualMachineSpec, VirtualMachineStatus as Status,
};
use crate::number::time_left;

/// Each would change what is started, and needs a part of KubeVirt that Lookout lacks.
const UNSUPPORTED: [&str; 3] = ["dataVolumeTemplates", "instancetype", "preference"];

pub(super) struct Delays {
    pub(super) first: Duration,
    pub(super) longest: Duration,
}

pub(super) struct Plan {
    pub(super) status: Status,
    pub(super) step: Step,
    pub(super) refusal: Option<Refusal>,
}

/// A reason, and a message.
type Refusal = (&'static str, String);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    Nothing,
    Create,
    Delete,
    Wait(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Strategy {
    Always,
    RerunOnFailure,
    Once,
    Manual,
    Halted,
}

pub(super) fn plan(machine: &VirtualMachine, instance: Option<&Instance>, delays: &Delays, now: Timestamp) -> Plan {
    let mut status = machine.status.clone().unwrap_or_default();
    let decided = Strategy::of(&machine.spec).map(|strategy| decide(strategy, instance, &mut status, delays, now));
    let (step, refusal) = match decided
        .and_then(|step| if step == Step::Create { check_startable(&machine.spec) } else { Ok(()) }.map(|()| step))
    {
        Ok(step) => (step, None),
        Err(refusal) => (Step::Nothing, Some(refusal)),
    };
    describe(instance, step, &mut status);
    status.observed_generation = machine.metadata.generation;
    Plan { status, step, refusal }
}

impl Strategy {
    fn of(spec: &VirtualMachineSpec) -> Result<Self, Refusal> {
        match (spec.running, spec.run_strategy.as_deref()) {
            (Some(_), Some(_)) => Err(("InvalidRunStrategy", "it has both running and runStrategy".into())),
            (Some(true), None) => Ok(Self::Always),
            (_, None) => Ok(Self::Halted),
            (None, Some(name)) => {
                let all = [Self::Always, Self::RerunOnFailure, Self::Once, Self::Manual, Self::Halted];
                let found = all.into_iter().find(|strategy| strategy.name() == name);
                found.ok_or_else(|| ("Unsupported", format!("Lookout does not support the runStrategy {name:?}")))
            }
        }
    }

    fn name(self) -> String {
        format!("{self:?}")
    }
}

fn check_startable(spec: &VirtualMachineSpec) -> Result<(), Refusal> {
    let is_given = |field: &&str| {
        spec.rest.get(*field).is_some_and(|it| !it.is_null() && it.as_array().is_none_or(|it| !it.is_empty()))
    };
    match UNSUPPORTED.into_iter().find(is_given) {
        Some(field) => {
            Err(("Unsupported", format!("Lookout does not support spec.{field}, and does not start this machine")))
        }
        None if spec.template.as_ref().is_none_or(|it| it.spec.is_none()) => {
            Err(("InvalidTemplate", "it has no template.spec".into()))
        }
        None => {
            spec.template.iter().try_for_each(|it| it.metadata().map(drop).map_err(|flaw| ("InvalidTemplate", flaw)))
        }
    }
}

fn decide(
    strategy: Strategy,
    instance: Option<&Instance>,
    status: &mut Status,
    delays: &Delays,
    now: Timestamp,
) -> Step {
    let mut requests = status.state_change_requests.take().unwrap_or_default();
    // A stop that follows the replacement of the same instance calls that off.
    if let [start, later @ ..] = &requests[..]
        && start.action.as_deref() == Some("Start")
        && later.iter().any(|it| it.action.as_deref() == Some("Stop") && it.uid.is_some() && it.uid == start.uid)
    {
        requests.remove(0);
    }
    let is_met = |request: &&StateChangeRequest| match request.action.as_deref() {
        _ if strategy == Strategy::Halted => true,
        Some("Start") => {
            instance.is_some_and(|it| !is_leaving(it) && (!it.is_finished() || was_started_for(request, it)))
        }
        Some("Stop") => instance.is_none_or(|it| it.uid() != request.uid),
        _ => true,
    };
    requests.drain(..requests.iter().take_while(is_met).count());

    let restarts = matches!(strategy, Strategy::Always | Strategy::RerunOnFailure);
    let staying = instance.filter(|it| !is_leaving(it));
    if !restarts || staying.is_some_and(Instance::has_run) {
        status.start_failure = None;
    } else if let Some(failed) = staying.filter(|it| it.is_finished()) {
        count_failure(failed, status.start_failure.get_or_insert_default(), delays, now);
    }
    // Once its instance has gone, only this request tells a failure from a success.
    if strategy == Strategy::RerunOnFailure && requests.is_empty() && staying.is_some_and(|it| it.phase() == "Failed") {
        requests.push(StateChangeRequest { action: Some("Start".into()), ..StateChangeRequest::default() });
    }
    let is_new = status.run_strategy != Some(strategy.name());
    let step = match (instance, staying) {
        (Some(_), None) => Step::Nothing,
        (_, Some(staying)) => {
            let is_over = strategy == Strategy::Halted || !requests.is_empty() || restarts && staying.is_finished();
            if is_over { Step::Delete } else { Step::Nothing }
        }
        (None, _)
            if !requests.is_empty() || matches!(strategy, Strategy::Always | Strategy::Once) || restarts && is_new =>
        {
            let retry = status.start_failure.as_ref().and_then(|it| it.retry_after_timestamp.as_ref());
            retry.and_then(|time| time_left(Duration::ZERO, time.0, now)).map_or(Step::Create, Step::Wait)
        }
        (None, _) => {
            status.start_failure = None;
            Step::Nothing
        }
    };
    // A start is taken for done only once its instance is there, so a crash cannot lose it.
    if strategy != Strategy::RerunOnFailure || staying.is_some() {
        status.run_strategy = Some(strategy.name());
    }
    if let Some(start) = requests.first_mut().filter(|it| it.action.as_deref() == Some("Start")) {
        start.uid = instance.and_then(Instance::uid).or(start.uid.take()).or(Some(String::new()));
    }
    status.state_change_requests = Some(requests).filter(|requests| !requests.is_empty());
    step
}

/// A waiting start notes the UID of what it has to replace, if anything. So an instance that ends at once still meets it.
fn was_started_for(start: &StateChangeRequest, instance: &Instance) -> bool {
    start.uid.is_some() && start.uid != instance.uid()
}

fn count_failure(failed: &Instance, record: &mut StartFailure, delays: &Delays, now: Timestamp) {
    if record.last_failed_uid != failed.uid() {
        let count = record.consecutive_fail_count.unwrap_or_default().saturating_add(1);
        let delay = delays.first.saturating_mul(count.saturating_mul(count)).min(delays.longest);
        let delay = delay.mul_f64(1. + fastrand::f64() / 2.).min(delays.longest);
        (record.consecutive_fail_count, record.last_failed_uid) = (Some(count), failed.uid());
        record.retry_after_timestamp = Some(Time(now + delay));
    }
}

fn describe(instance: Option<&Instance>, step: Step, status: &mut Status) {
    let printable = match instance {
        _ if step == Step::Create => "Starting",
        _ if status.start_failure.is_some() && instance.is_none_or(Instance::is_finished) => "CrashLoopBackOff",
        None => "Stopped",
        Some(it) if is_leaving(it) || step == Step::Delete => "Stopping",
        Some(it) if it.is_finished() => "Stopped",
        Some(it) if it.phase() == "Running" => "Running",
        Some(it) if it.condition("PodScheduled").is_some_and(|it| !it.is_true()) => "ErrorUnschedulable",
        Some(_) => "Starting",
    };
    let ready = match instance.map(|it| it.condition("Ready")) {
        None => Condition::new("Ready", false, "VMINotExists", "it has no instance"),
        Some(_) if instance.is_some_and(|it| is_leaving(it) || it.is_finished()) => {
            Condition::new("Ready", false, "GuestNotRunning", "the guest is not running")
        }
        Some(None) => Condition::new("Ready", false, "VMIConditionMissing", "its instance has not reported yet"),
        Some(Some(ready)) => Condition { rest: Default::default(), ..ready.clone() },
    };
    status.printable_status = Some(printable.into());
    (status.created, status.ready) = (instance.map(|_| true), ready.is_true().then_some(true));
    Condition::set(&mut status.conditions, "Ready", Some(ready));
}

fn is_leaving(instance: &Instance) -> bool {
    instance.metadata.deletion_timestamp.is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stop_calls_off_a_rerun_and_ends_the_crash_loop() {
        let requests = json!([{"action": "Start", "uid": "a"}, {"action": "Stop", "uid": "a"}]);
        let status = json!({"runStrategy": "RerunOnFailure", "stateChangeRequests": requests, "startFailure": {}});
        let machine = json!({"metadata": {}, "spec": {"runStrategy": "RerunOnFailure"}, "status": status});
        let delays = Delays { first: Duration::ZERO, longest: Duration::ZERO };
        let Plan { step, status, refusal } =
            plan(&serde_json::from_value(machine).unwrap(), None, &delays, Timestamp::UNIX_EPOCH);
        assert_eq!((step, status.printable_status.as_deref(), refusal), (Step::Nothing, Some("Stopped"), None));
    }

    #[test]
    fn the_wait_grows_with_the_square_of_the_failures_up_to_its_cap() {
        let delays = Delays { first: Duration::from_secs(10), longest: Duration::from_secs(300) };
        let mut machine: VirtualMachine =
            serde_json::from_value(json!({"metadata": {}, "spec": {"running": true, "template": {"spec": {}}}}))
                .unwrap();
        for (uid, bounds) in [10..=15, 40..=60, 90..=135, 160..=240, 250..=300, 300..=300].into_iter().enumerate() {
            let failed = json!({"metadata": {"uid": uid.to_string()}, "spec": {}, "status": {"phase": "Failed"}});
            for _same_failure in 0..2 {
                let planned = plan(
                    &machine,
                    Some(&serde_json::from_value(failed.clone()).unwrap()),
                    &delays,
                    Timestamp::UNIX_EPOCH,
                );
                assert_eq!(planned.step, Step::Delete);
                machine.status = Some(planned.status);
            }
            let step = plan(&machine, None, &delays, Timestamp::UNIX_EPOCH).step;
            assert!(matches!(step, Step::Wait(wait) if bounds.contains(&wait.as_secs())), "{step:?}");
        }
    }
}
