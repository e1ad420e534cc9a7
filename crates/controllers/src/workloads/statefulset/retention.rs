//! Carries out a StatefulSet's `persistentVolumeClaimRetentionPolicy`.
//!
//! A claim is owned by whatever it is to be deleted with: the set, or a pod that a scale-down removes. A pod that is being
//! replaced may be absent at the moment of a scale-down, and its claim then has an annotation in place of that owner.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};
use kube_lookout::Query;
use kube_lookout::context::{Error, Patch};
use kube_lookout::events::Event;
use serde_json::json;

use super::plan::{Goal, Pods};
use super::{Context, claims, pod};
use crate::workloads::member::Member;

/// `UID/GENERATION` of the set, when it was last replacing this claim's pod under `whenScaled: Delete`. Without
/// it, a claim beyond the set's ordinals may be one that an earlier policy retained, or one that was made in advance.
const AWAITS_POD: &str = "lookout/awaits-pod";

pub(super) struct Retention<'a> {
    set: &'a StatefulSet,
    deletes_when_scaled: bool,
    deletes_when_deleted: bool,
}

/// What the set has, and is to have, at a claim's ordinal.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    /// A pod that stays.
    Filled,
    /// A pod that is being replaced, or is about to be made.
    Vacant,
    /// No pod, and no sign that there has been one.
    Unused,
    /// A pod that a scale-down removes.
    Departing(&'a Member),
    /// No pod, and the ordinal is not the set's.
    Beyond,
}

/// Brings every claim of the set into line with the policy. `deleted` are the ordinals whose pods are about to be.
/// Gives false if the server has a newer state of the set, whose event is still to come.
pub(super) async fn settle(
    set: &StatefulSet,
    goal: &Goal,
    pods: &Pods,
    deleted: &[i64],
    cx: &Context,
) -> Result<bool, Error> {
    let retention = Retention::of(set);
    let counted = set.status.as_ref().map_or(0, |status| status.replicas.into());
    for ordinal in claimed_ordinals(set, pods, cx).await? {
        let pod = pods.get(&ordinal).map(|pod| &pod.member);
        let place = match (pod, goal.ordinals.contains(&ordinal)) {
            (Some(pod), true) if pod.is_active() && !deleted.contains(&ordinal) => Place::Filled,
            (None, true) if ordinal - goal.ordinals.start >= counted => Place::Unused,
            (_, true) => Place::Vacant,
            (Some(pod), false) => Place::Departing(pod),
            (None, false) => Place::Beyond,
        };
        for (_, name) in claims::names(set, ordinal) {
            let Some(claim) = cx.get::<PersistentVolumeClaim>(&name).await? else { continue };
            let metadata = &claim.metadata;
            if matches!(place, Place::Beyond) && retention.was_awaiting_pod(metadata) {
                if !is_current(set, cx).await? {
                    return Ok(false);
                }
                cx.delete(&claim).if_unchanged().await?;
                cx.record(Event::normal("SuccessfulDelete", format!("Deleted claim: {name}")));
                continue;
            }
            let owners = retention.owners(metadata, ordinal, place, pod.is_some());
            let mark = retention.mark(metadata, place);
            if owners == claim.owner_references() && mark.as_ref() == mark_of(metadata) {
                continue;
            }
            let gains_owner = owners.iter().any(|owner| !claim.owner_references().contains(owner));
            if gains_owner && !is_current(set, cx).await? {
                return Ok(false);
            }
            let patch = json!({"metadata": {"ownerReferences": owners, "annotations": {AWAITS_POD: mark}}});
            cx.patch(&claim, Patch::Merge(patch)).if_unchanged().await?;
        }
    }
    Ok(true)
}

/// Those that have a pod or a claim.
async fn claimed_ordinals(set: &StatefulSet, pods: &Pods, cx: &Context) -> Result<BTreeSet<i64>, Error> {
    let mut ordinals = BTreeSet::from_iter(pods.keys().copied());
    let templates = set.spec.volume_claim_templates.iter().flatten();
    for stem in Vec::from_iter(templates.map(|template| format!("{}-{}", template.name_any(), set.name_any()))) {
        let claims = cx.untracked().list::<PersistentVolumeClaim>(&Query::namespace(cx.object().namespace())).await?;
        ordinals.extend(claims.iter().filter_map(|claim| pod::ordinal(&stem, claim.name())));
    }
    Ok(ordinals)
}

/// The set may have been scaled up again, or be being deleted without its dependents.
async fn is_current(set: &StatefulSet, cx: &Context) -> Result<bool, Error> {
    let live = cx.fetch(set).await?;
    Ok(live.is_some_and(|live| !live.is_deleting() && live.generation() == cx.object().generation()))
}

impl<'a> Retention<'a> {
    pub(super) fn of(set: &'a StatefulSet) -> Self {
        let policy = set.spec.persistent_volume_claim_retention_policy.clone().unwrap_or_default();
        Self {
            set,
            deletes_when_scaled: policy.when_scaled.as_deref() == Some("Delete"),
            deletes_when_deleted: policy.when_deleted.as_deref() == Some("Delete"),
        }
    }

    /// Whether a scale-down has given the claim to a pod, or it belongs to a deleted set of the same name.
    pub(super) fn is_to_be_collected(&self, claim: &ObjectMeta, ordinal: i64) -> bool {
        let owners = claim.owner_references.as_deref().unwrap_or_default();
        let is_earlier_set = |owner: &OwnerReference| {
            owner.kind == "StatefulSet" && owner.name == self.set.name_any() && !self.is_set(owner)
        };
        owners.iter().any(|owner| is_earlier_set(owner) || self.deletes_when_scaled && self.is_pod(owner, ordinal))
    }

    /// Adds to the metadata of a template what the policy asks of a new claim.
    pub(super) fn mark_new(&self, claim: &mut ObjectMeta, ordinal: i64, place: Place<'_>) {
        claim.owner_references = Some(self.owners(claim, ordinal, place, true));
        if let Some(mark) = self.mark(claim, place) {
            claim.annotations.get_or_insert_default().insert(AWAITS_POD.into(), mark);
        }
    }

    /// A claim that has no pod can lose the set as its owner, but gains none.
    fn owners(&self, claim: &ObjectMeta, ordinal: i64, place: Place<'_>, has_pod: bool) -> Vec<OwnerReference> {
        let mut owners = claim.owner_references.clone().unwrap_or_default();
        if !has_pod {
            owners.retain(|owner| self.deletes_when_deleted || !self.is_set(owner));
            return owners;
        }
        let wanted = self.owner(place).filter(|_| !self.has_other_controller(claim));
        owners.retain(|owner| !self.is_ours(owner, ordinal) || wanted.as_ref() == Some(owner));
        let missing = wanted.filter(|wanted| !owners.contains(wanted));
        owners.extend(missing);
        owners
    }

    fn owner(&self, place: Place<'_>) -> Option<OwnerReference> {
        let set = OwnerReference { block_owner_deletion: Some(true), ..self.set.controller_owner_ref(&())? };
        match place {
            Place::Departing(Member { name, uid, .. }) if self.deletes_when_scaled => Some(OwnerReference {
                api_version: "v1".into(),
                kind: "Pod".into(),
                name: name.clone(),
                uid: uid.clone(),
                ..set
            }),
            _ => self.deletes_when_deleted.then_some(set),
        }
    }

    fn mark(&self, claim: &ObjectMeta, place: Place<'_>) -> Option<String> {
        let was_used = matches!(place, Place::Vacant) || matches!(place, Place::Unused) && self.was_awaiting_pod(claim);
        let is_due = was_used
            && claim.deletion_timestamp.is_none()
            && self.deletes_when_scaled
            && !self.has_other_controller(claim);
        let ObjectMeta { uid, generation, .. } = &self.set.metadata;
        uid.as_ref().zip(*generation).filter(|_| is_due).map(|(uid, generation)| format!("{uid}/{generation}"))
    }

    /// A mark counts only if no controller has observed a later generation, at which the policy may have been `Retain`.
    fn was_awaiting_pod(&self, claim: &ObjectMeta) -> bool {
        let observed = self.set.status.as_ref().and_then(|status| status.observed_generation).unwrap_or(0);
        let is_recent = |(uid, generation): (&str, &str)| {
            self.set.metadata.uid.as_deref() == Some(uid) && generation.parse().is_ok_and(|it: i64| it >= observed)
        };
        self.deletes_when_scaled
            && claim.deletion_timestamp.is_none()
            && !self.has_other_controller(claim)
            && mark_of(claim).and_then(|mark| mark.split_once('/')).is_some_and(is_recent)
    }

    fn has_other_controller(&self, claim: &ObjectMeta) -> bool {
        let is_members =
            |owner: &OwnerReference| owner.kind == "Pod" && pod::ordinal(&self.set.name_any(), &owner.name).is_some();
        let mut controllers = claim.owner_references.iter().flatten().filter(|owner| owner.controller == Some(true));
        controllers.any(|owner| !self.is_set(owner) && !is_members(owner))
    }

    fn is_ours(&self, owner: &OwnerReference, ordinal: i64) -> bool {
        self.is_set(owner) || self.is_pod(owner, ordinal)
    }

    fn is_set(&self, owner: &OwnerReference) -> bool {
        Some(&owner.uid) == self.set.metadata.uid.as_ref()
    }

    fn is_pod(&self, owner: &OwnerReference, ordinal: i64) -> bool {
        owner.kind == "Pod" && owner.name == pod::name(self.set, ordinal)
    }
}

fn mark_of(claim: &ObjectMeta) -> Option<&String> {
    claim.annotations.as_ref()?.get(AWAITS_POD)
}
