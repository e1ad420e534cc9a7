//! Finds the random values that are copies of each other. No I/O.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::history::at;
use super::pattern::Pattern;

/// Shorter values could be equal by chance in both runs.
const SHORTEST: usize = 6;

/// Groups the paths of a pattern's random values by which are equal in both of its states.
pub(super) fn copies(pattern: &Pattern, states: [&Value; 2]) -> Vec<Vec<Vec<String>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for path in pattern.random_paths() {
        let texts = states.map(|state| plain_text(state, &path));
        if texts.iter().all(|text| text.as_ref().is_some_and(|text| text.len() >= SHORTEST)) {
            groups.entry(texts).or_default().push(path);
        }
    }
    groups.into_values().filter(|paths| paths.len() > 1).collect()
}

/// The string at a path of a normalised state. A Secret's data is decoded.
pub(super) fn plain_text(state: &Value, path: &[String]) -> Option<Vec<u8>> {
    let text = at(state, path)?.as_str()?;
    match path {
        [kind, _, member, _] if kind == "Secret" && member == "data" => BASE64_STANDARD.decode(text).ok(),
        _ => Some(text.into()),
    }
}
