//! A Deployment's counts and conditions. No I/O, and no clock.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentCondition, DeploymentStatus, ReplicaSetStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::family::Set;
use super::sizes::Goal;
use crate::number::{nonzero, seconds, time_left};

const PROGRESSING: &str = "Progressing";
const REPLICA_FAILURE: &str = "ReplicaFailure";
const COMPLETE: &str = "NewReplicaSetAvailable";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";

pub(super) struct Report<'a> {
    pub(super) status: DeploymentStatus,
    deployment: &'a Deployment,
    /// Without one, there is no `Progressing`.
    deadline: Option<Duration>,
    now: Timestamp,
}

impl<'a> Report<'a> {
    pub(super) fn new(deployment: &'a Deployment, now: Timestamp) -> Self {
        let deadline = deployment.spec.progress_deadline_seconds.filter(|&limit| limit < i32::MAX).map(seconds);
        let mut this = Self { status: deployment.status.clone().unwrap_or_default(), deployment, deadline, now };
        match (deployment.spec.paused == Some(true), this.progress()) {
            (_, Some(TIMED_OUT)) => {}
            (true, _) => this.set_progress("Unknown", PAUSED, "the rollout is paused"),
            (false, Some(PAUSED)) => this.set_progress("Unknown", "DeploymentResumed", "the rollout has been resumed"),
            (false, _) => {}
        }
        this
    }

    pub(super) fn created(&mut self) {
        self.set_progress("True", "NewReplicaSetCreated", "the template has a new ReplicaSet");
    }

    pub(super) fn cannot_create(&mut self, cause: &str) {
        self.set_progress("False", "ReplicaSetCreateError", cause);
    }

    /// The next name will have another hash.
    pub(super) fn collided(&mut self) {
        self.status.collision_count = Some(self.status.collision_count.unwrap_or(0).saturating_add(1));
    }

    pub(super) fn count(&mut self, goal: &Goal, sets: &[Set]) {
        let sum = |field: fn(&ReplicaSetStatus) -> Option<i32>| -> i64 {
            sets.iter().filter_map(|set| field(&set.status)).map(i64::from).sum()
        };
        let available = sum(|set| set.available_replicas);
        self.status = DeploymentStatus {
            observed_generation: self.deployment.metadata.generation,
            replicas: nonzero(sum(|set| Some(set.replicas))),
            updated_replicas: sets.iter().find(|set| set.is_new).and_then(|new| nonzero(new.status.replicas)),
            ready_replicas: nonzero(sum(|set| set.ready_replicas)),
            available_replicas: nonzero(available),
            unavailable_replicas: nonzero((sets.iter().map(|set| set.replicas).sum::<i64>() - available).max(0)),
            terminating_replicas: sets
                .iter()
                .filter_map(|set| set.status.terminating_replicas)
                .reduce(i32::saturating_add),
            ..std::mem::take(&mut self.status)
        };
        match available >= goal.least_available {
            true => self.set("Available", "True", "MinimumReplicasAvailable", "enough pods are available"),
            false => self.set("Available", "False", "MinimumReplicasUnavailable", "too few pods are available"),
        }
    }

    pub(super) fn is_complete(&self, goal: &Goal) -> bool {
        let DeploymentStatus { replicas, updated_replicas, available_replicas, .. } = self.status;
        [replicas, updated_replicas, available_replicas] == [nonzero(goal.replicas); 3]
    }

    /// Says how the rollout is going, once it has been counted, and gives how long it has until its deadline.
    pub(super) fn judge(&mut self, goal: &Goal, sets: &[Set]) -> Option<Duration> {
        let newest_first = sets.iter().filter(|set| set.is_new).chain(sets);
        let mut conditions = newest_first.flat_map(|set| set.status.conditions.iter().flatten());
        match conditions.find(|condition| condition.type_.as_deref() == Some(REPLICA_FAILURE)) {
            Some(failure) => {
                let [reason, message] =
                    [&failure.reason, &failure.message].map(|text| text.as_deref().unwrap_or_default());
                self.set(REPLICA_FAILURE, "True", reason, message);
            }
            None => self.remove(REPLICA_FAILURE),
        }

        if self.deadline.is_none() {
            self.remove(PROGRESSING);
        } else if self.is_complete(goal) {
            self.set_progress("True", COMPLETE, "the rollout is complete");
        } else if self.progress() == Some(COMPLETE) && self.status.replicas == self.status.updated_replicas {
            // A pod that fails after its rollout starts no deadline.
        } else if self.has_advanced() {
            self.set_progress("True", "ReplicaSetUpdated", "the rollout is advancing");
            let mut conditions = self.status.conditions.iter_mut().flatten();
            conditions.find(|condition| is(condition, PROGRESSING))?.last_update_time = Some(Time(self.now));
        } else if self.progress().is_none() {
            self.set_progress("True", "FoundNewReplicaSet", "the template has a ReplicaSet already");
        } else if self.progress() != Some(COMPLETE) && self.time_left().is_none() {
            self.set_progress("False", TIMED_OUT, "the rollout has not advanced within its deadline");
        }
        self.time_left().filter(|_| !matches!(self.progress(), Some(COMPLETE | TIMED_OUT)))
    }

    fn has_advanced(&self) -> bool {
        let measures = |status: &DeploymentStatus| {
            let [all, updated, ready, available] =
                [status.replicas, status.updated_replicas, status.ready_replicas, status.available_replicas]
                    .map(Option::unwrap_or_default);
            [updated, updated - all, ready, available]
        };
        let before = self.deployment.status.as_ref().map(measures).unwrap_or_default();
        measures(&self.status).into_iter().zip(before).any(|(now, before)| now > before)
    }

    fn time_left(&self) -> Option<Duration> {
        time_left(self.deadline?, self.find(PROGRESSING)?.last_update_time.as_ref()?.0, self.now)
    }

    fn progress(&self) -> Option<&str> {
        self.find(PROGRESSING)?.reason.as_deref()
    }

    fn set_progress(&mut self, status: &str, reason: &str, message: &str) {
        if self.deadline.is_some() {
            self.set(PROGRESSING, status, reason, message);
        }
    }

    /// A change of the message alone is not made, so a takeover writes nothing.
    fn set(&mut self, type_: &str, status: &str, reason: &str, message: &str) {
        let same = self.find(type_).filter(|old| old.status.as_deref() == Some(status));
        if same.is_some_and(|old| old.reason.as_deref() == Some(reason)) {
            return;
        }
        let last_transition_time = same.and_then(|old| old.last_transition_time.clone()).or(Some(Time(self.now)));
        self.remove(type_);
        let [type_, status, reason, message] = [type_, status, reason, message].map(|text| Some(text.into()));
        let condition = DeploymentCondition {
            type_,
            status,
            reason,
            message,
            last_transition_time,
            last_update_time: Some(Time(self.now)),
        };
        self.status.conditions.get_or_insert_default().push(condition);
    }

    fn find(&self, type_: &str) -> Option<&DeploymentCondition> {
        self.status.conditions.iter().flatten().find(|condition| is(condition, type_))
    }

    fn remove(&mut self, type_: &str) {
        self.status.conditions.iter_mut().for_each(|conditions| conditions.retain(|condition| !is(condition, type_)));
    }
}

fn is(condition: &DeploymentCondition, type_: &str) -> bool {
    condition.type_.as_deref() == Some(type_)
}
