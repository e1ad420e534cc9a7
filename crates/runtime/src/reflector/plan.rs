//! What to ask the server next, and when. No I/O, and no clock.

use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::PAGE_SIZE;
use crate::Backoff;
use crate::source::{Encoding, SourceError};

/// Each delay is cut by up to half at random, so that clients which failed together do not return together.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(800), Duration::from_secs(30));
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
/// A watch that ends sooner has failed, whatever it says.
pub(super) const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// A watch that lasts this long shows that the trouble is over.
const HEALTHY_WATCH: Duration = Duration::from_secs(30);

/// In seconds. The server ends a watch after some time in this range.
const PINGED_WATCH: Range<u64> = 300..600;
/// Without pings, only its failure to end on time tells a frozen watch from a quiet one.
const UNPINGED_WATCH: Range<u64> = 60..90;
/// Out of touch for this long, a server may have been restored, and have passed our version since. Only a list can tell.
const LONG_OUTAGE: Duration = Duration::from_secs(30);
/// Before that list, a short watch collects the states that it would skip.
pub(super) const CATCH_UP_WATCH: Duration = Duration::from_secs(2);

pub(super) struct Plan {
    step: Step,
    /// The sink holds the state at this version. It never comes from an item of a list, as those are in no order.
    version: String,
    encoding: Encoding,
    failures: u32,
    /// When the watch was answered or, for a streaming list, when it turned into a watch.
    started: Instant,
    /// Whether the request has brought anything.
    has_advanced: bool,
    is_pinged: bool,
    out_of_touch_since: Option<Instant>,
    owes_list: bool,
    random: fastrand::Rng,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    StreamList,
    List { paged: bool },
    Check,
    Watch,
}

/// What to do now.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Task {
    StreamList {
        timeout: Duration,
    },
    List {
        limit: Option<u32>,
    },
    /// Make sure that this version is in the server's past.
    Check {
        version: String,
    },
    Watch {
        after: String,
        timeout: Duration,
    },
    /// A short watch that proves nothing, since a list must follow.
    CatchUp {
        after: String,
    },
}

/// What follows the end of a request.
#[derive(Debug, Default)]
pub(super) struct Verdict {
    pub(super) delay: Duration,
    /// Set when the sink should hear that it is out of date, with the verb that failed.
    pub(super) failure: Option<(&'static str, SourceError)>,
}

impl Plan {
    pub(super) fn new(encoding: Encoding, random: fastrand::Rng, now: Instant) -> Self {
        Self {
            step: Step::StreamList,
            version: String::new(),
            encoding,
            failures: 0,
            started: now,
            has_advanced: false,
            is_pinged: false,
            out_of_touch_since: None,
            owes_list: false,
            random,
        }
    }

    /// Lists never name a version, so they cannot go back in time, whichever server answers.
    pub(super) fn begin(&mut self, now: Instant) -> (Task, Encoding) {
        (self.started, self.has_advanced) = (now, false);
        let timeout = Duration::from_secs(self.random.u64(if self.is_pinged { PINGED_WATCH } else { UNPINGED_WATCH }));
        let task = match self.step {
            Step::StreamList => Task::StreamList { timeout },
            Step::List { paged } => Task::List { limit: paged.then_some(PAGE_SIZE) },
            Step::Check => Task::Check { version: self.version.clone() },
            Step::Watch if self.owes_list => Task::CatchUp { after: self.version.clone() },
            Step::Watch => Task::Watch { after: self.version.clone(), timeout },
        };
        (task, self.encoding)
    }

    /// A watch has been opened, or could not be. The wait for that does not count as time in which it worked.
    pub(super) fn answered(&mut self, is_pinged: bool, now: Instant) {
        (self.is_pinged, self.started) = (is_pinged, now);
    }

    /// The sink has a whole list.
    pub(super) fn listed(&mut self, version: &str, now: Instant) {
        (self.step, self.started, self.out_of_touch_since, self.owes_list) = (Step::Watch, now, None, false);
        self.advanced(version);
    }

    /// The server's history has passed the check.
    pub(super) fn checked(&mut self, now: Instant) {
        self.step = Step::Watch;
        self.owes_list |= self.out_of_touch_since.take().is_some_and(|since| now - since >= LONG_OUTAGE);
    }

    pub(super) fn is_watching(&self) -> bool {
        matches!(self.step, Step::Check | Step::Watch)
    }

    /// Makes the next task a list. Gives false if it was one anyway.
    pub(super) fn relist(&mut self) -> bool {
        let is_watching = self.is_watching();
        if is_watching {
            self.step = Step::StreamList;
        }
        is_watching
    }

    /// The sink has every change up to this version.
    pub(super) fn advanced(&mut self, version: &str) {
        version.clone_into(&mut self.version);
        self.has_advanced = true;
    }

    /// A request has failed or, with `None`, the server has ended a watch in good order.
    pub(super) fn ended(&mut self, error: Option<SourceError>, now: Instant) -> Verdict {
        let lasted = now - self.started;
        if self.step == Step::Watch && lasted >= HEALTHY_WATCH {
            self.failures = 0;
        }
        if let Some(error) = &error {
            let silence = if let SourceError::Timeout(silence) = error { *silence } else { Duration::ZERO };
            self.out_of_touch_since.get_or_insert(now.checked_sub(silence).unwrap_or(now));
        }
        if self.encoding == Encoding::Protobuf && error.as_ref().is_some_and(calls_for_json) {
            self.encoding = Encoding::Json;
            return Verdict::default();
        }
        // Load balancers cut long, quiet watches. One that is cut early, with nothing to show, may never get further.
        let has_worked = self.has_advanced || lasted >= HEALTHY_WATCH;
        let is_routine = lasted >= SHORTEST_WATCH && error.as_ref().is_none_or(|error| is_cut(error) && has_worked);
        let error = error.unwrap_or_else(|| SourceError::Connection("the server ended the watch at once".into()));
        match (self.step, error.code()) {
            (Step::StreamList, Some(429)) => self.back_off("watch", error),
            // Servers refuse streaming in many ways. If the trouble is something else, the list will meet it too.
            (Step::StreamList, _) => {
                let failure = matches!(error, SourceError::Timeout(_)).then_some(("watch", error));
                Verdict { failure, ..self.go_to(Step::List { paged: true }) }
            }
            // The pages took longer than the server keeps history, and would again.
            (Step::List { paged: true }, Some(410)) => self.go_to(Step::List { paged: false }),
            (Step::List { .. }, _) => {
                self.step = Step::StreamList;
                self.back_off("list", error)
            }
            (Step::Watch, _) if self.owes_list => self.go_to(Step::StreamList),
            (Step::Watch, _) if is_routine => self.go_to(Step::Check),
            (step @ (Step::Check | Step::Watch), _) => {
                self.step = if can_resume_after(&error) { Step::Check } else { Step::StreamList };
                self.back_off(if step == Step::Check { "list" } else { "watch" }, error)
            }
        }
    }

    fn go_to(&mut self, step: Step) -> Verdict {
        self.step = step;
        Verdict::default()
    }

    fn back_off(&mut self, verb: &'static str, error: SourceError) -> Verdict {
        self.failures = self.failures.saturating_add(1);
        let delay = BACKOFF.delay(self.failures).mul_f64(0.5 + self.random.f64() / 2.0);
        Verdict { delay: delay.max(retry_after(&error)), failure: Some((verb, error)) }
    }
}

fn calls_for_json(error: &SourceError) -> bool {
    // Some extension servers answer 406 although JSON was offered as well.
    matches!(error, SourceError::Unreadable(error) if error.needs_json()) || error.code() == Some(406)
}

fn is_cut(error: &SourceError) -> bool {
    matches!(error, SourceError::Connection(_))
}

/// Whether the same watch may work later. If in doubt, a relist is the safe answer.
fn can_resume_after(error: &SourceError) -> bool {
    match error {
        SourceError::Connection(_) | SourceError::Timeout(_) => true,
        SourceError::Status(status) => matches!(status.code, 401 | 403 | 429 | 502 | 503),
        SourceError::Unreadable(_) | SourceError::Protocol(_) => false,
    }
}

fn retry_after(error: &SourceError) -> Duration {
    let SourceError::Status(status) = error else { return Duration::ZERO };
    let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
    Duration::from_secs(seconds.into()).min(LONGEST_RETRY_AFTER)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn status(code: u16) -> Option<SourceError> {
        Some(SourceError::status(code, "no"))
    }

    fn watching(seed: u64, now: Instant) -> Plan {
        let mut plan = Plan::new(Encoding::Protobuf, fastrand::Rng::with_seed(seed), now);
        plan.listed("7", now);
        plan
    }

    #[test]
    fn a_refused_stream_falls_back_to_pages_and_expired_pages_to_one_list() {
        let now = Instant::now();
        let mut plan = Plan::new(Encoding::Json, fastrand::Rng::with_seed(0), now);
        for (code, limit) in [(500, Some(PAGE_SIZE)), (410, None)] {
            let verdict = plan.ended(status(code), now);
            assert!(verdict.delay.is_zero() && verdict.failure.is_none());
            assert_eq!(plan.begin(now).0, Task::List { limit });
        }
        assert!(plan.ended(status(410), now).failure.is_some());
    }

    #[test]
    fn a_watch_resumes_unless_its_history_is_in_doubt() {
        let now = Instant::now();
        for (error, resumes) in
            [(None, true), (status(429), true), (status(403), true), (status(410), false), (status(504), false)]
        {
            let mut plan = watching(0, now);
            plan.advanced("9");
            plan.ended(error, now + SHORTEST_WATCH);
            assert_eq!(plan.step, if resumes { Step::Check } else { Step::StreamList });
        }
    }

    #[test]
    fn a_long_outage_ends_with_a_short_watch_and_a_list() {
        let (half, frozen) = (LONG_OUTAGE / 2, Some(SourceError::Timeout(LONG_OUTAGE / 2)));
        for (error, outage, lists) in
            [(status(503), LONG_OUTAGE, true), (status(503), half, false), (frozen, half, true)]
        {
            let now = Instant::now();
            let mut plan = watching(0, now);
            plan.ended(error, now);
            plan.checked(now + outage);
            assert_eq!(plan.begin(now + outage).0 == Task::CatchUp { after: "7".into() }, lists);
            assert!(plan.ended(None, now + outage + CATCH_UP_WATCH).failure.is_none());
            assert_eq!(plan.step, if lists { Step::StreamList } else { Step::Check });
        }
    }

    #[test]
    fn delays_grow_with_jitter_until_a_watch_stays_up() {
        let now = Instant::now();
        let delays = |plan: &mut Plan| [(); 9].map(|()| plan.ended(status(503), now).delay);
        let mut plan = watching(1, now);
        let first = delays(&mut plan);
        assert_ne!(first, delays(&mut watching(2, now)));
        for (delay, failures) in first.into_iter().zip(1..) {
            assert!((BACKOFF.delay(failures) / 2..=BACKOFF.delay(failures)).contains(&delay));
        }
        plan.checked(now);
        assert!(plan.ended(status(503), now + HEALTHY_WATCH).delay <= BACKOFF.delay(1));
    }

    proptest! {
        #[test]
        fn no_run_of_instant_answers_makes_a_hot_loop(seed: u64, answers in prop::collection::vec(0..9usize, 0..200)) {
            let now = Instant::now();
            let mut plan = Plan::new(Encoding::Protobuf, fastrand::Rng::with_seed(seed), now);
            let mut without_delay = 0;
            for answer in answers {
                let (task, _) = plan.begin(now);
                let delay = match (answer, task) {
                    (0, Task::Check { .. }) => {
                        plan.checked(now);
                        Duration::ZERO
                    }
                    (0, Task::List { .. }) => {
                        plan.listed("7", now);
                        Duration::ZERO
                    }
                    (0 | 1, _) => plan.ended(None, now).delay,
                    _ => plan.ended(status([403, 404, 406, 410, 429, 500, 503][answer - 2]), now).delay,
                };
                without_delay = if delay.is_zero() { without_delay + 1 } else { 0 };
                prop_assert!(without_delay <= 4);
            }
        }
    }
}
