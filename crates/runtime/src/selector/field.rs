use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use super::{SelectorError, write_joined};

const ESCAPED: [char; 3] = ['\\', ',', '='];
const NAME: &str = "metadata.name";

/// A field selector, such as `spec.nodeName=node-1,status.phase!=Failed`. The default selects everything.
///
/// Only the server knows which fields of a kind can be selected, so only it can refuse an unknown one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct FieldSelector(BTreeSet<Term>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Term {
    field: String,
    negated: bool,
    value: String,
}

impl FieldSelector {
    /// Escapes any text, so that it is one value when written after `field=`.
    pub fn escape(value: &str) -> String {
        value.chars().flat_map(|char| ESCAPED.contains(&char).then_some('\\').into_iter().chain([char])).collect()
    }

    pub(crate) fn name(name: &str) -> Self {
        Self([Term { field: NAME.into(), negated: false, value: name.into() }].into())
    }

    /// The terms on an object's name, which a server finds without a scan and RBAC may insist on.
    pub(crate) fn name_terms(&self) -> Self {
        Self(self.0.iter().filter(|term| term.field == NAME && !term.negated).cloned().collect())
    }

    /// The terms that no edit can make an object cease to match.
    pub(crate) fn immutable_terms(&self) -> Self {
        let is_immutable = |term: &&Term| match &*term.field {
            NAME | "metadata.namespace" | "type" => true,
            "spec.nodeName" => !term.negated && !term.value.is_empty(),
            _ => false,
        };
        Self(self.0.iter().filter(is_immutable).cloned().collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes each field for a path into the object, as nearly all are.
    pub(crate) fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|Term { field, negated, value }| {
            let is_equal = match field.split('.').fold(object, |parent, member| &parent[member]) {
                Value::String(text) => text == value,
                Value::Null => ["", "false", "0"].contains(&&**value),
                other => value.parse::<Value>().is_ok_and(|value| value == *other),
            };
            is_equal != *negated
        })
    }

    /// Selects what both select.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }
}

impl FromStr for FieldSelector {
    type Err = SelectorError;

    fn from_str(selector: &str) -> Result<Self, SelectorError> {
        let mut escaped = false;
        let is_separator = |char| {
            let separates = char == ',' && !escaped;
            escaped = char == '\\' && !escaped;
            separates
        };
        let terms = selector.split(is_separator).filter(|term| !term.is_empty()).map(parse_term);
        let terms = terms.collect::<Result<_, _>>();
        terms.map(Self).map_err(|problem| SelectorError { kind: "field", selector: selector.into(), problem })
    }
}

fn parse_term(term: &str) -> Result<Term, String> {
    let (left, right) = term.split_once('=').ok_or_else(|| format!("{term:?} has no \"=\" or \"!=\""))?;
    let (field, negated, written) = match left.strip_suffix('!') {
        Some(field) => (field, true, right),
        None => (left, false, right.strip_prefix('=').unwrap_or(right)),
    };
    let (mut value, mut chars) = (String::new(), written.chars());
    while let Some(char) = chars.next() {
        value.push(match char {
            '\\' => chars.next().filter(|next| ESCAPED.contains(next)).ok_or("only \\, comma and = can be escaped")?,
            '=' => return Err("an = in a value must be escaped with \\".into()),
            _ => char,
        });
    }
    Ok(Term { field: field.into(), negated, value })
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written = |term: &Term| {
            format!("{}{}{}", term.field, if term.negated { "!=" } else { "=" }, Self::escape(&term.value))
        };
        write_joined(f, self.0.iter().map(written))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_are_written_in_one_form() {
        for (input, written) in [("", ""), ("b==2,,a!=", "a!=,b=2"), (r"a=x\,\=\\,b= ", r"a=x\,\=\\,b= ")] {
            assert_eq!(input.parse::<FieldSelector>().unwrap().to_string(), written);
        }
    }

    #[test]
    fn mistakes_are_refused() {
        for input in ["a", "a=b=c", r"a=\n", r"a=b\", "a in (b)"] {
            assert!(input.parse::<FieldSelector>().is_err(), "{input}");
        }
    }
}
