//! Counts what a quota limits, from the caches or from the server.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, ResourceQuotaSpec, Service};
use kube_lookout::events::Event;
use kube_lookout::hash::HashSet;
use kube_lookout::{Query, clock};

use super::usage::{self, Meter};
use super::{Amounts, Context, scopes};
use crate::resources::Resources;
use crate::{lenient, quantity};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Caches,
    Server,
}

#[derive(Default)]
pub(super) struct Count {
    pub(super) used: Amounts,
    /// When it may differ though no watch has told of anything.
    pub(super) holds_for: Option<Duration>,
    /// The UIDs of the objects that were counted.
    pub(super) objects: HashSet<Box<str>>,
    /// By the names of `used`: the part that is of objects which an earlier count did not have.
    added: Resources,
}

impl Count {
    /// `earlier` is a count that the caches were known to have every object of.
    pub(super) async fn take(
        spec: &ResourceQuotaSpec,
        stored: &Amounts,
        source: Source,
        earlier: Option<&Self>,
        cx: &Context,
    ) -> Self {
        let mut names = BTreeMap::<_, Vec<_>>::new();
        spec.hard.iter().flat_map(BTreeMap::keys).for_each(|name| names.entry(Meter::of(name)).or_default().push(name));
        let mut count = Self::default();
        for (meter, names) in names {
            let costs = match count.measure(&meter, spec, source, cx).await {
                Ok(costs) => costs,
                // One that cannot be counted must neither hold up the others nor look unused.
                Err(error) => {
                    cx.record(Event::warning("NotCounted", format!("cannot count {}: {error:#}", names[0])));
                    count
                        .used
                        .extend(names.into_iter().filter_map(|name| Some((name.clone(), stored.get(name)?.clone()))));
                    count.lasts_at_most((meter != Meter::None).then_some(cx.state().discovery));
                    continue;
                }
            };
            let [mut total, mut added] = [(); 2].map(|()| Resources::default());
            for (uid, cost) in costs {
                total.add(&cost);
                if earlier.is_some_and(|earlier| !earlier.objects.contains(&uid)) {
                    added.add(&cost);
                }
                count.objects.insert(uid);
            }
            for name in names {
                let key = if let Meter::Objects { .. } = meter { usage::OBJECTS } else { name };
                let amount = total.get(key);
                let same = stored.get(name).filter(|stored| quantity::millis(stored) == Some(amount));
                count.used.insert(name.clone(), same.cloned().unwrap_or_else(|| usage::written(name, amount)));
                count.added.set(name, added.get(key));
            }
        }
        count
    }

    /// Whether the caches show all that admission has added to the quota's status since `earlier` was written there.
    pub(super) fn has_every_admission(&self, earlier: &Self, stored: &Amounts) -> bool {
        let mut expected = Resources::read(Some(&earlier.used));
        expected.add(&self.added);
        expected == Resources::read(Some(stored))
    }

    /// Gives the UID and the cost of each object.
    async fn measure(
        &mut self,
        meter: &Meter,
        spec: &ResourceQuotaSpec,
        source: Source,
        cx: &Context,
    ) -> anyhow::Result<Vec<(Box<str>, Resources)>> {
        let query = Query::namespace(cx.object().namespace());
        let reader = if source == Source::Server { cx.live() } else { cx.untracked() };
        let scopes = scopes::of(spec);
        let mut costs = Vec::new();
        match meter {
            Meter::Pods => {
                let now = clock::now();
                for object in reader.list::<Pod>(&query).await? {
                    let pod = lenient::decode(&object)?;
                    if scopes::admit_pod(&scopes, &pod)? {
                        costs.push((object.uid().into(), usage::of_pod(&pod, now)));
                        self.lasts_at_most(usage::grace_left(&pod, now));
                    }
                }
            }
            Meter::Claims => {
                for object in reader.list::<PersistentVolumeClaim>(&query).await? {
                    let claim = lenient::decode(&object)?;
                    if scopes::admit_claim(&scopes, &claim) {
                        costs.push((object.uid().into(), usage::of_claim(&claim)));
                    }
                }
            }
            Meter::None => anyhow::bail!("Lookout knows no such resource"),
            // No scope takes in any other kind.
            _ if !scopes.is_empty() => {}
            Meter::Services => {
                for object in reader.list::<Service>(&query).await? {
                    costs.push((object.uid().into(), usage::of_service(&lenient::decode(&object)?)));
                }
            }
            Meter::Objects { group, plural } => {
                let resource = cx.state().kinds.find_plural(group, plural).await?;
                anyhow::ensure!(resource.is_namespaced(), "{resource} have no namespace");
                let informer = cx.state().watches.follow(&resource).await?;
                let objects = match source {
                    Source::Server => cx.fetch_metadata::<()>(&resource, &query).await?,
                    Source::Caches => informer.list(&query)?,
                };
                let mut one = Resources::default();
                one.set(usage::OBJECTS, usage::ONE);
                costs.extend(objects.iter().map(|object| (object.uid().into(), one.clone())));
            }
        }
        Ok(costs)
    }

    fn lasts_at_most(&mut self, time: Option<Duration>) {
        self.holds_for = self.holds_for.into_iter().chain(time).min();
    }
}
