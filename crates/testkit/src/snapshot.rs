//! The objects of a namespace, without what differs from one run of a scenario to the next.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::error::Step;
use crate::{Kubectl, Result};

/// So does any member whose name ends in `Time`, `Timestamp` or `At`.
const UNSTABLE: &str =
    "uid resourceVersion managedFields namespace clusterIP clusterIPs nodePort podIP podIPs hostIP hostIPs";
const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Clone)]
pub(crate) struct Normaliser {
    ignored: Vec<String>,
}

/// Each object as the paths and values of its fields, in an order that does not depend on their names.
#[derive(PartialEq)]
pub(crate) struct Snapshot(Vec<(String, BTreeSet<String>)>);

impl Default for Normaliser {
    fn default() -> Self {
        Self { ignored: UNSTABLE.split(' ').map(String::from).collect() }
    }
}

impl Normaliser {
    pub(crate) fn ignore(&mut self, member: &str) {
        self.ignored.push(member.into());
    }

    pub(crate) fn snapshot(&self, kubectl: &Kubectl, resources: &str) -> Result<Snapshot> {
        let mut text = kubectl.run(["get", resources, "-o", "json"])?.replace(kubectl.namespace(), "NAMESPACE");
        let items = |text: &str| {
            serde_json::from_str::<Value>(text).step("read kubectl's list").map(|mut list| list["items"].take())
        };
        let (objects, mut stand_ins) = (items(&text)?, Vec::new());
        for metadata in objects.as_array().into_iter().flatten().map(|object| &object["metadata"]) {
            let [name, prefix, uid] =
                ["name", "generateName", "uid"].map(|member| metadata[member].as_str().unwrap_or_default());
            // A StatefulSet's pod has a prefix too, but its name is fixed.
            stand_ins.extend((!prefix.is_empty() && name.len() == prefix.len() + 5).then_some((name, prefix)));
            stand_ins.push((uid, "UID"));
            stand_ins.extend(metadata["labels"][TEMPLATE_HASH].as_str().map(|hash| (hash, "HASH")));
        }
        stand_ins.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
        stand_ins.into_iter().for_each(|(unstable, stand_in)| text = text.replace(unstable, stand_in));

        let mut described = Vec::new();
        for object in items(&text)?.as_array_mut().into_iter().flatten() {
            // The same end may be reached by more or fewer edits.
            let generation = object["metadata"]["generation"].take();
            if let Some(observed) = object.pointer_mut("/status/observedGeneration") {
                *observed = json!(if *observed == generation { "current" } else { "behind" });
            }
            let mut fields = BTreeSet::new();
            self.flatten("", object, &mut fields);
            described.push((format!("{} {}", object["kind"], object["metadata"]["name"]).replace('"', ""), fields));
        }
        described.sort();
        Ok(Snapshot(described))
    }

    fn flatten(&self, path: &str, value: &Value, fields: &mut BTreeSet<String>) {
        match value {
            Value::Object(members) if !members.is_empty() => {
                for (name, member) in
                    members.iter().filter(|(name, member)| !self.ignored.contains(name) && !member.is_null())
                {
                    let is_time = ["Time", "Timestamp", "At"].iter().any(|ending| name.ends_with(ending));
                    self.flatten(&format!("{path}.{name}"), if is_time { &Value::Bool(true) } else { member }, fields);
                }
            }
            Value::Array(items) => {
                for (place, item) in items.iter().enumerate() {
                    let key = item["type"]
                        .as_str()
                        .filter(|_| path.ends_with(".conditions"))
                        .map_or(place.to_string(), String::from);
                    self.flatten(&format!("{path}[{key}]"), item, fields);
                }
            }
            _ => _ = fields.insert(format!("{path}: {value}")),
        }
    }
}

impl Snapshot {
    /// What it has that the other lacks, and the reverse.
    pub(crate) fn instead_of(&self, other: &Self) -> String {
        let names = |snapshot: &Self| snapshot.0.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>().join(", ");
        if names(self) != names(other) {
            return format!("\n  {}\ninstead of\n  {}", names(self), names(other));
        }
        let extra = |one: &Self, other: &Self| {
            let pairs = one.0.iter().zip(&other.0);
            pairs
                .flat_map(|((name, one), (_, other))| {
                    one.difference(other).map(move |field| format!("\n  {name} {field}"))
                })
                .collect::<String>()
        };
        format!("{}\ninstead of{}", extra(self, other), extra(other, self))
    }
}
