//! Makes the claims of a StatefulSet's pods.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use kube_lookout::context::{Error, Manifest};
use kube_lookout::events::Event;
use serde_json::{Value, json};

use super::retention::{Place, Retention};
use super::{Context, pod};

/// The name of each volume, and of its claim.
pub(super) fn names(set: &StatefulSet, ordinal: i64) -> impl Iterator<Item = (String, String)> {
    let volumes = set.spec.volume_claim_templates.iter().flatten().map(ResourceExt::name_any);
    volumes.map(move |volume| (volume.clone(), format!("{volume}-{}", pod::name(set, ordinal))))
}

/// Gives false while a claim of an earlier pod of that name is still on its way out. `place` is that of the ordinal.
pub(super) async fn create_missing(
    set: &StatefulSet,
    ordinal: i64,
    place: Place<'_>,
    cx: &Context,
) -> Result<bool, Error> {
    let retention = Retention::of(set);
    for (index, (_, name)) in names(set, ordinal).enumerate() {
        if let Some(claim) = cx.get::<PersistentVolumeClaim>(&name).await? {
            if retention.is_to_be_collected(&claim.metadata, ordinal) || claim.metadata.deletion_timestamp.is_some() {
                return Ok(false);
            }
            continue;
        }
        let template = cx.object().view::<Value>()?["spec"]["volumeClaimTemplates"][index].take();
        let mut metadata = set.spec.volume_claim_templates.as_deref().unwrap_or_default()[index].metadata.clone();
        metadata.labels.get_or_insert_default().extend(set.spec.selector.match_labels.clone().unwrap_or_default());
        metadata.name = Some(name.clone());
        metadata.namespace = set.namespace();
        retention.mark_new(&mut metadata, ordinal, place);
        let claim = json!({"metadata": metadata, "spec": template["spec"]});
        cx.create(Manifest::<PersistentVolumeClaim>::partial(claim)).await?;
        cx.record(Event::normal("SuccessfulCreate", format!("Created claim: {name}")));
    }
    Ok(true)
}
