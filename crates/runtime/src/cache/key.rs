use std::fmt;
use std::sync::Arc;

/// Names an object within its resource. Cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// `namespace/name`, or the name alone.
    text: Arc<str>,
    namespace_len: usize,
}

impl ObjectKey {
    /// The namespace is empty for a cluster-scoped object.
    pub fn new(namespace: &str, name: &str) -> Self {
        let text = if namespace.is_empty() { name.into() } else { [namespace, name].join("/").into() };
        Self { text, namespace_len: namespace.len() }
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        &self.text[..self.namespace_len]
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.text[self.namespace_len + usize::from(self.namespace_len > 0)..]
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}
