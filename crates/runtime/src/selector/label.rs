use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

use super::{SelectorError, label_syntax, write_joined};

/// Labels that a selector can be matched against.
pub trait LabelSet {
    /// The value of one label.
    fn label(&self, key: &str) -> Option<&str>;
}

impl LabelSet for BTreeMap<String, String> {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str)
    }
}

impl<T: LabelSet> LabelSet for Option<T> {
    fn label(&self, key: &str) -> Option<&str> {
        self.as_ref()?.label(key)
    }
}

/// A label selector. The default selects everything.
///
/// Parse one from text, or convert the `selector` of a workload or the label map of a Service with `try_from`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct LabelSelector(BTreeSet<Requirement>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Requirement {
    pub(super) key: String,
    pub(super) test: Test,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    /// Whether the labels meet every requirement.
    pub fn matches(&self, labels: &impl LabelSet) -> bool {
        self.0.iter().all(|requirement| requirement.test.passes(labels.label(&requirement.key)))
    }

    /// Selects what both select.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Each key that a selected object must have, with the values allowed for it.
    pub(crate) fn required_values(&self) -> impl Iterator<Item = (&str, &BTreeSet<String>)> {
        self.0.iter().filter_map(|requirement| match &requirement.test {
            Test::In(values) => Some((requirement.key.as_str(), values)),
            _ => None,
        })
    }

    fn checked(
        requirements: Result<Vec<Requirement>, String>,
        source: impl Fn() -> String,
    ) -> Result<Self, SelectorError> {
        requirements
            .and_then(|requirements| requirements.into_iter().map(label_syntax::validate).collect())
            .map(Self)
            .map_err(|problem| SelectorError { kind: "label", selector: source(), problem })
    }
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => !value.is_some_and(|value| values.contains(value)),
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::Above(limit) => number().is_some_and(|number| number > *limit),
            Self::Below(limit) => number().is_some_and(|number| number < *limit),
        }
    }
}

impl FromStr for LabelSelector {
    type Err = SelectorError;

    fn from_str(selector: &str) -> Result<Self, SelectorError> {
        Self::checked(label_syntax::parse(selector), || selector.into())
    }
}

impl TryFrom<&BTreeMap<String, String>> for LabelSelector {
    type Error = SelectorError;

    fn try_from(labels: &BTreeMap<String, String>) -> Result<Self, SelectorError> {
        let equals =
            |(key, value): (&String, &String)| Requirement { key: key.clone(), test: Test::In([value.clone()].into()) };
        Self::checked(Ok(labels.iter().map(equals).collect()), || format!("{labels:?}"))
    }
}

impl TryFrom<&meta::LabelSelector> for LabelSelector {
    type Error = SelectorError;

    fn try_from(selector: &meta::LabelSelector) -> Result<Self, SelectorError> {
        let expressions = selector.match_expressions.iter().flatten().map(|expression| {
            let values: BTreeSet<_> = expression.values.iter().flatten().cloned().collect();
            let test = match (expression.operator.as_str(), values.len()) {
                ("In", 1..) => Test::In(values),
                ("NotIn", 1..) => Test::NotIn(values),
                ("Exists", 0) => Test::Exists,
                ("DoesNotExist", 0) => Test::Absent,
                (operator, count) => {
                    return Err(format!("there is no operator {operator:?} that takes {count} values"));
                }
            };
            Ok(Requirement { key: expression.key.clone(), test })
        });
        let expressions = Self::checked(expressions.collect(), || serde_json::json!(selector).to_string())?;
        Ok(expressions.and(selector.match_labels.as_ref().map(Self::try_from).transpose()?.unwrap_or_default()))
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_joined(f, &self.0)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let (values, for_one, for_many) = match &self.test {
            Test::In(values) => (values, "=", " in "),
            Test::NotIn(values) => (values, "!=", " notin "),
            Test::Exists => return write!(f, "{key}"),
            Test::Absent => return write!(f, "!{key}"),
            Test::Above(limit) => return write!(f, "{key}>{limit}"),
            Test::Below(limit) => return write!(f, "{key}<{limit}"),
        };
        let list = fmt::from_fn(|f| write_joined(f, values));
        if values.len() == 1 { write!(f, "{key}{for_one}{list}") } else { write!(f, "{key}{for_many}({list})") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn operators_match_as_on_the_server() {
        let labels = BTreeMap::from([("app", "web"), ("empty", ""), ("size", "7")].map(|(k, v)| (k.into(), v.into())));
        let matches = |selector: &str| selector.parse::<LabelSelector>().unwrap().matches(&labels);
        for selector in
            ["", "app", "!tier", "app==web", "tier!=db", "tier notin (db)", "empty=", "empty in ()", "size>6,size<8"]
        {
            assert!(matches(selector), "{selector}");
        }
        for selector in ["tier", "!app", "tier=", "app notin (db,web)", "app>1", "size>7", "app=web,tier=db"] {
            assert!(!matches(selector), "{selector}");
        }
    }

    #[test]
    fn structured_selectors_are_checked_and_converted() {
        let convert =
            |selector| LabelSelector::try_from(&serde_json::from_value::<meta::LabelSelector>(selector).unwrap());
        let selector =
            json!({"matchLabels": {"a": "1"}, "matchExpressions": [{"key": "b", "operator": "DoesNotExist"}]});
        assert_eq!(convert(selector).unwrap().to_string(), "a=1,!b");
        assert!(convert(json!({"matchExpressions": [{"key": "b", "operator": "In"}]})).is_err());
        assert!(convert(json!({"matchLabels": {"a": "1,b=2"}})).is_err());
    }
}
