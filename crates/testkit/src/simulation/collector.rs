//! Finishes deletions in a simulation that runs none of the cluster's controllers.
//!
//! It reads the stored objects and watches nothing, so it costs a run almost no time. It does the part of the garbage
//! collector, the namespace controller and the protection controllers that a deletion waits for.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::Result;
use super::history::{Change, Objects, finalizers, metadata, owner_references};
use super::user::{MERGE_PATCH, User, path};
use crate::server::{Json, ObjectId, is_terminating};

/// Longer than a request takes, so that an operator sees a dependent that has not been collected yet.
const DELAY: Duration = Duration::from_millis(10);
const RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Collector {
    has_work: Notify,
    held_until: Mutex<Option<Instant>>,
}

enum Step {
    /// With these options.
    Delete(Value),
    /// A merge patch of the metadata.
    Edit(Value),
    FinalizeNamespace,
}

impl Collector {
    pub(super) fn observe(&self, change: &Change) {
        let had_owners = change.before.as_deref().map_or(&[][..], owner_references);
        if change.after.as_deref().is_none_or(|after| is_terminating(after) || owner_references(after) != had_owners) {
            self.has_work.notify_one();
        }
    }

    pub(super) fn hold_until(&self, time: Instant) {
        *self.held_until.lock() = Some(time);
    }

    pub(super) async fn run(&self, client: User) -> Result {
        let world = &client.world;
        loop {
            self.has_work.notified().await;
            sleep(DELAY).await;
            let held_until = *self.held_until.lock();
            sleep_until(held_until.unwrap_or_else(Instant::now)).await;
            let objects = world.history.lock().objects.clone();
            let mut is_refused = false;
            for (id, object, step) in steps(&objects, world.setup.nodes > 0) {
                is_refused |= carry_out(&client, id, object, step).await.is_err();
            }
            // After a conflict there is a newer state to decide on, and a webhook that refused may relent.
            if is_refused {
                let was_current = objects == world.history.lock().objects;
                sleep(if was_current { RETRY_DELAY } else { Duration::ZERO }).await;
                self.has_work.notify_one();
            }
        }
    }
}

async fn carry_out(client: &User, id: &ObjectId, object: &Value, step: Step) -> Result<Option<Value>> {
    let path = path(&client.parse(object.clone())?.resource, id);
    let version = metadata(object, "resourceVersion");
    match step {
        Step::Delete(mut options) => {
            options["preconditions"] = json!({"resourceVersion": version});
            client.request(Method::DELETE, &path, "application/json", &options).await
        }
        Step::Edit(mut edit) => {
            edit["resourceVersion"] = version.into();
            client.request(Method::PATCH, &path, MERGE_PATCH, &json!({"metadata": edit})).await
        }
        Step::FinalizeNamespace => {
            let mut namespace = object.clone();
            namespace["spec"]["finalizers"] = json!([]);
            client.request(Method::PUT, &(path + "/finalize"), "application/json", &namespace).await
        }
    }
}

fn steps(objects: &Objects, has_kubelet: bool) -> Vec<(&ObjectId, &Value, Step)> {
    let by_uid = BTreeMap::from_iter(objects.values().map(|object| (metadata(object, "uid"), &**object)));
    let steps = objects.iter().filter_map(|(id, object)| {
        let step =
            for_dependent(id, object, &by_uid, objects).or_else(|| for_deleted(id, object, objects, has_kubelet));
        Some((id, &**object, step?))
    });
    steps.collect()
}

fn for_dependent(id: &ObjectId, object: &Value, by_uid: &BTreeMap<&str, &Value>, objects: &Objects) -> Option<Step> {
    let references = owner_references(object);
    let owner = |reference: &Value| {
        let owner = *by_uid.get(reference["uid"].as_str()?)?;
        ["", &id.namespace].contains(&metadata(owner, "namespace")).then_some(owner)
    };
    let waits_with = |reference: &Value, finalizer: &str| {
        owner(reference).is_some_and(|owner| is_terminating(owner) && finalizers(owner).any(|name| name == finalizer))
    };
    let keeping = |is_kept: &dyn Fn(&Value) -> bool| {
        let kept = Vec::from_iter(references.iter().filter(|reference| is_kept(reference)));
        (kept.len() < references.len()).then(|| Step::Edit(json!({"ownerReferences": kept})))
    };
    if let Some(orphaning) = keeping(&|reference| !waits_with(reference, "orphan")) {
        return Some(orphaning);
    }
    if is_terminating(object) {
        return None;
    }
    let is_namespace = |other: &ObjectId| other.plural == "namespaces" && other.name == id.namespace;
    let is_namespace_deleted =
        objects.iter().any(|(other, namespace)| is_namespace(other) && is_terminating(namespace));
    let is_staying = |reference: &Value| owner(reference).is_some() && !waits_with(reference, "foregroundDeletion");
    if !is_namespace_deleted && (references.is_empty() || references.iter().any(is_staying)) {
        return keeping(&is_staying);
    }
    let is_awaited = references.iter().any(|reference| waits_with(reference, "foregroundDeletion"));
    let policy = match finalizers(object).find(|name| matches!(*name, "orphan" | "foregroundDeletion")) {
        _ if is_awaited && references_to(object, objects).next().is_some() => "Foreground",
        Some("orphan") => "Orphan",
        Some(_) => "Foreground",
        None => "Background",
    };
    Some(Step::Delete(json!({"propagationPolicy": policy})))
}

fn for_deleted(id: &ObjectId, object: &Value, objects: &Objects, has_kubelet: bool) -> Option<Step> {
    if !is_terminating(object) {
        return None;
    }
    if id.plural == "pods" && !has_kubelet && object["metadata"]["deletionGracePeriodSeconds"] != 0 {
        return Some(Step::Delete(json!({"gracePeriodSeconds": 0})));
    }
    if id.plural == "namespaces" && !object["spec"]["finalizers"].items().is_empty() {
        return objects.keys().all(|other| other.namespace != id.name).then_some(Step::FinalizeNamespace);
    }
    let uses_claim = |(pod_id, pod): (&ObjectId, &std::sync::Arc<Value>)| {
        let is_claim = |volume: &Value| volume["persistentVolumeClaim"]["claimName"] == *id.name;
        pod_id.plural == "pods"
            && pod_id.namespace == id.namespace
            && pod["spec"]["volumes"].items().iter().any(is_claim)
    };
    let is_needed = |finalizer: &&str| match *finalizer {
        "orphan" => references_to(object, objects).next().is_some(),
        "foregroundDeletion" => references_to(object, objects).any(|reference| reference["blockOwnerDeletion"] == true),
        "kubernetes.io/pvc-protection" => objects.iter().any(uses_claim),
        "kubernetes.io/pv-protection" => object["status"]["phase"] == "Bound",
        _ => true,
    };
    let needed = Vec::from_iter(finalizers(object).filter(is_needed));
    (needed.len() < finalizers(object).count()).then(|| Step::Edit(json!({"finalizers": needed})))
}

fn references_to<'a>(owner: &'a Value, objects: &'a Objects) -> impl Iterator<Item = &'a Value> {
    let references = objects.values().flat_map(|object| owner_references(object));
    references.filter(move |reference| reference["uid"] == owner["metadata"]["uid"])
}
