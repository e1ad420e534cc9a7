//! An object as edits to a sibling.
//!
//! Siblings have the same fields in the same order, so the two can be walked side by side. LZ4 with the sibling as its
//! dictionary must first index the sibling, which takes several times as long, and its result is half as large again.
//!
//! A delta is a run of edits. Each is three varints and some bytes: how many bytes to copy from the base, how many new
//! bytes follow, and how far the base then shifts beyond those (zigzag, as it may go back).

use memchr::memmem;

/// Shorter matches cost more to record than they save.
const SHORTEST_MATCH: usize = 6;
/// A changed value of the same length, such as a SHA-256 in hex, is no longer than this.
const LONGEST_REPLACEMENT: usize = 72;
/// Long enough to be found in the right place, and not in a like field nearby.
const ANCHOR: usize = 16;
/// How far the base is searched, each way, after a value has changed its length.
const REACH: usize = 384;

/// Replaces the contents of `delta`. Gives false as soon as it would be longer than `limit`.
pub(super) fn encode(object: &[u8], base: &[u8], limit: usize, delta: &mut Vec<u8>) -> bool {
    delta.clear();
    let (mut rest, mut position) = (object, 0);
    loop {
        let copied = common_prefix(rest, &base[position..]);
        (rest, position) = (&rest[copied..], position + copied);
        let Some((novel, next)) = realign(rest, base, position, limit.saturating_sub(delta.len())) else { return false };
        let shift = next as isize - (position + novel) as isize;
        for number in [copied, novel, ((shift << 1) ^ (shift >> (isize::BITS - 1))) as usize] {
            write_varint(number, delta);
        }
        delta.extend_from_slice(&rest[..novel]);
        (rest, position) = (&rest[novel..], next);
        if rest.is_empty() || delta.len() > limit {
            return delta.len() <= limit;
        }
    }
}

/// Replaces the contents of `object`.
pub(super) fn decode(mut delta: &[u8], base: &[u8], object: &mut Vec<u8>) {
    object.clear();
    let mut position = 0;
    while !delta.is_empty() {
        let [copied, novel, shift] = [(); 3].map(|()| read_varint(&mut delta));
        object.extend_from_slice(&base[position..position + copied]);
        object.extend_from_slice(&delta[..novel]);
        delta = &delta[novel..];
        position = (position + copied + novel).wrapping_add((shift >> 1) ^ (shift & 1).wrapping_neg());
    }
}

/// How many bytes of `rest` are new, and where in the base it then goes on. The two differ at their first byte.
fn realign(rest: &[u8], base: &[u8], position: usize, limit: usize) -> Option<(usize, usize)> {
    let mut agreeing = 0;
    for (offset, (ours, theirs)) in rest.iter().zip(&base[position..]).take(LONGEST_REPLACEMENT).enumerate() {
        agreeing = if ours == theirs { agreeing + 1 } else { 0 };
        if agreeing == SHORTEST_MATCH {
            let novel = offset + 1 - SHORTEST_MATCH;
            return Some((novel, position + novel));
        }
    }
    for (start, anchor) in (0..=limit).step_by(ANCHOR).zip(rest.chunks_exact(ANCHOR)) {
        if let Some(found) = find_near(anchor, base, position, start) {
            let before = rest[..start].iter().rev().zip(base[..found].iter().rev());
            let earlier = before.take_while(|(ours, theirs)| ours == theirs).count();
            return Some((start - earlier, found - earlier));
        }
    }
    (rest.len() <= limit).then_some((rest.len(), position))
}

/// Looks ahead of `position` first, and behind it only to undo an earlier wrong guess.
fn find_near(anchor: &[u8], base: &[u8], position: usize, skipped: usize) -> Option<usize> {
    let finder = memmem::Finder::new(anchor);
    let find = |from: usize, to: usize| finder.find(&base[from..to.min(base.len())]).map(|found| from + found);
    // The further the search has come, the longer the part that the object may lack.
    find(position, position + REACH + 8 * skipped).or_else(|| find(position.saturating_sub(REACH), position + ANCHOR))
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

fn write_varint(mut number: usize, output: &mut Vec<u8>) {
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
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
