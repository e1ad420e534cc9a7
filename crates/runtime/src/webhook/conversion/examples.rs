//! The last few whole objects of each version, whose values make placeholders that a conversion accepts.
//!
//! Server-side apply has the whole object converted just before it sends the partial ones.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

const KEPT_PER_VERSION: usize = 4;

/// By `apiVersion` and `kind`, the newest first.
#[derive(Default)]
pub(super) struct Examples(Mutex<BTreeMap<[String; 2], VecDeque<Arc<Value>>>>);

impl Examples {
    pub(super) fn remember(&self, object: &Value) {
        let mut all = self.0.lock();
        let kept = all.entry(type_of(object)).or_default();
        kept.retain(|other| **other != *object);
        kept.push_front(Arc::new(object.clone()));
        kept.truncate(KEPT_PER_VERSION);
    }

    pub(super) fn like(&self, object: &Value) -> Vec<Arc<Value>> {
        self.0.lock().get(&type_of(object)).into_iter().flatten().cloned().collect()
    }
}

fn type_of(object: &Value) -> [String; 2] {
    ["apiVersion", "kind"].map(|member| object[member].as_str().unwrap_or_default().into())
}
