//! Tells a child that is applied only while a list lacks it from one that every reconcile applies.
//!
//! A reconcile that lists a child and does not name it may have dropped the child, or may have left it alone because
//! it exists. Its calls are the same either way, so the answer comes from earlier reconciles. It is kept in an
//! annotation on the child, where it outlasts a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Reconcile;
use super::apply::{Apply, Role};
use super::reconcile::kind_id;
use crate::Object;
use crate::cache::Entry;
use crate::cluster::{Address, KeyEvent, Reader, Result};
use crate::hash::stable_hash;

/// On a child that was made after a list of its kind, until a reconcile applies it although nothing is missing.
pub(super) const APPLIED_WHILE_MISSING: &str = "lookout/applied-while-missing";

/// Children that a key has pruned, by the hash of their address.
#[derive(Default)]
pub(super) struct Pruned {
    /// The last reconcile that pruned any, and those that it pruned.
    latest: (u64, Vec<u64>),
    /// Those that the very next reconcile made again. They keep the annotation, or each would be pruned and made for ever.
    made_again: BTreeSet<u64>,
}

impl Reconcile {
    pub(super) fn note_pruned(&self, child: &Address) {
        let mut parts = self.retained.lock();
        let latest = &mut parts.pruned.get_or_insert_default().latest;
        if latest.0 != self.number {
            *latest = (self.number, Vec::new());
        }
        latest.1.push(stable_hash(child));
    }

    /// Decides whether this reconcile's applies to a child carry the annotation. `seen` is the child before the apply.
    pub(super) fn decide_annotation(&self, apply: &Apply, seen: Option<&Arc<Entry>>) -> Result<()> {
        if apply.role == Role::Child
            && seen.map_or_else(|| Ok(self.has_listed(&apply.address.resource)), is_annotated)?
        {
            self.calls.lock().applied_while_missing.insert(self.id(apply));
        }
        if apply.role == Role::Child && seen.is_none() {
            // The child was missing for this reconcile, even if the apply then finds that an earlier create has landed.
            self.calls.lock().changed_child_kinds.insert(kind_id(&apply.address.resource.api().plural));
            if let Some(Pruned { latest: (number, pruned), made_again }) = self.retained.lock().pruned.as_deref_mut() {
                let child = stable_hash(&apply.address);
                made_again.extend((*number + 1 == self.number && pruned.contains(&child)).then_some(child));
            }
        }
        Ok(())
    }

    /// The apply as it is to be sent.
    pub(super) fn with_annotation(&self, apply: &Arc<Apply>) -> Arc<Apply> {
        let mut apply = apply.clone();
        if self.carries_annotation(&apply) {
            Arc::make_mut(&mut apply).body["metadata"]["annotations"][APPLIED_WHILE_MISSING] = json!("true");
        }
        apply
    }

    /// Notes the outcome of an apply that was sent.
    pub(super) fn note_applied(&self, apply: &Apply, before: Option<&Entry>, after: &Entry) {
        if apply.role == Role::Child && before.is_none_or(|it| it.resource_version() != after.resource_version()) {
            self.calls.lock().changed_child_kinds.insert(kind_id(&apply.address.resource.api().plural));
        }
        // A key's own write is no trigger, and the next reconcile might otherwise be the one that drops the child.
        if before.is_none() && self.carries_annotation(apply) && !self.is_dry_run() {
            self.key().notify(KeyEvent::Other("it made a child after a list of that kind"));
        }
    }

    /// Takes the annotation off each child that this reconcile applied although it changed no child of the kind. A
    /// reconcile that did change one may have been replacing a password, or making the rest of a set.
    pub(super) async fn remove_annotations(self: &Arc<Self>) -> Result<()> {
        let annotated = self.calls.lock().applied_while_missing.clone();
        // Removing an annotation is itself a change to a child.
        let changed_kinds = self.calls.lock().changed_child_kinds.clone();
        for id in annotated {
            let calls = self.calls.lock().applies.get(&id).cloned().unwrap_or_default();
            let keeps_annotation = |child: &Address| {
                changed_kinds.contains(&kind_id(&child.resource.api().plural))
                    || self
                        .retained
                        .lock()
                        .pruned
                        .as_ref()
                        .is_some_and(|it| it.made_again.contains(&stable_hash(child)))
            };
            if !calls.iter().any(|call| keeps_annotation(&call.apply.address)) {
                self.calls.lock().applied_while_missing.remove(&id);
                self.resend(&calls).await?;
            }
        }
        Ok(())
    }

    fn carries_annotation(&self, apply: &Apply) -> bool {
        let annotated = &self.calls.lock().applied_while_missing;
        apply.role == Role::Child && !annotated.is_empty() && annotated.contains(&self.id(apply))
    }
}

fn is_annotated(child: &Arc<Entry>) -> Result<bool> {
    #[derive(Deserialize)]
    struct View {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(default)]
        annotations: BTreeMap<String, IgnoredAny>,
    }
    Ok(Object::<()>::new(child.clone()).view::<View>()?.metadata.annotations.contains_key(APPLIED_WHILE_MISSING))
}
