//! All that one server holds, and the objects that a new cluster begins with.

use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::access::Authorizer;
use super::catalog::Catalog;
use super::json::{Json, time};
use super::schema::{Schema, Writer};
use super::store::{ObjectId, Store, Stored};

/// The field manager of the server's own writes.
const SERVER: &str = "kube-apiserver";
/// The creation time of a new cluster's objects. It is fixed so that the same seed always gives the same server.
const INSTALLED: Timestamp = Timestamp::constant(1_577_836_800, 0);

pub(super) type WebhookRoute = Arc<dyn Fn(&str, Value) -> BoxFuture<'static, Result<Value, String>> + Send + Sync>;

pub(super) struct State {
    pub(super) store: Store,
    pub(super) catalog: Arc<Catalog>,
    pub(super) authorizer: Authorizer,
    pub(super) random: fastrand::Rng,
    pub(super) webhooks: Option<WebhookRoute>,
    pub(super) ignores_cel_rules: bool,
    /// A fixture's server needs no definition for a kind and no Namespace for an object, and it forgives the
    /// validation errors that an object already has.
    pub(super) is_fixture: bool,
}

impl State {
    pub(super) fn empty(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            store: Store::default().fork(random.u64(1_000..1_000_000)),
            catalog: Arc::default(),
            authorizer: Authorizer::default(),
            random,
            webhooks: None,
            ignores_cel_rules: false,
            is_fixture: false,
        }
    }

    pub(super) fn new_cluster(seed: u64) -> Self {
        let mut state = Self::empty(seed);
        for name in ["default", "kube-node-lease", "kube-public", "kube-system"] {
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            state.install(namespace);
        }
        for (name, value) in [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)] {
            state.install(json!({
                "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
                "metadata": {"name": name, "generation": 1}, "value": value,
            }));
        }
        state
    }

    pub(super) fn fork(&self, seed: u64) -> Self {
        // The revision is mixed in so that a fork with its parent's seed does not repeat its parent's UIDs.
        let mut random = fastrand::Rng::with_seed(seed ^ self.store.revision().rotate_left(32));
        Self {
            store: self.store.fork(random.u64(1_000_000..1_000_000_000)),
            catalog: self.catalog.clone(),
            authorizer: self.authorizer.fork(),
            random,
            webhooks: self.webhooks.clone(),
            ..*self
        }
    }

    /// A version 4 UUID.
    pub(super) fn new_uid(&mut self) -> String {
        let hex = format!("{:032x}", self.random.u128(..));
        format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }

    /// Stores an object, with what follows from that.
    pub(super) fn put(&mut self, id: &ObjectId, object: Value) -> Arc<Stored> {
        let stored = self.store.put(id, object);
        self.follow_definitions(id);
        stored
    }

    /// Removes an object, with what follows from that.
    pub(super) fn remove(&mut self, id: &ObjectId) {
        self.store.remove(id);
        self.follow_definitions(id);
    }

    /// Stores a status that the server itself has written.
    pub(super) fn put_status(&mut self, id: &ObjectId, mut new: Value, now: Timestamp) {
        let Some(old) = self.store.get(id).map(|stored| &*stored.value).filter(|old| **old != new) else { return };
        let api_version = old["apiVersion"].text();
        let writer = Writer { manager: SERVER, api_version, subresource: "status", time: now, reset_fields: &[] };
        Schema::built_in(api_version, old["kind"].text()).inspect(|it| it.track_update(Some(old), &mut new, &writer));
        self.store.put(id, new);
    }

    fn install(&mut self, mut object: Value) {
        let found = self.catalog.find_kind(object["apiVersion"].text(), object["kind"].text());
        let resource = found.expect("a new cluster has only built-in kinds").clone();
        _ = resource.schema().decode(&mut object);
        resource.apply_defaults(&mut object);
        let writer = Writer {
            manager: SERVER,
            api_version: &resource.api_version,
            subresource: "",
            time: INSTALLED,
            reset_fields: &[&["status"]],
        };
        resource.schema().track_update(None, &mut object, &writer);
        (resource.strategy.prepare)(&mut object, None, INSTALLED);
        object["metadata"].set("uid", self.new_uid());
        object["metadata"].set("creationTimestamp", time(INSTALLED));
        self.store.put(&resource.id("", object["metadata"]["name"].text()), object);
    }
}
