//! What a volume's source means for sharing a node: the disk that is attached, and who else may use it.

use k8s_openapi::api::core::v1::{PersistentVolumeSpec, Volume};

const EBS: &str = "ebs.csi.aws.com";
const PERSISTENT_DISK: &str = "pd.csi.storage.gke.io";
const AZURE_DISK: &str = "disk.csi.azure.com";
const CINDER: &str = "cinder.csi.openstack.org";
const PORTWORX: &str = "pxd.portworx.com";

/// A disk that counts against its CSI driver's limit on a node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Attachment {
    pub(super) driver: String,
    pub(super) id: String,
}

/// A disk that a pod names directly, and that two pods on one node can use only if both say so.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct DirectUse {
    disk: String,
    is_shared: bool,
}

/// A pod's volume and a PersistentVolume have the same fields for these sources, but no common type.
macro_rules! built_in_attachment {
    ($source:expr) => {{
        let all = [
            (EBS, $source.aws_elastic_block_store.as_ref().map(|it| &it.volume_id)),
            (PERSISTENT_DISK, $source.gce_persistent_disk.as_ref().map(|it| &it.pd_name)),
            (AZURE_DISK, $source.azure_disk.as_ref().map(|it| &it.disk_uri)),
            (CINDER, $source.cinder.as_ref().map(|it| &it.volume_id)),
            (PORTWORX, $source.portworx_volume.as_ref().map(|it| &it.volume_id)),
        ];
        all.into_iter().find_map(|(driver, id)| Some(Attachment { driver: driver.into(), id: id?.clone() }))
    }};
}

impl Attachment {
    pub(super) fn of_inline(volume: &Volume) -> Option<Self> {
        built_in_attachment!(volume)
    }

    pub(super) fn of_persistent(volume: &PersistentVolumeSpec) -> Option<Self> {
        let csi = volume.csi.as_ref().map(|csi| Self { driver: csi.driver.clone(), id: csi.volume_handle.clone() });
        csi.or_else(|| built_in_attachment!(volume))
    }

    /// For a disk that is still to be made. A built-in provisioner has been replaced by a CSI driver.
    pub(super) fn planned(provisioner: &str, id: String) -> Self {
        let driver = match provisioner.strip_prefix("kubernetes.io/") {
            Some("aws-ebs") => EBS,
            Some("gce-pd") => PERSISTENT_DISK,
            Some("azure-disk") => AZURE_DISK,
            Some("cinder") => CINDER,
            Some("portworx-volume") => PORTWORX,
            _ => provisioner,
        };
        Self { driver: driver.into(), id }
    }
}

impl DirectUse {
    pub(super) fn of(volume: &Volume) -> Vec<Self> {
        let new = |disk: String, read_only: Option<bool>| Self { disk, is_shared: read_only == Some(true) };
        let mut uses = Vec::new();
        uses.extend(volume.gce_persistent_disk.iter().map(|it| new(format!("gce {}", it.pd_name), it.read_only)));
        uses.extend(volume.aws_elastic_block_store.iter().map(|it| new(format!("ebs {}", it.volume_id), None)));
        uses.extend(volume.iscsi.iter().map(|it| new(format!("iscsi {}", it.iqn), it.read_only)));
        if let Some(rbd) = &volume.rbd {
            let pool = rbd.pool.as_deref().unwrap_or_default();
            uses.extend(
                rbd.monitors.iter().map(|monitor| new(format!("rbd {monitor} {pool} {}", rbd.image), rbd.read_only)),
            );
        }
        uses
    }

    pub(super) fn clashes(&self, other: &Self) -> bool {
        self.disk == other.disk && !(self.is_shared && other.is_shared)
    }
}
