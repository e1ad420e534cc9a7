//! The user's part in a run: the steps of the scenario, and the edits that faults make beside them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use http::header::{CONTENT_TYPE, USER_AGENT};
use kube::core::{DynamicObject, Resource};
use kube_lookout::ResourceType;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Result;
use super::checks::{Check, Violation, stuck_finalizer};
use super::fault::{Recreation, Site};
use super::history::{Actor, finalizers, is_custom, is_protection, key, metadata, title};
use super::network::status_message;
use super::process::Process;
use super::state::id_of;
use super::world::World;
use crate::server::{ObjectId, Reply};

pub(super) const EDIT_ANNOTATION: &str = "simulation.lookout/edited";
pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";
/// A step that no `settle` is before comes once nothing has been written for this long.
const PAUSE_BETWEEN_STEPS: Duration = Duration::from_secs(1);

/// How far the scenario has come.
#[derive(Default)]
pub(super) struct Progress {
    steps: Mutex<Steps>,
    /// Held for each step, and for a delete and re-create.
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Steps {
    /// The server's revision before each step.
    revisions: Vec<u64>,
    manifests: BTreeMap<ObjectId, Manifest>,
    /// Cancelled to let the next step come at once.
    early_step: CancellationToken,
    is_settled: bool,
    has_recreated: bool,
    /// Whether a step has changed something that is in no manifest, and that a delete and re-create would lose.
    has_other_edits: bool,
    /// When the scenario last moved on, or will when it has slept.
    moved: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Manifest {
    pub(super) resource: ResourceType,
    pub(super) body: Value,
}

#[derive(Clone)]
pub(super) struct User {
    pub(super) world: Arc<World>,
    pub(super) process: Arc<Process>,
}

impl Progress {
    /// How many steps have begun, and the objects that a fault may edit or re-create.
    pub(super) fn position(&self) -> (usize, Vec<ObjectId>) {
        let steps = self.steps.lock();
        // A namespace, a node or a CRD takes much else with it.
        let is_ordinary = |id: &&ObjectId| !id.namespace.is_empty() || is_custom(id);
        (steps.revisions.len(), steps.manifests.keys().filter(is_ordinary).cloned().collect())
    }

    pub(super) fn applied(&self) -> BTreeMap<ObjectId, Manifest> {
        self.steps.lock().manifests.clone()
    }

    /// The revision before the step that began this many steps ago. `None` for zero.
    pub(super) fn revision_before(&self, steps_ago: usize) -> Option<u64> {
        let revisions = &self.steps.lock().revisions;
        revisions.get(revisions.len().saturating_sub(steps_ago)).copied()
    }

    pub(super) fn release_next_step(&self) {
        self.steps.lock().early_step.cancel();
    }

    pub(super) fn has_recreated(&self) -> bool {
        self.steps.lock().has_recreated
    }

    pub(super) fn last_moved(&self) -> Option<Instant> {
        self.steps.lock().moved
    }

    pub(super) fn moves_at(&self, time: Instant) {
        self.steps.lock().moved = Some(time);
    }

    pub(super) fn mark_settled(&self) {
        self.steps.lock().is_settled = true;
        self.moves_at(Instant::now());
    }

    pub(super) fn is_busy(&self) -> bool {
        self.turn.try_lock().is_err()
    }

    pub(super) async fn turn(&self) -> impl Drop + use<> {
        self.turn.clone().lock_owned().await
    }
}

impl Manifest {
    pub(super) fn id(&self) -> ObjectId {
        id_of(&self.resource, &key(metadata(&self.body, "namespace"), metadata(&self.body, "name")))
    }
}

impl User {
    pub(super) fn new(world: &Arc<World>) -> Self {
        Self { world: world.clone(), process: Process::new(world, Actor::User) }
    }

    /// Waits until the next step is due.
    pub(super) async fn wait_for_step(&self) {
        let (is_settled, early_step, steps) = {
            let steps = self.world.progress.steps.lock();
            (steps.is_settled, steps.early_step.clone(), steps.revisions.len())
        };
        if !is_settled {
            early_step.run_until_cancelled(self.world.pause(PAUSE_BETWEEN_STEPS)).await;
            self.world.schedule.lock().allow_early_step(steps);
        }
    }

    /// Begins a step, which lasts until the result is dropped.
    pub(super) async fn begin_step(&self) -> impl Drop + use<> {
        let World { progress, server, activity, .. } = &*self.world;
        let turn = progress.turn().await;
        {
            let mut steps = progress.steps.lock();
            steps.revisions.push(server.revision());
            steps.early_step = CancellationToken::new();
            steps.is_settled = false;
            steps.moved = Some(Instant::now());
        }
        activity.lock().begin_step();
        self.world.pass(Site::Step, None).await;
        turn
    }

    pub(super) fn parse(&self, body: Value) -> Result<Manifest> {
        let [api_version, kind] = ["apiVersion", "kind"].map(|member| body[member].as_str().unwrap_or_default());
        if api_version.is_empty() || kind.is_empty() || metadata(&body, "name").is_empty() {
            return Err(format!("a manifest needs an apiVersion, a kind and a metadata.name: {body}").into());
        }
        let resource = self.world.server.resource_of(api_version, kind);
        let resource = resource.ok_or_else(|| {
            format!("the server has no kind {kind} in {api_version}; are both spelt right, and is its CRD installed?")
        })?;
        Ok(Manifest { resource, body })
    }

    pub(super) async fn apply(&self, manifest: Manifest) -> Result {
        let id = manifest.id();
        let path = path(&manifest.resource, &id) + "?fieldManager=user&force=true&fieldValidation=Strict";
        let applied = self.request(Method::PATCH, &path, "application/apply-patch+yaml", &manifest.body).await;
        let applied = applied.and_then(|object| Ok(object.ok_or("its namespace does not exist")?));
        applied.map_err(|error| format!("cannot apply {}: {error}", title(&manifest.body)))?;
        self.world.progress.steps.lock().manifests.insert(id, manifest);
        Ok(())
    }

    /// `subresource` is empty, or such as `/status`.
    pub(super) async fn patch(
        &self,
        resource: &ResourceType,
        id: &ObjectId,
        subresource: &str,
        patch: &Value,
    ) -> Result {
        let path = path(resource, id) + subresource + "?fieldValidation=Strict";
        let patched = self.request(Method::PATCH, &path, MERGE_PATCH, patch).await;
        let patched = patched.and_then(|object| Ok(object.ok_or("it does not exist")?));
        patched.map_err(|error| format!("cannot patch {resource} {}: {error}", key(&id.namespace, &id.name)))?;
        let mut steps = self.world.progress.steps.lock();
        match steps.manifests.get_mut(id).filter(|_| subresource.is_empty()) {
            Some(manifest) => json_patch::merge(&mut manifest.body, patch),
            None => steps.has_other_edits = true,
        }
        Ok(())
    }

    /// Asks for the deletion, and gives the UID of the object, if there is one.
    pub(super) async fn delete(&self, resource: &ResourceType, id: &ObjectId, policy: Value) -> Result<Option<String>> {
        let goes_with_it = |other: &ObjectId| match &*id.plural {
            "namespaces" => other.namespace == id.name,
            "customresourcedefinitions" => format!("{}.{}", other.plural, other.group) == id.name,
            _ => false,
        };
        self.world.progress.steps.lock().manifests.retain(|other, _| other != id && !goes_with_it(other));
        let uid = self.world.history.lock().objects.get(id).map(|object| metadata(object, "uid").to_owned());
        let options = json!({"propagationPolicy": policy});
        let deleted = self.request(Method::DELETE, &path(resource, id), "application/json", &options).await;
        deleted.map_err(|error| format!("cannot delete {resource} {}: {error}", key(&id.namespace, &id.name)))?;
        Ok(uid)
    }

    /// Fails the run if the object stays.
    pub(super) async fn wait_until_gone(&self, id: &ObjectId, uid: &str) -> Result {
        let find =
            || self.world.history.lock().objects.get(id).filter(|object| metadata(object, "uid") == uid).cloned();
        while let Some(object) = find() {
            if !self.world.next_change().await {
                self.world.fail(stuck_finalizer(&object));
                return Err("the object was not removed".into());
            }
        }
        Ok(())
    }

    /// `None` is a 404. Like a person at kubectl, it tries again while a webhook is down.
    pub(super) async fn request(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Option<Value>> {
        let deadline = Instant::now() + self.world.setup.quiet_period;
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        loop {
            let request = http::Request::builder().method(&method).uri(path);
            let request = request.header(CONTENT_TYPE, content_type).header(USER_AGENT, "user").body(body.clone())?;
            let (head, Reply::Whole(reply)) = self.process.send(request).await?.into_parts() else {
                return Err("the server answered with a watch".into());
            };
            match head.status.as_u16() {
                ..300 => return Ok(Some(serde_json::from_slice(&reply)?)),
                404 => return Ok(None),
                500 if Instant::now() < deadline => sleep(PAUSE_BETWEEN_STEPS).await,
                _ => return Err(status_message(&reply).into()),
            }
        }
    }

    /// Begins an edit beside the scenario, unless the object has been deleted.
    pub(super) fn edit_meanwhile(self, id: ObjectId) -> bool {
        let Some(manifest) = self.world.progress.steps.lock().manifests.get(&id).cloned() else { return false };
        tokio::spawn(async move {
            let patch =
                json!({"metadata": {"annotations": {EDIT_ANNOTATION: self.world.server.revision().to_string()}}});
            // The object may go meanwhile, or a webhook may refuse any edit.
            _ = self.request(Method::PATCH, &path(&manifest.resource, &id), MERGE_PATCH, &patch).await;
        });
        true
    }

    /// Begins a delete and re-create beside the scenario, unless that is at another step than the plan expects.
    pub(super) fn recreate_meanwhile(self, recreation: &Recreation) -> bool {
        let Ok(turn) = self.world.progress.turn.clone().try_lock_owned() else { return false };
        let Some(manifest) = self.take_for(recreation) else { return false };
        tokio::spawn(async move {
            let _turn = turn;
            self.recreate(manifest, async {}).await;
        });
        true
    }

    /// The manifest for a delete and re-create, if that is due now. It is due only once.
    pub(super) fn take_for(&self, recreation: &Recreation) -> Option<Manifest> {
        // A claim that is in use would never go.
        let object = self.world.history.lock().objects.get(&recreation.object).cloned()?;
        if finalizers(&object).any(is_protection)
            && self.world.history.lock().objects.keys().any(|id| id.plural == "pods")
        {
            return None;
        }
        let mut steps = self.world.progress.steps.lock();
        let is_due = !steps.has_recreated && steps.revisions.len() == recreation.steps;
        let manifest = steps.manifests.get(&recreation.object).filter(|_| is_due && !steps.has_other_edits)?.clone();
        steps.has_recreated = true;
        Some(manifest)
    }

    pub(super) async fn recreate(&self, manifest: Manifest, between: impl Future<Output = ()>) {
        let id = manifest.id();
        let steps = async {
            if let Some(uid) = self.delete(&manifest.resource, &id, json!("Background")).await? {
                self.wait_until_gone(&id, &uid).await?;
            }
            between.await;
            self.apply(manifest).await
        };
        if let Err(error) = steps.await {
            self.world.fail(Violation::new(Check::Scenario, format!("an object cannot be re-created: {error}")));
        }
    }
}

pub(super) fn path(resource: &ResourceType, id: &ObjectId) -> String {
    let escape = |segment| utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string();
    let namespace = Some(escape(&id.namespace)).filter(|namespace| !namespace.is_empty());
    format!("{}/{}", DynamicObject::url_path(resource.api(), namespace.as_deref()), escape(&id.name))
}
