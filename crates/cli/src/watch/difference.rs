//! Which fields differ between two states of an object.

use std::collections::HashSet;
use std::fmt;

use serde_json::Value;

/// Fields that tell the items of a list apart, so that one insertion does not show as a change to all that follow.
const ITEM_KEYS: [&str; 2] = ["name", "type"];

/// One value that changed, came or went, as JSON.
pub(super) struct Difference {
    pub(super) path: Path,
    pub(super) old: Option<String>,
    pub(super) new: Option<String>,
}

/// Steps as they are printed: `.spec`, `["app.kubernetes.io/name"]`, `[0]` or `[name=web]`.
#[derive(Clone, Default)]
pub(super) struct Path(Vec<String>);

/// Leaves out `resourceVersion`, which always differs, and masks whatever in a Secret could hold its values.
pub(super) fn differences(old: &Value, new: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(&mut Path::default(), Some(old), Some(new), &mut found);
    found.retain(|difference| !difference.path.starts_with(&[".metadata", ".resourceVersion"]));

    // Tools such as kubectl keep a copy of the whole object in an annotation.
    let sensitive: [&[&str]; 3] = [&[".data"], &[".stringData"], &[".metadata", ".annotations"]];
    let is_secret = new["apiVersion"] == "v1" && new["kind"] == "Secret";
    for Difference { path, old, new } in &mut found {
        if is_secret && sensitive.iter().any(|start| path.starts_with(start)) {
            old.iter_mut().chain(new).for_each(|value| *value = "***".into());
        }
    }
    found
}

fn compare(path: &mut Path, old: Option<&Value>, new: Option<&Value>, found: &mut Vec<Difference>) {
    if old == new {
        return;
    }
    let Some(parts) = paired_parts(old, new).filter(|parts| !parts.is_empty()) else {
        let [old, new] = [old, new].map(|value| value.map(Value::to_string));
        return found.push(Difference { path: path.clone(), old, new });
    };
    for (step, old, new) in parts {
        path.0.push(step);
        compare(path, old, new, found);
        path.0.pop();
    }
}

type Pair<'a> = (String, Option<&'a Value>, Option<&'a Value>);

/// The members or items of two values side by side, unless one is a scalar or they differ in type.
fn paired_parts<'a>(old: Option<&'a Value>, new: Option<&'a Value>) -> Option<Vec<Pair<'a>>> {
    let mut present = old.into_iter().chain(new);
    if present.clone().all(Value::is_object) {
        let get = |value: Option<&'a Value>, key: &str| value?.get(key);
        let keys = |value: Option<&'a Value>| value.and_then(Value::as_object).into_iter().flat_map(|map| map.keys());
        let keys = keys(old).chain(keys(new).filter(|key| get(old, key).is_none()));
        Some(keys.map(|key| (member_step(key), get(old, key), get(new, key))).collect())
    } else if present.all(Value::is_array) {
        let [old, new] = [old, new].map(|value| value.and_then(Value::as_array).map_or(&[][..], Vec::as_slice));
        let by_position =
            || (0..old.len().max(new.len())).map(|at| (format!("[{at}]"), old.get(at), new.get(at))).collect();
        Some(ITEM_KEYS.into_iter().find_map(|key| paired_by(key, old, new)).unwrap_or_else(by_position))
    } else {
        None
    }
}

/// `None` unless each item has its own value of `key`, and those that stay keep their order.
fn paired_by<'a>(key: &str, old: &'a [Value], new: &'a [Value]) -> Option<Vec<Pair<'a>>> {
    let names = |items: &'a [Value]| {
        let names: Vec<_> = items.iter().map(|item| item.get(key)?.as_str()).collect::<Option<_>>()?;
        let unique: HashSet<_> = names.iter().copied().collect();
        (unique.len() == names.len()).then_some((names, unique))
    };
    let ((old_names, in_old), (new_names, in_new)) = (names(old)?, names(new)?);
    let (mut staying, added): (Vec<_>, Vec<_>) =
        new_names.into_iter().zip(new).partition(|(name, _)| in_old.contains(name));
    if !old_names.iter().filter(|name| in_new.contains(*name)).eq(staying.iter().map(|(name, _)| name)) {
        return None;
    }
    staying.reverse();
    let step = |name: &str| format!("[{key}={name}]");
    let earlier = old_names
        .into_iter()
        .zip(old)
        .map(|(name, item)| (step(name), Some(item), staying.pop_if(|(next, _)| *next == name).map(|(_, item)| item)));
    Some(earlier.chain(added.into_iter().map(|(name, item)| (step(name), None, Some(item)))).collect())
}

fn member_step(key: &str) -> String {
    let is_plain =
        !key.is_empty() && key.chars().all(|character| character.is_alphanumeric() || "-_".contains(character));
    if is_plain { format!(".{key}") } else { format!("[{}]", Value::from(key)) }
}

impl Path {
    /// The first two steps, such as `status.conditions`.
    pub(super) fn outline(&self) -> String {
        Self(self.0.iter().take(2).cloned().collect()).to_string()
    }

    fn starts_with(&self, steps: &[&str]) -> bool {
        self.0.get(..steps.len()).is_some_and(|start| start == steps)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.concat().trim_start_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn described(old: &Value, new: &Value) -> Vec<String> {
        let describe =
            |Difference { path, old, new }| format!("{path} {}>{}", old.unwrap_or_default(), new.unwrap_or_default());
        differences(old, new).into_iter().map(describe).collect()
    }

    #[test]
    fn only_the_changed_leaves_are_listed() {
        let old =
            json!({"metadata": {"resourceVersion": "1", "labels": {"a.b/c": "x"}}, "n": 1, "same": 2, "shape": [1]});
        let new = json!({"metadata": {"resourceVersion": "2"}, "n": 2, "same": 2, "shape": {}, "emptyDir": {}});
        assert_eq!(
            described(&old, &new),
            [r#"metadata.labels["a.b/c"] "x">"#, "n 1>2", "shape [1]>{}", "emptyDir >{}"]
        );
    }

    #[test]
    fn items_are_matched_by_name_unless_they_have_moved() {
        let env = |names: &[&str]| json!({"env": names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()});
        assert_eq!(
            described(&env(&["b", "c"]), &env(&["a", "b"])),
            [r#"env[name=c].name "c">"#, r#"env[name=a].name >"a""#]
        );
        assert_eq!(
            described(&env(&["a", "b"]), &env(&["b", "a"])),
            [r#"env[0].name "a">"b""#, r#"env[1].name "b">"a""#]
        );
    }

    #[test]
    fn a_secret_shows_which_keys_changed_but_no_value() {
        let old = json!({"apiVersion": "v1", "kind": "Secret", "data": {"key": "b2xk"}});
        let new = json!({"apiVersion": "v1", "kind": "Secret", "data": {"key": "bmV3"}, "metadata": {"annotations": {"copy": "bmV3"}}});
        assert_eq!(described(&old, &new), ["data.key ***>***", "metadata.annotations.copy >***"]);
    }
}
