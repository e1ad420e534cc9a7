use serde::Deserialize;

use super::buffer::Buffer;
use super::json_list::JsonList;
use super::protobuf_list::ProtobufList;
use crate::{Encoding, Kind, RawObject, Result};

/// Cuts one list response into its items. It holds one item at a time, however long the list is.
///
/// After each [`push`](Self::push), call [`next_item`](Self::next_item) until it gives `None`. After an error, the
/// decoder is of no further use.
#[derive(Debug)]
pub struct ListDecoder {
    buffer: Buffer,
    format: Format,
}

#[derive(Debug)]
enum Format {
    Protobuf(ProtobufList),
    Json(JsonList),
}

/// A list's own metadata.
#[derive(Debug, Default, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ListEnd {
    /// The version from which to watch.
    pub resource_version: String,
    /// What to send for the next page; empty on the last.
    #[serde(rename = "continue", deserialize_with = "crate::metadata::null_as_default")]
    pub continue_token: String,
}

impl ListDecoder {
    /// Prepares for a list of `kind`.
    pub fn new(kind: &Kind, encoding: Encoding) -> Self {
        let format = match encoding {
            Encoding::Protobuf => Format::Protobuf(ProtobufList::new(kind.clone())),
            Encoding::Json => Format::Json(JsonList::default()),
        };
        Self { buffer: Buffer::default(), format }
    }

    /// Adds the next bytes of the response.
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.push(chunk);
    }

    /// Gives the next item, or `None` if more bytes are needed.
    pub fn next_item(&mut self) -> Result<Option<RawObject<'_>>> {
        let (encoding, item) = match &mut self.format {
            Format::Protobuf(list) => (Encoding::Protobuf, list.next_item(&mut self.buffer)?),
            Format::Json(list) => (Encoding::Json, list.next_item(&mut self.buffer)?),
        };
        Ok(item.map(|range| RawObject { encoding, bytes: self.buffer.get(range) }))
    }

    /// Ends the response. Fails unless it was a whole list.
    pub fn finish(self) -> Result<ListEnd> {
        match self.format {
            Format::Protobuf(list) => list.finish(),
            Format::Json(list) => list.finish(),
        }
    }
}
