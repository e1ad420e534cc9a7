//! The `scale` subresource.

use std::sync::Arc;

use serde_json::{Value, json};

use super::admission::Review;
use super::call::Call;
use super::catalog::SCALE_KIND;
use super::checks::Errors;
use super::edit::Edit;
use super::failure::{Failure, Result};
use super::json::{Json, label_selector, map_selector};
use super::resource::ScalePaths;
use super::schema::{copy_owners_from_scale, copy_owners_to_scale};
use super::store::Stored;

impl Call<'_> {
    pub(super) async fn get_scale(&self) -> Result<Arc<Stored>> {
        let parent = self.get().await?;
        let paths = self.scale_paths()?;
        if parent.value.at(&paths.desired).is_null() {
            return Err(Failure::internal(format_args!(
                "the spec replicas field \".{}\" does not exist",
                paths.desired
            )));
        }
        Ok(Stored::new(self.scale_of(&parent.value, &paths), parent.revision))
    }

    pub(super) async fn update_scale(&mut self) -> Result<Arc<Stored>> {
        let paths = self.scale_paths()?;
        let replicas_path: Vec<_> = paths.desired.split('.').collect();
        let edit = self.read_edit(&SCALE_KIND)?;
        loop {
            let old = self.load(&self.id()).await?.ok_or_else(|| self.resource.not_found(&self.info.name))?;
            if let Edit::Replace(sent) = &edit {
                self.check_uid(sent, &old.value)?;
            }
            let mut old_scale = self.scale_of(&old.value, &paths);
            copy_owners_to_scale(&old.value, &replicas_path, &mut old_scale);
            let scale = self.edited(&SCALE_KIND, &edit, Some(&old_scale));
            if let (Edit::Apply(config), false) = (&edit, self.resource.is_built_in()) {
                refuse_custom_apply(config, &old_scale, scale.is_ok())?;
            }
            let mut scale = scale?;
            let [sent_uid, uid] = [&scale, &old_scale].map(|scale| scale["metadata"]["uid"].text());
            if !sent_uid.is_empty() && sent_uid != uid {
                let cause = format!("Precondition failed: UID in precondition: {sent_uid}, UID in object meta: {uid}");
                let plural = format!("{}/scale", self.resource.plural);
                return Err(Failure::conflict(&self.resource.group, &plural, &self.info.name, cause));
            }
            self.admit(&SCALE_KIND, &mut scale, Some(&old_scale)).await?;
            if self.resource.is_built_in() {
                let mut errors = Errors::default();
                errors.not_negative("spec", &scale["spec"], &["replicas"]);
                if !errors.0.is_empty() {
                    return Err(SCALE_KIND.invalid(&self.info.name, &errors.0));
                }
            }

            let mut new = (*old.value).clone();
            *replicas_path.iter().fold(&mut new, |parent, key| {
                if !parent.is_object() {
                    *parent = json!({});
                }
                &mut parent[*key]
            }) = scale["spec"]["replicas"].integer().into();
            if let Some(precondition) = scale["metadata"]["resourceVersion"].as_str() {
                new["metadata"].set("resourceVersion", precondition);
            }
            copy_owners_from_scale(&scale, &replicas_path, &mut new);
            self.prepare_update(&mut new, &old.value)?;
            self.validate_by_webhooks(Review::of_write(&SCALE_KIND, &scale, Some(&old_scale))).await?;
            if let Some(parent) = self.commit_update(new, &old).await? {
                return Ok(Stored::new(self.scale_of(&parent.value, &paths), parent.revision));
            }
        }
    }

    /// A custom resource must have counts where its definition's `scale` points.
    pub(super) fn validate_scale_paths(&self, object: &Value, errors: &mut Errors) {
        let Some(paths) = self.resource.scale.as_ref().filter(|_| !self.resource.is_built_in()) else { return };
        let counts = [&paths.desired, &paths.current];
        for path in &counts[usize::from(self.info.subresource == "status")..] {
            let count = object.at(path);
            if !count.is_null() && !count.as_i64().is_some_and(|count| (0..=i32::MAX.into()).contains(&count)) {
                errors.invalid(format_args!(".{path}"), count, "should be a non-negative integer");
            }
        }
    }

    fn scale_paths(&self) -> Result<ScalePaths> {
        self.resource.scale.clone().ok_or_else(Failure::no_such_path)
    }

    fn scale_of(&self, parent: &Value, paths: &ScalePaths) -> Value {
        let mut scale = json!({"kind": "Scale", "apiVersion": "autoscaling/v1", "metadata": {}, "spec": {}});
        for key in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
            scale["metadata"].copy_from(&parent["metadata"], key);
        }
        scale["spec"].set("replicas", parent.at(&paths.desired).as_i64().filter(|count| *count != 0));
        scale["status"].set("replicas", parent.at(&paths.current).integer());
        let selector = match parent.at(&paths.selector) {
            Value::String(selector) => Some(selector.clone()),
            labels if self.resource.is("", "replicationcontrollers") => map_selector(labels).map(|it| it.to_string()),
            selector => label_selector(selector).map(|selector| selector.to_string()),
        };
        scale["status"].set("selector", selector.filter(|selector| !selector.is_empty()));
        scale
    }
}

/// The real server fails an apply to the Scale of a custom resource, unless it conflicts or changes nothing.
fn refuse_custom_apply(config: &Value, live: &Value, is_free_of_conflicts: bool) -> Result<()> {
    let paths = ["spec.replicas", "metadata.uid", "metadata.resourceVersion"];
    let is_change = paths.iter().any(|path| !config.at(path).is_null() && config.at(path) != live.at(path));
    if live["metadata"]["managedFields"].is_null() || is_change && is_free_of_conflicts {
        return Err(Failure::new(
            500,
            "",
            "the real server, too, cannot apply to the scale subresource of a custom resource",
        ));
    }
    Ok(())
}
