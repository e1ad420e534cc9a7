//! Damps and limits what the metrics ask for, by what they asked for before. No I/O, and no clock.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::time::Duration;

use k8s_openapi::api::autoscaling::v2::{HPAScalingPolicy, HPAScalingRules, HorizontalPodAutoscalerSpec as Spec};
use tokio::time::Instant;

use crate::number::{capped, seconds};

/// No policy's period may be longer.
const LONGEST_PERIOD: Duration = Duration::from_secs(1800);

pub(super) struct History {
    proposals: VecDeque<(Instant, i32)>,
    /// Changes of size.
    steps: VecDeque<(Instant, i32)>,
    last_used: Instant,
}

/// The pairs are a condition's reason and message.
pub(super) struct Step {
    pub(super) replicas: i32,
    pub(super) stability: (&'static str, &'static str),
    pub(super) is_limited: bool,
    pub(super) limit: (&'static str, &'static str),
}

impl History {
    /// The present size counts as proposed, so that a restart shrinks nothing early.
    pub(super) fn new(current: i32, now: Instant) -> Self {
        Self { proposals: [(now, current)].into(), steps: VecDeque::new(), last_used: now }
    }

    /// After a gap, as when another replica had the shard, what was proposed meanwhile is not known.
    pub(super) fn resume(&mut self, current: i32, period: Duration, now: Instant) {
        if now - std::mem::replace(&mut self.last_used, now) > (4 * period).max(Duration::from_secs(60)) {
            self.proposals.push_back((now, current));
        }
    }

    pub(super) fn note_step(&mut self, change: i32, now: Instant) {
        self.steps.retain(|(time, _)| now - *time < LONGEST_PERIOD);
        self.steps.push_back((now, change));
    }

    pub(super) fn next_step(
        &mut self,
        spec: &Spec,
        current: i32,
        proposed: i32,
        usual_window: Duration,
        now: Instant,
    ) -> Step {
        let (up, down) =
            spec.behavior.as_ref().map_or((None, None), |rules| (rules.scale_up.as_ref(), rules.scale_down.as_ref()));
        let window = |rules: Option<&HPAScalingRules>| rules?.stabilization_window_seconds.map(seconds);
        let (up_window, down_window) = (window(up).unwrap_or_default(), window(down).unwrap_or(usual_window));
        self.proposals.retain(|(time, _)| now - *time < up_window.max(down_window));
        let within =
            |window| self.proposals.iter().filter(move |(time, _)| now - *time < window).map(|(_, size)| *size);
        let (lowest, highest) =
            (within(up_window).fold(proposed, i32::min), within(down_window).fold(proposed, i32::max));
        let stable = if spec.behavior.is_some() { current.clamp(lowest, highest) } else { highest };
        self.proposals.push_back((now, proposed));
        let stability = match stable.cmp(&proposed) {
            Ordering::Equal => ("ReadyForNewScale", "no earlier recommendation holds this one back"),
            Ordering::Greater => ("ScaleDownStabilized", "a recent recommendation was higher"),
            Ordering::Less => ("ScaleUpStabilized", "a recent recommendation was lower"),
        };

        let ceiling = up.map_or(current.saturating_mul(2).max(4), |rules| self.reach(rules, current, 1, now));
        let (floor, least) =
            (down.map_or(0, |rules| self.reach(rules, current, -1, now)), spec.min_replicas.unwrap_or(1));
        let replicas = stable.clamp(floor, ceiling).max(least).min(spec.max_replicas);
        let limit = match replicas.cmp(&stable) {
            Ordering::Equal => ("DesiredWithinRange", "the recommendation is within the limits"),
            Ordering::Less if ceiling < spec.max_replicas => ("ScaleUpLimit", "it may grow no faster"),
            Ordering::Less => ("TooManyReplicas", "the recommendation is above maxReplicas"),
            Ordering::Greater if floor > least => ("ScaleDownLimit", "it may shrink no faster"),
            Ordering::Greater => ("TooFewReplicas", "the recommendation is below minReplicas"),
        };
        Step { replicas, stability, is_limited: replicas != stable, limit }
    }

    /// The farthest size that some rules allow, in a `direction` of 1 or -1.
    fn reach(&self, rules: &HPAScalingRules, current: i32, direction: i64, now: Instant) -> i32 {
        let distance = |policy: &HPAScalingPolicy| {
            let recent = self.steps.iter().filter(|(time, _)| now - *time < seconds(policy.period_seconds));
            let moved: i64 = recent.map(|(_, change)| i64::from(*change)).sum();
            let (start, value) = (i64::from(current) - moved, i64::from(policy.value));
            let allowed = if policy.type_ == "Percent" { (start.saturating_mul(value) + 99) / 100 } else { value };
            allowed - direction * moved
        };
        let distances = rules.policies.iter().flatten().map(distance);
        let distance = match rules.select_policy.as_deref() {
            Some("Disabled") => None,
            Some("Min") => distances.min(),
            _ => distances.max(),
        };
        capped((i64::from(current) + direction * distance.unwrap_or(0).max(0)).max(0))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The sizes that follow proposals at some seconds.
    fn sizes<const N: usize>(behavior: &Value, mut current: i32, proposals: [(u64, i32); N]) -> [i32; N] {
        let spec = json!({"maxReplicas": 50, "scaleTargetRef": {"kind": "", "name": ""}, "behavior": behavior});
        let (spec, start) = (serde_json::from_value(spec).unwrap(), Instant::now());
        let mut history = History::new(current, start);
        proposals.map(|(second, proposed)| {
            let now = start + Duration::from_secs(second);
            let next = history.next_step(&spec, current, proposed, Duration::from_secs(300), now).replicas;
            history.note_step(next - std::mem::replace(&mut current, next), now);
            next
        })
    }

    #[test]
    fn by_default_it_doubles_at_most_and_waits_before_it_shrinks() {
        assert_eq!(sizes(&Value::Null, 1, [(0, 99), (15, 99), (30, 99), (45, 99), (60, 99)]), [4, 8, 16, 32, 50]);
        assert_eq!(sizes(&Value::Null, 9, [(0, 1), (200, 3), (299, 1), (300, 1), (500, 0)]), [9, 9, 9, 3, 1]);
    }

    #[test]
    fn policies_count_from_the_start_of_their_period() {
        let policies = json!([{"type": "Pods", "value": 4, "periodSeconds": 60}, {"type": "Percent", "value": 50, "periodSeconds": 60}]);
        let rules = |select| json!({"policies": policies, "selectPolicy": select, "stabilizationWindowSeconds": 0});
        let behavior = json!({"scaleUp": rules("Max"), "scaleDown": rules("Min")});
        assert_eq!(
            sizes(&behavior, 5, [(0, 7), (15, 99), (30, 99), (75, 99), (135, 1), (150, 1)]),
            [7, 9, 9, 14, 10, 10]
        );
        assert_eq!(sizes(&json!({"scaleUp": rules("Max"), "scaleDown": rules("Disabled")}), 5, [(0, 1)]), [5]);
    }
}
