//! Which of a user's functions a reconcile of an object calls: the reconciler, the cleanups, or the hooks.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::failure::{FAILED, Fault, UNDECODABLE};
use super::finalizers::Finalizers;
use super::trigger::Predicate;
use super::{Action, Failure, ReconcileError};
use crate::cluster::{Address, Error, Kind};
use crate::context::Reconcile;
use crate::key::Predecessor;
use crate::{Context, Object, ObjectKey, ResourceType, report};

pub(super) type Hook<A, T, S, R, E> = Box<dyn Fn(A, Context<T, S>) -> BoxFuture<'static, Result<R, E>> + Send + Sync>;
type FailureHook<T, S, E> = Hook<(Object<T>, Failure), T, S, (), E>;

pub(super) struct Lifecycle<T, S, E> {
    pub(super) finalizers: Finalizers<T, S, E>,
    pub(super) on_gone: Vec<Hook<Object<T>, (), S, (), E>>,
    pub(super) on_failure: Vec<FailureHook<T, S, E>>,
    pub(super) failure_conditions: Vec<String>,
    pub(super) reconciles_deleting: bool,
    pub(super) predicates: parking_lot::Mutex<Vec<Predicate<T>>>,
}

impl<T, S, E> Default for Lifecycle<T, S, E> {
    fn default() -> Self {
        let (on_gone, on_failure, failure_conditions, predicates) = Default::default();
        let finalizers = Finalizers(Vec::new());
        Self { finalizers, on_gone, on_failure, failure_conditions, reconciles_deleting: false, predicates }
    }
}

impl<T: Kind, S, E: ReconcileError> Lifecycle<T, S, E> {
    pub(super) async fn run(
        &self,
        reconciler: &Hook<Arc<T>, T, S, Action, E>,
        key: &ObjectKey,
        reconcile: &Arc<Reconcile>,
        state: &Arc<S>,
    ) -> Result<Action, Fault<E>> {
        let postpone = |delay| {
            reconcile.postpone();
            Ok(Action::requeue_after(delay))
        };
        let selected = reconcile.own_object::<T>(key).await?;
        if let Some(delay) = self.tell_of_predecessor(selected.as_ref(), reconcile, state).await? {
            return postpone(delay);
        }
        let keeps_state = selected.is_some() && !self.on_gone.is_empty();
        let address = Address::new(ResourceType::of::<T>(), key.namespace(), key.name());
        let object = match selected {
            Some(object) => Some(object),
            None => self.finalizers.find_unselected(reconcile, &address).await?,
        };
        let Some(object) = object else { return Ok(Action::forget()) };

        let must_stop = reconcile.key().state().observe(&object.entry, keeps_state);
        if must_stop {
            reconcile.retained.stop_earlier_work().await;
        }
        if let Some(delay) = reconcile.prepare().await? {
            return postpone(delay);
        }
        if let Some(delay) = reconcile.unmet_expectation().await? {
            return postpone(delay);
        }
        reconcile.set_object(object.clone());

        let cx = Context::new(reconcile.clone(), state.clone());
        if self.finalizers.are_due(&object) {
            return Ok(Action::soonest([self.finalizers.clean_up(&cx, reconcile).await?]));
        }
        if object.is_deleting() && !self.reconciles_deleting {
            return Ok(Action::done());
        }
        // An object that cannot be decoded gets no finalizer, since its cleanup could not be called.
        let mut decoded = decode(reconcile)?;
        if !object.is_deleting() && !self.finalizers.add(reconcile).await? {
            return Ok(Action::done());
        }
        if reconcile.object().resource_version() != object.resource_version() {
            decoded = decode(reconcile)?;
        }
        let action = reconciler(decoded, cx).await.map_err(Fault::User)?;
        reconcile.finish().await?;
        self.remove_failure_conditions(reconcile).await?;
        Ok(action)
    }

    /// Shows a failure on the reconciled object. What fails here is only logged.
    pub(super) async fn report(&self, failure: &Failure, reconcile: &Arc<Reconcile>, state: &Arc<S>) {
        let message = format!("{}: {failure}", reconcile.controller.names.name);
        for type_ in &self.failure_conditions {
            // Two controllers that both fail would otherwise each put in their own message.
            let is_anothers = |it: &Value| it["type"] == **type_ && is_failure(it) && !is_own(it, reconcile);
            if reconcile.conditions().iter().any(is_anothers) {
                continue;
            }
            let condition = reconcile.condition(type_, Some(false), failure.reason, &message);
            if failure.reason != UNDECODABLE && !still_decodes::<T>(&reconcile.object(), &condition) {
                tracing::warn!(
                    "cannot set the condition {type_}, since the status's type needs other fields; give them defaults"
                );
                continue;
            }
            if let Err(error) = reconcile.set_condition(condition).await
                && !error.is_not_found()
            {
                tracing::warn!("cannot show the failure in the condition {type_}: {error}");
            }
        }
        for hook in &self.on_failure {
            let arguments = (Object::new(reconcile.object().entry), failure.clone());
            if let Err(error) = hook(arguments, Context::new(reconcile.clone(), state.clone())).await {
                tracing::warn!("the hook for failures has failed too: {}", report(&*error.into()));
            }
        }
    }

    async fn remove_failure_conditions(&self, reconcile: &Arc<Reconcile>) -> Result<(), Error> {
        if self.failure_conditions.is_empty() || reconcile.is_waiting() {
            return Ok(());
        }
        let is_mirrored = |it: &Value| self.failure_conditions.iter().any(|type_| it["type"] == **type_);
        reconcile.remove_conditions(|it| is_mirrored(it) && is_failure(it) && is_own(it, reconcile)).await
    }

    /// Calls the hooks for an earlier object of this name that has gone. Gives a delay if they cannot be called yet.
    async fn tell_of_predecessor(
        &self,
        current: Option<&Object<()>>,
        reconcile: &Arc<Reconcile>,
        state: &Arc<S>,
    ) -> Result<Option<Duration>, Fault<E>> {
        let predecessor = reconcile.key().state().predecessor(current.map(|it| &*it.entry), Instant::now());
        let last = match predecessor {
            Predecessor::None => return Ok(None),
            Predecessor::Awaited(delay) => return Ok(Some(delay)),
            Predecessor::Gone(last) => last,
        };
        reconcile.key().state().stop_earlier_work();
        reconcile.retained.stop_earlier_work().await;
        reconcile.prepare().await?;
        if reconcile.is_dry_run() {
            tracing::info!("dry run: would tell the controller that its object has gone");
        }
        for hook in self.on_gone.iter().filter(|_| !reconcile.is_dry_run()) {
            hook(Object::new(last.clone()), Context::new(reconcile.clone(), state.clone()))
                .await
                .map_err(Fault::User)?;
        }
        reconcile.key().state().release_predecessor();
        Ok(None)
    }
}

fn is_failure(condition: &Value) -> bool {
    [FAILED, UNDECODABLE].iter().any(|reason| condition["reason"] == *reason)
}

fn is_own(failure: &Value, reconcile: &Reconcile) -> bool {
    let name = failure["message"].as_str().and_then(|message| message.split_once(": "));
    name.is_some_and(|(name, _)| reconcile.controller.names.has_name(name))
}

/// A status that is made of one condition alone may not fit `T`, and its object could then never be reconciled again.
fn still_decodes<T: Kind>(object: &Object<()>, condition: &Condition) -> bool {
    object.view::<Value>().is_ok_and(|mut object| {
        json_patch::merge(&mut object, &json!({"status": {"conditions": [condition]}}));
        serde_json::from_value::<T>(object).is_ok()
    })
}

pub(super) fn decode<T: Kind, E>(reconcile: &Reconcile) -> Result<Arc<T>, Fault<E>> {
    let object = Object::<T>::new(reconcile.object().entry);
    object.decode().map_err(|error| {
        let remedy = match object.is_deleting() {
            true => "Correct that field so that its cleanup can run, or remove its finalizers to skip the cleanup",
            false => "It is not reconciled until that field is corrected",
        };
        Fault::Undecodable(format!("{error}. {remedy}"))
    })
}
