//! The path of every write: send it, then give its outcome to the overlay and to the key's state.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::Instrument;

use super::{Context, Reconcile, Target, trail};
use crate::Object;
use crate::cache::Entry;
use crate::cluster::{Address, Error, ErrorKind, Observed, Outcome, Precondition, Reply, Result, Verb, Write, text};
use crate::key::{Effect, GeneratedName, Key, UnknownWrite};

/// What the caller knows about a write beyond its request.
#[derive(Clone, Default)]
pub(super) struct Hints {
    /// A resourceVersion that the object has had.
    pub(super) seen_version: Option<String>,
    pub(super) generated: Option<GeneratedName>,
}

/// Counts as a write in flight until it is dropped.
pub(super) struct InFlight(Arc<Key>, u64);

impl<T, S> Context<T, S> {
    /// Makes reads show a write or delete that was made some other way, by reading its object from the server.
    pub async fn saw_write<K>(&self, object: impl Into<Target<K>>) -> Result<()> {
        let address = object.into().address;
        self.reconcile.name(&address);
        self.reconcile.refresh(&address).await.map(drop)
    }
}

impl InFlight {
    pub(super) fn begin(key: &Arc<Key>, reconcile: u64) -> std::result::Result<Self, &'static str> {
        let is_allowed = key.state().writes.begin(reconcile);
        let refusal = "the reconcile that this context came from is over, and its object is being deleted or has gone";
        is_allowed.then(|| Self(key.clone(), reconcile)).ok_or(refusal)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.end_write(self.1);
    }
}

impl Reconcile {
    /// It runs in a task of its own, so that the outcome is recorded even if the reconcile is cancelled.
    pub(super) async fn send(self: &Arc<Self>, mut write: Write, hints: Hints) -> Outcome {
        write.field_manager.get_or_insert_with(|| self.controller.names.field_manager.clone());
        write.is_dry_run = self.is_dry_run();
        write.is_strict = !self.controller.names.drops_unknown_fields;
        self.name(&write.address);
        let step = write.to_string();
        let in_flight = match InFlight::begin(self.key(), self.number) {
            Ok(in_flight) => in_flight,
            Err(why) => return Outcome::Refused(Error::new(ErrorKind::Cancelled, step, why)),
        };
        let this = self.clone();
        let task = async move {
            let _in_flight = in_flight;
            this.carry_out(&write, &hints).await
        };
        let outcome = tokio::spawn(task.in_current_span()).await;
        let outcome = outcome.unwrap_or_else(|error| Outcome::Unknown(Error::new(ErrorKind::NoAnswer, step, error)));
        outcome.error().inspect(|error| self.remember(error));
        outcome
    }

    /// Sends a write that needs no resourceVersion, but first tries it with the precondition that the object is as it
    /// was `seen`. Only such a write lets the key know its own event, and lets the reconcile go on to write its
    /// object's status. Also gives the precondition with which the outcome was reached.
    pub(super) async fn send_optimistically(
        self: &Arc<Self>,
        write: Write,
        seen: Option<Precondition>,
    ) -> (Outcome, Precondition) {
        let seen_version = seen.as_ref().and_then(Precondition::resource_version).map(Into::into);
        if let Some(seen) = seen {
            match self.send(Write { precondition: seen.clone(), ..write.clone() }, Hints::default()).await {
                Outcome::Conflict(_) => {}
                outcome => return (outcome, seen),
            }
        }
        let required = write.precondition.clone();
        (self.send(write, Hints { seen_version, generated: None }).await, required)
    }

    /// The latest resourceVersion of an object that this reconcile knows of without a request.
    pub(super) fn seen_version(&self, address: &Address, uid: Option<&str>) -> Option<String> {
        let entry = self.object_at(address).map(|object| object.entry).or_else(|| self.peek(address, false))?;
        uid.is_none_or(|uid| uid == entry.uid()).then(|| entry.resource_version().into())
    }

    /// Asks the server about a write whose outcome is unknown. If it refuses the get, there is nothing more to learn.
    pub(super) async fn settle(&self, address: &Address) -> Result<Option<Reply>> {
        let found = match self.refresh(address).await {
            Err(error) if matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::Invalid) => None,
            found => found?,
        };
        self.key().state().settled(self.cluster.id, address, found.is_some());
        Ok(found)
    }

    /// Reads an object from the server, and makes every read show at least that much.
    pub(super) async fn refresh(&self, address: &Address) -> Result<Option<Reply>> {
        let before = self.peek(address, false);
        let found = self.get_from_server(address).await?;
        let gone = before.as_ref().map(|entry| Observed::Gone { uid: entry.uid(), version: entry.resource_version() });
        if let Some(observed) = found.as_ref().map(Observed::Exists).or(gone) {
            self.cluster.record(address, observed);
        }
        Ok(found)
    }

    /// A [refresh](Self::refresh), in the form that caches give.
    pub(super) async fn refresh_entry(&self, address: &Address) -> Result<Option<Arc<Entry>>> {
        self.refresh(address).await?.map(|reply| reply.to_entry(address)).transpose()
    }

    /// The object, if a cache that is running anyway has it.
    pub(super) fn peek(&self, address: &Address, must_be_whole: bool) -> Option<Arc<Entry>> {
        let caches = self.cluster.running_caches(&address.resource);
        caches.iter().filter(|cache| cache.is_whole() || !must_be_whole).find_map(|cache| cache.get(&address.key)?)
    }

    fn is_cached(&self, address: &Address) -> bool {
        !self.cluster.running_caches(&address.resource).is_empty()
    }

    async fn carry_out(&self, write: &Write, hints: &Hints) -> Outcome {
        if write.is_dry_run {
            tracing::info!("dry run: would {write}");
        }
        let sent = Instant::now();
        let outcome = self.cluster.server.write(write, &self.lease.term).await;
        self.note_write(|| (write.to_string(), trail::of_write(&outcome, write.is_dry_run)));
        if write.is_dry_run {
            return outcome;
        }
        match &outcome {
            Outcome::Done(reply) => self.on_done(write, reply, hints, sent).await,
            Outcome::Gone(_) if write.subresource.is_none() => _ = self.record_removal(write, None, hints),
            // Every read of it goes to the server, so there is nothing to settle.
            Outcome::Unknown(_) if !write.may_create() && !self.is_cached(&write.address) => {}
            Outcome::Unknown(error) => {
                let may_land = write.may_create() && error.kind() == ErrorKind::NoAnswer;
                let unknown = UnknownWrite::new(self.cluster.id, write.address.clone(), self.number, sent);
                self.key().state().writes.unknown(unknown.of_create(hints.generated, may_land));
                return self.find_created(write, hints).await.map_or(outcome, Outcome::Done);
            }
            // An earlier attempt under the same generated name may have landed.
            Outcome::Conflict(_) if hints.generated.is_some() => {
                return self.find_created(write, hints).await.map_or(outcome, Outcome::Done);
            }
            _ => {}
        }
        outcome
    }

    /// Settles a write. Only a generated name proves that the object which is found is the one that was sent.
    async fn find_created(&self, write: &Write, hints: &Hints) -> Option<Box<Reply>> {
        let found = self.settle(&write.address).await.ok()??;
        let (Verb::Create(body), Some(_)) = (&write.verb, hints.generated) else { return None };
        let owner = |object: &serde_json::Value| object["metadata"]["ownerReferences"][0]["uid"].clone();
        let is_same = text(found.value(), "generateName") == text(body, "generateName")
            && (owner(body).is_null() || owner(found.value()) == owner(body));
        // It may have been changed since it was made, so its events are not the key's own.
        is_same.then(|| self.key().state().writes.done(Some(&write.address), &Effect::Unattributed))?;
        Some(Box::new(found))
    }

    async fn on_done(&self, write: &Write, reply: &Reply, hints: &Hints, sent: Instant) {
        let address = &write.address;
        let record = |effect: Effect<'_>| self.key().state().writes.done(Some(address), &effect);
        if reply.is_object_at(address) {
            let observed = reply.observed(write.is_delete());
            self.cluster.record(address, observed);
            return match observed {
                Observed::Gone { uid, .. } => record(Effect::Removed { uid }),
                Observed::Exists(_) => self.effect_on_existing(write, reply, hints).into_iter().for_each(record),
            };
        }
        let deleted_uid = write.is_delete().then(|| reply.value()["details"]["uid"].as_str());
        if let Some(uid) = deleted_uid.and_then(|uid| self.record_removal(write, uid, hints)) {
            return record(Effect::Removed { uid });
        }
        // The reply to a binding or an eviction says nothing of the object.
        record(Effect::Unattributed);
        if self.is_cached(address) && self.refresh(address).await.is_err() {
            self.key().state().writes.unknown(UnknownWrite::new(self.cluster.id, address.clone(), self.number, sent));
        }
    }

    /// `None` if the write is known to have changed nothing.
    fn effect_on_existing<'a>(&self, write: &'a Write, reply: &'a Reply, hints: &Hints) -> Option<Effect<'a>> {
        let (uid, version) = (&*reply.metadata.uid, &*reply.metadata.resource_version);
        self.key().state().writes.confirmed(self.cluster.id, &write.address);
        match &write.precondition {
            Precondition::Absent => Some(Effect::Created { uid, version }),
            Precondition::Version { resource_version: from, .. } => {
                // After any other write, the reconcile would report in its status on an edit that it has not seen.
                let before = self.object_at(&write.address).filter(|object| object.resource_version() == from);
                let before = before.filter(|object| *object.resource() == write.address.resource);
                if let Some(Ok(entry)) = before.as_ref().map(|_| reply.to_entry(&write.address)) {
                    self.set_object(Object::new(entry));
                }
                let edits_reconciled_spec = before.is_some_and(|it| it.generation() != reply.metadata.generation);
                Some(Effect::Updated { uid, from, to: version, edits_reconciled_spec })
            }
            _ => (hints.seen_version.as_deref() != Some(version)).then_some(Effect::Unattributed),
        }
    }

    /// Makes reads show that the object of a write has gone, and gives its UID. That must be known.
    fn record_removal<'a>(&self, write: &'a Write, replied_uid: Option<&'a str>, hints: &Hints) -> Option<&'a str> {
        let uid = write.precondition.uid().or(replied_uid)?;
        let known = write.precondition.resource_version().map(String::from).or(hints.seen_version.clone());
        let version = known.or_else(|| self.seen_version(&write.address, Some(uid))).unwrap_or_default();
        self.cluster.record(&write.address, Observed::Gone { uid, version: &version });
        Some(uid)
    }
}

/// Decodes the reply to a write.
pub(super) fn decode<K: serde::de::DeserializeOwned>(address: &Address, reply: &Reply) -> Result<Arc<K>> {
    Ok(Arc::new(Object::<K>::new(reply.to_entry(address)?).view()?))
}
