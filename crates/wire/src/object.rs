use crate::protobuf::Envelope;
use crate::{Kind, Result};

/// The two forms in which an API server sends objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Encoding {
    /// `application/vnd.kubernetes.protobuf`, for built-in kinds only.
    Protobuf,
    /// `application/json`.
    Json,
}

impl Encoding {
    /// The media type, without parameters.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
            Self::Json => "application/json",
        }
    }

    /// Reads a `Content-Type` header, ignoring parameters such as `;stream=watch`.
    pub fn from_content_type(header: &str) -> Option<Self> {
        let media_type = header.split(';').next()?.trim();
        [Self::Protobuf, Self::Json].into_iter().find(|known| media_type.eq_ignore_ascii_case(known.media_type()))
    }
}

/// One object's bytes: a JSON document, or a protobuf message without its envelope.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RawObject<'a> {
    /// How to read the bytes.
    pub encoding: Encoding,
    /// The object as the server sent it.
    pub bytes: &'a [u8],
}

impl<'a> RawObject<'a> {
    /// Opens a whole protobuf document, as the API server sends it or etcd stores it.
    pub fn from_envelope(document: &'a [u8]) -> Result<(Kind, Self)> {
        let envelope = Envelope::open(document)?;
        let kind = Kind::new(envelope.declared.api_version, envelope.declared.kind);
        Ok((kind, Self { encoding: Encoding::Protobuf, bytes: envelope.message }))
    }
}
