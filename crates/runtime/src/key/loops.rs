//! Finds a key whose writes keep bringing it back, and slows down only the events that belong to the loop.
//!
//! A loop has one of two forms. Either the key's own event is followed by another write, each time. Or another writer
//! answers each write, always by changing the same fields of the same object. Such a writer goes quiet while the key waits,
//! so one that goes on writing is found to be independent, and is no longer delayed.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::writes::Changes;
use crate::Object;
use crate::cache::ordinal;
use crate::cluster::{Address, Transition};
use crate::hash::stable_hash;

/// Of each of the two sorts.
const MOST_SOURCES: usize = 8;
/// A source's score falls by this much in each interval, so that one which is slower than that never counts as a loop.
const DECAY: f32 = 1.5;
/// A writer that is itself slowed down, or only answers, causes fewer events than this during one wait.
const EVENTS_OF_INDEPENDENT_WRITER: u32 = 3;
/// The wait for another writer's answer grows by this factor in each round. So a quick writer that turns out to be
/// independent has been delayed only briefly.
const WAIT_GROWTH: u32 = 4;
/// A reconcile waits one interval for each of its writes, up to this many.
const MOST_WRITES_PAID_FOR: u32 = 10;
/// A loop is over after this many intervals without a write, beyond its wait.
const QUIET_INTERVALS: u32 = 5;

/// The setting of [`Controller::loop_brake`](crate::Controller::loop_brake).
#[derive(Clone, Copy)]
pub(crate) struct Brake {
    pub(crate) rounds: u32,
    pub(crate) interval: Duration,
}

pub(super) struct LoopDetector {
    brake: Brake,
    /// When the latest reconcile began.
    began: Option<Instant>,
    last_round: Option<Round>,
    /// How many reconciles in a row have changed something.
    streak: u32,
    sources: Vec<Source>,
    /// What has asked for the next reconcile, and what asked for the current one.
    next: Triggers,
    current: Triggers,
    hot_loop: Option<Box<HotLoop>>,
}

/// A reconcile that changed something.
#[derive(Clone, Copy)]
struct Round {
    began: Instant,
    ended: Instant,
    writes: u32,
    edits_reconciled_spec: bool,
}

#[derive(Clone, Copy, Default)]
struct Triggers {
    own_loop: bool,
    other_writer_loop: bool,
    unrelated: bool,
}

/// Other writers' events about one object or, once those are frequent, about the same fields of it.
struct Source {
    id: u64,
    /// A hash of the resource and the fields, if it is about those.
    pattern: Option<u64>,
    /// How many rounds it has triggered, less what has decayed.
    score: f32,
    scored: Instant,
    /// The time between the last two rounds that it triggered.
    gap: Duration,
    /// An event can arrive through several triggers, and counts once.
    last_version: Option<u128>,
    events_before_next: u8,
    triggered_current: bool,
}

struct HotLoop {
    changed: Option<Address>,
    has_other_writer: bool,
}

impl Default for Brake {
    fn default() -> Self {
        Self { rounds: 128, interval: Duration::from_secs(1) }
    }
}

impl LoopDetector {
    pub(super) fn new(brake: Brake) -> Self {
        let (began, last_round, streak, sources, next, current, hot_loop) = Default::default();
        Self { brake, began, last_round, streak, sources, next, current, hot_loop }
    }

    pub(super) fn on_unrelated_trigger(&mut self) {
        self.next.unrelated = true;
    }

    /// Gives the delay for the event of an own write.
    pub(super) fn on_own_event(&mut self, now: Instant) -> Duration {
        let is_looping = self.streak >= self.brake.rounds;
        self.next.own_loop |= is_looping;
        if is_looping || self.has_looping_source() { self.delay(now) } else { Duration::ZERO }
    }

    /// Gives the delay for any other event about an object.
    pub(super) fn on_other_event(&mut self, transition: &Transition, is_spec_edit: bool, now: Instant) -> Duration {
        let round = self.last_round.filter(|round| !self.is_quiet_since(round.ended, now));
        let is_new_desired_state = is_spec_edit && round.is_none_or(|round| !round.edits_reconciled_spec);
        if is_new_desired_state && self.streak < self.brake.rounds {
            self.streak = 0;
        }
        let in_loop =
            round.filter(|_| !is_new_desired_state).and_then(|it| Some((it, self.gap_in_loop(transition, now)?)));
        let Some((round, gap)) = in_loop else {
            self.next.unrelated = true;
            return Duration::ZERO;
        };
        let wait = gap.saturating_mul(WAIT_GROWTH).min(self.period());
        self.next.other_writer_loop |= wait == self.period();
        wait.saturating_sub(now - round.began)
    }

    /// A retry after a conflict must not get round the brake.
    pub(super) fn delay_of_retry(&mut self, now: Instant) -> Duration {
        if self.hot_loop.is_some() { self.delay(now) } else { Duration::ZERO }
    }

    pub(super) fn begin(&mut self, now: Instant) {
        self.began = Some(now);
        self.current = std::mem::take(&mut self.next);
        for source in &mut self.sources {
            source.triggered_current |= std::mem::take(&mut source.events_before_next) > 0;
        }
    }

    pub(super) fn end(&mut self, changes: Changes, has_completed: bool, now: Instant) {
        let began = self.began.unwrap_or(now);
        if self.last_round.is_some_and(|round| self.is_quiet_since(round.ended, began)) {
            self.streak = 0;
        }
        let mut sources = std::mem::take(&mut self.sources);
        sources.retain(|source| !self.is_quiet_since(source.scored, began));
        self.sources = sources;

        if changes.count > 0 {
            let Changes { count: writes, last: changed, edits_reconciled_spec } = changes;
            self.last_round = Some(Round { began, ended: now, writes, edits_reconciled_spec });
            self.streak = self.streak.saturating_add(1);
            let is_braked = self.streak >= self.brake.rounds;
            for source in self.sources.iter_mut().filter(|source| source.triggered_current) {
                source.score(self.brake, is_braked, now);
            }
            let Triggers { own_loop, other_writer_loop, unrelated } = self.current;
            if (own_loop || other_writer_loop) && !unrelated {
                self.hot_loop = Some(Box::new(HotLoop { changed, has_other_writer: other_writer_loop }));
            }
        } else if has_completed {
            self.streak = 0;
            self.sources.iter_mut().for_each(|source| source.triggered_current = false);
        }
        if self.streak < self.brake.rounds && !self.has_looping_source() {
            self.hot_loop = None;
        }
    }

    /// Describes the loop, once a delayed reconcile has shown that it goes on.
    pub(super) fn hot_loop(&self) -> Option<String> {
        let HotLoop { changed, has_other_writer } = self.hot_loop.as_deref()?;
        let changed = changed.as_ref().map_or("an object".into(), ToString::to_string);
        let then = if *has_other_writer { "another writer answers each change" } else { "that triggers the next" };
        Some(format!("each reconcile changes {changed}, and {then}"))
    }

    /// Counts an event. If it is part of a loop, gives the time that the last round of that loop took.
    fn gap_in_loop(&mut self, transition: &Transition, now: Instant) -> Option<Duration> {
        let (entry, rounds) = (transition.latest(), self.brake.rounds as f32);
        let version = ordinal(entry.resource_version());
        // The objects of a create/delete loop may each have a new name.
        let is_edit = matches!(transition, Transition::Updated(..)) && !entry.is_deleting();
        let id = if is_edit {
            stable_hash(entry.uid())
        } else {
            stable_hash((entry.resource(), transition.after().is_some()))
        };

        // Comparing two states is costly, and so is left until an object has triggered many rounds.
        let is_frequent = self.count(id, None, version, now).is_some_and(|source| source.score >= rounds / 8.);
        if !is_frequent && !self.has_looping_source() {
            return None;
        }
        // A key that writes in every reconcile may have met a partner whose own brake is about to begin.
        let score_of_independent = if self.streak >= self.brake.rounds { rounds * 7. / 8. } else { 0. };
        // Each further partner also answers the others.
        let most_events = self.partners() * EVENTS_OF_INDEPENDENT_WRITER;
        let pattern = Some(stable_hash((entry.resource(), is_edit.then(|| changed_fields(transition)))));
        let Some(source) = self.count(stable_hash((id, pattern)), pattern, version, now) else {
            // The loop has more objects than are followed, and this one is edited as those are.
            return self.sources.iter().find(|it| it.pattern == pattern && it.score >= rounds).map(|it| it.gap);
        };
        if source.score >= rounds && u32::from(source.events_before_next) >= most_events {
            source.score = score_of_independent;
        }
        (source.score >= rounds).then_some(source.gap)
    }

    /// Gives `None` if there is no room, since every other source is active. They would never score if each displaced the last.
    fn count(&mut self, id: u64, pattern: Option<u64>, version: Option<u128>, now: Instant) -> Option<&mut Source> {
        if self.sources.iter().all(|source| source.id != id) {
            let is_alike = |source: &Source| source.pattern.is_some() == pattern.is_some();
            if self.sources.iter().filter(|source| is_alike(source)).count() == MOST_SOURCES {
                let is_idle = |it: &Source| it.score < 2. && now - it.scored > self.brake.interval;
                self.sources.swap_remove(self.sources.iter().position(|it| is_alike(it) && is_idle(it))?);
            }
            let (score, gap, last_version, events_before_next, triggered_current) = Default::default();
            self.sources.reserve_exact(1);
            self.sources.push(Source {
                id,
                pattern,
                score,
                scored: now,
                gap,
                last_version,
                events_before_next,
                triggered_current,
            });
        }
        let source = self.sources.iter_mut().find(|source| source.id == id)?;
        if version.is_none() || version > source.last_version {
            source.last_version = version;
            source.events_before_next = source.events_before_next.saturating_add(1);
        }
        Some(source)
    }

    /// How many other writers a loop would have, if it has any.
    fn partners(&self) -> u32 {
        let frequent = self.sources.iter().filter(|source| source.score >= self.brake.rounds as f32 / 2.);
        BTreeSet::from_iter(frequent.filter_map(|source| source.pattern)).len().max(1) as u32
    }

    fn has_looping_source(&self) -> bool {
        self.sources.iter().any(|source| source.pattern.is_some() && source.score >= self.brake.rounds as f32)
    }

    /// The time from the start of one round to the start of the next. The answers of up to two other writers
    /// count as much as own writes. With a longer wait, a partner would look like an independent writer.
    fn period(&self) -> Duration {
        let writes = self.last_round.map_or(1, |round| round.writes.min(MOST_WRITES_PAID_FOR));
        self.brake.interval.saturating_mul(if self.sources.is_empty() {
            writes
        } else {
            (1 + self.partners().min(2)) * writes
        })
    }

    fn delay(&self, now: Instant) -> Duration {
        self.last_round.map_or(Duration::ZERO, |round| self.period().saturating_sub(now - round.began))
    }

    fn is_quiet_since(&self, then: Instant, now: Instant) -> bool {
        now - then > self.period().saturating_mul(2).saturating_add(self.brake.interval.saturating_mul(QUIET_INTERVALS))
    }
}

impl Source {
    /// Under the brake, rounds are slow only because of it, so the score no longer decays.
    fn score(&mut self, Brake { rounds, interval }: Brake, is_braked: bool, now: Instant) {
        self.gap = now - self.scored;
        if self.score < rounds as f32 {
            let decay = if is_braked { 0. } else { DECAY * self.gap.div_duration_f32(interval) };
            self.score = (self.score + 1. - decay).max(0.);
        }
        self.scored = now;
        self.triggered_current = false;
    }
}

/// Equal for edits of the same fields. This only chooses a delay: no event is ever dropped because of it.
fn changed_fields(transition: &Transition) -> u64 {
    let states = [transition.before(), transition.after()];
    let [before, after] = states.map(|entry| entry.and_then(|it| Object::<()>::new(it.clone()).view::<Value>().ok()));
    hash_differences(&before.unwrap_or_default(), &after.unwrap_or_default())
}

/// A member that is added or removed counts without its name, which may be new each time.
fn hash_differences(before: &Value, after: &Value) -> u64 {
    let (Value::Object(before), Value::Object(after)) = (before, after) else { return 0 };
    let edited = before.iter().filter_map(|(name, old)| {
        after.get(name).filter(|new| *new != old).map(|new| (name, hash_differences(old, new)))
    });
    stable_hash((Vec::from_iter(edited), before.keys().eq(after.keys())))
}
