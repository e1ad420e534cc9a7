//! Finds the volume that suits a claim best.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume as Volume, PersistentVolumeClaim as Claim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use kube_lookout::context::Indexer;
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Context, ObjectKey};
use serde::Deserialize;

use super::{CLASS_ANNOTATION, claim_ref, class_of_claim, holder_uid, phase};
use crate::resources::Resources;

const MODES: [&str; 4] = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];

/// Files volumes by their access modes, and by whom they can go to. A claim so reads, and is woken by, only those that it could get.
#[derive(Deserialize)]
struct ByModes {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    access_modes: Vec<String>,
    storage_class_name: String,
    claim_ref: Option<ObjectReference>,
}

#[derive(PartialEq, Eq, Hash)]
enum Shelf {
    Free { class: String, modes: u8 },
    KeptFor(ObjectKey),
}

impl Indexer for ByModes {
    type Of = Volume;
    type Key = Shelf;

    fn keys(self) -> impl IntoIterator<Item = Shelf> {
        let Spec { access_modes, storage_class_name, claim_ref } = self.spec;
        let class =
            self.metadata.annotations.and_then(|mut all| all.remove(CLASS_ANNOTATION)).unwrap_or(storage_class_name);
        Some(match claim_ref {
            Some(claim) => {
                Shelf::KeptFor(ObjectKey::new(&claim.namespace.unwrap_or_default(), &claim.name.unwrap_or_default()))
            }
            None => Shelf::Free { class, modes: bits(&access_modes) },
        })
    }
}

/// Among the volumes with the fewest modes that will do, one that is reserved for the claim, or else the smallest.
pub(super) async fn best<S>(
    claim: &Claim,
    only_reserved: bool,
    cx: &Context<Claim, S>,
) -> anyhow::Result<Option<Arc<Volume>>> {
    let mut reserved = Vec::new();
    for volume in cx.lookup::<ByModes>(Shelf::KeptFor(cx.object().key())).await? {
        reserved.extend(
            Some(volume.decode()?).filter(|volume| is_meant_for(volume, claim) && flaw(volume, claim).is_none()),
        );
    }
    // A binding that has begun goes on.
    if let Some(begun) = reserved.iter().find(|volume| holder_uid(volume).is_some()) {
        return Ok(Some(begun.clone()));
    }
    let selector =
        claim.spec.as_ref().and_then(|spec| spec.selector.as_ref()).map(LabelSelector::try_from).transpose()?;
    let needed = modes_of_claim(claim);
    let mut sufficient = Vec::from_iter((0..1 << MODES.len()).filter(|modes: &u8| modes & needed == needed));
    sufficient.sort_by_key(|modes| modes.count_ones());
    for modes in sufficient {
        let mut found = Vec::from_iter(reserved.iter().find(|volume| modes_of_volume(volume) == modes).cloned());
        if found.is_empty() && !only_reserved {
            let class = class_of_claim(claim).unwrap_or_default().into();
            for volume in cx.lookup::<ByModes>(Shelf::Free { class, modes }).await? {
                if selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels())) {
                    found.extend(
                        Some(volume.decode()?)
                            .filter(|volume| phase(volume) == "Available" && flaw(volume, claim).is_none()),
                    );
                }
            }
        }
        if let Some(smallest) = found.into_iter().min_by_key(|volume| capacity(volume)) {
            return Ok(Some(smallest));
        }
    }
    Ok(None)
}

/// Whether it is bound to this very claim, or reserved for its name.
pub(crate) fn is_meant_for(volume: &Volume, claim: &Claim) -> bool {
    claim_ref(volume).is_some_and(|it| (&it.namespace, &it.name) == (&claim.metadata.namespace, &claim.metadata.name))
        && holder_uid(volume).is_none_or(|uid| Some(uid) == claim.metadata.uid.as_deref())
}

/// Why the claim cannot have it. The class of a reserved volume does not matter.
pub(crate) fn flaw(volume: &Volume, claim: &Claim) -> Option<&'static str> {
    let (offered, wanted) = (volume.spec.as_ref()?, claim.spec.as_ref()?);
    let class = volume.annotations().get(CLASS_ANNOTATION).or(offered.storage_class_name.as_ref()).map_or("", |it| it);
    let requested = Resources::read(wanted.resources.as_ref().and_then(|it| it.requests.as_ref())).get("storage");
    let attributes = [&offered.volume_attributes_class_name, &wanted.volume_attributes_class_name]
        .map(|it| it.as_deref().unwrap_or_default());
    let flaws = [
        (volume.metadata.deletion_timestamp.is_some(), "is being deleted"),
        (capacity(volume) < requested, "is too small"),
        (
            offered.claim_ref.is_none() && class != class_of_claim(claim).unwrap_or_default(),
            "has another storage class",
        ),
        (attributes[0] != attributes[1], "has another attributes class"),
        (offered.volume_mode != wanted.volume_mode, "has another volume mode"),
        (modes_of_claim(claim) & !modes_of_volume(volume) != 0, "lacks an access mode"),
    ];
    flaws.into_iter().find_map(|(has_it, flaw)| has_it.then_some(flaw))
}

pub(crate) fn capacity(volume: &Volume) -> u128 {
    Resources::read(volume.spec.as_ref().and_then(|spec| spec.capacity.as_ref())).get("storage")
}

fn modes_of_claim(claim: &Claim) -> u8 {
    bits(claim.spec.as_ref().and_then(|spec| spec.access_modes.as_deref()).unwrap_or_default())
}

fn modes_of_volume(volume: &Volume) -> u8 {
    bits(volume.spec.as_ref().and_then(|spec| spec.access_modes.as_deref()).unwrap_or_default())
}

/// A mode that is not known has a bit that no search includes.
fn bits(modes: &[String]) -> u8 {
    modes.iter().fold(0, |bits, mode| bits | 1 << MODES.iter().position(|known| known == mode).unwrap_or(MODES.len()))
}
