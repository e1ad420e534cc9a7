//! Which long operation of a key is running, and the results of those that have finished.

use std::any::Any;
use std::sync::Arc;

type Shared = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
pub(crate) struct Operations {
    current: Option<Box<Operation>>,
    /// By id, with the last reconcile that asked for each.
    results: Vec<(u64, Shared, u64)>,
}

struct Operation {
    id: u64,
    /// These are numbers of reconciles.
    started_in: u64,
    requested_in: u64,
    finished: Option<Finished>,
}

pub(crate) enum Finished {
    Done(Shared),
    Failed(Box<dyn Any + Send>),
    Panicked(Box<dyn Any + Send>),
}

/// The answer to a reconcile that asks for an operation.
pub(crate) enum Request {
    Finished(Finished),
    /// It is running, or waits for one that the same reconcile asked for first.
    Pending,
    /// The caller must cancel any other, and start this one.
    Start,
}

impl Operations {
    pub(crate) fn request(&mut self, id: u64, reconcile: u64) -> Request {
        let finished = self.current.take_if(|current| current.id == id && current.finished.is_some());
        match finished.and_then(|operation| operation.finished) {
            Some(Finished::Done(result)) => self.results.push((id, result, reconcile)),
            Some(failure) => return Request::Finished(failure),
            None => {}
        }
        if let Some((_, result, requested_in)) = self.results.iter_mut().find(|(other, ..)| *other == id) {
            *requested_in = reconcile;
            return Request::Finished(Finished::Done(result.clone()));
        }
        match &mut self.current {
            Some(current) if current.id == id || current.requested_in == reconcile => {
                current.requested_in = reconcile;
                Request::Pending
            }
            other => {
                *other =
                    Some(Box::new(Operation { id, started_in: reconcile, requested_in: reconcile, finished: None }));
                Request::Start
            }
        }
    }

    /// Takes back a [`Request::Start`].
    pub(crate) fn withdraw(&mut self) {
        self.current = None;
    }

    /// Gives whether the operation was still wanted.
    pub(crate) fn finish(&mut self, id: u64, started_in: u64, finished: Finished) -> bool {
        let same = self.current.as_mut().filter(|current| current.id == id && current.started_in == started_in);
        same.map(|operation| operation.finished = Some(finished)).is_some()
    }

    /// Drops the results that a successful reconcile did not ask for. An operation that is running is left to finish.
    pub(crate) fn release(&mut self, reconcile: u64) {
        self.results.retain(|(.., requested_in)| *requested_in == reconcile);
        self.current.take_if(|current| current.requested_in != reconcile && current.finished.is_some());
    }
}
