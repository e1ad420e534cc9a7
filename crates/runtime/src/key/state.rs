//! The state machine of one key. Events, the outcomes of writes, the end of a reconcile and the time go in. Requeues and
//! the next [`Step`] come out.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::loops::{Brake, LoopDetector};
use super::operations::Operations;
use super::writes::Writes;
use crate::Backoff;
use crate::cache::Entry;
use crate::cluster::{Address, ClusterId, KeyEvent, Transition};
use crate::hash::stable_hash;
use crate::queue::{Priority, When};

/// Beyond this many during one reconcile, events count as another writer's.
const MOST_HELD_EVENTS: usize = 1024;
const MOST_TRIGGERS: usize = 8;
const CONFLICT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
/// A conflict that comes back this many times in a row is no race, and counts as a failure.
const MOST_CONFLICTS: u32 = 12;
/// How long the watch has to bring the final state of an object that reads already show as gone.
const FINAL_STATE_PATIENCE: Duration = Duration::from_secs(10);
/// For a key that asks to be forgotten while the outcome of a write is unknown.
const SETTLE_AGAIN: Duration = Duration::from_secs(5);

pub(crate) struct KeyState {
    pub(crate) writes: Writes,
    pub(crate) operations: Operations,
    phase: Phase,
    /// The number of the latest reconcile, from 1.
    reconcile: u64,
    priority: Priority,
    /// Both count reconciles in a row.
    failures: u32,
    conflicts: u32,
    /// The first few reasons for the next reconcile, for people.
    triggers: Vec<String>,
    loops: LoopDetector,
    object: Option<ObjectState>,
}

enum Phase {
    Idle,
    /// An event may arrive before the reply to the write that caused it, so events are held until the reconcile ends.
    Running(Vec<(KeyEvent, When)>),
    WaitingForCache,
    /// The last reconcile failed. Any event ends the back-off, except for those of the key's own writes.
    BackingOff,
}

/// The object that the key stood for at its last reconcile.
struct ObjectState {
    uid: u64,
    is_deleting: bool,
    /// Kept only for a controller that is told when an object has gone.
    last: Option<Arc<Entry>>,
    presence: Presence,
    /// Whether someone else has deleted one of its children since the server last said that it exists.
    has_lost_child: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Present,
    /// A read has not found it since then, but no event has brought its final state.
    MissingSince(Instant),
    Removed,
}

pub(crate) struct Started {
    pub(crate) number: u64,
    /// Why it runs, for people. Never empty.
    pub(crate) triggers: Vec<String>,
}

/// What must happen before the user's code is called.
#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// Wait for the writes of reconciles before this one.
    AwaitWritesBefore(u64),
    /// Ask the server about this object, since the outcome of a write to it is unknown.
    Settle(Address),
    /// Requeue after this long: an unanswered create could still land after the cleanup.
    Postpone(Duration),
    Run,
}

pub(crate) enum Predecessor {
    None,
    /// Its final state may still arrive, for this long.
    Awaited(Duration),
    Gone(Arc<Entry>),
}

/// How a reconcile ended. A duration is the delay before the next one, if it is wanted without an event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Succeeded(Option<Duration>),
    /// It only waits for an operation or an expectation, and so shows nothing of whether its failures are over.
    Waiting(Option<Duration>),
    /// It succeeded, and the key means nothing any more.
    Forgotten,
    /// A write lost a race.
    Conflicted,
    Failed(Option<Duration>),
    NeedsCache,
    /// Its lease term is over.
    Cancelled,
}

pub(crate) struct Decision {
    pub(crate) requeues: Vec<When>,
    /// Whether all that is kept for the key may be dropped.
    pub(crate) may_forget: bool,
    /// What is going on, while the key is slowed down.
    pub(crate) hot_loop: Option<String>,
    pub(crate) is_new_hot_loop: bool,
}

impl KeyState {
    pub(crate) fn new(brake: Brake) -> Self {
        Self {
            writes: Writes::default(),
            operations: Operations::default(),
            phase: Phase::Idle,
            reconcile: 0,
            priority: Priority::Normal,
            failures: 0,
            conflicts: 0,
            triggers: Vec::new(),
            loops: LoopDetector::new(brake),
            object: None,
        }
    }

    /// Gives when to reconcile the key, if the event calls for that now.
    pub(crate) fn on_event(&mut self, event: KeyEvent, when: When, now: Instant) -> Option<When> {
        let is_running = match (&mut self.phase, &event) {
            (Phase::Running(held), KeyEvent::Changed(_) | KeyEvent::CacheState) if held.len() < MOST_HELD_EVENTS => {
                held.push((event, when));
                return None;
            }
            (phase, _) => matches!(phase, Phase::Running(_)),
        };
        let (requeue, is_own) = match &event {
            KeyEvent::Changed(transition) => self.on_change(transition, when, now)?,
            KeyEvent::CacheState if is_running || matches!(self.phase, Phase::WaitingForCache) => {
                (When::NOW.priority(self.priority), false)
            }
            KeyEvent::CacheState => return None,
            KeyEvent::Other(_) => {
                self.loops.on_unrelated_trigger();
                (when, false)
            }
        };
        if self.triggers.len() < MOST_TRIGGERS {
            self.add_trigger(format!("{event}{}", if is_own { ", by its own write" } else { "" }));
        }
        Some(requeue)
    }

    /// Also gives whether the event is that of an own write.
    fn on_change(&mut self, transition: &Transition, when: When, now: Instant) -> Option<(When, bool)> {
        let is_removal_of_object = self.object.as_mut().is_some_and(|object| object.on_change(transition));
        if is_removal_of_object {
            self.loops.on_unrelated_trigger();
            return Some((when, false));
        }
        if self.writes.caused(transition) {
            let is_ignored = matches!(self.phase, Phase::BackingOff);
            return (!is_ignored)
                .then(|| (when.not_before(self.loops.on_own_event(now)).priority(self.priority), true));
        }
        self.object.iter_mut().for_each(|object| object.has_lost_child |= object.loses_child_by(transition));
        let is_spec_edit = matches!(transition, Transition::Updated(old, new)
            if old.generation() != new.generation() && self.object.as_ref().is_some_and(|object| object.is(new)));
        Some((when.not_before(self.loops.on_other_event(transition, is_spec_edit, now)), false))
    }

    pub(crate) fn begin(&mut self, priority: Priority, now: Instant) -> Started {
        let mut triggers = self.take_triggers();
        if triggers.is_empty() {
            let is_retry = self.failures + self.conflicts > 0;
            triggers.push(if is_retry { "a retry" } else { "the delay that it asked for" }.into());
        }
        self.phase = Phase::Running(Vec::new());
        self.priority = priority;
        self.reconcile += 1;
        self.loops.begin(now);
        Started { number: self.reconcile, triggers }
    }

    /// The next step in one cluster. A member cluster is asked only when the reconcile turns to it.
    pub(crate) fn next_step(&self, cluster: ClusterId, now: Instant) -> Step {
        let fence = self.writes.fence();
        if self.writes.has_in_flight(|reconcile| reconcile < fence) {
            return Step::AwaitWritesBefore(fence);
        }
        if let Some(address) = self.writes.unsettled(cluster, self.reconcile) {
            return Step::Settle(address.clone());
        }
        let is_deleting = self.object.as_ref().is_some_and(|object| object.is_deleting);
        self.writes.may_land_for(now).filter(|_| is_deleting).map_or(Step::Run, Step::Postpone)
    }

    pub(crate) fn settled(&mut self, cluster: ClusterId, address: &Address, exists: bool) {
        self.writes.settled(cluster, address, exists, self.reconcile);
    }

    /// An earlier object of the key's name that has gone, given what a read finds now.
    pub(crate) fn predecessor(&mut self, current: Option<&Entry>, now: Instant) -> Predecessor {
        let earlier = self.object.as_mut().filter(|object| current.is_none_or(|current| !object.is(current)));
        let Some(ObjectState { last: Some(last), presence, .. }) = earlier else { return Predecessor::None };
        if *presence == Presence::Present {
            *presence = Presence::MissingSince(now);
        }
        match *presence {
            Presence::MissingSince(then) if now < then + FINAL_STATE_PATIENCE => {
                Predecessor::Awaited(then + FINAL_STATE_PATIENCE - now)
            }
            _ => Predecessor::Gone(last.clone()),
        }
    }

    /// Notes that the controller has been told of the predecessor.
    pub(crate) fn release_predecessor(&mut self) {
        self.object.iter_mut().for_each(|object| object.last = None);
    }

    /// Notes the object that this reconcile is about, and gives whether earlier work for the key must stop: it is another
    /// object, or its deletion has begun. Earlier reconciles and their operation may then write no more.
    pub(crate) fn observe(&mut self, entry: &Arc<Entry>, keeps_state: bool) -> bool {
        let current = ObjectState {
            uid: stable_hash(entry.uid()),
            is_deleting: entry.is_deleting(),
            last: keeps_state.then(|| entry.clone()),
            presence: Presence::Present,
            has_lost_child: self.object.as_ref().is_some_and(|earlier| earlier.is(entry) && earlier.has_lost_child),
        };
        let identity = |object: &ObjectState| (object.uid, object.is_deleting);
        let must_stop = self.object.as_ref().is_some_and(|earlier| identity(earlier) != identity(&current));
        self.object = Some(current);
        if must_stop {
            self.stop_earlier_work();
        }
        must_stop
    }

    /// Whether the garbage collector may have acted on a deletion of the key's object that its cache does not show yet.
    pub(crate) fn has_lost_child(&self) -> bool {
        self.object.as_ref().is_some_and(|object| object.has_lost_child)
    }

    /// Notes that the server has said that the key's object exists.
    pub(crate) fn object_confirmed(&mut self) {
        self.object.iter_mut().for_each(|object| object.has_lost_child = false);
    }

    pub(crate) fn stop_earlier_work(&mut self) {
        self.writes.fence_before(self.reconcile);
        self.operations = Operations::default();
    }

    /// How many reconciles in a row will have failed, if this one does.
    pub(crate) fn failures_with_this_one(&self) -> u32 {
        self.failures.saturating_add(1)
    }

    /// Whether one more lost race is to be retried, and not counted as a failure.
    pub(crate) fn tolerates_conflict(&self) -> bool {
        self.conflicts < MOST_CONFLICTS
    }

    pub(crate) fn end(&mut self, ending: Ending, now: Instant) -> Decision {
        let was_hot = self.loops.hot_loop().is_some();
        let changes = self.writes.take_changes();
        let has_completed = matches!(ending, Ending::Succeeded(_) | Ending::Waiting(_) | Ending::Forgotten);
        if has_completed {
            self.conflicts = 0;
            self.writes.release(self.reconcile, changes.count > 0, now);
        }
        self.loops.end(changes, has_completed, now);

        let may_forget = ending == Ending::Forgotten && !self.writes.has_unknown();
        let (phase, delay) = match ending {
            Ending::Succeeded(delay) => {
                self.failures = 0;
                (Phase::Idle, delay)
            }
            Ending::Forgotten => (Phase::Idle, (!may_forget).then_some(SETTLE_AGAIN)),
            Ending::Waiting(delay) => (Phase::Idle, delay),
            Ending::Conflicted => {
                self.conflicts += 1;
                (Phase::BackingOff, Some(CONFLICT_BACKOFF.delay(self.conflicts).max(self.loops.delay_of_retry(now))))
            }
            Ending::Failed(delay) => {
                // A key that has been given up starts afresh at its next event.
                self.failures = if delay.is_some() { self.failures_with_this_one() } else { 0 };
                (Phase::BackingOff, delay)
            }
            Ending::NeedsCache => (Phase::WaitingForCache, None),
            Ending::Cancelled => (Phase::Idle, None),
        };
        let mut requeues = Vec::from_iter(delay.map(|delay| When::after(delay).priority(self.priority)));
        if let Phase::Running(held) = std::mem::replace(&mut self.phase, phase) {
            requeues.extend(held.into_iter().filter_map(|(event, when)| self.on_event(event, when, now)));
        }
        let hot_loop = self.loops.hot_loop();
        Decision { requeues, may_forget, is_new_hot_loop: hot_loop.is_some() && !was_hot, hot_loop }
    }

    pub(crate) fn take_triggers(&mut self) -> Vec<String> {
        std::mem::take(&mut self.triggers)
    }

    pub(crate) fn add_trigger(&mut self, trigger: String) {
        if !self.triggers.contains(&trigger) {
            self.triggers.reserve_exact(1);
            self.triggers.push(trigger);
        }
    }
}

impl ObjectState {
    fn is(&self, entry: &Entry) -> bool {
        self.uid == stable_hash(entry.uid())
    }

    fn loses_child_by(&self, transition: &Transition) -> bool {
        let Some(child) = transition.before() else { return false };
        let is_deleted = transition.removed().is_some() || transition.latest().is_deleting() && !child.is_deleting();
        is_deleted && child.controller().is_some_and(|owner| stable_hash(owner.uid) == self.uid)
    }

    /// Gives whether the transition removes this object.
    fn on_change(&mut self, transition: &Transition) -> bool {
        let Some(removed) = transition.removed().filter(|removed| self.is(removed)) else { return false };
        self.presence = Presence::Removed;
        if let Some(last) = &mut self.last
            && !removed.is_older_than(last.resource_version())
            && removed.is_metadata_only() == last.is_metadata_only()
        {
            *last = removed.clone();
        }
        true
    }
}
