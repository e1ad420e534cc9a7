use std::ops::Range;

/// An idle watch keeps no more than this, however large an object once passed through it.
const KEPT_CAPACITY: usize = 256 << 10;

/// Bytes that have arrived but are not yet consumed.
#[derive(Debug, Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Buffer {
    pub(super) fn push(&mut self, chunk: &[u8]) {
        if self.consumed > 0 {
            self.bytes.drain(..std::mem::take(&mut self.consumed));
            self.bytes.shrink_to(KEPT_CAPACITY.max(2 * (self.bytes.len() + chunk.len())));
        }
        self.bytes.extend_from_slice(chunk);
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    /// Consumes bytes. They can be read through the returned range until the next push.
    pub(super) fn consume(&mut self, length: usize) -> Range<usize> {
        self.consumed += length;
        self.consumed - length..self.consumed
    }

    pub(super) fn get(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }

    /// Consumes JSON's white space, and gives the byte after it.
    pub(super) fn skip_white_space(&mut self) -> Option<u8> {
        self.consumed = self.bytes.len() - self.unread().trim_ascii_start().len();
        self.unread().first().copied()
    }
}
