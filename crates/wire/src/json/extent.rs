use crate::error::Cause;
use crate::{MAX_OBJECT_BYTES, Result};

/// Finds the end of a JSON value that arrives in pieces, looking at each byte once. It does not validate.
#[derive(Debug, Default)]
pub(crate) struct Extent {
    /// May lie one past the input, after a backslash.
    scanned: usize,
    depth: usize,
    in_string: bool,
}

impl Extent {
    /// Gives the length of the value that begins `input`, once all of it is there, and is then ready for the next.
    ///
    /// Until then, each call must be given the input of the call before, with any new bytes added.
    pub(crate) fn measure(&mut self, input: &[u8]) -> Result<Option<usize>> {
        match self.scan(input) {
            Some(length) if length <= MAX_OBJECT_BYTES => {
                *self = Self::default();
                Ok(Some(length))
            }
            None if input.len() <= MAX_OBJECT_BYTES => Ok(None),
            _ => Err(Cause::TooLarge.into()),
        }
    }

    fn scan(&mut self, input: &[u8]) -> Option<usize> {
        loop {
            while self.in_string {
                let rest = input.get(self.scanned..)?;
                let Some(offset) = memchr::memchr2(b'"', b'\\', rest) else {
                    self.scanned = input.len();
                    return None;
                };
                self.in_string = rest[offset] == b'\\';
                self.scanned += offset + 1 + usize::from(self.in_string);
                if !self.in_string && self.depth == 0 {
                    return Some(self.scanned);
                }
            }
            match *input.get(self.scanned)? {
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                // A bare number or literal ends at the byte that follows it.
                b',' | b'}' | b']' | b' ' | b'\t' | b'\r' | b'\n' if self.depth == 0 => return Some(self.scanned),
                b'}' | b']' if self.depth == 1 => return Some(self.scanned + 1),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            self.scanned += 1;
        }
    }
}
