//! Checks that a server's history is still the one that the cache has followed.
//!
//! A server that was restored from a backup, or replaced, gives no error of its own: it takes a watch from a version
//! that it has not reached, and stays silent.

use std::cmp::Ordering;

use kube_lookout_wire::Metadata;

use super::Sink;
use crate::cache::ordinal;
use crate::source::SourceError;

/// `current` is the version of a consistent list, made after the cache reached `cached`.
pub(super) fn check_version(current: &str, cached: &str) -> Result<(), SourceError> {
    match compare(current, cached) {
        Some(Ordering::Less) => Err(rewritten(&format!("its version has gone back from {cached} to {current}"))),
        _ => Ok(()),
    }
}

/// An object that has not changed since the version `cached` must be in the cache just as it is, unless selectors keep
/// it out. This shows up a new history that has already passed that version.
pub(super) fn check_object(
    object: &Metadata<'_>,
    cached: &str,
    is_in_scope: bool,
    sink: &impl Sink,
) -> Result<(), SourceError> {
    let is_old = compare(&object.resource_version, cached).is_some_and(Ordering::is_le);
    if is_old && !sink.has_state(object).unwrap_or(!is_in_scope) {
        return Err(rewritten(&format!("its {:?} is in a state that was never announced", &*object.name)));
    }
    Ok(())
}

fn rewritten(evidence: &str) -> SourceError {
    SourceError::Protocol(format!("the server was restored or replaced: {evidence}"))
}

fn compare(one: &str, other: &str) -> Option<Ordering> {
    Some(ordinal(one)?.cmp(&ordinal(other)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_decimal_versions_can_go_back() {
        let long = "123456789012345678901234567890";
        for (current, cached, has_gone_back) in [
            ("9", "10", true),
            ("10", "10", false),
            ("10", "9", false),
            ("9", long, true),
            ("a", "b", false),
            ("", "9", false),
        ] {
            assert_eq!(check_version(current, cached).is_err(), has_gone_back, "{current} after {cached}");
        }
    }
}
