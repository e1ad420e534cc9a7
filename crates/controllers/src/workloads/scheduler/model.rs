//! The nodes, what is on them, and the pods that wait. No I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube_lookout::ObjectKey;

use super::fit::{Needs, Offer};
use super::resources::Resources;

const SCHEDULER_NAME: &str = "default-scheduler";

type Uid = String;
/// Higher priority first, then older.
type Turn = (Reverse<i32>, Option<Timestamp>, Uid);

#[derive(Default)]
pub(super) struct Model {
    nodes: BTreeMap<String, Offer>,
    /// Apart from `nodes`, because pods may come before their node or outlast it.
    used: HashMap<String, Resources>,
    /// Bound pods, and those assumed to be while their binding is on its way.
    placed: HashMap<Uid, (String, Resources)>,
    /// Pods that the cache shows as unbound. Each is in `ready` or `parked`, or else is assumed or backing off.
    waiting: HashMap<Uid, Waiting>,
    ready: BTreeSet<Turn>,
    /// Pods that fit nowhere, until something changes.
    parked: BTreeSet<Turn>,
}

struct Waiting {
    key: ObjectKey,
    turn: Turn,
    needs: Needs,
    failures: u32,
}

pub(super) struct Decision {
    pub(super) key: ObjectKey,
    pub(super) uid: Uid,
    /// The node, or why there is none.
    pub(super) node: Result<String, String>,
}

impl Model {
    pub(super) fn set_node(&mut self, name: &str, offer: Option<Offer>) {
        if self.nodes.get(name) != offer.as_ref() {
            match offer {
                Some(offer) => self.nodes.insert(name.into(), offer),
                None => self.nodes.remove(name),
            };
            self.unpark();
        }
    }

    pub(super) fn set_pod(&mut self, key: ObjectKey, uid: &str, pod: Pod) {
        let spec = pod.spec.unwrap_or_default();
        let is_ours = spec.scheduler_name.as_deref() == Some(SCHEDULER_NAME) && spec.scheduling_gates.is_none();
        if matches!(pod.status.and_then(|status| status.phase).as_deref(), Some("Succeeded" | "Failed")) {
            self.remove_pod(uid);
        } else if let Some(node) = &spec.node_name {
            self.stop_waiting(uid);
            self.place(uid, (node.clone(), Resources::requested_by(&spec)));
        } else if is_ours && pod.metadata.deletion_timestamp.is_none() {
            let turn =
                (Reverse(spec.priority.unwrap_or(0)), pod.metadata.creation_timestamp.map(|time| time.0), uid.into());
            self.wait(Waiting { key, turn, needs: Needs::new(spec), failures: 0 });
        } else {
            self.remove_pod(uid);
        }
    }

    pub(super) fn remove_pod(&mut self, uid: &str) {
        self.stop_waiting(uid);
        self.release(uid);
    }

    /// Decides about the next pod. If it gets a node, it counts as being there from now on.
    pub(super) fn decide(&mut self) -> Option<Decision> {
        let turn = self.ready.pop_first()?;
        let (uid, pod) = (turn.2.clone(), &self.waiting[&turn.2]);
        let (key, node, resources) = (pod.key.clone(), self.best_node(&pod.needs), pod.needs.resources.clone());
        match &node {
            Ok(node) => self.place(&uid, (node.clone(), resources)),
            Err(_) => _ = self.parked.insert(turn),
        }
        Some(Decision { key, uid, node })
    }

    /// Gives how many times in a row the pod's writes have failed, if it still waits.
    pub(super) fn write_failed(&mut self, uid: &str) -> Option<u32> {
        let pod = self.waiting.get_mut(uid)?;
        pod.failures = pod.failures.saturating_add(1);
        Some(pod.failures)
    }

    /// Ends a back-off. The room was kept until now, because a binding whose reply was lost may have worked.
    pub(super) fn retry(&mut self, uid: &str) {
        if let Some(pod) = self.waiting.get(uid) {
            self.parked.remove(&pod.turn);
            self.ready.insert(pod.turn.clone());
            self.release(uid);
        }
    }

    fn wait(&mut self, pod: Waiting) {
        let uid = pod.turn.2.clone();
        match self.waiting.get_mut(&uid) {
            Some(known) if known.needs == pod.needs => {}
            Some(known) => {
                known.needs = pod.needs;
                self.ready.extend(self.parked.take(&known.turn));
            }
            None => {
                self.ready.insert(pod.turn.clone());
                self.waiting.insert(uid, pod);
            }
        }
    }

    fn stop_waiting(&mut self, uid: &str) {
        if let Some(pod) = self.waiting.remove(uid) {
            self.ready.remove(&pod.turn);
            self.parked.remove(&pod.turn);
        }
    }

    fn place(&mut self, uid: &str, placement: (String, Resources)) {
        if self.placed.get(uid) != Some(&placement) {
            self.release(uid);
            self.used.entry(placement.0.clone()).or_default().add(&placement.1);
            self.placed.insert(uid.into(), placement);
        }
    }

    fn release(&mut self, uid: &str) {
        let Some((node, resources)) = self.placed.remove(uid) else { return };
        let used = self.used.entry(node.clone()).or_default();
        used.subtract(&resources);
        if used.get("pods") == 0 {
            self.used.remove(&node);
        }
        self.unpark();
    }

    fn unpark(&mut self) {
        self.ready.extend(std::mem::take(&mut self.parked));
    }

    /// The least full node that the pod fits on.
    fn best_node(&self, pod: &Needs) -> Result<String, String> {
        if let Some(feature) = pod.unsupported {
            return Err(format!("Lookout's scheduler does not support {feature}"));
        }
        let (nothing, mut objections) = (Resources::default(), BTreeMap::<String, usize>::new());
        let fitting = self.nodes.iter().filter_map(|(name, node)| {
            let used = self.used.get(name).unwrap_or(&nothing);
            if let Some(objection) = node.objection(pod, used) {
                *objections.entry(objection).or_default() += 1;
                return None;
            }
            let share = |name| {
                (used.get(name) + pod.resources.get(name)).saturating_mul(1 << 20) / node.allocatable.get(name).max(1)
            };
            Some((["cpu", "memory", "pods"].map(share).into_iter().fold(0, u128::saturating_add), name))
        });
        let best = fitting.min();
        best.map(|(_, name)| name.clone()).ok_or_else(|| {
            let reasons: String =
                objections.iter().map(|(objection, count)| format!("; {count} {objection}")).collect();
            format!("0/{} nodes are available{reasons}", self.nodes.len())
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn add_node(model: &mut Model, name: &str, cpu: &str, spec: &Value) {
        let metadata = json!({"labels": {"name": name}});
        let node = json!({"metadata": metadata, "spec": spec, "status": {"allocatable": {"cpu": cpu, "pods": "9"}}});
        model.set_node(name, Some(Offer::new(serde_json::from_value(node).unwrap())));
    }

    /// A pod that needs one CPU.
    fn add_pod(model: &mut Model, name: &str, mut spec: Value) {
        spec["schedulerName"] = json!(SCHEDULER_NAME);
        spec["containers"] = json!([{"name": "c", "resources": {"requests": {"cpu": "1"}}}]);
        model.set_pod(
            ObjectKey::new("ns", name),
            name,
            serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap(),
        );
    }

    fn decisions(model: &mut Model) -> Vec<String> {
        std::iter::from_fn(|| model.decide())
            .map(|pod| format!("{}: {}", pod.uid, pod.node.unwrap_or_else(|why| why)))
            .collect()
    }

    #[test]
    fn an_assumed_pod_counts_once_and_freed_room_goes_to_the_highest_priority() {
        let mut model = Model::default();
        add_node(&mut model, "n", "2", &json!({}));
        add_pod(&mut model, "a", json!({}));
        assert_eq!(decisions(&mut model), ["a: n"]);
        add_pod(&mut model, "a", json!({"nodeName": "n"}));
        for (name, priority) in [("b", 0), ("c", 5), ("d", 9)] {
            add_pod(&mut model, name, json!({"priority": priority}));
        }
        let full = |name| format!("{name}: 0/1 nodes are available; 1 with insufficient cpu");
        assert_eq!(decisions(&mut model), ["d: n".into(), full("c"), full("b")]);
        model.remove_pod("a");
        assert_eq!(decisions(&mut model), ["c: n".into(), full("b")]);
    }

    #[test]
    fn a_failed_binding_gives_its_room_back() {
        let mut model = Model::default();
        add_node(&mut model, "n", "1", &json!({}));
        add_pod(&mut model, "a", json!({}));
        assert_eq!(decisions(&mut model), ["a: n"]);
        assert_eq!(model.write_failed("a"), Some(1));
        model.retry("a");
        assert_eq!(decisions(&mut model), ["a: n"]);
    }

    #[test]
    fn selectors_taints_gates_and_unsupported_rules_are_respected() {
        let mut model = Model::default();
        add_node(&mut model, "cordoned", "9", &json!({"unschedulable": true}));
        add_node(&mut model, "plain", "9", &json!({}));
        add_node(
            &mut model,
            "tainted",
            "9",
            &json!({"taints": [{"key": "gpu", "value": "a", "effect": "NoSchedule"}]}),
        );
        let tolerating =
            |value| json!({"nodeSelector": {"name": "tainted"}, "tolerations": [{"key": "gpu", "value": value}]});
        add_pod(&mut model, "a", tolerating("a"));
        add_pod(&mut model, "b", tolerating("b"));
        add_pod(&mut model, "c", json!({"schedulingGates": [{"name": "wait"}]}));
        add_pod(&mut model, "d", json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "v"}}]}));
        let expected = [
            "a: tainted",
            "b: 0/3 nodes are available; 1 not matching the nodeSelector; 1 with the untolerated taint gpu; \
             1 with the untolerated taint node.kubernetes.io/unschedulable",
            "d: Lookout's scheduler does not support volume claims",
        ];
        assert_eq!(decisions(&mut model), expected);
        add_pod(&mut model, "c", json!({}));
        assert_eq!(decisions(&mut model), ["c: plain"]);
    }
}
