//! Which of a user's functions a pass over an object calls: the reconciler, the cleanup, or the news that it has gone.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::trigger::Predicate;
use super::{Action, Cleanup};
use crate::cluster::{Error, Kind};
use crate::context::{Pass, Target};
use crate::{Context, Object, ObjectKey};

pub(super) type Hook<A, T, S, R, E> = Box<dyn Fn(A, Context<T, S>) -> BoxFuture<'static, Result<R, E>> + Send + Sync>;

/// Why a pass failed.
pub(super) enum Fault<E> {
    User(E),
    Runtime(Error),
}

impl<E> From<Error> for Fault<E> {
    fn from(error: Error) -> Self {
        Self::Runtime(error)
    }
}

pub(super) struct Lifecycle<T, S, E> {
    pub(super) finalizer: Option<Finalizer<T, S, E>>,
    pub(super) on_gone: Option<Hook<Object<T>, (), S, (), E>>,
    pub(super) reconciles_deleting: bool,
    pub(super) predicate: parking_lot::Mutex<Option<Predicate<T>>>,
}

pub(super) struct Finalizer<T, S, E> {
    pub(super) name: String,
    pub(super) cleanup: Hook<Arc<T>, T, S, Cleanup, E>,
}

impl<T, S, E> Default for Lifecycle<T, S, E> {
    fn default() -> Self {
        Self { finalizer: None, on_gone: None, reconciles_deleting: false, predicate: Default::default() }
    }
}

impl<T: Kind, S, E> Lifecycle<T, S, E> {
    pub(super) async fn run(
        &self,
        reconcile: &Hook<Arc<T>, T, S, Action, E>,
        key: &ObjectKey,
        pass: Arc<Pass>,
        state: Arc<S>,
    ) -> Result<Action, Fault<E>> {
        let object = pass.own_object::<T>(key).await?;
        if let Some((on_gone, last)) = self.on_gone.as_ref().zip(pass.memory.predecessor(object.as_ref())) {
            on_gone(Object::new(last.entry), Context::new(pass.clone(), state.clone())).await.map_err(Fault::User)?;
        }
        let Some(object) = object else { return Ok(Action::forget()) };
        pass.memory.turn_to(&object, self.on_gone.is_some()).await;
        if let Some(left) = pass.unmet_expectation().await? {
            return Ok(Action::requeue_after(left));
        }
        pass.set_subject(object.clone());

        let (cx, target) = (Context::new(pass.clone(), state), Target::from(&object));
        let decode = || Object::<T>::new(pass.subject().entry).decode().map_err(Error::from);
        let mut decoded = None;
        if let Some(Finalizer { name, cleanup }) = &self.finalizer {
            let current = decode()?;
            let has_it = kube::ResourceExt::finalizers(&*current).contains(name);
            if has_it && object.is_deleting() {
                if let Cleanup::NotYet(delay) = cleanup(current, cx).await.map_err(Fault::User)? {
                    return Ok(Action::requeue_after(delay));
                }
                pass.update_metadata(&target, |metadata| {
                    metadata.finalizers.iter_mut().for_each(|all| all.retain(|one| one != name))
                })
                .await?;
                return Ok(Action::done());
            }
            if !has_it && !object.is_deleting() {
                let added = pass.update_metadata(&target, |metadata| {
                    let all = metadata.finalizers.get_or_insert_default();
                    if metadata.deletion_timestamp.is_none() && !all.contains(name) {
                        all.push(name.clone());
                    }
                });
                added.await?;
                // Nothing may be made that no cleanup would follow.
                match pass.own_object::<T>(key).await? {
                    Some(now) if now.uid() == object.uid() && !now.is_deleting() => pass.set_subject(now),
                    _ => return Ok(Action::done()),
                }
            } else {
                decoded = Some(current);
            }
        }
        if object.is_deleting() && !self.reconciles_deleting {
            return Ok(Action::done());
        }
        reconcile(decoded.map_or_else(decode, Ok)?, cx).await.map_err(Fault::User)
    }
}
