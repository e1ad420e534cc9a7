//! The server removes a pod in two writes: it sets the grace period to zero, and then deletes. A request that is cut between
//! them leaves the pod until someone deletes it again.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub(crate) fn is_half_deleted(metadata: &ObjectMeta) -> bool {
    has_no_grace(metadata) && metadata.finalizers.as_ref().is_none_or(Vec::is_empty)
}

/// Whether a delete without a grace period would change nothing.
pub(crate) fn awaits_only_finalizers(metadata: &ObjectMeta) -> bool {
    has_no_grace(metadata) && !is_half_deleted(metadata)
}

fn has_no_grace(metadata: &ObjectMeta) -> bool {
    metadata.deletion_grace_period_seconds == Some(0)
}
