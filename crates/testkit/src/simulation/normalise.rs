//! Removes from the objects what the server or the cluster chooses anew in each run. No I/O.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::Setup;
use super::history::{Objects, is_bookkeeping, key, metadata, owner_references};
use super::user::EDIT_ANNOTATION;
use crate::server::ObjectId;

pub(super) const LIVE_UID: &str = "(the UID of an object)";
/// They differ whenever an end is reached by more or fewer writes.
const COUNTERS: [&str; 3] = ["resourceVersion", "managedFields", "generation"];
/// The server, the scheduler or a node picks these from so few values that two runs may agree by chance.
const ALLOCATED: [&str; 11] = [
    "clusterIP",
    "clusterIPs",
    "nodePort",
    "healthCheckNodePort",
    "nodeName",
    "podIP",
    "podIPs",
    "hostIP",
    "hostIPs",
    "containerID",
    "volumeName",
];

struct Normaliser<'a> {
    ignored: &'a [String],
    uids: BTreeSet<&'a str>,
    /// These are of the object at hand.
    generation: &'a Value,
    is_claim: bool,
    path: String,
}

/// Gives the objects by kind, and then by namespace and name.
pub(super) fn normalise(objects: &Objects, setup: &Setup) -> Value {
    let uids = objects.values().map(|object| metadata(object, "uid")).collect();
    let mut normaliser = Normaliser {
        ignored: &setup.ignored_fields,
        uids,
        generation: &Value::Null,
        is_claim: false,
        path: String::new(),
    };
    let mut kinds = Value::Object(Map::new());
    for (id, object) in
        objects.iter().filter(|(id, object)| is_compared(id, object, setup) && !is_rollout_history(id, object))
    {
        normaliser.generation = &object["metadata"]["generation"];
        normaliser.is_claim = id.plural == "persistentvolumeclaims";
        kinds[object["kind"].as_str().unwrap_or_default()][key(&id.namespace, &id.name)] = normaliser.value("", object);
    }
    kinds
}

pub(super) fn is_compared(id: &ObjectId, object: &Value, setup: &Setup) -> bool {
    let is_ignored = setup.ignored_kinds.iter().any(|kind| object["kind"] == **kind);
    let is_definition = id.plural == "customresourcedefinitions";
    !is_ignored && !is_bookkeeping(&id.group, &id.plural) && !is_definition
}

/// Which past revisions a Deployment or a StatefulSet has depends on which edits its controller saw.
pub(super) fn is_rollout_history(id: &ObjectId, object: &Value) -> bool {
    let is_owned_by = |kind: &str| owner_references(object).iter().any(|owner| owner["kind"] == kind);
    match (&*id.group, &*id.plural) {
        ("apps", "replicasets") => object["spec"]["replicas"] == 0 && is_owned_by("Deployment"),
        ("apps", "controllerrevisions") => is_owned_by("StatefulSet") || is_owned_by("DaemonSet"),
        _ => false,
    }
}

impl Normaliser<'_> {
    fn value(&mut self, name: &str, value: &Value) -> Value {
        match value {
            _ if ALLOCATED.contains(&name) => "(allocated)".into(),
            Value::Number(_) if name == "observedGeneration" => {
                if value == self.generation { "(the current generation)" } else { "(an earlier generation)" }.into()
            }
            Value::Object(members) => self.members(members.iter().map(|(name, member)| (&**name, member))),
            Value::Array(items) => match by_type(items).filter(|_| name == "conditions") {
                Some(conditions) => self.members(conditions.into_iter()),
                None => {
                    let mut items = Vec::from_iter(items.iter().map(|item| self.value("", item)));
                    if matches!(name, "finalizers" | "ownerReferences") && items.len() > 1 {
                        items.sort_by_cached_key(Value::to_string);
                    }
                    items.into()
                }
            },
            Value::String(text) if is_time(text) => "(a time)".into(),
            Value::String(text) if is_uuid(text) && self.uids.contains(&**text) => LIVE_UID.into(),
            _ => value.clone(),
        }
    }

    fn members<'v>(&mut self, members: impl Iterator<Item = (&'v str, &'v Value)>) -> Value {
        let mut kept = Map::new();
        let parent = self.path.len();
        let is_metadata = self.path == ".metadata";
        for (name, member) in members {
            self.path.extend([".", name]);
            let is_ignored = |path: &String| self.path.strip_suffix(path).is_some_and(|rest| rest.ends_with('.'));
            let is_dropped = member.is_null()
                || [EDIT_ANNOTATION, "deployment.kubernetes.io/revision"].contains(&name)
                // A new claim is served as pending, but is stored with no phase until its next write.
                || self.is_claim && self.path == ".status.phase" && member == "Pending"
                || is_metadata && COUNTERS.contains(&name)
                || self.ignored.iter().any(is_ignored);
            if !is_dropped {
                let member = self.value(name, member);
                if name != "annotations" || member.as_object().is_none_or(|members| !members.is_empty()) {
                    kept.insert(name.into(), member);
                }
            }
            self.path.truncate(parent);
        }
        kept.into()
    }
}

/// `None` unless each condition has a type of its own.
fn by_type(conditions: &[Value]) -> Option<Vec<(&str, &Value)>> {
    let typed: Vec<_> = conditions.iter().map(|it| Some((it["type"].as_str()?, it))).collect::<Option<_>>()?;
    (BTreeSet::from_iter(typed.iter().map(|(name, _)| name)).len() == typed.len()).then_some(typed)
}

fn is_time(text: &str) -> bool {
    text.as_bytes().get(10) == Some(&b'T') && text.parse::<jiff::Timestamp>().is_ok()
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36 && text.as_bytes()[8] == b'-'
}
