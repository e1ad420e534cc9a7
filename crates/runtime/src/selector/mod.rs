//! Label and field selectors, with the API server's grammar.

mod field;
mod label;
mod label_syntax;

pub use field::FieldSelector;
pub use label::{LabelSelector, LabelSet};

/// A selector that the server would refuse.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid {kind} selector {selector:?}: {problem}")]
pub struct SelectorError {
    kind: &'static str,
    selector: String,
    problem: String,
}

fn write_joined(
    f: &mut std::fmt::Formatter<'_>,
    items: impl IntoIterator<Item: std::fmt::Display>,
) -> std::fmt::Result {
    items
        .into_iter()
        .enumerate()
        .try_for_each(|(position, item)| write!(f, "{}{item}", if position > 0 { "," } else { "" }))
}
