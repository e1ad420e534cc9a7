//! All that has happened in one run, and the objects as they are now.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::time::Instant;

use crate::server::{Json, ObjectId, RequestInfo, is_terminating};

pub(super) type Objects = BTreeMap<ObjectId, Arc<Value>>;

pub(super) struct History {
    started: Instant,
    pub(super) entries: Vec<(Duration, Entry)>,
    /// The state of the outside system is among them, as one object.
    pub(super) objects: Objects,
}

pub(super) enum Entry {
    /// A step of the scenario, a fault, or the start or end of a process.
    Note(String),
    /// `refusal` is the body of a reply that is no success.
    Request {
        actor: Actor,
        request: RequestInfo,
        code: u16,
        refusal: Option<Bytes>,
    },
    Change(Change),
}

pub(super) struct Change {
    pub(super) actor: Actor,
    /// Whether its request reached the server late.
    pub(super) is_late: bool,
    pub(super) id: ObjectId,
    pub(super) before: Option<Arc<Value>>,
    pub(super) after: Option<Arc<Value>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Actor {
    /// The replica's number, from 1.
    Operator(usize),
    User,
    /// The garbage collector, the cluster's other controllers, or its nodes.
    Cluster,
}

impl History {
    pub(super) fn new(objects: Objects) -> Self {
        Self { started: Instant::now(), entries: Vec::new(), objects }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn record(&mut self, entry: Entry) {
        if let Entry::Change(Change { id, after, .. }) = &entry {
            match after {
                Some(object) => self.objects.insert(id.clone(), object.clone()),
                None => self.objects.remove(id),
            };
        }
        self.entries.push((self.elapsed(), entry));
    }

    pub(super) fn changes(&self) -> impl DoubleEndedIterator<Item = &Change> {
        self.entries.iter().filter_map(|(_, entry)| match entry {
            Entry::Change(change) => Some(change),
            _ => None,
        })
    }
}

impl Change {
    /// The object after the change, or before it if it was removed.
    pub(super) fn object(&self) -> &Value {
        self.after.as_deref().or(self.before.as_deref()).unwrap_or(&Value::Null)
    }

    /// Whether this is the change that first asks for the object's deletion.
    pub(super) fn begins_deletion(&self) -> bool {
        self.before.as_deref().is_some_and(|before| !is_terminating(before))
            && self.after.as_deref().is_none_or(is_terminating)
    }
}

impl Actor {
    /// Its name for the server.
    pub(super) fn user(self) -> &'static str {
        match self {
            Self::Operator(_) => "operator",
            Self::User => "user",
            Self::Cluster => "cluster",
        }
    }

    pub(super) fn is_operator(self) -> bool {
        matches!(self, Self::Operator(_))
    }
}

impl std::fmt::Display for Actor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Operator(replica @ 2..) => write!(f, "replica {replica}"),
            other => write!(f, "the {}", other.user()),
        }
    }
}

pub(super) fn outside_id() -> ObjectId {
    ObjectId { group: String::new(), plural: String::new(), namespace: String::new(), name: String::new() }
}

/// Leases and Events are written all the time, and are no part of the state that runs are compared by.
pub(super) fn is_bookkeeping(group: &str, plural: &str) -> bool {
    matches!((group, plural), ("coordination.k8s.io", "leases") | ("" | "events.k8s.io", "events"))
}

pub(super) fn metadata<'a>(object: &'a Value, member: &str) -> &'a str {
    object["metadata"][member].text()
}

pub(super) fn is_custom(id: &ObjectId) -> bool {
    id.group.contains('.') && !id.group.ends_with(".k8s.io")
}

/// Whether a finalizer is one that keeps a claim or a volume while it is in use.
pub(super) fn is_protection(finalizer: &str) -> bool {
    matches!(finalizer, "kubernetes.io/pvc-protection" | "kubernetes.io/pv-protection")
}

/// Empty for a Lease that has none.
pub(super) fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].text()
}

/// The value at a path of member names and list indexes.
pub(super) fn at<'a>(value: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(value, |value, name| match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => value.get(name),
    })
}

pub(super) fn owner_references(object: &Value) -> &[Value] {
    object["metadata"]["ownerReferences"].items()
}

pub(super) fn finalizers(object: &Value) -> impl Iterator<Item = &str> {
    object["metadata"]["finalizers"].items().iter().filter_map(Value::as_str)
}

/// `namespace/name`, or the name of an object that has no namespace.
pub(super) fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}") }
}

/// Such as `Secret default/password`.
pub(super) fn title(object: &Value) -> String {
    let kind = object["kind"].text();
    format!("{kind} {}", key(metadata(object, "namespace"), metadata(object, "name"))).trim_end().into()
}
