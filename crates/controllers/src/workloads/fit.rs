//! Whether a pod may run on a node, and how well it suits, as far as the two alone can tell.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Node, NodeAffinity, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint, Toleration,
};

use crate::resources::Resources;

const SOFT: &str = "PreferNoSchedule";

/// The parts of a Node that decide what fits.
#[derive(Debug, PartialEq)]
pub(super) struct Offer {
    pub(super) name: String,
    pub(super) allocatable: Resources,
    pub(super) labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
}

/// What a pod asks of a node itself.
#[derive(Debug, PartialEq)]
pub(super) struct Wishes {
    node_selector: BTreeMap<String, String>,
    affinity: NodeAffinity,
    tolerations: Vec<Toleration>,
}

impl Offer {
    pub(super) fn new(node: Node) -> Self {
        let spec = node.spec.unwrap_or_default();
        let mut taints = spec.taints.unwrap_or_default();
        if spec.unschedulable == Some(true) {
            taints.push(Taint {
                key: "node.kubernetes.io/unschedulable".into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            });
        }
        let allocatable = Resources::read(node.status.and_then(|status| status.allocatable).as_ref());
        Self {
            name: node.metadata.name.unwrap_or_default(),
            allocatable,
            labels: node.metadata.labels.unwrap_or_default(),
            taints,
        }
    }

    /// A term that asks nothing matches nothing.
    pub(super) fn matches(&self, term: &NodeSelectorTerm) -> bool {
        let labels = term.match_expressions.iter().flatten().map(|rule| holds(rule, self.labels.get(&rule.key)));
        let fields = term
            .match_fields
            .iter()
            .flatten()
            .map(|rule| holds(rule, Some(&self.name).filter(|_| rule.key == "metadata.name")));
        labels.chain(fields).reduce(|all, one| all && one).unwrap_or(false)
    }

    /// A volume's affinity sees no field of a node, not even its name.
    pub(super) fn matches_labels(&self, term: &NodeSelectorTerm) -> bool {
        let labels = term.match_expressions.iter().flatten().map(|rule| holds(rule, self.labels.get(&rule.key)));
        let fields = term.match_fields.iter().flatten().map(|_| true);
        labels.chain(fields).reduce(|all, one| all && one).unwrap_or(false)
    }

    /// The first resource of which there is too little left.
    pub(super) fn shortage<'a>(&self, wanted: &'a Resources, used: &Resources) -> Option<&'a str> {
        wanted
            .iter()
            .find(|&(name, amount)| amount > 0 && used.get(name) + amount > self.allocatable.get(name))
            .map(|(name, _)| name)
    }

    /// From 0 to 1: how much would be left, and how evenly CPU and memory would be used.
    pub(super) fn roominess(&self, wanted: &Resources, used: &Resources) -> [f64; 2] {
        let fullness =
            |name| ((used.get(name) + wanted.get(name)) as f64 / self.allocatable.get(name).max(1) as f64).min(1.);
        let [cpu, memory, pods] = ["cpu", "memory", "pods"].map(fullness);
        [1. - (cpu + memory + pods) / 3., 1. - (cpu - memory).abs() / 2.]
    }
}

impl Wishes {
    pub(super) fn new(pod: PodSpec) -> Self {
        Self {
            node_selector: pod.node_selector.unwrap_or_default(),
            affinity: pod.affinity.and_then(|affinity| affinity.node_affinity).unwrap_or_default(),
            tolerations: pod.tolerations.unwrap_or_default(),
        }
    }

    pub(super) fn selects(&self, node: &Offer) -> bool {
        let required = self.affinity.required_during_scheduling_ignored_during_execution.as_ref();
        self.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && required.is_none_or(|required| required.node_selector_terms.iter().any(|term| node.matches(term)))
    }

    pub(super) fn barring_taint<'a>(&self, node: &'a Offer) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| taint.effect != SOFT && !self.tolerates(taint))
    }

    /// Whether a pod that is there already would be evicted.
    pub(super) fn is_evicted_from(&self, node: &Offer) -> bool {
        node.taints.iter().any(|taint| taint.effect == "NoExecute" && !self.tolerates(taint))
    }

    pub(super) fn discouraging_taints(&self, node: &Offer) -> usize {
        node.taints.iter().filter(|taint| taint.effect == SOFT && !self.tolerates(taint)).count()
    }

    pub(super) fn liking(&self, node: &Offer) -> i32 {
        let preferred = self.affinity.preferred_during_scheduling_ignored_during_execution.iter().flatten();
        preferred.filter(|wish| node.matches(&wish.preference)).map(|wish| wish.weight).sum()
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| tolerates(toleration, taint))
    }
}

fn holds(rule: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    match &*rule.operator {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        operator => value.zip(values.first()).is_some_and(|(value, bound)| compares(value, operator, bound)),
    }
}

fn compares(value: &str, operator: &str, bound: &str) -> bool {
    let numbers = value.parse::<i64>().ok().zip(bound.parse().ok());
    numbers.is_some_and(|(value, bound)| operator == "Gt" && value > bound || operator == "Lt" && value < bound)
}

pub(crate) fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let [key, value, effect, operator] = [&toleration.key, &toleration.value, &toleration.effect, &toleration.operator]
        .map(|text| text.as_deref().unwrap_or_default());
    let value_matches = match operator {
        "Exists" => true,
        "" | "Equal" => value == taint.value.as_deref().unwrap_or_default(),
        _ => compares(taint.value.as_deref().unwrap_or_default(), operator, value),
    };
    value_matches && ["", &taint.key].contains(&key) && ["", &taint.effect].contains(&effect)
}
