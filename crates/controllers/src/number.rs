//! Counts and times, in the forms that the API has them.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// The server leaves out most zeros, and a status must compare equal to its stored form.
pub(crate) fn nonzero(count: impl TryInto<i32>) -> Option<i32> {
    Some(capped(count)).filter(|&count| count != 0)
}

pub(crate) fn capped(count: impl TryInto<i32>) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

#[derive(Clone, Copy)]
pub(crate) enum Round {
    Up,
    Down,
}

/// A number, or a percentage of `total`.
pub(crate) fn share(amount: &IntOrString, total: i64, round: Round) -> anyhow::Result<i64> {
    let percent = match amount {
        IntOrString::Int(number) => return Ok((*number).into()),
        IntOrString::String(text) => text.strip_suffix('%').and_then(|digits| digits.parse::<u32>().ok()),
    };
    let hundredths =
        total.saturating_mul(percent.ok_or_else(|| anyhow::anyhow!("{amount:?} is not a percentage"))?.into());
    Ok(hundredths.saturating_add(if let Round::Up = round { 99 } else { 0 }) / 100)
}

pub(crate) fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().try_into().unwrap_or(0))
}

/// How much of a period that began at `start` is still to come. `None` once it is over.
pub(crate) fn time_left(period: Duration, start: Timestamp, now: Timestamp) -> Option<Duration> {
    let end = start.saturating_add(period).unwrap_or(Timestamp::MAX);
    end.duration_since(now).try_into().ok().filter(|left: &Duration| !left.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_as_asked_and_huge_periods_do_not_overflow() {
        let quarter = IntOrString::String("25%".into());
        assert_eq!([Round::Up, Round::Down].map(|round| share(&quarter, 10, round).unwrap()), [3, 2]);
        assert!(share(&IntOrString::String("25".into()), 10, Round::Up).is_err());
        let now = Timestamp::UNIX_EPOCH;
        assert_eq!([0, i64::MAX].map(|period| time_left(seconds(period), now, now).is_some()), [false, true]);
    }
}
