//! Server-side apply, and the tracking of field ownership through every other write.

mod check;
mod field_set;
mod merge;
mod owners;
mod parts;
mod scale;

use std::borrow::Cow;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::decode::{json_type, normalize_numbers};
use super::{FieldError, Schema};
use field_set::FieldSet;
pub(crate) use owners::same_but_for_managed_fields_times;
use owners::{Entry, Operation, Owner, Owners};
use parts::Changes;
pub(crate) use scale::{copy_owners_from_scale, copy_owners_to_scale};

/// Who writes, and through which endpoint.
#[derive(Clone, Copy)]
pub(crate) struct Writer<'a> {
    pub manager: &'a str,
    pub api_version: &'a str,
    pub subresource: &'a str,
    pub time: jiff::Timestamp,
    /// The paths that this endpoint ignores, such as `[["status"]]`. A write neither owns them nor conflicts on them.
    pub reset_fields: &'a [&'a [&'a str]],
}

#[derive(Debug)]
pub(crate) enum ApplyError {
    /// The configuration is refused. The real server answers 500 if the message begins with "failed to create typed
    /// patch object", and 400 otherwise.
    Invalid(String),
    Conflicts {
        message: String,
        causes: Vec<FieldError>,
    },
}

/// The fields that no manager owns.
static UNOWNED: LazyLock<FieldSet> = LazyLock::new(|| {
    let mut set = FieldSet::leaf();
    for name in ["apiVersion", "kind", "metadata"] {
        set.add(&FieldSet::of_path(&[name]));
    }
    for name in ["name", "namespace", "creationTimestamp", "selfLink", "uid", "generation", "resourceVersion"] {
        set.add(&FieldSet::of_path(&["metadata", name]));
    }
    set
});

pub(super) fn apply(
    schema: &Schema,
    live: Option<&Value>,
    config: &Value,
    force: bool,
    writer: &Writer,
) -> Result<Value, ApplyError> {
    check_config(schema, config, writer).map_err(ApplyError::Invalid)?;
    let mut owners = live.map(Owners::of).unwrap_or_default();
    if let Some(live) = live.filter(|_| owners.0.is_empty()) {
        let earlier_writer = Writer { manager: "before-first-apply", ..*writer };
        record_update(schema, &schema.empty_object(), live, &mut owners, &earlier_writer);
    }
    let live = live.map_or_else(|| Cow::Owned(schema.empty_object()), Cow::Borrowed);

    let applier = writer.owner(Operation::Apply);
    let last = owners.0.remove(&applier).unwrap_or_default();
    let mut config = config.clone();
    normalize_numbers(&mut config);
    let mut fields = parts::applied_fields(&schema.root, &config);
    writer.remove_reset_fields(&mut fields);

    let mut merged = live.clone().into_owned();
    merge::merge(&schema.root, &mut merged, &config);
    let mut abandoned = last.fields.clone();
    abandoned.subtract(&fields);
    if !abandoned.is_empty() {
        let mut owned = fields.clone();
        owners.0.values().for_each(|entry| owned.add(&entry.fields));
        // A configuration for a subresource may have no metadata, and the object keeps its own all the same.
        owned.add(&UNOWNED);
        merge::remove_abandoned(&schema.root, &mut merged, &last.fields, &owned);
    }

    let changes = writer.changes(schema, &live, &merged);
    if !force {
        refuse_conflicts(&owners, &changes)?;
    }
    changes.disown(&mut owners);
    fields.subtract(&UNOWNED);
    let mut entry = writer.entry(fields);
    if merged == *live {
        entry.time = last.time;
    }
    owners.add(applier, entry);
    owners.store_in(&mut merged);
    Ok(merged)
}

pub(super) fn track_update(schema: &Schema, live: Option<&Value>, new: &mut Value, writer: &Writer) {
    let sent = new.get_mut("metadata").and_then(Value::as_object_mut).and_then(|meta| meta.remove("managedFields"));
    // A custom object can have a value of the wrong type in a part that its endpoint ignores. The real server then
    // fails to track the write, and stores the object with no entries.
    if schema.custom.is_some() && check::problems(&schema.root, new).iter().any(|it| it.contains(": expected ")) {
        return;
    }
    let stored = live.map(|live| &live["metadata"]["managedFields"]);
    // Only a write to the object itself may replace or reset the entries.
    let mut owners = match sent.filter(|sent| writer.subresource.is_empty() && Some(sent) != stored) {
        Some(sent) if sent == json!([]) || sent == json!([{}]) => Some(Owners::default()),
        Some(sent) => Some(Owners::parse(&sent)).filter(|owners| !owners.0.is_empty()),
        None => None,
    }
    .unwrap_or_else(|| stored.map(Owners::parse).unwrap_or_default());
    match live {
        None => record_update(schema, &schema.empty_object(), new, &mut owners, writer),
        // An object that has no entries is not tracked until it is next applied.
        Some(_) if owners.0.is_empty() => {}
        Some(live) => record_update(schema, live, new, &mut owners, writer),
    }
    owners.store_in(new);
}

pub(super) fn track_in_version(
    schema: &Schema,
    api_version: &str,
    [live, new]: [&Value; 2],
    may_conflict: bool,
    object: &mut Value,
) -> Result<(), ApplyError> {
    let own_version = Changes::between(&schema.root, Some(live), Some(new));
    let changes = WriterChanges { api_version, own_version, other_versions: Changes::default() };
    let mut owners = Owners::of(object);
    if may_conflict {
        refuse_conflicts(&owners, &changes)?;
    }
    changes.disown(&mut owners);
    owners.store_in(object);
    Ok(())
}

fn record_update(schema: &Schema, old: &Value, new: &Value, owners: &mut Owners, writer: &Writer) {
    let changes = writer.changes(schema, old, new);
    changes.disown(owners);
    let mut changes = changes.own_version;
    changes.written.subtract(&UNOWNED);
    if !changes.written.is_empty() {
        let updater = writer.owner(Operation::Update { api_version: writer.api_version.into() });
        owners.add(updater, writer.entry(changes.written));
    }
    owners.cap_updates();
}

fn check_config(schema: &Schema, config: &Value, writer: &Writer) -> Result<(), String> {
    if !config.is_object() {
        return Err(format!("error decoding YAML: expected an object, got {}", json_type(config)));
    }
    let api_version = config["apiVersion"].as_str().unwrap_or_default();
    let kind = config["kind"].as_str().unwrap_or_default();
    let group_version = if api_version.contains('/') { api_version.into() } else { format!("/{api_version}") };
    if api_version != writer.api_version {
        return Err(format!("invalid object type: {group_version}, Kind={kind}"));
    }
    let metadata = &config["metadata"];
    if !metadata["managedFields"].is_null() {
        return Err("metadata.managedFields must be nil".into());
    }
    let problems = match &check::problems(&schema.root, config)[..] {
        [] => return Ok(()),
        [only] => only.clone(),
        several => format!("errors:\n  {}", several.join("\n  ")),
    };
    let [namespace, name] = ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or_default());
    Err(format!("failed to create typed patch object ({namespace}/{name}; {group_version}, Kind={kind}): {problems}"))
}

fn refuse_conflicts(others: &Owners, changes: &WriterChanges) -> Result<(), ApplyError> {
    let mut causes = Vec::new();
    let mut lines = Vec::new();
    let mut others: Vec<_> = others.0.iter().collect();
    others.sort_by_key(|(owner, _)| (&owner.manager, &owner.operation, owner.subresource.is_empty()));
    for (owner, entry) in others {
        let paths = changes.for_entry(entry).written.intersection(&entry.fields).paths();
        if !paths.is_empty() {
            lines.push(format!("conflicts with {owner}:\n- {}", paths.join("\n- ")));
        }
        let cause =
            |field| FieldError { field, reason: "FieldManagerConflict", message: format!("conflict with {owner}") };
        causes.extend(paths.into_iter().map(cause));
    }
    let message = match &causes[..] {
        [] => return Ok(()),
        [only] => format!("Apply failed with 1 conflict: {}: {}", only.message, only.field),
        _ => format!("Apply failed with {} conflicts: {}", causes.len(), lines.join("\n")),
    };
    Err(ApplyError::Conflicts { message, causes })
}

/// What a write changes. As on the real server, the fields that its endpoint ignores are left out only for the owners
/// that used the same API version.
struct WriterChanges<'a> {
    api_version: &'a str,
    own_version: Changes,
    other_versions: Changes,
}

impl WriterChanges<'_> {
    fn for_entry(&self, entry: &Entry) -> &Changes {
        if entry.api_version == self.api_version { &self.own_version } else { &self.other_versions }
    }

    fn disown(&self, owners: &mut Owners) {
        owners.0.retain(|_, entry| {
            let changes = self.for_entry(entry);
            entry.fields.subtract(&changes.written);
            entry.fields.subtract(&changes.removed);
            !entry.fields.is_empty()
        });
    }
}

impl Writer<'_> {
    fn owner(&self, operation: Operation) -> Owner {
        let manager = if self.manager.is_empty() { "unknown" } else { self.manager };
        Owner { manager: manager.into(), operation, subresource: self.subresource.into() }
    }

    fn entry(&self, fields: FieldSet) -> Entry {
        Entry { api_version: self.api_version.into(), time: Some(format!("{:.0}", self.time)), fields }
    }

    fn changes(&self, schema: &Schema, old: &Value, new: &Value) -> WriterChanges<'_> {
        let all = Changes::between(&schema.root, Some(old), Some(new));
        let mut counted = Changes { written: all.written.clone(), removed: all.removed.clone() };
        self.remove_reset_fields(&mut counted.written);
        self.remove_reset_fields(&mut counted.removed);
        WriterChanges { api_version: self.api_version, own_version: counted, other_versions: all }
    }

    fn remove_reset_fields(&self, fields: &mut FieldSet) {
        self.reset_fields.iter().for_each(|path| fields.remove_tree(path));
    }
}
