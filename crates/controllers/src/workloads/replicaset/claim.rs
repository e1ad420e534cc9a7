//! Which pods belong to a ReplicaSet.

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::api::Patch;
use kube::{Api, Client, ResourceExt};
use kube_lookout::Object;
use kube_lookout::selector::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json};

use super::plan;
use crate::write::{patch_params, unless_outdated};

/// Reads a ReplicaSet's selector, and nothing else.
pub(super) fn selector_of(set: &Object<ReplicaSet>) -> anyhow::Result<LabelSelector> {
    #[derive(Deserialize)]
    struct View {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        selector: meta::LabelSelector,
    }
    Ok(LabelSelector::try_from(&set.view::<View>()?.spec.selector)?)
}

/// Active pods whose owner reference disagrees with their labels.
#[derive(Default)]
pub(super) struct Claims {
    pub(super) orphans: Vec<Object<Pod>>,
    pub(super) strays: Vec<Object<Pod>>,
}

impl Claims {
    pub(super) fn is_empty(&self) -> bool {
        self.orphans.is_empty() && self.strays.is_empty()
    }

    /// Adopts the orphans and releases the strays.
    pub(super) async fn settle(&self, set: &ReplicaSet, client: &Client) -> kube::Result<()> {
        let namespace = set.namespace().unwrap_or_default();
        let pods = Api::namespaced(client.clone(), &namespace);
        for stray in &self.strays {
            patch_owners(&pods, stray, json!({"$patch": "delete", "uid": set.uid()})).await?;
        }
        if self.orphans.is_empty() {
            return Ok(());
        }
        // These may be the orphans of this very ReplicaSet, whose deletion the cache has not seen. Adopting them would
        // hand them to the garbage collector.
        let live = Api::<ReplicaSet>::namespaced(client.clone(), &namespace).get_metadata_opt(&set.name_any()).await?;
        if live.is_some_and(|live| live.uid() == set.uid() && live.metadata.deletion_timestamp.is_none()) {
            for orphan in &self.orphans {
                patch_owners(&pods, orphan, json!(plan::owner_reference(set))).await?;
            }
        }
        Ok(())
    }
}

async fn patch_owners(pods: &Api<Pod>, pod: &Object<Pod>, owner: Value) -> kube::Result<()> {
    let patch = json!({"metadata": {"resourceVersion": pod.resource_version(), "ownerReferences": [owner]}});
    unless_outdated(pods.patch_metadata(pod.name(), &patch_params(), &Patch::Strategic(patch)).await)
}
