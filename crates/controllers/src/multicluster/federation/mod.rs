//! Copies objects that opt in to the clusters of the ClusterProfiles.
//!
//! A key for each object and member keeps one copy, so no member waits for another. A key for each object holds its
//! finalizer. A copy is deleted only on the word of an original that still exists, never for the lack of one.

mod copies;
mod ingress_uid;
pub(crate) mod ingresses;
mod membership;
pub(crate) mod namespaces;
mod originals;

use std::time::Duration;

use kube::ResourceExt;
use kube_lookout::context::{Error, Kind};
use kube_lookout::fleet::{ClusterProfile, Fleet};
use kube_lookout::{Controller, Manager, Object, controller::Trigger};
use serde::Serialize;

use self::membership::Member;
use crate::config::Settings;
use crate::kinds::cached;
use crate::setting::{FIRST_RETRY, Key, LONGEST_RETRY, SYNC_TIMEOUT, Setting, TIMEOUT, WORKERS};

pub(super) const UID_MAP: (&str, &str) = ("kube-system", "ingress-uid");
const OPT_IN: &str = "lookout/federate";
/// On a copy. It has the UID of its original.
const COPY_OF: &str = "lookout/federated-from";
const ORPHAN: &str = "lookout/orphan";
const FINALIZER: &str = "federation.kubernetes.io/delete-from-underlying-clusters";

const DEADLINE: Key<Duration> =
    Key::new("updateTimeout", "30s", "How long the members together have to carry out a deletion");
const RECHECK: Key<Duration> =
    Key::new("recheckPeriod", "5s", "How often a deletion that waits for a member is tried again");
const SETTINGS: &[Setting] = &[
    DEADLINE.setting,
    RECHECK.setting,
    WORKERS.setting,
    TIMEOUT.setting,
    SYNC_TIMEOUT.setting,
    FIRST_RETRY.with_default("5s").setting,
    LONGEST_RETRY.with_default("1m").setting,
];

struct State {
    fleet: Fleet,
    deadline: Duration,
    recheck: Duration,
}

type Context<T = ()> = kube_lookout::Context<T, State>;

/// What differs from one federated kind to another.
trait Federated: Kind + Serialize + Clone + Default {
    /// Gives a copy all of the original but its identity. `wanted` has the labels and annotations to take.
    fn shape(copy: &mut Self, wanted: &Self);

    /// Whether a member that is selected should have it yet.
    fn is_due_in(&self, _member: &Member) -> bool {
        true
    }

    /// Makes any choice that needs all the members in view. These are the ones that are selected.
    fn coordinate(&self, _members: &[Member], _cx: &Context<Self>) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }

    /// Brings what a member has reported to the original.
    fn learn_from(
        &self,
        _copy: &Self,
        _member: &Member,
        _cx: &Context,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }
}

fn add<K: Federated>(name: &str, manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let fleet = super::members(manager, settings)?;
    let (deadline, recheck) = (settings.get(&DEADLINE)?, settings.get(&RECHECK)?);
    let state = || State { fleet: fleet.clone(), deadline, recheck };
    let originals = Controller::with_state(name, state(), originals::reconcile::<K>).including_deleting();
    manager.add(settings.tune(originals.reads::<ClusterProfile>())?);

    let keys = super::in_every_cluster(&fleet, cached::<K>(manager)?, |object: &Object<K>| {
        object.labels().get(OPT_IN) == Some("true")
    });
    let copies = Controller::across(&format!("{name}-copies"), state(), copies::reconcile::<K>).field_manager(name);
    manager.add(settings.tune(copies.trigger(Trigger::stream(keys)).reads::<K>())?);
    Ok(())
}

fn has_opted_in(object: &impl ResourceExt) -> bool {
    object.labels().get(OPT_IN).is_some_and(|value| value == "true")
}

/// Whether it is being deleted, and its copies are to go with it.
fn is_cascading(object: &impl ResourceExt) -> bool {
    object.meta().deletion_timestamp.is_some() && has_opted_in(object) && !is_orphaning(object)
}

fn is_orphaning(object: &impl ResourceExt) -> bool {
    object.annotations().get(ORPHAN).is_some_and(|value| value == "true")
}

fn is_copy_of(copy: &impl ResourceExt, original: &impl ResourceExt) -> bool {
    copy.annotations().get(COPY_OF) == original.meta().uid.as_ref()
}
