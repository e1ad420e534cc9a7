//! The controllers that make a simulation a whole cluster.

use futures::future::{BoxFuture, ready};
use k8s_openapi::api::core::v1::{HostPathVolumeSource, PersistentVolume, PersistentVolumeSpec};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{Api, ListParams, PostParams};
use kube_lookout::Manager;
use serde_json::json;

use crate::{Config, ProviderError, Provisioner, Selection, VolumeRequest};

const CONTROLLERS: &str = "garbage-collector,namespace,replicaset,deployment,statefulset,daemonset,job,disruption,\
                           scheduler,ephemeral-volume,volume-binder,volume-protection";
const PROVISIONER: &str = "lookout/simulated";

/// Its volumes have no storage, since no simulated pod reads or writes.
struct NoStorage;

/// A manager of the garbage collector, the scheduler, and the namespace, workload and volume controllers, for the test
/// kit's `Simulation::controllers`. For another choice, build a manager with a [`Selection`].
///
/// If the cluster has no StorageClass, this creates the default class `standard`, whose volumes have no storage.
///
/// # Errors
/// If the server refuses to list or create that class.
pub async fn cluster_controllers(client: kube::Client) -> anyhow::Result<Manager> {
    let classes = Api::<StorageClass>::all(client.clone());
    if classes.list_metadata(&ListParams::default()).await?.items.is_empty() {
        let metadata =
            json!({"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
        let class = serde_json::from_value(json!({"metadata": metadata, "provisioner": PROVISIONER}))?;
        classes.create(&PostParams::default(), &class).await?;
    }
    let manager = Manager::builder("cluster-controllers").client(client).build().await?;
    CONTROLLERS.parse::<Selection>()?.add_to(&manager, &Config::default().provisioner(PROVISIONER, NoStorage))?;
    Ok(manager)
}

impl Provisioner for NoStorage {
    fn provision<'a>(
        &'a self,
        request: &'a VolumeRequest,
    ) -> BoxFuture<'a, Result<PersistentVolumeSpec, ProviderError>> {
        let source = HostPathVolumeSource { path: format!("/simulated/{}", request.name), type_: None };
        Box::pin(ready(Ok(PersistentVolumeSpec { host_path: Some(source), ..PersistentVolumeSpec::default() })))
    }

    fn delete<'a>(&'a self, _: &'a PersistentVolume) -> BoxFuture<'a, Result<(), ProviderError>> {
        Box::pin(ready(Ok(())))
    }
}
