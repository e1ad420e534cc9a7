//! What can go wrong in a run, and the points at which it can.

use std::fmt;
use std::time::Duration;

use crate::server::{ObjectId, Verb};

/// A kind of disturbance. Each is injected at a request of the operator, a call of its outside system, or a step of the
/// scenario.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The process is killed just before or just after a write, and starts again.
    Kill,
    /// The process is killed, and starts against a server whose watch cache is behind. Only reads that allow a stale
    /// answer, with `resourceVersion=0`, get one.
    StaleRestart,
    /// A write is carried out, but its reply is lost.
    LostReply,
    /// A write is refused with 409.
    Conflict,
    /// A request is refused with 429.
    TooManyRequests,
    /// A request is refused with 500.
    ServerError,
    /// A request hangs, and then ends with 504.
    Timeout,
    /// The connection breaks, and the write is carried out up to 30 s later, or when the process ends.
    LateRequest,
    /// The events of one watch are held back, while other watches go on.
    DelayedWatch,
    /// The events of one watch are lost, and it ends with 410, so that the relist hides the states in between.
    Relist,
    /// The garbage collector falls behind. This does not apply to one that is among a simulation's own controllers.
    DelayedCollector,
    /// A replica cannot reach its Lease while it waits for a reply, and a second replica takes over.
    LostLease,
    /// A new replica starts and the old one is asked to stop, as in a rolling update. The Lease or the shards move.
    Handover,
    /// The scenario's next step comes before the operator has finished with the last one.
    EarlyStep,
    /// The user changes an annotation of an object that the scenario applied.
    UserEdit,
    /// The user deletes an object that the scenario applied, and applies it again as soon as it has gone.
    Recreate,
    /// Every request and event takes a random time, so that they arrive in other orders.
    Jitter,
}

/// One fault, with its particulars.
#[derive(Clone, PartialEq)]
pub(super) enum Action {
    /// `stale_steps` is how many steps of the scenario the server of the next process is behind.
    Kill {
        is_after: bool,
        downtime: Duration,
        stale_steps: usize,
    },
    LoseReply,
    Refuse(Refusal),
    LandLate(Duration),
    HoldWatch {
        plural: String,
        delay: Duration,
        expires: bool,
    },
    HoldCollector(Duration),
    LoseLease,
    /// How long the old replica goes on beside the new one.
    HandOver(Duration),
    EarlyStep,
    Edit(ObjectId),
    Recreate(Recreation),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Refusal {
    Conflict,
    TooManyRequests,
    ServerError,
    Timeout,
}

/// An object that is deleted and applied again, and after how many steps of the scenario.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Recreation {
    pub(super) object: ObjectId,
    pub(super) steps: usize,
}

/// What happens at a point. It has no object's name, since a generated name differs from run to run.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Site {
    Request { verb: Verb, plural: String, subresource: String },
    Outside(String),
    Step,
}

/// One occurrence of a site. It stays the same point when a fault elsewhere adds or removes other requests.
#[derive(Clone, PartialEq)]
pub(super) struct Point {
    pub(super) site: Site,
    pub(super) occurrence: usize,
}

impl Action {
    pub(super) fn fault(&self) -> Fault {
        match self {
            Self::Kill { stale_steps: 0, .. } => Fault::Kill,
            Self::Kill { .. } => Fault::StaleRestart,
            Self::LoseReply => Fault::LostReply,
            Self::Refuse(Refusal::Conflict) => Fault::Conflict,
            Self::Refuse(Refusal::TooManyRequests) => Fault::TooManyRequests,
            Self::Refuse(Refusal::ServerError) => Fault::ServerError,
            Self::Refuse(Refusal::Timeout) => Fault::Timeout,
            Self::LandLate(_) => Fault::LateRequest,
            Self::HoldWatch { expires: false, .. } => Fault::DelayedWatch,
            Self::HoldWatch { .. } => Fault::Relist,
            Self::HoldCollector(_) => Fault::DelayedCollector,
            Self::LoseLease => Fault::LostLease,
            Self::HandOver(_) => Fault::Handover,
            Self::EarlyStep => Fault::EarlyStep,
            Self::Edit(_) => Fault::UserEdit,
            Self::Recreate(_) => Fault::Recreate,
        }
    }

    /// A fault with a shorter story that may have the same effect, for shrinking.
    pub(super) fn simpler(&self) -> Option<Self> {
        match self.clone() {
            Self::Kill { is_after, downtime, stale_steps: 1.. } => {
                Some(Self::Kill { is_after, downtime, stale_steps: 0 })
            }

            Self::HoldWatch { plural, delay, expires: true } => Some(Self::HoldWatch { plural, delay, expires: false }),
            Self::LoseLease => Some(Self::Kill { is_after: true, downtime: Duration::ZERO, stale_steps: 0 }),
            _ => None,
        }
    }
}

impl Refusal {
    /// The status code and the reason.
    pub(super) fn status(self) -> (u16, &'static str) {
        match self {
            Self::Conflict => (409, "Conflict"),
            Self::TooManyRequests => (429, "TooManyRequests"),
            Self::ServerError => (500, "InternalError"),
            Self::Timeout => (504, "Timeout"),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (code, reason) = self.status();
        write!(f, "{code} {reason}")
    }
}
