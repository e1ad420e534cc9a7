//! A pod template as JSON, so that a field which is newer than this program still reaches the pods.

use kube_lookout::Object;
use kube_lookout::cache::DecodeError;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(super) struct Template(Value);

impl Template {
    /// That of any workload.
    pub(super) fn of<T>(owner: &Object<T>) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct View {
            spec: Spec,
        }
        #[derive(Deserialize)]
        struct Spec {
            template: Value,
        }
        Ok(Self::new(owner.view::<View>()?.spec.template))
    }

    /// Nulls and empty lists are dropped, since servers and encodings differ in them.
    pub(super) fn new(mut template: Value) -> Self {
        remove_blanks(&mut template);
        Self(if template["metadata"].is_object() {
            template
        } else {
            json!({"metadata": {}, "spec": template["spec"]})
        })
    }

    /// With `None`, removes it.
    pub(super) fn with_label(mut self, key: &str, value: Option<&str>) -> Self {
        self.0["metadata"]["labels"][key] = json!(value);
        remove_blanks(&mut self.0["metadata"]);
        self
    }

    pub(super) fn labels(&self) -> &Value {
        &self.0["metadata"]["labels"]
    }

    pub(super) fn pod(&self, generate_name: &str) -> Value {
        let [labels, annotations, finalizers] =
            ["labels", "annotations", "finalizers"].map(|member| &self.0["metadata"][member]);
        let metadata = json!({"generateName": generate_name, "labels": labels, "annotations": annotations, "finalizers": finalizers});
        json!({"metadata": metadata, "spec": self.0["spec"]})
    }
}

/// A hash for a name. It has no vowels, and is the one by which upstream names a ControllerRevision.
pub(super) fn name_hash(content: &impl Serialize, collisions: i32) -> String {
    let mut content = json!(content);
    content.sort_all_objects();
    let as_go_writes = |character| match character {
        '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => format!("\\u{:04x}", u32::from(character)),
        plain => plain.into(),
    };
    let text: String = content.to_string().chars().map(as_go_writes).chain([collisions.to_string()]).collect();
    let fnv1 = text.bytes().fold(0x811c_9dc5_u32, |hash, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte));
    fnv1.to_string().bytes().map(|digit| char::from(b"456789bcdf"[usize::from(digit - b'0')])).collect()
}

pub(super) fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = Value::Array(vec![item]),
    }
}

fn remove_blanks(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, member| {
            remove_blanks(member);
            !member.is_null() && member.as_array().is_none_or(|items| !items.is_empty())
        }),
        Value::Array(items) => items.iter_mut().for_each(remove_blanks),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_upstreams() {
        assert_eq!(name_hash(&json!({"spec": {"template": {"$patch": "replace"}}}), 0), "589f85db5b");
    }
}
