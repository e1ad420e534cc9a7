//! The label and field selectors of a list, a watch or a deletion of a collection.

use kube_lookout::selector::{FieldSelector, LabelSelector};
use serde_json::Value;

use super::failure::{Failure, Result};
use super::json::{Json, Labels};
use super::kinds::events;
use super::request::RequestInfo;
use super::resource::Resource;

pub(super) struct Selection {
    labels: LabelSelector,
    fields: Vec<FieldTerm>,
}

struct FieldTerm {
    field: String,
    is_negated: bool,
    /// Escaped, as in the selector.
    value: String,
}

impl Selection {
    pub(super) fn parse(info: &RequestInfo, resource: &Resource) -> Result<Self> {
        let labels = info.parameter("labelSelector").parse().map_err(Failure::bad_request)?;
        let fields = field_terms(info)?;
        let is_selectable = |field: &str| {
            matches!(field, "metadata.name" | "metadata.namespace")
                || resource.selectable_fields.iter().any(|selectable| selectable == field)
        };
        match fields.iter().find(|term| !is_selectable(&term.field)) {
            Some(term) => Err(Failure::bad_request(format_args!("field label not supported: {}", term.field))),
            None => Ok(Self { labels, fields }),
        }
    }

    pub(super) fn selects_everything(&self) -> bool {
        self.fields.is_empty() && self.labels == LabelSelector::default()
    }

    /// Labels, names and namespaces are the same at every version, so this can be asked before a conversion.
    pub(super) fn may_match(&self, stored: &Value) -> bool {
        self.labels.matches(&Labels(&stored["metadata"]["labels"]))
            && self.fields.iter().filter(|term| term.field.starts_with("metadata.")).all(|term| term.matches(stored))
    }

    pub(super) fn matches(&self, object: &Value) -> bool {
        self.labels.matches(&Labels(&object["metadata"]["labels"]))
            && self.fields.iter().all(|term| term.matches(object))
    }
}

impl FieldTerm {
    fn matches(&self, object: &Value) -> bool {
        let value = match (object["kind"].text(), self.field.as_str()) {
            ("Job", "status.successful") => object.at("status.succeeded"),
            ("Event", "source") => events::source(object),
            (_, field) => object.at(field),
        };
        let is_equal = match (value, self.field.as_str()) {
            (Value::String(text), _) => FieldSelector::escape(text) == self.value,
            (Value::Null, "spec.unschedulable" | "spec.hostNetwork") => self.value == "false",
            (Value::Null, "status.successful" | "status.replicas") => self.value == "0",
            (Value::Null, _) => self.value.is_empty(),
            (other, _) => self.value.parse::<Value>().is_ok_and(|value| value == *other),
        };
        is_equal != self.is_negated
    }
}

/// The one name that a field selector asks for, by which a Role's `resourceNames` can allow a list or a watch.
pub(super) fn selected_name(info: &RequestInfo) -> Option<String> {
    let terms = field_terms(info).ok()?;
    terms.into_iter().find(|term| term.field == "metadata.name" && !term.is_negated).map(|term| term.value)
}

fn field_terms(info: &RequestInfo) -> Result<Vec<FieldTerm>> {
    let selector: FieldSelector = info.parameter("fieldSelector").parse().map_err(Failure::bad_request)?;
    let mut is_escaped = false;
    let ends_term = |char| {
        !std::mem::replace(&mut is_escaped, false) && {
            is_escaped = char == '\\';
            char == ','
        }
    };
    let canonical = selector.to_string();
    let terms = canonical.split(ends_term).filter_map(|term| term.split_once('=')).map(|(field, value)| FieldTerm {
        field: field.trim_end_matches('!').into(),
        is_negated: field.ends_with('!'),
        value: value.into(),
    });
    Ok(terms.collect())
}
