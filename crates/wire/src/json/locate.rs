//! Finds the field at which decoding failed. Tracking the path while decoding would compile every type twice.

use serde_json::Value;
use serde_path_to_error::Segment;

use crate::Error;

#[cold]
pub(super) fn locate(error: &serde_json::Error, bytes: &[u8]) -> Error {
    let earlier_lines = bytes.split_inclusive(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
    let offset = earlier_lines.map(<[u8]>::len).sum::<usize>() + error.column();
    let is_about_data = error.is_data();
    // The position is one in bytes that no user sees, and it moves whenever the object changes.
    let text = error.to_string();
    let message = text.rsplit_once(" at line ").filter(|_| is_about_data).map_or(&*text, |(message, _)| message);
    let mut located = <Error as serde::de::Error>::custom(message);

    // The position is just past the offending value. Input that is cut within that value fails at the same path.
    let read = &bytes[..offset.min(bytes.len())];
    let is_in_scalar = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let excess = match read.last() {
        Some(b'"' | b'}' | b']' | b'{' | b'[') => 1,
        _ => read.iter().rev().take_while(is_in_scalar).count(),
    };
    let mut cut = serde_json::Deserializer::from_slice(&read[..read.len() - excess]);
    if is_about_data && let Err(unfinished) = serde_path_to_error::deserialize::<_, Value>(&mut cut) {
        let steps = unfinished.path().iter().rev();
        steps.for_each(|step| match step {
            Segment::Map { key } => located.within(key),
            Segment::Seq { index } => located.within(index),
            _ => {}
        });
    }
    located
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;

    use crate::{Encoding, Kind, ManagedFields, RawObject};

    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "only the errors are looked at")]
    struct Object {
        spec: BTreeMap<String, Vec<Item>>,
    }

    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "only the errors are looked at")]
    struct Item {
        size: i32,
    }

    #[test]
    fn an_error_in_json_names_its_field() {
        for (item, expected) in [
            (r#"{"size":5000000000}"#, "spec.a.1.size"),
            (r#"{"note":"é:,", "size": -1.5e3 }"#, "spec.a.1.size"),
            ("{\n\"size\":\n\"x\"}", "spec.a.1.size"),
            (r#"{"size":null}"#, "spec.a.1.size"),
            (r#"{"size":{"a":1}}"#, "spec.a.1.size"),
            (r#"{"size":[1]}"#, "spec.a.1.size"),
            (r#"{"other":1}"#, "spec.a.1"),
        ] {
            let json = format!(r#"{{"spec":{{"a":[{{"size":1}},{item}]}}}}"#);
            let object = RawObject { encoding: Encoding::Json, bytes: json.as_bytes() };
            let error = Kind::new("a/v1", "A").decode::<Object>(object, ManagedFields::Skip).unwrap_err();
            assert_eq!(error.field(), expected, "{error}");
        }
    }
}
