//! What a request asks for, read from its method, path, query and headers.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::request::Parts;
use http::{HeaderName, Method};
use percent_encoding::percent_decode_str;

use super::failure::{Failure, Result};

const KNOWN_PARAMETERS: [&str; 18] = [
    "allowWatchBookmarks",
    "continue",
    "dryRun",
    "fieldManager",
    "fieldSelector",
    "fieldValidation",
    "force",
    "gracePeriodSeconds",
    "labelSelector",
    "limit",
    "orphanDependents",
    "pretty",
    "propagationPolicy",
    "resourceVersion",
    "resourceVersionMatch",
    "sendInitialEvents",
    "timeout",
    "timeoutSeconds",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Apply,
    Delete,
    DeleteCollection,
}

/// A request about a resource. What its path leaves out is empty.
#[derive(Debug, Clone)]
pub(crate) struct RequestInfo {
    pub(crate) verb: Verb,
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) plural: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) subresource: String,
    parameters: BTreeMap<String, String>,
}

/// A request extension. A get, list or watch with `resourceVersion=0` is answered as of this revision.
#[derive(Clone)]
pub(crate) struct StaleAt(pub(crate) u64);

impl Verb {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Apply => "apply",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
        }
    }

    pub(crate) fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::List | Self::Watch)
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl RequestInfo {
    /// `None` for discovery, and for any other path that names no resource.
    pub(crate) fn parse(head: &Parts) -> Option<Self> {
        let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let segments: Vec<_> = path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let name = rest.get(1).copied().unwrap_or_default();
        let query = head.uri.query().unwrap_or_default();
        let mut parameters: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let is_watch = parameters.remove("watch").is_some_and(|value| is_true(&value));
        let verb = match head.method {
            Method::GET if !name.is_empty() => Verb::Get,
            Method::GET if is_watch => Verb::Watch,
            Method::GET => Verb::List,
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH if content_type(head).starts_with("application/apply-patch") => Verb::Apply,
            Method::PATCH => Verb::Patch,
            Method::DELETE if name.is_empty() => Verb::DeleteCollection,
            Method::DELETE => Verb::Delete,
            _ => return None,
        };
        Some(Self {
            verb,
            group: group.into(),
            version: version.into(),
            plural: (*rest.first()?).into(),
            namespace: namespace.into(),
            name: name.into(),
            subresource: rest.get(2..).unwrap_or_default().join("/"),
            parameters,
        })
    }

    /// A query parameter, or `""`.
    pub(crate) fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        self.parameters.get(name).map(|value| is_true(value))
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let text = Some(self.parameter(name)).filter(|text| !text.is_empty());
        let not_a_number = |text| Failure::bad_request(format_args!("{name} must be a number, and is {text:?}"));
        text.map(|text| text.parse().map_err(|_| not_a_number(text))).transpose()
    }

    pub(super) fn refuse_unknown_parameters(&self) -> Result<()> {
        match self.parameters.keys().find(|name| !KNOWN_PARAMETERS.contains(&name.as_str())) {
            Some(name) => Err(Failure::unmodelled(format_args!("the query parameter {name}"))),
            None => Ok(()),
        }
    }

    /// The `fieldManager`, or else the product that the User-Agent names.
    pub(super) fn field_manager<'a>(&'a self, head: &'a Parts) -> &'a str {
        let product = header(head, &USER_AGENT).split('/').next().unwrap_or_default();
        [self.parameter("fieldManager"), product].into_iter().find(|name| !name.is_empty()).unwrap_or("unknown")
    }
}

fn is_true(value: &str) -> bool {
    value != "0" && !value.eq_ignore_ascii_case("false")
}

pub(super) fn header<'a>(head: &'a Parts, name: &HeaderName) -> &'a str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The media type of the body, without its parameters.
pub(super) fn content_type(head: &Parts) -> &str {
    header(head, &CONTENT_TYPE).split(';').next().unwrap_or_default().trim()
}

/// Chooses among the media types that the client accepts, and says whether the choice is metadata only.
pub(super) fn wants_metadata_only(head: &Parts, verb: Verb) -> Result<bool> {
    let accepted = header(head, &ACCEPT);
    let is_list = matches!(verb, Verb::List | Verb::DeleteCollection);
    for offer in accepted.split(',') {
        let mut parts = offer.split(';').map(str::trim);
        if !matches!(parts.next(), Some("" | "application/json" | "application/*" | "*/*")) {
            continue;
        }
        match parts.find_map(|part| part.strip_prefix("as=")) {
            None => return Ok(false),
            Some("PartialObjectMetadataList") if is_list => return Ok(true),
            Some("PartialObjectMetadata") if !is_list => return Ok(true),
            Some(form @ ("PartialObjectMetadata" | "PartialObjectMetadataList")) => {
                return Err(Failure::new(406, "NotAcceptable", format_args!("a {verb} cannot be answered as {form}")));
            }
            Some(_) => {}
        }
    }
    Err(Failure::unmodelled(format_args!("replies in {accepted}; accept application/json")))
}
