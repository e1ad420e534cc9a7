use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::managed_fields::ManagedFields;
use super::manifest::set_controller;
use super::read::Read;
use super::send::{Hints, decode};
use super::{Context, Kind, Manifest, Reconcile, Target};
use crate::Object;
use crate::cluster::{Address, Error, Outcome, Precondition, Reply, Result, Verb, Write, text};
use crate::hash::stable_hash;
use crate::key::GeneratedName;

/// As the server does it: at most 63 characters, with a suffix that cannot spell a word.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const LONGEST_PREFIX: usize = 58;

impl<T, S> Context<T, S> {
    /// Creates an object.
    ///
    /// For a `generateName`, the name is chosen here and not by the server. So if the reply is lost, the object is found,
    /// or else the same body is tried again under the same name, and is never made twice.
    pub async fn create<K: DeserializeOwned>(&self, object: impl Into<Manifest<K>>) -> Result<Arc<K>> {
        let (address, body) = object.into().complete("create", &self.reconcile)?;
        self.reconcile.create_and_decode(address, body).await
    }

    /// Posts to a subresource, such as `binding`, `eviction` or `token`, and gives the reply.
    pub async fn create_subresource<K>(
        &self,
        target: impl Into<Target<K>>,
        name: &str,
        body: impl Serialize,
    ) -> Result<Value> {
        self.send_to_subresource(Verb::Create, target.into(), name, body).await
    }

    /// Puts a subresource, such as `scale`, and gives the reply. Only a `resourceVersion` in the body guards it.
    pub async fn replace_subresource<K>(
        &self,
        target: impl Into<Target<K>>,
        name: &str,
        body: impl Serialize,
    ) -> Result<Value> {
        self.send_to_subresource(Verb::Replace, target.into(), name, body).await
    }

    async fn send_to_subresource<K>(
        &self,
        verb: fn(Value) -> Verb,
        target: Target<K>,
        name: &str,
        body: impl Serialize,
    ) -> Result<Value> {
        let address = target.address;
        let body =
            serde_json::to_value(body).map_err(|it| Error::invalid(format_args!("write {name} of {address}"), it))?;
        let write =
            Write { subresource: Some(name.into()), ..Write::new(address.clone(), verb(body), Precondition::None) };
        self.reconcile.send(write, Hints::default()).await.into_result()?.to_value(&address)
    }
}

impl<T: Kind, S> Context<T, S> {
    /// [Creates](Self::create) an object that the reconciled object controls. No [prune](Self::prune) deletes it.
    pub async fn create_child<K: DeserializeOwned>(&self, child: impl Into<Manifest<K>>) -> Result<Arc<K>> {
        let (address, mut body) = child.into().complete("create", &self.reconcile)?;
        set_controller(&mut body, &self.reconcile, &address)?;
        self.reconcile.confirm_may_create_child().await?;
        self.reconcile.create_and_decode(address, body).await
    }

    /// Gives the object that has a child's name, and [creates the child](Self::create_child) only if there is none. It is
    /// for content that must never change, such as a generated password.
    ///
    /// An object that has no controller, such as one that a user supplied or restored, is given as it is. If this
    /// controller made it and it has only lost its owner reference, it gets that back. The object is a trigger, so it is
    /// made again, with new content, if someone deletes it.
    ///
    /// # Errors
    /// [`NotOwned`](super::ErrorKind::NotOwned), with a Warning Event on the owner, if the object has another controller.
    pub async fn create_child_once<K>(&self, child: impl Into<Manifest<K>>) -> Result<Arc<K>>
    where
        K: DeserializeOwned + Send + Sync + 'static,
    {
        let reconcile = &self.reconcile;
        let (address, mut body) = child.into().complete("create", reconcile)?;
        if address.key.name().is_empty() {
            return Err(Error::invalid(format_args!("create {} once", address.resource), "it needs a name"));
        }
        set_controller(&mut body, reconcile, &address)?;
        let existing = match reconcile.get(&address, Read::whole(self.reading)).await? {
            Some(existing) => existing,
            None => {
                reconcile.confirm_may_create_child().await?;
                match reconcile.create(address.clone(), body, None).await {
                    Outcome::Conflict(error) => reconcile.refresh_entry(&address).await?.ok_or(error)?,
                    outcome => return decode(&address, &outcome.into_result()?),
                }
            }
        };
        let is_ours = |entry: &ManagedFields| reconcile.controller.names.has_manager(&entry.manager);
        if existing.controller().is_none() && reconcile.has_written_for_owner(&existing, is_ours).await? {
            self.adopt(&Object::<()>::new(existing.clone())).await?;
        }
        match existing.controller().filter(|controller| controller.uid != reconcile.object().uid()) {
            Some(other) => {
                Err(reconcile.not_owned(&address, &format!("it belongs to another {} {:?}", other.kind, other.name)))
            }
            None => Ok(Object::<K>::new(existing).decode()?),
        }
    }
}

impl Reconcile {
    async fn create_and_decode<K: DeserializeOwned>(self: &Arc<Self>, address: Address, body: Value) -> Result<Arc<K>> {
        let (address, reply) = self.create_with_any_name(address, body).await?;
        decode(&address, &reply)
    }

    async fn create_with_any_name(self: &Arc<Self>, address: Address, mut body: Value) -> Result<(Address, Reply)> {
        if !address.key.name().is_empty() {
            return Ok((address.clone(), self.create(address, body, None).await.into_result()?));
        }
        let prefix = text(&body, "generateName");
        // A review, such as a TokenReview, has no name and is not stored.
        if prefix.is_empty() {
            let write = Write::new(address.clone(), Verb::Create(body), Precondition::None);
            return Ok((address, self.cluster.server.write_without_lease(&write).await.into_result()?));
        }
        let generated = GeneratedName(stable_hash(&body));
        let reused = self.key().state().writes.reuse_name(self.cluster.id, generated, self.number);
        let address = reused.unwrap_or_else(|| self.generate_name(&address, prefix));
        body["metadata"]["name"] = json!(address.key.name());
        Ok((address.clone(), self.create(address, body, Some(generated)).await.into_result()?))
    }

    async fn create(self: &Arc<Self>, address: Address, body: Value, generated: Option<GeneratedName>) -> Outcome {
        let write = Write::new(address, Verb::Create(body), Precondition::Absent);
        self.send(write, Hints { seen_version: None, generated }).await
    }

    /// A sibling that already had the name would be taken for the new object.
    fn generate_name(&self, unnamed: &Address, prefix: &str) -> Address {
        let suffix = std::iter::repeat_with(|| char::from(SUFFIX_ALPHABET[fastrand::usize(..SUFFIX_ALPHABET.len())]));
        let name: String = prefix.chars().take(LONGEST_PREFIX).chain(suffix.take(SUFFIX_LENGTH)).collect();
        let address = Address::new(unnamed.resource.clone(), unnamed.key.namespace(), &name);
        let is_taken = self.peek(&address, false).is_some() || self.has_named(&address);
        if is_taken { self.generate_name(unnamed, prefix) } else { address }
    }
}
