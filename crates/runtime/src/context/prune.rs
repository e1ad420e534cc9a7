//! Deletes the children that a controller applied earlier, and no longer asks for.

use std::sync::Arc;

use super::managed_fields::Provenance;
use super::read::Read;
use super::reconcile::{Stage, id_of};
use super::{Context, Kind, Name, Reconcile, Target};
use crate::cache::Entry;
use crate::cluster::{Address, Result, Selection};
use crate::hash::stable_hash;
use crate::{Object, ResourceType};

/// Names the controller of a child whose field manager does not.
pub(super) const APPLIED_BY: &str = "lookout/applied-by";

const MOST_REMEMBERED: usize = 256;

/// A kind that the running reconcile has asked to have pruned.
#[derive(Clone)]
pub(super) struct Prune {
    resource: ResourceType,
    read: Read,
}

/// Finds a reconciler that applies a child only while it is missing, and so would have it deleted and made for ever.
#[derive(Default)]
pub(super) struct PruneHistory {
    /// The children that were deleted by a reconcile which had listed their kind, since the desired state last changed.
    deleted: Vec<u64>,
    /// Those that were then applied again. They stay until the desired state changes.
    wanted: Vec<u64>,
    desired_state: u64,
}

impl<T: Kind, S> Context<T, S> {
    /// Has the children of one kind deleted that this controller applied earlier, and that this reconcile does not name.
    ///
    /// The deletions happen when the reconcile has succeeded, so the call may come before the applies. Put it after
    /// any early return that is meant to leave the children alone. Each deletion is logged. The result is the number of children that would be deleted if the reconcile ended now.
    ///
    /// # Guarantees
    /// - A child is named by any call that is given its name: a get, a write, or [`keep`](Self::keep). A list names none.
    /// - A child that was created, adopted, or applied by another controller is never deleted.
    /// - Each child is first read from the server, and only that very state is deleted.
    /// - Nothing is deleted while a cache that this reconcile read is [stale](Self::stale_cache), or while it waits for
    ///   an [operation](Self::operation). The key is requeued when that is over.
    ///
    /// A context that has outlived its reconcile, or never had one, deletes at once.
    pub async fn prune<K: Kind>(&self) -> Result<usize> {
        let prune = Prune { resource: ResourceType::of::<K>(), read: self.terms::<K>(None) };
        if self.reconcile.calls.lock().stage == Stage::Detached {
            return self.reconcile.prune(&prune).await;
        }
        let unwanted = self.reconcile.unwanted_children(&prune).await?;
        self.reconcile.calls.lock().prunes.push(prune);
        Ok(unwanted.len())
    }

    /// Spares a child from this reconcile's [prune](Self::prune), without reading or writing it.
    pub fn keep<'a, K: Kind>(&self, name: impl Into<Name<'a>>) -> Result<()> {
        self.reconcile.locate("keep", ResourceType::of::<K>(), name.into()).map(drop)
    }
}

impl Reconcile {
    pub(super) async fn run_prunes(self: &Arc<Self>) -> Result<()> {
        let prunes = std::mem::take(&mut self.calls.lock().prunes);
        for prune in &prunes {
            self.prune(prune).await?;
        }
        Ok(())
    }

    pub(super) fn note_wanted_child(&self, address: &Address) {
        let (id, desired_state) = (id_of(address), desired_state(&self.object()));
        let mut retained = self.retained.lock();
        let Some(history) = retained.prunes.as_mut().filter(|it| it.desired_state == desired_state) else { return };
        if history.deleted.contains(&id) && !history.wanted.contains(&id) {
            tracing::warn!(
                "{address} was pruned and is applied again, although its owner has not changed; it will not be pruned \
                 until the owner does. A list does not spare a child: use `create_child_once`, a get, or `keep`"
            );
            history.wanted.push(id);
        }
    }

    async fn prune(self: &Arc<Self>, prune: &Prune) -> Result<usize> {
        let owner = self.object();
        let unwanted = self.unwanted_children(prune).await?;
        // The reconciler may have dropped a child only because of an object that the cache lacks.
        if !unwanted.is_empty()
            && let Some(failure) = self.stale_cache()
        {
            tracing::warn!("not pruning {} while a cache is stale: {failure}", prune.resource);
            return Ok(0);
        }
        let mut pruned = 0;
        for address in unwanted {
            let Some(live) = self.refresh_entry(&address).await? else { continue };
            let provenance = Provenance::of(&live)?;
            let ours = self.appliers_of_child(&live, &provenance);
            if ours.is_empty() {
                continue;
            }
            let mut appliers = provenance.applies(None).filter(|entry| entry.owns_reference_to(owner.uid()));
            if let Some(other) = appliers.find(|entry| !ours.contains(&entry.manager)) {
                tracing::info!(
                    "pruning only the fields of {address}, which the field manager {:?} also applies",
                    other.manager
                );
                for manager in &ours {
                    self.apply_nothing(&address, None, live.uid(), manager).await?;
                }
                continue;
            }
            let dry_run = self.is_dry_run().then_some(true);
            tracing::info!(uid = live.uid(), dry_run, "pruning {address}, which this reconcile did not name");
            super::Deleting::new(self.clone(), Target::from(&Object::<()>::new(live))).if_unchanged().await?;
            self.note_pruned(&address);
            pruned += 1;
        }
        Ok(pruned)
    }

    async fn unwanted_children(&self, Prune { resource, read }: &Prune) -> Result<Vec<Address>> {
        let owner = self.object();
        let children = self.select(resource, &<dyn Selection>::children(owner.namespace(), owner.uid()), *read).await?;
        let mut unwanted = Vec::new();
        for child in children {
            let address = Address { resource: resource.clone(), key: child.key() };
            if !self.has_named(&address)
                && !self.is_wanted_after_all(&address, &owner)
                && !self.appliers_of_child(&child, &self.provenance(&child).await?).is_empty()
            {
                unwanted.push(address);
            }
        }
        unwanted.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        Ok(unwanted)
    }

    /// The field managers under which this controller has applied an object as a child of the reconciled one.
    fn appliers_of_child(&self, child: &Entry, provenance: &Provenance) -> Vec<String> {
        let (owner, names) = (self.object(), &self.controller.names);
        if child.is_deleting() || child.controller().is_none_or(|controller| controller.uid != owner.uid()) {
            return Vec::new();
        }
        let is_ours = |manager: &str| {
            let is_siblings = || self.controller.has_sibling(|sibling| sibling.has_manager(manager));
            match (provenance.annotations.get(APPLIED_BY), names.has_manager(manager)) {
                (Some(name), has_manager) if names.has_name(name) => has_manager || !is_siblings(),
                (Some(_), has_manager) => has_manager && !is_siblings(),
                (None, has_manager) => has_manager,
            }
        };
        let appliers = provenance.applies(None).filter(|entry| entry.owns_reference_to(owner.uid()));
        appliers.map(|entry| entry.manager.clone()).filter(|manager| is_ours(manager)).collect()
    }

    fn note_pruned(&self, address: &Address) {
        if !self.calls.lock().listed.iter().any(|resource| resource.is_same_as(&address.resource)) {
            return;
        }
        let desired_state = desired_state(&self.object());
        let mut retained = self.retained.lock();
        retained.prunes.take_if(|history| history.desired_state != desired_state);
        let history =
            retained.prunes.get_or_insert_with(|| Box::new(PruneHistory { desired_state, ..Default::default() }));
        history.deleted.drain(..history.deleted.len().saturating_sub(MOST_REMEMBERED));
        history.deleted.push(id_of(address));
    }

    fn is_wanted_after_all(&self, address: &Address, owner: &Object<()>) -> bool {
        let retained = self.retained.lock();
        retained
            .prunes
            .as_ref()
            .is_some_and(|it| it.desired_state == desired_state(owner) && it.wanted.contains(&id_of(address)))
    }
}

/// Some kinds have no generation.
fn desired_state(owner: &Object<()>) -> u64 {
    stable_hash((owner.generation(), (owner.generation() == 0).then(|| owner.resource_version())))
}
