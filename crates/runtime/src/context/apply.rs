//! Server-side apply of an object, a child, or the reconciled object's status.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::manifest::{set_controller, take_precondition};
use super::prune::APPLIED_BY;
use super::read::{Read, Reading};
use super::send::Hints;
use super::{Context, Kind, Manifest, Reconcile};
use crate::Object;
use crate::cache::Entry;
use crate::cluster::{Address, Outcome, Precondition, Result, Verb, Write};

const MOST_ATTEMPTS: u32 = 5;

/// A server-side apply, which is sent when it is awaited. See [`Context::apply`].
#[must_use = "nothing is written until this is awaited"]
pub struct Applying<K> {
    reconcile: Arc<Reconcile>,
    reading: Reading,
    manifest: Manifest<K>,
    field_manager: Option<String>,
    force: bool,
    role: Role,
    adopts: bool,
}

/// What the applied object is to the reconciled one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Plain,
    Child,
    Status,
}

/// An apply, as its caller asked for it.
#[derive(Clone)]
pub(super) struct Apply {
    pub(super) address: Address,
    pub(super) role: Role,
    pub(super) body: Value,
    /// The field manager of the first apply to the object. Those of later ones are derived from it.
    pub(super) base_manager: String,
    force: bool,
    adopts: bool,
    reading: Reading,
}

impl<T, S> Context<T, S> {
    /// Makes an object have the given fields, by server-side apply, and gives the whole object.
    ///
    /// Fields that earlier reconciles applied, and that this one leaves out, are removed. Several applies to one object
    /// in one reconcile add up, and the last wins where they overlap. An apply to a child leaves alone what
    /// [`apply_child`](Self::apply_child) has set, and an apply to the reconciled object never makes it again.
    ///
    /// It reads the object first, so that a change to it is a trigger. It sends nothing if this key last applied the same,
    /// and those fields have not changed since. It then gives the cached object, which lacks what a transform has dropped.
    pub fn apply<K>(&self, object: impl Into<Manifest<K>>) -> Applying<K> {
        Applying {
            reconcile: self.reconcile.clone(),
            reading: self.reading,
            manifest: object.into(),
            field_manager: None,
            force: true,
            role: Role::Plain,
            adopts: false,
        }
    }
}

impl<T: Kind, S> Context<T, S> {
    /// [Applies](Self::apply) an object that the reconciled one controls, so that it is deleted with its owner.
    ///
    /// A child that has lost its owner reference, as `kubectl replace` causes, gets it back if this controller is known to
    /// have applied it. The reference has `blockOwnerDeletion`, for which some servers ask the right to update the
    /// owner's `finalizers`.
    ///
    /// # Errors
    /// [`NotOwned`](super::ErrorKind::NotOwned), with a Warning Event on the owner, if some other object has the name and
    /// may not be [adopted](Applying::adopt).
    pub fn apply_child<K>(&self, child: impl Into<Manifest<K>>) -> Applying<K> {
        Applying { role: Role::Child, ..self.apply(child) }
    }

    /// [Applies](Self::apply) the status of the reconciled object. Conditions that other writers have set are kept.
    ///
    /// # Errors
    /// [`Conflict`](super::ErrorKind::Conflict) if someone else has changed the object since this reconcile read it.
    /// Return that error: the key is requeued, and it is not counted as a failure.
    pub fn apply_status(&self, status: impl Serialize) -> Applying<T> {
        Applying { role: Role::Status, ..self.apply(Manifest::status(self.reconcile.object().name(), status)) }
    }
}

impl<K> Applying<K> {
    /// Who owns the fields. The default is the controller's name.
    pub fn field_manager(self, name: impl Into<String>) -> Self {
        Self { field_manager: Some(name.into()), ..self }
    }

    /// Whether to take fields that another manager has set differently, or else to fail. The default is to take them.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Lets a child be an existing object that has no controller. One that has another is still refused.
    pub fn adopt(self) -> Self {
        Self { adopts: true, ..self }
    }

    async fn run(self) -> Result<Arc<Entry>> {
        let Self { reconcile, reading, manifest, field_manager, force, role, adopts } = self;
        let (address, mut body) = manifest.complete("apply", &reconcile)?;
        let given = take_precondition(&mut body);
        let names = &reconcile.controller.names;
        let base_manager = field_manager.unwrap_or_else(|| names.field_manager.clone());
        if role == Role::Child {
            set_controller(&mut body, &reconcile, &address)?;
            // Usually the field manager alone tells a prune whose child it is.
            if base_manager != names.field_manager
                || reconcile.controller.has_sibling(|sibling| sibling.field_manager == base_manager)
            {
                body["metadata"]["annotations"][APPLIED_BY] = json!(names.name);
            }
        }
        let apply = Arc::new(Apply { address, role, body, base_manager, force, adopts, reading });
        reconcile.apply(&apply, given, None).await
    }
}

impl<K: DeserializeOwned + Send + Sync + 'static> IntoFuture for Applying<K> {
    type Output = Result<Arc<K>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async { Ok(Object::<K>::new(self.run().await?).decode()?) }.boxed()
    }
}

impl Apply {
    pub(super) fn subresource(&self) -> Option<&'static str> {
        (self.role == Role::Status).then_some("status")
    }

    fn write(&self, manager: &str, body: Value, precondition: Precondition) -> Write {
        let write = Write::new(self.address.clone(), Verb::Apply { body, force: self.force }, precondition);
        Write { field_manager: Some(manager.into()), subresource: self.subresource().map(Into::into), ..write }
    }
}

impl Reconcile {
    /// `given` is what the caller's manifest had. `manager` is set when an apply of this reconcile is sent again.
    pub(super) async fn apply(
        self: &Arc<Self>,
        apply: &Arc<Apply>,
        given: Precondition,
        manager: Option<String>,
    ) -> Result<Arc<Entry>> {
        let Apply { address, role, reading, .. } = &**apply;
        // The reconciled object has a trigger of its own, with predicates.
        let mut seen = match self.object_at(address).filter(|object| *object.resource() == address.resource) {
            Some(object) => Some(object.entry),
            None => {
                self.get(address, Read { follows_unselected: *role != Role::Child, ..Read::whole(*reading) }).await?
            }
        };
        let manager = match manager {
            Some(manager) => manager,
            None => {
                self.decide_annotation(apply, seen.as_ref())?;
                self.assign_manager(apply, &self.managers_of_child(apply, seen.as_ref()).await?)
            }
        };
        let apply = &self.with_annotation(apply);
        let mut attempts = 0;
        loop {
            attempts += 1;
            match (role, &seen) {
                (Role::Child, Some(existing)) => self.check_may_control(apply, existing).await?,
                (Role::Child, None) => self.confirm_may_create_child().await?,
                _ => {}
            }
            if let Some(seen) = seen.as_ref().filter(|seen| self.is_satisfied(apply, &manager, seen)) {
                let step = || apply.write(&manager, Value::Null, Precondition::None).to_string();
                self.note_write(|| (step(), "not sent: nothing has changed".into()));
                return Ok(seen.clone());
            }
            self.forget_apply(apply, &manager);
            let (outcome, basis) = self.send_apply(apply, &manager, &given, seen.as_deref()).await?;
            match outcome {
                Outcome::Conflict(error) if *role == Role::Child && attempts < MOST_ATTEMPTS => {
                    let now = self.refresh_entry(address).await?;
                    if now
                        .as_ref()
                        .zip(seen)
                        .is_some_and(|(now, seen)| now.resource_version() == seen.resource_version())
                    {
                        return Err(error);
                    }
                    seen = now;
                }
                outcome => {
                    let reply = outcome.into_result()?;
                    let entry = reply.to_entry(address)?;
                    self.record_apply(apply, &manager, &entry, reply.value(), &basis);
                    self.note_applied(apply, seen.as_deref(), &entry);
                    return Ok(entry);
                }
            }
        }
    }

    /// Also gives the precondition that the object was proved to meet before the apply.
    async fn send_apply(
        self: &Arc<Self>,
        apply: &Apply,
        manager: &str,
        given: &Precondition,
        seen: Option<&Entry>,
    ) -> Result<(Outcome, Precondition)> {
        let hints = Hints { seen_version: seen.map(|seen| seen.resource_version().into()), generated: None };
        let send = async |body: Value, precondition: Precondition| {
            self.send(apply.write(manager, body, precondition), hints.clone()).await
        };
        let unchanged = seen.map_or(Precondition::Absent, Precondition::unchanged);
        match apply.role {
            // A UID would not do: the server lets a status write through that has only a dead UID.
            Role::Status => {
                let body = self.write_shared_conditions(apply, manager).await?;
                Ok((send(body, Precondition::unchanged(&self.object().entry)).await, unchanged))
            }
            // The precondition ties the write to the state whose owner was checked.
            Role::Child => Ok((send(apply.body.clone(), unchanged.clone()).await, unchanged)),
            Role::Plain => {
                let uid = self.object_at(&apply.address).map(|it| it.uid().to_owned()).or(given.uid().map(Into::into));
                let required = Precondition::of(uid, given.resource_version().map(Into::into));
                let may_be_unchanged = required.resource_version().is_none()
                    && required.uid().is_none_or(|uid| Some(uid) == unchanged.uid());
                let write = apply.write(manager, apply.body.clone(), required);
                Ok(self.send_optimistically(write, may_be_unchanged.then_some(unchanged)).await)
            }
        }
    }

    /// The field managers that a plain apply must not use, since it would undo what `apply_child` has set.
    async fn managers_of_child(&self, apply: &Apply, seen: Option<&Arc<Entry>>) -> Result<Vec<String>> {
        let is_plain = apply.role == Role::Plain && apply.body["metadata"]["ownerReferences"].is_null();
        let Some((child, owner)) = seen.filter(|_| is_plain).zip(self.try_object()) else { return Ok(Vec::new()) };
        if child.controller().is_none_or(|controller| controller.uid != owner.uid()) {
            return Ok(Vec::new());
        }
        Ok(self.provenance(child).await?.appliers_for_owner(owner.uid()))
    }

    async fn check_may_control(&self, apply: &Apply, existing: &Arc<Entry>) -> Result<()> {
        let why = match existing.controller() {
            Some(controller) if controller.uid == self.object().uid() => return Ok(()),
            Some(controller) => format!("it belongs to another {} {:?}", controller.kind, controller.name),
            None if apply.adopts || self.was_child(apply, existing).await? => return self.confirm_may_adopt().await,
            None => "it exists already, and has no controller; `adopt` would allow that".into(),
        };
        Err(self.not_owned(&apply.address, &why))
    }

    /// Whether there is proof that an object with no controller was applied as a child of the reconciled object.
    async fn was_child(&self, apply: &Apply, existing: &Arc<Entry>) -> Result<bool> {
        if let Some(was_child) = self.remembers_as_child(apply, existing) {
            return Ok(was_child);
        }
        self.has_written_for_owner(existing, |entry| {
            let is_ours = entry.manager == apply.base_manager || self.controller.names.has_manager(&entry.manager);
            is_ours && entry.is_apply()
        })
        .await
    }
}
