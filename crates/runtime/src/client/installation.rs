//! Finds out why a resource answers 404: its objects may have gone, or may be stored and not served.

use std::time::Duration;

use super::Discovery;
use super::transport::{self, escape};
use crate::ResourceType;
use crate::source::SourceError;

const DEADLINE: Duration = Duration::from_secs(20);
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Installation {
    /// Discovery has the resource or did not answer, or it has a CustomResourceDefinition.
    MayExist,
    /// Discovery lacks it, and the caller may not read its CustomResourceDefinition.
    Unconfirmed,
    /// Discovery lacks it, and it has no CustomResourceDefinition. That includes an aggregated API whose APIService has
    /// been deleted, since the cluster keeps no other record of one.
    Uninstalled,
}

/// Whether discovery lacks the resource at every version.
pub(crate) async fn is_unserved(client: &kube::Client, resource: &ResourceType) -> bool {
    Discovery::fetch(client).await.is_ok_and(|served| served.lacks(resource))
}

/// A definition whose versions all have `served: false` is not in discovery, but its objects are still stored.
pub(crate) async fn installation(client: &kube::Client, resource: &ResourceType) -> Installation {
    if !is_unserved(client, resource).await {
        return Installation::MayExist;
    }
    let name = format!("{}.{}", resource.api().plural, resource.api().group);
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", escape(&name));
    let request = transport::send(client, transport::get(&path, METADATA), Vec::new());
    match tokio::time::timeout(DEADLINE, request).await {
        Ok(Err(SourceError::Status(status))) => match status.code {
            404 if status.details.as_ref().is_some_and(|details| details.name == name) => Installation::Uninstalled,
            403 => Installation::Unconfirmed,
            _ => Installation::MayExist,
        },
        _ => Installation::MayExist,
    }
}
