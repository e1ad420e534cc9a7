use std::ops::Range;

use super::ListEnd;
use super::buffer::Buffer;
use crate::Result;
use crate::error::Cause;
use crate::json::Extent;

#[derive(Debug, Default)]
pub(super) struct JsonList {
    expecting: Expecting,
    extent: Extent,
    has_items: bool,
    /// Custom resources put this after their items; built-in kinds put it before.
    end: ListEnd,
}

#[derive(Debug, Default, Clone, Copy)]
enum Expecting {
    #[default]
    Object,
    Key,
    Colon(Member),
    Value(Member),
    NextMember,
    FirstItem,
    Item,
    NextItem,
    Nothing,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Member {
    Items,
    Metadata,
    Other,
}

impl JsonList {
    pub(super) fn next_item(&mut self, buffer: &mut Buffer) -> Result<Option<Range<usize>>> {
        while let Some(byte) = buffer.skip_white_space() {
            if let Some(next) = self.expecting.after_punctuation(byte) {
                buffer.consume(1);
                self.expecting = next;
                continue;
            }
            if !matches!(
                (self.expecting, byte),
                (Expecting::Key, b'"') | (Expecting::Value(_), _) | (Expecting::FirstItem | Expecting::Item, b'{')
            ) {
                return Err(Cause::MalformedJson("the response is not a list of objects").into());
            }
            let Some(ends) = self.extent.measure(buffer.unread())? else { break };
            let value = buffer.consume(ends.value);
            self.expecting = match self.expecting {
                Expecting::Key => Expecting::Colon(self.read_key(buffer.get(value))?),
                Expecting::Value(member) => {
                    self.read_member(member, buffer.get(value))?;
                    Expecting::NextMember
                }
                _ => {
                    self.expecting = Expecting::NextItem;
                    return Ok(Some(value));
                }
            };
        }
        Ok(None)
    }

    pub(super) fn finish(self) -> Result<ListEnd> {
        match self.expecting {
            Expecting::Nothing if self.has_items => Ok(self.end),
            // Such as a Status, which must not pass for an empty list.
            Expecting::Nothing => Err(Cause::MalformedJson("the response has no \"items\"").into()),
            _ => Err(Cause::Truncated("JSON: the list ends early").into()),
        }
    }

    fn read_key(&mut self, key: &[u8]) -> Result<Member> {
        let member = match serde_json::from_slice::<String>(key)?.as_str() {
            "items" => Member::Items,
            "metadata" => Member::Metadata,
            _ => Member::Other,
        };
        self.has_items |= member == Member::Items;
        Ok(member)
    }

    fn read_member(&mut self, member: Member, value: &[u8]) -> Result<()> {
        match member {
            Member::Metadata => self.end = serde_json::from_slice(value)?,
            Member::Items if value != b"null" => return Err(Cause::MalformedJson("\"items\" is not an array").into()),
            Member::Items | Member::Other => _ = serde_json::from_slice::<serde::de::IgnoredAny>(value)?,
        }
        Ok(())
    }
}

impl Expecting {
    fn after_punctuation(self, byte: u8) -> Option<Self> {
        match (self, byte) {
            (Self::Object, b'{') | (Self::NextMember, b',') => Some(Self::Key),
            (Self::Colon(member), b':') => Some(Self::Value(member)),
            (Self::Value(Member::Items), b'[') => Some(Self::FirstItem),
            (Self::NextItem, b',') => Some(Self::Item),
            (Self::FirstItem | Self::NextItem, b']') => Some(Self::NextMember),
            (Self::NextMember, b'}') => Some(Self::Nothing),
            _ => None,
        }
    }
}
