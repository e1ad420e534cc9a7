use serde_json::{Value, json};

use crate::objects::{NAMES, budget, claim, class, list, merged, object, pod, pod_spec, volume, workload};
use crate::scenario::{Scenario, Side, until};

const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

/// A scenario with nodes that only its own pods tolerate. A node's zone is the first letter of its name.
pub(crate) struct Yard {
    pub(crate) test: Scenario,
    pub(crate) prefix: String,
}

impl Yard {
    pub(crate) fn new(nodes: &[&str]) -> Self {
        let test = Scenario::new();
        let this = Self { prefix: test.namespace(), test };
        nodes.iter().for_each(|name| this.add_node(name));
        this
    }

    /// It has four CPUs.
    pub(crate) fn add_node(&self, suffix: &str) {
        let name = self.node(suffix);
        let labels = json!({"lookout/simulated": "true", "yard": self.prefix, HOST: name, ZONE: suffix[..1], "rank": suffix[1..]});
        let taints = json!([{"key": "yard", "value": self.prefix, "effect": "NoSchedule"}]);
        let node = object(
            "v1",
            "Node",
            &name,
            json!({"metadata": {"labels": labels}, "spec": {"taints": taints}, "status": {"capacity": {"cpu": 4}}}),
        );
        self.test.each(|side| side.run_with_input(["create", "-f=-"], node.to_string()).unwrap());
        self.test.shows(&format!("node {name}"), "{.spec.taints[*].key}", "yard");
    }

    pub(crate) fn node(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.prefix)
    }

    pub(crate) fn spec(&self, more: Value) -> Value {
        merged(
            json!({"nodeSelector": {"yard": self.prefix}, "tolerations": [{"key": "yard", "value": self.prefix}]}),
            more,
        )
    }

    pub(crate) fn pod(&self, name: &str, spec: Value) -> Value {
        let app = name.split('-').next();
        pod(name, json!({"metadata": {"labels": {"app": app}}, "spec": self.spec(spec)}))
    }

    /// Waits until the pods of an app are on these nodes. `-` stands for one that was found unschedulable.
    pub(crate) fn places(&self, app: &str, nodes: &str) {
        let expected = Vec::from_iter(
            nodes.split(' ').map(|suffix| if suffix == "-" { "Unschedulable".into() } else { self.node(suffix) }),
        );
        let path = "{range .items[*]}{.spec.nodeName}{.status.conditions[?(@.type=='PodScheduled')].reason} {end}";
        self.test.shows(&format!("pods -l app={app}"), path, &expected.join(" "));
    }

    pub(crate) fn place(&self, name: &str, spec: Value, node: &str) {
        self.test.put(&self.pod(name, spec));
        self.places(name, node);
    }
}

fn required(affinity: &str, rule: impl serde::Serialize) -> Value {
    json!({"affinity": {affinity: {"requiredDuringSchedulingIgnoredDuringExecution": rule}}})
}

fn preferred(affinity: &str, wish: Value) -> Value {
    json!({"affinity": {affinity: {"preferredDuringSchedulingIgnoredDuringExecution": [merged(json!({"weight": 100}), wish)]}}})
}

fn term(app: &str, topology: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology})
}

fn expression(key: &str, operator: &str, value: &str) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]})
}

#[test]
fn a_node_takes_exactly_what_fits_and_new_room_goes_to_the_highest_priority() {
    let yard = Yard::new(&["a1"]);
    yard.test.put(&object(
        "scheduling.k8s.io/v1",
        "PriorityClass",
        &yard.prefix,
        json!({"value": 100, "preemptionPolicy": "Never"}),
    ));
    yard.test.put(&list((0..10).map(|number| yard.pod(&format!("low-{number}"), pod_spec("1")))));
    yard.places("low", "a1 a1 a1 a1 - - - - - -");
    yard.place("high", merged(pod_spec("3"), json!({"priorityClassName": yard.prefix})), "-");
    yard.add_node("a2");
    // Upstream may try a low one first while the high one backs off, so only the total is common to both.
    let [_, ours] = yard.test.each(|side| side.clone());
    ours.shows("pod high", "{.spec.nodeName}", &yard.node("a2"));
    ours.shows(
        &format!("pods -l app=low --field-selector=spec.nodeName={}", yard.node("a2")),
        "{.items[*].kind}",
        "Pod",
    );
}

#[test]
fn taints_cordons_gates_ports_and_node_affinity_are_honoured() {
    let yard = Yard::new(&["a1", "b2"]);
    let (test, terms) = (&yard.test, |term: Value| required("nodeAffinity", json!({"nodeSelectorTerms": [term]})));
    yard.place("ranked", terms(expression("rank", "Gt", "1")), "b2");
    yard.place(
        "named",
        terms(json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [yard.node("b2")]}]})),
        "a1",
    );
    let port =
        json!({"containers": [{"name": "app", "image": "none", "ports": [{"containerPort": 80, "hostPort": 80}]}]});
    test.put(&list((0..3).map(|number| yard.pod(&format!("port-{number}"), port.clone()))));
    yard.places("port", "a1 b2 -");

    test.tell(&format!("taint node {} reserved=yes:NoSchedule", yard.node("a1")));
    test.tell(&format!("cordon {}", yard.node("b2")));
    test.put(&list([
        yard.pod("foreign", json!({"schedulerName": "other"})),
        yard.pod("gated", json!({"schedulingGates": [{"name": "wait"}]})),
    ]));
    yard.place("barred", json!({}), "-");
    test.tell(&format!("uncordon {}", yard.node("b2")));
    yard.places("barred", "b2");
    test.shows("pods foreign gated", "{..nodeName}", "");
    test.tell(r#"patch pod gated --type=merge -p {"spec":{"schedulingGates":null}}"#);
    yard.places("gated", "b2");
}

#[test]
fn pod_affinity_holds_in_both_directions_and_wakes_those_that_wait() {
    let yard = Yard::new(&["a1", "a2", "b1"]);
    let on = |node| json!({"nodeName": yard.node(node)});
    yard.place("follower", required("podAffinity", json!([term("leader", HOST)])), "-");
    yard.place("leader", on("a2"), "a2");
    yard.places("follower", "a2");
    yard.place("shy", required("podAntiAffinity", json!([term("leader", ZONE)])), "b1");
    yard.place("guard", merged(on("a1"), required("podAntiAffinity", json!([term("intruder", ZONE)]))), "a1");
    yard.place("intruder", json!({}), "b1");

    yard.test.put(&list((0..4).map(|number| {
        yard.pod(&format!("apart-{number}"), required("podAntiAffinity", json!([term("apart", HOST)])))
    })));
    yard.places("apart", "a1 a2 b1 -");
    let together =
        merged(required("podAffinity", json!([term("together", HOST)])), json!({"nodeSelector": {ZONE: "b"}}));
    yard.test.put(&list((0..2).map(|number| yard.pod(&format!("together-{number}"), together.clone()))));
    yard.places("together", "b1 b1");
}

#[test]
fn spread_constraints_hold_and_siblings_spread_without_any() {
    let yard = Yard::new(&["a1", "a2", "b1"]);
    let spread = |app, more| {
        let rule = merged(term(app, ZONE), json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
        json!({"topologySpreadConstraints": [merged(rule, more)]})
    };
    let many = |app: &str, count, spec: Value| {
        yard.test.put(&list((0..count).map(|number| yard.pod(&format!("{app}-{number}"), spec.clone()))))
    };
    let in_zone_b = format!("--field-selector=spec.nodeName={}", yard.node("b1"));
    let counts = |app: &str, running: usize, of_b: usize| {
        yard.test.shows(
            &format!("pods -l app={app} --field-selector=status.phase=Running"),
            "{.items[*].kind}",
            &"Pod ".repeat(running),
        );
        yard.test.shows(&format!("pods -l app={app} {in_zone_b}"), "{.items[*].kind}", &"Pod ".repeat(of_b));
    };
    many("even", 6, spread("even", json!({})));
    counts("even", 6, 3);
    many("few", 3, spread("few", json!({"minDomains": 3})));
    yard.test.shows("pods -l app=few", "{..conditions[?(@.type=='PodScheduled')].reason}", "Unschedulable");
    counts("few", 2, 1);

    let pair = Yard::new(&["a1", "b1"]);
    pair.place("heavy", merged(pod_spec("500m"), json!({"nodeName": pair.node("a1")})), "a1");
    pair.test.put(&workload("ReplicaSet", "web", 2, json!({"template": {"spec": pair.spec(json!({}))}})));
    pair.places("web", "a1 b1");
}

#[test]
fn scores_prefer_free_resources_unless_a_wish_says_otherwise() {
    let yard = Yard::new(&["a1", "b1"]);
    let fan = preferred("podAffinity", json!({"podAffinityTerm": term("star", HOST)}));
    yard.place("heavy", merged(merged(pod_spec("2"), fan), json!({"nodeName": yard.node("a1")})), "a1");
    yard.test.tell("wait pod heavy --for=condition=Ready");
    yard.place("plain", json!({}), "b1");
    yard.place("zoned", preferred("nodeAffinity", json!({"preference": expression(ZONE, "In", "a")})), "a1");
    yard.place("near", preferred("podAffinity", json!({"podAffinityTerm": term("heavy", HOST)})), "a1");
    yard.place("away", preferred("podAntiAffinity", json!({"podAffinityTerm": term("plain", HOST)})), "a1");
    yard.place("star", json!({}), "a1");
    yard.test.tell(&format!("taint node {} busy:PreferNoSchedule", yard.node("b1")));
    yard.place("tactful", json!({}), "a1");
}

#[test]
fn a_pod_waits_for_its_claim_and_goes_where_the_volume_is() {
    let yard = Yard::new(&["a1", "b1"]);
    let mounting = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    yard.place("first", mounting.clone(), "-");
    let (modes, size) = (json!(["ReadWriteOncePod"]), json!({"storage": "1Gi"}));
    let affinity = json!({"required": {"nodeSelectorTerms": [expression(ZONE, "In", "b")]}});
    let volume = json!({"accessModes": modes, "capacity": size, "csi": {"driver": "example.com", "volumeHandle": "a"}, "nodeAffinity": affinity});
    let claim = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": yard.prefix},
    });
    yard.test.put(&list([
        object("v1", "PersistentVolume", &yard.prefix, json!({"spec": volume})),
        object("v1", "PersistentVolumeClaim", "data", claim),
    ]));
    yard.places("first", "b1");
    yard.place("second", mounting, "-");
    yard.test.tell("delete pod first");
    yard.places("second", "b1");
}

#[test]
fn a_failed_binding_gives_its_room_back() {
    let yard = Yard::new(&["a1"]);
    let (name, version) = (&yard.prefix, "admissionregistration.k8s.io/v1");
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "request.name != 'cursed'"}]});
    yard.test.put(&list([
        object(version, "ValidatingAdmissionPolicy", name, json!({"spec": policy})),
        object(
            version,
            "ValidatingAdmissionPolicyBinding",
            name,
            json!({"spec": {"policyName": name, "validationActions": ["Deny"]}}),
        ),
    ]));
    let (path, binding) = (
        format!("/api/v1/namespaces/{name}/pods/cursed/binding"),
        object("v1", "Binding", "cursed", json!({"target": {"name": "none"}})),
    );
    let is_denied = |error: kube_lookout_testkit::Error| error.to_string().contains("denied");
    yard.test.each(|side| {
        until(&true, || {
            side.run_with_input(["create", "--raw", &path, "-f=-"], binding.to_string()).is_err_and(is_denied)
        })
    });

    yard.test.put(&list(["cursed", "lucky"].map(|name| yard.pod(name, pod_spec("3")))));
    yard.places("lucky", "a1");
}

fn mounting(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

#[test]
fn a_claim_that_waits_for_its_consumer_gets_a_volume_or_a_node() {
    let yard = Yard::new(&["a1", "b1"]);
    let [local, made] = ["local", "made"].map(|name| yard.node(name));
    let waiting = |more| merged(json!({"volumeBindingMode": "WaitForFirstConsumer"}), more);
    let zone = json!({"matchLabelExpressions": [{"key": ZONE, "values": ["a"]}]});
    let in_b = json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [expression(ZONE, "In", "b")]}}});
    yard.test.put(&list([
        class(&local, "kubernetes.io/no-provisioner", waiting(json!({}))),
        class(&made, "example.com/late", waiting(json!({"allowedTopologies": [zone]}))),
        volume(&local, &local, "1Gi", in_b),
        claim("first", &local, "1Gi", json!({})),
        claim("second", &local, "1Gi", json!({})),
        claim("third", &made, "1Gi", json!({})),
    ]));
    yard.test.shows(&format!("pv {local}"), "{.status.phase}", "Available");
    yard.place("first", mounting("first"), "b1");
    yard.place("second", mounting("second"), "-");

    yard.test.put(&yard.pod("third", mounting("third")));
    yard.test.shows("pvc third", r"{.metadata.annotations.volume\.kubernetes\.io/selected-node}", &yard.node("a1"));
    yard.test.each(|side| {
        assert_eq!(side.read("pod third", "{.spec.nodeName}"), "");
        let uid = side.read("pvc third", "{.metadata.uid}");
        side.put(&volume(
            &made,
            &made,
            "1Gi",
            json!({"claimRef": {"namespace": side.namespace(), "name": "third", "uid": uid}}),
        ));
    });
    yard.test.shows("pod third", "{.status.phase}", "Running");
    yard.test.agree_on("persistentvolumeclaims");
}

#[test]
fn limits_old_zone_labels_and_the_owner_of_an_ephemeral_claim_are_honoured() {
    let yard = Yard::new(&["a1", "b1"]);
    let driver = json!({"name": "limited.example.com", "nodeID": "b1", "allocatable": {"count": 1}});
    yard.test.put(&object("storage.k8s.io/v1", "CSINode", &yard.node("b1"), json!({"spec": {"drivers": [driver]}})));
    for name in ["first", "second"] {
        let source = json!({"hostPath": null, "csi": {"driver": "limited.example.com", "volumeHandle": name}});
        let zoned = json!({"metadata": {"labels": {"failure-domain.beta.kubernetes.io/zone": "b"}}});
        let mut volume = merged(volume(&yard.node(name), &yard.prefix, "1Gi", source), zoned);
        volume["spec"].as_object_mut().unwrap().remove("hostPath");
        yard.test.put(&list([volume, claim(name, &yard.prefix, "1Gi", json!({"volumeName": yard.node(name)}))]));
    }
    yard.test.put(&list([
        volume(&yard.node("spare"), &yard.node("spare"), "1Gi", json!({})),
        claim("thief-data", &yard.node("spare"), "1Gi", json!({})),
    ]));
    yard.test.shows("pvc", "{..phase}", "Bound Bound Bound");
    yard.place("first", mounting("first"), "b1");
    yard.place("second", mounting("second"), "-");
    let template = json!({"spec": claim("", "none", "1Gi", json!({}))["spec"]});
    yard.place("thief", json!({"volumes": [{"name": "data", "ephemeral": {"volumeClaimTemplate": template}}]}), "-");
    yard.test.tell("delete pod first");
    yard.places("second", "b1");
}

#[test]
fn preemption_takes_the_least_important_pod_that_no_budget_protects() {
    let yard = Yard::new(&["a1", "a2"]);
    let sized = |cpu, node: &str, priority: &str| {
        merged(
            pod_spec(cpu),
            json!({"nodeSelector": {HOST: yard.node(node)}, "priorityClassName": yard.node(priority)}),
        )
    };
    let classes = [("low", 1), ("middle", 2), ("high", 3)];
    yard.test.put(&list(classes.map(|(name, value)| {
        object("scheduling.k8s.io/v1", "PriorityClass", &yard.node(name), json!({"value": value}))
    })));
    yard.test.put(&budget("guarded", json!({"minAvailable": 1})));
    yard.place("guarded", sized("4", "a1", "low"), "a1");
    yard.place("spare", sized("2", "a2", "low"), "a2");
    yard.place("useful", sized("2", "a2", "middle"), "a2");
    yard.test.shows("pdb guarded", "{.status.currentHealthy}", "1");
    yard.test.tell(r#"patch pod spare -p {"metadata":{"finalizers":["example.com/hold"]}}"#);

    yard.place("urgent", merged(pod_spec("2"), json!({"priorityClassName": yard.node("high")})), "a2");
    yard.test.shows("pods --field-selector=status.phase=Running", NAMES, "guarded useful urgent");
    yard.test.shows("pod spare", "{.status.conditions[?(@.type=='DisruptionTarget')].reason}", "PreemptionByScheduler");
}
