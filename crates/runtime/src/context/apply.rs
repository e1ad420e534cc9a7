use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::difference::fingerprint;
use super::manifest::set_controller;
use super::read::{Read, Reading};
use super::send::{Write, decode};
use super::{Context, Kind, Manifest, Pass};
use crate::Object;
use crate::cache::{Entry, stable_hash};
use crate::cluster::{Address, Call, Error, Result};

/// No object has this version, and an apply that creates one ignores it. So it means "only if there is none".
const ONLY_IF_ABSENT: &str = "1";
const MOST_ATTEMPTS: u32 = 5;

/// A server-side apply, which is sent when it is awaited. See [`Context::apply`].
#[must_use = "nothing is written until this is awaited"]
pub struct Applying<K> {
    pass: Arc<Pass>,
    reading: Reading,
    manifest: Manifest<K>,
    field_manager: Option<String>,
    force: bool,
    role: Role,
    adopts: bool,
}

/// What the applied object is to the one being reconciled.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Unrelated,
    Child,
    OwnStatus,
}

/// The last apply of one object by one field manager.
pub(super) struct Applied {
    /// These are hashes.
    wish: u64,
    uid: u64,
    version: u64,
    fields: Option<u64>,
}

impl<T, S> Context<T, S> {
    /// Makes an object have the given fields, by server-side apply, and gives the whole object. Fields that an earlier
    /// apply set, and that this one leaves out, are removed.
    ///
    /// It reads the object first, so that a change to it is a trigger. It sends nothing if this key last applied the same,
    /// and those fields have not changed since. It then gives the cached object, which lacks what a transform has dropped.
    pub fn apply<K>(&self, object: impl Into<Manifest<K>>) -> Applying<K> {
        let (pass, reading, manifest) = (self.pass.clone(), self.reading, object.into());
        Applying { pass, reading, manifest, field_manager: None, force: true, role: Role::Unrelated, adopts: false }
    }
}

impl<T: Kind, S> Context<T, S> {
    /// [Applies](Self::apply) an object that the one being reconciled controls, so that it is deleted with its owner.
    ///
    /// It fails if an object of that name exists and is not this owner's, unless it may [adopt](Applying::adopt) it.
    ///
    /// The reference has `blockOwnerDeletion`, for which some servers ask the right to update the owner's `finalizers`.
    pub fn apply_child<K>(&self, child: impl Into<Manifest<K>>) -> Applying<K> {
        Applying { role: Role::Child, ..self.apply(child) }
    }

    /// [Applies](Self::apply) the status of the object being reconciled. Give all of it each time.
    ///
    /// It fails with a conflict if someone else has changed the object since this pass read it. Pass that error on: the
    /// next pass will see the change.
    pub fn apply_status(&self, status: impl Serialize) -> Applying<T> {
        Applying { role: Role::OwnStatus, ..self.apply(Manifest::status(self.pass.subject().name(), status)) }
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
}

impl<K: DeserializeOwned + Send + Sync + 'static> Applying<K> {
    async fn run(self) -> Result<Arc<K>> {
        let Self { pass, reading, manifest, field_manager, force, role, adopts } = self;
        let (address, mut body) = manifest.complete("apply", &pass)?;
        if role == Role::Child {
            set_controller(&mut body, &pass, &address)?;
            pass.kept.lock().insert(address.clone());
        }
        let content_type = "application/apply-patch+yaml";
        let call = Call { content_type, field_manager, force, ..Call::new("apply", address.clone(), body) };
        if role == Role::OwnStatus {
            let (subject, call) = (pass.subject(), Call { subresource: Some("status".into()), ..call });
            // A UID would not do: the server lets a status write that has only a dead UID through.
            return pass.apply(call, Some(subject.entry.clone()), Some(subject.resource_version())).await;
        }
        let mut seen = pass.get(&address, Read::whole(reading)).await?;
        if role == Role::Unrelated {
            return pass.apply(call, seen, None).await;
        }
        let mut attempts = 0;
        loop {
            attempts += 1;
            if let Some(existing) = &seen {
                pass.check_may_control(&address, existing, adopts).await?;
            }
            // The version ties the write to the state whose owner was checked.
            let version = seen.as_ref().map_or(ONLY_IF_ABSENT, |entry| entry.resource_version()).to_owned();
            match pass.apply(call.clone(), seen, Some(&version)).await {
                Err(error) if error.is_conflict() && attempts < MOST_ATTEMPTS => {
                    seen = pass.refresh_entry(&address).await?;
                    if seen.as_ref().is_some_and(|now| now.resource_version() == version) {
                        return Err(error);
                    }
                }
                applied => return applied,
            }
        }
    }
}

impl<K: DeserializeOwned + Send + Sync + 'static> IntoFuture for Applying<K> {
    type Output = Result<Arc<K>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}

impl Pass {
    /// `seen` is the object as it is thought to be, and `version` one that it must still have.
    async fn apply<K: DeserializeOwned + Send + Sync + 'static>(
        self: &Arc<Self>,
        mut call: Call,
        seen: Option<Arc<Entry>>,
        version: Option<&str>,
    ) -> Result<Arc<K>> {
        let manager = call.field_manager.get_or_insert_with(|| self.host.field_manager.clone()).clone();
        let (slot, wish) = (stable_hash((&call.address, &call.subresource, &manager)), stable_hash(&call.body));
        let (address, subresource, body) = (call.address.clone(), call.subresource.clone(), call.body.clone());
        let fields = |object: &Value| fingerprint(object, &body, &manager, subresource.as_deref());

        if let Some(seen) = seen.map(Object::<K>::new)
            && self.is_applied(slot, wish, &seen, fields)
        {
            self.note_write(|| (call.step(), "not sent: nothing has changed".into()));
            return Ok(seen.decode()?);
        }
        if let Some(version) = version {
            call.body["metadata"]["resourceVersion"] = json!(version);
        }
        self.memory.lock().applied.remove(&slot);
        let reply = self.send(Write::new(call)).await?;
        let [uid, version] = [&*reply.metadata.uid, &reply.metadata.resource_version].map(stable_hash);
        let (applied, mut memory) = (Applied { wish, uid, version, fields: fields(reply.value()) }, self.memory.lock());
        let pass = memory.passes;
        memory.applied.insert(slot, (applied, pass));
        decode(&address, &reply)
    }

    fn is_applied<K>(&self, slot: u64, wish: u64, seen: &Object<K>, fields: impl Fn(&Value) -> Option<u64>) -> bool {
        let mut memory = self.memory.lock();
        let this_pass = memory.passes;
        let Some((applied, pass)) = memory.applied.get_mut(&slot) else { return false };
        *pass = this_pass;
        let version = stable_hash(seen.resource_version());
        let has_same_fields = || {
            applied.fields.is_some() && applied.fields == seen.view_with_managed_fields().ok().as_ref().and_then(fields)
        };
        let is_applied = (applied.wish, applied.uid) == (wish, stable_hash(seen.uid()))
            && (applied.version == version || has_same_fields());
        if is_applied {
            applied.version = version;
        }
        is_applied
    }

    async fn check_may_control(&self, address: &Address, existing: &Entry, adopts: bool) -> Result<()> {
        let why = match existing.controller() {
            Some(owner) if owner.uid == self.subject().uid() => return Ok(()),
            Some(owner) => format!("it belongs to another {} {:?}", owner.kind, owner.name),
            None if adopts => return self.confirm_may_adopt().await,
            None => "it exists already, and has no controller; `adopt` would allow that".into(),
        };
        Err(Error::refused(format_args!("apply {address} as a child"), why))
    }
}
