//! Reads of any resource, straight from the server. They start no informer, and are no triggers.

use super::read::{Read, Reading};
use super::{Context, Target, trail};
use crate::cluster::Result;
use crate::{Object, Query, ResourceType};

impl<T, S> Context<T, S> {
    /// Reads one object from the server. It gives `None` only if the server says that this very object is not there, or
    /// the target has a UID and the object has another. A resource that is not served is an error.
    pub async fn fetch<K>(&self, target: impl Into<Target<K>>) -> Result<Option<Object<K>>> {
        let Target { address, uid, .. } = target.into();
        self.reconcile.name(&address);
        let reply = self.reconcile.cluster.server.read(&address, None).await;
        let outcome = || trail::outcome(&reply, |_| "found".into());
        self.reconcile.note_read(|| (format!("get {address} from the server"), outcome()));
        match reply {
            Err(error) if error.is_not_found() => Ok(None),
            reply => {
                let found = Object::new(reply?.to_entry(&address)?);
                Ok(uid.is_none_or(|uid| uid == found.uid()).then_some(found))
            }
        }
    }

    /// Lists the metadata of a resource's objects from the server. `K` is any view of that.
    pub async fn fetch_metadata<K>(&self, resource: &ResourceType, query: &Query) -> Result<Vec<Object<K>>> {
        let read = Read::new(Reading::Live, true);
        Ok(self
            .reconcile
            .select(resource, &query.applied_to(resource), read)
            .await?
            .into_iter()
            .map(Object::new)
            .collect())
    }
}
