//! From what pods use to how many there should be. No I/O, and no clock. Amounts are in thousandths.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::{HPAScalingRules, HorizontalPodAutoscalerSpec};
use k8s_openapi::api::core::v1::Pod;

use super::metrics::Sample;
use crate::number::time_left;
use crate::quantity;

#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    up: f64,
    down: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Startup {
    pub(super) cpu: Duration,
    pub(super) readiness: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Measured(u128),
    /// What it uses says nothing of the load.
    Unready,
    Missing,
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// A percentage of the requests.
    Utilization(u128),
    Average(u128),
}

#[derive(Debug, PartialEq)]
pub(super) struct Verdict {
    pub(super) replicas: i32,
    /// Of the measured pods, in the target's unit.
    pub(super) level: u128,
    pub(super) average: u128,
}

impl Tolerance {
    pub(super) fn of(spec: &HorizontalPodAutoscalerSpec, usual: f64) -> Self {
        let behavior = spec.behavior.clone().unwrap_or_default();
        let own = |rules: Option<HPAScalingRules>| Some(quantity::millis(&rules?.tolerance?)? as f64 / 1000.);
        Self { up: own(behavior.scale_up).unwrap_or(usual), down: own(behavior.scale_down).unwrap_or(usual) }
    }

    pub(super) fn allows(self, ratio: f64) -> bool {
        (1. - self.down..=1. + self.up).contains(&ratio)
    }
}

/// `None` if the pod does not count at all. `startup` is given for CPU alone.
pub(super) fn reading(pod: &Pod, sample: Option<&Sample>, startup: Option<Startup>, now: Timestamp) -> Option<Reading> {
    let status = pod
        .status
        .as_ref()
        .filter(|status| pod.metadata.deletion_timestamp.is_none() && status.phase.as_deref() != Some("Failed"))?;
    let is_starting = |sample: &Sample, startup: Startup| {
        let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
        let Some((ready, started)) = ready.zip(status.start_time.as_ref()) else { return true };
        let (is_unready, changed) =
            (ready.status == "False", ready.last_transition_time.as_ref().map(|time| time.0).unwrap_or_default());
        match time_left(startup.cpu, started.0, now) {
            Some(_) => is_unready || time_left(sample.window, changed, sample.time).is_some(),
            None => is_unready && time_left(startup.readiness, started.0, changed).is_some(),
        }
    };
    Some(match sample {
        _ if status.phase.as_deref() == Some("Pending") => Reading::Unready,
        None => Reading::Missing,
        Some(sample) if startup.is_some_and(|startup| is_starting(sample, startup)) => Reading::Unready,
        Some(sample) => Reading::Measured(sample.value),
    })
}

/// Each pod comes with its request, which only a utilization needs. `None` if there is nothing to go by.
///
/// Pods without a measurement are assumed to use whatever would most damp the change.
pub(super) fn judge(pods: &[(Reading, u128)], target: Target, current: i32, tolerance: Tolerance) -> Option<Verdict> {
    let (Target::Utilization(goal) | Target::Average(goal)) = target;
    // The level, the average and the number of the pods for which `assume` gives a use.
    let measure = |assume: &dyn Fn(Reading, u128) -> Option<u128>| {
        let counted = pods.iter().filter_map(|&(reading, request)| Some((assume(reading, request)?, request)));
        let (used, requested, count) =
            counted.fold((0, 0, 0), |sum, (used, request)| (sum.0 + used, sum.1 + request, sum.2 + 1));
        let average = used.checked_div(count)?;
        Some((
            if let Target::Utilization(_) = target { (used * 100).checked_div(requested)? } else { average },
            average,
            count,
        ))
    };
    let measured = |reading| if let Reading::Measured(used) = reading { Some(used) } else { None };
    let (level, average, count) = measure(&|reading, _| measured(reading))?;
    let (damped, _, damped_count) = measure(&|reading, request| match (reading, target) {
        (Reading::Measured(used), _) => Some(used),
        _ if level > goal => Some(0),
        (Reading::Missing, Target::Utilization(_)) if level < goal => Some(request * goal.max(100) / 100),
        (Reading::Missing, Target::Average(_)) if level < goal => Some(goal),
        _ => None,
    })?;

    let ratio = damped as f64 / goal.max(1) as f64;
    let replicas = (ratio * damped_count as f64).ceil() as i32;
    let has_flipped = damped.cmp(&goal) == level.cmp(&goal).reverse();
    let goes_against_it = damped_count != count && replicas.cmp(&current) == damped.cmp(&goal).reverse();
    let holds = tolerance.allows(ratio) || has_flipped || goes_against_it;
    Some(Verdict { replicas: if holds { current } else { replicas }, level, average })
}

#[cfg(test)]
mod tests {
    use super::Reading::{Measured, Missing, Unready};
    use super::*;

    #[test]
    fn pods_without_a_measurement_damp_the_change() {
        let replicas = |readings: &[Reading]| {
            let pods: Vec<_> = readings.iter().map(|&reading| (reading, 1000)).collect();
            Some(judge(&pods, Target::Utilization(50), pods.len() as i32, Tolerance { up: 0.1, down: 0.1 })?.replicas)
        };
        let cases: [(&[Reading], _); _] = [
            (&[Measured(1000), Measured(1000)], Some(4)),
            (&[Measured(559), Measured(559)], Some(2)),
            (&[Measured(2000), Unready], Some(4)),
            (&[Measured(700), Missing], Some(2)),
            (&[Measured(0), Measured(0), Measured(0), Missing], Some(2)),
            (&[Measured(400), Missing], Some(2)),
            (&[Measured(100), Unready, Unready], Some(1)),
            (&[Unready, Missing], None),
        ];
        for (readings, expected) in cases {
            assert_eq!(replicas(readings), expected, "{readings:?}");
        }
    }
}
