use crate::Scope;

/// How the objects of one kind are cached for controllers. A [`Scope`] converts to it.
///
/// A get that the scope cannot answer goes to the server. So does a query of a namespace outside it. Other queries give
/// only what its selectors match. If it is metadata only, whole objects are read from the server.
///
/// An edit can take an object out of a selector. So a second, metadata-only watch without the selector starts when it is
/// first needed: for a get or an apply that misses the cache, for finding children, or for a finalizer.
#[derive(Debug, Clone)]
#[must_use]
pub struct Caching {
    pub(crate) scope: Option<Scope>,
    pub(super) is_cached: bool,
    pub(super) is_optional: bool,
    pub(super) ignores_unselected: bool,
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

    /// Never watches what the selectors leave out, for a kind whose metadata alone is too much.
    ///
    /// A get outside the selectors is then repeated every minute. A child that stops matching is not found or pruned, and
    /// an object that stops matching keeps its finalizer.
    pub fn selected_only(self) -> Self {
        Self { ignores_unselected: true, ..self }
    }
}

/// Cached in the manager's own scope.
impl Default for Caching {
    fn default() -> Self {
        Self { scope: None, is_cached: true, is_optional: false, ignores_unselected: false }
    }
}

impl From<Scope> for Caching {
    fn from(scope: Scope) -> Self {
        Self { scope: Some(scope), ..Self::default() }
    }
}
