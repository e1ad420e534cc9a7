//! The quick scan of a JSON object agrees with a full parse, and a transform changes only what it names.

#![no_main]

use std::sync::LazyLock;

use kube_lookout_wire::{Encoding, Kind, ManagedFields, RawObject, Transform};
use serde_json::Value;

static TRANSFORM: LazyLock<Transform> =
    LazyLock::new(|| Transform::default().dropping("data.*").unwrap().blanking("data").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (kind, object) = (Kind::new("example/v1", "Widget"), RawObject { encoding: Encoding::Json, bytes });
    let mut scratch = Default::default();
    _ = (
        kind.scan(object),
        kind.decode::<Value>(object, ManagedFields::Skip),
        TRANSFORM.apply(&kind, object, &mut scratch),
    );

    // Written again, it has no key twice, as is true of what a server sends.
    let Ok(Value::Object(mut parsed)) = serde_json::from_slice(bytes) else { return };
    let written = serde_json::to_vec(&parsed).unwrap();
    let object = RawObject { bytes: &written, ..object };
    if let Ok(scanned) = kind.scan(object)
        && let Some(metadata) = parsed.get("metadata").and_then(Value::as_object)
    {
        assert_eq!(&*scanned.name, metadata.get("name").and_then(Value::as_str).unwrap_or_default());
        assert_eq!(
            scanned.labels.len(),
            metadata.get("labels").and_then(Value::as_object).map_or(0, |labels| labels.len())
        );
    }
    let edited = TRANSFORM.apply(&kind, object, &mut scratch).unwrap();
    let mut edited: serde_json::Map<String, Value> = serde_json::from_slice(edited.bytes).unwrap();
    // A float may come back a little different.
    parsed = serde_json::from_slice(&written).unwrap();
    assert_eq!(edited.remove("data").is_some(), parsed.remove("data").is_some());
    assert_eq!(edited, parsed);
});
