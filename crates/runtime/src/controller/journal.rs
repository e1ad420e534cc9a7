//! A controller's recent past, within a fixed amount of memory. No locks, and no clock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::monitor::Outcome;
use crate::context::Trail;
use crate::hash::HashMap;

const RUNS_OF_A_KEY: usize = 10;
/// Beyond this, the keys that ran longest ago are dropped.
const BUDGET_BYTES: usize = 2 << 20;
const SAMPLES: usize = 300;
/// For how long a key's runs outlast it. Otherwise churn would slowly fill the budget of every controller.
const AFTERLIFE_MILLISECONDS: i64 = 5 * 60_000;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run {
    /// In milliseconds since 1970.
    pub(super) ended: i64,
    pub(super) waited_seconds: f64,
    pub(super) seconds: f64,
    pub(super) woken_by: Vec<String>,
    pub(super) outcome: Outcome,
    pub(super) error: Option<String>,
    #[serde(flatten)]
    pub(super) trail: Trail,
}

/// The queue at one time, and the reconciles that had ended since the sample before.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sample {
    /// In milliseconds since 1970.
    time: i64,
    depth: usize,
    passes: u64,
    longest_wait_seconds: f64,
    longest_pass_seconds: f64,
}

#[derive(Default)]
pub(crate) struct Journal {
    /// With the number of each key's last run.
    runs: HashMap<Arc<str>, (u64, VecDeque<Run>)>,
    by_last_run: BTreeMap<u64, Arc<str>>,
    /// When each key that has gone last ran, by the number of that run.
    departures: BTreeMap<u64, i64>,
    runs_added: u64,
    bytes: usize,
    samples: VecDeque<Sample>,
    next_sample: Sample,
}

impl Journal {
    /// Newest first.
    pub(crate) fn runs(&self, key: &str) -> Vec<Run> {
        self.runs.get(key).into_iter().flat_map(|(_, runs)| runs.iter().rev().cloned()).collect()
    }

    /// Newest first.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.by_last_run.values().rev().map(|key| &**key)
    }

    pub(crate) fn samples(&self) -> Vec<Sample> {
        self.samples.iter().cloned().collect()
    }

    pub(super) fn add(&mut self, key: &str, run: Run) {
        let sample = &mut self.next_sample;
        sample.passes += 1;
        sample.longest_wait_seconds = sample.longest_wait_seconds.max(run.waited_seconds);
        sample.longest_pass_seconds = sample.longest_pass_seconds.max(run.seconds);

        let (key, mut runs) = self.remove(key).unwrap_or_else(|| (key.into(), VecDeque::with_capacity(1)));
        runs.drain(..runs.len().saturating_sub(RUNS_OF_A_KEY - 1));
        runs.push_back(run);
        self.runs_added += 1;
        self.bytes += bytes(&key, &runs);
        self.by_last_run.insert(self.runs_added, key.clone());
        self.runs.insert(key, (self.runs_added, runs));
        while self.bytes > BUDGET_BYTES
            && let Some(oldest) = self.by_last_run.values().next().cloned()
        {
            self.remove(&oldest);
        }
    }

    /// Adds the run after which its key has gone.
    pub(super) fn add_last(&mut self, key: &str, run: Run) {
        let ended = run.ended;
        self.add(key, run);
        self.departures.insert(self.runs_added, ended);
    }

    pub(super) fn sample(&mut self, depth: usize, now: Timestamp) {
        while let Some(oldest) = self.departures.first_entry()
            && now.as_millisecond() - oldest.get() > AFTERLIFE_MILLISECONDS
        {
            let (last_run, _) = oldest.remove_entry();
            if let Some(key) = self.by_last_run.get(&last_run).cloned() {
                self.remove(&key);
            }
        }
        self.samples.drain(..self.samples.len().saturating_sub(SAMPLES - 1));
        self.samples.push_back(Sample { time: now.as_millisecond(), depth, ..std::mem::take(&mut self.next_sample) });
    }

    fn remove(&mut self, key: &str) -> Option<(Arc<str>, VecDeque<Run>)> {
        let (key, (last_run, runs)) = self.runs.remove_entry(key)?;
        self.by_last_run.remove(&last_run);
        self.departures.remove(&last_run);
        self.bytes -= bytes(&key, &runs);
        Some((key, runs))
    }
}

fn bytes(key: &str, runs: &VecDeque<Run>) -> usize {
    const TABLES: usize = 128;
    let within = |Run { woken_by, error, trail, .. }: &Run| {
        let texts: usize = woken_by.iter().chain(error).map(|text| size_of::<String>() + text.capacity()).sum();
        texts + trail.reads.bytes() + trail.writes.bytes()
    };
    TABLES + key.len() + runs.capacity() * size_of::<Run>() + runs.iter().map(within).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(ended: i64) -> Run {
        let (woken_by, trail) = (vec!["x".repeat(1000)], Trail::default());
        Run { ended, waited_seconds: 0., seconds: 0., woken_by, outcome: Outcome::Succeeded, error: None, trail }
    }

    #[test]
    fn a_busy_key_pushes_out_only_its_own_runs_and_many_keys_push_out_the_oldest() {
        let mut journal = Journal::default();
        journal.add("quiet", run(0));
        (0..10_000).for_each(|time| journal.add("busy", run(time)));
        assert_eq!(journal.runs("quiet").len(), 1);
        assert!(journal.runs("busy").iter().map(|run| run.ended).eq((9990..10_000).rev()));

        (0..10_000).for_each(|key| journal.add(&key.to_string(), run(0)));
        assert!(journal.runs("quiet").is_empty() && (1000..2100).contains(&journal.keys().count()));
        assert_eq!(journal.keys().next(), Some("9999"));
    }

    #[test]
    fn a_key_that_has_gone_is_dropped_after_five_minutes_unless_it_returns() {
        let (mut journal, at) = (Journal::default(), |second| Timestamp::from_second(second).unwrap());
        journal.add("quiet", run(0));
        for key in ["gone", "back"] {
            journal.add_last(key, run(0));
        }
        journal.add("back", run(1));
        journal.sample(0, at(300));
        assert_eq!(Vec::from_iter(journal.keys()), ["back", "gone", "quiet"]);
        journal.sample(0, at(301));
        assert_eq!(Vec::from_iter(journal.keys()), ["back", "quiet"]);
    }
}
