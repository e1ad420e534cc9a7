use std::collections::BTreeSet;

use crate::selector::{FieldSelector, LabelSelector, SelectorError};

/// Which objects of a resource an informer holds. The server does the filtering.
///
/// Scopes that mean the same are equal however they were written, so they share a watch.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    /// `None` is all of them.
    pub(crate) namespaces: Option<BTreeSet<String>>,
    pub(crate) labels: LabelSelector,
    pub(crate) fields: FieldSelector,
}

impl Scope {
    /// Every object in the cluster.
    pub fn all_namespaces() -> Self {
        Self { namespaces: None, labels: LabelSelector::default(), fields: FieldSelector::default() }
    }

    /// The objects in some namespaces, with a watch for each, so that namespaced RBAC is enough.
    ///
    /// As in kubectl, a cluster-scoped resource ignores them.
    pub fn namespaces(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { namespaces: Some(names.into_iter().map(Into::into).collect()), ..Self::all_namespaces() }
    }

    /// Narrows the scope by a label selector, such as `app=web,tier in (a,b)`.
    pub fn labels(self, selector: &str) -> Result<Self, SelectorError> {
        Ok(Self { labels: self.labels.and(selector.parse()?), ..self })
    }

    /// Narrows the scope by a field selector, such as `spec.nodeName=node-1`.
    pub fn fields(self, selector: &str) -> Result<Self, SelectorError> {
        Ok(Self { fields: self.fields.and(selector.parse()?), ..self })
    }
}
