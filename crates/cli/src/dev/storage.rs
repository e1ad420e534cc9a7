//! The default StorageClass, whose volumes are folders beside the cluster's other files.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Context;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{HostPathVolumeSource, PersistentVolume, PersistentVolumeSpec};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use kube_lookout_controllers::{ProviderError, Provisioner, VolumeRequest};
use kube_lookout_testkit::ControlPlane;
use serde_json::json;

pub(super) const PROVISIONER: &str = "lookout/folder";

pub(super) struct Folders(PathBuf);

impl Folders {
    pub(super) fn within(plane: &ControlPlane) -> Self {
        Self(plane.directory().join("volumes"))
    }
}

impl Provisioner for Folders {
    fn provision<'a>(
        &'a self,
        request: &'a VolumeRequest,
    ) -> BoxFuture<'a, Result<PersistentVolumeSpec, ProviderError>> {
        Box::pin(async {
            let wanted = request.claim.spec.clone().unwrap_or_default();
            if wanted.selector.is_some()
                || wanted.data_source_ref.is_some()
                || wanted.volume_attributes_class_name.is_some_and(|name| !name.is_empty())
                || wanted.volume_mode.as_deref() == Some("Block")
            {
                return Err("it makes only empty folders, and so takes no selector, data source, attributes class or block mode".into());
            }
            let path = self.0.join(&request.name);
            tokio::fs::create_dir_all(&path).await?;
            let folder = HostPathVolumeSource { path: path.display().to_string(), type_: None };
            Ok(PersistentVolumeSpec { host_path: Some(folder), ..PersistentVolumeSpec::default() })
        })
    }

    /// It goes by the name, since anyone could write any path into a volume.
    fn delete<'a>(&'a self, volume: &'a PersistentVolume) -> BoxFuture<'a, Result<(), ProviderError>> {
        Box::pin(async {
            match tokio::fs::remove_dir_all(self.0.join(volume.name_any())).await {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
                _ => Ok(()),
            }
        })
    }
}

/// Only in a cluster that has no class yet, so that a user's own choice of a default survives a restart.
pub(super) async fn install_class(client: kube::Client) -> anyhow::Result<()> {
    let classes = Api::<StorageClass>::all(client);
    if classes.list_metadata(&Default::default()).await?.items.is_empty() {
        let metadata = json!({"name": "standard", "labels": {"tenancy.x-k8s.io/super.public": "true"}, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
        let class = serde_json::from_value(json!({"metadata": metadata, "provisioner": PROVISIONER}))?;
        classes.create(&PostParams::default(), &class).await.context("cannot create the default StorageClass")?;
    }
    Ok(())
}
