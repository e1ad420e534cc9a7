use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

/// What every contender's subscribers do with an event: read its version.
///
/// When the harness paces events, a version is the time at which it was sent, in microseconds.
#[derive(Clone)]
pub struct Subscriber(Arc<Mutex<Seen>>);

struct Seen {
    started: u64,
    newest: u64,
    events: u64,
    delays: Vec<u64>,
}

impl Default for Subscriber {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Seen { started: now_micros(), newest: 0, events: 0, delays: Vec::new() })))
    }
}

impl Subscriber {
    pub fn see(&self, version: &str) {
        let (version, mut seen) = (version.parse().unwrap_or(0), self.0.lock());
        seen.events += 1;
        seen.newest = seen.newest.max(version);
        if version > seen.started {
            seen.delays.push(now_micros().saturating_sub(version));
        }
    }
}

pub async fn await_version(subscribers: &[Subscriber], version: u64) -> Vec<(&'static str, f64)> {
    while subscribers.iter().any(|subscriber| subscriber.0.lock().newest < version) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let events = subscribers.iter().map(|subscriber| subscriber.0.lock().events).min().unwrap_or(0);
    let mut delays: Vec<_> =
        subscribers.iter().flat_map(|subscriber| std::mem::take(&mut subscriber.0.lock().delays)).collect();
    delays.sort_unstable();
    let p99 = delays.get(delays.len() * 99 / 100).map_or(0.0, |&micros| micros as f64 / 1e6);
    vec![("events", events as f64), ("p99", p99)]
}

pub fn now_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
}
