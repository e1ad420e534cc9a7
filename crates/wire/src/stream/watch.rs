use serde::Deserialize;
use serde_json::value::RawValue;

use super::buffer::Buffer;
use crate::error::Cause;
use crate::json::Extent;
use crate::protobuf::{Envelope, Fields};
use crate::{Encoding, Kind, MAX_OBJECT_BYTES, RawObject, Result};

/// What a watch frame says about its object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventType {
    /// The object was created, or began to match the selectors.
    Added,
    /// The object changed.
    Modified,
    /// The object was deleted, or ceased to match the selectors.
    Deleted,
    /// The object holds only a version that the watch has reached.
    Bookmark,
    /// The object is a `v1 Status`, and the watch is over.
    Error,
}

impl EventType {
    fn parse(name: &str) -> Result<Self> {
        match name {
            "ADDED" => Ok(Self::Added),
            "MODIFIED" => Ok(Self::Modified),
            "DELETED" => Ok(Self::Deleted),
            "BOOKMARK" => Ok(Self::Bookmark),
            "ERROR" => Ok(Self::Error),
            _ => Err(Cause::Unexpected { expected: "a watch event type".into(), found: name.into() }.into()),
        }
    }
}

/// One watch event.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// What happened.
    pub event_type: EventType,
    /// What it happened to.
    pub object: RawObject<'a>,
}

/// Cuts a watch response into frames.
///
/// After each [`push`](Self::push), call [`next_frame`](Self::next_frame) until it gives `None`. After an error, the
/// decoder is of no further use.
#[derive(Debug)]
pub struct WatchDecoder {
    kind: Kind,
    encoding: Encoding,
    buffer: Buffer,
    extent: Extent,
}

impl WatchDecoder {
    /// Prepares for events about objects of `kind`.
    pub fn new(kind: &Kind, encoding: Encoding) -> Self {
        Self { kind: kind.clone(), encoding, buffer: Buffer::default(), extent: Extent::default() }
    }

    /// Adds the next bytes of the response.
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.push(chunk);
    }

    /// Gives the next frame, or `None` if more bytes are needed.
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>> {
        match self.encoding {
            Encoding::Protobuf => self.next_protobuf(),
            Encoding::Json => self.next_json(),
        }
    }

    /// Ends the response. Fails if it stopped within a frame.
    pub fn finish(self) -> Result<()> {
        match self.buffer.unread() {
            [] => Ok(()),
            _ => Err(Cause::Truncated("watch frame").into()),
        }
    }

    fn next_protobuf(&mut self) -> Result<Option<Frame<'_>>> {
        let Some((prefix, rest)) = self.buffer.unread().split_first_chunk::<4>() else { return Ok(None) };
        let length = u32::from_be_bytes(*prefix) as usize;
        if length > MAX_OBJECT_BYTES {
            return Err(Cause::TooLarge.into());
        }
        if rest.len() < length {
            return Ok(None);
        }
        self.buffer.consume(4);
        let frame = self.buffer.consume(length);

        let incomplete = || Cause::MalformedProtobuf("a watch frame lacks its type or its object").into();
        let [Some(event_type), Some(extension)] = Fields(self.buffer.get(frame)).into_array("WatchEvent")? else {
            return Err(incomplete());
        };
        let [document] = Fields(extension.bytes()?).into_array("RawExtension")?;
        let envelope = Envelope::open(document.ok_or_else(incomplete)?.bytes()?)?;
        let event_type = EventType::parse(event_type.text()?)?;
        if event_type != EventType::Error {
            envelope.declared.expect(&self.kind, "")?;
        }
        Ok(Some(Frame { event_type, object: RawObject { encoding: Encoding::Protobuf, bytes: envelope.message } }))
    }

    fn next_json(&mut self) -> Result<Option<Frame<'_>>> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }

        match self.buffer.skip_white_space() {
            None => return Ok(None),
            Some(b'{') => {}
            Some(_) => return Err(Cause::MalformedJson("a watch event is not an object").into()),
        }
        let Some(ends) = self.extent.measure(self.buffer.unread())? else { return Ok(None) };
        let frame = self.buffer.consume(ends.value);
        let frame = self.buffer.get(frame);
        let (event_type, bytes) = match split_usual_frame(frame).filter(|_| ends.first_nested == Some(frame.len() - 1))
        {
            Some(parts) => parts,
            None => {
                serde_json::from_slice::<Event>(frame).map(|event| (event.r#type, event.object.get().as_bytes()))?
            }
        };
        let object = RawObject { encoding: Encoding::Json, bytes };
        Ok(Some(Frame { event_type: EventType::parse(event_type)?, object }))
    }
}

/// Saves parsing the whole object, when a frame is laid out exactly as the API server writes it.
fn split_usual_frame(frame: &[u8]) -> Option<(&str, &[u8])> {
    let rest = frame.strip_prefix(br#"{"type":""#)?;
    let (event_type, rest) = rest.split_at(rest.iter().position(|byte| !byte.is_ascii_uppercase())?);
    let object = rest.strip_prefix(br#"","object":"#)?.strip_suffix(b"}")?;
    Some((str::from_utf8(event_type).ok()?, object)).filter(|_| object.starts_with(b"{"))
}
