//! Folds occurrences into Events, and says when to write each. No I/O, and no clock.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::Event;
use crate::hash::HashMap;
use crate::hash::stable_hash;
use crate::lease_term::LeaseTerm;
use crate::{Backoff, TokenBucket};

const MOST_OBJECTS: usize = 4096;
const SHARE: TokenBucket = TokenBucket::new(Duration::from_secs(300), NonZeroU32::new(25).unwrap());
const MOST_NOTES: usize = 9;
const COMBINED: &str = "(combined from similar events): ";
/// After this much silence, a repeat is a new Event.
const SERIES_LIFE: Duration = Duration::from_secs(600);
/// Between the writes of one Event's count.
const PAUSE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

#[derive(Clone)]
pub(super) struct Occurrence {
    pub(super) controller: Arc<str>,
    pub(super) regarding: Value,
    pub(super) event: Event,
    pub(super) time: Timestamp,
    pub(super) term: Arc<LeaseTerm>,
}

/// One Event on the server.
#[derive(Clone)]
pub(super) struct Series {
    pub(super) first: Occurrence,
    /// Makes its name unique.
    pub(super) id: u64,
    pub(super) count: u32,
    pub(super) last_time: Timestamp,
    is_combined: bool,
    seen: Instant,
    written_count: u32,
    writes: u32,
    next_write: Instant,
}

/// The Events of one type, from one controller, about one object.
struct Subject {
    share: TokenBucket,
    series: Vec<Series>,
    seen: Instant,
}

#[derive(Default)]
pub(super) struct Correlator(HashMap<u64, Subject>);

impl Correlator {
    /// Gives the Event to create, if it is a new one. `Err` is for spam.
    pub(super) fn observe(&mut self, mut occurrence: Occurrence, now: Instant) -> Result<Option<Series>, ()> {
        let subject = self.subject(&occurrence, now);
        subject.drop_ended(now);
        let Subject { share, series, .. } = subject;
        let event = &occurrence.event;
        let is_similar = |series: &Series| {
            (&series.first.event.reason, &series.first.event.action) == (&event.reason, &event.action)
        };
        let is_combined = series.iter().filter(|series| is_similar(series)).count() >= MOST_NOTES;
        let repeated = series.iter().position(|series| series.first.event == *event);
        if let Some(place) =
            repeated.or_else(|| series.iter().position(|series| series.is_combined && is_similar(series)))
        {
            let series = &mut series[place];
            (series.count, series.last_time, series.seen) = (series.count.saturating_add(1), occurrence.time, now);
            series.first.term = occurrence.term;
            return Ok(None);
        }
        if !share.try_take(now) {
            return Err(());
        }
        if is_combined {
            occurrence.event.note.insert_str(0, COMBINED);
        }
        let (id, last_time) = (fastrand::u64(..), occurrence.time);
        let new = Series {
            first: occurrence,
            id,
            count: 1,
            last_time,
            is_combined,
            seen: now,
            written_count: 1,
            writes: 0,
            next_write: now,
        };
        Ok(Some(series.push_mut(new).clone()))
    }

    /// The Events whose counts should be written now or, with `None`, all that are behind.
    pub(super) fn take_due(&mut self, now: Option<Instant>) -> Vec<Series> {
        if let Some(now) = now {
            // An object that has gone is never observed again.
            self.0.values_mut().for_each(|subject| subject.drop_ended(now));
        }
        let all = self.0.values_mut().flat_map(|subject| &mut subject.series);
        let due =
            all.filter(|series| series.is_behind() && now.is_none_or(|now| now >= series.next_write)).map(|series| {
                (series.written_count, series.writes) = (series.count, series.writes + 1);
                series.next_write = now.unwrap_or(series.seen) + PAUSE.delay(series.writes);
                series.clone()
            });
        due.collect()
    }

    pub(super) fn has_series(&self) -> bool {
        self.0.values().any(|subject| !subject.series.is_empty())
    }

    fn subject(&mut self, Occurrence { controller, regarding, event, .. }: &Occurrence, now: Instant) -> &mut Subject {
        let key = stable_hash((controller, regarding, event.is_warning));
        if self.0.len() >= MOST_OBJECTS && !self.0.contains_key(&key) {
            let quietest = self.0.iter().min_by_key(|(_, subject)| subject.seen).map(|(key, _)| *key);
            quietest.map(|key| self.0.remove(&key));
        }
        let subject = self.0.entry(key).or_insert_with(|| Subject { share: SHARE, series: Vec::new(), seen: now });
        subject.seen = now;
        subject
    }
}

impl Subject {
    fn drop_ended(&mut self, now: Instant) {
        self.series.retain(|series| now < series.seen + SERIES_LIFE || series.is_behind());
        self.series.shrink_to_fit();
    }
}

impl Series {
    fn is_behind(&self) -> bool {
        self.count > self.written_count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn observe(correlator: &mut Correlator, event: Event, now: Instant) -> Result<Option<String>, ()> {
        let occurrence = Occurrence {
            controller: "test".into(),
            regarding: Value::Null,
            event,
            time: Timestamp::UNIX_EPOCH,
            term: LeaseTerm::unlimited(),
        };
        correlator.observe(occurrence, now).map(|new| new.map(|series| series.first.event.note))
    }

    #[test]
    fn an_hour_of_repeats_is_one_event_and_a_few_writes() {
        let (mut correlator, start, mut counts) = (Correlator::default(), Instant::now(), Vec::new());
        for second in 0..3600 {
            let now = start + Duration::from_secs(second);
            assert_eq!(observe(&mut correlator, Event::normal("Same", "same"), now).unwrap().is_some(), second == 0);
            counts.extend(correlator.take_due(Some(now)).iter().map(|series| series.count));
        }
        assert!(counts[..3] == [2, 3, 5] && counts.len() < 25, "{counts:?}");
        assert_eq!(correlator.take_due(None)[0].count, 3600);
    }

    #[test]
    fn the_events_of_a_silent_object_are_released() {
        let (mut correlator, now) = (Correlator::default(), Instant::now());
        observe(&mut correlator, Event::normal("Once", "once"), now).unwrap();
        let held = [SERIES_LIFE / 2, SERIES_LIFE].map(|later| {
            correlator.take_due(Some(now + later));
            correlator.0.values().map(|subject| subject.series.capacity()).sum::<usize>()
        });
        assert_eq!(held, [1, 0]);
    }

    #[test]
    fn notes_are_combined_and_reasons_run_out_for_each_type_apart() {
        let (mut correlator, now) = (Correlator::default(), Instant::now());
        let mut record = |event, later| observe(&mut correlator, event, now + Duration::from_secs(later));
        let notes: Vec<_> =
            (1..20).filter_map(|number| record(Event::normal("Same", number.to_string()), 0).unwrap()).collect();
        assert_eq!(notes[8..], ["9", "(combined from similar events): 10"]);

        assert_eq!((0..20).filter(|number| record(Event::normal(&format!("R{number}"), ""), 0).is_ok()).count(), 15);
        assert!(record(Event::warning("Other", ""), 0).is_ok());
        assert_eq!(
            [(); 2].map(|()| record(Event::normal(&fastrand::u64(..).to_string(), ""), 300).is_ok()),
            [true, false]
        );
    }
}
