//! Deletion: preconditions, propagation policies, finalizers and grace periods.

use std::sync::Arc;

use http::Response;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::admission::Review;
use super::call::Call;
use super::checks::Errors;
use super::definitions;
use super::failure::{Failure, Result};
use super::json::{Json, is_terminating, seconds_after, time};
use super::kinds::{Dependents, pod};
use super::reply::Reply;
use super::store::{ObjectId, Stored};

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";

pub(super) struct Deletion {
    object: Arc<Stored>,
    is_gone: bool,
}

impl Call<'_> {
    pub(super) async fn delete(&mut self) -> Result<Response<Reply>> {
        let options = self.read_delete_options()?;
        let Deletion { object, is_gone } = self.delete_one(&self.id(), &options).await?;
        if !is_gone || self.resource.strategy.returns_deleted_object {
            let code = if !is_gone && options["orphanDependents"] == false { 202 } else { 200 };
            return Ok(self.object_reply(code, &object));
        }
        let mut details = json!({"name": self.info.name, "kind": self.resource.plural});
        details.set("group", Some(&*self.resource.group).filter(|group| !group.is_empty()));
        details.copy_from(&object.value["metadata"], "uid");
        let status =
            json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details});
        Ok(Reply::json(&status).with_code(200))
    }

    pub(super) async fn delete_collection(&mut self) -> Result<Response<Reply>> {
        let options = self.read_delete_options()?;
        let (items, metadata) = self.page().await?;
        for item in &items {
            let id = self.resource.id(&self.info.namespace, item.value["metadata"]["name"].text());
            match self.delete_one(&id, &options).await {
                Err(failure) if failure.code != 404 => return Err(failure),
                _ => {}
            }
        }
        Ok(self.list_reply(&items, &metadata))
    }

    /// They are in the body or, if that is empty, in the query.
    fn read_delete_options(&mut self) -> Result<Value> {
        let mut options = if self.body.is_empty() { json!({}) } else { self.read_body()? };
        if self.body.is_empty() {
            let text = |name| Some(self.info.parameter(name)).filter(|text| !text.is_empty());
            options.set("gracePeriodSeconds", self.info.number::<i64>("gracePeriodSeconds")?);
            options.set("orphanDependents", self.info.flag("orphanDependents"));
            options.set("propagationPolicy", text("propagationPolicy"));
            options.set("dryRun", Vec::from_iter(text("dryRun")));
        }
        self.check_delete_options(&options)?;
        self.is_dry_run = !options["dryRun"].items().is_empty();
        Ok(options)
    }

    pub(super) fn check_delete_options(&self, options: &Value) -> Result<()> {
        use k8s_openapi::apimachinery::pkg::apis::meta::v1::DeleteOptions;
        <DeleteOptions as serde::Deserialize>::deserialize(options).map_err(Failure::bad_request)?;
        let mut errors = Errors::default();
        let policy = &options["propagationPolicy"];
        if !policy.is_null() && !options["orphanDependents"].is_null() {
            errors.invalid("propagationPolicy", policy, "orphanDependents and deletionPropagation cannot be both set");
        }
        errors.one_of("propagationPolicy", policy, &["Foreground", "Background", "Orphan"]);
        options["dryRun"].items().iter().for_each(|stage| errors.one_of("dryRun", stage, &["All"]));
        errors.of_options("DeleteOptions")
    }

    pub(super) async fn delete_one(&mut self, id: &ObjectId, options: &Value) -> Result<Deletion> {
        let resource = self.resource.clone();
        if resource.is("", "namespaces") && matches!(&*id.name, "default" | "kube-system" | "kube-public") {
            return Err(resource.forbidden(&id.name, "this namespace may not be deleted"));
        }
        loop {
            let old = self.load(id).await?.ok_or_else(|| resource.not_found(&id.name))?;
            self.check_preconditions(&options["preconditions"], &old.value["metadata"])?;
            let mut new = (*old.value).clone();
            if !self.mark_for_deletion(&mut new, options) {
                return Ok(Deletion { object: old, is_gone: false });
            }
            if self.info.subresource.is_empty() {
                self.review_deletion(Review::of_deletion(&resource, &old.value, options)).await?;
            }

            let must_wait = self.is_held(&new)
                || new["metadata"]["deletionGracePeriodSeconds"].integer() > 0
                || resource.is("", "namespaces") && !is_terminating(&old.value);
            // A pod that goes at once is first stored as terminating, and watches see both changes.
            let is_stored = must_wait || self.is_pod() && is_graceful(&old.value);
            // The real server loses the precondition when the policy takes away the last finalizer, and so refuses.
            if !is_stored && self.is_held(&old.value) && options["preconditions"]["resourceVersion"].is_string() {
                let current = old.value["metadata"]["resourceVersion"].text();
                return Err(resource.precondition_failed(&id.name, "resourceVersion", "", current));
            }
            let object = if is_stored { self.commit_change(id, new, &old).await? } else { Some(old) };
            let Some(object) = object else { continue };
            if must_wait {
                return Ok(Deletion { object, is_gone: false });
            } else if let Some(revision) = self.commit_removal(id, &object) {
                return Ok(Deletion { object: Stored::at_revision((*object.value).clone(), revision), is_gone: true });
            }
        }
    }

    fn is_pod(&self) -> bool {
        self.resource.is("", "pods")
    }

    pub(super) fn check_preconditions(&self, preconditions: &Value, metadata: &Value) -> Result<()> {
        let checks = [("uid", "UID", "deleted and then recreated"), ("resourceVersion", "ResourceVersion", "modified")];
        for (key, word, fate) in checks {
            let stored = metadata[key].text();
            if let Some(wanted) = preconditions[key].as_str().filter(|wanted| *wanted != stored) {
                let resource = &self.resource;
                let name = metadata["name"].text();
                if resource.is("", "namespaces") || definitions::is_definition(resource) {
                    return Err(resource.precondition_failed(name, key, wanted, stored));
                }
                let cause = format!(
                    "the {word} in the precondition ({wanted}) does not match the {word} in record ({stored}). The object \
                     might have been {fate}"
                );
                return Err(Failure::conflict(&resource.group, &resource.kind, name, cause));
            }
        }
        Ok(())
    }

    /// Sets the finalizers and the deletion time. `false` if a deletion is under way and this one adds nothing to it.
    fn mark_for_deletion(&self, object: &mut Value, options: &Value) -> bool {
        let was_terminating = is_terminating(object);
        if self.resource.is("", "namespaces") && (!was_terminating || !object["spec"]["finalizers"].items().is_empty())
        {
            if !was_terminating {
                self.set_propagation_finalizers(&mut object["metadata"], options);
                object["metadata"].set("deletionTimestamp", time(self.now));
                object["status"].set("phase", "Terminating");
            }
            return !was_terminating;
        }
        if definitions::is_definition(&self.resource) && !was_terminating {
            definitions::begin_deletion(object, self.now);
            return true;
        }

        let requested = options["gracePeriodSeconds"].as_i64().map(|seconds| if seconds < 0 { 1 } else { seconds });
        let grace = if self.is_pod() { pod::grace_period(object, requested) } else { 0 };
        let metadata = &mut object["metadata"];
        let running_grace = metadata["deletionGracePeriodSeconds"].integer();
        if running_grace > 0 {
            let Some(shorter) = requested.filter(|requested| *requested < running_grace) else { return false };
            let deadline: Timestamp = metadata["deletionTimestamp"].text().parse().unwrap_or(self.now);
            let deadline = seconds_after(deadline, shorter - running_grace);
            metadata.set("deletionTimestamp", time(deadline.max(self.now)));
            metadata.set("deletionGracePeriodSeconds", if deadline < self.now { shorter.min(1) } else { shorter });
        } else if was_terminating {
            metadata.set("deletionGracePeriodSeconds", 0);
        } else {
            set_deadline(metadata, self.now, grace);
        }
        self.set_propagation_finalizers(metadata, options);
        true
    }

    fn set_propagation_finalizers(&self, metadata: &mut Value, options: &Value) {
        let finalizers = metadata["finalizers"].items();
        let is_of_policy = |name: &&str| [ORPHAN, FOREGROUND].contains(name);
        let present = finalizers.iter().map(Json::text).find(is_of_policy);
        let dependents = self.resource.strategy.dependents;
        let wanted = match (options["orphanDependents"].as_bool(), options["propagationPolicy"].as_str()) {
            _ if dependents == Dependents::None => None,
            (Some(true), _) | (_, Some("Orphan")) => Some(ORPHAN),
            (_, Some("Foreground")) => Some(FOREGROUND),
            (None, None) => present.or((dependents == Dependents::Orphaned).then_some(ORPHAN)),
            _ => None,
        };
        if wanted != present {
            let others = finalizers.iter().map(Json::text).filter(|name| !is_of_policy(name));
            let finalizers: Value = others.chain(wanted).collect();
            metadata.set("finalizers", finalizers);
        }
    }
}

/// Whether a pod's grace period has yet to begin or to end.
fn is_graceful(pod: &Value) -> bool {
    !is_terminating(pod) || pod["metadata"]["deletionGracePeriodSeconds"].integer() > 0
}

/// Marks an object as terminating, which counts as a new generation.
pub(super) fn set_deadline(metadata: &mut Value, now: Timestamp, grace_seconds: i64) {
    metadata.set("deletionTimestamp", time(seconds_after(now, grace_seconds)));
    metadata.set("deletionGracePeriodSeconds", grace_seconds);
    if metadata["generation"].integer() > 0 {
        metadata.set("generation", metadata["generation"].integer().saturating_add(1));
    }
}
