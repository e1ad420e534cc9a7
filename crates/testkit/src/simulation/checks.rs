//! The checks that need no specification. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use super::Setup;
use super::copies::{copies, plain_text};
use super::history::{History, finalizers, metadata, owner_references, title};
use super::normalise::{LIVE_UID, normalise};
use super::pattern::{Difference, Pattern};
use super::story::brief;
use super::tally::{Deletions, lasting_refusal, left_outside, rewrites};
use crate::server::is_terminating;

const MOST_DIFFERENCES: usize = 6;

/// What a run can fail by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// Wherever the cluster settles, the objects and the outside system are as in the undisturbed run.
    EndState,
    /// The cluster settles, and the operator then writes nothing.
    Settles,
    /// Nothing is deleted that the undisturbed run keeps, even if it is made again.
    Deletion,
    /// A random value is not replaced more often than in the undisturbed run.
    GeneratedOnce,
    /// Every deletion ends.
    Finalizer,
    /// Nothing outlives its owner, and an operator that has a finalizer leaves nothing in the outside system.
    Owner,
    /// Nothing panics.
    Panic,
    /// Each [invariant](super::Simulation::invariant) holds after every write.
    Invariant,
    /// The operator's [roles](super::Simulation::roles) allow each of its requests.
    Rights,
    /// With no fault, the operator keeps running, and after a fault it starts again.
    Exit,
    /// The simulation can be set up, and the scenario neither returns an error nor fails an assertion.
    Scenario,
    /// No request needs what the in-memory server does not model.
    Unsupported,
    /// Two runs of one seed make the same requests at the same times.
    Determinism,
}

#[derive(Clone)]
pub(super) struct Violation {
    pub(super) check: Check,
    pub(super) message: String,
    /// The titles of the objects that it is about.
    pub(super) objects: Vec<String>,
}

/// A place at which a run settles.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// The scenario's call of `settle` with this number, from 1.
    Settle(usize),
    End,
    TearDown,
}

pub(super) struct Checkpoint {
    pub(super) stage: Stage,
    state: Value,
    deletions: Deletions,
    refused: Option<String>,
}

/// What two undisturbed runs say that every run must do.
pub(super) struct Expectation {
    stages: BTreeMap<Stage, Expected>,
    /// By kind and path: how often a random value may be replaced in one object.
    rewrites: BTreeMap<(String, Vec<String>), usize>,
}

struct Expected {
    state: Pattern,
    /// The paths of random values that are equal to each other, such as a password and its copy.
    copies: Vec<Vec<Vec<String>>>,
    deletions: Deletions,
    has_refusal: bool,
}

impl Violation {
    pub(super) fn new(check: Check, message: String) -> Self {
        Self { check, message, objects: Vec::new() }
    }

    fn about(check: Check, object: String, what: fmt::Arguments<'_>) -> Self {
        Self { check, message: format!("{object} {what}"), objects: vec![object] }
    }
}

impl Checkpoint {
    pub(super) fn new(stage: Stage, history: &History, setup: &Setup) -> Self {
        let state = normalise(&history.objects, setup);
        let refused = lasting_refusal(history, setup, |_| true);
        Self { stage, state, deletions: Deletions::count(history, setup), refused }
    }
}

pub(super) fn stuck_finalizer(object: &Value) -> Violation {
    let held_by = Vec::from_iter(finalizers(object)).join(", ");
    let cause = if held_by.is_empty() { String::new() } else { format!(": it keeps the finalizer {held_by}") };
    Violation::about(Check::Finalizer, title(object), format_args!("never finishes deleting{cause}"))
}

/// The checks that need no other run. A deletion may still wait for a later step of the scenario, or for the tear-down.
pub(super) fn check_alone(stage: Stage, history: &History) -> Result<(), Violation> {
    let objects = || history.objects.values();
    if let Some(object) = objects().find(|object| stage == Stage::TearDown && is_terminating(object)) {
        return Err(stuck_finalizer(object));
    }
    let uids = BTreeSet::from_iter(objects().map(|object| metadata(object, "uid")));
    for object in objects().filter(|object| !is_terminating(object)) {
        let owners = owner_references(object);
        if let Some(owner) = owners.first()
            && !owners.iter().any(|owner| owner["uid"].as_str().is_some_and(|uid| uids.contains(uid)))
        {
            let [kind, name] = ["kind", "name"].map(|member| owner[member].as_str().unwrap_or_default());
            return Err(Violation::about(
                Check::Owner,
                title(object),
                format_args!("outlives its owner, {kind} {name}"),
            ));
        }
    }
    Ok(())
}

/// Finds what every run would have, and so no comparison could.
pub(super) fn check_undisturbed(stage: Stage, history: &History, setup: &Setup) -> Result<(), Violation> {
    if let Some(refusal) = lasting_refusal(history, setup, |request| request.subresource == "status") {
        let advice = "Does the CRD have `subresources: {status: {}}`, and a schema that the status fits?";
        return Err(Violation::new(Check::Settles, format!("the operator keeps trying its {refusal}\n{advice}")));
    }
    let is_due = stage == Stage::TearDown && !setup.keeps_outside_entries;
    match is_due.then(|| left_outside(history, setup)).flatten() {
        Some(entry) => {
            let advice = "if it is meant to stay, use `.keeping_outside_entries()`";
            Err(Violation::about(Check::Owner, entry, format_args!("is left after every cleanup has ended; {advice}")))
        }
        None => Ok(()),
    }
}

impl Expectation {
    pub(super) fn new(runs: [(&[Checkpoint], &History); 2]) -> Self {
        let [(first, _), (second, _)] = runs;
        let mut this = Self { stages: BTreeMap::new(), rewrites: BTreeMap::new() };
        for one in first {
            let Some(other) = second.iter().find(|other| other.stage == one.stage) else { continue };
            let pattern = Pattern::of(&one.state, &other.state);
            for (kind, objects) in pattern.members() {
                for path in objects.members().flat_map(|(_, object)| object.random_paths()) {
                    let counts = runs.map(|(_, history)| rewrites(history, kind, &path).map_or(0, |(count, _)| count));
                    this.rewrites.insert((kind.clone(), path), counts[0].max(counts[1]));
                }
            }
            let earlier = this.stages.values().next_back().map(|earlier| &earlier.deletions);
            let deletions = one.deletions.allowed_with(&other.deletions, earlier);
            let copies = copies(&pattern, [&one.state, &other.state]);
            let has_refusal = one.refused.is_some() || other.refused.is_some();
            this.stages.insert(one.stage, Expected { state: pattern, copies, deletions, has_refusal });
        }
        this
    }

    pub(super) fn check_history(&self, found: &Checkpoint, history: &History) -> Result<(), Violation> {
        let expected = self.stages.get(&found.stage);
        if let Some(refusal) = found.refused.as_ref().filter(|_| expected.is_some_and(|it| !it.has_refusal)) {
            return Err(Violation::new(Check::Settles, format!("the operator keeps trying its {refusal}")));
        }
        if let Some(object) = expected.and_then(|expected| found.deletions.beyond(&expected.deletions)) {
            let what = format_args!("was deleted, and the undisturbed run keeps it");
            return Err(Violation::about(Check::Deletion, object, what));
        }
        for ((kind, path), allowed) in &self.rewrites {
            if let Some((_, object)) = rewrites(history, kind, path).filter(|(count, _)| count > allowed) {
                let path = path.join(".");
                let message = match allowed {
                    0 => format!("had {path} generated again; the undisturbed run generates it once"),
                    _ => format!("had {path} generated more often than the undisturbed run's {} times", allowed + 1),
                };
                return Err(Violation::about(Check::GeneratedOnce, object, format_args!("{message}")));
            }
        }
        Ok(())
    }

    pub(super) fn check_state(&self, found: &Checkpoint) -> Result<(), Violation> {
        let Some(expected) = self.stages.get(&found.stage) else { return Ok(()) };
        let mut lines = Vec::from_iter(expected.state.differences(&found.state).into_iter().flat_map(describe));
        for paths in &expected.copies {
            let text = |path: &[String]| plain_text(&found.state, path);
            let Some(other) = paths.iter().find(|path| text(path) != text(&paths[0])).filter(|_| lines.is_empty())
            else {
                continue;
            };
            let [first, other] = [&paths[0], other].map(|path| (title_of(&path[0], &path[1]), path[2..].join(".")));
            lines.push((first.0, format!("has another {} than {} has in {}", first.1, other.0, other.1)));
        }
        Self::report(found.stage, lines)
    }

    /// Checks only that no object is missing.
    pub(super) fn check_presence(&self, found: &Checkpoint) -> Result<(), Violation> {
        let differences = self.stages.get(&found.stage).into_iter().flat_map(|it| it.state.differences(&found.state));
        Self::report(found.stage, differences.flat_map(describe).filter(|(_, text)| text == MISSING).collect())
    }

    fn report(stage: Stage, mut lines: Vec<(String, String)>) -> Result<(), Violation> {
        lines.sort();
        if lines.is_empty() {
            return Ok(());
        }
        let is_leak = stage == Stage::TearDown && lines.iter().any(|(_, text)| text == SURPLUS);
        let (check, mut message) = match is_leak {
            true => (Check::Owner, "something outlives the objects of the scenario:".to_owned()),
            false => (Check::EndState, format!("{stage}, the state is not that of the undisturbed run:")),
        };
        message.extend(lines.iter().take(MOST_DIFFERENCES).map(|(object, text)| format!("\n  {object} {text}")));
        if lines.len() > MOST_DIFFERENCES {
            message += &format!("\n  and {} more", lines.len() - MOST_DIFFERENCES);
        }
        Err(Violation { check, message, objects: lines.into_iter().map(|(object, _)| object).collect() })
    }
}

const MISSING: &str = "is missing";
const SURPLUS: &str = "exists, and does not in the undisturbed run";

fn title_of(kind: &str, name: &str) -> String {
    format!("{kind} {name}").trim_end().into()
}

/// Gives the title of each object that a difference is about, and what is wrong with it.
fn describe(Difference { path, found, expected }: Difference) -> Vec<(String, String)> {
    let presence = if found.is_some() { SURPLUS } else { MISSING };
    match &path[..] {
        [] => Vec::new(),
        [kind] => {
            let objects = found.or(expected).unwrap_or_default();
            objects.as_object().into_iter().flatten().map(|(name, _)| (title_of(kind, name), presence.into())).collect()
        }
        [kind, name] => vec![(title_of(kind, name), presence.into())],
        [kind, name, field @ ..] => {
            let field = field.join(".");
            let text = match (found.as_ref().map(brief), expected.as_ref().map(brief)) {
                (Some(found), Some(expected)) if expected.contains(LIVE_UID) => {
                    format!("has {field}: {found}, which is the UID of no object that exists")
                }
                (Some(found), Some(expected)) => format!("has {field}: {found} instead of {expected}"),
                (Some(found), None) => format!("has an extra {field}: {found}"),
                (None, expected) => format!("lacks {field}: {}", expected.unwrap_or_default()),
            };
            vec![(title_of(kind, name), text)]
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Settle(number) => write!(f, "at the scenario's settle number {number}"),
            Self::End => f.write_str("at the end of the scenario"),
            Self::TearDown => f.write_str("after the objects of the scenario are deleted"),
        }
    }
}
