//! What an object's `managedFields` say about who wrote it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Reconcile, Target};
use crate::Object;
use crate::cache::Entry;
use crate::cluster::Result;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Provenance {
    pub(super) managed_fields: Vec<ManagedFields>,
    pub(super) annotations: BTreeMap<String, String>,
    creation_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ManagedFields {
    pub(super) manager: String,
    operation: String,
    subresource: Option<String>,
    fields_v1: Value,
}

impl Provenance {
    pub(super) fn of(entry: &Arc<Entry>) -> Result<Self> {
        #[derive(Deserialize)]
        struct View {
            metadata: Provenance,
        }
        Ok(Object::<()>::new(entry.clone()).view_with_managed_fields::<View>()?.metadata)
    }

    /// Of an object in a reply.
    pub(super) fn of_json(object: &Value) -> Self {
        Self::deserialize(&object["metadata"]).unwrap_or_default()
    }

    /// The entries of server-side applies to the object itself, or to a subresource.
    pub(super) fn applies(&self, subresource: Option<&str>) -> impl Iterator<Item = &ManagedFields> {
        let entries = self.managed_fields.iter().filter(|entry| entry.is_apply());
        entries.filter(move |entry| entry.subresource.as_deref() == subresource)
    }

    /// The field managers that have applied the object with a reference to this owner.
    pub(super) fn appliers_for_owner(&self, owner_uid: &str) -> Vec<String> {
        let entries = self.applies(None).filter(|entry| entry.owns_reference_to(owner_uid));
        entries.map(|entry| entry.manager.clone()).collect()
    }

    fn created(&self) -> Option<Timestamp> {
        self.creation_timestamp.as_ref()?.parse().ok()
    }
}

impl ManagedFields {
    pub(super) fn is_apply(&self) -> bool {
        self.operation == "Apply"
    }

    fn owns_more_than_metadata(&self) -> bool {
        self.fields_v1.as_object().is_some_and(|fields| fields.keys().any(|field| field != "f:metadata"))
    }

    pub(super) fn owns_reference_to(&self, owner_uid: &str) -> bool {
        let owned = self.fields_v1["f:metadata"]["f:ownerReferences"].as_object();
        // An empty set stands for the whole of an atomic list.
        owned.is_some_and(|owned| owned.is_empty() || owned.contains_key(&format!(r#"k:{{"uid":"{owner_uid}"}}"#)))
    }

    /// Whether it owns `status.conditions` as one value, as it does unless the schema makes that list a map.
    pub(super) fn owns_conditions_atomically(&self) -> bool {
        self.fields_v1["f:status"]["f:conditions"].as_object().is_some_and(serde_json::Map::is_empty)
    }
}

impl Reconcile {
    /// Whether one of the controller's entries shows that it wrote an object's content while the reconciled object existed.
    pub(super) async fn has_written_for_owner(
        &self,
        entry: &Arc<Entry>,
        is_ours: impl Fn(&ManagedFields) -> bool,
    ) -> Result<bool> {
        let object = self.provenance(entry).await?;
        // One that only has a label or an annotation of ours may be a user's.
        let mut entries = object.managed_fields.iter().filter(|entry| entry.subresource.is_none());
        let has_our_content = entries.any(|entry| is_ours(entry) && entry.owns_more_than_metadata());
        // One that is older than its owner was left by an earlier owner of the same name.
        Ok(has_our_content && object.created() >= Provenance::of(&self.object().entry)?.created())
    }

    /// Asks the server if the cache drops any field, and so perhaps these.
    pub(super) async fn provenance(&self, entry: &Arc<Entry>) -> Result<Provenance> {
        if self.cluster.keeps_every_field(entry.resource()) {
            return Provenance::of(entry);
        }
        let live = self.get_live(&Target::from(&Object::<()>::new(entry.clone())).address).await?;
        Provenance::of(live.as_ref().filter(|live| live.uid() == entry.uid()).unwrap_or(entry))
    }
}
