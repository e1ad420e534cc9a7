//! Whether a wake-up runs its key, given what the key has itself written. No locks, and no clock.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::Backoff;
use crate::cluster::{Reason, Stamp, Waking};
use crate::context::Written;
use crate::queue::{Priority, When};

/// How many states are remembered, whether written or heard of during a pass. Beyond that, an echo counts as news.
const MOST_STAMPS: usize = 1024;
const MOST_REASONS: usize = 8;
/// A key is in a hot loop once it has woken only itself, or has had to make the same change, this many times in a row.
const HOT_STREAK: u32 = 16;
const ECHO_PACE: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
/// Shorter, since it also delays real news.
const FIGHT_PACE: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
/// How long the other side of a fight may take to answer, beyond the pace of both.
const FIGHT_SLACK: Duration = Duration::from_secs(1);
const FIGHT: &str = "someone changes it back";
const ECHO: &str = "that wakes it again";

#[derive(Default)]
pub(super) struct Pacing {
    own: VecDeque<Stamp>,
    /// `Some` during a pass. An echo may beat its reply, so changes are judged when the pass has ended.
    held: Option<Vec<(Waking, When)>>,
    ending: Ending,
    priority: Priority,
    /// What has woken it since its last pass began.
    has_echo: bool,
    has_news: bool,
    /// The first few of those, each with whether it was an echo.
    reasons: Vec<(Reason, bool)>,
    echoes: u32,
    /// The signatures of the last changes that it made, and when.
    last_changes: Option<(Vec<u64>, Instant)>,
    repeats: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Ending {
    #[default]
    Succeeded,
    Failed,
    /// It waits for a cache.
    Parked,
}

/// What follows from a pass.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Verdict {
    /// Those of the changes that came during it.
    pub(super) wishes: Vec<When>,
    /// What happens to the object that it changes, if the key has just been found to be in a hot loop.
    pub(super) hot_loop: Option<&'static str>,
}

impl Pacing {
    /// When the key should run, if it should.
    pub(super) fn wake(&mut self, why: Waking, when: When) -> Option<When> {
        match (why, &mut self.held) {
            (Waking::Change(_, reason), Some(held)) if held.len() >= MOST_STAMPS => Some(self.news(reason, when)),
            (why @ (Waking::Change(..) | Waking::CacheState), Some(held)) => {
                held.push((why, when));
                None
            }
            (Waking::CacheState, None) => (self.ending == Ending::Parked).then(|| {
                self.explain(Reason::Other("a cache that it waited for has news"), false);
                When::NOW.priority(self.priority)
            }),
            (Waking::Change(stamps, reason), None) if stamps.iter().any(|stamp| self.own.contains(stamp)) => {
                (self.ending != Ending::Failed).then(|| {
                    self.has_echo = true;
                    self.explain(reason, true);
                    let pace = pace(ECHO_PACE, self.echoes).max(pace(FIGHT_PACE, self.repeats));
                    when.not_before(pace).priority(self.priority)
                })
            }
            (Waking::Change(_, reason) | Waking::Outside(reason), _) => Some(self.news(reason, when)),
        }
    }

    /// Gives what woke the key, for people. There is always something.
    pub(super) fn begin(&mut self, priority: Priority) -> Vec<String> {
        self.echoes = if self.has_echo && !self.has_news { self.echoes.saturating_add(1) } else { 0 };
        (self.held, self.priority, self.has_echo, self.has_news) = (Some(Vec::new()), priority, false, false);
        let describe = |(reason, is_echo)| format!("{reason}{}", if is_echo { ", by its own write" } else { "" });
        match std::mem::take(&mut self.reasons) {
            reasons if !reasons.is_empty() => reasons.into_iter().map(describe).collect(),
            _ if self.ending == Ending::Failed => vec!["a retry".into()],
            _ => vec!["the delay that it asked for".into()],
        }
    }

    /// For a key that is being forgotten: whatever has woken it again already.
    pub(super) fn take_reasons(&mut self) -> impl Iterator<Item = Reason> + use<> {
        std::mem::take(&mut self.reasons).into_iter().map(|(reason, _)| reason)
    }

    /// What happens to the object that it changes, while it is in a hot loop.
    pub(super) fn hot_loop(&self) -> Option<&'static str> {
        [(self.repeats, FIGHT), (self.echoes, ECHO)]
            .into_iter()
            .find(|(streak, _)| *streak >= HOT_STREAK)
            .map(|(_, then)| then)
    }

    pub(super) fn end(&mut self, ending: Ending, Written { stamps, changes, .. }: &Written, now: Instant) -> Verdict {
        if stamps.is_empty() && ending == Ending::Succeeded {
            self.own = VecDeque::new();
        }
        self.own.extend(stamps);
        self.own.drain(..self.own.len().saturating_sub(MOST_STAMPS));
        self.ending = ending;

        let repeats_before = self.repeats;
        self.count_repeats(changes, now);
        let is_fighting = self.repeats == HOT_STREAK && repeats_before < HOT_STREAK;
        let hot_loop = if is_fighting { Some(FIGHT) } else { (self.echoes == HOT_STREAK).then_some(ECHO) };
        let held = self.held.take().unwrap_or_default();
        Verdict { wishes: held.into_iter().filter_map(|(why, when)| self.wake(why, when)).collect(), hot_loop }
    }

    fn count_repeats(&mut self, changes: &[u64], now: Instant) {
        let window = 3 * pace(FIGHT_PACE, self.repeats) + FIGHT_SLACK;
        if self.last_changes.take_if(|(_, then)| now > *then + window).is_some() {
            self.repeats = 0;
        }
        if !changes.is_empty() {
            let last = self.last_changes.replace((changes.iter().copied().take(64).collect(), now));
            let is_repeat = last.is_some_and(|(last, _)| last.iter().any(|change| changes.contains(change)));
            self.repeats = if is_repeat { self.repeats.saturating_add(1) } else { 0 };
        }
    }

    fn explain(&mut self, reason: Reason, is_echo: bool) {
        let reason = (reason, is_echo);
        if self.reasons.len() < MOST_REASONS && !self.reasons.contains(&reason) {
            self.reasons.reserve_exact(1);
            self.reasons.push(reason);
        }
    }

    fn news(&mut self, reason: Reason, when: When) -> When {
        self.explain(reason, false);
        self.has_news = true;
        when.not_before(pace(FIGHT_PACE, self.repeats))
    }
}

fn pace(backoff: Backoff, streak: u32) -> Duration {
    backoff.delay(streak.saturating_sub(HOT_STREAK - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(version: u32) -> Stamp {
        Stamp::state("uid", &version.to_string())
    }

    fn change(version: u32) -> Waking {
        Waking::Change([stamp(version); 2], Reason::Other("a change"))
    }

    fn wrote(versions: &[u32], changes: &[u64]) -> Written {
        Written { stamps: versions.iter().copied().map(stamp).collect(), changes: changes.into(), ..Written::default() }
    }

    #[test]
    fn neither_an_echo_nor_the_state_of_a_cache_cuts_a_back_off_short() {
        let (mut pacing, now) = (Pacing::default(), Instant::now());
        pacing.begin(Priority::Normal);
        assert_eq!([change(1), Waking::CacheState].map(|why| pacing.wake(why, When::NOW)), [None; 2]);
        assert_eq!(pacing.end(Ending::Failed, &wrote(&[1, 2], &[]), now).wishes, []);
        pacing.begin(Priority::Normal);
        pacing.wake(change(3), When::NOW);
        assert_eq!(pacing.end(Ending::Failed, &wrote(&[], &[]), now).wishes, [When::NOW]);
        assert_eq!([change(2), Waking::CacheState].map(|why| pacing.wake(why, When::NOW)), [None; 2]);
    }

    #[test]
    fn a_key_that_wakes_only_itself_is_named_once_and_slowed_until_there_is_news() {
        let mut pacing = Pacing::default();
        let mut pass = |version, news| {
            pacing.begin(Priority::Normal);
            let verdict = pacing.end(Ending::Succeeded, &wrote(&[version], &[version.into()]), Instant::now());
            if news {
                pacing.wake(Waking::outside("news"), When::NOW);
            }
            (verdict.hot_loop.is_some(), pacing.wake(change(version), When::NOW).unwrap())
        };
        assert!((0..HOT_STREAK).all(|version| pass(version, false) == (false, When::NOW)));
        assert_eq!(pass(100, false), (true, When::after(ECHO_PACE.delay(1))));
        assert_eq!(pass(101, true), (false, When::after(ECHO_PACE.delay(2))));
        assert_eq!(pass(102, false), (false, When::NOW));
    }

    #[test]
    fn a_key_whose_change_is_undone_again_and_again_is_named_once_and_slowed_until_that_ends() {
        let (mut pacing, mut now) = (Pacing::default(), Instant::now());
        let mut pass = |after: u64, changes: &[u64]| {
            now += Duration::from_millis(after);
            pacing.begin(Priority::Normal);
            let verdict = pacing.end(Ending::Succeeded, &wrote(&[], changes), now);
            (verdict.hot_loop.is_some(), pacing.wake(change(0), When::NOW).unwrap())
        };
        assert!((0..HOT_STREAK).all(|_| pass(10, &[7]) == (false, When::NOW)));
        assert_eq!(pass(10, &[7]), (true, When::after(FIGHT_PACE.delay(1))));
        assert_eq!(pass(10, &[]), (false, When::after(FIGHT_PACE.delay(1))));
        assert_eq!(pass(5000, &[7]), (false, When::NOW));
    }
}
