//! The claims of a StatefulSet's pods. Their retention is a matter of who owns them.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use kube_lookout::context::{Error, Manifest, Patch};
use kube_lookout::events::Event;
use serde_json::{Value, json};

use super::{Context, pod};
use crate::workloads::member::Member;

/// The name of each volume, and of its claim.
pub(super) fn names(set: &StatefulSet, ordinal: i64) -> impl Iterator<Item = (String, String)> {
    let volumes = set.spec.volume_claim_templates.iter().flatten().map(ResourceExt::name_any);
    volumes.map(move |volume| (volume.clone(), format!("{volume}-{}", pod::name(set, ordinal))))
}

/// Gives false while a claim of an earlier pod of that name is still on its way out.
pub(super) async fn create_missing(set: &StatefulSet, ordinal: i64, cx: &Context) -> Result<bool, Error> {
    for (place, (_, name)) in names(set, ordinal).enumerate() {
        if let Some(claim) = cx.get::<PersistentVolumeClaim>(&name).await? {
            let is_doomed = deletes(set).0 && claim.owner_references().iter().any(|owner| is_pod(owner, set, ordinal));
            if is_doomed || claim.metadata.deletion_timestamp.is_some() {
                return Ok(false);
            }
            continue;
        }
        let template = cx.object().view::<Value>()?["spec"]["volumeClaimTemplates"][place].take();
        let mut claim = json!({"metadata": template["metadata"], "spec": template["spec"]});
        for (key, value) in set.spec.selector.match_labels.iter().flatten() {
            claim["metadata"]["labels"][key] = json!(value);
        }
        let metadata = &mut claim["metadata"];
        (metadata["name"], metadata["namespace"]) = (json!(name), json!(set.namespace()));
        metadata["ownerReferences"] = json!(owner(set, None).as_slice());
        cx.create(Manifest::<PersistentVolumeClaim>::partial(claim)).await?;
        cx.record(Event::normal("SuccessfulCreate", format!("Created claim: {name}")));
    }
    Ok(true)
}

/// `departing` is the pod, if the set is being scaled below it.
pub(super) async fn settle_owners(
    set: &StatefulSet,
    ordinal: i64,
    departing: Option<&Member>,
    cx: &Context,
) -> Result<(), Error> {
    for (_, name) in names(set, ordinal) {
        let Some(claim) = cx.get::<PersistentVolumeClaim>(&name).await? else { continue };
        let is_ours =
            |owner: &OwnerReference| Some(&owner.uid) == set.metadata.uid.as_ref() || is_pod(owner, set, ordinal);
        let (ours, mut owners): (Vec<_>, Vec<_>) = claim.owner_references().iter().cloned().partition(is_ours);
        let wanted = owner(set, departing).filter(|_| !owners.iter().any(|other| other.controller == Some(true)));
        if ours.iter().map(|owner| &owner.uid).ne(wanted.iter().map(|owner| &owner.uid)) {
            // The set may be being deleted without its dependents, which is why it has just lost this one.
            if wanted.is_some() && cx.fetch(set).await?.is_none_or(|live| live.is_deleting()) {
                return Ok(());
            }
            owners.extend(wanted);
            cx.patch(&claim, Patch::Merge(json!({"metadata": {"ownerReferences": owners}}))).if_unchanged().await?;
        }
    }
    Ok(())
}

fn owner(set: &StatefulSet, departing: Option<&Member>) -> Option<OwnerReference> {
    let (when_scaled, when_deleted) = deletes(set);
    let the_set = OwnerReference { block_owner_deletion: Some(true), ..set.controller_owner_ref(&())? };
    match departing.filter(|_| when_scaled) {
        Some(Member { name, uid, .. }) => Some(OwnerReference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            name: name.clone(),
            uid: uid.clone(),
            ..the_set
        }),
        None => when_deleted.then_some(the_set),
    }
}

/// Whether claims go when the set is scaled down, and when it is deleted.
fn deletes(set: &StatefulSet) -> (bool, bool) {
    let policy = set.spec.persistent_volume_claim_retention_policy.clone().unwrap_or_default();
    [policy.when_scaled, policy.when_deleted].map(|when| when.as_deref() == Some("Delete")).into()
}

fn is_pod(owner: &OwnerReference, set: &StatefulSet, ordinal: i64) -> bool {
    owner.kind == "Pod" && owner.name == pod::name(set, ordinal)
}
