//! Storage that is made for a claim, and claims that are made or bound for a pod.

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec};
use kube::ResourceExt;
use kube_lookout::Manager;
use kube_lookout_controllers::{Config, ProviderError, Provisioner, Selection, VolumeRequest};
use kube_lookout_testkit::simulation::{Fault, Outside, Result, Simulation};
use serde_json::json;

use crate::built_in::{RUNS, running_pods, simulation};
use crate::objects::{claim, class, pod, pod_with_scratch, volume};

/// The names of the disks that exist.
struct Disks(Outside<BTreeSet<String>>);

impl Provisioner for Disks {
    fn provision<'a>(
        &'a self,
        request: &'a VolumeRequest,
    ) -> BoxFuture<'a, std::result::Result<PersistentVolumeSpec, ProviderError>> {
        Box::pin(async {
            // An error may mean that there is no disk, so it asks until it knows.
            while self.0.call("make disk", |disks| disks.insert(request.name.clone())).await.is_err() {}
            Ok(serde_json::from_value(json!({"hostPath": {"path": "/none"}}))?)
        })
    }

    fn delete<'a>(&'a self, volume: &'a PersistentVolume) -> BoxFuture<'a, std::result::Result<(), ProviderError>> {
        Box::pin(async { Ok(self.0.call("delete disk", |disks| _ = disks.remove(&volume.name_any())).await?) })
    }
}

#[test]
fn no_storage_outlives_its_claim() {
    let binder = async |client, disks| -> Result<Manager> {
        let manager = Manager::builder("controllers").client(client).build().await?;
        "volume-binder"
            .parse::<Selection>()?
            .add_to(&manager, &Config::default().provisioner("example.com/disks", Disks(disks)))?;
        Ok(manager)
    };
    Simulation::with_outside(BTreeSet::new, binder).runs(RUNS * 5).explore(async |cluster| {
        cluster.apply_object(&class("disks", "example.com/disks", json!({}))).await?;
        cluster.apply_object(&claim("data", "disks", "1Gi", json!({}))).await?;
        cluster.delete::<PersistentVolumeClaim>("data").await?;
        cluster.settle().await?;
        assert_eq!(cluster.outside(BTreeSet::len), 0);
        Ok(())
    });
}

#[test]
fn ephemeral_volume() {
    simulation("ephemeral-volume", "").explore(async |cluster| {
        cluster.apply_object(&pod_with_scratch("web")).await?;
        cluster.settle().await?;
        assert!(cluster.get::<PersistentVolumeClaim>("web-data").await?.is_some());
        Ok(())
    });
}

#[test]
fn the_scheduler_has_a_claim_bound_where_its_pod_goes() {
    // A claim that is made again finds its volume released.
    simulation("scheduler", "volume-binder").nodes(2).without(Fault::Recreate).explore(async |cluster| {
        let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-2"]});
        let affinity = json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}});
        for object in [
            class("local", "kubernetes.io/no-provisioner", json!({"volumeBindingMode": "WaitForFirstConsumer"})),
            volume("disk", "local", "1Gi", affinity),
            claim("data", "local", "1Gi", json!({})),
            pod(
                "web",
                json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}}),
            ),
        ] {
            cluster.apply_object(&object).await?;
        }
        cluster.settle().await?;
        assert_eq!(running_pods(cluster).await?, 1);
        Ok(())
    });
}
