//! What a fixture needs of its server: objects that are stored as they are given, and kinds that have no definition.

use std::sync::Arc;

use futures::FutureExt;
use kube_lookout::ResourceType;
use serde_json::{Value, json};

use super::checks::Errors;
use super::failure::{Failure, Result};
use super::json::{Json, time};
use super::kinds::Generation;
use super::request::RequestInfo;
use super::resource::Resource;
use super::schema::Writer;
use super::state::State;
use super::{ApiServer, definitions};

impl ApiServer {
    pub(crate) fn for_fixture() -> Self {
        Self::of(State { is_fixture: true, ..State::empty(0) })
    }

    /// Stores an object with its status and its defaults, and with no admission or validation. If it has an owner and
    /// no managedFields, `applier` owns its fields.
    pub(crate) fn seed(&self, served_as: &ResourceType, mut object: Value, applier: &str) -> Result<()> {
        let resource = self.served_or_undeclared(served_as);
        object.set_default("apiVersion", &*resource.api_version);
        object.set_default("kind", &*resource.kind);
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default").to_owned();
        object["metadata"].set("namespace", resource.is_namespaced.then_some(namespace));
        if object["metadata"]["managedFields"].is_null() && !object["metadata"]["ownerReferences"].is_null() {
            mark_as_applied(&resource, &mut object, applier);
        }
        // An object that has fields of a newer Kubernetes keeps them.
        let mut decoded = object.clone();
        if resource.schema().decode(&mut decoded).is_ok_and(|unknown| unknown.is_empty() || !resource.is_built_in()) {
            object = decoded;
        }
        resource.apply_defaults(&mut object);

        let id = resource.id(object["metadata"]["namespace"].text(), object["metadata"]["name"].text());
        let old = self.state().store.get(&id).map(|stored| stored.value.clone());
        self.give_identity(&resource, &mut object, old.as_deref());
        if definitions::is_definition(&resource) {
            (resource.strategy.admit)(&self.state(), &mut object, None)?;
            (resource.strategy.prepare)(&mut object, None, kube_lookout::clock::now());
            let mut errors = Errors::default();
            (resource.strategy.validate)(&object, None, &mut errors);
            if !errors.0.is_empty() {
                return Err(resource.invalid(&id.name, &errors.0));
            }
        }
        let object = at_once(self.to_storage(&resource, object))?;
        self.state().put(&id, object);
        Ok(())
    }

    /// An object as it is now, read without a request.
    pub(crate) fn peek(&self, served_as: &ResourceType, namespace: &str, name: &str) -> Result<Option<Arc<Value>>> {
        let resource = self.served_or_undeclared(served_as);
        let id = resource.id(if resource.is_namespaced { namespace } else { "" }, name);
        let stored = self.state().store.get(&id).cloned();
        stored.map(|stored| Ok(at_once(self.present(&resource, stored))?.value.clone())).transpose()
    }

    /// Fills in what the object does not say. A replacement is the same object in a later state.
    fn give_identity(&self, resource: &Resource, object: &mut Value, old: Option<&Value>) {
        let rule = resource.strategy.generation;
        let generation =
            old.map_or(1, |old| old["metadata"]["generation"].integer() + i64::from(rule.advances(object, old)));
        let metadata = &mut object["metadata"];
        for key in ["uid", "creationTimestamp"] {
            metadata.set_default(key, old.map(|old| old["metadata"][key].clone()));
        }
        metadata.set_default("uid", self.state().new_uid());
        metadata.set_default("creationTimestamp", time(kube_lookout::clock::now()));
        metadata.set_default("generation", (rule != Generation::Never).then_some(generation));
    }

    fn served_or_undeclared(&self, resource: &ResourceType) -> Arc<Resource> {
        let api = resource.api();
        let served = self.state().catalog.find(&api.group, &api.version, &api.plural).cloned();
        let undeclared = || Resource::undeclared(&api.api_version, &api.kind, &api.plural, resource.is_namespaced());
        served.unwrap_or_else(|| Arc::new(undeclared()))
    }
}

impl State {
    /// The kind is taken from an object that is stored, or else from the body.
    pub(super) fn undeclared_resource(&self, info: &RequestInfo, body: &[u8]) -> Resource {
        let api_version = format!("{}/{}", info.group, info.version);
        let sent: Value = serde_json::from_slice(body).unwrap_or_default();
        let example = self.store.values(&info.group, &info.plural, "").next().unwrap_or(&sent);
        let is_namespaced = !info.namespace.is_empty();
        Resource::undeclared(api_version.trim_start_matches('/'), example["kind"].text(), &info.plural, is_namespaced)
    }
}

fn mark_as_applied(resource: &Resource, object: &mut Value, manager: &str) {
    let time = kube_lookout::clock::now();
    let writer =
        Writer { manager, api_version: &resource.api_version, subresource: "", time, reset_fields: &[&["status"]] };
    let apply = |config: &Value| resource.schema().apply(None, config, true, &writer);
    // If the object does not fit its schema, the owner references are enough for a prune.
    let owners = json!({"ownerReferences": object["metadata"]["ownerReferences"]});
    let least = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": owners});
    if let Ok(applied) = apply(object).or_else(|_| apply(&least)) {
        object["metadata"].copy_from(&applied["metadata"], "managedFields");
    }
}

/// Only a conversion webhook can make the server wait.
fn at_once<T>(conversion: impl Future<Output = Result<T>>) -> Result<T> {
    let waits = || Failure::unmodelled("a conversion webhook that waits, outside a request; use the storage version");
    conversion.now_or_never().unwrap_or_else(|| Err(waits()))
}
