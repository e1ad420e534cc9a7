//! What an exploration gives back.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use super::{Check, Fault};
use crate::server::Access;

/// What an exploration that found nothing has covered.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Report {
    /// How many disturbed runs there were.
    pub runs: u64,
    /// How often each fault was injected.
    pub faults: BTreeMap<Fault, u64>,
    /// The simulated time of those runs together.
    pub simulated: Duration,
    /// Every right that the operator used, in any run.
    pub accesses: BTreeSet<Access>,
}

/// A run that failed a check. Its text is the story of that run, with only the faults that the failure needs.
#[derive(Clone)]
pub struct Failure(pub(super) Box<Details>);

#[derive(Clone)]
pub(super) struct Details {
    pub(super) check: Check,
    pub(super) message: String,
    pub(super) story: Vec<String>,
    pub(super) faults: Vec<Fault>,
    pub(super) seed: Option<u64>,
    pub(super) remark: Option<String>,
}

impl Failure {
    /// The check that failed.
    pub fn check(&self) -> Check {
        self.0.check
    }

    /// The seed that replays it. `None` if it needs no fault, and so happens in every exploration.
    pub fn seed(&self) -> Option<u64> {
        self.0.seed
    }

    /// The faults that it needs, in their order.
    pub fn faults(&self) -> &[Fault] {
        &self.0.faults
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, story, seed, remark, .. } = &*self.0;
        f.write_str(message)?;
        if !story.is_empty() {
            f.write_str("\n")?;
        }
        story.iter().try_for_each(|line| write!(f, "\n{line}"))?;
        remark.iter().try_for_each(|remark| write!(f, "\n\n{remark}"))?;
        seed.iter().try_for_each(|seed| write!(f, "\n\nreplay with LOOKOUT_SEED={seed}"))
    }
}

/// The same as `Display`, since tests meet it through `unwrap`.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults: u64 = self.faults.values().sum();
        write!(f, "{} runs with {faults} faults passed, in {} simulated seconds", self.runs, self.simulated.as_secs())
    }
}
