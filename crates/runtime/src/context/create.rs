use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::manifest::set_controller;
use super::send::{Write, decode};
use super::{Context, Kind, Manifest, Pass, Target};
use crate::cluster::{Address, Call, Error, Result, text};

/// As the server does it: at most 63 characters, with a suffix that cannot spell a word.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const LONGEST_PREFIX: usize = 58;

impl<T, S> Context<T, S> {
    /// Creates an object.
    ///
    /// For a `generateName`, the name is chosen here and not by the server. So if the reply is lost, the object is found,
    /// or else is tried again under the same name, and is never made twice.
    pub async fn create<K: DeserializeOwned>(&self, object: impl Into<Manifest<K>>) -> Result<Arc<K>> {
        let (address, body) = object.into().complete("create", &self.pass)?;
        self.pass.create(address, body, false).await
    }

    /// Posts to a subresource, such as `binding`, `eviction` or `token`, and gives the reply.
    pub async fn create_subresource<K>(
        &self,
        target: impl Into<Target<K>>,
        name: &str,
        body: impl Serialize,
    ) -> Result<Value> {
        self.send_to_subresource("create", target.into(), name, body).await
    }

    /// Puts a subresource, such as `scale`, and gives the reply. Only a `resourceVersion` in the body guards it.
    pub async fn replace_subresource<K>(
        &self,
        target: impl Into<Target<K>>,
        name: &str,
        body: impl Serialize,
    ) -> Result<Value> {
        self.send_to_subresource("replace", target.into(), name, body).await
    }

    async fn send_to_subresource<K>(
        &self,
        verb: &'static str,
        target: Target<K>,
        name: &str,
        body: impl Serialize,
    ) -> Result<Value> {
        let mut write = Write::to(target, verb, Value::Null);
        write.call.subresource = Some(name.into());
        write.call.body = serde_json::to_value(body).map_err(|error| Error::refused(write.call.step(), error))?;
        let address = write.call.address.clone();
        self.pass.send(write).await?.to_value(&address)
    }
}

impl<T: Kind, S> Context<T, S> {
    /// [Creates](Self::create) an object that the one being reconciled controls.
    pub async fn create_child<K: DeserializeOwned>(&self, child: impl Into<Manifest<K>>) -> Result<Arc<K>> {
        let (address, mut body) = child.into().complete("create", &self.pass)?;
        set_controller(&mut body, &self.pass, &address)?;
        self.pass.create(address, body, true).await
    }
}

impl Pass {
    async fn create<K: DeserializeOwned>(
        self: &Arc<Self>,
        mut address: Address,
        mut body: Value,
        is_child: bool,
    ) -> Result<Arc<K>> {
        let generate_name = address.key.name().is_empty().then(|| text(&body, "generateName").to_owned());
        match generate_name.as_deref() {
            // A review, such as a TokenReview, has no name and is not stored.
            Some("") => {
                let reply = self.host.cluster.server.send(&Call::new("create", address.clone(), body)).await?;
                return decode(&address, &reply);
            }
            Some(prefix) => {
                address = self.name_in_doubt(&address, prefix).unwrap_or_else(|| self.new_name(&address, prefix));
                body["metadata"]["name"] = json!(address.key.name());
            }
            None => {}
        }
        if is_child {
            self.kept.lock().insert(address.clone());
        }
        let reply =
            self.send(Write { generate_name, ..Write::new(Call::new("create", address.clone(), body)) }).await?;
        decode(&address, &reply)
    }

    fn name_in_doubt(&self, unnamed: &Address, prefix: &str) -> Option<Address> {
        let mut memory = self.memory.lock();
        let pass = memory.passes;
        let doubt = memory.doubts.iter_mut().find(|doubt| {
            let is_alike =
                doubt.address.resource == unnamed.resource && doubt.address.key.namespace() == unnamed.key.namespace();
            is_alike && doubt.generate_name.as_deref() == Some(prefix) && doubt.reused_in < pass
        })?;
        doubt.reused_in = pass;
        Some(doubt.address.clone())
    }

    /// A sibling that already had the name would be taken for the new object.
    fn new_name(&self, unnamed: &Address, prefix: &str) -> Address {
        let suffix = std::iter::repeat_with(|| char::from(SUFFIX_ALPHABET[fastrand::usize(..SUFFIX_ALPHABET.len())]));
        let name: String = prefix.chars().take(LONGEST_PREFIX).chain(suffix.take(SUFFIX_LENGTH)).collect();
        let address = Address::new(unnamed.resource.clone(), unnamed.key.namespace(), &name);
        let is_taken = self.peek(&address, false).is_some() || self.kept.lock().contains(&address);
        if is_taken { self.new_name(unnamed, prefix) } else { address }
    }
}
