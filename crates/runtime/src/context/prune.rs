//! Deletes the children that a controller applied earlier, and no longer asks for.

use std::sync::Arc;

use super::managed_fields::Provenance;
use super::read::Read;
use super::reconcile::Stage;
use super::while_missing::APPLIED_WHILE_MISSING;
use super::{Context, Kind, Name, Reconcile, Target};
use crate::cache::Entry;
use crate::cluster::{Address, Result, Selection};
use crate::{Object, ResourceType};

/// Names the controller of a child whose field manager does not.
pub(super) const APPLIED_BY: &str = "lookout/applied-by";

/// A kind that the running reconcile has asked to have pruned.
pub(super) struct Prune {
    resource: ResourceType,
    /// This controller's children that had not been named by then, in the order of their keys.
    candidates: Vec<Candidate>,
}

struct Candidate {
    address: Address,
    was_applied_while_missing: bool,
}

impl<T: Kind, S> Context<T, S> {
    /// Has the children of one kind deleted that this controller applied earlier and this reconcile does not name.
    ///
    /// The deletions happen when the reconcile has succeeded, so the call may come before the applies. Put it after
    /// any early return that is meant to leave the children alone. Each deletion is logged. The result is the number
    /// of children that would be deleted if the reconcile ended now.
    ///
    /// # Guarantees
    /// - A child is named by any call that is given its name: a get, a write, or [`keep`](Self::keep).
    /// - A list of the kind spares a child that was made after such a list, until some reconcile has applied that child
    ///   without making or changing any of the kind. So a child that is applied only while it is missing stays.
    /// - A child that was created, adopted, or applied by another controller is never deleted.
    /// - Each child is first read from the server, and only that very state is deleted.
    /// - Nothing is deleted while a cache that this reconcile read is [stale](Self::stale_cache), or while it waits for
    ///   an [operation](Self::operation). The key is requeued when that is over.
    ///
    /// A context that has outlived its reconcile, or never had one, deletes at once.
    pub async fn prune<K: Kind>(&self) -> Result<usize> {
        let prune = self.reconcile.plan_prune(ResourceType::of::<K>(), self.terms::<K>(None)).await?;
        if self.reconcile.calls.lock().stage == Stage::Detached {
            return self.reconcile.prune(&prune).await;
        }
        let due = prune.candidates.iter().filter(|candidate| self.reconcile.is_unwanted(candidate)).count();
        self.reconcile.calls.lock().prunes.push(prune);
        Ok(due)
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

    async fn prune(self: &Arc<Self>, prune: &Prune) -> Result<usize> {
        let owner = self.object();
        let (unwanted, spared): (Vec<_>, Vec<_>) = prune.candidates.iter().partition(|it| self.is_unwanted(it));
        for Candidate { address, .. } in spared.into_iter().filter(|it| !self.has_named(&it.address)) {
            tracing::info!("not pruning {address}, which was listed and may be applied only while it is missing");
        }
        // The reconciler may have dropped a child only because of an object that the cache lacks.
        if !unwanted.is_empty()
            && let Some(failure) = self.stale_cache()
        {
            tracing::warn!("not pruning {} while a cache is stale: {failure}", prune.resource);
            return Ok(0);
        }
        let mut pruned = 0;
        for Candidate { address, .. } in unwanted {
            let Some(live) = self.refresh_entry(address).await? else { continue };
            let provenance = Provenance::of(&live)?;
            let ours = self.appliers_of_child(&live, &provenance);
            if ours.is_empty() || !self.is_unwanted(&Candidate::new(address.clone(), &provenance)) {
                continue;
            }
            if let Some(other) = provenance.appliers_for_owner(owner.uid()).iter().find(|it| !ours.contains(it)) {
                tracing::info!("pruning only the fields of {address}, which the field manager {other:?} also applies");
                for manager in &ours {
                    self.apply_nothing(address, None, live.uid(), manager).await?;
                }
                continue;
            }
            let dry_run = self.is_dry_run().then_some(true);
            tracing::info!(uid = live.uid(), dry_run, "pruning {address}, which this reconcile did not name");
            super::Deleting::new(self.clone(), Target::from(&Object::<()>::new(live))).if_unchanged().await?;
            self.note_pruned(address);
            pruned += 1;
        }
        Ok(pruned)
    }

    async fn plan_prune(&self, resource: ResourceType, read: Read) -> Result<Prune> {
        let owner = self.object();
        let children = self.select(&resource, &<dyn Selection>::children(owner.namespace(), owner.uid()), read).await?;
        let mut candidates = Vec::new();
        for child in children {
            let address = Address { resource: resource.clone(), key: child.key() };
            if self.has_named(&address) {
                continue;
            }
            let provenance = self.provenance(&child).await?;
            if !self.appliers_of_child(&child, &provenance).is_empty() {
                candidates.push(Candidate::new(address, &provenance));
            }
        }
        candidates.sort_unstable_by(|one, other| one.address.key.cmp(&other.address.key));
        Ok(Prune { resource, candidates })
    }

    /// Whether none of the reconcile's calls so far spares the child.
    fn is_unwanted(&self, Candidate { address, was_applied_while_missing }: &Candidate) -> bool {
        let is_spared_by_list = *was_applied_while_missing && self.has_listed(&address.resource);
        !is_spared_by_list && !self.has_named(address)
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
        provenance.appliers_for_owner(owner.uid()).into_iter().filter(|manager| is_ours(manager)).collect()
    }
}

impl Candidate {
    fn new(address: Address, provenance: &Provenance) -> Self {
        Self { address, was_applied_while_missing: provenance.annotations.contains_key(APPLIED_WHILE_MISSING) }
    }
}
