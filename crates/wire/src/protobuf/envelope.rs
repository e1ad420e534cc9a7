use super::reader::{Fields, Wire, malformed};
use crate::error::Cause;
use crate::{Kind, Result};

pub(crate) const MAGIC: &[u8] = b"k8s\0";

/// The wrapper that says which kind a message is.
pub(crate) struct Envelope<'a> {
    pub(crate) declared: DeclaredType<'a>,
    pub(crate) message: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub(crate) fn open(document: &'a [u8]) -> Result<Self> {
        let Some(fields) = document.strip_prefix(MAGIC) else {
            let cut = MAGIC.starts_with(document);
            return Err(
                if cut { Cause::Truncated("protobuf: it ends within its prefix") } else { Cause::NoMagic }.into()
            );
        };
        let [Some(declared), Some(message), content_encoding, _content_type] = Fields(fields).into_array("Unknown")?
        else {
            return Err(Cause::Truncated("protobuf: the envelope holds no object").into());
        };
        if content_encoding.is_some_and(|encoding| !encoding.is_zero()) {
            return Err(malformed("the envelope has a content encoding"));
        }
        Ok(Self { declared: DeclaredType::read(declared.bytes()?)?, message: message.bytes()? })
    }
}

pub(crate) struct DeclaredType<'a> {
    pub(crate) api_version: &'a str,
    pub(crate) kind: &'a str,
}

impl<'a> DeclaredType<'a> {
    pub(crate) fn read(bytes: &'a [u8]) -> Result<Self> {
        let [api_version, kind] = Fields(bytes).into_array("TypeMeta")?.map(|field| field.map_or(Ok(""), Wire::text));
        Ok(Self { api_version: api_version?, kind: kind? })
    }

    /// Protobuf has no field names, so reading a message with another kind's schema could go unnoticed.
    pub(crate) fn expect(&self, kind: &Kind, suffix: &str) -> Result<()> {
        let (api_version, name) = kind.declared_as();
        if self.api_version == api_version && self.kind.strip_suffix(suffix) == Some(name) {
            return Ok(());
        }
        let found = format!("{} {}", self.api_version, self.kind);
        Err(Cause::Unexpected { expected: format!("{api_version} {name}{suffix}"), found }.into())
    }
}
