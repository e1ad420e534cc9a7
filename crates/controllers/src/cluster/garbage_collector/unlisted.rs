//! Records the owners that were deleted without their dependents while some resource could not be listed.
//!
//! Dependents in that resource still name such an owner, and must lose the reference instead of being collected. The record
//! is an annotation of the owner's namespace, or of `kube-system` for an owner that has none.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context as _;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{ErrorKind, Target};
use kube_lookout::{Query, ResourceType};
use serde::{Deserialize, Serialize};

use super::Context;

const ANNOTATION: &str = "lookout/orphaned-owners";
pub(super) const CLUSTER_HOME: &str = "kube-system";
/// This keeps a record to about 40 KB of the 256 KB that annotations may have.
const MOST_OWNERS: usize = 1000;
/// Stands for every owner, in place of a list that grew too long.
const ANY_OWNER: &str = "*";

type Home = PartialObjectMeta<Namespace>;

/// The UIDs of owners, by `PLURAL.GROUP`, or by `*.GROUP` for a group that did not answer discovery.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record(BTreeMap<String, BTreeSet<String>>);

pub(super) fn name_of(resource: &ResourceType) -> String {
    format!("{}.{}", resource.api().plural, resource.api().group)
}

pub(super) fn name_of_group(group: &str) -> String {
    format!("*.{group}")
}

/// The namespace that has the record for an owner in `namespace`, which is empty for a cluster-scoped one.
pub(super) fn home_of(namespace: &str) -> &str {
    if namespace.is_empty() { CLUSTER_HOME } else { namespace }
}

/// Only the leader writes a record, so its cache is not behind. A collector that may not read one has not written one.
pub(super) async fn read(home: &str, cx: &Context) -> anyhow::Result<Record> {
    let reader = if cx.is_in_scope::<Pod>("") { cx.untracked() } else { cx.live() };
    let record = match reader.get::<Home>(home).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => Record::default(),
        found => found?.map(|it| Record::of(&it)).transpose()?.unwrap_or_default(),
    };
    if !record.0.is_empty() {
        cx.state().homes.lock().insert(home.into());
    }
    Ok(record)
}

/// The namespaces that may have a record. A collector of some namespaces knows only those whose record it has used.
pub(super) async fn homes(cx: &Context) -> anyhow::Result<BTreeSet<String>> {
    let mut homes = std::mem::take(&mut *cx.state().homes.lock());
    if cx.is_in_scope::<Pod>("") {
        let namespaces = match cx.untracked().list::<Home>(&Query::all()).await {
            Err(error) if error.kind() == ErrorKind::Forbidden => Vec::new(),
            listed => listed?,
        };
        for namespace in namespaces {
            if namespace.view::<Home>()?.annotations().contains_key(ANNOTATION) {
                homes.insert(namespace.name().into());
            }
        }
    }
    Ok(homes)
}

pub(super) async fn edit(
    home: &str,
    change: impl Fn(&mut Record) -> anyhow::Result<()> + Sync,
    cx: &Context,
) -> anyhow::Result<()> {
    let mut refused = Ok(());
    let changed = |mut record| change(&mut record).map(|()| record);
    let update = |namespace: &mut Home| match Record::of(namespace).and_then(changed) {
        Ok(record) => {
            match record.0.is_empty() {
                true => namespace.annotations_mut().remove(ANNOTATION),
                false => namespace.annotations_mut().insert(ANNOTATION.into(), serde_json::json!(record).to_string()),
            };
        }
        Err(error) => refused = Err(error),
    };
    cx.state().homes.lock().insert(home.into());
    match cx.untracked().update(Target::<Home>::named("", home), update).await {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => refused,
    }
}

impl Record {
    fn of(namespace: &Home) -> anyhow::Result<Self> {
        let record = namespace.annotations().get(ANNOTATION).map(|text| serde_json::from_str(text)).transpose();
        let name = namespace.name_any();
        Ok(record
            .with_context(|| format!("the annotation {ANNOTATION} of the namespace {name} is malformed"))?
            .unwrap_or_default())
    }

    /// Whether the dependents in a resource are to outlive an owner, given that it is being deleted or has gone.
    pub(super) fn covers(&self, resource: &ResourceType, owner: &str) -> bool {
        let names = [name_of(resource), name_of_group(&resource.api().group)];
        names.iter().filter_map(|name| self.0.get(name)).any(|owners| owners.contains(owner) || is_any(owners))
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&String, &BTreeSet<String>)> {
        self.0.iter()
    }

    /// Fails if there is no room. The resources that are `watched` are in use, so `*` there would keep dependents of all sorts
    /// from being collected.
    pub(super) fn add(
        &mut self,
        resources: &BTreeSet<String>,
        owners: &[&str],
        watched: &BTreeSet<String>,
    ) -> anyhow::Result<()> {
        for resource in resources {
            let known = self.0.entry(resource.clone()).or_default();
            if !is_any(known) {
                known.extend(owners.iter().map(|&uid| uid.into()));
            }
        }
        while self.0.values().filter(|owners| !is_any(owners)).map(BTreeSet::len).sum::<usize>() > MOST_OWNERS {
            let lists = self.0.iter_mut().filter(|(resource, owners)| !is_any(owners) && !watched.contains(*resource));
            let longest = lists.map(|(_, owners)| owners).max_by_key(|owners| owners.len());
            *longest
                .with_context(|| format!("cannot list {resources:?}, and the annotation {ANNOTATION} is full"))? =
                [ANY_OWNER.into()].into();
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, resource: &str) {
        self.0.remove(resource);
    }
}

pub(super) fn is_any(owners: &BTreeSet<String>) -> bool {
    owners.contains(ANY_OWNER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_covers_its_owners_and_then_any_owner_once_it_is_full() {
        let [widgets, gadgets] = ["Widget", "Gadget"].map(|kind| ResourceType::namespaced("a.example/v1", kind, kind));
        let mut record = Record::default();
        let (none, of_widgets) = (BTreeSet::new(), BTreeSet::from([name_of(&widgets)]));
        record.add(&of_widgets, &["one"], &none).unwrap();
        record.add(&[name_of_group("a.example")].into(), &["two"], &none).unwrap();
        let covered = |record: &Record, resource| ["one", "two", "three"].map(|owner| record.covers(resource, owner));
        assert_eq!([&widgets, &gadgets].map(|it| covered(&record, it)), [[true, true, false], [false, true, false]]);

        let many = Vec::from_iter((0..MOST_OWNERS).map(|number| number.to_string()));
        let many = Vec::from_iter(many.iter().map(String::as_str));
        assert!(record.clone().add(&of_widgets, &many, &of_widgets).is_err());
        record.add(&of_widgets, &many, &none).unwrap();
        assert_eq!([&widgets, &gadgets].map(|it| covered(&record, it)), [[true, true, true], [false, true, false]]);
        assert_eq!(serde_json::json!(record).to_string(), r#"{"*.a.example":["two"],"Widget.a.example":["*"]}"#);
    }
}
