//! Conditions, which several controllers may set in one list.
//!
//! Where the schema makes the list a map, the server knows who owns each condition. Otherwise the list has one owner, and
//! any write replaces all of it. An apply then includes the list only while every condition in it is the controller's own.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::apply::{Apply, Role};
use super::managed_fields::ManagedFields;
use super::send::Hints;
use super::update::Updating;
use super::{Context, Kind, Reconcile, Target};
use crate::cluster::{Patch, Precondition, Result, Verb, Write};
use crate::{Object, clock};

/// The server refuses a longer one.
const LONGEST_MESSAGE: usize = 32_768;
/// A condition that comes back this often, each time within this long of its removal, is another controller's.
const REMOVALS_OF_FOREIGN_CONDITION: u32 = 3;
const LONGEST_RETURN: Duration = Duration::from_secs(5);

/// What a key remembers of the conditions of its object.
#[derive(Default)]
pub(super) struct ConditionHistory {
    /// The types that it has applied, and not removed since.
    applied: Vec<String>,
    removed: Vec<Removal>,
}

/// A condition that `set_status` has removed.
struct Removal {
    type_: String,
    times: u32,
    last: Instant,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct WithConditions {
    status: Option<Conditions>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Conditions {
    conditions: Option<Vec<Value>>,
}

impl<T: Kind, S> Context<T, S> {
    /// Makes a condition for the status of the reconciled object, with its `observedGeneration`. It keeps the
    /// `lastTransitionTime` that it has there, unless its status differs. `None` is `Unknown`.
    pub fn condition(&self, type_: &str, status: impl Into<Option<bool>>, reason: &str, message: &str) -> Condition {
        self.reconcile.condition(type_, status.into(), reason, message)
    }

    /// Sets one condition of the reconciled object, and leaves the rest of its status alone. If the condition is there
    /// already, nothing is sent.
    pub async fn set_condition(&self, condition: Condition) -> Result<()> {
        self.reconcile.set_condition(condition).await
    }

    /// Removes one condition of the reconciled object, whoever set it. If it is not there, nothing is sent.
    pub async fn remove_condition(&self, type_: &str) -> Result<()> {
        self.reconcile.remove_conditions(|condition| condition["type"] == type_).await
    }
}

impl Reconcile {
    pub(crate) fn condition(&self, type_: &str, status: Option<bool>, reason: &str, message: &str) -> Condition {
        let status = status.map_or("Unknown", |is_true| if is_true { "True" } else { "False" });
        let object = self.object();
        let stored = conditions_of(&object);
        let same = stored.iter().find(|condition| condition["type"] == type_ && condition["status"] == status);
        let since = same.and_then(|same| same["lastTransitionTime"].as_str()?.parse().ok());
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].into(),
            observed_generation: Some(object.generation()).filter(|&generation| generation > 0),
            last_transition_time: Time(since.unwrap_or_else(clock::now)),
        }
    }

    pub(crate) fn conditions(&self) -> Vec<Value> {
        conditions_of(&self.object())
    }

    pub(crate) async fn set_condition(self: &Arc<Self>, condition: Condition) -> Result<()> {
        let condition = [json!(condition)];
        self.edit_conditions(|stored| *stored = merged(stored, &condition, |_| true)).await
    }

    pub(crate) async fn remove_conditions(self: &Arc<Self>, is_unwanted: impl Fn(&Value) -> bool + Sync) -> Result<()> {
        if !conditions_of(&self.object()).iter().any(&is_unwanted) {
            return Ok(());
        }
        self.edit_conditions(|stored| stored.retain(|condition| !is_unwanted(condition))).await
    }

    async fn edit_conditions(self: &Arc<Self>, mut edit: impl FnMut(&mut Vec<Value>) + Send) -> Result<()> {
        let edit = |object: &mut WithConditions| {
            edit(object.status.get_or_insert_default().conditions.get_or_insert_default())
        };
        Updating::new(self.clone(), Target::from(&self.object()).cast(), edit).status().await.map(drop)
    }

    /// Gives the body for an apply of the status. If its conditions share an atomic list with another writer's, they are
    /// merged into that list by a patch, and the body lacks them.
    pub(super) async fn write_shared_conditions(self: &Arc<Self>, apply: &Apply, manager: &str) -> Result<Value> {
        let mut body = apply.body.clone();
        let Some(ours) = apply.body["status"]["conditions"].as_array() else { return Ok(body) };
        let object = self.object();
        let stored = conditions_of(&object);
        {
            let mut retained = self.retained.lock();
            let applied = &mut retained.conditions.get_or_insert_default().applied;
            applied.extend(Vec::from_iter(
                types(ours).filter(|it| !applied.iter().any(|known| known == it)).map(String::from),
            ));
        }
        if stored.iter().all(|condition| has_type(ours, condition)) {
            return Ok(body);
        }
        let provenance = self.provenance(&object.entry).await?;
        let owners =
            Vec::from_iter(provenance.managed_fields.iter().filter(|entry| entry.owns_conditions_atomically()));
        let is_ours = |entry: &&ManagedFields| {
            entry.is_apply() && (entry.manager == manager || self.controller.names.had_manager(&entry.manager))
        };
        if owners.is_empty() || owners.iter().any(is_ours) {
            return Ok(body);
        }

        let wanted = merged(&stored, ours, |_| true);
        if wanted != stored {
            let patch = Verb::Patch(Patch::Merge(json!({"status": {"conditions": wanted}})));
            let write = Write::new(apply.address.clone(), patch, Precondition::unchanged(&object.entry));
            self.send(Write { subresource: Some("status".into()), ..write }, Hints::default()).await.into_result()?;
        }
        body["status"].as_object_mut().map(|status| status.remove("conditions"));
        Ok(body)
    }

    /// Removes from a shared list the conditions that earlier reconciles applied, and this one did not.
    pub(super) async fn remove_dropped_conditions(self: &Arc<Self>) -> Result<()> {
        let applies = self.calls.lock().applies.values().flatten().map(|call| call.apply.clone()).collect::<Vec<_>>();
        let statuses = Vec::from_iter(applies.iter().filter(|apply| apply.role == Role::Status));
        let lists = statuses.iter().filter_map(|apply| apply.body["status"]["conditions"].as_array());
        let current = Vec::from_iter(lists.flat_map(|list| types(list)));
        let mut dropped = self.retained.lock().conditions.as_ref().map(|it| it.applied.clone()).unwrap_or_default();
        dropped.retain(|type_| !current.contains(&&**type_));
        if statuses.is_empty() || dropped.is_empty() {
            return Ok(());
        }
        let provenance = self.provenance(&self.object().entry).await?;
        if provenance.managed_fields.iter().any(ManagedFields::owns_conditions_atomically) {
            self.remove_conditions(|condition| dropped.iter().any(|type_| condition["type"] == **type_)).await?;
        }
        self.retained.lock().conditions.iter_mut().for_each(|it| it.applied.retain(|type_| !dropped.contains(type_)));
        Ok(())
    }

    /// Adds to the status for `set_status` the conditions that another controller keeps putting back.
    pub(super) fn keep_foreign_conditions(&self, stored: &Value, wanted: &mut Value) {
        let Some(stored) = stored["conditions"].as_array().filter(|_| wanted.is_object()) else { return };
        let ours = wanted["conditions"].as_array().cloned().unwrap_or_default();
        let mut retained = self.retained.lock();
        if retained.conditions.is_none() && stored.iter().all(|condition| has_type(&ours, condition)) {
            return;
        }
        let removed = &mut retained.conditions.get_or_insert_default().removed;
        let now = Instant::now();
        let is_foreign = |removal: &Removal| removal.times > REMOVALS_OF_FOREIGN_CONDITION;
        removed.retain(|removal| {
            let is_kept = is_foreign(removal) && types(stored).any(|type_| type_ == removal.type_);
            (is_kept || now < removal.last + LONGEST_RETURN) && types(&ours).all(|type_| type_ != removal.type_)
        });
        for type_ in types(stored).filter(|type_| types(&ours).all(|other| other != *type_)) {
            match removed.iter_mut().find(|removal| removal.type_ == type_) {
                Some(removal) => {
                    *removal = Removal { type_: type_.into(), times: removal.times.saturating_add(1), last: now }
                }
                None => removed.push(Removal { type_: type_.into(), times: 1, last: now }),
            }
        }
        if removed.iter().any(is_foreign) {
            let keeps = |condition: &Value| removed.iter().any(|it| is_foreign(it) && condition["type"] == *it.type_);
            wanted["conditions"] = merged(stored, &ours, keeps).into();
        }
    }

    /// Follows a `set_status` that failed, and so removed nothing.
    pub(super) fn uncount_removals(&self) {
        let mut retained = self.retained.lock();
        let removals = retained.conditions.iter_mut().flat_map(|history| &mut history.removed);
        removals
            .filter(|it| it.times <= REMOVALS_OF_FOREIGN_CONDITION)
            .for_each(|it| it.times = it.times.saturating_sub(1));
    }
}

fn conditions_of(object: &Object<()>) -> Vec<Value> {
    object.view::<WithConditions>().ok().and_then(|view| view.status?.conditions).unwrap_or_default()
}

fn types(conditions: &[Value]) -> impl Iterator<Item = &str> {
    conditions.iter().filter_map(|condition| condition["type"].as_str())
}

/// An item that has no type is no condition, and counts as the controller's own.
fn has_type(conditions: &[Value], condition: &Value) -> bool {
    condition["type"].as_str().is_none_or(|type_| types(conditions).any(|other| other == type_))
}

/// The stored order is kept, or two controllers would each put their own conditions first.
fn merged(stored: &[Value], ours: &[Value], keeps: impl Fn(&Value) -> bool) -> Vec<Value> {
    let updated = stored
        .iter()
        .filter_map(|old| ours.iter().find(|new| new["type"] == old["type"]).or(Some(old).filter(|old| keeps(old))));
    updated.chain(ours.iter().filter(|new| stored.iter().all(|old| old["type"] != new["type"]))).cloned().collect()
}
