use wide::u8x16;

use crate::error::Cause;
use crate::{MAX_OBJECT_BYTES, Result};

const BLOCK: usize = 64;

/// Finds the end of a JSON value that arrives in pieces, looking at each byte once. It does not validate.
#[derive(Debug, Default)]
pub(crate) struct Extent {
    scanned: usize,
    depth: usize,
    in_string: bool,
    /// The next byte follows a backslash.
    is_escaped: bool,
    first_nested_end: Option<usize>,
}

/// Where a value ends, and where the first object or array directly within it does.
pub(crate) struct Ends {
    pub(crate) value: usize,
    pub(crate) first_nested: Option<usize>,
}

impl Extent {
    /// Measures the value that begins `input`, once all of it is there, and is then ready for the next.
    ///
    /// Until then, each call must be given the input of the call before, with any new bytes added.
    pub(crate) fn measure(&mut self, input: &[u8]) -> Result<Option<Ends>> {
        let end = match input.first() {
            Some(b'{' | b'[') => self.scan_container(input),
            _ => self.scan_scalar(input),
        };
        match end {
            Some(value) if value <= MAX_OBJECT_BYTES => {
                Ok(Some(Ends { value, first_nested: std::mem::take(self).first_nested_end }))
            }
            None if input.len() <= MAX_OBJECT_BYTES => Ok(None),
            _ => Err(Cause::TooLarge.into()),
        }
    }

    /// Takes 64 bytes at a time as bit masks, and looks one by one only at the brackets that are outside strings.
    fn scan_container(&mut self, input: &[u8]) -> Option<usize> {
        while let rest @ [_, ..] = &input[self.scanned..] {
            let length = rest.len().min(BLOCK);
            let masks = rest.first_chunk().map_or_else(|| Masks::of_partial(rest), Masks::of);
            let escaped = self.escaped(masks.backslashes, length);
            let strings = prefix_parity(masks.quotes & !escaped) ^ u64::from(self.in_string).wrapping_neg();
            self.in_string = strings >> (BLOCK - 1) == 1;

            let mut brackets = (masks.openers | masks.closers) & !strings;
            while brackets != 0 {
                let offset = brackets.trailing_zeros();
                brackets &= brackets - 1;
                let opens = (masks.openers >> offset & 1) as usize;
                self.depth = self.depth + 2 * opens - 1;
                let end = self.scanned + offset as usize + 1;
                match self.depth + opens {
                    0 => return Some(end),
                    1 => _ = self.first_nested_end.get_or_insert(end),
                    _ => {}
                }
            }
            self.scanned += length;
        }
        None
    }

    /// The bytes that a backslash escapes, among the next `length`.
    fn escaped(&mut self, backslashes: u64, length: usize) -> u64 {
        let mut escaped = u128::from(self.is_escaped);
        let mut escaping = backslashes & !(escaped as u64);
        while escaping != 0 {
            let offset = escaping.trailing_zeros();
            escaped |= 2 << offset;
            escaping &= !(0b11 << offset);
        }
        self.is_escaped = escaped >> length & 1 == 1;
        escaped as u64
    }

    fn scan_scalar(&mut self, input: &[u8]) -> Option<usize> {
        for &byte in &input[self.scanned..] {
            self.scanned += 1;
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'"' if self.in_string => return Some(self.scanned),
                b'"' => self.in_string = true,
                b'\\' => self.is_escaped = true,
                // A bare number or literal ends at the byte that follows it.
                b',' | b'}' | b']' | b' ' | b'\t' | b'\r' | b'\n' if !self.in_string => return Some(self.scanned - 1),
                _ => {}
            }
        }
        None
    }
}

/// A bit for each byte of a block, the first byte lowest.
#[derive(Default)]
struct Masks {
    quotes: u64,
    backslashes: u64,
    openers: u64,
    closers: u64,
}

impl Masks {
    #[inline(always)]
    fn of(block: &[u8; BLOCK]) -> Self {
        let mut masks = Self::default();
        for (lane, &bytes) in block.as_chunks::<16>().0.iter().enumerate() {
            let find = |bytes: u8x16, byte| u64::from(bytes.simd_eq(u8x16::splat(byte)).to_bitmask()) << (16 * lane);
            let bytes = u8x16::from_array(bytes);
            // This bit is all that tells a brace from a square bracket.
            let braces = bytes | u8x16::splat(0x20);
            masks.quotes |= find(bytes, b'"');
            masks.backslashes |= find(bytes, b'\\');
            masks.openers |= find(braces, b'{');
            masks.closers |= find(braces, b'}');
        }
        masks
    }

    fn of_partial(bytes: &[u8]) -> Self {
        let mut block = [0; BLOCK];
        block[..bytes.len()].copy_from_slice(bytes);
        Self::of(&block)
    }
}

/// Sets each bit that has an odd number of set bits at or below it: from an opening quote up to its closing one.
fn prefix_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let text = || r#"[\\"{}\[\]a, é]{0,90}"#;
        let scalars = prop_oneof![text().prop_map(Value::from), any::<i32>().prop_map(Value::from), Just(Value::Null)];
        scalars.prop_recursive(4, 30, 5, move |inner| {
            let object = prop::collection::vec((text(), inner.clone()), 0..5).prop_map(Value::from_iter);
            prop_oneof![object, prop::collection::vec(inner, 0..5).prop_map(Value::from)]
        })
    }

    proptest! {
        #[test]
        fn the_end_is_found_however_the_bytes_arrive(value in values(), step in 1..200usize) {
            let text = value.to_string();
            let (input, mut extent) = (format!("{text},\"}}{text}"), Extent::default());
            let mut arrived = (0..).step_by(step).map(|length: usize| &input.as_bytes()[..length.min(input.len())]).take(input.len() + 1);
            let ends = arrived.find_map(|bytes| extent.measure(bytes).unwrap());
            prop_assert_eq!(ends.map(|ends| ends.value), Some(text.len()));
        }
    }
}
