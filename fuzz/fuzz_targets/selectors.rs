//! A selector that parses is written, for the server, as text that means the same.

#![no_main]

use kube_lookout::selector::{FieldSelector, LabelSelector};
use kube_lookout_wire::Transform;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = str::from_utf8(bytes) else { return };
    if let Ok(labels) = text.parse::<LabelSelector>() {
        assert_eq!(labels.to_string().parse(), Ok(labels));
    }
    if let Ok(fields) = text.parse::<FieldSelector>() {
        assert_eq!(fields.to_string().parse(), Ok(fields));
    }
    let escaped = format!("metadata.name={}", FieldSelector::escape(text));
    assert_eq!(escaped.parse::<FieldSelector>().unwrap().to_string(), escaped);
    _ = Transform::default().dropping(text);
});
