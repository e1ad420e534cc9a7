//! Create and update: from the object that the client wants to the one that is stored.
//!
//! Webhooks are awaited between reading an object and storing it, so an update begins again if the object has changed.

use std::sync::Arc;

use serde_json::Value;

use super::access::RBAC;
use super::admission::Review;
use super::call::{Call, authorize};
use super::checks::{Errors, Format};
use super::edit::Edit;
use super::failure::{Failure, Result};
use super::json::{Json, is_terminating, text_size, time};
use super::kinds::{self, Generation};
use super::request::Verb;
use super::schema::same_but_for_managed_fields_times;
use super::store::{ObjectId, Stored};

const MODIFIED: &str = "the object has been modified; please apply your changes to the latest version and try again";
const ETCD_LIMIT: usize = 3 << 19;
/// It has no vowels, so a generated name spells no word.
const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

impl Call<'_> {
    pub(super) async fn create(&mut self) -> Result<Arc<Stored>> {
        let resource = self.resource.clone();
        let mut object = self.read_object(&resource)?;
        for key in ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
            object["metadata"].unset(key);
        }
        self.track_update(&resource, None, &mut object);
        self.insert(object).await
    }

    /// An update or a patch of the object or of its status. Gives 201 if it created the object.
    pub(super) async fn update(&mut self) -> Result<(u16, Arc<Stored>)> {
        let resource = self.resource.clone();
        let edit = self.read_edit(&resource)?;
        loop {
            let Some(old) = self.load(&self.id()).await? else {
                match self.create_by_edit(&edit).await {
                    Err(failure) if failure.reason == "AlreadyExists" && self.exists() => continue,
                    created => return Ok((201, created?)),
                }
            };
            if let Edit::Replace(object) = &edit {
                self.check_uid(object, &old.value)?;
            }
            let mut new = self.edited(&resource, &edit, Some(&old.value))?;
            self.track_in_other_versions(&mut new, &old.value).await?;
            self.admit(&resource, &mut new, Some(&old.value)).await?;
            self.prepare_update(&mut new, &old.value)?;
            self.validate_by_webhooks(Review::of_write(&resource, &new, Some(&old.value))).await?;
            if let Some(updated) = self.commit_update(new, &old).await? {
                return Ok((200, updated));
            }
        }
    }

    fn exists(&self) -> bool {
        self.server.state().store.get(&self.id()).is_some()
    }

    async fn create_by_edit(&mut self, edit: &Edit) -> Result<Arc<Stored>> {
        let resource = self.resource.clone();
        let name = &self.info.name;
        let may_create = match edit {
            Edit::Replace(_) => resource.strategy.is_created_by_update,
            Edit::Apply(_) => true,
            _ => false,
        };
        // The real server also creates a Service through its status subresource, and gives that one no cluster IP.
        if !may_create || !self.info.subresource.is_empty() && !resource.is("", "services") {
            return Err(resource.not_found(name));
        }
        let mut object = self.edited(&resource, edit, None)?;
        if let Some(uid) = object["metadata"]["uid"].as_str() {
            return Err(resource.precondition_failed(name, "uid", uid, ""));
        }
        authorize(self.server, self.user, self.info, Verb::Create)?;
        let resource_version = (!self.is_dry_run).then_some("resourceVersion");
        for key in ["deletionTimestamp", "deletionGracePeriodSeconds"].into_iter().chain(resource_version) {
            object["metadata"].unset(key);
        }
        self.insert(object).await
    }

    async fn insert(&mut self, mut object: Value) -> Result<Arc<Stored>> {
        let resource = self.resource.clone();
        self.admit(&resource, &mut object, None).await?;
        self.give_identity(&mut object["metadata"]);
        if resource.protects_status() && !resource.strategy.is_created_with_status {
            object.set("status", resource.empty_status().clone());
        }
        if resource.strategy.generation != Generation::Never {
            object["metadata"].set("generation", 1);
        }
        (resource.strategy.prepare)(&mut object, None, self.now);
        if resource.is("batch", "jobs") && (self.came_without_labels || object["metadata"]["labels"].is_null()) {
            kinds::job::take_template_labels(&mut object);
        }
        if self.info.subresource.is_empty() {
            (resource.strategy.allocate)(&mut self.server.state(), &mut object, None)?;
        }
        self.validate(&object, None)?;
        self.validate_by_webhooks(Review::of_write(&resource, &object, None)).await?;
        if !matches!(object["metadata"]["resourceVersion"].text(), "" | "0") && !self.is_dry_run {
            return Err(Failure::new(500, "", "resourceVersion should not be set on objects to be created"));
        }

        let id = resource.id(&self.info.namespace, object["metadata"]["name"].text());
        let object = self.server.to_storage(&resource, object).await?;
        self.check_size(&object)?;
        let stored = {
            let mut state = self.server.state();
            if let Some(existing) = state.store.get(&id) {
                return Err(Failure::already_exists(&resource, &id.name, is_terminating(&existing.value)));
            }
            if self.is_dry_run { Stored::new(object, 0) } else { state.put(&id, object) }
        };
        self.present(stored).await
    }

    fn check_size(&self, object: &Value) -> Result<()> {
        // A Secret's data is stored as bytes, and has a limit of its own.
        if !self.is_dry_run && !self.resource.is("", "secrets") && text_size(object) > ETCD_LIMIT {
            return Err(Failure::new(500, "", "etcdserver: request is too large"));
        }
        Ok(())
    }

    fn give_identity(&self, metadata: &mut Value) {
        let mut state = self.server.state();
        metadata.set("uid", state.new_uid());
        metadata.set("creationTimestamp", time(self.now));
        let prefix: String = metadata["generateName"].text().chars().take(58).collect();
        while metadata["name"].text().is_empty() && !prefix.is_empty() {
            let suffix = (0..5).map(|_| char::from(NAME_ALPHABET[state.random.usize(..NAME_ALPHABET.len())]));
            let name: String = prefix.chars().chain(suffix).collect();
            if state.store.get(&self.resource.id(&self.info.namespace, &name)).is_none() {
                metadata.set("name", name);
            }
        }
    }

    /// The UID in the body of an update is a precondition.
    pub(super) fn check_uid(&self, sent: &Value, stored: &Value) -> Result<()> {
        let stored = stored["metadata"]["uid"].text();
        match sent["metadata"]["uid"].as_str() {
            Some(sent) if sent != stored => {
                Err(self.resource.precondition_failed(&self.info.name, "uid", sent, stored))
            }
            _ => Ok(()),
        }
    }

    /// Checks the resourceVersion, restores what this endpoint may not change, and validates the result.
    pub(super) fn prepare_update(&self, new: &mut Value, old: &Value) -> Result<()> {
        let strategy = self.resource.strategy;
        self.check_resource_version(new, old)?;
        match self.info.subresource.as_str() {
            "status" => self.keep_all_but_status(new, old),
            "finalize" => new.copy_from(old, "status"),
            _ => {
                if self.resource.protects_status() {
                    new.copy_from(old, "status");
                }
                (strategy.prepare)(new, Some(old), self.now);
                (strategy.allocate)(&mut self.server.state(), new, Some(old))?;
            }
        }
        let is_new_generation = self.info.subresource != "status" && strategy.generation.advances(new, old);
        let (metadata, before) = (&mut new["metadata"], &old["metadata"]);
        for key in ["resourceVersion", "generation", "creationTimestamp"] {
            metadata.copy_from(before, key);
        }
        if is_new_generation {
            metadata.set("generation", before["generation"].integer() + 1);
        }
        if is_terminating(old) {
            metadata.copy_from(before, "deletionTimestamp");
        }
        for key in ["uid", "deletionGracePeriodSeconds"] {
            metadata.set_default(key, before[key].clone());
        }
        self.validate(new, Some(old))
    }

    fn check_resource_version(&self, new: &Value, old: &Value) -> Result<()> {
        let resource = &self.resource;
        let name = &self.info.name;
        match new["metadata"]["resourceVersion"].text() {
            "" | "0" if resource.strategy.needs_resource_version => {
                let mut errors = Errors::default();
                errors.invalid("metadata.resourceVersion", &0.into(), "must be specified for an update");
                Err(Failure::invalid(&resource.group, &resource.plural, name, &errors.0))
            }
            "" | "0" => Ok(()),
            sent if old["metadata"]["resourceVersion"] == sent => Ok(()),
            _ => Err(resource.conflict(name, MODIFIED)),
        }
    }

    fn keep_all_but_status(&self, new: &mut Value, old: &Value) {
        if self.resource.is_built_in() {
            for path in self.resource.strategy.ignored_by_status {
                match path {
                    [key] => new.copy_from(old, key),
                    [parent, key] => new[*parent].copy_from(&old[*parent], key),
                    _ => {}
                }
            }
            (self.resource.strategy.prepare_status)(new, old, self.now);
        } else {
            let sent = std::mem::replace(new, old.clone());
            new.copy_from(&sent, "status");
            new["metadata"].copy_from(&sent["metadata"], "managedFields");
        }
    }

    fn validate(&self, object: &Value, old: Option<&Value>) -> Result<()> {
        let mut errors = self.errors_in(object, old);
        if let Some(old) = old.filter(|_| !errors.0.is_empty() && self.server.state().is_fixture) {
            let known = self.errors_in(old, Some(old));
            errors.0.retain(|error| !known.0.contains(error));
        }
        if !errors.0.is_empty() {
            return Err(self.resource.invalid(object["metadata"]["name"].text(), &errors.0));
        }
        if let Some(old) = old.filter(|_| self.resource.is("", "persistentvolumeclaims")) {
            kinds::volumes::check_expansion(&self.server.state(), object, old)?;
        }
        // Whoever may write it may remove a finalizer or an owner.
        let is_same_grant = |old: &Value| {
            let is_compared = |key: &&String| *key != "metadata";
            let keys = object.members().chain(old.members()).map(|(key, _)| key);
            keys.filter(is_compared).all(|key| object[key] == old[key])
                && ["metadata.labels", "metadata.annotations"].iter().all(|path| object.at(path) == old.at(path))
        };
        if self.resource.group == RBAC && !old.is_some_and(is_same_grant) {
            self.refuse_escalation(object)
        } else {
            Ok(())
        }
    }

    fn errors_in(&self, object: &Value, old: Option<&Value>) -> Errors {
        let strategy = self.resource.strategy;
        let mut errors = Errors::default();
        errors.metadata(&object["metadata"], if old.is_some() { Format::PathSegment } else { strategy.name_format });
        if let Some(old) = old {
            errors.metadata_update(object, old);
        }
        if strategy.finalizers_need_domain {
            errors.finalizer_domains("metadata.finalizers", &object["metadata"]["finalizers"]);
        }
        match old.filter(|_| self.info.subresource == "status") {
            Some(old) => (strategy.validate_status)(object, old, &mut errors),
            None => (strategy.validate)(object, old, &mut errors),
        }
        errors.0.extend(self.resource.schema().validate(object, old));
        self.validate_scale_paths(object, &mut errors);
        errors
    }

    /// Stores an object, or removes it if it has lost its last finalizer. `None` if `old` is no longer current.
    pub(super) async fn commit_update(&self, new: Value, old: &Arc<Stored>) -> Result<Option<Arc<Stored>>> {
        let id = self.resource.id(&self.info.namespace, old.value["metadata"]["name"].text());
        let is_released = is_terminating(&old.value)
            && old.value["metadata"]["deletionGracePeriodSeconds"].integer() == 0
            && !self.is_held(&new);
        if is_released {
            return Ok(self.commit_removal(&id, old).map(|_| Stored::new(new, old.revision)));
        }
        self.commit_change(&id, new, old).await
    }

    /// Whether finalizers keep an object from being removed.
    pub(super) fn is_held(&self, object: &Value) -> bool {
        !object["metadata"]["finalizers"].items().is_empty()
            || self.resource.is("", "namespaces") && !object["spec"]["finalizers"].items().is_empty()
    }

    /// `None` if `old` is no longer current. A write that changes nothing gets no new resourceVersion.
    pub(super) async fn commit_change(&self, id: &ObjectId, new: Value, old: &Stored) -> Result<Option<Arc<Stored>>> {
        let new = self.server.to_storage(&self.resource, new).await?;
        self.check_size(&new)?;
        let stored = {
            let mut state = self.server.state();
            let Some(current) = state.store.get(id).filter(|it| it.revision == old.revision) else { return Ok(None) };
            if same_but_for_managed_fields_times(&new, &current.value) {
                current.clone()
            } else if self.is_dry_run {
                Stored::new(new, old.revision)
            } else {
                state.put(id, new)
            }
        };
        self.present(stored).await.map(Some)
    }

    /// Gives the revision of the removal. `None` if `old` is no longer current.
    pub(super) fn commit_removal(&self, id: &ObjectId, old: &Stored) -> Option<u64> {
        let mut state = self.server.state();
        state.store.get(id).filter(|current| current.revision == old.revision)?;
        if self.is_dry_run {
            return Some(old.revision);
        }
        let revision = state.store.revision() + 1;
        state.remove(id);
        Some(revision)
    }
}
