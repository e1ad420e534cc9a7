//! A system outside the cluster, whose state survives the operator's process.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::fault::Site;
use super::process::Process;
use super::world::World;

/// One process's connection to a system outside the cluster, such as a cloud's API or a database. `S` is its state.
///
/// Give the operator an implementation of its own client trait that makes each call through this.
pub struct Outside<S> {
    process: Arc<Process>,
    state: PhantomData<fn() -> S>,
}

/// A call of the outside system failed. As with a real one, it may have taken effect all the same.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the outside system did not answer {0:?}")]
pub struct Unavailable(String);

pub(super) trait Model: Any + Send {
    fn to_json(&self) -> Value;
}

impl<S: Serialize + Send + 'static> Model for S {
    fn to_json(&self) -> Value {
        serde_json::to_value(self)
            .unwrap_or_else(|error| panic!("the state of the outside system cannot be written as JSON: {error}"))
    }
}

impl<S: 'static> Outside<S> {
    pub(super) fn new(process: Arc<Process>) -> Self {
        Self { process, state: PhantomData }
    }

    /// Makes one call, which reads or changes the state in one step. `name` says what sort of call it is, such as
    /// `create bucket`, and should not include a random value.
    ///
    /// # Errors
    /// If a fault refuses the call or loses its reply.
    pub async fn call<R>(&self, name: &str, call: impl FnOnce(&mut S) -> R) -> Result<R, Unavailable> {
        let process = &self.process;
        let site = Site::Outside(name.into());
        let request = format!("outside call {name:?}");
        let world = process.world().await;
        let disturbance = process.transmit(&world, Some(site.clone()), &request).await;
        if disturbance.refusal.is_some() {
            return Err(Unavailable(name.into()));
        }
        let result = edit(&world, call);
        if world.observe_outside(process.actor) {
            world.schedule.lock().mark_as_write(&site);
        }
        let has_reply = process.deliver(&world, &disturbance, &request).await;
        if has_reply { Ok(result) } else { Err(Unavailable(name.into())) }
    }
}

pub(super) fn edit<S: 'static, R>(world: &World, edit: impl FnOnce(&mut S) -> R) -> R {
    let mut model = world.outside.lock();
    edit((&mut **model as &mut dyn Any).downcast_mut().expect("a simulation has one type of state"))
}

impl<S> Clone for Outside<S> {
    fn clone(&self) -> Self {
        Self { process: self.process.clone(), state: PhantomData }
    }
}
