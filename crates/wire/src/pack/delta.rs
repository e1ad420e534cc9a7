//! An object as edits to a sibling.
//!
//! Siblings have the same fields in the same order, so the two can be walked side by side. On pods, LZ4 with the sibling
//! as its dictionary takes three times as long, since it must first index the sibling, and its result is larger.
//!
//! A delta is a run of edits, each of varints and bytes: how many bytes to copy from the base; twice the number of new
//! bytes, plus one if a shift follows; how far the base shifts (zigzag, as it may go back); and the new bytes.

use memchr::memmem;

use crate::protobuf::write_varint;

/// Shorter matches cost more to record than they save.
const SHORTEST_MATCH: usize = 6;
/// A changed value of the same length, such as a SHA-256 in hex, is no longer than this.
const LONGEST_REPLACEMENT: usize = 72;
/// Long enough to be found in the right place, and not in a like field nearby.
const ANCHOR: usize = 16;
/// How far the base is searched, each way, after a value has changed its length.
const REACH: usize = 384;

/// Replaces the contents of `delta`. Gives false as soon as it would be longer than `limit`, or costly to find.
pub(super) fn encode(object: &[u8], base: &[u8], limit: usize, delta: &mut Vec<u8>) -> bool {
    delta.clear();
    let (mut rest, mut position) = (object, 0);
    // In bytes of the base. Without it, two large objects with nothing in common would take quadratic time.
    let mut effort = (1 << 20) + 8 * object.len();
    loop {
        let copied = common_prefix(rest, &base[position..]);
        (rest, position) = (&rest[copied..], position + copied);
        let Some((novel, next)) = realign(rest, base, position, limit.saturating_sub(delta.len()), &mut effort) else {
            return false;
        };
        let shift = next as isize - (position + novel) as isize;
        write_varint(copied, delta);
        write_varint(novel << 1 | usize::from(shift != 0), delta);
        if shift != 0 {
            write_varint(((shift << 1) ^ (shift >> (isize::BITS - 1))) as usize, delta);
        }
        delta.extend_from_slice(&rest[..novel]);
        (rest, position) = (&rest[novel..], next);
        if rest.is_empty() || delta.len() > limit {
            return delta.len() <= limit;
        }
    }
}

/// Gives the object, built in `object`. An empty delta stands for the base itself.
pub(super) fn decode<'a>(mut delta: &[u8], base: &'a [u8], object: &'a mut Vec<u8>) -> &'a [u8] {
    if delta.is_empty() {
        return base;
    }
    object.clear();
    let mut position = 0;
    while !delta.is_empty() {
        let (copied, head) = (read_varint(&mut delta), read_varint(&mut delta));
        let (novel, shift) = (head >> 1, if head & 1 == 1 { read_varint(&mut delta) } else { 0 });
        object.extend_from_slice(&base[position..position + copied]);
        object.extend_from_slice(&delta[..novel]);
        delta = &delta[novel..];
        position = (position + copied + novel).wrapping_add((shift >> 1) ^ (shift & 1).wrapping_neg());
    }
    object
}

/// How many bytes of `rest` are new, and where in the base it then goes on. The two differ at their first byte.
fn realign(rest: &[u8], base: &[u8], position: usize, limit: usize, effort: &mut usize) -> Option<(usize, usize)> {
    let mut agreeing = 0;
    for (offset, (ours, theirs)) in rest.iter().zip(&base[position..]).take(LONGEST_REPLACEMENT).enumerate() {
        agreeing = if ours == theirs { agreeing + 1 } else { 0 };
        if agreeing == SHORTEST_MATCH {
            let novel = offset + 1 - SHORTEST_MATCH;
            return Some((novel, position + novel));
        }
    }
    for (start, anchor) in (0..=limit).step_by(ANCHOR).zip(rest.chunks_exact(ANCHOR)) {
        // The further the search has come, the longer the part that the object may lack.
        let ahead = (REACH + 8 * start).min(base.len() - position);
        *effort = effort.checked_sub(ahead + REACH)?;
        if let Some(found) = find_near(anchor, base, position, ahead) {
            let before = rest[..start].iter().rev().zip(base[..found].iter().rev());
            let earlier = before.take_while(|(ours, theirs)| ours == theirs).count();
            return Some((start - earlier, found - earlier));
        }
    }
    (rest.len() <= limit).then_some((rest.len(), position))
}

/// Looks ahead of `position` first, and behind it only to undo an earlier wrong guess.
fn find_near(anchor: &[u8], base: &[u8], position: usize, ahead: usize) -> Option<usize> {
    let finder = memmem::Finder::new(anchor);
    let find = |from: usize, to: usize| finder.find(&base[from..to.min(base.len())]).map(|found| from + found);
    find(position, position + ahead).or_else(|| find(position.saturating_sub(REACH), position + ANCHOR))
}

fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    let blocks = one.as_chunks::<16>().0.iter().zip(other.as_chunks::<16>().0);
    let mut length = 0;
    for (ours, theirs) in blocks {
        let difference = u128::from_le_bytes(*ours) ^ u128::from_le_bytes(*theirs);
        if difference != 0 {
            return length + difference.trailing_zeros() as usize / 8;
        }
        length += 16;
    }
    length + one[length..].iter().zip(&other[length..]).take_while(|(ours, theirs)| ours == theirs).count()
}

fn read_varint(input: &mut &[u8]) -> usize {
    let (mut number, mut shift) = (0, 0);
    while let Some(&byte) = input.split_off_first() {
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
        shift += 7;
    }
    number
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_search_between_large_strangers_is_given_up() {
        let (object, base) = (vec![1; 1 << 20], vec![2; 1 << 20]);
        assert!(!encode(&object, &base, 2 << 20, &mut Vec::new()));
    }

    proptest! {
        /// Few distinct bytes make for matches in the wrong places.
        #[test]
        fn any_edits_come_back_and_a_few_cost_little(
            variety in prop_oneof![Just(2u8), Just(255)],
            base in vec(any::<u8>(), 0..3000),
            edits in vec((any::<prop::sample::Index>(), 0..100usize, vec(any::<u8>(), 0..100)), 0..6),
        ) {
            let base: Vec<_> = base.into_iter().map(|byte| byte % variety).collect();
            let (mut object, mut delta) = (base.clone(), Vec::new());
            for (start, removed, added) in &edits {
                let start = start.index(object.len() + 1);
                object.splice(start..object.len().min(start + removed), added.iter().map(|byte| byte % variety));
            }
            let is_encoded = encode(&object, &base, 10_000, &mut delta);
            prop_assume!(is_encoded || variety != 2);
            prop_assert!(is_encoded);
            prop_assert_eq!(decode(&delta, &base, &mut Vec::new()).to_vec(), object);
            prop_assert!(variety == 2 || delta.len() <= 4 + 150 * edits.len(), "{}", delta.len());
        }
    }
}
