//! How many shards each replica should hold. No I/O.

use std::collections::BTreeSet;

/// What one replica should do.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Moves {
    pub(super) take: Vec<usize>,
    pub(super) give_up: Vec<usize>,
}

/// A shard moves only from a replica that has too many, or has gone.
pub(super) fn balance(shards: usize, me: &str, others: &BTreeSet<&str>, held: &[usize], free: &[usize]) -> Moves {
    let (replicas, rank) = (others.len() + 1, others.range(..me).count());
    let quota = shards / replicas + usize::from(rank < shards % replicas);
    // Replicas begin at different places, so that they seldom race for one.
    let from_own_place = free.iter().cycle().skip(free.len() * rank / replicas).take(free.len());
    Moves {
        take: from_own_place.take(quota.saturating_sub(held.len())).copied().collect(),
        give_up: held.iter().skip(quota).copied().collect(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_holding_becomes_even_in_two_rounds_with_the_fewest_moves(replicas in 1..7usize, mut owners in prop::collection::vec(prop::option::of(0..8usize), 1..40)) {
            let names: Vec<_> = (0..replicas).map(|replica| replica.to_string()).collect();
            owners.iter_mut().for_each(|owner| _ = owner.take_if(|owner| *owner >= replicas));
            let of = |owners: &[Option<usize>], owner| Vec::from_iter((0..owners.len()).filter(|&shard| owners[shard] == owner));
            let before = owners.clone();
            for replica in (0..replicas).chain(0..replicas) {
                let others = names.iter().filter(|name| **name != names[replica]).map(String::as_str).collect();
                let moves = balance(owners.len(), &names[replica], &others, &of(&owners, Some(replica)), &of(&owners, None));
                moves.take.iter().for_each(|&shard| owners[shard] = Some(replica));
                moves.give_up.iter().for_each(|&shard| owners[shard] = None);
            }
            prop_assert!(!owners.contains(&None));
            for replica in 0..replicas {
                let (had, has) = (of(&before, Some(replica)), of(&owners, Some(replica)));
                prop_assert!((owners.len() / replicas..=owners.len().div_ceil(replicas)).contains(&has.len()));
                prop_assert_eq!(has.iter().filter(|shard| had.contains(shard)).count(), had.len().min(has.len()));
            }
        }
    }
}
