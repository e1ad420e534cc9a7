//! From the body of a write to the object that the client wants, with its defaults and its managedFields.

use serde::Deserialize;
use serde_json::{Value, json};

use super::call::Call;
use super::checks::Errors;
use super::failure::{Failure, Result};
use super::json::Json;
use super::request::{Verb, content_type};
use super::resource::Resource;
use super::schema::Writer;

const MERGE: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

pub(super) enum Edit {
    Replace(Value),
    Merge(Value),
    Json(json_patch::Patch),
    Strategic(Value),
    Apply(Value),
}

impl Call<'_> {
    /// Reads the body of an update or a patch of a `kind`, which is the resource or its Scale.
    pub(super) fn read_edit(&mut self, kind: &Resource) -> Result<Edit> {
        if self.info.verb == Verb::Update {
            let object = self.read_object(kind)?;
            self.check_name(&object)?;
            return Ok(Edit::Replace(object));
        }
        let media_type = content_type(self.head);
        let has_strategic = kind.is_built_in() && self.resource.is_built_in();
        if !(matches!(media_type, MERGE | JSON_PATCH | APPLY) || media_type == STRATEGIC && has_strategic) {
            let strategic = if has_strategic { format!(", {STRATEGIC}") } else { String::new() };
            return Err(unsupported(media_type, &format!("{JSON_PATCH}, {MERGE}, {APPLY}{strategic}")));
        }
        self.check_write_options("PatchOptions")?;
        let patch = parse(self.body, media_type == APPLY)?;
        match media_type {
            JSON_PATCH => json_patch::Patch::deserialize(&patch).map(Edit::Json).map_err(Failure::bad_request),
            _ if !patch.is_object() => Err(Failure::bad_request("error decoding patch: it is not an object")),
            MERGE => Ok(Edit::Merge(patch)),
            STRATEGIC => Ok(Edit::Strategic(patch)),
            _ => Ok(Edit::Apply(patch)),
        }
    }

    /// Reads the body of a create or an update.
    pub(super) fn read_object(&mut self, kind: &Resource) -> Result<Value> {
        let mut object = self.read_body()?;
        self.check_write_options(if self.info.verb == Verb::Create { "CreateOptions" } else { "UpdateOptions" })?;
        self.decode(kind, &mut object).map_err(|cause| {
            let Resource { kind, version, .. } = kind;
            Failure::bad_request(format_args!("{kind} in version {version:?} cannot be handled as a {kind}: {cause}"))
        })?;
        self.settle_namespace(&mut object)?;
        Ok(object)
    }

    pub(super) fn read_body(&self) -> Result<Value> {
        match content_type(self.head) {
            "" | "application/json" => parse(self.body, false),
            "application/yaml" => parse(self.body, true),
            other => Err(unsupported(other, "application/json, application/yaml")),
        }
    }

    /// Gives the object that an edit makes of `live`. Only a replacement or an apply can do without `live`.
    pub(super) fn edited(&mut self, kind: &Resource, edit: &Edit, live: Option<&Value>) -> Result<Value> {
        let current = || live.cloned().unwrap_or_default();
        let mut object = match edit {
            Edit::Replace(object) => object.clone(),
            Edit::Merge(patch) => {
                let mut object = current();
                json_patch::merge(&mut object, patch);
                object
            }
            Edit::Json(patch) => {
                let mut object = current();
                json_patch::patch_unsafe(&mut object, patch).map_err(|_| {
                    let message = "the server rejected our request due to an error in our request";
                    Failure::new(422, "Invalid", message).with_details(json!({}))
                })?;
                object
            }
            Edit::Strategic(patch) => {
                let mut object = current();
                kind.schema().strategic_merge(&mut object, patch).map_err(|cause| Failure::new(500, "", cause))?;
                object
            }
            Edit::Apply(config) => self.applied(kind, config, live)?,
        };
        if !matches!(edit, Edit::Replace(_)) {
            self.decode(kind, &mut object).map_err(|cause| match edit {
                Edit::Apply(_) => {
                    Failure::new(500, "", format_args!("failed to convert new object to proper version: {cause}"))
                }
                _ => {
                    let mut errors = Errors::default();
                    errors.invalid("patch", &"".into(), cause);
                    Failure::invalid("", "", "", &errors.0)
                }
            })?;
        }
        if !matches!(edit, Edit::Apply(_)) {
            self.track_update(kind, live, &mut object);
        } else if let Some(uid) = object["metadata"]["uid"].as_str().filter(|_| live.is_none()) {
            let cause =
                format!("uid mismatch: the provided object specified uid {uid}, and no existing object was found");
            return Err(kind.conflict(&self.info.name, cause));
        }
        self.settle_namespace(&mut object)?;
        self.check_name(&object)?;
        Ok(object)
    }

    pub(super) fn track_update(&self, kind: &Resource, live: Option<&Value>, object: &mut Value) {
        kind.schema().track_update(live, object, &self.writer(kind));
    }

    fn applied(&self, kind: &Resource, config: &Value, live: Option<&Value>) -> Result<Value> {
        if config["kind"] != kind.kind {
            let message =
                format!("invalid object type: {}, Kind={}", config["apiVersion"].text(), config["kind"].text());
            return Err(Failure::bad_request(message));
        }
        let force = self.info.flag("force") == Some(true);
        Ok(kind.schema().apply(live, config, force, &self.writer(kind))?)
    }

    fn writer<'a>(&'a self, kind: &'a Resource) -> Writer<'a> {
        Writer {
            manager: self.info.field_manager(self.head),
            api_version: &kind.api_version,
            subresource: &self.info.subresource,
            time: self.now,
            reset_fields: match self.info.subresource.as_str() {
                "status" => kind.strategy.ignored_by_status,
                _ if kind.protects_status() => &[&["status"]],
                _ => &[],
            },
        }
    }

    /// Drops unknown fields, as `fieldValidation` says, and fills in the defaults.
    fn decode(&mut self, kind: &Resource, object: &mut Value) -> std::result::Result<(), String> {
        for (key, expected) in [("apiVersion", &kind.api_version), ("kind", &kind.kind)] {
            match object[key].text() {
                "" if kind.is_built_in() => object.set(key, expected.as_str()),
                found if found == expected => {}
                found => return Err(format!("the {key} in the data ({found}) is not the expected one ({expected})")),
            }
        }
        let schema = kind.schema();
        let unknown =
            if self.info.verb == Verb::Apply { schema.decode_applied(object) } else { schema.decode(object) }?;
        let complaints = unknown.iter().map(|path| format!("unknown field {path:?}"));
        match self.info.parameter("fieldValidation") {
            "Strict" if !unknown.is_empty() => {
                return Err(format!("strict decoding error: {}", complaints.collect::<Vec<_>>().join(", ")));
            }
            "Ignore" => {}
            _ => complaints.for_each(|complaint| self.warn(complaint)),
        }
        self.came_without_labels = object.at("metadata.labels").is_null();
        kind.apply_defaults(object);
        Ok(())
    }

    pub(super) fn settle_namespace(&self, object: &mut Value) -> Result<()> {
        let namespace = self.info.namespace.as_str();
        let named = object["metadata"]["namespace"].text();
        if !namespace.is_empty() && !named.is_empty() && named != namespace {
            let message = "the namespace of the provided object does not match the namespace sent on the request";
            return Err(Failure::bad_request(message));
        }
        object["metadata"].set("namespace", Some(namespace).filter(|namespace| !namespace.is_empty()));
        Ok(())
    }

    fn check_name(&self, object: &Value) -> Result<()> {
        let expected = &self.info.name;
        match object["metadata"]["name"].text() {
            name if name == expected => Ok(()),
            "" => Err(Failure::bad_request(format_args!(
                "the name of the object ({expected} based on URL) was undeterminable: name must be provided"
            ))),
            name => Err(Failure::bad_request(format_args!(
                "the name of the object ({name}) does not match the name on the URL ({expected})"
            ))),
        }
    }

    fn check_write_options(&self, kind: &str) -> Result<()> {
        let mut errors = Errors::default();
        let manager = self.info.parameter("fieldManager");
        match self.info.verb {
            Verb::Apply if manager.is_empty() => errors.required("fieldManager", "is required for apply patch"),
            Verb::Patch if self.info.flag("force").is_some() => {
                errors.forbidden("force", "may not be specified for non-apply patch");
            }
            _ => {}
        }
        if manager.len() > 128 {
            errors.too_long("fieldManager", 128);
        }
        if self.is_dry_run {
            errors.one_of("dryRun", &self.info.parameter("dryRun").into(), &["All"]);
        }
        let validation = self.info.parameter("fieldValidation").into();
        errors.one_of("fieldValidation", &validation, &["", "Ignore", "Strict", "Warn"]);
        errors.of_options(kind)
    }
}

/// Kubernetes reads YAML 1.1, in which a file mode such as `0644` is octal.
pub(crate) fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! { legacy_octal_numbers: true }
}

fn parse(body: &[u8], may_be_yaml: bool) -> Result<Value> {
    match serde_json::from_slice(body) {
        Ok(value) => Ok(value),
        Err(_) if may_be_yaml => serde_saphyr::from_slice_with_options(body, yaml_options())
            .map_err(|error| Failure::bad_request(format_args!("error decoding YAML: {error}"))),
        Err(error) => Err(Failure::bad_request(format_args!("the body is not JSON: {error}"))),
    }
}

fn unsupported(media_type: &str, accepted: &str) -> Failure {
    if media_type.ends_with("protobuf") || media_type.ends_with("cbor") {
        return Failure::unmodelled(format_args!("request bodies in {media_type}; send JSON"));
    }
    let message =
        format!("the body of the request was in an unknown format - accepted media types include: {accepted}");
    Failure::new(415, "UnsupportedMediaType", message)
}
