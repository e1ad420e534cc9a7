//! Injects the faults of a plan as their points are passed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::fault::{Action, Fault, Point, Refusal, Site};
use super::plan::{Plan, SeenPoint};
use super::process::{Hold, Process, Restart};
use super::user::User;
use super::world::World;
use crate::server::Verb;

/// Each way. Events take no time, so in an undisturbed run a write's event comes before its reply.
const LATENCY: Duration = Duration::from_millis(1);
pub(super) const MOST_JITTER_MILLISECONDS: u64 = 20;
/// The time for which a request waits while the user acts, so that the user is first.
const USERS_LEAD: Duration = Duration::from_millis(50);
/// How long the real server takes to give up on a write.
const SERVER_TIMEOUT: Duration = Duration::from_secs(34);

pub(super) struct Schedule {
    plan: Plan,
    occurrences: BTreeMap<Site, usize>,
    injected: Vec<Fault>,
    /// Kept only in an undisturbed run.
    pub(super) seen_points: Option<Vec<SeenPoint>>,
    pub(super) watched: BTreeSet<String>,
}

/// What becomes of one request.
#[derive(Default)]
pub(super) struct Disturbance {
    pub(super) refusal: Option<Refusal>,
    /// It is carried out after this long, and gets no reply.
    pub(super) lateness: Option<Duration>,
    pub(super) loses_reply: bool,
    reply_delay: Duration,
    kill_before: Option<Restart>,
    kill_after: Option<Restart>,
}

impl Schedule {
    /// There is no plan for an undisturbed run.
    pub(super) fn new(plan: Option<Plan>) -> Self {
        let seen_points = plan.is_none().then(Vec::new);
        let plan = plan.unwrap_or_default();
        let injected = Vec::from_iter(plan.has_jitter.then_some(Fault::Jitter));
        Self { plan, occurrences: BTreeMap::new(), injected, seen_points, watched: BTreeSet::new() }
    }

    pub(super) fn is_undisturbed(&self) -> bool {
        self.seen_points.is_some()
    }

    pub(super) fn injected(&self) -> &[Fault] {
        &self.injected
    }

    /// A random time if the plan has jitter, and otherwise none.
    pub(super) fn jitter(&self) -> Duration {
        Duration::from_millis(if self.plan.has_jitter { fastrand::u64(..MOST_JITTER_MILLISECONDS) } else { 0 })
    }

    /// Marks the latest occurrence of a site as one that changed something.
    pub(super) fn mark_as_write(&mut self, site: &Site) {
        let latest =
            self.seen_points.iter_mut().flatten().rev().find(|seen| seen.point.site == *site && !seen.is_write);
        latest.into_iter().for_each(|seen| seen.is_write = true);
    }

    /// Marks the points since the last step as ones at which the step that now comes could have come.
    pub(super) fn allow_early_step(&mut self, steps: usize) {
        let since_last_step = self.seen_points.iter_mut().flatten().rev().take_while(|seen| seen.steps == steps);
        since_last_step.for_each(|seen| seen.allows_early_step = true);
    }
}

impl World {
    /// Passes a point, and injects its faults. `process` makes the request there; at a step of the scenario there is
    /// none, and the faults strike every process.
    pub(super) async fn pass(self: &Arc<Self>, site: Site, process: Option<&Arc<Process>>) -> Disturbance {
        let mut disturbance = Disturbance::default();
        for action in self.actions_at(site) {
            let processes = process.map_or_else(|| self.replicas.running(), |process| vec![process.clone()]);
            let fault = action.fault();
            let is_users = matches!(fault, Fault::EarlyStep | Fault::UserEdit | Fault::Recreate);
            if self.inject(action, &processes, &mut disturbance) {
                self.schedule.lock().injected.push(fault);
                self.activity.lock().disturbed_for(Duration::ZERO);
                if is_users && process.is_some() {
                    sleep(USERS_LEAD).await;
                }
            }
        }
        if process.is_none()
            && let Some(restart) = disturbance.kill_before
        {
            for process in self.replicas.running() {
                self.kill(&process, restart, &"");
            }
        }
        disturbance
    }

    fn actions_at(&self, site: Site) -> Vec<Action> {
        let mut schedule = self.schedule.lock();
        let count = schedule.occurrences.entry(site.clone()).or_default();
        let point = Point { site, occurrence: std::mem::replace(count, *count + 1) };
        let actions =
            schedule.plan.faults.iter().filter(|(at, _)| *at == point).map(|(_, action)| action.clone()).collect();
        if !schedule.is_undisturbed() {
            return actions;
        }
        let is_write = match &point.site {
            Site::Request { verb, plural, .. } => {
                schedule.watched.extend((*verb == Verb::Watch).then(|| plural.clone()));
                verb.is_write() && plural != "leases"
            }
            Site::Outside(_) => false,
            Site::Step => true,
        };
        let (steps, user_objects) = self.progress.position();
        schedule.seen_points.get_or_insert_default().push(SeenPoint {
            point,
            is_write,
            steps,
            allows_early_step: false,
            user_objects,
        });
        actions
    }

    /// Tells whether the fault could be injected.
    fn inject(self: &Arc<Self>, action: Action, processes: &[Arc<Process>], disturbance: &mut Disturbance) -> bool {
        let now = Instant::now();
        match action {
            Action::Kill { is_after, downtime, stale_steps } => {
                let restart = Restart { downtime, stale_revision: self.progress.revision_before(stale_steps) };
                *(if is_after { &mut disturbance.kill_after } else { &mut disturbance.kill_before }) = Some(restart);
            }
            Action::LoseReply => disturbance.loses_reply = true,
            Action::Refuse(refusal) => disturbance.refusal = Some(refusal),
            Action::LandLate(delay) => {
                self.activity.lock().disturbed_for(delay);
                disturbance.lateness = Some(delay);
            }
            Action::HoldWatch { plural, delay, expires } => {
                self.activity.lock().disturbed_for(delay);
                let effect = if expires { "are lost, and the watch then expires" } else { "are held back" };
                self.note(format!("for {delay:?}, the events of the operator's watch of {plural} {effect}"));
                for process in processes {
                    process.link.lock().holds.insert(plural.clone(), Hold { since: now, until: now + delay, expires });
                }
            }
            Action::HoldCollector(delay) => {
                self.activity.lock().disturbed_for(delay);
                self.note(format!("the garbage collector falls {delay:?} behind"));
                self.collector.hold_until(now + delay);
            }
            Action::LoseLease => {
                let outage = self.activity.lock().lease_duration().unwrap_or_default() * 3 / 2;
                self.activity.lock().disturbed_for(outage);
                disturbance.reply_delay = outage;
                self.replicas.add(usize::from(self.replicas.running().len() < 2));
                for process in processes {
                    self.note(format!(
                        "for {outage:?}, {} cannot reach its Leases, and a reply is as late",
                        process.actor
                    ));
                    process.link.lock().no_leases_until = Some(now + outage);
                }
            }
            Action::HandOver(overlap) => processes.iter().for_each(|process| self.hand_over(process.clone(), overlap)),
            Action::EarlyStep => self.progress.release_next_step(),
            Action::Edit(object) => return User::new(self).edit_meanwhile(object),
            Action::Recreate(recreation) => return User::new(self).recreate_meanwhile(&recreation),
        }
        true
    }

    fn hand_over(&self, old: Arc<Process>, overlap: Duration) {
        // Without an election two must never run together, so the old one stops first.
        if self.activity.lock().lease_duration().is_none() {
            self.note(format!("{} is asked to stop", old.actor));
            return old.stop(true);
        }
        if old.retire() {
            self.note(format!("a new replica starts, and {} is asked to stop {overlap:?} later", old.actor));
            self.activity.lock().disturbed_for(overlap);
            self.replicas.add(1);
            tokio::spawn(async move {
                sleep(overlap).await;
                old.stop(false);
            });
        }
    }

    fn kill(&self, process: &Process, restart: Restart, when: &dyn Display) {
        self.note(format!("{} is killed{when}", process.actor));
        self.activity.lock().restarting_in(restart.downtime);
        process.kill(restart);
    }
}

impl Process {
    /// Takes a request as far as the server or the outside system. `site` is `None` where no fault is ever injected.
    pub(super) async fn transmit(
        self: &Arc<Self>,
        world: &Arc<World>,
        site: Option<Site>,
        request: &(dyn Display + Sync),
    ) -> Disturbance {
        let disturbance = match site.filter(|_| self.actor.is_operator()) {
            Some(site) => world.pass(site, Some(self)).await,
            None => Disturbance::default(),
        };
        if let Some(restart) = disturbance.kill_before {
            world.kill(self, restart, &format_args!(" just before its {request}"));
        }
        let delay = LATENCY + world.schedule.lock().jitter();
        sleep(delay).await;
        self.world().await;
        if let Some(refusal) = disturbance.refusal {
            let wait = if refusal == Refusal::Timeout { SERVER_TIMEOUT } else { Duration::ZERO };
            world.note(format!("{}'s {request} fails with {refusal}", self.actor));
            world.activity.lock().disturbed_for(wait);
            sleep(wait).await;
            self.world().await;
        }
        disturbance
    }

    /// Takes the reply back, and tells whether it arrives.
    pub(super) async fn deliver(
        &self,
        world: &World,
        disturbance: &Disturbance,
        request: &(dyn Display + Sync),
    ) -> bool {
        if let Some(delay) = disturbance.lateness {
            world.note(format!("{}'s {request} gets no reply, and is on its way for up to {delay:?}", self.actor));
        }
        if let Some(restart) = disturbance.kill_after {
            world.kill(self, restart, &format_args!(" just after its {request}"));
            return pending().await;
        }
        if disturbance.loses_reply {
            world.note(format!("the reply to {}'s {request} is lost", self.actor));
        }
        let delay = LATENCY + disturbance.reply_delay + world.schedule.lock().jitter();
        sleep(delay).await;
        self.world().await;
        !disturbance.loses_reply && disturbance.lateness.is_none()
    }
}
