//! The entries of `metadata.managedFields`.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde_json::{Map, Value};

use super::field_set::FieldSet;

const MAX_UPDATE_ENTRIES: usize = 10;

/// What tells one entry from another. Entries of one operation and time are stored in this order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Owner {
    pub manager: String,
    pub operation: Operation,
    pub subresource: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operation {
    Apply,
    /// A manager has an Update entry for each API version that it has used.
    Update {
        api_version: String,
    },
}

impl Owner {
    fn is_updater(&self) -> bool {
        self.operation != Operation::Apply
    }
}

/// As a conflict names it.
impl Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.manager)?;
        if !self.subresource.is_empty() {
            write!(f, " with subresource {:?}", self.subresource)?;
        }
        match &self.operation {
            Operation::Apply => Ok(()),
            Operation::Update { api_version } => write!(f, " using {api_version}"),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Entry {
    pub api_version: String,
    /// In whole seconds and UTC, so that times sort as text.
    pub time: Option<String>,
    pub fields: FieldSet,
}

#[derive(Default)]
pub(super) struct Owners(pub BTreeMap<Owner, Entry>);

impl Owners {
    pub(super) fn of(object: &Value) -> Self {
        Self::parse(&object["metadata"]["managedFields"])
    }

    /// If one of the entries is malformed, there are none.
    pub(super) fn parse(managed_fields: &Value) -> Self {
        let entries = managed_fields.as_array().into_iter().flatten();
        Self(entries.map(parse_entry).collect::<Option<_>>().unwrap_or_default())
    }

    /// Adds to what `owner` owns, and takes the new entry's time and API version.
    pub(super) fn add(&mut self, owner: Owner, mut entry: Entry) {
        if let Some(earlier) = self.0.get(&owner) {
            entry.fields.add(&earlier.fields);
        }
        self.0.insert(owner, entry);
    }

    /// Takes the fields from every owner, and drops the entries that are left empty.
    pub(super) fn disown(&mut self, fields: &FieldSet) {
        self.0.retain(|_, entry| {
            entry.fields.subtract(fields);
            !entry.fields.is_empty()
        });
    }

    /// Joins the oldest Update entries of each API version into one, until few enough are left.
    pub(super) fn cap_updates(&mut self) {
        let count = |owners: &Self| owners.0.keys().filter(|owner| owner.is_updater()).count();
        if count(self) <= MAX_UPDATE_ENTRIES {
            return;
        }
        let mut oldest_first: Vec<_> = self.0.keys().filter(|owner| owner.is_updater()).cloned().collect();
        oldest_first.sort_by_key(|owner| self.0[owner].time.clone());
        let mut oldest_of_version = BTreeMap::new();
        for owner in oldest_first {
            let oldest = oldest_of_version.entry(owner.operation.clone()).or_insert_with(|| owner.clone());
            if *oldest == owner || count(self) <= MAX_UPDATE_ENTRIES {
                continue;
            }
            let ancient = Owner { manager: "ancient-changes".into(), subresource: String::new(), ..owner.clone() };
            let oldest = Some(&*oldest).filter(|_| !self.0.contains_key(&ancient));
            for joined in oldest.into_iter().chain([&owner]) {
                if let Some(entry) = self.0.remove(joined) {
                    self.add(ancient.clone(), entry);
                }
            }
        }
    }

    pub(super) fn store_in(self, object: &mut Value) {
        store_entries(self.0, object);
    }
}

/// Replaces the object's managedFields: appliers first, and then the oldest first.
pub(super) fn store_entries(entries: impl IntoIterator<Item = (Owner, Entry)>, object: &mut Value) {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    let mut entries: Vec<_> = entries.into_iter().filter(|(_, entry)| !entry.fields.is_empty()).collect();
    entries.sort_by_cached_key(|(owner, entry)| {
        (owner.is_updater(), entry.time.clone(), owner.manager.clone(), entry.api_version.clone())
    });
    if entries.is_empty() {
        metadata.remove("managedFields");
    } else {
        metadata.insert("managedFields".into(), entries.into_iter().map(entry_json).collect());
    }
}

fn parse_entry(json: &Value) -> Option<(Owner, Entry)> {
    let text = |name: &str| json[name].as_str().map(str::to_owned);
    let api_version = text("apiVersion").filter(|_| json["fieldsType"] == "FieldsV1")?;
    let operation = match json["operation"].as_str()? {
        "Apply" => Operation::Apply,
        "Update" => Operation::Update { api_version: api_version.clone() },
        _ => return None,
    };
    let fields = json.get("fieldsV1").map_or_else(|| Some(FieldSet::default()), FieldSet::parse)?;
    let manager = text("manager").unwrap_or_default();
    let subresource = text("subresource").unwrap_or_default();
    Some((Owner { manager, operation, subresource }, Entry { api_version, time: text("time"), fields }))
}

fn entry_json((owner, entry): (Owner, Entry)) -> Value {
    let operation = if owner.is_updater() { "Update" } else { "Apply" };
    let texts = [
        ("manager", owner.manager),
        ("operation", operation.into()),
        ("apiVersion", entry.api_version),
        ("time", entry.time.unwrap_or_default()),
        ("subresource", owner.subresource),
        ("fieldsType", "FieldsV1".into()),
    ];
    let set = texts.into_iter().filter(|(_, text)| !text.is_empty());
    let mut json: Map<_, _> = set.map(|(name, text)| (name.into(), text.into())).collect();
    json.insert("fieldsV1".into(), entry.fields.into_fields_v1());
    Value::Object(json)
}

/// Whether a write changes nothing but the times in managedFields. The server does not store such a write.
pub(crate) fn same_but_for_managed_fields_times(a: &Value, b: &Value) -> bool {
    let same_entries = |a: &Value, b: &Value| match (a.as_array(), b.as_array()) {
        (Some(a), Some(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_but_for("time", a, b)),
        _ => a == b,
    };
    same_but_for("metadata", a, b)
        && same_but_for("managedFields", &a["metadata"], &b["metadata"])
        && same_entries(&a["metadata"]["managedFields"], &b["metadata"]["managedFields"])
}

fn same_but_for(ignored: &str, a: &Value, b: &Value) -> bool {
    let (Some(a), Some(b)) = (a.as_object(), b.as_object()) else { return a == b };
    a.iter().all(|(name, value)| name == ignored || b.get(name) == Some(value))
        && b.keys().all(|name| name == ignored || a.contains_key(name))
}
