//! The calls that a scenario is written in.

use std::marker::PhantomData;
use std::rc::Rc;
use std::time::Duration;

use http::Method;
use kube_lookout::ResourceType;
use kube_lookout::context::{Kind, Propagation};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::history::Actor;
use super::manifests::parse;
use super::run::Run;
use super::state::id_of;
use super::user::path;
use super::{Result, outside};

/// The simulated cluster, as its user sees it.
///
/// A call that changes something is a *step*. In the undisturbed run, a step comes once nothing has been written for a
/// second. In other runs it can come between any two requests of the operator, or while the operator is down, unless
/// [`settle`](Self::settle) is before it. The user's own requests never fail because of a fault.
///
/// A name is `namespace/name`, or a name in the namespace `default`.
pub struct Cluster<S = ()> {
    run: Rc<Run>,
    outside: PhantomData<fn() -> S>,
}

impl<S: 'static> Cluster<S> {
    pub(super) fn new(run: Rc<Run>) -> Self {
        Self { run, outside: PhantomData }
    }

    /// Applies YAML or JSON manifests, as `kubectl apply --server-side --force-conflicts` does. Each is a step.
    ///
    /// # Errors
    /// If one cannot be parsed, or the server refuses it.
    pub async fn apply(&self, manifests: &str) -> Result {
        for manifest in parse(manifests)? {
            self.apply_object(&manifest).await?;
        }
        Ok(())
    }

    /// Like [`apply`](Self::apply), for one Rust value.
    ///
    /// # Errors
    /// If the server refuses it.
    pub async fn apply_object(&self, object: &impl Serialize) -> Result {
        let manifest = self.run.user.parse(serde_json::to_value(object)?)?;
        let _step = self.run.step().await;
        self.run.user.apply(manifest).await
    }

    /// Edits an object with a JSON merge patch.
    ///
    /// # Errors
    /// If the object does not exist, or the server refuses the edit. An object that the operator makes is sure to exist
    /// only after a [`settle`](Self::settle).
    pub async fn patch<K: Kind>(&self, name: &str, patch: Value) -> Result {
        self.patch_part::<K>(name, "", &patch).await
    }

    /// Merges `status` into an object's status, as the controller or kubelet that is not running would.
    ///
    /// # Errors
    /// As for [`patch`](Self::patch).
    pub async fn patch_status<K: Kind>(&self, name: &str, status: Value) -> Result {
        self.patch_part::<K>(name, "/status", &json!({"status": status})).await
    }

    async fn patch_part<K: Kind>(&self, name: &str, subresource: &str, patch: &Value) -> Result {
        let resource = ResourceType::of::<K>();
        let _step = self.run.step().await;
        self.run.user.patch(&resource, &id_of(&resource, name), subresource, patch).await
    }

    /// Deletes an object, and waits until it has gone, as `kubectl delete` does. A finalizer that stays fails the run.
    ///
    /// # Errors
    /// If the object does not exist, or the server refuses.
    pub async fn delete<K: Kind>(&self, name: &str) -> Result {
        let uid = self.delete_with::<K>(name, Propagation::Background).await?;
        self.run.user.wait_until_gone(&id_of(&ResourceType::of::<K>(), name), &uid).await
    }

    /// Asks for the deletion of an object with a propagation policy, and does not wait.
    ///
    /// # Errors
    /// As for [`delete`](Self::delete).
    pub async fn begin_delete<K: Kind>(&self, name: &str, propagation: Propagation) -> Result {
        self.delete_with::<K>(name, propagation).await.map(drop)
    }

    async fn delete_with<K: Kind>(&self, name: &str, propagation: Propagation) -> Result<String> {
        let resource = ResourceType::of::<K>();
        let _step = self.run.step().await;
        let uid = self.run.user.delete(&resource, &id_of(&resource, name), json!(propagation)).await?;
        Ok(uid.ok_or_else(|| format!("cannot delete {resource} {name}: it does not exist"))?)
    }

    /// Changes the outside system, as a step.
    pub async fn change_outside<R>(&self, change: impl FnOnce(&mut S) -> R) -> R {
        let _step = self.run.step().await;
        let result = outside::edit(&self.run.user.world, change);
        self.run.user.world.observe_outside(Actor::User);
        result
    }

    /// Waits until every fault is over and nothing more is written. The state must then be that of the undisturbed run
    /// at the same place. Every scenario ends with this.
    ///
    /// # Errors
    /// If the run fails a check.
    pub async fn settle(&self) -> Result {
        self.run.settle().await
    }

    /// Lets simulated time pass.
    pub async fn sleep(&self, duration: Duration) {
        self.run.user.world.progress.moves_at(Instant::now() + duration);
        tokio::time::sleep(duration).await;
        self.run.user.world.activity.lock().begin_step();
    }

    /// An object as it is now. [Settle](Self::settle) first, for it to be the same in every run.
    ///
    /// # Errors
    /// If it does not fit `K`.
    pub async fn get<K: Kind>(&self, name: &str) -> Result<Option<K>> {
        let resource = ResourceType::of::<K>();
        let path = path(&resource, &id_of(&resource, name));
        let object = self.run.user.request(Method::GET, &path, "application/json", &Value::Null).await?;
        Ok(object.map(serde_json::from_value).transpose()?)
    }

    /// The objects of a kind as they are now, in every namespace.
    ///
    /// # Errors
    /// If the server has no such kind, or one does not fit `K`.
    pub async fn list<K: Kind>(&self) -> Result<Vec<K>> {
        let resource = ResourceType::of::<K>();
        let path = <kube::core::DynamicObject as kube::Resource>::url_path(resource.api(), None);
        let list = self.run.user.request(Method::GET, &path, "application/json", &Value::Null).await?;
        let mut list = list.ok_or_else(|| format!("the server has no {resource}"))?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// Reads the outside system as it is now.
    pub fn outside<R>(&self, read: impl FnOnce(&S) -> R) -> R {
        outside::edit(&self.run.user.world, |state| read(state))
    }

    /// A client for any other request. What it writes is no step, and so comes at once.
    pub fn client(&self) -> kube::Client {
        self.run.user.process.client()
    }
}
