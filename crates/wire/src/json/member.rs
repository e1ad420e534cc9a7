use serde::Deserialize;

use super::Extent;

/// Decodes one member of a compact JSON object, and does not look at what follows it.
///
/// `None` says nothing about why, and calls for a full parse.
pub(crate) fn decode_member<'a, T: Deserialize<'a>>(object: &'a [u8], name: &str) -> Option<T> {
    let split = |bytes: &'a [u8]| Some(bytes.split_at(Extent::default().measure(bytes).ok()??.value));
    let mut rest = object.strip_prefix(b"{")?;
    loop {
        let (key, after_key) = split(rest)?;
        let value = after_key.strip_prefix(b":")?;
        if key.strip_prefix(b"\"")?.strip_suffix(b"\"")? == name.as_bytes() {
            return T::deserialize(&mut serde_json::Deserializer::from_slice(value)).ok();
        }
        rest = split(value)?.1.strip_prefix(b",")?;
    }
}
