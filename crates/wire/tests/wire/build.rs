//! Writes protobuf, so that tests can state their input field by field.

use kube_lookout_wire::{Encoding, RawObject};

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

pub(crate) fn int(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value as u64)].concat()
}

pub(crate) fn head(number: u64, length: usize) -> Vec<u8> {
    [varint(number << 3 | 2), varint(length as u64)].concat()
}

pub(crate) fn text(number: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    [&head(number, value.as_ref().len()), value.as_ref()].concat()
}

pub(crate) fn nested(number: u64, fields: &[Vec<u8>]) -> Vec<u8> {
    text(number, fields.concat())
}

pub(crate) fn envelope(kind: &str, message: &[u8]) -> Vec<u8> {
    [b"k8s\0".to_vec(), nested(1, &[text(1, "v1"), text(2, kind)]), text(2, message), text(3, ""), text(4, "")].concat()
}

pub(crate) fn protobuf(bytes: &[u8]) -> RawObject<'_> {
    RawObject { encoding: Encoding::Protobuf, bytes }
}

pub(crate) fn json(text: &str) -> RawObject<'_> {
    RawObject { encoding: Encoding::Json, bytes: text.as_bytes() }
}
