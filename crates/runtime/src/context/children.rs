//! The objects that the reconciled object controls.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use super::manifest::{check_can_own, owner_reference};
use super::{Context, Kind, Reconcile, Target};
use crate::cluster::{Address, Error, ErrorKind, Result, Selection};
use crate::events::Event;
use crate::selector::LabelSelector;
use crate::{Object, Query};

impl<T, S> Context<T, S> {
    /// The objects of one kind that any object controls, in the order of their keys.
    pub async fn children_of<K: Kind, O>(&self, owner: &Object<O>) -> Result<Vec<Object<K>>> {
        self.select(&<dyn Selection>::children(owner.namespace(), owner.uid()), None).await
    }
}

impl<T: Kind, S> Context<T, S> {
    /// The objects of one kind that the reconciled object controls, in the order of their keys. That includes
    /// any that an edit has taken out of their kind's selectors.
    pub async fn children<K: Kind>(&self) -> Result<Vec<Object<K>>> {
        self.children_of(&self.reconcile.object()).await
    }

    /// Adopts the orphans that a selector matches, releases the children that it does not, and gives those that remain.
    ///
    /// It leaves alone, and leaves out, objects that are not `eligible`. It adopts none that is being deleted, and an
    /// owner that is being deleted adopts and releases nothing.
    pub async fn claim<K: Kind>(
        &self,
        selector: &LabelSelector,
        eligible: impl Fn(&Object<K>) -> bool,
    ) -> Result<Vec<Object<K>>> {
        let owner = self.reconcile.object();
        if !owner.is_deleting() {
            let mut orphans = self.list::<K>(&Query::ownable_from(owner.namespace()).labels(selector.clone())).await?;
            orphans.retain(|object| object.controller().is_none() && !object.is_deleting() && eligible(object));
            let mut strays = self.children::<K>().await?;
            strays.retain(|child| !selector.matches(&child.labels()) && eligible(child));

            for stray in &strays {
                self.reconcile.release(&stray.into(), |now| !selector.matches(&now.labels)).await?;
            }
            if !orphans.is_empty() {
                self.reconcile.confirm_may_adopt().await?;
            }
            for orphan in &orphans {
                self.reconcile.adopt(&orphan.into(), |now| selector.matches(&now.labels)).await?;
            }
        }
        let mut children = self.children::<K>().await?;
        children.retain(|child| selector.matches(&child.labels()) && eligible(child));
        Ok(children)
    }

    /// Becomes the controller of an object, and gives whether it now is. It is not if the object has another, has gone,
    /// or is being deleted.
    pub async fn adopt<K>(&self, orphan: impl Into<Target<K>>) -> Result<bool> {
        let orphan = orphan.into();
        self.reconcile.confirm_may_adopt().await?;
        self.reconcile.adopt(&orphan, |_| true).await
    }

    /// Ceases to own an object, which then outlives the reconciled object.
    pub async fn release<K>(&self, child: impl Into<Target<K>>) -> Result<()> {
        self.reconcile.release(&child.into(), |_| true).await
    }
}

impl Reconcile {
    /// The orphans may be those of this very owner, whose deletion the cache has not seen. Adopting them would hand them
    /// to the garbage collector.
    pub(super) async fn confirm_may_adopt(&self) -> Result<()> {
        self.confirm_owner("adopt").await
    }

    /// A child that someone else has deleted may have been collected, after a deletion of its owner that the cache has not
    /// seen. A new child would be collected too, and be made again, for as long as the cache is behind.
    pub(super) async fn confirm_may_create_child(&self) -> Result<()> {
        if !self.key().state().has_lost_child() || self.object().is_deleting() {
            return Ok(());
        }
        match self.confirm_owner("create a child").await {
            Err(error) if error.kind() != ErrorKind::Forbidden => return Err(error),
            _ => self.key().state().object_confirmed(),
        }
        Ok(())
    }

    async fn confirm_owner(&self, step: &str) -> Result<()> {
        let owner = self.object();
        let address = Target::from(&owner).address;
        match self.refresh(&address).await? {
            Some(live) if live.metadata.uid == owner.uid() && live.metadata.deletion_timestamp.is_none() => Ok(()),
            _ => {
                let error =
                    Error::new(ErrorKind::NotFound, format_args!("{step} for {address}"), "it has been deleted");
                self.remember(&error);
                Err(error)
            }
        }
    }

    /// Tells the owner's user, who must resolve it, that another object has the name of a child.
    pub(super) fn not_owned(&self, child: &Address, why: &str) -> Error {
        let error = Error::new(ErrorKind::NotOwned, format_args!("have {child} as a child"), why);
        self.recorder.record_without_logging(&self.object(), Event::warning("ChildNotOwned", error.to_string()));
        error
    }

    /// `still` is asked about the very state that is changed.
    async fn adopt<K>(
        self: &Arc<Self>,
        orphan: &Target<K>,
        still: impl Fn(&ObjectMeta) -> bool + Sync,
    ) -> Result<bool> {
        let owner = self.object();
        check_can_own(&owner, &orphan.address)?;
        let reference: OwnerReference = serde_json::from_value(owner_reference(&owner)).expect("it has that form");
        let controller = |metadata: &ObjectMeta| {
            metadata
                .owner_references
                .iter()
                .flatten()
                .find(|other| other.controller == Some(true))
                .map(|other| other.uid.clone())
        };
        let adopted = self.update_metadata(orphan, |metadata| {
            if controller(metadata).is_none() && metadata.deletion_timestamp.is_none() && still(metadata) {
                let owners = metadata.owner_references.get_or_insert_default();
                owners.retain(|other| other.uid != reference.uid);
                owners.push(reference.clone());
            }
        });
        Ok(adopted.await?.as_ref().and_then(controller).is_some_and(|uid| uid == owner.uid()))
    }

    async fn release<K>(self: &Arc<Self>, child: &Target<K>, still: impl Fn(&ObjectMeta) -> bool + Sync) -> Result<()> {
        let owner = self.object();
        let released = self.update_metadata(child, |metadata| {
            if still(metadata) {
                metadata.owner_references.iter_mut().for_each(|owners| owners.retain(|other| other.uid != owner.uid()));
            }
        });
        released.await.map(drop)
    }
}
