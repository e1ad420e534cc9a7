use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::difference::{merge_patch, rebase};
use super::send::Hints;
use super::{Context, Kind, Target};
use crate::Object;
use crate::cluster::{Error, Patch, Precondition, Result, Verb, Write};

#[derive(Deserialize)]
struct View<U> {
    status: Option<U>,
}

impl<T: Kind, S> Context<T, S> {
    /// Makes the status of the reconciled object equal to this one, unless it is already, and gives whether it wrote.
    ///
    /// Unlike an apply, it sends nothing after a restart, and removes what another manager wrote before a takeover. Fields
    /// that `U` lacks are kept, as in [`update`](Self::update). So is a condition that another controller keeps putting
    /// back.
    ///
    /// # Errors
    /// [`Conflict`](super::ErrorKind::Conflict), as for [`apply_status`](Self::apply_status).
    pub async fn set_status<U: Serialize + DeserializeOwned>(&self, status: &U) -> Result<bool> {
        let reconcile = &self.reconcile;
        let mut object = reconcile.object();
        let address = Target::from(&object).address;
        let precondition = Precondition::unchanged(&object.entry);
        let refuse = |why: &dyn std::fmt::Display| Error::invalid(format_args!("set status of {address}"), why);
        let typed =
            |object: &Object<()>| serde_json::to_value(object.view::<View<U>>()?.status).map_err(|it| refuse(&it));

        let mut new = serde_json::to_value(status).map_err(|error| refuse(&error))?;
        let mut old = typed(&object)?;
        if old != new && !reconcile.cluster.keeps_every_field(&address.resource) {
            // If the object has changed meanwhile, the precondition fails the write.
            let live = reconcile.get_live(&address).await?.map(Object::new);
            object = live.filter(|live| live.resource_version() == object.resource_version()).unwrap_or(object);
            old = typed(&object)?;
        }
        reconcile.keep_foreign_conditions(&old, &mut new);
        if old == new {
            return Ok(false);
        }
        let stored = object.view::<View<Value>>()?.status.unwrap_or_default();
        let wanted = rebase(&old, &new, &stored).map_err(|lossy| refuse(&lossy))?;
        if wanted == stored {
            return Ok(false);
        }
        let patch = Patch::Merge(json!({"status": merge_patch(&stored, &wanted)}));
        let write = Write {
            subresource: Some("status".into()),
            ..Write::new(address.clone(), Verb::Patch(patch), precondition)
        };
        let outcome = reconcile.send(write, Hints::default()).await;
        outcome.into_result().map(|_| true).inspect_err(|_| reconcile.uncount_removals())
    }
}
