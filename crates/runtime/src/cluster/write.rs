//! A write as a value, and the HTTP request that it becomes. No I/O.

use std::fmt;
use std::time::Duration;

use http::Method;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use super::Address;
use crate::cache::Entry;
use crate::client::{path, transport};
use crate::source::SourceError;

pub(super) const JSON: &str = "application/json";
/// No object has this resourceVersion, and an apply that creates an object ignores it.
const VERSION_OF_NO_OBJECT: &str = "1";

#[derive(Clone)]
pub(crate) struct Write {
    pub(crate) address: Address,
    pub(crate) subresource: Option<String>,
    pub(crate) verb: Verb,
    pub(crate) precondition: Precondition,
    pub(crate) field_manager: Option<String>,
    /// Whether the server refuses a field that it does not know, instead of dropping it.
    pub(crate) is_strict: bool,
    pub(crate) is_dry_run: bool,
}

#[derive(Clone)]
pub(crate) enum Verb {
    Create(Value),
    Replace(Value),
    Apply { body: Value, force: bool },
    Patch(Patch),
    Delete { propagation: Propagation, grace_period: Option<Duration> },
}

/// What the server must find, or else it refuses the write with a conflict.
#[derive(Clone, PartialEq)]
pub(crate) enum Precondition {
    None,
    Absent,
    Uid(String),
    Version { uid: Option<String>, resource_version: String },
}

/// A change to an object. See [`Context::patch`](crate::Context::patch).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Patch {
    /// RFC 7386: objects merge, a null removes, and a list is replaced whole.
    Merge(Value),
    /// Like `Merge`, but many lists merge by a key. Only built-in kinds take it.
    Strategic(Value),
    /// RFC 6902: a list of operations.
    Json(Value),
}

/// What becomes of the objects that a deleted one owns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub enum Propagation {
    /// They are deleted after it.
    #[default]
    Background,
    /// They are deleted before it.
    Foreground,
    /// They stay, and lose their reference to it.
    Orphan,
    /// As the object's own `orphan` or `foregroundDeletion` finalizer says, which any other choice removes. Without
    /// either, it is the server's default for the kind.
    #[serde(untagged)]
    Unchanged,
}

impl Precondition {
    /// The object must still be in this very state.
    pub(crate) fn unchanged(entry: &Entry) -> Self {
        Self::Version { uid: Some(entry.uid().into()), resource_version: entry.resource_version().into() }
    }

    /// The strictest precondition that can be made of what is known.
    pub(crate) fn of(uid: Option<String>, resource_version: Option<String>) -> Self {
        match (uid, resource_version) {
            (uid, Some(resource_version)) => Self::Version { uid, resource_version },
            (Some(uid), None) => Self::Uid(uid),
            (None, None) => Self::None,
        }
    }

    pub(crate) fn uid(&self) -> Option<&str> {
        match self {
            Self::Uid(uid) | Self::Version { uid: Some(uid), .. } => Some(uid),
            _ => None,
        }
    }

    pub(crate) fn resource_version(&self) -> Option<&str> {
        match self {
            Self::Version { resource_version, .. } => Some(resource_version),
            _ => None,
        }
    }

    /// A resourceVersion implies the UID, and gives a clearer error when it does not match.
    fn for_patch(&self) -> Option<(&'static str, &str)> {
        self.resource_version().map(|version| ("resourceVersion", version)).or(self.uid().map(|uid| ("uid", uid)))
    }
}

impl Patch {
    pub(crate) fn check_shape(&self) -> Result<(), &'static str> {
        match self {
            Self::Json(Value::Array(_)) => Ok(()),
            Self::Json(_) => Err("a JSON patch must be a list"),
            Self::Merge(body) | Self::Strategic(body) => {
                let is_sound = body.is_object() && (body["metadata"].is_object() || body["metadata"].is_null());
                is_sound.then_some(()).ok_or("a merge patch, and its metadata, must be objects")
            }
        }
    }

    /// Whether its author may have put a resourceVersion into it.
    pub(crate) fn sets_resource_version(&self) -> bool {
        match self {
            Self::Merge(body) | Self::Strategic(body) => body["metadata"].get("resourceVersion").is_some(),
            Self::Json(operations) => operations.as_array().into_iter().flatten().any(|operation| {
                matches!(operation["path"].as_str(), Some("" | "/metadata" | "/metadata/resourceVersion"))
            }),
        }
    }
}

impl Write {
    pub(crate) fn new(address: Address, verb: Verb, precondition: Precondition) -> Self {
        Self { address, subresource: None, verb, precondition, field_manager: None, is_strict: true, is_dry_run: false }
    }

    pub(crate) fn is_delete(&self) -> bool {
        matches!(self.verb, Verb::Delete { .. })
    }

    /// Whether it makes its object, if there is none.
    pub(crate) fn may_create(&self) -> bool {
        matches!(self.verb, Verb::Create(_) | Verb::Apply { .. })
            && self.subresource.is_none()
            && self.precondition.uid().is_none()
    }

    pub(super) fn request(&self) -> Result<(http::request::Builder, Vec<u8>), SourceError> {
        let Address { resource, key } = &self.address;
        let (method, content_type, body) = self.encode();
        let name = Some(key.name()).filter(|_| method != Method::POST || self.subresource.is_some());
        let rest: Vec<_> = name.into_iter().chain(self.subresource.as_deref()).collect();
        let path = path(resource, Some(key.namespace()).filter(|_| resource.is_namespaced()), &rest)?;

        let field_manager = self.field_manager.as_ref().filter(|_| !self.is_delete());
        let parameters = [
            field_manager.map(|manager| format!("fieldManager={}", transport::escape(manager))),
            matches!(self.verb, Verb::Apply { force: true, .. }).then(|| "force=true".into()),
            (self.is_strict && !self.is_delete()).then(|| "fieldValidation=Strict".into()),
            self.is_dry_run.then(|| "dryRun=All".into()),
        ];
        let query = parameters.into_iter().flatten().collect::<Vec<_>>().join("&");
        let uri = if query.is_empty() { path } else { format!("{path}?{query}") };
        let request = transport::get(&uri, JSON).method(method).header(CONTENT_TYPE, content_type);
        Ok((request, escaped(&body).into()))
    }

    /// Gives the method, the content type, and the body with the precondition in it.
    fn encode(&self) -> (Method, &'static str, Value) {
        let precondition = &self.precondition;
        let with_metadata = |body: &Value, members: &[Option<(&str, &str)>]| {
            let mut body = body.clone();
            members.iter().flatten().for_each(|(member, value)| body["metadata"][member] = json!(value));
            body
        };
        match &self.verb {
            Verb::Create(body) => (Method::POST, JSON, body.clone()),
            Verb::Replace(body) => (Method::PUT, JSON, body.clone()),
            Verb::Apply { body, .. } => {
                let if_absent = (*precondition == Precondition::Absent).then_some(VERSION_OF_NO_OBJECT);
                let version = precondition.resource_version().or(if_absent).map(|version| ("resourceVersion", version));
                // Only the UID keeps an apply from making an object again that has been deleted.
                let uid = precondition.uid().map(|uid| ("uid", uid));
                (Method::PATCH, "application/apply-patch+yaml", with_metadata(body, &[version, uid]))
            }
            Verb::Patch(Patch::Merge(body)) => {
                (Method::PATCH, "application/merge-patch+json", with_metadata(body, &[precondition.for_patch()]))
            }
            Verb::Patch(Patch::Strategic(body)) => {
                let body = with_metadata(body, &[precondition.for_patch()]);
                (Method::PATCH, "application/strategic-merge-patch+json", body)
            }
            Verb::Patch(Patch::Json(operations)) => {
                let first = precondition.for_patch().map(
                    |(member, value)| json!({"op": "replace", "path": format!("/metadata/{member}"), "value": value}),
                );
                let rest = operations.as_array().into_iter().flatten().cloned();
                (Method::PATCH, "application/json-patch+json", first.into_iter().chain(rest).collect())
            }
            Verb::Delete { propagation, grace_period } => {
                let options = json!({
                    "preconditions": {"uid": precondition.uid(), "resourceVersion": precondition.resource_version()},
                    "propagationPolicy": propagation,
                    "gracePeriodSeconds": grace_period.map(|period| period.as_secs()),
                    // The server ignores the query of a delete that has a body.
                    "dryRun": self.is_dry_run.then_some(["All"]),
                });
                (Method::DELETE, JSON, options)
            }
        }
    }
}

/// Such as `patch status of pods "default/web"`.
impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.verb {
            Verb::Create(_) => "create ",
            Verb::Replace(_) => "replace ",
            Verb::Apply { .. } => "apply ",
            Verb::Patch(_) => "patch ",
            Verb::Delete { .. } => "delete ",
        })?;
        self.subresource.iter().try_for_each(|name| write!(f, "{name} of "))?;
        self.address.fmt(f)
    }
}

fn escaped(body: &Value) -> String {
    let needs_escape = |character: char| {
        // The server keeps a raw field, such as a ControllerRevision's `data`, as it was sent, and Go compares those bytes.
        let is_escaped_by_go = matches!(character, '<' | '>' | '&' | '\u{2028}' | '\u{2029}');
        // The server parses an apply as YAML, which refuses these or takes them for line breaks.
        let is_special_in_yaml = matches!(character, '\u{7f}'..='\u{9f}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
        is_escaped_by_go || is_special_in_yaml
    };
    let json = body.to_string();
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        match needs_escape(character) {
            true => text.push_str(&format!("\\u{:04x}", u32::from(character))),
            false => text.push(character),
        }
    }
    text
}
