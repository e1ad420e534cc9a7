//! Sets of completion indexes, written as `0,1,4-6`.

use std::fmt;

/// Sorted runs, each with both its ends, that neither overlap nor touch.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Indexes(Vec<(u32, u32)>);

impl Indexes {
    /// Leaves out what it cannot read, and any index from `limit` up.
    pub(super) fn parse(text: Option<&str>, limit: u32) -> Self {
        let run = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.parse().ok()?, last.parse::<u32>().ok()?.min(limit.checked_sub(1)?));
            (first <= last).then_some((first, last))
        };
        Self::of_runs(text.unwrap_or_default().split(',').filter_map(run).collect())
    }

    pub(super) fn with(self, more: impl IntoIterator<Item = u32>) -> Self {
        Self::of_runs(self.0.into_iter().chain(more.into_iter().map(|index| (index, index))).collect())
    }

    pub(super) fn contains(&self, index: u32) -> bool {
        self.0.get(self.0.partition_point(|&(_, last)| last < index)).is_some_and(|&(first, _)| first <= index)
    }

    pub(super) fn count(&self) -> i64 {
        self.0.iter().map(|(first, last)| i64::from(last - first) + 1).sum()
    }

    pub(super) fn count_among(&self, other: &Self) -> i64 {
        let overlap =
            |one: &(u32, u32), other: &(u32, u32)| i64::from(one.1.min(other.1)) - i64::from(one.0.max(other.0)) + 1;
        self.0.iter().flat_map(|one| other.0.iter().map(|other| overlap(one, other).max(0))).sum()
    }

    fn of_runs(mut runs: Vec<(u32, u32)>) -> Self {
        runs.sort_unstable();
        runs.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        Self(runs)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let run = |&(first, last): &(u32, u32)| match last - first {
            0 => first.to_string(),
            1 => format!("{first},{last}"),
            _ => format!("{first}-{last}"),
        };
        f.write_str(&self.0.iter().map(run).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_runs_of_three_are_joined_and_a_lower_limit_cuts_them() {
        let indexes = Indexes::parse(Some("0,4,x,9-3,6,8-2000000000"), 10).with([1, 5, 5]);
        assert_eq!((indexes.to_string(), indexes.count()), ("0,1,4-6,8,9".into(), 7));
        assert_eq!([3, 4, 7, 9, 10].map(|index| indexes.contains(index)), [false, true, false, true, false]);
        assert_eq!(indexes.count_among(&Indexes::parse(Some("1-5,9"), 10)), 4);
    }
}
