//! The order of the runs: the undisturbed ones, one for each seed, and those that shrink a failure.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use super::checks::{Check, Expectation, Stage, Violation};
use super::disturb::MOST_JITTER_MILLISECONDS;
use super::fault::Recreation;
use super::history::{Actor, title};
use super::plan::{Plan, Planner, Targets};
use super::report::{Details, Failure, Report};
use super::run::{self, Outcome, Parameters, Scenario};
use super::story::{divergence, story, trace};
use super::{Fault, Setup};
use crate::server::ApiServer;

/// Far from those of the disturbed runs, whose generated names must not be the same by chance.
const UNDISTURBED_SEEDS: [u64; 2] = [u64::MAX, u64::MAX - 1];
/// One run in this many is made twice, and compared.
const REPEAT_INTERVAL: u64 = 64;
/// In real time, for a run that makes no request at all.
const LONGEST_BUSY_TIME: Duration = Duration::from_secs(15);
/// As much as a main thread has, since an unoptimised reconciler's futures are large.
const STACK_BYTES: usize = 8 << 20;

const COLD_CACHES: &str = "This needs no fault. A reconcile is cancelled at its first read of a kind, and begins again once \
                           that cache has synced, whereas the undisturbed run behaves as if every cache were warm.";

struct Explorer<'a> {
    setup: Arc<Setup>,
    scenario: &'a Scenario<'a>,
    template: ApiServer,
    longest_pause: Option<Duration>,
    /// For the plain scenario, and for each delete and re-create.
    expectations: BTreeMap<Option<Recreation>, Rc<Expectation>>,
}

/// It runs on a new thread, whose clock and random numbers it may replace, and which is inside no async runtime.
pub(super) fn explore<'a>(setup: Setup, scenario: &'a Scenario<'a>) -> Result<Report, Failure> {
    let setup = Arc::new(setup);
    let (running, ended) = mpsc::channel::<()>();
    let explore = || {
        let _running = running;
        let template =
            run::prepare(&setup).map_err(|error| setup_failure(format!("cannot set the simulation up: {error}")))?;
        let setup = setup.clone();
        Explorer { longest_pause: None, setup, scenario, template, expectations: BTreeMap::new() }.explore()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("simulation".into()).stack_size(STACK_BYTES);
        let thread = thread
            .spawn_scoped(scope, explore)
            .map_err(|error| setup_failure(format!("cannot start a thread: {error}")))?;
        end_busy_runs(&setup, &ended);
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The simulated clock moves only while every task waits, so no simulated limit can end a task that never does.
fn end_busy_runs(setup: &Setup, ended: &mpsc::Receiver<()>) {
    let mut last = (Weak::new(), 0);
    while ended.recv_timeout(LONGEST_BUSY_TIME) == Err(mpsc::RecvTimeoutError::Timeout) {
        let Some(world) = setup.current_run.lock().upgrade() else { continue };
        let now = (Arc::downgrade(&world), world.history.lock().entries.len());
        if now.0.ptr_eq(&last.0) && now.1 == last.1 {
            let message = "a task never waits, so the simulated clock stands still; look for a requeue with no delay";
            world.fail(Violation::new(Check::Settles, message.into()));
        }
        last = now;
    }
}

impl Explorer<'_> {
    fn explore(mut self) -> Result<Report, Failure> {
        let replayed = number_from("LOOKOUT_SEED")?;
        let chosen = seeds_from("LOOKOUT_SEEDS")?;
        let mut report = Report::default();
        let planner = Planner::new(self.find_targets(&mut report)?, self.setup.disabled.clone());
        let seeds = match replayed.or(self.setup.seed) {
            Some(seed) => seed..=seed,
            None => inclusive(chosen.unwrap_or_else(|| 0..self.setup.runs.unwrap_or_else(|| planner.full_runs()))),
        };
        for seed in seeds {
            let plan = planner.plan(seed);
            let outcome = self.disturbed(seed, &plan)?;
            self.setup.trace_reader.iter().for_each(|read| read(seed, &trace(&outcome.world.history.lock(), true)));
            if replayed.is_some() && outcome.violation.is_none() {
                print_trace(&outcome);
            }
            if outcome.violation.is_some() {
                return Err(self.shrink(seed, plan, outcome, replayed.is_some())?);
            }
            if seed % REPEAT_INTERVAL == REPEAT_INTERVAL - 1 && self.setup.needs_determinism {
                let again = self.disturbed(seed, &plan)?;
                require_same(&outcome, &again, Some(seed))?;
            }
            report.runs += 1;
            report.simulated += outcome.duration;
            report.accesses.extend(outcome.world.server.accesses(Actor::Operator(1).user()));
            outcome
                .world
                .schedule
                .lock()
                .injected()
                .iter()
                .for_each(|fault| *report.faults.entry(*fault).or_default() += 1);
        }
        Ok(report)
    }

    /// Makes the undisturbed runs, and gives what they show that faults can be aimed at.
    fn find_targets(&mut self, report: &mut Report) -> Result<Targets, Failure> {
        let first = self.undisturbed(UNDISTURBED_SEEDS[0], None)?;
        self.longest_pause = Some(first.world.activity.lock().longest_pause);
        report.accesses = first.world.server.accesses(Actor::Operator(1).user());
        let reference = self.expect(None)?;
        if self.setup.needs_determinism {
            require_same(&reference, &self.undisturbed(UNDISTURBED_SEEDS[0], None)?, None)?;
        }
        if !reference
            .world
            .history
            .lock()
            .changes()
            .any(|change| change.actor.is_operator() && change.id.plural != "leases")
        {
            return Err(setup_failure(
                "the operator changes nothing in this scenario, so there is nothing to check".into(),
            ));
        }
        let has_leases = reference.world.activity.lock().lease_duration().is_some();
        let mut schedule = reference.world.schedule.lock();
        Ok(Targets {
            seen_points: schedule.seen_points.take().unwrap_or_default(),
            watched: schedule.watched.iter().cloned().collect(),
            has_leases,
            has_collector: self.setup.controllers.is_none(),
        })
    }

    /// Makes two undisturbed runs, keeps what they have in common, and gives the first.
    fn expect(&mut self, recreation: Option<&Recreation>) -> Result<Outcome, Failure> {
        let [one, other] = UNDISTURBED_SEEDS.map(|seed| self.undisturbed(seed, recreation));
        let [one, other] = [one?, other?];
        let histories = [&one, &other].map(|outcome| outcome.world.history.lock());
        let expectation = Expectation::new([(&one.checkpoints, &histories[0]), (&other.checkpoints, &histories[1])]);
        self.expectations.insert(recreation.cloned(), Rc::new(expectation));
        drop(histories);
        Ok(one)
    }

    fn undisturbed(&self, seed: u64, recreation: Option<&Recreation>) -> Result<Outcome, Failure> {
        let parameters = Parameters {
            seed,
            longest_pause: self.longest_pause,
            recreation: recreation.cloned(),
            ..Parameters::default()
        };
        let outcome = run::play(&self.setup, &self.template, self.scenario, parameters);
        match &outcome.violation {
            Some(violation) => Err(undisturbed_failure(&outcome, violation, recreation.is_some())),
            None => Ok(outcome),
        }
    }

    fn disturbed(&mut self, seed: u64, plan: &Plan) -> Result<Outcome, Failure> {
        let recreation = plan.recreation().cloned();
        if !self.expectations.contains_key(&recreation) {
            let recreated = self.expect(recreation.as_ref())?;
            // What the operator makes may depend on the history, but the new object must get all that the old one had.
            let end = recreated.checkpoints.iter().find(|checkpoint| checkpoint.stage == Stage::End);
            let missing = end.and_then(|end| self.expectations[&None].check_presence(end).err());
            if let Some(violation) = missing.filter(|missing| !names_users_object(missing, &recreated)) {
                return Err(undisturbed_failure(&recreated, &violation, true));
            }
        }
        let parameters = Parameters {
            seed,
            plan: Some(plan.clone()),
            longest_pause: self.longest_pause,
            expectation: self.expectations.get(&None).cloned(),
            expectation_after_recreation: self.expectations.get(&recreation).cloned(),
            recreation: None,
        };
        Ok(run::play(&self.setup, &self.template, self.scenario, parameters))
    }

    /// Removes faults for as long as the run still fails the same check.
    fn shrink(
        &mut self,
        seed: u64,
        mut plan: Plan,
        mut outcome: Outcome,
        prints_trace: bool,
    ) -> Result<Failure, Failure> {
        let check_of = |outcome: &Outcome| outcome.violation.as_ref().map(|violation| violation.check);
        let mut candidates = plan.smaller().into_iter();
        while let Some(smaller) = candidates.next() {
            if smaller.faults.iter().any(|(_, action)| self.setup.disabled.contains(&action.fault())) {
                continue;
            }
            let tried = self.disturbed(seed, &smaller)?;
            if check_of(&tried) == check_of(&outcome) {
                candidates = smaller.smaller().into_iter();
                (plan, outcome) = (smaller, tried);
            }
        }
        if prints_trace {
            print_trace(&outcome);
        }
        let again = self.disturbed(seed, &plan)?;
        let divergence = divergence(&outcome.world.history.lock(), &again.world.history.lock());
        let remark = divergence.map(|text| format!("The seed may not replay this, because {text}"));
        let remark = remark.or_else(|| outcome.world.schedule.lock().injected().is_empty().then(|| COLD_CACHES.into()));
        let violation = outcome.violation.as_ref().expect("only a failed run is shrunk");
        Ok(failure(&outcome, violation, Some(seed), remark))
    }
}

/// Renewals of Leases would be most of it.
fn print_trace(outcome: &Outcome) {
    let trace = trace(&outcome.world.history.lock(), true);
    let is_routine = |line: &str| line.contains(" of leases ") && line.ends_with("gets 200");
    trace.lines().filter(|line| !is_routine(line)).for_each(|line| eprintln!("{line}"));
}

fn failure(outcome: &Outcome, violation: &Violation, seed: Option<u64>, remark: Option<String>) -> Failure {
    let faults = outcome.world.schedule.lock().injected().to_vec();
    let mut story = story(&outcome.world.history.lock(), violation);
    if faults.contains(&Fault::Jitter) {
        story.insert(
            0,
            format!("throughout, requests and events take random times of up to {MOST_JITTER_MILLISECONDS}ms"),
        );
    }
    Failure(Box::new(Details {
        check: violation.check,
        message: violation.message.clone(),
        story,
        faults,
        seed,
        remark,
    }))
}

/// An object of the user's that a cleanup has deleted is not the operator's to make again, nor is what depends on it.
fn names_users_object(violation: &Violation, outcome: &Outcome) -> bool {
    let history = outcome.world.history.lock();
    let mut created = history.changes().filter(|change| change.actor == Actor::User && change.before.is_none());
    created.any(|change| violation.objects.contains(&title(change.object())))
}

fn undisturbed_failure(outcome: &Outcome, violation: &Violation, has_recreated: bool) -> Failure {
    let remark = match has_recreated {
        true => {
            "This happens when the user deletes an object and applies it again, with no other fault. If that is \
                 as it should be, use `.without(Fault::Recreate)`."
        }
        false => "This happens with no fault at all.",
    };
    let mut failure = failure(outcome, violation, None, Some(remark.into()));
    failure.0.faults.extend(has_recreated.then_some(Fault::Recreate));
    failure
}

fn without_story(check: Check, message: String, seed: Option<u64>) -> Failure {
    Failure(Box::new(Details { check, message, story: Vec::new(), faults: Vec::new(), seed, remark: None }))
}

fn setup_failure(message: String) -> Failure {
    without_story(Check::Scenario, message, None)
}

fn require_same(one: &Outcome, other: &Outcome, seed: Option<u64>) -> Result<(), Failure> {
    let divergence = divergence(&one.world.history.lock(), &other.world.history.lock());
    divergence.map_or(Ok(()), |text| Err(without_story(Check::Determinism, text, seed)))
}

fn inclusive(seeds: Range<u64>) -> RangeInclusive<u64> {
    seeds.end.checked_sub(1).map_or(RangeInclusive::new(1, 0), |last| seeds.start..=last)
}

fn number_from(variable: &str) -> Result<Option<u64>, Failure> {
    read(variable, "a whole number", |text| text.parse().ok())
}

fn seeds_from(variable: &str) -> Result<Option<Range<u64>>, Failure> {
    read(variable, "a count, or a range such as 5000..10000, of at least one seed", |text| {
        let (first, end) = text.split_once("..").unwrap_or(("0", text));
        Some(first.parse().ok()?..end.parse().ok()?).filter(|seeds| !seeds.is_empty())
    })
}

fn read<T>(variable: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Failure> {
    let Some(text) = std::env::var_os(variable).filter(|text| !text.is_empty()) else { return Ok(None) };
    let value = text.to_str().and_then(|text| parse(text.trim()));
    value.map(Some).ok_or_else(|| setup_failure(format!("{variable} must be {expected}, and is {text:?}")))
}
