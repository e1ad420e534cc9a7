//! A DaemonSet's pod: what is added to the template, and which node a pod is for.

use k8s_openapi::api::core::v1::{NodeAffinity, Pod, PodSpec, Toleration};
use kube_lookout::Object;
use kube_lookout::cache::DecodeError;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::workloads::revisions::Revision;

pub(super) const HASH: &str = "controller-revision-hash";
pub(super) const GENERATION: &str = "pod-template-generation";
const NODE_NAME: &str = "metadata.name";

/// Those of the template, and those that keep a daemon on a node that is in trouble.
pub(super) fn tolerations(spec: &PodSpec) -> Vec<Toleration> {
    let always = [
        ("not-ready", "NoExecute"),
        ("unreachable", "NoExecute"),
        ("disk-pressure", "NoSchedule"),
        ("memory-pressure", "NoSchedule"),
        ("pid-pressure", "NoSchedule"),
        ("unschedulable", "NoSchedule"),
    ];
    let without_network = (spec.host_network == Some(true)).then_some(("network-unavailable", "NoSchedule"));
    let mut all = spec.tolerations.clone().unwrap_or_default();
    for (name, effect) in always.into_iter().chain(without_network) {
        let added = Toleration {
            key: Some(format!("node.kubernetes.io/{name}")),
            operator: Some("Exists".into()),
            effect: Some(effect.into()),
            ..Toleration::default()
        };
        match all.iter_mut().find(|own| Toleration { toleration_seconds: None, ..Toleration::clone(own) } == added) {
            Some(own) => *own = added,
            None => all.push(added),
        }
    }
    all
}

/// The scheduler binds it, and its affinity leaves only the one node.
pub(super) fn manifest(
    prefix: &str,
    revision: &Revision,
    generation: Option<&str>,
    tolerations: &[Toleration],
    node: &str,
) -> Value {
    let mut pod = revision.template.pod(prefix);
    pod["metadata"]["labels"][HASH] = json!(revision.hash);
    if let Some(generation) = generation {
        pod["metadata"]["labels"][GENERATION] = json!(generation);
    }
    pod["spec"]["tolerations"] = json!(tolerations);
    let term = json!({"matchFields": [{"key": NODE_NAME, "operator": "In", "values": [node]}]});
    pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
        json!({"nodeSelectorTerms": [term]});
    pod
}

/// The node that an unbound pod's affinity names.
pub(super) fn target(pod: &Object<Pod>) -> Result<Option<String>, DecodeError> {
    #[derive(Deserialize)]
    struct View {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        affinity: Option<Affinity>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Affinity {
        node_affinity: Option<NodeAffinity>,
    }
    let affinity = pod.view::<View>()?.spec.affinity.and_then(|it| it.node_affinity);
    let required = affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution);
    let terms = required.into_iter().flat_map(|it| it.node_selector_terms);
    let rule = terms
        .flat_map(|term| term.match_fields.unwrap_or_default())
        .find(|it| it.key == NODE_NAME && it.operator == "In");
    Ok(rule.and_then(|rule| rule.values?.into_iter().next()))
}
