//! How many pods each of a Deployment's ReplicaSets should have next. No I/O. Sets are always oldest first.

use std::cmp::Reverse;

use k8s_openapi::api::apps::v1::DeploymentSpec;

use crate::number::{Round, share};

pub(super) struct Goal {
    pub(super) replicas: i64,
    /// With the surge.
    pub(super) most: i64,
    pub(super) least_available: i64,
    pub(super) recreates: bool,
    pub(super) is_paused: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Set {
    pub(super) is_new: bool,
    pub(super) replicas: i64,
    /// By its status.
    pub(super) actual: i64,
    pub(super) available: i64,
    /// The goal's `replicas` and `most` when it was last scaled.
    pub(super) scaled_for: (Option<i64>, Option<i64>),
}

impl Goal {
    pub(super) fn of(spec: &DeploymentSpec) -> anyhow::Result<Self> {
        let (replicas, strategy) = (spec.replicas.unwrap_or(1).into(), spec.strategy.clone().unwrap_or_default());
        let (recreates, limits) =
            (strategy.type_.as_deref() == Some("Recreate"), strategy.rolling_update.unwrap_or_default());
        let surge = limits.max_surge.map_or(Ok(0), |surge| share(&surge, replicas, Round::Up))?;
        let unavailable = limits.max_unavailable.map_or(Ok(0), |most| share(&most, replicas, Round::Down))?;
        // Rounding may leave no room to move at all.
        let unavailable = unavailable.max((surge == 0 && !recreates).into()).min(replicas);
        let is_paused = spec.paused == Some(true);
        Ok(Self { replicas, most: replicas + surge, least_available: replicas - unavailable, recreates, is_paused })
    }
}

impl Set {
    /// A status may still count pods that are on their way out.
    fn lasting(&self) -> i64 {
        self.available.min(self.replicas)
    }
}

/// Whether `replicas` has changed since the sets were sized.
pub(super) fn was_rescaled(goal: &Goal, sets: &[Set]) -> bool {
    let active = || sets.iter().filter(|set| set.replicas > 0);
    let can_share = !goal.recreates || active().count() == 1;
    can_share && active().any(|set| set.scaled_for.0.is_some_and(|replicas| replicas != goal.replicas))
}

/// One step of a rolling update: the new set grows into the surge, and old ones give up what can be spared.
pub(super) fn roll(goal: &Goal, sets: &[Set]) -> Vec<i64> {
    let room = (goal.most - sets.iter().map(|set| set.replicas.max(set.actual)).sum::<i64>()).max(0);
    let grown = |set: &Set| if set.is_new { goal.replicas.min(set.replicas + room) } else { set.replicas };
    let mut sizes: Vec<_> = sets.iter().map(grown).collect();

    // A new pod that is not available yet may never be, so it does not pay for an old one.
    let counted = |set: &Set| if set.is_new { set.lasting() } else { set.replicas };
    let mut spare = sets.iter().map(counted).sum::<i64>() - goal.least_available;
    let mut shrink = |spare: &mut i64, floor: fn(&Set) -> i64| {
        for (set, size) in sets.iter().zip(&mut sizes).filter(|(set, _)| !set.is_new) {
            let cut = (*size - floor(set)).min(*spare).max(0);
            (*size, *spare) = (*size - cut, *spare - cut);
        }
    };
    shrink(&mut spare, Set::lasting);
    shrink(&mut (sets.iter().map(Set::lasting).sum::<i64>() - goal.least_available), |_| 0);
    sizes
}

pub(super) fn recreate(goal: &Goal, sets: &[Set], have_old_pods_ended: bool) -> Vec<i64> {
    let new_size = |set: &Set| if have_old_pods_ended { goal.replicas } else { set.replicas };
    sets.iter().map(|set| if set.is_new { new_size(set) } else { 0 }).collect()
}

/// Follows a change of `replicas` without advancing the rollout, by keeping the sets' proportions.
pub(super) fn rescale(goal: &Goal, sets: &[Set]) -> Vec<i64> {
    let mut active: Vec<_> = (0..sets.len()).filter(|&place| sets[place].replicas > 0).collect();
    let new = sets.iter().position(|set| set.is_new);
    let is_full = |&place: &usize| {
        let Set { replicas, available, scaled_for: (sized_for, _), .. } = sets[place];
        [replicas, available] == [goal.replicas; 2] && sized_for == Some(goal.replicas)
    };
    let sole = match active[..] {
        [] => new.or(sets.len().checked_sub(1)),
        [only] => Some(only),
        _ => new.filter(is_full),
    };
    if let Some(sole) = sole {
        return (0..sets.len()).map(|place| if place == sole { goal.replicas } else { 0 }).collect();
    }
    let mut sizes: Vec<_> = sets.iter().map(|set| set.replicas).collect();
    if goal.recreates || active.is_empty() {
        return sizes;
    }

    let total: i64 = sizes.iter().sum();
    let allowed = if goal.replicas > 0 { goal.most } else { 0 };
    let (change, mut left) = (allowed - total, allowed - total);
    // The largest first. Among equals, the newer grows and the older shrinks.
    active.sort_by_key(|&place| (Reverse(sizes[place]), -change.signum() * place as i64));
    for &place in &active {
        let before = sets[place].scaled_for.1.filter(|&most| most > 0).unwrap_or(total);
        let fair = (sizes[place] as f64 * allowed as f64 / before as f64).round() as i64 - sizes[place];
        let step = match left {
            0 => 0,
            _ if change > 0 => fair.min(left),
            _ => fair.max(left),
        };
        (sizes[place], left) = (sizes[place] + step, left - step);
    }
    sizes[active[0]] = (sizes[active[0]] + left).max(0);
    sizes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn goal(replicas: i64, surge: i64, unavailable: i64) -> Goal {
        Goal {
            replicas,
            most: replicas + surge,
            least_available: (replicas - unavailable).max(0),
            recreates: false,
            is_paused: false,
        }
    }

    fn set(is_new: bool, replicas: i64, available: i64) -> Set {
        Set { is_new, replicas, actual: replicas, available, scaled_for: (Some(10), Some(13)) }
    }

    #[test]
    fn scaling_during_a_rollout_keeps_the_proportions() {
        let sets = [set(false, 8, 8), set(true, 5, 0)];
        assert_eq!([15, 5, 0].map(|replicas| rescale(&goal(replicas, 3, 2), &sets)), [[11, 7], [5, 3], [0, 0]]);
    }

    proptest! {
        /// Each set's status catches up with its spec only now and then.
        #[test]
        fn a_rollout_keeps_within_both_bounds_and_ends(
            (replicas, surge, unavailable) in (1..30i64, 0..5i64, 0..5i64).prop_filter("no room", |it| it.1 + it.2 > 0),
            reports in prop::collection::vec(0..2usize, 0..60),
        ) {
            let (goal, mut sets) = (goal(replicas, surge, unavailable), [set(false, replicas, replicas), set(true, 0, 0)]);
            for reporter in reports.into_iter().chain([0, 1].repeat(100)) {
                roll(&goal, &sets).into_iter().zip(&mut sets).for_each(|(size, set)| set.replicas = size);
                prop_assert!(sets.iter().map(|set| set.replicas.max(set.actual)).sum::<i64>() <= goal.most);
                prop_assert!(sets.iter().map(Set::lasting).sum::<i64>() >= goal.least_available);
                let set = &mut sets[reporter];
                (set.available, set.actual) = (set.actual.min(set.replicas), set.replicas);
            }
            prop_assert_eq!(sets.map(|set| set.available), [0, replicas]);
        }
    }
}
