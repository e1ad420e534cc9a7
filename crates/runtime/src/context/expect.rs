use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::read::Read;
use super::{Context, Kind, Name, Reconcile};
use crate::cache::Entry;
use crate::cluster::{Address, Result};
use crate::{Object, ResourceType};

const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);
/// For an object that no cache holds.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Expectation {
    address: Address,
    read: Read,
    is_met: Arc<dyn Fn(Option<Arc<Entry>>) -> bool + Send + Sync>,
    deadline: Instant,
}

impl<T, S> Context<T, S> {
    /// Holds this key back until an object meets a condition, or the time is up. It is for a change that this reconcile has
    /// asked someone else to make, such as a cloud API that will add a Node, and must not ask for twice.
    ///
    /// The condition gets `None` while the object does not exist. The key runs once all of its conditions are met, or its
    /// own object is being deleted.
    pub fn expect<'a, K: Kind>(
        &self,
        name: impl Into<Name<'a>>,
        condition: impl Fn(Option<&Object<K>>) -> bool + Send + Sync + 'static,
        timeout: Duration,
    ) -> Result<()> {
        let expectation = Expectation {
            address: self.reconcile.locate("expect", ResourceType::of::<K>(), name.into())?,
            read: Self { reading: super::Reading::Tracked, ..self.clone() }.terms::<K>(None),
            is_met: Arc::new(move |entry| condition(entry.map(Object::new).as_ref())),
            deadline: Instant::now() + timeout.min(LONGEST_WAIT),
        };
        self.reconcile.retained.lock().expectations.push(expectation);
        Ok(())
    }
}

impl Reconcile {
    /// How much longer the key must wait, if it must. Whatever it waits for triggers it.
    pub(crate) async fn unmet_expectation(&self) -> Result<Option<Duration>> {
        loop {
            let Some(Expectation { address, read, is_met, deadline }) =
                self.retained.lock().expectations.last().cloned()
            else {
                return Ok(None);
            };
            let left = deadline - Instant::now();
            if left.is_zero() {
                tracing::warn!(
                    controller = self.controller.names.name,
                    "{address} did not come to the expected state in time"
                );
            } else if !is_met(self.get(&address, read).await?) {
                return Ok(Some(left.min(LOOK_AGAIN)));
            }
            self.retained.lock().expectations.pop();
        }
    }
}
