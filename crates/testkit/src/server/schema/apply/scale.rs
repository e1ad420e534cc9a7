//! Who owns the number of replicas across a write to the `scale` subresource.
//!
//! The server makes a Scale from the parent and calls [`copy_owners_to_scale`]. It updates or applies that Scale as it
//! would any object, with the API version `autoscaling/v1` and the subresource `scale`. Then it calls
//! [`copy_owners_from_scale`]. The Scale in a reply has no managedFields.

use serde_json::Value;

use super::field_set::FieldSet;
use super::owners::{Entry, Operation, Owner, Owners, store_entries};

const SCALE_REPLICAS: &[&str] = &["spec", "replicas"];

/// Makes those who own `replicas_path` in the parent the owners of the Scale's `spec.replicas`.
pub(crate) fn copy_owners_to_scale(parent: &Value, replicas_path: &[&str], scale: &mut Value) {
    owners_of(parent, replicas_path, "autoscaling/v1", SCALE_REPLICAS).store_in(scale);
}

/// Makes those who own the Scale's `spec.replicas`, and nobody else, the owners of `replicas_path` in the parent.
///
/// As on the real server, an entry gets no new time, and an updater's is stored beside any other of the same manager.
/// The next write reads only the later of two such entries.
pub(crate) fn copy_owners_from_scale(scale: &Value, replicas_path: &[&str], parent: &mut Value) {
    let api_version = parent["apiVersion"].as_str().unwrap_or_default();
    let mut owners = Owners::of(parent);
    let mut updaters = Vec::new();
    let mut appliers = Vec::new();
    for (owner, entry) in owners_of(scale, SCALE_REPLICAS, api_version, replicas_path).0 {
        match (&owner.operation, owners.0.get(&owner)) {
            (Operation::Apply, Some(earlier)) => {
                appliers.push((owner, Entry { fields: entry.fields, ..earlier.clone() }));
            }
            (Operation::Apply, None) => appliers.push((owner, Entry { time: None, ..entry })),
            _ => updaters.push((owner, Entry { time: None, ..entry })),
        }
    }
    owners.disown(&FieldSet::of_path(replicas_path));
    appliers.into_iter().for_each(|(owner, entry)| owners.add(owner, entry));
    store_entries(owners.0.into_iter().chain(updaters), parent);
}

/// The owners of `path` in `object`, as owners of `new_path` in another API version.
fn owners_of(object: &Value, path: &[&str], api_version: &str, new_path: &[&str]) -> Owners {
    let field = FieldSet::of_path(path);
    let owning = Owners::of(object).0.into_iter().filter(|(_, entry)| !entry.fields.intersection(&field).is_empty());
    let converted = owning.map(|(owner, entry)| {
        let operation = match owner.operation {
            Operation::Apply => Operation::Apply,
            Operation::Update { .. } => Operation::Update { api_version: api_version.into() },
        };
        let entry = Entry { api_version: api_version.into(), time: entry.time, fields: FieldSet::of_path(new_path) };
        (Owner { operation, ..owner }, entry)
    });
    Owners(converted.collect())
}
