//! A tenant, and how its names and metadata appear in the shared cluster.

use std::collections::BTreeMap;

use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(super) const CLUSTER: &str = "tenancy.x-k8s.io/cluster";
pub(super) const NAMESPACE: &str = "tenancy.x-k8s.io/namespace";
/// Only on a copy whose original has another name.
pub(super) const NAME: &str = "tenancy.x-k8s.io/name";
/// The resource and the name of the copy itself. Something that has only inherited a copy's annotations has others.
pub(super) const COPY: &str = "tenancy.x-k8s.io/copy";
pub(super) const UID: &str = "tenancy.x-k8s.io/uid";
pub(super) const VC_NAME: &str = "tenancy.x-k8s.io/vcname";
pub(super) const VC_NAMESPACE: &str = "tenancy.x-k8s.io/vcnamespace";
pub(super) const VC_UID: &str = "tenancy.x-k8s.io/vcuid";
const LONGEST_NAME: usize = 63;

pub(super) type Texts = BTreeMap<String, String>;

/// A view of any object.
#[derive(Deserialize, PartialEq)]
pub(super) struct Annotated {
    pub(super) metadata: Annotations,
}

#[derive(Deserialize, PartialEq)]
pub(super) struct Annotations {
    #[serde(default)]
    pub(super) annotations: Texts,
}

/// The parts of a VirtualCluster's spec that the syncer reads.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "tenancy.x-k8s.io", version = "v1alpha1", kind = "VirtualCluster", namespaced, schema = "disabled")]
#[kube(status = "VirtualClusterStatus", shortname = "vc", doc = "A tenant's control plane.")]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct VirtualClusterSpec {
    /// The tenant's DNS domain, if it is not `cluster.local`.
    pub cluster_domain: String,
    /// Labels and annotations that begin with one of these are not copied.
    pub opaque_meta_prefixes: Vec<String>,
    /// Those that begin with one of these flow up, on pods and Services.
    pub transparent_meta_prefixes: Vec<String>,
}

/// The parts of a VirtualCluster's status that the syncer reads.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct VirtualClusterStatus {
    /// `Running` attaches the tenant, and `Error` detaches it.
    pub phase: String,
    /// The tenant's [key](Tenant::key), if it is not the usual one.
    pub cluster_namespace: String,
}

/// One tenant.
#[derive(Debug, Clone)]
pub struct Tenant {
    key: String,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) spec: VirtualClusterSpec,
}

impl Tenant {
    pub(super) fn of(cluster: &VirtualCluster) -> Self {
        let (namespace, name, uid) =
            (cluster.namespace().unwrap_or_default(), cluster.name_any(), cluster.uid().unwrap_or_default());
        let given =
            cluster.status.as_ref().map(|status| status.cluster_namespace.clone()).filter(|key| !key.is_empty());
        let key = given.unwrap_or_else(|| format!("{namespace}-{}-{name}", &digest(&uid)[..6]));
        Self { key, namespace, name, uid, spec: cluster.spec.clone() }
    }

    /// What the names of its namespaces in the shared cluster begin with.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The name that one of its namespaces has in the shared cluster. Another may have taken that name.
    pub fn shared_namespace(&self, namespace: &str) -> String {
        shortened(format!("{}-{namespace}", self.key))
    }

    pub(super) fn fleet_name(&self) -> String {
        fleet_name(&self.namespace, &self.name, &self.uid, &self.key)
    }

    /// Whether a namespace of the shared cluster is named by its key, or begins with that.
    pub(super) fn covers(&self, shared_namespace: &str) -> bool {
        shared_namespace.strip_prefix(&self.key).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    }

    /// Whether a copy's annotations say that it is this tenant's. A tenant cannot write those.
    pub(super) fn has_marked(&self, annotations: &Texts) -> bool {
        annotations.get(CLUSTER) == Some(&self.key) && annotations.get(VC_UID).is_none_or(|uid| *uid == self.uid)
    }

    /// Whether a label or annotation stays on the side where it was written.
    pub(super) fn is_opaque(&self, key: &str) -> bool {
        let domain = key.split_once('/').map_or("", |(domain, _)| domain);
        // Selectors commonly use the recommended labels, which mean nothing to the cluster itself.
        (domain.ends_with("kubernetes.io") || domain.ends_with("k8s.io")) && domain != "app.kubernetes.io"
            // These would direct the shared cluster's own controllers.
            || domain == "lookout"
            || self.spec.opaque_meta_prefixes.iter().any(|prefix| key.starts_with(prefix))
            || self.is_transparent(key)
    }

    pub(super) fn is_transparent(&self, key: &str) -> bool {
        key.starts_with("transparency.tenancy.x-k8s.io")
            || self.spec.transparent_meta_prefixes.iter().any(|prefix| key.starts_with(prefix))
    }
}

/// A tenant's name in the fleet. A VirtualCluster that is made again, or gets another key, is another cluster.
pub(super) fn fleet_name(namespace: &str, name: &str, uid: &str, key: &str) -> String {
    format!("{namespace}/{name}/{uid}/{key}")
}

/// To what a namespace's name or a label's value may have.
pub(super) fn shortened(name: String) -> String {
    if name.len() <= LONGEST_NAME {
        name
    } else {
        format!("{}-{}", &name[..name.floor_char_boundary(57)], &digest(&name)[..5])
    }
}

fn digest(text: &str) -> String {
    Sha256::digest(text)[..3].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_upstreams() {
        let metadata =
            serde_json::json!({"namespace": "default", "name": "vc1", "uid": "11111111-2222-3333-4444-555555555555"});
        let tenant =
            Tenant::of(&serde_json::from_value(serde_json::json!({"metadata": metadata, "spec": {}})).unwrap());
        assert_eq!(tenant.shared_namespace("web"), "default-666ff6-vc1-web");
        assert_eq!(tenant.shared_namespace(&"a".repeat(50)), format!("default-666ff6-vc1-{}-6a7c6", "a".repeat(38)));
    }
}
