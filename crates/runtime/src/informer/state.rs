use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::Failure;

/// How far an informer's cache can be trusted.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum State {
    /// The first list has not arrived. Reads fail.
    #[non_exhaustive]
    Syncing {
        /// Why not, if a request has failed.
        failure: Option<Failure>,
    },
    /// A watch is keeping the cache up to date.
    Live,
    /// Changes may be missing. Reads give the last known state, while the informer keeps trying.
    #[non_exhaustive]
    Stale {
        /// When the trouble was first noticed.
        since: Instant,
        /// The latest attempt.
        failure: Failure,
    },
    /// The server does not accept the credentials, or RBAC does not allow the request. The informer keeps trying.
    Forbidden(Failure),
    /// The server does not serve the resource. The informer keeps trying.
    ///
    /// The cache is emptied once discovery lacks the resource, and the server says that it has no CRD. Until then, reads
    /// give the last known state: a gateway, or a CRD that serves no version, answers just as a deleted CRD does.
    Absent(Failure),
    /// The factory was stopped. Reads give the last known state.
    Stopped,
}

impl State {
    pub(crate) const NAMES: [&str; 6] = ["syncing", "live", "stale", "forbidden", "absent", "stopped"];

    pub(crate) fn name(&self) -> &'static str {
        let [syncing, live, stale, forbidden, absent, stopped] = Self::NAMES;
        match self {
            Self::Syncing { .. } => syncing,
            Self::Live => live,
            Self::Stale { .. } => stale,
            Self::Forbidden(_) => forbidden,
            Self::Absent(_) => absent,
            Self::Stopped => stopped,
        }
    }

    /// The request that keeps the informer from being live.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Syncing { failure } => failure.as_ref(),
            Self::Stale { failure, .. } | Self::Forbidden(failure) | Self::Absent(failure) => Some(failure),
            Self::Live | Self::Stopped => None,
        }
    }
}

/// The part of an informer that one reflector fills: a namespace, or the whole cluster.
pub(super) type Part = Option<String>;

/// The health of each reflector of an informer, from which its one state follows.
#[derive(Default)]
pub(super) struct Health {
    /// `None` until it is known which they are.
    parts: Option<BTreeSet<Part>>,
    unlisted: BTreeSet<Part>,
    has_synced: bool,
    /// Where the parts are namespaces, `None` stands for the choosing of them.
    failing: BTreeMap<Part, (Instant, Failure)>,
    stopped: bool,
}

impl Health {
    /// Never goes back to false.
    pub(super) fn is_synced(&self) -> bool {
        self.has_synced
    }

    /// Whether every part has been listed, and they are these namespaces if any are given.
    pub(super) fn is_complete(&self, namespaces: Option<&BTreeSet<String>>) -> bool {
        let are_wanted = |parts: &BTreeSet<Part>| namespaces.is_none_or(|wanted| parts.iter().flatten().eq(wanted));
        self.unlisted.is_empty() && self.parts.as_ref().is_some_and(are_wanted)
    }

    /// Sets the parts, if they are known, and what keeps them from being known for sure.
    pub(super) fn want(&mut self, parts: Option<BTreeSet<Part>>, failure: Option<&Failure>) {
        if let Some(parts) = parts {
            let before = self.parts.take().unwrap_or_default();
            self.unlisted.retain(|part| parts.contains(part));
            self.unlisted.extend(parts.difference(&before).cloned());
            self.failing.retain(|part, _| parts.contains(part) || part.is_none() && failure.is_some());
            self.parts = Some(parts);
        }
        failure.inspect(|failure| _ = self.failed(failure));
        self.has_synced |= self.is_complete(None);
    }

    /// A first list ends the failures before it. A later one does not, since the watch may be what is failing.
    pub(super) fn listed(&mut self, part: &Part) {
        if self.unlisted.remove(part) {
            self.failing.remove(part);
        }
        self.has_synced |= self.is_complete(None);
    }

    /// Gives whether the part was failing.
    pub(super) fn live(&mut self, part: &Part) -> bool {
        self.failing.remove(part).is_some()
    }

    /// Gives whether this is news, rather than the same failure again.
    pub(super) fn failed(&mut self, failure: &Failure) -> bool {
        let earlier = self.failing.remove(&failure.namespace);
        let since = earlier.as_ref().map_or_else(|| tokio::time::Instant::now().into_std(), |&(since, _)| since);
        self.failing.insert(failure.namespace.clone(), (since, failure.clone()));
        earlier.is_none_or(|(_, earlier)| !earlier.cause.is_like(&failure.cause))
    }

    pub(super) fn failing_since(&self) -> Option<Instant> {
        self.failing.values().map(|&(since, _)| since).min()
    }

    pub(super) fn stop(&mut self) {
        self.stopped = true;
    }

    pub(super) fn state(&self) -> State {
        let worst = self.failing.values().min_by_key(|(since, failure)| (!failure.is_refusal(), *since)).cloned();
        match worst {
            _ if self.stopped => State::Stopped,
            Some((_, failure)) if matches!(failure.cause.code(), Some(401 | 403)) => State::Forbidden(failure),
            Some((_, failure)) if failure.is_absence() => State::Absent(failure),
            _ if !self.is_synced() => State::Syncing { failure: worst.map(|(_, failure)| failure) },
            Some((since, failure)) => State::Stale { since, failure },
            None => State::Live,
        }
    }
}
