//! The pods that wait for a node, and when each is tried again. No I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube_lookout::ObjectKey;
use kube_lookout::hash::HashMap;

use super::choice::Needs;
use super::fit::Offer;
use super::profile::{Labels, Profile};
use super::storage::{Claim, Volume};
use super::world::World;

type Uid = String;

/// After this many failures a pod goes last, or it would take the same room again each time, and keep it from the rest.
const MOST_FAILURES_IN_TURN: u32 = 3;

/// Higher priority first, then older.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    goes_last: bool,
    priority: Reverse<i32>,
    created: Option<Timestamp>,
    uid: Uid,
}

#[derive(Default)]
pub(super) struct Model {
    scheduler_name: String,
    world: World,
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
    pub(super) fn new(scheduler_name: String) -> Self {
        Self { scheduler_name, ..Self::default() }
    }

    pub(super) fn set_node(&mut self, key: &ObjectKey, offer: Option<Offer>) {
        if store(&mut self.world.nodes, key.name().into(), offer) {
            self.unpark(|_| true);
        }
    }

    pub(super) fn set_namespace(&mut self, key: &ObjectKey, labels: Option<Labels>) {
        if store(&mut self.world.namespaces, key.name().into(), labels) {
            self.unpark(|_| true);
        }
    }

    pub(super) fn set_claim(&mut self, key: &ObjectKey, claim: Option<Claim>) {
        if store(&mut self.world.storage.claims, key.clone(), claim) {
            self.unpark(|pod| !pod.profile.claims.is_empty());
        }
    }

    pub(super) fn set_volume(&mut self, key: &ObjectKey, volume: Option<Volume>) {
        if store(&mut self.world.storage.volumes, key.name().into(), volume) {
            self.unpark(|pod| !pod.profile.claims.is_empty());
        }
    }

    pub(super) fn set_pod(&mut self, key: ObjectKey, uid: &str, mut pod: Pod) {
        let spec = pod.spec.take().unwrap_or_default();
        let is_ours = spec.scheduler_name.as_ref() == Some(&self.scheduler_name) && spec.scheduling_gates.is_none();
        let profile = Profile::new(&pod, &spec);
        if matches!(pod.status.and_then(|status| status.phase).as_deref(), Some("Succeeded" | "Failed")) {
            self.remove_pod(uid);
        } else if let Some(node) = &spec.node_name {
            self.stop_waiting(uid);
            self.place(uid, node, Arc::new(profile));
        } else if is_ours && !profile.is_terminating {
            let (priority, created) = (Reverse(spec.priority.unwrap_or(0)), pod.metadata.creation_timestamp);
            let turn = Turn { goes_last: false, priority, created: created.map(|time| time.0), uid: uid.into() };
            self.wait(Waiting { key, turn, needs: Needs::new(profile, spec), failures: 0 });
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
        let (uid, pod) = (turn.uid.clone(), &self.waiting[&turn.uid]);
        let (key, node, profile) = (pod.key.clone(), pod.needs.choose(&self.world), pod.needs.profile.clone());
        match &node {
            Ok(node) => self.place(&uid, node, profile),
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
        if let Some(pod) = self.waiting.get_mut(uid) {
            self.parked.remove(&pod.turn);
            self.ready.remove(&pod.turn);
            pod.turn.goes_last = pod.failures >= MOST_FAILURES_IN_TURN;
            self.ready.insert(pod.turn.clone());
            self.release(uid);
        }
    }

    /// Ends the back-off of a pod that could not be marked. It may have been given a node since, and then keeps that.
    pub(super) fn retry_if_parked(&mut self, uid: &str) {
        self.ready.extend(self.waiting.get(uid).and_then(|pod| self.parked.take(&pod.turn)));
    }

    fn wait(&mut self, pod: Waiting) {
        let uid = pod.turn.uid.clone();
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

    fn place(&mut self, uid: &str, node: &str, profile: Arc<Profile>) {
        if !self.world.has(uid, node, &profile) {
            self.release(uid);
            self.world.place(uid, node, profile);
            self.unpark(Needs::depends_on_others);
        }
    }

    fn release(&mut self, uid: &str) {
        if self.world.release(uid) {
            self.unpark(|_| true);
        }
    }

    fn unpark(&mut self, may_fit_now: fn(&Needs) -> bool) {
        self.ready.extend(self.parked.extract_if(.., |turn| may_fit_now(&self.waiting[&turn.uid].needs)));
    }
}

/// Gives whether anything changed.
fn store<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> bool {
    let is_news = map.get(&key) != value.as_ref();
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    is_news
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn add_node(model: &mut Model, name: &str, cpu: &str, spec: &Value) {
        let metadata = json!({"name": name, "labels": {"name": name}});
        let node = json!({"metadata": metadata, "spec": spec, "status": {"allocatable": {"cpu": cpu, "pods": "9"}}});
        model.set_node(&ObjectKey::new("", name), Some(Offer::new(serde_json::from_value(node).unwrap())));
    }

    /// A pod that needs one CPU.
    fn add_pod(model: &mut Model, name: &str, mut spec: Value) {
        spec["schedulerName"] = json!("");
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
    fn pods_whose_bindings_keep_failing_give_way_to_a_lesser_one() {
        let mut model = Model::default();
        add_node(&mut model, "n", "1", &json!({}));
        for (name, priority) in [("a", 9), ("b", 5), ("c", 0)] {
            add_pod(&mut model, name, json!({"priority": priority}));
        }
        for name in ["a", "b"] {
            for failures in 1..=MOST_FAILURES_IN_TURN {
                assert_eq!(decisions(&mut model)[0], format!("{name}: n"));
                assert_eq!(model.write_failed(name), Some(failures));
                model.retry(name);
            }
        }
        assert_eq!(decisions(&mut model)[0], "c: n");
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
        add_pod(&mut model, "d", json!({"resourceClaims": [{"name": "gpu"}]}));
        let expected = [
            "a: tainted",
            "b: 0/3 nodes are available; 1 not matching the nodeSelector or node affinity; 1 with the untolerated taint gpu; \
             1 with the untolerated taint node.kubernetes.io/unschedulable",
            "d: Lookout's scheduler does not support spec.resourceClaims",
        ];
        assert_eq!(decisions(&mut model), expected);
        add_pod(&mut model, "c", json!({}));
        assert_eq!(decisions(&mut model), ["c: plain"]);
    }
}
