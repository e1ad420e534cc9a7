//! Any document either fails its check, or decodes, transforms and packs with nothing lost.

#![no_main]

use std::sync::LazyLock;

use kube_lookout_wire::{ManagedFields, Packer, RawObject, Transform};
use serde_json::Value;

static TRANSFORM: LazyLock<Transform> = LazyLock::new(|| {
    let transform = Transform::default().dropping("metadata.labels.*").unwrap();
    transform.blanking("spec.containers.env.value").unwrap().blanking("data").unwrap()
});

libfuzzer_sys::fuzz_target!(|document: &[u8]| {
    let Ok((kind, object)) = RawObject::from_envelope(document) else { return };
    let (scanned, whole) = (kind.scan(object), kind.decode::<Value>(object, ManagedFields::Keep));
    let mut scratch = Default::default();
    let edited = TRANSFORM.apply(&kind, object, &mut scratch);
    if let (Ok(metadata), Ok(whole)) = (scanned, whole) {
        assert_eq!(&*metadata.name, whole["metadata"]["name"].as_str().unwrap_or_default());
        if let Ok(edited) = edited {
            let slim = kind.decode::<Value>(edited, ManagedFields::Keep).unwrap();
            assert!(slim["metadata"]["labels"].is_null() && slim["status"] == whole["status"]);
        }
    }

    let (mut packer, (first, second)) = (Packer::sharing(), object.bytes.split_at(object.bytes.len() / 2));
    let siblings =
        [first, second, object.bytes].map(|bytes| (bytes, packer.pack(RawObject { bytes, ..object }, Some("family"))));
    for (bytes, packed) in siblings {
        packed.unpack(|unpacked| assert_eq!(unpacked.bytes, bytes));
    }
});
