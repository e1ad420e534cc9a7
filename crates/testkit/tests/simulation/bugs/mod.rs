//! Small operators with the patterns of bugs that Sieve and Acto report, each with a fixed twin. `docs/simulation.md` lists
//! where each pattern was reported.
//!
//! Every simulation here has the default settings.

mod crashes;
mod missed_states;
mod outside;
mod ruled_out;
mod stale_reads;
mod wrong_logic;

use kube_lookout_testkit::simulation::{Check, Cluster, Simulation};
use serde::Serialize;

use crate::store::Outcome;

#[derive(Clone, Copy, PartialEq)]
enum Twin {
    Buggy,
    Fixed,
}

/// The buggy twin must fail a check with some words in its story, and the fixed one must pass.
#[track_caller]
fn expect<S: Serialize + Send + 'static>(
    check: Check,
    words: &str,
    simulation: impl Fn(Twin) -> Simulation<S>,
    scenario: impl AsyncFn(&Cluster<S>) -> Outcome<()> + Sync,
) {
    let failure = simulation(Twin::Buggy).try_explore(&scenario).unwrap_err();
    println!("{failure}\n");
    assert!(failure.check() == check && failure.to_string().contains(words), "{:?}", failure.check());
    println!("{}", simulation(Twin::Fixed).explore(&scenario));
}
