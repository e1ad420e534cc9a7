//! Whether a wake-up runs its key, given what the key has itself written. No locks, and no clock.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Backoff;
use crate::cluster::{Stamp, Waking};
use crate::queue::{Priority, When};

/// How many states are remembered, whether written or heard of during a pass. Beyond that, an echo counts as news.
const MOST_STAMPS: usize = 1024;
/// A key that has woken only itself this many times in a row is in a hot loop.
const HOT_STREAK: u32 = 16;
const HOT_PACE: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));

#[derive(Default)]
pub(super) struct Pacing {
    own: VecDeque<Stamp>,
    /// `Some` during a pass. An echo may beat its reply, so changes are judged when the pass has ended.
    held: Option<Vec<(Stamp, When)>>,
    is_failing: bool,
    priority: Priority,
    /// What has woken it since its last pass began.
    has_echo: bool,
    has_news: bool,
    streak: u32,
}

impl Pacing {
    /// When the key should run, if it should.
    pub(super) fn wake(&mut self, why: Waking, when: When) -> Option<When> {
        match (why, &mut self.held) {
            (Waking::CacheState, _) => Some(When::NOW.priority(self.priority)),
            (Waking::Change(stamp), Some(held)) if held.len() < MOST_STAMPS => {
                held.push((stamp, when));
                None
            }
            (Waking::Change(stamp), None) if self.own.contains(&stamp) => {
                self.has_echo |= !self.is_failing;
                let pace = HOT_PACE.delay((self.streak + 1).saturating_sub(HOT_STREAK));
                (!self.is_failing).then(|| when.not_before(pace).priority(self.priority))
            }
            _ => {
                self.has_news = true;
                Some(when)
            }
        }
    }

    /// Gives whether the key has just been found to be in a hot loop.
    pub(super) fn begin(&mut self, priority: Priority) -> bool {
        self.streak = if self.has_echo && !self.has_news { self.streak.saturating_add(1) } else { 0 };
        (self.held, self.priority, self.has_echo, self.has_news) = (Some(Vec::new()), priority, false, false);
        self.streak == HOT_STREAK
    }

    /// Gives the wishes of the changes that came during the pass.
    pub(super) fn end(&mut self, has_failed: bool, written: Vec<Stamp>) -> Vec<When> {
        if written.is_empty() && !has_failed {
            self.own = VecDeque::new();
        }
        self.own.extend(written);
        self.own.drain(..self.own.len().saturating_sub(MOST_STAMPS));
        self.is_failing = has_failed;
        let held = self.held.take().unwrap_or_default();
        held.into_iter().filter_map(|(stamp, when)| self.wake(Waking::Change(stamp), when)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(version: u32) -> Stamp {
        Stamp::state("uid", &version.to_string())
    }

    #[test]
    fn an_echo_leaves_a_back_off_alone_whether_it_is_early_or_late() {
        let mut pacing = Pacing::default();
        pacing.begin(Priority::Normal);
        assert_eq!(pacing.wake(Waking::Change(stamp(1)), When::NOW), None);
        assert_eq!(pacing.end(true, vec![stamp(1), stamp(2)]), []);
        pacing.begin(Priority::Normal);
        pacing.wake(Waking::Change(stamp(3)), When::NOW);
        assert_eq!(pacing.end(true, Vec::new()), [When::NOW]);
        assert_eq!(pacing.wake(Waking::Change(stamp(2)), When::NOW), None);
    }

    #[test]
    fn a_key_that_wakes_only_itself_is_named_once_and_slowed_until_there_is_news() {
        let mut pacing = Pacing::default();
        let mut pass = |version, news| {
            let is_hot = pacing.begin(Priority::Normal);
            pacing.end(false, vec![stamp(version)]);
            if news {
                pacing.wake(Waking::Outside, When::NOW);
            }
            (is_hot, pacing.wake(Waking::Change(stamp(version)), When::NOW).unwrap())
        };
        assert!((0..HOT_STREAK).all(|version| pass(version, false) == (false, When::NOW)));
        assert_eq!(pass(100, false), (true, When::after(HOT_PACE.delay(1))));
        assert_eq!(pass(101, true), (false, When::after(HOT_PACE.delay(2))));
        assert_eq!(pass(102, false), (false, When::NOW));
    }
}
