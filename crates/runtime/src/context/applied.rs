//! The record of a key's applies: which field manager each uses, which can be skipped, and which managers are left over.
//!
//! Each further apply to one object in a reconcile has a field manager of its own, such as `websites#2`. So the server
//! merges them, and a restart loses nothing.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Reconcile;
use super::apply::{Apply, Role};
use super::difference::fingerprint;
use super::identity::{SEPARATOR, is_derived};
use super::managed_fields::Provenance;
use super::reconcile::Stage;
use crate::Object;
use crate::cache::Entry;
use crate::cluster::{Address, Cluster, KeyEvent, Precondition, Reader, Result, Verb, Write};
use crate::hash::stable_hash;

/// Beyond this many, an apply that sets the same fields as the one before takes its place, as reports of progress do.
const MOST_LIKE_APPLIES: usize = 8;

/// What a key has applied to one object or subresource.
pub(super) struct Applied {
    uid: String,
    /// Whether this key applied it as a child, or made it.
    is_child: bool,
    slots: Vec<Slot>,
    /// The derived and former field managers that the last reply had, and whether each owns the owner reference.
    retirable: Vec<(String, bool)>,
}

/// The last apply under one field manager. These are hashes.
struct Slot {
    manager: u64,
    body: u64,
    /// Of the latest state that is known to satisfy the apply.
    version: u64,
    fields: Option<u64>,
    overridden: Option<Override>,
}

/// A later apply of the same reconcile has changed some of a slot's fields. To send the earlier one again in every reconcile
/// would loop, so it is skipped, but only while the later one keeps following it and the desired state stays the same.
#[derive(Clone, Copy)]
struct Override {
    manager: u64,
    generation: i64,
}

/// An apply that the running reconcile has made.
#[derive(Clone)]
pub(super) struct ApplyCall {
    cluster: Arc<Cluster>,
    pub(super) apply: Arc<Apply>,
    manager: String,
}

impl Reconcile {
    /// Chooses the field manager of an apply, other than any that is `reserved`.
    pub(super) fn assign_manager(&self, apply: &Arc<Apply>, reserved: &[String]) -> String {
        let base = &apply.base_manager;
        let mut calls = self.calls.lock();
        let stage = calls.stage;
        // A hook that reports a failure must not remove what the reconciler applies.
        if stage == Stage::Failed {
            return format!("{base}{SEPARATOR}failure");
        }
        let mut none = Vec::new();
        let earlier =
            if stage == Stage::Running { calls.applies.entry(self.id(apply)).or_default() } else { &mut none };
        if let Some(last) =
            earlier.last().filter(|last| last.apply.base_manager == *base && last.apply.body == apply.body)
        {
            return last.manager.clone();
        }
        if earlier.len() >= MOST_LIKE_APPLIES {
            earlier.pop_if(|last| last.apply.base_manager == *base && has_same_fields(&last.apply.body, &apply.body));
        }
        let mut series = [base.clone()].into_iter().chain((2..).map(|number| format!("{base}{SEPARATOR}{number}")));
        let is_free = |name: &String| !reserved.contains(name) && earlier.iter().all(|call| call.manager != *name);
        let manager = series.find(is_free).unwrap_or_default();
        earlier.push(ApplyCall { cluster: self.cluster.clone(), apply: apply.clone(), manager: manager.clone() });
        manager
    }

    /// Whether the key last applied the same under this manager, and those fields have not changed since.
    pub(super) fn is_satisfied(&self, apply: &Apply, manager: &str, seen: &Arc<Entry>) -> bool {
        let generation = self.generation();
        let is_satisfied = self.with_record(apply, seen, |applied| {
            let wanted = (stable_hash(manager), body_hash(apply));
            let slot = applied.slots.iter_mut().find(|slot| (slot.manager, slot.body) == wanted)?;
            slot.overridden.is_none_or(|it| it.generation == generation).then_some(())?;
            let version = stable_hash(seen.resource_version());
            if slot.version != version {
                let object = Object::<()>::new(seen.clone()).view_with_managed_fields().ok()?;
                (slot.fields? == fields_of(&object, apply, manager)?).then_some(())?;
                slot.version = version;
            }
            Some(())
        });
        is_satisfied.flatten().is_some()
    }

    /// Has the next reconcile send each apply that this one skipped as overridden, if the overriding one has not followed.
    /// Gives whether there is any.
    pub(crate) fn resend_overridden_applies(&self) -> bool {
        let applies = self.calls.lock().applies.clone();
        let mut retained = self.retained.lock();
        let mut is_due = false;
        for (id, calls) in applies {
            let Some((applied, _)) = retained.applied.get_mut(&id) else { continue };
            let was_called = |manager: u64| calls.iter().any(|call| stable_hash(&*call.manager) == manager);
            let is_unmet =
                |slot: &mut Slot| was_called(slot.manager) && slot.overridden.is_some_and(|it| !was_called(it.manager));
            is_due |= applied.slots.extract_if(.., is_unmet).count() > 0;
        }
        drop(retained);
        if is_due {
            self.key().notify(KeyEvent::Other("an apply that it skipped must be sent after all"));
        }
        is_due
    }

    /// `None` if the key has no record of this very object.
    pub(super) fn remembers_as_child(&self, apply: &Apply, existing: &Entry) -> Option<bool> {
        self.with_record(apply, existing, |applied| applied.is_child)
    }

    /// Comes before an apply is sent, since it may be carried out even if no reply says so.
    pub(super) fn forget_apply(&self, apply: &Apply, manager: &str) {
        if let Some((applied, _)) = self.retained.lock().applied.get_mut(&self.id(apply)) {
            applied.slots.retain(|slot| slot.manager != stable_hash(manager));
        }
    }

    /// `basis` is the precondition that the object met before the apply.
    pub(super) fn record_apply(
        &self,
        apply: &Apply,
        manager: &str,
        entry: &Arc<Entry>,
        object: &Value,
        basis: &Precondition,
    ) {
        let (id, version) = (self.id(apply), stable_hash(entry.resource_version()));
        let retirable = self.retirable_managers(&Provenance::of_json(object), apply.subresource());
        let earlier_calls = {
            let calls = self.calls.lock();
            calls.applies.get(&id).filter(|_| calls.stage == Stage::Running).cloned().unwrap_or_default()
        };

        let by_this = Override { manager: stable_hash(manager), generation: self.generation() };

        let mut retained = self.retained.lock();
        let same_object = retained.applied.remove(&id).filter(|(applied, _)| applied.uid == entry.uid());
        let (was_child, mut slots) =
            same_object.map(|(applied, _)| (applied.is_child, applied.slots)).unwrap_or_default();
        // Where this apply has overridden an earlier one of the same reconcile, that one must not take its fields back.
        for call in &earlier_calls {
            let Some(previous) = basis.resource_version() else { break };
            let before = (stable_hash(&*call.manager), stable_hash(previous));
            if let Some(slot) = slots.iter_mut().find(|slot| (slot.manager, slot.version) == before) {
                slot.version = version;
                let fields = fields_of(object, &call.apply, &call.manager);
                if std::mem::replace(&mut slot.fields, fields) != fields || fields.is_none() {
                    slot.overridden = Some(by_this);
                }
            }
        }
        let fields = fields_of(object, apply, manager);
        slots.reserve_exact(1);
        slots.push(Slot { manager: stable_hash(manager), body: body_hash(apply), version, fields, overridden: None });

        let is_child = was_child || apply.role == Role::Child || *basis == Precondition::Absent;
        let latest = retained.latest;
        retained.applied.insert(id, (Applied { uid: entry.uid().into(), is_child, slots, retirable }, latest));
    }

    /// Removes the fields of applies that this reconcile no longer makes, and those of the controller's former names.
    pub(super) async fn retire_field_managers(self: &Arc<Self>) -> Result<()> {
        let applies = self.calls.lock().applies.clone();
        for (id, calls) in applies {
            let Some((uid, unused)) = self.unused_managers(id, &calls) else { continue };
            let this = self.in_other_cluster(&calls[0].cluster, self.recorder.clone(), true);
            // An apply that was skipped may count on a field that only one of the unused managers still owns.
            this.resend(&calls).await?;
            for manager in &unused {
                this.apply_nothing(&calls[0].apply.address, calls[0].apply.subresource(), &uid, manager).await?;
                this.forget_apply(&calls[0].apply, manager);
            }
            if let Some((applied, _)) = self.retained.lock().applied.get_mut(&id) {
                applied.retirable.retain(|(manager, _)| !unused.contains(manager));
            }
        }
        Ok(())
    }

    /// Sends some of this reconcile's applies again, even those that were skipped.
    pub(super) async fn resend(self: &Arc<Self>, calls: &[ApplyCall]) -> Result<()> {
        for ApplyCall { apply, manager, .. } in calls {
            self.forget_apply(apply, manager);
            self.apply(apply, Precondition::None, Some(manager.clone())).await?;
        }
        Ok(())
    }

    /// Removes the fields that only this manager owns.
    pub(super) async fn apply_nothing(
        self: &Arc<Self>,
        address: &Address,
        subresource: Option<&str>,
        uid: &str,
        manager: &str,
    ) -> Result<()> {
        let api = address.resource.api();
        let body = json!({"apiVersion": api.api_version, "kind": api.kind, "metadata": {"name": address.key.name()}});
        let write = Write::new(address.clone(), Verb::Apply { body, force: false }, Precondition::Uid(uid.into()));
        let write = Write { field_manager: Some(manager.into()), subresource: subresource.map(Into::into), ..write };
        let seen =
            self.seen_version(address, Some(uid)).map(|version| Precondition::of(Some(uid.into()), Some(version)));
        let (outcome, _) = self.send_optimistically(write, seen).await;
        outcome.into_result().map(drop)
    }

    /// Also gives the object's UID. `None` if there are none.
    fn unused_managers(&self, id: u64, calls: &[ApplyCall]) -> Option<(String, Vec<String>)> {
        let retained = self.retained.lock();
        let (applied, _) = retained.applied.get(&id)?;
        let is_applied_as_child = calls.iter().any(|call| call.apply.role == Role::Child);
        let is_unused = |(manager, owns_reference): &&(String, bool)| {
            let is_ours = self.controller.names.had_manager(manager)
                || calls.iter().any(|call| is_derived(manager, &call.apply.base_manager));
            is_ours && calls.iter().all(|call| call.manager != *manager) && (is_applied_as_child || !owns_reference)
        };
        let unused = Vec::from_iter(applied.retirable.iter().filter(is_unused).map(|(manager, _)| manager.clone()));
        (!unused.is_empty()).then(|| (applied.uid.clone(), unused))
    }

    fn retirable_managers(&self, provenance: &Provenance, subresource: Option<&str>) -> Vec<(String, bool)> {
        let owner = self.try_object();
        let entries = provenance.applies(subresource);
        let retirable =
            entries.filter(|it| it.manager.contains(SEPARATOR) || self.controller.names.had_manager(&it.manager));
        retirable
            .map(|it| (it.manager.clone(), owner.as_ref().is_some_and(|owner| it.owns_reference_to(owner.uid()))))
            .collect()
    }

    fn with_record<R>(&self, apply: &Apply, entry: &Entry, read: impl FnOnce(&mut Applied) -> R) -> Option<R> {
        let mut retained = self.retained.lock();
        let latest = retained.latest;
        let (applied, used) = retained.applied.get_mut(&self.id(apply)).filter(|(it, _)| it.uid == entry.uid())?;
        *used = latest;
        Some(read(applied))
    }

    fn generation(&self) -> i64 {
        self.try_object().map_or(0, |object| object.generation())
    }

    pub(super) fn id(&self, apply: &Apply) -> u64 {
        stable_hash((self.cluster.id, &apply.address, apply.subresource()))
    }
}

fn has_same_fields(one: &Value, other: &Value) -> bool {
    let (Value::Object(one), Value::Object(other)) = (one, other) else { return !one.is_array() || one == other };
    one.len() == other.len() && one.iter().all(|(name, one)| other.get(name).is_some_and(|it| has_same_fields(one, it)))
}

fn fields_of(object: &Value, apply: &Apply, manager: &str) -> Option<u64> {
    fingerprint(object, &apply.body, manager, apply.subresource())
}

/// A condition that differs only in its `lastTransitionTime` is no reason to write.
fn body_hash(apply: &Apply) -> u64 {
    if apply.role != Role::Status {
        return stable_hash(&apply.body);
    }
    let mut body = apply.body.clone();
    let conditions = body.pointer_mut("/status/conditions").and_then(Value::as_array_mut).into_iter().flatten();
    conditions.filter_map(Value::as_object_mut).for_each(|condition| _ = condition.remove("lastTransitionTime"));
    stable_hash(body)
}
