//! Which nodes have stopped reporting, and how quickly their pods may be evicted. No I/O, and no clock.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// The shortest time between two nodes of a zone getting a `NoExecute` taint.
const USUAL_INTERVAL: Duration = Duration::from_secs(10);
const CAUTIOUS_INTERVAL: Duration = Duration::from_secs(100);
/// A zone with more nodes is large.
const SMALL_ZONE: usize = 50;

/// When each node's heartbeat was last seen to change, by this process's own clock.
#[derive(Default)]
pub(super) struct Heartbeats(BTreeMap<String, (String, Instant)>);

/// How many nodes of each zone are ready, and how many are not.
#[derive(Default)]
pub(super) struct Zones(BTreeMap<String, [usize; 2]>);

impl Heartbeats {
    /// Gives how long the node has shown this heartbeat.
    pub(super) fn silence(&mut self, node: &str, heartbeat: &str, now: Instant) -> Duration {
        let last = self.0.entry(node.into()).or_insert_with(|| (heartbeat.into(), now));
        if last.0 != heartbeat {
            *last = (heartbeat.into(), now);
        }
        now - last.1
    }

    pub(super) fn retain(&mut self, is_known: impl Fn(&str) -> bool) {
        self.0.retain(|node, _| is_known(node));
    }
}

impl Zones {
    pub(super) fn add(&mut self, zone: &str, is_ready: bool) {
        self.0.entry(zone.into()).or_default()[usize::from(!is_ready)] += 1;
    }

    /// With no node ready anywhere, the fault is more likely the control plane's, and no eviction would help.
    pub(super) fn are_all_down(&self) -> bool {
        !self.0.is_empty() && self.0.values().all(|[ready, _]| *ready == 0)
    }

    /// The shortest time between two evictions of nodes in a zone. `None` stops them.
    pub(super) fn eviction_interval(&self, zone: &str) -> Option<Duration> {
        let [ready, unready] = self.0.get(zone).copied().unwrap_or_default();
        let is_partly_down = ready > 0 && unready > 2 && unready * 100 >= (ready + unready) * 55;
        match is_partly_down {
            _ if self.are_all_down() => None,
            true => (ready + unready > SMALL_ZONE).then_some(CAUTIOUS_INTERVAL),
            false => Some(USUAL_INTERVAL),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evictions_slow_down_or_stop_when_much_of_a_zone_fails() {
        let interval = |counts: [usize; 2], elsewhere: usize| {
            let zones = Zones([("a".into(), counts), ("b".into(), [elsewhere, 0])].into());
            zones.eviction_interval("a").map(|interval| interval.as_secs())
        };
        assert_eq!(
            [[1, 2], [2, 3], [20, 31], [0, 9]].map(|counts| interval(counts, 1)),
            [Some(10), None, Some(100), Some(10)]
        );
        assert_eq!(interval([0, 1], 0), None);
    }
}
