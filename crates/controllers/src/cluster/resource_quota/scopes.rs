//! Which pods and claims a quota takes in.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, Pod, ResourceQuotaSpec, ScopedResourceSelectorRequirement as Scope,
};

const OF_CLAIMS: &str = "VolumeAttributesClass";

/// An object must be in them all.
pub(super) fn of(spec: &ResourceQuotaSpec) -> Vec<Scope> {
    let plain = spec.scopes.iter().flatten().map(|name| Scope {
        scope_name: name.clone(),
        operator: "Exists".into(),
        values: None,
    });
    plain
        .chain(spec.scope_selector.iter().flat_map(|selector| selector.match_expressions.iter().flatten()).cloned())
        .collect()
}

pub(super) fn admit_pod(scopes: &[Scope], pod: &Pod) -> anyhow::Result<bool> {
    let is_best_effort = pod.status.as_ref().is_some_and(|status| status.qos_class.as_deref() == Some("BestEffort"));
    scopes.iter().try_fold(true, |so_far, scope| {
        let admits = match &*scope.scope_name {
            "Terminating" => has_deadline(pod),
            "NotTerminating" => !has_deadline(pod),
            "BestEffort" => is_best_effort,
            "NotBestEffort" => !is_best_effort,
            "PriorityClass" => selects(scope, pod.spec.as_ref().and_then(|spec| spec.priority_class_name.as_ref())),
            "CrossNamespacePodAffinity" => looks_beyond_its_namespace(pod),
            OF_CLAIMS => false,
            other => anyhow::bail!("Lookout does not support the scope {other}"),
        };
        Ok(so_far && admits)
    })
}

pub(super) fn admit_claim(scopes: &[Scope], claim: &PersistentVolumeClaim) -> bool {
    let classes = attribute_classes(claim);
    scopes.iter().all(|scope| {
        scope.scope_name == OF_CLAIMS
            && if classes.is_empty() {
                selects(scope, None)
            } else {
                classes.iter().any(|class| selects(scope, Some(class)))
            }
    })
}

pub(super) fn has_deadline(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.active_deadline_seconds.is_some())
}

/// A claim on its way from one class to another is in both.
pub(super) fn attribute_classes(claim: &PersistentVolumeClaim) -> BTreeSet<String> {
    let (spec, status) = (claim.spec.as_ref(), claim.status.as_ref());
    let classes = [
        spec.and_then(|spec| spec.volume_attributes_class_name.clone()),
        status.and_then(|status| status.current_volume_attributes_class_name.clone()),
        status.and_then(|status| status.modify_volume_status.as_ref()?.target_volume_attributes_class_name.clone()),
    ];
    classes.into_iter().flatten().filter(|class| !class.is_empty()).collect()
}

fn selects(scope: &Scope, value: Option<&String>) -> bool {
    let is_listed = value.is_some_and(|value| scope.values.iter().flatten().any(|listed| listed == value));
    match &*scope.operator {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        _ => value.is_none(),
    }
}

fn looks_beyond_its_namespace(pod: &Pod) -> bool {
    let Some(affinity) = pod.spec.as_ref().and_then(|spec| spec.affinity.as_ref()) else { return false };
    let towards = affinity.pod_affinity.iter().map(|it| {
        (
            &it.required_during_scheduling_ignored_during_execution,
            &it.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let away = affinity.pod_anti_affinity.iter().map(|it| {
        (
            &it.required_during_scheduling_ignored_during_execution,
            &it.preferred_during_scheduling_ignored_during_execution,
        )
    });
    towards
        .chain(away)
        .flat_map(|(required, preferred)| {
            required.iter().flatten().chain(preferred.iter().flatten().map(|it| &it.pod_affinity_term))
        })
        .any(|term| {
            term.namespace_selector.is_some() || term.namespaces.as_ref().is_some_and(|names| !names.is_empty())
        })
}
