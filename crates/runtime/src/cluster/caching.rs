use crate::Scope;

/// How the objects of one kind are cached for controllers. A [`Scope`] converts to it.
///
/// A get that the scope cannot answer goes to the server, and is no trigger. So does a query of a namespace outside it.
/// Other queries give only what its selectors match. If it is metadata only, whole objects are read from the server,
/// and those reads are still triggers.
#[derive(Debug, Clone)]
#[must_use]
pub struct Caching {
    pub(crate) scope: Option<Scope>,
    pub(super) is_cached: bool,
    pub(super) is_optional: bool,
}

impl Caching {
    /// Every read goes to the server, and none is a trigger. This needs no right to watch.
    pub fn never() -> Self {
        Self { is_cached: false, ..Self::default() }
    }

    /// The kind may not be installed. It then reads as empty, and its arrival wakes its readers.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}

/// Cached in the manager's own scope.
impl Default for Caching {
    fn default() -> Self {
        Self { scope: None, is_cached: true, is_optional: false }
    }
}

impl From<Scope> for Caching {
    fn from(scope: Scope) -> Self {
        Self { scope: Some(scope), ..Self::default() }
    }
}
