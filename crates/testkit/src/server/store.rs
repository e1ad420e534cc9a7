//! The stored objects, the history of their changes, and the watches that follow it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::mpsc;

use super::json::Json;

/// How many changes are remembered, and how many a watch may leave unread before it is closed.
const HISTORY_LIMIT: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ObjectId {
    pub(crate) group: String,
    pub(crate) plural: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

/// One change of a stored object. Events of both API groups are stored as those of the core group.
#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub(crate) id: ObjectId,
    pub(crate) before: Option<Arc<Value>>,
    pub(crate) after: Option<Arc<Value>>,
}

/// One state of an object, which is serialised at most once.
pub(super) struct Stored {
    pub(super) value: Arc<Value>,
    pub(super) revision: u64,
    /// With the offset of the first member after `kind` and `apiVersion`.
    json: OnceLock<(Bytes, usize)>,
}

/// A change in the history.
pub(super) struct Record {
    pub(super) revision: u64,
    pub(super) id: ObjectId,
    pub(super) before: Option<Arc<Stored>>,
    pub(super) after: Option<Arc<Stored>>,
}

type Observer = Box<dyn Fn(&Change) + Send + Sync>;

#[derive(Default)]
pub(super) struct Store {
    objects: BTreeMap<ObjectId, Arc<Stored>>,
    revision: u64,
    /// Has one record for each revision after the oldest that can still be read.
    history: VecDeque<Arc<Record>>,
    /// Each with the collection that it follows.
    watches: Vec<(ObjectId, mpsc::Sender<Arc<Record>>)>,
    observers: Vec<Observer>,
}

impl ObjectId {
    /// With an empty name it stands for a collection, and with an empty namespace too, for that of all namespaces.
    pub(crate) fn new(group: &str, plural: &str, namespace: &str, name: &str) -> Self {
        Self { group: group.into(), plural: plural.into(), namespace: namespace.into(), name: name.into() }
    }

    fn is_in(&self, collection: &Self) -> bool {
        self.plural == collection.plural
            && self.group == collection.group
            && (collection.namespace.is_empty() || self.namespace == collection.namespace)
    }
}

impl Stored {
    pub(super) fn new(value: Value, revision: u64) -> Arc<Self> {
        Arc::new(Self { value: Arc::new(value), revision, json: OnceLock::new() })
    }

    pub(super) fn at_revision(mut value: Value, revision: u64) -> Arc<Self> {
        value["metadata"].set("resourceVersion", revision.to_string());
        Self::new(value, revision)
    }

    pub(super) fn json(&self) -> &Bytes {
        &self.serialised().0
    }

    /// The JSON that follows `{"kind":…,"apiVersion":…,`.
    pub(super) fn json_after_type(&self) -> &[u8] {
        let (json, offset) = self.serialised();
        &json[*offset..]
    }

    fn serialised(&self) -> &(Bytes, usize) {
        self.json.get_or_init(|| {
            let mut json = Vec::with_capacity(1024);
            json.extend(
                format!(r#"{{"kind":{},"apiVersion":{}"#, self.value["kind"], self.value["apiVersion"]).bytes(),
            );
            let offset = json.len() + 1;
            for (key, member) in self.value.members().filter(|(key, _)| *key != "kind" && *key != "apiVersion") {
                json.push(b',');
                _ = serde_json::to_writer(&mut json, key);
                json.push(b':');
                _ = serde_json::to_writer(&mut json, member);
            }
            json.push(b'}');
            (json.into(), offset)
        })
    }
}

impl Store {
    /// The same objects with no history, at a revision that is later by `gap`.
    pub(super) fn fork(&self, gap: u64) -> Self {
        Self { objects: self.objects.clone(), revision: self.revision + gap, ..Self::default() }
    }

    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn oldest_revision(&self) -> u64 {
        self.revision - self.history.len() as u64
    }

    pub(super) fn compact(&mut self) {
        self.history.clear();
    }

    pub(super) fn get(&self, id: &ObjectId) -> Option<&Arc<Stored>> {
        self.objects.get(id)
    }

    pub(super) fn find(&self, group: &str, plural: &str, namespace: &str, name: &str) -> Option<&Value> {
        self.get(&ObjectId::new(group, plural, namespace, name)).map(|stored| &*stored.value)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&ObjectId, &Arc<Stored>)> {
        self.objects.iter()
    }

    pub(super) fn entries(&self, collection: ObjectId) -> impl Iterator<Item = (&ObjectId, &Arc<Stored>)> {
        self.objects.range(&collection..).take_while(move |(id, _)| id.is_in(&collection))
    }

    /// The objects of a resource, in one namespace or in all.
    pub(super) fn values(&self, group: &str, plural: &str, namespace: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.entries(ObjectId::new(group, plural, namespace, "")).map(|(_, stored)| &*stored.value)
    }

    /// A collection as it was at a revision that the history reaches, by the keys that order it in etcd.
    pub(super) fn snapshot(&self, collection: &ObjectId, revision: u64) -> BTreeMap<String, Arc<Stored>> {
        let key = |id: &ObjectId| format!("{}/{}", id.namespace, id.name);
        let mut objects: BTreeMap<_, _> =
            self.entries(collection.clone()).map(|(id, stored)| (key(id), stored.clone())).collect();
        for record in self.changes_after(collection, revision).rev() {
            match &record.before {
                Some(before) => objects.insert(key(&record.id), before.clone()),
                None => objects.remove(&key(&record.id)),
            };
        }
        objects
    }

    pub(super) fn changes_after(
        &self,
        collection: &ObjectId,
        revision: u64,
    ) -> impl DoubleEndedIterator<Item = &Arc<Record>> {
        let skipped = revision.clamp(self.oldest_revision(), self.revision) - self.oldest_revision();
        self.history.range(skipped as usize..).filter(|record| record.id.is_in(collection))
    }

    /// Gives each later change of a collection.
    pub(super) fn follow(&mut self, collection: ObjectId) -> mpsc::Receiver<Arc<Record>> {
        let (sender, receiver) = mpsc::channel(HISTORY_LIMIT);
        self.watches.retain(|(_, sender)| !sender.is_closed());
        self.watches.push((collection, sender));
        receiver
    }

    pub(super) fn close_watches(&mut self, group: &str, plural: &str) {
        self.watches.retain(|(collection, _)| collection.group != group || collection.plural != plural);
    }

    pub(super) fn observe(&mut self, observer: Observer) {
        self.observers.push(observer);
    }

    /// Stores an object under the next resourceVersion.
    pub(super) fn put(&mut self, id: &ObjectId, object: Value) -> Arc<Stored> {
        let stored = Stored::at_revision(object, self.revision + 1);
        let before = self.objects.insert(id.clone(), stored.clone());
        self.record(id, before, Some(stored.clone()));
        stored
    }

    pub(super) fn remove(&mut self, id: &ObjectId) {
        if let Some(before) = self.objects.remove(id) {
            self.record(id, Some(before), None);
        }
    }

    fn record(&mut self, id: &ObjectId, before: Option<Arc<Stored>>, after: Option<Arc<Stored>>) {
        self.revision += 1;
        if !self.observers.is_empty() {
            let value = |state: &Option<Arc<Stored>>| state.as_ref().map(|stored| stored.value.clone());
            let change = Change { id: id.clone(), before: value(&before), after: value(&after) };
            self.observers.iter().for_each(|observer| observer(&change));
        }
        let record = Arc::new(Record { revision: self.revision, id: id.clone(), before, after });
        self.watches.retain(|(collection, sender)| !id.is_in(collection) || sender.try_send(record.clone()).is_ok());
        if self.history.len() == HISTORY_LIMIT {
            self.history.pop_front();
        }
        self.history.push_back(record);
    }
}
