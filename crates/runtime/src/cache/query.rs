use crate::ResourceType;
use crate::selector::LabelSelector;

/// Which objects to read from a cache. Both the namespace and the labels are looked up in an index.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Query {
    pub(crate) namespace: Option<String>,
    pub(crate) labels: LabelSelector,
}

impl Query {
    /// Everything in the cache.
    pub fn all() -> Self {
        Self::default()
    }

    /// The objects in one namespace.
    pub fn namespace(name: impl Into<String>) -> Self {
        Self { namespace: Some(name.into()), ..Self::default() }
    }

    /// What an owner in this namespace could own. A cluster-scoped one has none, and reaches them all.
    pub(crate) fn ownable_from(namespace: &str) -> Self {
        if namespace.is_empty() { Self::all() } else { Self::namespace(namespace) }
    }

    pub(crate) fn applied_to(&self, resource: &ResourceType) -> Self {
        Self { namespace: self.namespace.clone().filter(|_| resource.is_namespaced()), labels: self.labels.clone() }
    }

    pub(crate) fn includes(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
    }

    /// Narrows the query by labels.
    pub fn labels(self, selector: LabelSelector) -> Self {
        Self { labels: self.labels.and(selector), ..self }
    }
}
