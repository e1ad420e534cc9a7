//! Whether the state in a reply is the writer's own doing. A write that changes nothing is answered with the present state,
//! which may be someone else's edit. No I/O.

use kube_lookout_wire::ManagedFields;
use serde_json::{Value, json};

use super::difference::is_confined;
use crate::Object;
use crate::cache::stable_hash;
use crate::cluster::{Call, Reply};

const VERSION_PATH: &str = "/metadata/resourceVersion";

impl Call {
    /// The version that the object must have had for the write to succeed.
    pub(super) fn guard(&self) -> Option<&str> {
        match &self.body {
            Value::Array(operations) => {
                operations.first().filter(|first| first["path"] == VERSION_PATH)?["value"].as_str()
            }
            body => body.pointer(VERSION_PATH).or(body.pointer("/preconditions/resourceVersion"))?.as_str(),
        }
    }

    /// Whether it alone accounts for the step from one state to the other.
    pub(super) fn explains(&self, before: &Object<()>, after: &Reply, is_whole: bool) -> bool {
        let is_same_object = before.uid() == after.metadata.uid;
        let is_next = self.guard() == Some(before.resource_version())
            || before.resource_version() == after.metadata.resource_version;
        let is_within = || match is_whole {
            true => {
                let after = before.resource().wire_kind(false).decode(after.raw(), ManagedFields::Skip).ok();
                before.view().ok().zip(after).is_some_and(|(old, new)| is_confined(&old, &new, &self.fields()))
            }
            false => after.metadata.generation == before.generation(),
        };
        is_same_object && (is_next || is_within())
    }

    /// Equal for writes that ask for the same.
    pub(super) fn signature(&self) -> u64 {
        let mut body = self.body.clone();
        body.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("resourceVersion"));
        stable_hash((&self.address, body))
    }

    /// An object with a member for each that the write may change.
    fn fields(&self) -> Value {
        let mut fields = match &self.body {
            _ if self.verb == "delete" => return json!({"metadata": true}),
            Value::Array(operations) => {
                let mut fields = json!({"metadata": {}});
                let paths = operations.iter().filter_map(|operation| operation["path"].as_str());
                paths.for_each(|path| mark(&mut fields, path));
                fields
            }
            body => body.clone(),
        };
        for path in [VERSION_PATH, "/metadata/generation"] {
            mark(&mut fields, path);
        }
        fields
    }
}

fn mark(mut fields: &mut Value, path: &str) {
    for step in path.split('/').skip(1) {
        let Value::Object(members) = fields else { return };
        fields = members.entry(step.replace("~1", "/").replace("~0", "~")).or_insert(json!({}));
    }
    *fields = json!(true);
}
