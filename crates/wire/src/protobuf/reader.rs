use crate::Result;
use crate::error::{Cause, Error};

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;

/// A field's value, before the schema gives it meaning.
#[derive(Clone, Copy)]
pub(crate) enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Wire<'a> {
    #[inline]
    pub(crate) fn number(self) -> Result<u64> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Bytes(_) => Err(malformed("a number field holds bytes")),
        }
    }

    #[inline]
    pub(crate) fn bytes(self) -> Result<&'a [u8]> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Number(_) => Err(malformed("a string or message field holds a number")),
        }
    }

    pub(crate) fn text(self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed("a name is not UTF-8"))
    }

    #[inline]
    pub(crate) fn is_zero(self) -> bool {
        matches!(self, Self::Number(0) | Self::Bytes([]))
    }
}

/// The unread fields of one message.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Result<Option<(u32, Wire<'a>)>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let value = match tag & 7 {
            LENGTH_DELIMITED => {
                let length = self.varint()?;
                Wire::Bytes(self.take(usize::try_from(length).unwrap_or(usize::MAX))?)
            }
            VARINT => Wire::Number(self.varint()?),
            FIXED64 => Wire::Number(self.take(8)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))),
            _ => return Err(malformed("a wire type that Kubernetes does not use")),
        };
        Ok(Some((field_number(tag), value)))
    }

    /// Takes the next field only if it has this number.
    #[inline]
    pub(crate) fn next_if(&mut self, wanted: u32) -> Result<Option<Wire<'a>>> {
        let mut rest = *self;
        match rest.next()? {
            Some((number, value)) if number == wanted => {
                *self = rest;
                Ok(Some(value))
            }
            _ => Ok(None),
        }
    }

    /// Takes the run of fields with this number that comes next, and counts them.
    #[inline]
    pub(crate) fn take_run(&mut self, number: u32) -> Result<(Self, usize)> {
        let start = self.0;
        let mut count = 0;
        while self.next_if(number)?.is_some() {
            count += 1;
        }
        Ok((Self(&start[..start.len() - self.0.len()]), count))
    }

    /// Reads a small message whose fields are numbered 1 to `N`.
    #[inline]
    pub(crate) fn into_array<const N: usize>(mut self, message: &'static str) -> Result<[Option<Wire<'a>>; N]> {
        let mut values = [None; N];
        while let Some((number, value)) = self.next()? {
            match values.get_mut((number as usize).wrapping_sub(1)) {
                Some(slot) => *slot = Some(value),
                None => return Err(Cause::UnknownField { message, number }.into()),
            }
        }
        Ok(values)
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64> {
        match *self.0 {
            [byte @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Ok(byte.into())
            }
            [low, high @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Ok(u64::from(low & 0x7f) | u64::from(high) << 7)
            }
            _ => {
                let (value, size) = long_varint(self.0)?.ok_or_else(truncated)?;
                self.0 = &self.0[size..];
                Ok(value)
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(truncated)
    }
}

/// The tag and length that begin a length-delimited field, for readers that have only part of a message.
pub(crate) struct FieldHead {
    pub(crate) number: u32,
    /// Bytes in the head itself.
    pub(crate) size: usize,
    /// Bytes in the value that follows.
    pub(crate) length: u64,
}

impl FieldHead {
    /// Gives `None` until the whole head has arrived.
    pub(crate) fn peek(bytes: &[u8]) -> Result<Option<Self>> {
        let Some((tag, tag_size)) = long_varint(bytes)? else { return Ok(None) };
        if tag & 7 != LENGTH_DELIMITED {
            return Err(malformed("a list holds a number where a message belongs"));
        }
        let length = long_varint(&bytes[tag_size..])?;
        Ok(length.map(|(length, size)| Self { number: field_number(tag), size: tag_size + size, length }))
    }
}

#[inline]
fn field_number(tag: u64) -> u32 {
    u32::try_from(tag >> 3).unwrap_or(u32::MAX)
}

/// Gives the value and its size, or `None` if the input ends first.
fn long_varint(bytes: &[u8]) -> Result<Option<(u64, usize)>> {
    const MAX_SIZE: usize = 10;
    let mut value = 0;
    for (position, &byte) in bytes.iter().take(MAX_SIZE).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * position);
        if byte < 0x80 {
            return Ok(Some((value, position + 1)));
        }
    }
    if bytes.len() < MAX_SIZE { Ok(None) } else { Err(malformed("a number is longer than 64 bits")) }
}

fn truncated() -> Error {
    Cause::Truncated("protobuf: a field runs past the end of its message").into()
}

pub(super) fn malformed(what: &'static str) -> Error {
    Cause::MalformedProtobuf(what).into()
}
