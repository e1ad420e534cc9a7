//! Creates and deletes the pods of one ReplicaSet.

use futures::future::join_all;
use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::member::Member;
use super::pending::Pending;
use super::plan::{self, Scaling};
use crate::write::{is_namespace_terminating, message, post_params, unless_outdated};

/// Each request in flight takes a connection.
const MOST_AT_ONCE: usize = 32;

pub(super) struct Scaler<'a> {
    pub(super) set: &'a ReplicaSet,
    pub(super) api: &'a Api<Pod>,
    pub(super) pending: &'a Mutex<Pending>,
}

impl Scaler<'_> {
    /// Creates in batches of 1, 2, 4 and so on, so that a template which the server refuses costs one request.
    pub(super) async fn create(&self, mut names: &[String]) -> Scaling {
        let mut batch_size = 1;
        while !names.is_empty() {
            let batch;
            (batch, names) = names.split_at(batch_size.min(names.len()));
            match join_all(batch.iter().map(|name| self.create_one(name))).await.into_iter().find_map(Result::err) {
                Some(error) if is_namespace_terminating(&error) => return Scaling::NotTried,
                Some(error) => return Scaling::Failed { reason: "FailedCreate", message: message(&error) },
                None => batch_size = MOST_AT_ONCE.min(2 * batch_size),
            }
        }
        Scaling::Worked
    }

    pub(super) async fn delete(&self, victims: &[Member]) -> Scaling {
        let deletes: Vec<_> = victims.iter().map(|pod| self.delete_one(pod)).collect();
        let outcomes: Vec<_> = stream::iter(deletes).buffer_unordered(MOST_AT_ONCE).collect().await;
        match outcomes.into_iter().find_map(Result::err) {
            Some(error) => Scaling::Failed { reason: "FailedDelete", message: message(&error) },
            None => Scaling::Worked,
        }
    }

    /// Asks the server about overdue pods: one that came and went while the watch was down never reaches the cache.
    pub(super) async fn settle_overdue(&self) -> kube::Result<()> {
        let overdue = self.pending.lock().take_overdue(Instant::now());
        for name in overdue {
            match self.api.get_metadata_opt(&name).await? {
                // The cache is merely slow, and asking about the others would not end the wait.
                Some(_) => break,
                None => self.pending.lock().settle_create(&name),
            }
        }
        Ok(())
    }

    async fn create_one(&self, name: &str) -> kube::Result<()> {
        self.pending.lock().creating(name, Instant::now());
        match self.api.create(&post_params(), &plan::new_pod(self.set, name)).await {
            // An earlier attempt took effect after all.
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            created => created.map(drop).inspect_err(|_| self.pending.lock().create_failed(name)),
        }
    }

    async fn delete_one(&self, pod: &Member) -> kube::Result<()> {
        let same_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
        unless_outdated(self.api.delete(&pod.name, &DeleteParams::default().preconditions(same_pod)).await)?;
        self.pending.lock().deleted(&pod.name, &pod.uid);
        Ok(())
    }
}
