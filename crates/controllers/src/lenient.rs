//! The server accepts times that `Time` cannot hold, such as the last second of 9999. One must not hide its object.

use kube_lookout::Object;
use kube_lookout::cache::DecodeError;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Decodes an object, without any time that is out of range.
pub(crate) fn decode<K: DeserializeOwned>(object: &Object<K>) -> Result<K, DecodeError> {
    object.view().or_else(|error| {
        let mut whole: Value = object.view()?;
        drop_extreme_times(&mut whole);
        serde_json::from_value(whole).map_err(|_| error)
    })
}

fn drop_extreme_times(value: &mut Value) {
    let is_extreme =
        |text: &str| text.starts_with("9999-12-") && text.ends_with('Z') && text.parse::<jiff::Timestamp>().is_err();
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.as_str().is_some_and(is_extreme));
            members.values_mut().for_each(drop_extreme_times);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_extreme_times),
        _ => {}
    }
}
