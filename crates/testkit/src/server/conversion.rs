//! Between the version in which an object is stored and the one in which it is served.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::ApiServer;
use super::call::Call;
use super::failure::{Failure, Result};
use super::json::Json;
use super::kinds::events;
use super::request::Verb;
use super::resource::{Origin, Resource};
use super::store::Stored;

const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(30);

impl ApiServer {
    /// A stored object as `resource` serves it.
    pub(super) async fn present(&self, resource: &Resource, stored: Arc<Stored>) -> Result<Arc<Stored>> {
        // As on the real server, a new claim is stored with no phase, so even a write that changes nothing is stored
        // once.
        if resource.is("", "persistentvolumeclaims") && stored.value["status"]["phase"].is_null() {
            let mut claim = (*stored.value).clone();
            resource.apply_defaults(&mut claim);
            return Ok(Stored::new(claim, stored.revision));
        }
        let newer_definition = match &resource.origin {
            Origin::Custom(definition) => Some(definition).filter(|definition| definition.revision > stored.revision),
            _ => None,
        };
        if newer_definition.is_none() && stored.value["apiVersion"] == resource.api_version {
            return Ok(stored);
        }
        let mut object = (*stored.value).clone();
        if let Some(schema) = newer_definition.and_then(|definition| definition.schema(object["apiVersion"].text())) {
            _ = schema.decode(&mut object);
            schema.apply_defaults(&mut object);
        }
        Ok(Stored::new(self.convert(resource, object, &resource.api_version).await?, stored.revision))
    }

    pub(super) async fn to_storage(&self, resource: &Resource, object: Value) -> Result<Value> {
        match &resource.origin {
            Origin::Custom(definition) if definition.storage_version != resource.api_version => {
                let mut object = self.convert(resource, object, &definition.storage_version).await?;
                definition.schema(&definition.storage_version).inspect(|schema| schema.apply_defaults(&mut object));
                Ok(object)
            }
            _ if resource.is("events.k8s.io", "events") => self.convert(resource, object, "v1").await,
            _ => Ok(object),
        }
    }

    /// Converts an object of any version of `resource`.
    pub(super) async fn convert(&self, resource: &Resource, mut object: Value, api_version: &str) -> Result<Value> {
        if object["apiVersion"] == api_version {
            return Ok(object);
        }
        if let Origin::Custom(definition) = &resource.origin {
            if let Some(client) = &definition.conversion_webhook {
                let from = format!("{}, Kind={}", object["apiVersion"].text(), resource.kind);
                object = self.convert_by_webhook(client, object, api_version).await.map_err(|cause| {
                    Failure::new(500, "", format_args!("conversion webhook for {from} failed: {cause}"))
                })?;
            }
            definition.schema(api_version).inspect(|schema| _ = schema.decode(&mut object));
        } else if resource.is_built_in() && resource.plural == "events" {
            events::rename_fields(&mut object);
        }
        object.set("apiVersion", api_version);
        Ok(object)
    }

    async fn convert_by_webhook(
        &self,
        client: &Value,
        object: Value,
        api_version: &str,
    ) -> std::result::Result<Value, String> {
        let mut metadata = object["metadata"].clone();
        let uid = self.state().new_uid();
        let request = json!({"uid": uid, "desiredAPIVersion": api_version, "objects": [object]});
        let review = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request});
        let response = self.call_webhook(client, review, WEBHOOK_TIMEOUT).await?;
        if response["result"]["status"] != "Success" {
            return Err(response["result"]["message"].text().into());
        }
        let mut converted = match response["convertedObjects"].items() {
            [converted] if converted["apiVersion"] == api_version => converted.clone(),
            _ => return Err(format!("it did not return one object of the version {api_version}")),
        };
        // Of the metadata, a conversion may change only these.
        for key in ["labels", "annotations"] {
            metadata.copy_from(&converted["metadata"], key);
        }
        converted.set("metadata", metadata);
        Ok(converted)
    }
}

impl Call<'_> {
    /// A conversion webhook may rename fields, so the owners that used another version are compared in that version.
    pub(super) async fn track_in_other_versions(&self, new: &mut Value, live: &Value) -> Result<()> {
        let resource = &self.resource;
        let Origin::Custom(definition) = &resource.origin else { return Ok(()) };
        let entries = live["metadata"]["managedFields"].items().iter();
        let others =
            entries.filter(|it| definition.conversion_webhook.is_some() && it["apiVersion"] != resource.api_version);
        let is_apply = self.info.verb == Verb::Apply;
        let manager = self.info.field_manager(self.head);
        let is_appliers = |entry: &Value| {
            entry["manager"] == manager
                && entry["operation"] == "Apply"
                && entry["subresource"].text() == self.info.subresource
        };
        if is_apply && others.clone().any(is_appliers) {
            return Err(Failure::unmodelled(format_args!(
                "an apply by {manager:?} at another version of {resource} than its last, when a webhook converts them"
            )));
        }
        let may_conflict = is_apply && self.info.flag("force") != Some(true);
        for api_version in others.map(|entry| entry["apiVersion"].text()).collect::<BTreeSet<_>>() {
            let Some(schema) = definition.schema(api_version) else { continue };
            let before = self.server.convert(resource, live.clone(), api_version).await?;
            let after = self.server.convert(resource, new.clone(), api_version).await?;
            schema.track_in_version(api_version, [&before, &after], may_conflict, new)?;
        }
        Ok(())
    }
}
