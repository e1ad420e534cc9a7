use std::ops::Range;

use super::ListEnd;
use super::buffer::Buffer;
use crate::error::Cause;
use crate::protobuf::{DeclaredType, FieldHead, Fields, MAGIC};
use crate::{Kind, MAX_OBJECT_BYTES, Result};

#[derive(Debug)]
pub(super) struct ProtobufList {
    kind: Kind,
    expecting: Expecting,
    end: ListEnd,
}

#[derive(Debug, Clone, Copy)]
enum Expecting {
    Magic,
    Type,
    Message,
    Members { remaining: u64 },
    Nothing,
}

impl ProtobufList {
    pub(super) fn new(kind: Kind) -> Self {
        Self { kind, expecting: Expecting::Magic, end: ListEnd::default() }
    }

    pub(super) fn next_item(&mut self, buffer: &mut Buffer) -> Result<Option<Range<usize>>> {
        loop {
            self.expecting = match self.expecting {
                Expecting::Magic => match buffer.unread().get(..MAGIC.len()) {
                    None => return Ok(None),
                    Some(MAGIC) => {
                        buffer.consume(MAGIC.len());
                        Expecting::Type
                    }
                    Some(_) => return Err(Cause::NoMagic.into()),
                },
                Expecting::Type => {
                    let Some((_, declared)) = take_field(buffer)? else { return Ok(None) };
                    DeclaredType::read(buffer.get(declared))?.expect(&self.kind, "List")?;
                    Expecting::Message
                }
                Expecting::Message => match FieldHead::peek(buffer.unread())? {
                    None => return Ok(None),
                    Some(FieldHead { number: 2, size, length }) => {
                        buffer.consume(size);
                        Expecting::Members { remaining: length }
                    }
                    Some(_) => return Err(Cause::MalformedProtobuf("the envelope holds no list").into()),
                },
                Expecting::Members { remaining: 0 } => Expecting::Nothing,
                Expecting::Members { remaining } => {
                    let Some((head, value)) = take_field(buffer)? else { return Ok(None) };
                    let remaining = remaining
                        .checked_sub(head.size as u64 + head.length)
                        .ok_or(Cause::MalformedProtobuf("an item runs past the end of its list"))?;
                    self.expecting = Expecting::Members { remaining };
                    match head.number {
                        1 => self.end = read_list_meta(buffer.get(value))?,
                        2 => return Ok(Some(value)),
                        number => return Err(Cause::UnknownField { message: "a list", number }.into()),
                    }
                    continue;
                }
                // The envelope ends with two empty fields.
                Expecting::Nothing => {
                    buffer.consume(buffer.unread().len());
                    return Ok(None);
                }
            };
        }
    }

    pub(super) fn finish(self) -> Result<ListEnd> {
        match self.expecting {
            Expecting::Nothing => Ok(self.end),
            _ => Err(Cause::Truncated("protobuf: the list ends early").into()),
        }
    }
}

fn take_field(buffer: &mut Buffer) -> Result<Option<(FieldHead, Range<usize>)>> {
    let Some(head) = FieldHead::peek(buffer.unread())? else { return Ok(None) };
    let length =
        usize::try_from(head.length).ok().filter(|&length| length <= MAX_OBJECT_BYTES).ok_or(Cause::TooLarge)?;
    if buffer.unread().len() < head.size + length {
        return Ok(None);
    }
    buffer.consume(head.size);
    Ok(Some((head, buffer.consume(length))))
}

fn read_list_meta(bytes: &[u8]) -> Result<ListEnd> {
    let (mut fields, mut end) = (Fields(bytes), ListEnd::default());
    while let Some((number, value)) = fields.next()? {
        match number {
            2 => end.resource_version = value.text()?.into(),
            3 => end.continue_token = value.text()?.into(),
            _ => {}
        }
    }
    Ok(end)
}
