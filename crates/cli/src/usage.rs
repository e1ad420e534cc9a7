//! Mistakes in a command line that clap cannot see by itself.

use std::fmt::Display;
use std::num::NonZeroUsize;

use kube_lookout::election::MOST_SHARDS;
use kube_lookout_controllers::Selection;

/// Exits as clap does for wrong usage.
pub(crate) fn refuse(cause: impl Display) -> ! {
    clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{cause}\n")).exit()
}

pub(crate) fn require_some(selection: &Selection) {
    if selection.controllers().next().is_none() {
        refuse("--controllers leaves no controller to run");
    }
}

/// The name of a namespace, or of anything else that must be one label of DNS.
pub(crate) fn label(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let is_label = (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text;
    is_label.then(|| text.into()).ok_or("expected up to 63 lowercase letters, digits and inner dashes")
}

pub(crate) fn shards(text: &str) -> Result<NonZeroUsize, String> {
    let shards = text.parse().ok().filter(|shards: &NonZeroUsize| shards.get() <= MOST_SHARDS);
    shards.ok_or_else(|| format!("expected a number from 1 to {MOST_SHARDS}"))
}
