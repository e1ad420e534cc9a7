//! CustomResourceDefinitions: their defaults, and what the server does when one changes.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::definition_checks::validate;
use super::failure::{Failure, Result};
use super::json::{Json, is_terminating, set_condition, time};
use super::kinds::{CUSTOM, DEFAULT, Generation, Strategy};
use super::resource::{Origin, Resource, ScalePaths};
use super::schema::Schema;
use super::state::State;
use super::store::ObjectId;

const GROUP: &str = "apiextensions.k8s.io";
const PLURAL: &str = "customresourcedefinitions";
const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

pub(super) static STRATEGY: Strategy = Strategy {
    generation: Generation::Spec,
    finalizers_need_domain: false,
    needs_resource_version: true,
    apply_defaults,
    admit: refuse_unmodelled,
    prepare: note_stored_version,
    validate,
    ..DEFAULT
};

/// What the versions of one custom resource share.
pub(super) struct Definition {
    name: String,
    uid: Value,
    generation: Value,
    /// An object that was stored earlier may lack this definition's defaults.
    pub(super) revision: u64,
    /// As an apiVersion.
    pub(super) storage_version: String,
    /// Its `clientConfig`.
    pub(super) conversion_webhook: Option<Value>,
    schemas: BTreeMap<String, Schema>,
}

impl Definition {
    pub(super) fn schema(&self, api_version: &str) -> Option<&Schema> {
        self.schemas.get(api_version)
    }
}

pub(super) fn is_definition(resource: &Resource) -> bool {
    resource.is(GROUP, PLURAL)
}

pub(super) fn begin_deletion(definition: &mut Value, now: Timestamp) {
    definition["metadata"].set("deletionTimestamp", time(now));
    if !definition["metadata"]["finalizers"].has(CLEANUP_FINALIZER) {
        definition["metadata"].push("finalizers", CLEANUP_FINALIZER);
    }
    let message = "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon";
    set_condition(definition, condition("Terminating", "InstanceDeletionPending", message), now);
}

fn condition(name: &str, reason: &str, message: &str) -> Value {
    json!({"type": name, "status": "True", "reason": reason, "message": message})
}

fn apply_defaults(definition: &mut Value) {
    let spec = &mut definition["spec"];
    let kind = spec["names"]["kind"].text().to_owned();
    spec["names"].set_default("singular", kind.to_lowercase());
    spec["names"].set_default("listKind", format!("{kind}List"));
    spec.set_default("conversion", json!({"strategy": "None"}));
    if let Some(service) = spec.pointer_mut("/conversion/webhook/clientConfig/service") {
        service.set_default("port", 443);
    }
}

pub(super) fn storage_versions(definition: &Value) -> impl Iterator<Item = &str> {
    let versions = definition["spec"]["versions"].items().iter();
    versions.filter(|version| version["storage"] == true).map(|version| version["name"].text())
}

fn note_stored_version(definition: &mut Value, _: Option<&Value>, _: Timestamp) {
    let version = storage_versions(definition).next().map(String::from);
    if let Some(version) = version.filter(|version| !definition["status"]["storedVersions"].has(version)) {
        definition["status"].push("storedVersions", version);
    }
}

fn refuse_unmodelled(state: &State, definition: &mut Value, _: Option<&Value>) -> Result<()> {
    let name = definition["metadata"]["name"].text();
    let spec = &definition["spec"];
    let is_rival = |other: &&Arc<Resource>| {
        spec["group"] == other.group && spec["names"]["kind"] == other.kind && spec["names"]["plural"] != other.plural
    };
    if let Some(other) = state.catalog.resources().find(is_rival) {
        return Err(Failure::unmodelled(format_args!("a conflict of names: {name} has the same kind as {other}")));
    }
    let schemas = spec["versions"].items().iter().filter_map(|it| Schema::of_crd(it.at("schema.openAPIV3Schema")).ok());
    let mut parts: Vec<_> = schemas.flat_map(|schema| schema.unmodelled()).collect();
    let is_cel = |part: &String| part.contains("x-kubernetes-validations");
    parts.retain(|part| !(state.ignores_cel_rules && is_cel(part)));
    if parts.is_empty() {
        return Ok(());
    }
    let advice = if parts.iter().any(is_cel) { "; call `ignore_cel_rules` to go on without the CEL rules" } else { "" };
    Err(Failure::unmodelled(format_args!("these parts of the schema of {name}: {}{advice}", parts.join(", "))))
}

fn served_versions(stored: &Value, revision: u64) -> Vec<Arc<Resource>> {
    let spec = &stored["spec"];
    let names = &spec["names"];
    let api_version = |version: &str| format!("{}/{version}", spec["group"].text());
    let schemas = spec["versions"].items().iter().filter_map(|version| {
        Some((api_version(version["name"].text()), Schema::of_crd(version.at("schema.openAPIV3Schema")).ok()?))
    });
    let definition = Arc::new(Definition {
        name: stored["metadata"]["name"].text().into(),
        uid: stored["metadata"]["uid"].clone(),
        generation: stored["metadata"]["generation"].clone(),
        revision,
        storage_version: api_version(storage_versions(stored).next().unwrap_or_default()),
        conversion_webhook: (spec["conversion"]["strategy"] == "Webhook")
            .then(|| spec.at("conversion.webhook.clientConfig").clone()),
        schemas: schemas.collect(),
    });
    let texts = |list: &Value| list.items().iter().map(|item| item.text().to_owned()).collect();
    let path = |path: &Value| path.text().trim_start_matches('.').to_owned();
    let served = spec["versions"].items().iter().filter(|version| version["served"] == true).map(|version| {
        let api_version = api_version(version["name"].text());
        Resource {
            list_kind: names["listKind"].text().into(),
            singular: names["singular"].text().into(),
            short_names: texts(&names["shortNames"]),
            categories: texts(&names["categories"]),
            is_namespaced: spec["scope"] == "Namespaced",
            has_status: version["subresources"]["status"].is_object(),
            scale: version["subresources"].get("scale").map(|scale| ScalePaths {
                desired: path(&scale["specReplicasPath"]),
                current: path(&scale["statusReplicasPath"]),
                selector: path(&scale["labelSelectorPath"]),
            }),
            selectable_fields: version["selectableFields"].items().iter().map(|it| path(&it["jsonPath"])).collect(),
            origin: Origin::Custom(definition.clone()),
            schema: definition.schema(&api_version).cloned().map_or_else(OnceLock::new, OnceLock::from),
            empty_status: Value::Null.into(),
            ..Resource::new(&api_version, names["kind"].text(), names["plural"].text(), &CUSTOM)
        }
    });
    served.map(Arc::new).collect()
}

impl State {
    pub(super) fn is_being_deleted(&self, definition: &Definition) -> bool {
        self.store.find(GROUP, PLURAL, "", &definition.name).is_none_or(is_terminating)
    }

    /// Does at once what the real server's own controllers do after a change of a definition or of a custom object.
    pub(super) fn follow_definitions(&mut self, changed: &ObjectId) {
        if changed.group == GROUP && changed.plural == PLURAL {
            self.accept_names(changed);
            self.serve(changed);
            self.delete_objects(changed);
            self.finish_deletion(changed);
        } else if changed.group.contains('.') && self.store.get(changed).is_none() {
            self.finish_deletion(&ObjectId::new(GROUP, PLURAL, "", &format!("{}.{}", changed.plural, changed.group)));
        }
    }

    fn accept_names(&mut self, id: &ObjectId) {
        let Some(old) = self.store.get(id).map(|stored| stored.value.clone()) else { return };
        let now = kube_lookout::clock::now();
        let mut new = (*old).clone();
        new["status"].set("acceptedNames", old["spec"]["names"].clone());
        set_condition(&mut new, condition("NamesAccepted", "NoConflicts", "no conflicts found"), now);
        let established = condition("Established", "InitialNamesAccepted", "the initial names have been accepted");
        set_condition(&mut new, established, now);
        self.put_status(id, new, now);
    }

    /// Brings the catalog up to date. Watches of the old versions end, as on the real server.
    fn serve(&mut self, id: &ObjectId) {
        let stored = self.store.get(id);
        let is_current = |resource: &Arc<Resource>| match (&resource.origin, stored) {
            (Origin::Custom(served), Some(stored)) => {
                served.uid == stored.value["metadata"]["uid"]
                    && served.generation == stored.value["metadata"]["generation"]
            }
            _ => false,
        };
        if !self.catalog.resources().any(is_current) {
            let versions = stored.map(|stored| served_versions(&stored.value, stored.revision)).unwrap_or_default();
            self.catalog = Arc::new(self.catalog.with(&id.name, versions));
            let objects = objects_of(id);
            self.store.close_watches(&objects.group, &objects.plural);
        }
    }

    fn awaiting_cleanup(&self, id: &ObjectId) -> Option<&Value> {
        let definition = &*self.store.get(id)?.value;
        (is_terminating(definition) && definition["metadata"]["finalizers"].has(CLEANUP_FINALIZER))
            .then_some(definition)
    }

    fn delete_objects(&mut self, definition: &ObjectId) {
        if self.awaiting_cleanup(definition).is_none() {
            return;
        }
        let objects = self.store.entries(objects_of(definition)).map(|(id, stored)| (id.clone(), stored.value.clone()));
        for (id, object) in objects.collect::<Vec<_>>() {
            if object["metadata"]["finalizers"].items().is_empty() {
                self.store.remove(&id);
            } else if !is_terminating(&object) {
                let mut object = (*object).clone();
                super::delete::set_deadline(&mut object["metadata"], kube_lookout::clock::now(), 0);
                self.store.put(&id, object);
            }
        }
    }

    fn finish_deletion(&mut self, id: &ObjectId) {
        let Some(definition) = self.awaiting_cleanup(id) else { return };
        if self.store.entries(objects_of(id)).next().is_some() {
            return;
        }
        let others = definition["metadata"]["finalizers"].items().iter().filter(|name| *name != CLEANUP_FINALIZER);
        let others: Vec<_> = others.cloned().collect();
        if others.is_empty() {
            self.store.remove(id);
            self.serve(id);
        } else {
            let mut definition = definition.clone();
            definition["metadata"].set("finalizers", others);
            self.store.put(id, definition);
        }
    }
}

/// The collection that a definition defines.
fn objects_of(definition: &ObjectId) -> ObjectId {
    let (plural, group) = definition.name.split_once('.').unwrap_or_default();
    ObjectId::new(group, plural, "", "")
}
