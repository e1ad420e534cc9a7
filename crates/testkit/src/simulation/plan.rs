//! Turns a seed into the faults of one run. No I/O.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::fault::{Action, Fault, Point, Recreation, Refusal, Site};
use crate::server::ObjectId;

const BRIEF: Duration = Duration::from_millis(100);
/// Long enough for the scenario's next step to come first.
const ONE_STEP: Duration = Duration::from_millis(1500);
const SEVERAL_STEPS: Duration = Duration::from_secs(10);
const DELAYS: [Duration; 5] = [Duration::from_millis(5), BRIEF, ONE_STEP, SEVERAL_STEPS, Duration::from_secs(30)];
const MOST_FAULTS: usize = 6;
const FEWEST_RUNS: u64 = 100;

#[derive(Clone, Default)]
pub(super) struct Plan {
    pub(super) faults: Vec<(Point, Action)>,
    pub(super) has_jitter: bool,
    /// Whether the run waits out the whole quiet period at its end, to see what a long timer does.
    pub(super) waits_in_full: bool,
}

/// A point that the undisturbed run passed.
#[derive(Clone)]
pub(super) struct SeenPoint {
    pub(super) point: Point,
    /// Whether it changes something: a step, a write other than of a Lease, or such a call of the outside system.
    pub(super) is_write: bool,
    /// How many steps the scenario had begun.
    pub(super) steps: usize,
    /// Whether the scenario's next step may come at any time, because no `settle` is before it.
    pub(super) allows_early_step: bool,
    pub(super) user_objects: Vec<ObjectId>,
}

/// What the undisturbed run shows that faults can be aimed at.
pub(super) struct Targets {
    pub(super) seen_points: Vec<SeenPoint>,
    pub(super) watched: Vec<String>,
    pub(super) has_leases: bool,
    pub(super) has_collector: bool,
}

pub(super) struct Planner {
    targets: Targets,
    disabled: BTreeSet<Fault>,
    /// Each fault at each write, shuffled so that the first few are a fair sample.
    single_faults: Vec<(Point, Action)>,
}

impl Planner {
    pub(super) fn new(targets: Targets, disabled: BTreeSet<Fault>) -> Self {
        let mut this = Self { targets, disabled, single_faults: Vec::new() };
        let writes = this.targets.seen_points.iter().filter(|seen| seen.is_write);
        let at = |seen: &SeenPoint| {
            Vec::from_iter(this.actions_at(seen, false).into_iter().map(|action| (seen.point.clone(), action)))
        };
        this.single_faults = writes.flat_map(at).collect();
        Rng::with_seed(0).shuffle(&mut this.single_faults);
        this
    }

    /// How many seeds it takes to inject each fault at each write.
    pub(super) fn full_runs(&self) -> u64 {
        (self.single_faults.len() as u64).div_ceil(2).saturating_mul(3).max(FEWEST_RUNS)
    }

    /// Two seeds in three take the next single fault, while those last. The rest combine several at random.
    pub(super) fn plan(&self, seed: u64) -> Plan {
        let single = usize::try_from(seed - seed / 3).ok().and_then(|place| self.single_faults.get(place));
        match single.filter(|_| seed % 3 != 2) {
            Some(fault) => Plan { faults: vec![fault.clone()], ..Plan::default() },
            None => self.random_plan(&mut Rng::with_seed(seed)),
        }
    }

    fn random_plan(&self, random: &mut Rng) -> Plan {
        let has_jitter = random.bool() && !self.disabled.contains(&Fault::Jitter);
        let mut plan = Plan { faults: Vec::new(), has_jitter, waits_in_full: random.u8(..) == 0 };
        let seen_points = &self.targets.seen_points;
        let mut last = None;
        for _ in 0..random.usize(1..=MOST_FAULTS) {
            let needs_write = random.u8(..5) > 0;
            // Faults that interact are mostly close together.
            let around = last.filter(|_| random.bool());
            let is_candidate = |&place: &usize| {
                let is_near =
                    around.is_none_or(|last: usize| seen_points[last].steps.abs_diff(seen_points[place].steps) <= 1);
                is_near && seen_points[place].is_write == needs_write
            };
            let Some(place) = random.choice(Vec::from_iter((0..seen_points.len()).filter(is_candidate))) else {
                continue;
            };
            last = Some(place);
            let Some(action) = self.random_action(&seen_points[place], random) else { continue };
            let mut point = seen_points[place].point.clone();
            // The next occurrence is often the retry after an earlier fault.
            point.occurrence += usize::from(point.site != Site::Step && random.u8(..4) == 0);
            if plan.recreation().is_none() || action.fault() != Fault::Recreate {
                plan.faults.push((point, action));
            }
        }
        plan
    }

    fn random_action(&self, seen: &SeenPoint, random: &mut Rng) -> Option<Action> {
        let mut actions = self.actions_at(seen, true);
        let fault = random.choice(BTreeSet::from_iter(actions.iter().map(Action::fault)))?;
        actions.retain(|action| action.fault() == fault);
        let mut action = random.choice(actions)?;
        if let Action::Kill { stale_steps: steps @ 1.., .. } = &mut action {
            *steps = random.usize(1..=seen.steps.max(1));
        }
        if let Action::Kill { downtime: delay, .. }
        | Action::LandLate(delay)
        | Action::HoldWatch { delay, .. }
        | Action::HoldCollector(delay)
        | Action::HandOver(delay) = &mut action
        {
            *delay = random.choice(DELAYS)?;
        }
        Some(action)
    }

    /// A single fault at a write holds only the watch of the resource that is written, since one at the step before
    /// holds each of the others for as long.
    fn actions_at(&self, seen: &SeenPoint, holds_any_watch: bool) -> Vec<Action> {
        let kill = |is_after, downtime, stale_steps| Action::Kill { is_after, downtime, stale_steps };
        let mut actions = Vec::new();
        let mut written = None;
        match &seen.point.site {
            Site::Step => {
                actions.extend([kill(false, SEVERAL_STEPS, 0), kill(false, BRIEF, 1)]);
                actions.extend(self.targets.has_collector.then_some(Action::HoldCollector(SEVERAL_STEPS)));
            }
            site => {
                actions.extend([kill(false, BRIEF, 0), kill(true, BRIEF, 0), kill(true, SEVERAL_STEPS, 1)]);
                actions.extend([
                    Action::LoseReply,
                    Action::Refuse(Refusal::ServerError),
                    Action::Refuse(Refusal::Timeout),
                ]);
                actions.extend(self.targets.has_leases.then_some(Action::LoseLease));
                actions.push(Action::HandOver(SEVERAL_STEPS));
                actions.extend(seen.user_objects.iter().cloned().map(Action::Edit));
                let recreate = |object: &ObjectId| Recreation { object: object.clone(), steps: seen.steps };
                actions.extend(seen.user_objects.iter().map(recreate).map(Action::Recreate));
                if let Site::Request { verb, plural, .. } = site {
                    written = Some(plural);
                    actions.push(Action::Refuse(Refusal::TooManyRequests));
                    if verb.is_write() {
                        actions.extend([Action::Refuse(Refusal::Conflict), Action::LandLate(ONE_STEP)]);
                    }
                }
            }
        }
        actions.extend(seen.allows_early_step.then_some(Action::EarlyStep));
        let is_any = holds_any_watch || seen.point.site == Site::Step;
        for plural in self.targets.watched.iter().filter(|plural| is_any || written == Some(plural)) {
            let hold = |expires| Action::HoldWatch { plural: plural.clone(), delay: SEVERAL_STEPS, expires };
            actions.extend([hold(false), hold(true)]);
        }
        let is_disabled = |action: &Action| {
            let kills = matches!(action, Action::Kill { .. });
            self.disabled.contains(&action.fault()) || kills && self.disabled.contains(&Fault::Kill)
        };
        actions.retain(|action| !is_disabled(action));
        actions
    }
}

impl Plan {
    pub(super) fn recreation(&self) -> Option<&Recreation> {
        self.faults.iter().find_map(|(_, action)| match action {
            Action::Recreate(recreation) => Some(recreation),
            _ => None,
        })
    }

    /// Every plan that is one step smaller.
    pub(super) fn smaller(&self) -> Vec<Self> {
        let edited = |edit: &dyn Fn(&mut Self)| {
            let mut plan = self.clone();
            edit(&mut plan);
            plan
        };
        let places = || 0..self.faults.len();
        let mut plans = Vec::from_iter(self.has_jitter.then(|| edited(&|plan| plan.has_jitter = false)));
        plans.extend(places().map(|place| edited(&|plan| drop(plan.faults.remove(place)))));
        plans.extend(places().filter_map(|place| {
            let simpler = self.faults[place].1.simpler()?;
            Some(edited(&|plan| plan.faults[place].1 = simpler.clone()))
        }));
        plans
    }
}
