use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use kube_lookout_wire::{PathError, Transform};

use crate::selector::{FieldSelector, LabelSelector, SelectorError};
use crate::share::Share;
use crate::{ResourceType, watch};

/// Which objects of a resource an informer holds, and how much of each. The server does the selecting.
///
/// Scopes that mean the same are equal however they were written, so they share a watch. As in kubectl, a
/// cluster-scoped resource ignores namespaces.
///
/// ```
/// # use kube_lookout::Scope;
/// let scope = Scope::namespaces(["shop", "billing"]).labels("app=web")?.dropping("metadata.managedFields")?;
/// # anyhow::Ok(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[must_use]
pub struct Scope {
    pub(crate) namespaces: Namespaces,
    pub(crate) labels: LabelSelector,
    pub(crate) fields: FieldSelector,
    pub(crate) metadata_only: bool,
    pub(crate) transform: Transform,
    /// The server sends all namespaces even so, and the rest are dropped here.
    pub(crate) share: Option<Share>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Namespaces {
    All,
    Named(BTreeSet<String>),
    Changing(NamespaceSet),
    Labelled(LabelSelector),
}

impl Scope {
    /// Every object in the cluster.
    pub fn all_namespaces() -> Self {
        Self::within(Namespaces::All)
    }

    /// The objects in some namespaces, with a watch for each, so that namespaced RBAC is enough.
    pub fn namespaces(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::within(Namespaces::Named(names.into_iter().map(Into::into).collect()))
    }

    /// Like [`namespaces`](Self::namespaces), but follows a set that can change while the informer runs.
    pub fn following(set: &NamespaceSet) -> Self {
        Self::within(Namespaces::Changing(set.clone()))
    }

    /// Like [`following`](Self::following), for the namespaces that a label selector matches from moment to moment.
    ///
    /// Finding those takes the right to list and watch `namespaces`.
    pub fn namespaces_labelled(selector: &str) -> Result<Self, SelectorError> {
        Ok(Self::within(Namespaces::Labelled(selector.parse()?)))
    }

    /// Narrows the scope by a label selector, such as `app=web,tier in (a,b)`.
    pub fn labels(self, selector: &str) -> Result<Self, SelectorError> {
        Ok(Self { labels: self.labels.and(selector.parse()?), ..self })
    }

    /// Narrows the scope by a field selector, such as `spec.nodeName=node-1`.
    pub fn fields(self, selector: &str) -> Result<Self, SelectorError> {
        Ok(Self { fields: self.fields.and(selector.parse()?), ..self })
    }

    /// Has the server send only each object's `metadata`. Asking for `PartialObjectMeta<T>` does this too.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Removes a field from each object before it is stored.
    ///
    /// A path names fields as JSON does, and passes through lists: `spec.containers.env`. `*` stands for every key of
    /// a map, and `\.` for a dot within a key. An informer fails to sync if its built-in kind has no such field.
    pub fn dropping(self, path: &str) -> Result<Self, PathError> {
        Ok(Self { transform: self.transform.dropping(path)?, ..self })
    }

    /// Empties the text at a [path](Self::dropping) before it is stored. For a map, such as a Secret's `data`, the keys
    /// stay. A built-in kind's optional text reads as absent when it is empty.
    pub fn blanking(self, path: &str) -> Result<Self, PathError> {
        Ok(Self { transform: self.transform.blanking(path)?, ..self })
    }

    /// Whether the server leaves out some objects of a namespace.
    pub(crate) fn is_selective(&self) -> bool {
        self.labels != LabelSelector::default() || self.fields != FieldSelector::default()
    }

    /// The metadata of every object that may enter or leave this scope by an edit. `None` if no object can.
    pub(crate) fn unselected(&self) -> Option<Self> {
        let fields = self.fields.immutable_terms();
        (self.labels != LabelSelector::default() || fields != self.fields).then(|| {
            let scope = Self { fields, share: self.share.clone(), ..Self::within(self.namespaces.clone()) };
            let slim = scope.dropping("metadata.annotations").and_then(|it| it.dropping("metadata.managedFields"));
            slim.expect("the paths are well formed").metadata_only()
        })
    }

    pub(crate) fn stores(&self, namespace: &str) -> bool {
        self.share.as_ref().is_none_or(|share| share.has(namespace))
    }

    pub(crate) fn applied_to(self, resource: &ResourceType) -> Self {
        if resource.is_namespaced() { self } else { Self { namespaces: Namespaces::All, share: None, ..self } }
    }

    fn within(namespaces: Namespaces) -> Self {
        let (labels, fields, transform) = Default::default();
        Self { namespaces, labels, fields, metadata_only: false, transform, share: None }
    }
}

/// Namespaces for [`Scope::following`]. Clones are the same set.
///
/// A namespace joins a cache in one step, once it has been listed. Until then a query of it, or across namespaces, fails;
/// [`wait_for_sync`](crate::Informer::wait_for_sync) waits for that. When one leaves, its objects are reported as deleted.
#[derive(Debug, Clone, Default)]
pub struct NamespaceSet(Arc<watch::Sender<BTreeSet<String>>>);

impl NamespaceSet {
    /// A set of these names.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let set = Self::default();
        set.replace(names);
        set
    }

    /// Makes these the only names.
    pub fn replace(&self, names: impl IntoIterator<Item = impl Into<String>>) {
        let names = names.into_iter().map(Into::into).collect();
        self.0.send_if_modified(|current| std::mem::replace(current, names) != *current);
    }

    /// Adds a name.
    pub fn insert(&self, name: impl Into<String>) {
        let name = name.into();
        self.0.send_if_modified(|names| names.insert(name));
    }

    /// Takes a name out.
    pub fn remove(&self, name: &str) {
        self.0.send_if_modified(|names| names.remove(name));
    }

    /// The names as they are now.
    pub fn names(&self) -> BTreeSet<String> {
        self.0.borrow().clone()
    }

    pub(crate) fn all(&self, test: impl Fn(&str) -> bool) -> bool {
        self.0.borrow().iter().all(|name| test(name))
    }

    pub(crate) fn changes(&self) -> watch::Receiver<BTreeSet<String>> {
        self.0.subscribe()
    }
}

/// Sets that can change apart are never equal.
impl PartialEq for NamespaceSet {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for NamespaceSet {}

impl Hash for NamespaceSet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
