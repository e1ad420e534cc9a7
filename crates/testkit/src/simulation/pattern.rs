//! What two undisturbed runs have in common, and how a third run differs from that. No I/O.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub(super) enum Pattern {
    Exact(Value),
    /// The two runs have different values here. One of them is kept, to show.
    Random(Value),
    List(Vec<Pattern>),
    Map {
        named: BTreeMap<String, Pattern>,
        /// Members whose names are random, each with one of its names. `None` if the runs differ in how many they have.
        unnamed: Option<Vec<(String, Pattern)>>,
    },
}

pub(super) struct Difference {
    pub(super) path: Vec<String>,
    pub(super) found: Option<Value>,
    pub(super) expected: Option<Value>,
}

impl Pattern {
    pub(super) fn of(one: &Value, other: &Value) -> Self {
        match (one, other) {
            (Value::Object(one), Value::Object(other)) => Self::of_maps(one, other),
            (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
                Self::List(one.iter().zip(other).map(|(one, other)| Self::of(one, other)).collect())
            }
            _ if one == other => Self::Exact(one.clone()),
            _ => Self::Random(one.clone()),
        }
    }

    fn of_maps(one: &Map<String, Value>, other: &Map<String, Value>) -> Self {
        let named = one.iter().filter_map(|(name, value)| Some((name.clone(), Self::of(value, other.get(name)?))));
        let mut theirs = Vec::from_iter(other.iter().filter(|(name, _)| !one.contains_key(*name)));
        let ours = Vec::from_iter(one.iter().filter(|(name, _)| !other.contains_key(*name)));
        let unnamed = (ours.len() == theirs.len()).then(|| {
            let paired = ours.into_iter().filter_map(|(name, value)| {
                let candidates = theirs.iter().map(|(_, candidate)| Self::of(value, candidate)).enumerate();
                let (place, pattern) = candidates.min_by_key(|(_, pattern)| pattern.randomness())?;
                theirs.swap_remove(place);
                Some((name.clone(), pattern))
            });
            paired.collect()
        });
        Self::Map { named: named.collect(), unnamed }
    }

    fn randomness(&self) -> usize {
        match self {
            Self::Exact(_) => 0,
            Self::Random(_) => 1,
            Self::List(items) => items.iter().map(Self::randomness).sum(),
            Self::Map { named, unnamed } => {
                let unnamed =
                    unnamed.as_ref().map_or(2, |members| members.iter().map(|(_, it)| 1 + it.randomness()).sum());
                unnamed + named.values().map(Self::randomness).sum::<usize>()
            }
        }
    }

    /// The members of a map, whatever their names.
    pub(super) fn members(&self) -> impl Iterator<Item = (&String, &Self)> {
        let parts = match self {
            Self::Map { named, unnamed } => Some((named, unnamed)),
            _ => None,
        };
        parts.into_iter().flat_map(|(named, unnamed)| named.iter().chain(unnamed.iter().flatten().map(|(a, b)| (a, b))))
    }

    /// The path of each random value that is reached through no random name.
    pub(super) fn random_paths(&self) -> Vec<Vec<String>> {
        let within = |name: String, part: &Self| {
            Vec::from_iter(part.random_paths().into_iter().map(|path| [vec![name.clone()], path].concat()))
        };
        match self {
            Self::Exact(_) => Vec::new(),
            Self::Random(_) => vec![Vec::new()],
            Self::List(items) => {
                items.iter().enumerate().flat_map(|(place, it)| within(place.to_string(), it)).collect()
            }
            Self::Map { named, .. } => named.iter().flat_map(|(name, it)| within(name.clone(), it)).collect(),
        }
    }

    fn example(&self) -> Value {
        match self {
            Self::Exact(value) | Self::Random(value) => value.clone(),
            Self::List(items) => items.iter().map(Self::example).collect(),
            Self::Map { .. } => self.members().map(|(name, member)| (name.clone(), member.example())).collect(),
        }
    }

    pub(super) fn differences(&self, value: &Value) -> Vec<Difference> {
        match (self, value) {
            (Self::Random(_), _) => Vec::new(),
            (Self::Exact(expected), _) if expected == value => Vec::new(),
            (Self::List(patterns), Value::Array(items)) if patterns.len() == items.len() => {
                let pairs = patterns.iter().zip(items).enumerate();
                pairs.flat_map(|(place, (pattern, item))| under(&place, pattern.differences(item))).collect()
            }
            (Self::Map { named, unnamed }, Value::Object(members)) => {
                let mut differences = Vec::new();
                for (name, pattern) in named {
                    let found = members.get(name).map(|member| pattern.differences(member));
                    differences.extend(under(name, found.unwrap_or_else(|| vec![pattern.missing()])));
                }
                let rest = members.iter().filter(|(name, _)| !named.contains_key(*name));
                differences.extend(unnamed.iter().flat_map(|patterns| match_up(patterns, rest.clone().collect())));
                differences
            }
            _ => vec![Difference { path: Vec::new(), found: Some(value.clone()), expected: Some(self.example()) }],
        }
    }

    fn missing(&self) -> Difference {
        Difference { path: Vec::new(), found: None, expected: Some(self.example()) }
    }
}

/// Pairs members with patterns regardless of their names, the closest pairs first.
fn match_up(patterns: &[(String, Pattern)], members: Vec<(&String, &Value)>) -> Vec<Difference> {
    let mut pairs = Vec::new();
    for (place, (_, pattern)) in patterns.iter().enumerate() {
        pairs
            .extend(members.iter().enumerate().map(|(member, (_, value))| (place, member, pattern.differences(value))));
    }
    pairs.sort_by_key(|(_, _, differences)| differences.len());
    let mut patterns = Vec::from_iter(patterns.iter().map(Some));
    let mut members = Vec::from_iter(members.into_iter().map(Some));
    let mut differences = Vec::new();
    for (place, member, found) in pairs {
        if patterns[place].is_some()
            && let Some((name, _)) = members[member].take()
        {
            patterns[place] = None;
            differences.extend(under(name, found));
        }
    }
    differences.extend(patterns.into_iter().flatten().flat_map(|(name, pattern)| under(name, vec![pattern.missing()])));
    let extra = |(name, value): (&String, &Value)| Difference {
        path: vec![name.clone()],
        found: Some(value.clone()),
        expected: None,
    };
    differences.extend(members.into_iter().flatten().map(extra));
    differences
}

fn under(name: &dyn ToString, mut differences: Vec<Difference>) -> Vec<Difference> {
    differences.iter_mut().for_each(|difference| difference.path.insert(0, name.to_string()));
    differences
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn paths(pattern: &Pattern, value: &Value) -> Vec<String> {
        pattern.differences(value).iter().map(|difference| difference.path.join(".")).collect()
    }

    #[test]
    fn a_value_that_differs_between_two_runs_may_be_anything_but_must_be_there() {
        let pattern = Pattern::of(&json!({"user": "a", "password": "x"}), &json!({"user": "a", "password": "y"}));
        assert_eq!(pattern.random_paths(), [["password"]]);
        assert_eq!(paths(&pattern, &json!({"user": "a", "password": "z"})), [""; 0]);
        assert_eq!(paths(&pattern, &json!({"user": "b", "extra": 1})), ["password", "user", "extra"]);
    }

    #[test]
    fn members_with_random_names_are_matched_by_content_and_counted() {
        let one = json!({"a1": {"role": "primary"}, "a2": {"role": "replica"}});
        let pattern = Pattern::of(&one, &json!({"b1": {"role": "replica"}, "b2": {"role": "primary"}}));
        assert_eq!(paths(&pattern, &json!({"c1": {"role": "replica"}, "c2": {"role": "primary"}})), [""; 0]);
        assert_eq!(paths(&pattern, &json!({"c1": {"role": "primary"}, "c2": {"role": "primary"}})), ["c2.role"]);
        assert_eq!(paths(&pattern, &json!({"c1": {"role": "replica"}})), ["a1"]);
        let three = json!({"c1": {"role": "replica"}, "c2": {"role": "primary"}, "c3": {"role": "replica"}});
        assert_eq!(paths(&pattern, &three), ["c3"]);
    }
}
