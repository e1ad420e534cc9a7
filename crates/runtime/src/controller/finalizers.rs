//! Adds a controller's finalizers to its objects, and removes each when its cleanup is done.
//!
//! An edit can take an object out of the controller's selectors, and its cleanup is still due when it is deleted. Another
//! instance of the operator may have the same finalizer under other selectors. So an annotation says whose the object is.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::Cleanup;
use super::failure::Fault;
use super::lifecycle::{Hook, decode};
use crate::cluster::{Address, Error, Kind};
use crate::context::{Reconcile, Target};
use crate::events::Event;
use crate::selector::LabelSelector;
use crate::{Context, Object};

pub(super) struct Finalizer<T, S, E> {
    pub(super) name: String,
    pub(super) cleanup: Hook<Arc<T>, T, S, Cleanup, E>,
}

pub(super) struct Finalizers<T, S, E>(pub(super) Vec<Finalizer<T, S, E>>);

impl<T: Kind, S, E> Finalizers<T, S, E> {
    /// Gives whether the reconciled object now has them all, and is not being deleted. Otherwise nothing may be made for
    /// it, since no cleanup would follow.
    pub(super) async fn add(&self, reconcile: &Arc<Reconcile>) -> Result<bool, Error> {
        let object = reconcile.object();
        let selectors = reconcile.cluster.mutable_selectors(object.resource());
        let has_all = |metadata: &ObjectMeta| {
            self.0.iter().all(|Finalizer { name, .. }| {
                has_finalizer(metadata, name)
                    && selectors.as_ref().is_none_or(|it| claimant(metadata, name) == Some(it))
            })
        };
        // A cache that drops annotations makes this ask the server each time, and the server then finds nothing to change.
        if self.0.is_empty() || has_all(&metadata_of(&object)) {
            return Ok(true);
        }
        let target = Target::from(&object);
        let added = reconcile.update_metadata(&target, |metadata| {
            for Finalizer { name, .. } in self.0.iter().filter(|_| metadata.deletion_timestamp.is_none()) {
                let all = metadata.finalizers.get_or_insert_default();
                if !all.contains(name) {
                    all.push(name.clone());
                }
                if let Some(selectors) = &selectors {
                    metadata.annotations.get_or_insert_default().insert(annotation(name), selectors.clone());
                }
            }
        });
        if !added.await?.is_some_and(|metadata| has_all(&metadata) && metadata.deletion_timestamp.is_none()) {
            return Ok(false);
        }
        let now = reconcile.own_object::<T>(&object.key()).await?;
        Ok(now
            .filter(|now| now.uid() == object.uid() && !now.is_deleting())
            .map(|now| reconcile.set_object(now))
            .is_some())
    }

    pub(super) fn are_due(&self, object: &Object<()>) -> bool {
        object.is_deleting() && self.any_in(object, |_, _| true)
    }

    /// Calls the cleanups that are due. Gives the delay before those that are not done should be called again.
    pub(super) async fn clean_up(
        &self,
        cx: &Context<T, S>,
        reconcile: &Arc<Reconcile>,
    ) -> Result<Option<Duration>, Fault<E>> {
        let metadata = metadata_of(&reconcile.object());
        let mut done = Vec::new();
        let mut delay: Option<Duration> = None;
        for Finalizer { name, cleanup } in self.0.iter().filter(|finalizer| has_finalizer(&metadata, &finalizer.name)) {
            if reconcile.is_dry_run() {
                tracing::info!("dry run: would run the cleanup for the finalizer {name}, and then remove it");
                continue;
            }
            match cleanup(decode(reconcile)?, cx.clone()).await.map_err(Fault::User)? {
                Cleanup::Done => done.push(name),
                Cleanup::NotYet(wanted) => delay = Some(delay.map_or(wanted, |other| other.min(wanted))),
            }
        }
        reconcile.finish().await?;
        if !done.is_empty() {
            let target = Target::from(&reconcile.object());
            let removed = reconcile.update_metadata(&target, |metadata| {
                metadata.finalizers.iter_mut().for_each(|all| all.retain(|name| !done.contains(&name)));
                if let Some(annotations) = &mut metadata.annotations {
                    done.iter().for_each(|name| _ = annotations.remove(&annotation(name)));
                }
            });
            removed.await?;
        }
        Ok(delay)
    }

    /// The object at an address, if it has left the selectors and now waits for one of these cleanups.
    pub(super) async fn find_unselected(
        &self,
        reconcile: &Reconcile,
        address: &Address,
    ) -> Result<Option<Object<()>>, Error> {
        let Some(selectors) = reconcile.cluster.mutable_selectors(&address.resource).filter(|_| !self.0.is_empty())
        else {
            return Ok(None);
        };
        let found = reconcile.unselected_object(address, |object| self.are_due(object)).await?;
        let Some(object) = found.filter(|object| self.are_due(object)) else { return Ok(None) };
        if self.any_in(&object, |metadata, name| claimant(metadata, name) == Some(&selectors)) {
            return Ok(Some(object));
        }
        // An object that matches the selectors in its annotation is another instance's.
        let is_claimed = |text: &String| {
            text.split(';')
                .next()
                .and_then(|it| it.parse().ok())
                .is_some_and(|it: LabelSelector| it.matches(&object.labels()))
        };
        if self.any_in(&object, |metadata, name| !claimant(metadata, name).is_some_and(is_claimed)) {
            let note =
                format!("its cleanup is due, but it does not match {selectors:?}; edit it so that it matches again");
            reconcile.recorder.record(&object, Event::warning("OutOfScope", note));
        }
        Ok(None)
    }

    /// Whether the object has one of these finalizers for which a test passes.
    fn any_in(&self, object: &Object<()>, test: impl Fn(&ObjectMeta, &str) -> bool) -> bool {
        !self.0.is_empty() && {
            let metadata = metadata_of(object);
            self.0.iter().any(|Finalizer { name, .. }| has_finalizer(&metadata, name) && test(&metadata, name))
        }
    }
}

/// It can be read even if the rest of the object does not fit the controller's type.
pub(super) fn metadata_of<T>(object: &Object<T>) -> ObjectMeta {
    #[derive(Deserialize)]
    struct View {
        metadata: ObjectMeta,
    }
    object.view::<View>().map(|view| view.metadata).unwrap_or_default()
}

pub(super) fn has_finalizer(metadata: &ObjectMeta, name: &str) -> bool {
    metadata.finalizers.iter().flatten().any(|other| other == name)
}

/// The selectors of the controller that last reconciled the object under a finalizer.
fn claimant<'a>(metadata: &'a ObjectMeta, finalizer: &str) -> Option<&'a String> {
    metadata.annotations.as_ref()?.get(&annotation(finalizer))
}

fn annotation(finalizer: &str) -> String {
    format!("selector.{finalizer}")
}
