use serde_json::{Value, json};

use super::*;
use crate::workloads::scheduler::storage::{Claim, Class, Volume};

fn add_node(model: &mut Model, name: &str, cpu: &str, spec: &Value) {
    let metadata = json!({"name": name, "labels": {"name": name}});
    let node = json!({"metadata": metadata, "spec": spec, "status": {"allocatable": {"cpu": cpu, "pods": "9"}}});
    model.set_node(&ObjectKey::new("", name), Some(Offer::new(serde_json::from_value(node).unwrap())));
}

/// A pod that needs one CPU.
fn add_pod(model: &mut Model, name: &str, mut spec: Value) {
    spec["schedulerName"] = json!("");
    if spec["preemptionPolicy"].is_null() {
        spec["preemptionPolicy"] = json!("Never");
    }
    spec["containers"] = json!([{"name": "c", "resources": {"requests": {"cpu": "1"}}}]);
    model.set_pod(
        ObjectKey::new("", name),
        name,
        serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap(),
    );
}

fn decisions(model: &mut Model) -> Vec<String> {
    std::iter::from_fn(|| model.decide())
        .map(|pod| match pod.verdict {
            Verdict::Bind(node) => format!("{}: {node}", pod.uid),
            Verdict::Reserve(node, writes) => format!("{}: {node} after {} writes", pod.uid, writes.len()),
            Verdict::Unschedulable(_, Some(Preemption { node, victims })) => {
                format!("{}: {node} without {:?}", pod.uid, Vec::from_iter(victims.iter().map(|(_, uid)| uid)))
            }
            Verdict::Unschedulable(why, None) => format!("{}: {why}", pod.uid),
        })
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
    add_node(&mut model, "tainted", "9", &json!({"taints": [{"key": "gpu", "value": "a", "effect": "NoSchedule"}]}));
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

fn parse<K: serde::de::DeserializeOwned>(object: Value) -> K {
    serde_json::from_value(object).unwrap()
}

/// A claim of the class `late`. It is bound to a volume of its name, if that is given.
fn add_claim(model: &mut Model, name: &str, volume: Option<Value>) {
    let mut claim = json!({"metadata": {"name": name, "namespace": ""}, "spec": {"storageClassName": "late"}});
    if let Some(volume) = volume {
        claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
        claim["spec"]["volumeName"] = json!(name);
        model.set_volume(&ObjectKey::new("", name), Some(Volume::new(parse(volume))));
    }
    model.set_storage(|storage| &mut storage.claims, ObjectKey::new("", name), Some(Claim::new(parse(claim))));
}

fn mounting(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

#[test]
fn a_volume_is_within_reach_by_either_spelling_of_its_zone() {
    let [old, new] = ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"];
    for (on_volume, on_node, reaches) in [
        (old, json!({old: "b"}), true),
        (old, json!({new: "b"}), true),
        (old, json!({new: "c"}), false),
        (new, json!({old: "b"}), false),
        (new, json!({"topology.kubernetes.io/region": "b"}), false),
        (new, json!({}), true),
    ] {
        let volume = Volume::new(parse(json!({"metadata": {"labels": {on_volume: "a__b"}}})));
        let node = Offer::new(parse(json!({"metadata": {"labels": on_node}})));
        assert_eq!(volume.is_within_reach(&node), reaches, "{on_volume} {on_node}");
    }
}

#[test]
fn limits_count_each_disk_once_and_a_disk_has_one_writer() {
    let mut model = Model::default();
    add_node(&mut model, "n", "9", &json!({}));
    model.set_storage(|storage| &mut storage.limits, "n".into(), Some([("ebs.csi.aws.com".into(), 2)].into()));
    for name in ["one", "two"] {
        let source = json!({"csi": {"driver": "ebs.csi.aws.com", "volumeHandle": name}});
        add_claim(&mut model, name, Some(json!({"metadata": {}, "spec": source})));
    }
    let direct = json!({"volumes": [{"name": "data", "awsElasticBlockStore": {"volumeID": "direct"}}]});
    for (name, spec) in
        [("a", mounting("one")), ("b", direct.clone()), ("c", mounting("one")), ("d", mounting("two")), ("e", direct)]
    {
        add_pod(&mut model, name, spec);
    }
    let refused = |name, why| format!("{name}: 0/1 nodes are available; 1 {why}");
    let expected = [refused("d", "at the limit of attached volumes"), refused("e", "with one of its disks in use")];
    assert_eq!(decisions(&mut model), [&["a: n", "b: n", "c: n"].map(String::from)[..], &expected].concat());
}

#[test]
fn a_pod_keeps_its_room_while_its_claim_is_bound_and_takes_no_other_pods_ephemeral_claim() {
    let mut model = Model::default();
    add_node(&mut model, "n", "1", &json!({}));
    let class =
        parse(json!({"metadata": {}, "provisioner": "example.com/a", "volumeBindingMode": "WaitForFirstConsumer"}));
    model.set_storage(|storage| &mut storage.classes, "late".into(), Some(Class::new(class)));
    add_claim(&mut model, "c-data", None);
    add_pod(&mut model, "a", mounting("c-data"));
    add_pod(&mut model, "b", json!({}));
    add_pod(&mut model, "c", json!({"volumes": [{"name": "data", "ephemeral": {}}]}));
    let waiting =
        ["b: 0/1 nodes are available; 1 with insufficient cpu", "c: the claim c-data was not made for this pod"];
    assert_eq!(decisions(&mut model), [&["a: n after 1 writes"], &waiting[..]].concat());
    add_claim(&mut model, "c-data", Some(json!({"metadata": {}})));
    assert_eq!(decisions(&mut model), ["a: n", waiting[1]]);
}

#[test]
fn a_pod_stays_with_the_node_that_it_has_reserved_and_a_volume_is_free_again_when_its_pod_goes() {
    let mut model = Model::default();
    add_node(&mut model, "n", "2", &json!({}));
    let class = json!({"metadata": {}, "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    model.set_storage(|storage| &mut storage.classes, "late".into(), Some(Class::new(parse(class))));
    let volume =
        json!({"metadata": {"name": "v"}, "spec": {"storageClassName": "late"}, "status": {"phase": "Available"}});
    model.set_volume(&ObjectKey::new("", "v"), Some(Volume::new(parse(volume))));
    for name in ["a", "b"] {
        add_claim(&mut model, name, None);
        add_pod(&mut model, name, mounting(name));
    }
    assert_eq!(
        decisions(&mut model),
        ["a: n after 1 writes", "b: 0/1 nodes are available; 1 with no volume for a claim"]
    );
    add_node(&mut model, "larger", "9", &json!({}));
    assert_eq!(decisions(&mut model)[0], "a: n after 1 writes");
    model.remove_pod("a");
    assert_eq!(decisions(&mut model), ["b: larger after 1 writes"]);
}

#[test]
fn the_least_important_pod_is_preempted_once_and_its_room_is_kept() {
    let mut model = Model::default();
    for (node, priority) in [("m", 5), ("n", 1)] {
        add_node(&mut model, node, "2", &json!({}));
        add_pod(&mut model, &format!("{node}-low"), json!({"nodeName": node, "priority": priority}));
        add_pod(&mut model, &format!("{node}-middle"), json!({"nodeName": node, "priority": 6}));
    }
    add_pod(&mut model, "urgent", json!({"priority": 9, "preemptionPolicy": "PreemptLowerPriority"}));
    assert_eq!(decisions(&mut model), [r#"urgent: n without ["n-low"]"#]);
    add_node(&mut model, "small", "0", &json!({}));
    assert_eq!(decisions(&mut model), ["urgent: n without []"]);
    add_pod(&mut model, "a-rival", json!({"priority": 9}));
    model.remove_pod("n-low");
    assert_eq!(decisions(&mut model), ["a-rival: 0/3 nodes are available; 3 with insufficient cpu", "urgent: n"]);
}
