use std::borrow::Cow;

use k8s_openapi::NamespaceResourceScope;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

/// An entry of a cluster inventory: `ClusterProfile` in `multicluster.x-k8s.io/v1alpha1`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ClusterProfile {
    /// Its name and labels stand for the cluster's.
    pub metadata: ObjectMeta,
    /// As the server has it.
    pub spec: Value,
    /// As the server has it, or null.
    pub status: Value,
}

impl kube::Resource for ClusterProfile {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "ClusterProfile".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "multicluster.x-k8s.io".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1alpha1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "clusterprofiles".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
