//! Sets of field paths, and their FieldsV1 form.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

/// A tree of paths. Each step is spelled as in FieldsV1: `f:name` for a field, `k:{"name":"a"}` for an item of a map
/// list, and `v:"a"` for an item of a set.
#[derive(Clone, Default)]
pub(super) struct FieldSet {
    /// Whether the path that leads here is in the set. Paths below it may be, either way.
    pub member: bool,
    /// None of these is empty.
    children: BTreeMap<String, FieldSet>,
}

pub(super) fn field_step(name: &str) -> String {
    ["f:", name].concat()
}

impl FieldSet {
    pub(super) fn leaf() -> Self {
        Self { member: true, children: BTreeMap::new() }
    }

    /// The set of one path of field names.
    pub(super) fn of_path(path: &[&str]) -> Self {
        let wrap = |child, name: &&str| Self { member: false, children: [(field_step(name), child)].into() };
        path.iter().rev().fold(Self::leaf(), wrap)
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(super) fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    pub(super) fn child(&self, step: &str) -> Option<&Self> {
        self.children.get(step)
    }

    pub(super) fn insert(&mut self, step: String, child: Self) {
        if !child.is_empty() {
            self.children.insert(step, child);
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.member |= other.member;
        for (step, child) in &other.children {
            self.children.entry(step.clone()).or_default().add(child);
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        for (step, unwanted) in &other.children {
            self.edit_child(step, |child| child.subtract(unwanted));
        }
    }

    /// Removes a path of field names, and every path below it.
    pub(super) fn remove_tree(&mut self, path: &[&str]) {
        match path {
            [] => *self = Self::default(),
            [name, rest @ ..] => self.edit_child(&field_step(name), |child| child.remove_tree(rest)),
        }
    }

    fn edit_child(&mut self, step: &str, edit: impl FnOnce(&mut Self)) {
        if let Some(child) = self.children.get_mut(step) {
            edit(child);
            if child.is_empty() {
                self.children.remove(step);
            }
        }
    }

    pub(super) fn intersection(&self, other: &Self) -> Self {
        let mut both = Self { member: self.member && other.member, ..Self::default() };
        for (step, child) in &self.children {
            if let Some(other) = other.child(step) {
                both.insert(step.clone(), child.intersection(other));
            }
        }
        both
    }

    /// The paths as errors show them, such as `.spec.ports[port=80].name`. At each level, shorter paths come first.
    pub(super) fn paths(&self) -> Vec<String> {
        let mut paths: Vec<_> =
            self.children.iter().filter(|(_, child)| child.member).map(|(step, _)| display_step(step)).collect();
        for (step, child) in &self.children {
            paths.extend(child.paths().into_iter().map(|rest| display_step(step) + &rest));
        }
        paths
    }

    pub(super) fn parse(fields_v1: &Value) -> Option<Self> {
        let mut set = Self::default();
        for (step, below) in fields_v1.as_object()? {
            if step == "." {
                set.member = true;
            } else if step.as_bytes().get(1) == Some(&b':') {
                let mut child = Self::parse(below)?;
                child.member |= !child.has_children();
                set.insert(step.clone(), child);
            } else {
                return None;
            }
        }
        Some(set)
    }

    pub(super) fn into_fields_v1(self) -> Value {
        let mut fields = Map::new();
        if self.member && self.has_children() {
            fields.insert(".".into(), json!({}));
        }
        fields.extend(self.children.into_iter().map(|(step, child)| (step, child.into_fields_v1())));
        Value::Object(fields)
    }
}

pub(super) fn display_step(step: &str) -> String {
    match step.split_once(':').unwrap_or(("f", step)) {
        ("f", name) => format!(".{name}"),
        ("k", keys) => {
            let keys: BTreeMap<String, Value> = serde_json::from_str(keys).unwrap_or_default();
            format!("[{}]", keys.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(","))
        }
        ("v", value) => format!("[={value}]"),
        (_, index) => format!("[{index}]"),
    }
}
