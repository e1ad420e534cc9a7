//! What all the controllers' writes have in common.

use kube::api::{PatchParams, PostParams};

const FIELD_MANAGER: &str = "lookout";

pub(crate) fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

pub(crate) fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

/// Passes over a write that lost a race: its target has changed, gone, or come to exist. It needs no retry, because the
/// winning change is on its way to the cache and brings another pass.
pub(crate) fn unless_outdated<T>(written: kube::Result<T>) -> kube::Result<()> {
    match written {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        _ => written.map(drop),
    }
}

pub(crate) fn is_namespace_terminating(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "NamespaceTerminating")
}

/// The server's own words, for a condition's message.
pub(crate) fn message(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        _ => kube_lookout::report(error),
    }
}
