//! Publishes the addresses of each Service's pods, as Endpoints and as EndpointSlices.
//!
//! A pass lists pods by the Service's selector. The runtime files that read in its reverse selector index, so a change
//! to a pod finds its Services without looking at any other.

mod member;
pub(crate) mod mirroring;
mod packing;
pub(crate) mod slices;
pub(crate) mod subsets;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

const HEADLESS: &str = "service.kubernetes.io/headless";
/// Lookout does not set it, and a proxy would take one left by upstream for the time of this change.
const TRIGGER_TIME: &str = "endpoints.kubernetes.io/last-change-trigger-time";

type Labels = BTreeMap<String, String>;

/// `None` if its endpoints are not for a controller to choose.
fn selecting(service: &Service) -> Option<&ServiceSpec> {
    let has_selector = |spec: &ServiceSpec| spec.selector.as_ref().is_some_and(|selector| !selector.is_empty());
    service.spec.as_ref().filter(|spec| has_selector(spec) && spec.type_.as_deref() != Some("ExternalName"))
}

fn is_headless(spec: &ServiceSpec) -> bool {
    spec.cluster_ip.as_deref() == Some("None")
}

/// The Service's own, with some more.
fn labels<const N: usize>(service: &Service, more: [(&str, &str); N]) -> Labels {
    let mut labels = service.labels().clone();
    labels.remove(HEADLESS);
    let headless = service.spec.as_ref().is_some_and(is_headless).then_some((HEADLESS, ""));
    labels.extend(more.into_iter().chain(headless).map(|(key, value)| (key.into(), value.into())));
    labels
}

/// The `metadata` of a merge patch that leaves exactly the new labels.
fn relabelled(old: &Labels, new: &Labels) -> Value {
    json!({"labels": replacing(old, new), "annotations": {TRIGGER_TIME: null}})
}

/// A merge patch that leaves exactly the new members.
fn replacing(old: &Labels, new: &Labels) -> Map<String, Value> {
    old.keys().chain(new.keys()).map(|key| (key.clone(), json!(new.get(key)))).collect()
}
