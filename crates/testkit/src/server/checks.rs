//! Field errors, and the checks that many kinds share.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde_json::Value;

use super::failure::{Failure, Result};
use super::json::Json;
use super::schema::FieldError;

const ANNOTATIONS_LIMIT: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Errors(pub(super) Vec<FieldError>);

/// What a name may look like.
#[derive(Clone, Copy)]
pub(super) enum Format {
    Subdomain,
    Label,
    /// A label that begins with a letter.
    ServiceName,
    PathSegment,
    /// The key of a label or an annotation, or a finalizer.
    QualifiedName,
    LabelValue,
    /// A key of a ConfigMap or a Secret.
    DataKey,
    PortName,
}

impl Format {
    pub(super) fn allows(self, text: &str) -> bool {
        let is_word = |text: &str, inner: &[u8], is_letter: fn(&u8) -> bool| {
            let is_edge = |byte: &u8| is_letter(byte) || byte.is_ascii_digit();
            let bytes = text.as_bytes();
            bytes.first().is_some_and(is_edge)
                && bytes.last().is_some_and(is_edge)
                && bytes.iter().all(|byte| is_edge(byte) || inner.contains(byte))
        };
        let is_label = |text: &str| is_word(text, b"-", u8::is_ascii_lowercase);
        match self {
            Self::Subdomain => text.len() <= 253 && text.split('.').all(is_label),
            Self::Label => text.len() <= 63 && is_label(text),
            Self::ServiceName => Self::Label.allows(text) && text.starts_with(|it: char| it.is_ascii_lowercase()),
            Self::PortName => {
                text.len() <= 15 && is_label(text) && !text.contains("--") && text.contains(char::is_alphabetic)
            }
            Self::PathSegment => !matches!(text, "." | "..") && !text.contains(['/', '%']),
            Self::QualifiedName => {
                let (prefix, name) = text.split_once('/').unwrap_or(("a", text));
                Self::Subdomain.allows(prefix) && !name.is_empty() && Self::LabelValue.allows(name)
            }
            Self::LabelValue => text.is_empty() || text.len() <= 63 && is_word(text, b"-_.", u8::is_ascii_alphabetic),
            Self::DataKey => {
                (1..=253).contains(&text.len())
                    && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
                    && text != "."
                    && !text.starts_with("..")
            }
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Subdomain => "must be a lowercase RFC 1123 subdomain of at most 253 characters, such as example.com",
            Self::Label => "must be a lowercase RFC 1123 label of at most 63 characters, such as my-name",
            Self::ServiceName => "must be a DNS-1035 label of at most 63 characters, which begins with a letter",
            Self::PortName => "must be at most 15 lowercase letters, digits and single '-', with at least one letter",
            Self::PathSegment => "may not be '.' or '..', and may not contain '/' or '%'",
            Self::QualifiedName => {
                "must be at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end, after an \
                 optional DNS subdomain and '/'"
            }
            Self::LabelValue => {
                "must be at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
            }
            Self::DataKey => "must be at most 253 letters, digits, '-', '_' or '.', and may not begin with '..'",
        }
    }
}

impl Errors {
    pub(super) fn add(&mut self, field: impl Display, reason: &'static str, message: String) {
        self.0.push(FieldError { field: field.to_string(), reason, message });
    }

    pub(super) fn invalid(&mut self, field: impl Display, value: &Value, detail: impl Display) {
        self.add(field, "FieldValueInvalid", format!("Invalid value: {value}: {detail}"));
    }

    pub(super) fn required(&mut self, field: impl Display, detail: &str) {
        let separator = if detail.is_empty() { "" } else { ": " };
        self.add(field, "FieldValueRequired", format!("Required value{separator}{detail}"));
    }

    pub(super) fn forbidden(&mut self, field: impl Display, detail: impl Display) {
        self.add(field, "FieldValueForbidden", format!("Forbidden: {detail}"));
    }

    pub(super) fn duplicate(&mut self, field: impl Display, value: &Value) {
        self.add(field, "FieldValueDuplicate", format!("Duplicate value: {value}"));
    }

    pub(super) fn too_long(&mut self, field: impl Display, limit: usize) {
        self.add(field, "FieldValueTooLong", format!("Too long: may not be more than {limit} bytes"));
    }

    /// Says whether the string is set, and notes an error if it is not.
    pub(super) fn present(&mut self, field: impl Display, value: &Value) -> bool {
        if value.text().is_empty() {
            self.required(field, "");
        }
        !value.text().is_empty()
    }

    /// An absent value passes.
    pub(super) fn one_of(&mut self, field: impl Display, value: &Value, allowed: &[&str]) {
        if !value.is_null() && !allowed.contains(&value.text()) {
            let allowed = allowed.iter().map(|it| format!("{it:?}")).collect::<Vec<_>>().join(", ");
            self.add(
                field,
                "FieldValueNotSupported",
                format!("Unsupported value: {value}: supported values: {allowed}"),
            );
        }
    }

    pub(super) fn format(&mut self, field: impl Display, text: &str, format: Format) {
        if !format.allows(text) {
            self.invalid(field, &text.into(), format.description());
        }
    }

    /// Checks members of `parent`, which is at `path`.
    pub(super) fn not_negative(&mut self, path: impl Display, parent: &Value, keys: &[&str]) {
        for key in keys.iter().filter(|key| parent[**key].integer() < 0) {
            self.invalid(format_args!("{path}.{key}"), &parent[*key], "must be greater than or equal to 0");
        }
    }

    pub(super) fn port(&mut self, field: impl Display, value: &Value) {
        if !(1..=65535).contains(&value.integer()) {
            self.invalid(field, value, "must be between 1 and 65535, inclusive");
        }
    }

    /// A string is a name, even if it has only digits.
    pub(super) fn port_or_name(&mut self, field: impl Display, value: &Value) {
        match value.as_str() {
            Some(name) => self.format(field, name, Format::PortName),
            None => self.port(field, value),
        }
    }

    pub(super) fn relative_path(&mut self, field: impl Display, path: &Value) {
        if path.text().starts_with('/') || path.text().split('/').any(|part| part == "..") {
            self.invalid(field, path, "must be a relative path, and must not contain '..'");
        }
    }

    pub(super) fn immutable(&mut self, new: &Value, old: &Value, paths: &[&str]) {
        for path in paths.iter().filter(|path| new.at(path) != old.at(path)) {
            self.invalid(path, new.at(path), "field is immutable");
        }
    }

    /// Checks that each item of a list has a name of its own, which is a DNS label.
    pub(super) fn unique_name<'a>(&mut self, path: impl Display, item: &'a Value, seen: &mut BTreeSet<&'a str>) {
        let name = &item["name"];
        if self.present(format_args!("{path}.name"), name) {
            self.format(format_args!("{path}.name"), name.text(), Format::Label);
            if !seen.insert(name.text()) {
                self.duplicate(format_args!("{path}.name"), name);
            }
        }
    }

    pub(super) fn labels(&mut self, field: impl Display, labels: &Value) {
        for (key, value) in labels.members() {
            self.format(&field, key, Format::QualifiedName);
            self.format(&field, value.text(), Format::LabelValue);
        }
    }

    pub(super) fn annotations(&mut self, field: impl Display, annotations: &Value) {
        for (key, _) in annotations.members() {
            self.format(&field, &key.to_lowercase(), Format::QualifiedName);
        }
        if annotations.members().map(|(key, value)| key.len() + value.text().len()).sum::<usize>() > ANNOTATIONS_LIMIT {
            self.too_long(field, ANNOTATIONS_LIMIT);
        }
    }

    pub(super) fn metadata(&mut self, metadata: &Value, name_format: Format) {
        if let Some(prefix) = metadata["generateName"].as_str().filter(|prefix| !prefix.is_empty())
            && !name_format.allows(&prefix.strip_suffix('-').map_or_else(|| prefix.into(), |rest| format!("{rest}a")))
        {
            self.invalid("metadata.generateName", &prefix.into(), name_format.description());
        }
        match metadata["name"].text() {
            "" => self.required("metadata.name", "name or generateName is required"),
            name => self.format("metadata.name", name, name_format),
        }
        self.labels("metadata.labels", &metadata["labels"]);
        self.annotations("metadata.annotations", &metadata["annotations"]);
        self.owners(&metadata["ownerReferences"]);
        let finalizers = &metadata["finalizers"];
        for finalizer in finalizers.items() {
            self.format("metadata.finalizers", finalizer.text(), Format::QualifiedName);
        }
        if finalizers.has("orphan") && finalizers.has("foregroundDeletion") {
            self.invalid(
                "metadata.finalizers",
                finalizers,
                "finalizer orphan and foregroundDeletion cannot be both set",
            );
        }
    }

    /// The kinds of the core group, and some others, want a finalizer to have a domain.
    pub(super) fn finalizer_domains(&mut self, path: &str, finalizers: &Value) {
        for (index, finalizer) in finalizers.items().iter().enumerate() {
            if !finalizer.text().contains('/')
                && !matches!(finalizer.text(), "kubernetes" | "orphan" | "foregroundDeletion")
            {
                let detail = "name is neither a standard finalizer name nor is it fully qualified";
                self.invalid(format_args!("{path}[{index}]"), finalizer, detail);
            }
        }
    }

    pub(super) fn metadata_update(&mut self, new: &Value, old: &Value) {
        let paths =
            ["metadata.name", "metadata.uid", "metadata.deletionTimestamp", "metadata.deletionGracePeriodSeconds"];
        self.immutable(new, old, &paths);
        let finalizers = new.at("metadata.finalizers").items().iter().map(Json::text);
        let added: Vec<_> = finalizers.filter(|name| !old.at("metadata.finalizers").has(name)).collect();
        if super::json::is_terminating(old) && !added.is_empty() {
            let detail = "no new finalizers can be added if the object is being deleted, found new finalizers";
            self.forbidden("metadata.finalizers", format_args!("{detail} {added:?}"));
        }
    }

    fn owners(&mut self, owners: &Value) {
        for owner in owners.items() {
            for key in ["apiVersion", "kind", "name", "uid"].into_iter().filter(|key| owner[key].text().is_empty()) {
                self.invalid(format_args!("metadata.ownerReferences.{key}"), &"".into(), "must not be empty");
            }
        }
        if owners.items().iter().filter(|owner| owner["controller"] == true).count() > 1 {
            self.invalid("metadata.ownerReferences", owners, "Only one reference can have Controller set to true");
        }
    }

    /// For errors in the options of a request, such as `ListOptions`.
    pub(super) fn of_options(self, kind: &str) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(Failure::invalid("meta.k8s.io", kind, "", &self.0)) }
    }
}
