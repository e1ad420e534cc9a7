use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use kube::core::{ApiResource, ClusterResourceScope};

/// A collection that a server serves, such as `deployments.apps` at `v1`, apart from any Rust type.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ResourceType {
    api: Arc<ApiResource>,
    namespaced: bool,
}

impl ResourceType {
    /// The resource of a `k8s-openapi` or `#[derive(CustomResource)]` type.
    pub fn of<T: kube::Resource<DynamicType = (), Scope: 'static>>() -> Self {
        let namespaced = TypeId::of::<T::Scope>() != TypeId::of::<ClusterResourceScope>();
        Self { api: Arc::new(ApiResource::erase::<T>(&())), namespaced }
    }

    /// A resource whose objects live in namespaces, such as `("apps/v1", "Deployment", "deployments")`.
    pub fn namespaced(api_version: &str, kind: &str, plural: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let api = ApiResource::from_gvk_with_plural(&kube::core::GroupVersionKind::gvk(group, version, kind), plural);
        Self { api: Arc::new(api), namespaced: true }
    }

    /// A resource whose objects have no namespace, such as `("v1", "Node", "nodes")`.
    pub fn cluster_scoped(api_version: &str, kind: &str, plural: &str) -> Self {
        Self { namespaced: false, ..Self::namespaced(api_version, kind, plural) }
    }

    /// Its names, in the form that `kube::Api` takes for dynamic objects.
    pub fn api(&self) -> &ApiResource {
        &self.api
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.namespaced
    }

    /// Whether both are the same collection, at any version.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.api.group == other.api.group && self.api.plural == other.api.plural
    }

    pub(crate) fn holds_secrets(&self) -> bool {
        self.api.group.is_empty() && self.api.plural == "secrets"
    }

    pub(crate) fn holds_namespaces(&self) -> bool {
        self.api.group.is_empty() && self.api.plural == "namespaces"
    }

    pub(crate) fn wire_kind(&self, metadata_only: bool) -> kube_lookout_wire::Kind {
        let kind = kube_lookout_wire::Kind::new(&self.api.api_version, &self.api.kind);
        if metadata_only { kind.metadata_only() } else { kind }
    }
}

/// As kubectl and RBAC name it: `pods`, `deployments.apps`.
impl fmt::Display for ResourceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.api.group.as_str() {
            "" => f.write_str(&self.api.plural),
            group => write!(f, "{}.{group}", self.api.plural),
        }
    }
}
