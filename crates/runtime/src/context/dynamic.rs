//! Reads of any resource, straight from the server. They start no informer, and are no triggers.

use serde_json::Value;

use super::read::{Read, Reading};
use super::{Context, Target, trail};
use crate::cluster::{Call, Error, Result};
use crate::{Object, Query, ResourceType};

impl<T, S> Context<T, S> {
    /// Reads one object from the server. It gives `None` only if the server says that this very object is not there, or
    /// the target has a UID and the object has another. A resource that is not served is an error.
    pub async fn fetch<K>(&self, target: impl Into<Target<K>>) -> Result<Option<Object<K>>> {
        let Target { address, uid, .. } = target.into();
        let reply = self.pass.host.cluster.server.send(&Call::new("get", address.clone(), Value::Null)).await;
        self.pass.note_read(|| (format!("get {address} from the server"), trail::outcome(&reply, |_| "found".into())));
        let names_it = |error: &Error| Some(error.status()?.details.as_ref()?.name == address.key.name());
        match reply {
            Err(error) if error.is_not_found() && names_it(&error) == Some(true) => Ok(None),
            reply => {
                let found = Object::new(reply?.to_entry(&address)?);
                Ok(uid.is_none_or(|uid| uid == found.uid()).then_some(found))
            }
        }
    }

    /// Lists the metadata of a resource's objects from the server. `K` is any view of that.
    pub async fn fetch_metadata<K>(&self, resource: &ResourceType, query: &Query) -> Result<Vec<Object<K>>> {
        let read = Read { reading: Reading::Live, lens: None, metadata_is_enough: true };
        Ok(self.pass.select(resource, &query.applied_to(resource), read).await?.into_iter().map(Object::new).collect())
    }
}
