//! Keeps a controller from acting on a spec that asks for more than it knows, as a newer server's may.

use std::collections::BTreeMap;

use kube_lookout::Context;
use kube_lookout::context::{Error, Kind};
use kube_lookout::events::Event;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Gives whether the spec has only the fields in `honoured`, which are separated by spaces, and warns if not.
pub(super) fn is_supported<T: Kind, S>(honoured: &str, cx: &Context<T, S>) -> Result<bool, Error> {
    #[derive(Deserialize)]
    struct View {
        #[serde(default)]
        spec: BTreeMap<String, IgnoredAny>,
    }
    let unknown =
        cx.object().view::<View>()?.spec.into_keys().find(|field| !honoured.split(' ').any(|known| known == field));
    Ok(unknown.inspect(|field| warn(field, cx)).is_none())
}

/// The same for a field that is one of some words.
pub(super) fn is_among<T: Kind, S>(honoured: &[&str], field: &str, value: Option<&str>, cx: &Context<T, S>) -> bool {
    value.filter(|value| !honoured.contains(value)).inspect(|value| warn(&format!("{field}: {value}"), cx)).is_none()
}

fn warn<T: Kind, S>(what: &str, cx: &Context<T, S>) {
    cx.record(Event::warning(
        "Unsupported",
        format!("Lookout does not support spec.{what}, and leaves this object alone"),
    ));
}
