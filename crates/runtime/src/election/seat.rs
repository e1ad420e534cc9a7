//! One Lease, as this replica has seen it. No I/O, and no clock.
//!
//! The times in a Lease are by another machine's clock, and are never read. It expires a duration after it was last
//! *seen* to change.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

const SHARDS: &str = "lookout/shards";
const AGREEMENT: &str = "lookout/agreement";
/// Go's client keeps the annotations of the holder before it, so the others count only while this names the holder.
const WRITER: &str = "lookout/written-by";

/// What replicas must have in common.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Terms {
    /// Zero for none.
    pub(super) shards: usize,
    pub(super) agreement: String,
}

pub(super) struct Candidate {
    pub(super) identity: String,
    pub(super) lease_seconds: u64,
    pub(super) terms: Terms,
}

#[derive(Clone)]
pub(super) struct Seat {
    pub(super) name: String,
    /// Null if there has never been one. It outlives a deletion, since its holder may not know of that yet.
    lease: Value,
    exists: bool,
    changed: Instant,
    was_seen_to_change: bool,
}

impl Seat {
    pub(super) fn new(name: String, now: Instant) -> Self {
        Self { name, lease: Value::Null, exists: false, changed: now, was_seen_to_change: false }
    }

    /// `now` is no earlier than the reply.
    pub(super) fn observe(&mut self, lease: Option<Value>, now: Instant) {
        let is_news = lease.as_ref().map_or(self.exists, |lease| !self.exists || lease["spec"] != self.lease["spec"]);
        if is_news {
            (self.changed, self.was_seen_to_change) = (now, self.exists && lease.is_some());
        }
        self.exists = lease.is_some();
        lease.into_iter().for_each(|lease| self.lease = lease);
        // The server keeps these if an update leaves them out, and they are half of a Lease.
        self.lease.pointer_mut("/metadata").and_then(Value::as_object_mut).map(|it| it.remove("managedFields"));
    }

    pub(super) fn exists(&self) -> bool {
        self.exists
    }

    pub(super) fn version(&self) -> &Value {
        &self.lease["metadata"]["resourceVersion"]
    }

    /// Whom the Lease names, even if it has expired.
    pub(super) fn holder(&self) -> Option<&str> {
        self.lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty())
    }

    /// Another replica that may be acting under it.
    pub(super) fn rival(&self, me: &Candidate, now: Instant) -> Option<&str> {
        let seconds = self.lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(me.lease_seconds);
        self.holder().filter(|holder| *holder != me.identity && now - self.changed < Duration::from_secs(seconds))
    }

    /// Whether its holder is known to have been alive, and not just a name that was found there.
    pub(super) fn was_seen_to_change(&self) -> bool {
        self.was_seen_to_change
    }

    /// Those of its holder, unless that is some other program.
    pub(super) fn terms(&self) -> Option<Terms> {
        self.holder()
            .filter(|holder| self.lease["metadata"]["annotations"][WRITER] == *holder)
            .map(|_| self.last_terms())
    }

    /// Those of the last Lookout replica to hold it.
    pub(super) fn last_terms(&self) -> Terms {
        let text = |name| self.lease["metadata"]["annotations"][name].as_str().unwrap_or_default();
        Terms { shards: text(SHARDS).parse().unwrap_or(0), agreement: text(AGREEMENT).into() }
    }

    /// What to write to take or renew it. The version in it makes the write fail if anyone has come between.
    pub(super) fn claim(&self, me: &Candidate, time: Timestamp) -> Value {
        let blank =
            || json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self.name}});
        let (mut lease, time) = (if self.exists { self.lease.clone() } else { blank() }, json!(format!("{time:.6}")));
        let spec = &mut lease["spec"];
        if !self.exists || self.holder() != Some(&me.identity) {
            let before = spec["leaseTransitions"].as_i64().unwrap_or(0);
            spec["leaseTransitions"] = json!(if self.exists { (before + 1).min(i32::MAX.into()) } else { 0 });
            (spec["holderIdentity"], spec["acquireTime"]) = (json!(me.identity), time.clone());
        }
        (spec["leaseDurationSeconds"], spec["renewTime"]) = (json!(me.lease_seconds), time);
        let annotations = &mut lease["metadata"]["annotations"];
        annotations[WRITER] = json!(me.identity);
        annotations[SHARDS] = json!(me.terms.shards.to_string());
        annotations[AGREEMENT] = json!(me.terms.agreement);
        lease
    }

    /// What to write to give it up.
    pub(super) fn vacancy(&self, time: Timestamp) -> Value {
        let (mut lease, time) = (self.lease.clone(), json!(format!("{time:.6}")));
        let spec = &mut lease["spec"];
        (spec["holderIdentity"], spec["leaseDurationSeconds"]) = (json!(""), json!(1));
        (spec["acquireTime"], spec["renewTime"]) = (time.clone(), time);
        lease
    }
}

impl fmt::Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shards {
            0 => f.write_str("no shards")?,
            1 => f.write_str("1 shard")?,
            shards => write!(f, "{shards} shards")?,
        }
        if self.agreement.is_empty() { Ok(()) } else { write!(f, " and {:?}", self.agreement) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidate(number: usize) -> Candidate {
        Candidate { identity: number.to_string(), lease_seconds: 15, terms: Terms::default() }
    }

    #[test]
    fn a_newcomer_waits_out_the_records_own_duration_whatever_its_times_say() {
        let (start, me) = (Instant::now(), candidate(0));
        let spec =
            json!({"holderIdentity": "go", "leaseDurationSeconds": 40, "renewTime": "1999-01-01T00:00:00.000000Z"});
        let lease = json!({"metadata": {"annotations": {WRITER: "1", SHARDS: "3"}}, "spec": spec});
        let mut seat = Seat::new("a".into(), start);
        seat.observe(Some(lease.clone()), start);
        seat.observe(Some(lease), start + Duration::from_secs(30));
        assert_eq!([39, 40].map(|after| seat.rival(&me, start + Duration::from_secs(after))), [Some("go"), None]);
        assert_eq!(
            (seat.terms(), &seat.claim(&me, Timestamp::UNIX_EPOCH)["spec"]["leaseTransitions"]),
            (None, &json!(1))
        );
    }
}
