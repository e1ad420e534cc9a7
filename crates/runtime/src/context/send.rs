//! The path of every write: send it, then make reads show what became of it.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Context, Pass, Target, trail};
use crate::Object;
use crate::cache::Entry;
use crate::cluster::{Address, Call, Error, Outcome, Reply, Result, Stamp, text};
use tracing::Instrument;

/// A write that may or may not have taken effect.
pub(super) struct Doubt {
    pub(super) address: Address,
    /// For a create under a name that was made up from this prefix. It is tried again under the same name.
    pub(super) generate_name: Option<String>,
    /// The pass in which it arose.
    pub(super) pass: u64,
    /// The last pass to take its name.
    pub(super) reused_in: u64,
}

/// A request that changes an object.
pub(super) struct Write {
    pub(super) call: Call,
    /// The UID and version of the object, as far as the writer knows them.
    pub(super) known: [Option<String>; 2],
    pub(super) generate_name: Option<String>,
}

impl Write {
    pub(super) fn new(call: Call) -> Self {
        Self { call, known: [None, None], generate_name: None }
    }

    pub(super) fn to<K>(target: Target<K>, verb: &'static str, body: Value) -> Self {
        Self { known: [target.uid, target.version], ..Self::new(Call::new(verb, target.address, body)) }
    }
}

impl<T, S> Context<T, S> {
    /// Makes reads show a write or delete that was made some other way, by reading its object from the server.
    pub async fn saw_write<K>(&self, object: impl Into<Target<K>>) -> Result<()> {
        self.pass.refresh(&object.into().address).await.map(drop)
    }
}

impl Pass {
    /// A task of its own, so that the outcome is noted even if the reconcile is cancelled.
    pub(super) async fn send(self: &Arc<Self>, mut write: Write) -> Result<Reply> {
        if write.call.verb != "delete" {
            write.call.field_manager.get_or_insert_with(|| self.host.field_manager.clone());
        }
        let (this, step) = (self.clone(), write.call.step());
        let task = self.in_flight.spawn(async move { this.carry_out(write).await }.in_current_span());
        task.await.unwrap_or_else(|error| Err(Error::refused(step, error)))
    }

    /// Asks the server about earlier writes whose outcome is unknown, so that this pass does not act without them.
    pub(crate) async fn settle_doubts(&self) -> Result<()> {
        let addresses: Vec<_> = self.memory.lock().doubts.iter().map(|doubt| doubt.address.clone()).collect();
        for address in addresses {
            let may_yet_appear = match self.refresh(&address).await {
                Err(error) if error.is_in_doubt() => return Err(error),
                found => !matches!(found, Ok(Some(_))),
            };
            self.memory
                .lock()
                .doubts
                .retain(|doubt| doubt.address != address || may_yet_appear && doubt.generate_name.is_some());
        }
        Ok(())
    }

    /// Reads an object from the server, and makes every read show at least that much.
    pub(super) async fn refresh(&self, address: &Address) -> Result<Option<Reply>> {
        let before = self.peek(address, false);
        let found = self.get_from_server(address).await?;
        let gone = before.as_ref().map(|entry| Outcome::Gone { uid: entry.uid(), version: entry.resource_version() });
        if let Some(outcome) = found.as_ref().map(Outcome::Exists).or(gone) {
            self.host.cluster.record(address, outcome);
        }
        Ok(found)
    }

    /// A [refresh](Self::refresh), in the form that caches give.
    pub(super) async fn refresh_entry(&self, address: &Address) -> Result<Option<Arc<Entry>>> {
        self.refresh(address).await?.map(|reply| reply.to_entry(address)).transpose()
    }

    /// The object, if a cache that is running anyway has it.
    pub(super) fn peek(&self, address: &Address, must_be_whole: bool) -> Option<Arc<Entry>> {
        let caches = self.host.cluster.running_caches(&address.resource);
        caches.iter().filter(|cache| cache.is_whole() || !must_be_whole).find_map(|cache| cache.get(&address.key)?)
    }

    async fn carry_out(&self, write: Write) -> Result<Reply> {
        if self.is_dry_run {
            tracing::info!("dry run: would {}", write.call.step());
            return self.transmit(&write.call.into_dry_run()).await;
        }
        let address = &write.call.address;
        let cached = self.peek(address, true).map(Object::new);
        let error = match self.transmit(&write.call).await {
            Ok(reply) => {
                self.note_reply(&write, &reply, cached.as_ref()).await;
                return Ok(reply);
            }
            Err(error) => error,
        };
        if error.is_in_doubt() || error.is_conflict() && write.generate_name.is_some() {
            match self.refresh(address).await {
                Ok(Some(found)) if write.generate_name.is_some() && is_made_from(found.value(), &write.call.body) => {
                    self.note(&write.call, Outcome::Exists(&found), None);
                    return Ok(found);
                }
                Ok(None) if write.generate_name.is_some() && error.is_in_doubt() => self.doubt(&write),
                Ok(_) => {}
                Err(_) => self.doubt(&write),
            }
        }
        if let ("delete", [Some(uid), version]) = (write.call.verb, &write.known)
            && error.is_not_found()
        {
            self.host.cluster.record(address, Outcome::Gone { uid, version: version.as_deref().unwrap_or_default() });
        }
        self.written.lock().was_outdated |= error.is_outdated();
        Err(error)
    }

    async fn transmit(&self, call: &Call) -> Result<Reply> {
        let reply = self.host.cluster.server.send_during(&self.tenure, call).await;
        let success = |reply: &Reply| match &*reply.metadata.resource_version {
            _ if call.is_dry_run => "dry run".into(),
            "" => "done".into(),
            version => format!("version {version}"),
        };
        self.note_write(|| (call.step(), trail::outcome(&reply, success)));
        reply
    }

    async fn note_reply(&self, write: &Write, reply: &Reply, cached: Option<&Object<()>>) {
        let Write { call: Call { verb, address, .. }, known: [uid, version], .. } = write;
        if reply.is_object_at(address) {
            self.note(&write.call, outcome_of(reply, *verb == "delete"), cached);
        } else if let Some(uid) =
            uid.as_deref().or_else(|| reply.value()["details"]["uid"].as_str()).filter(|_| *verb == "delete")
        {
            let cached = self.peek(address, false).filter(|entry| entry.uid() == uid);
            let version = version.as_deref().or(cached.as_ref().map(|entry| entry.resource_version()));
            self.note(&write.call, Outcome::Gone { uid, version: version.unwrap_or_default() }, None);
        } else if !self.host.cluster.running_caches(&address.resource).is_empty()
            && self.refresh(address).await.is_err()
        {
            // The reply to a binding or an eviction says nothing of the object.
            self.doubt(write);
        }
    }

    /// `cached` is the whole object, as a cache had it before the write.
    fn note(&self, call: &Call, outcome: Outcome<'_>, cached: Option<&Object<()>>) {
        let address = &call.address;
        self.memory.lock().doubts.retain(|doubt| doubt.address != *address);
        self.host.cluster.record(address, outcome);
        let after = match outcome {
            Outcome::Exists(after) => after,
            Outcome::Gone { uid, .. } => return self.written.lock().stamps.push(Stamp::removal(uid)),
        };
        let (is_whole, version) = (cached.is_some(), &*after.metadata.resource_version);
        let mut subject = self.subject.lock();
        let subject = subject.as_mut().filter(|subject| Target::from(&**subject).address == *address);
        let before = subject.as_deref().or(cached);
        // Another's object is not worth comparing after a delete: if it is mistaken for an echo, it still wakes the key.
        let is_marked = |before: &Object<()>| call.verb == "delete" && subject.is_none() && !before.is_deleting();
        let is_explained = before.is_none_or(|before| is_marked(before) || call.explains(before, after, is_whole));

        let earlier = call.guard().or(before.map(Object::resource_version));
        if earlier != Some(version) {
            let mut written = self.written.lock();
            written.changes.extend(earlier.map(|_| call.signature()));
            written
                .stamps
                .extend((is_explained || call.guard().is_some()).then(|| Stamp::state(&after.metadata.uid, version)));
            written.last = Some(address.clone());
        }
        // Otherwise the pass would vouch, in its status, for an edit that it has not seen.
        if let Some(subject) = subject.filter(|_| is_explained)
            && let Ok(entry) = after.to_entry(address)
            && !entry.is_older_than(subject.resource_version())
        {
            *subject = Object::new(entry);
        }
    }

    fn doubt(&self, Write { call, generate_name, .. }: &Write) {
        let mut memory = self.memory.lock();
        let (address, generate_name, pass) = (call.address.clone(), generate_name.clone(), memory.passes);
        memory.doubts.retain(|doubt| doubt.address != address);
        memory.doubts.push(Doubt { address, generate_name, pass, reused_in: pass });
    }
}

/// The reply to a write that took effect.
pub(super) fn decode<K: DeserializeOwned>(address: &Address, reply: &Reply) -> Result<Arc<K>> {
    Ok(Arc::new(Object::<K>::new(reply.to_entry(address)?).view()?))
}

/// The server also answers with the object when a delete, or the removal of the last finalizer, has ended it.
fn outcome_of(object: &Reply, was_deleted: bool) -> Outcome<'_> {
    let metadata = &object.metadata;
    let is_gone = if metadata.deletion_timestamp.is_some() { !object.lingers() } else { was_deleted };
    if is_gone {
        Outcome::Gone { uid: &metadata.uid, version: &metadata.resource_version }
    } else {
        Outcome::Exists(object)
    }
}

fn is_made_from(found: &Value, sent: &Value) -> bool {
    let owner = |object: &Value| object["metadata"]["ownerReferences"][0]["uid"].clone();
    text(found, "generateName") == text(sent, "generateName") && (owner(sent).is_null() || owner(found) == owner(sent))
}
