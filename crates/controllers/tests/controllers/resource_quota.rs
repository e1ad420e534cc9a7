use kube_lookout_controllers::Config;
use serde_json::{Value, json};

use crate::crashes::{BARE, check_with};
use crate::objects::{claim, definition, list, object, pod, quota};
use crate::scenario::{Scenario, Side, until};

fn container(name: &str, cpu: &str, memory: &str) -> Value {
    json!({"name": name, "image": "none", "resources": {"requests": {"cpu": cpu, "memory": memory}, "limits": {"cpu": cpu, "memory": memory}}})
}

fn service(name: &str, spec: Value) -> Value {
    let ports = json!({"ports": [{"name": "a", "port": 1}, {"name": "b", "port": 2}]});
    object("v1", "Service", name, json!({"spec": crate::objects::merged(ports, spec)}))
}

#[test]
fn a_new_quota_counts_what_exists_and_what_is_freed_comes_back() {
    let test = Scenario::new();
    let mut sidecar = container("sidecar", "100m", "64Mi");
    sidecar["restartPolicy"] = json!("Always");
    let layered = json!({"initContainers": [sidecar, container("setup", "1", "64Mi")], "containers": [container("app", "200m", "1Gi")]});
    let brief = json!({"restartPolicy": "Never", "activeDeadlineSeconds": 900, "containers": [container("app", "500m", "1Gi")]});
    test.put(&list([
        pod("layered", json!({"spec": layered})),
        pod("brief", json!({"metadata": {"annotations": {"lookout/run-for": "forever"}}, "spec": brief})),
        pod("modest", json!({"spec": {"containers": [{"name": "app", "image": "none"}]}})),
        service("open", json!({"type": "NodePort"})),
        service("balanced", json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false})),
        claim("data", "gold", "3Gi", json!({})),
        object("v1", "Secret", "key", json!({})),
        object("v1", "ConfigMap", "settings", json!({})),
        object(
            "v1",
            "ReplicationController",
            "old",
            json!({"spec": {"replicas": 0, "template": {"metadata": {"labels": {"a": "b"}}, "spec": crate::objects::pod_spec("1m")}}}),
        ),
    ]));
    test.shows("configmaps", "{.items[*].kind}", "ConfigMap ConfigMap");
    let names = "pods count/pods cpu memory limits.cpu requests.memory requests.example.com/gpu hugepages-2Mi services \
        services.nodeports services.loadbalancers persistentvolumeclaims requests.storage secrets configmaps \
        gold.storageclass.storage.k8s.io/requests.storage replicationcontrollers count/deployments.apps";
    let hard = Value::from_iter(names.split_whitespace().map(|name| (name, "1T")));
    let classless = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "DoesNotExist"}]});
    test.put(&list([
        quota("all", json!({"hard": hard})),
        quota("terminating", json!({"hard": {"pods": 9}, "scopes": ["Terminating"]})),
        quota("best-effort", json!({"hard": {"pods": 9}, "scopes": ["BestEffort", "NotTerminating"]})),
        quota("classless", json!({"hard": {"pods": 9}, "scopeSelector": classless})),
    ]));
    let used = |names: &str, expected| {
        let path = String::from_iter(
            names.split(' ').map(|name| format!("{name}={{.status.used.{}}} ", name.replace('.', r"\."))),
        );
        test.shows("quota all", &path, expected);
        test.agree_on("resourcequotas");
    };
    used(
        "pods cpu count/deployments.apps services.nodeports",
        "pods=3 cpu=1600m count/deployments.apps=0 services.nodeports=2",
    );

    test.tell("annotate pod brief --overwrite lookout/run-for=0s");
    used("pods count/pods cpu", "pods=2 count/pods=3 cpu=1100m");
    test.tell(r#"patch service open -p {"spec":{"type":"ClusterIP"}}"#);
    used("services.nodeports", "services.nodeports=0");
    for (what, name, left) in [
        ("pvc/data", "requests.storage", "requests.storage=0"),
        ("secret/key", "secrets", "secrets=0"),
        ("configmap/settings", "configmaps", "configmaps=1"),
        ("rc/old", "replicationcontrollers", "replicationcontrollers=0"),
        ("service/balanced", "services.loadbalancers", "services.loadbalancers=0"),
    ] {
        test.tell(&format!("delete {what}"));
        used(name, left);
    }
}

#[test]
fn deleting_a_pod_makes_room_for_exactly_one_more() {
    let test = Scenario::new();
    test.put(&quota("few", json!({"hard": {"pods": 2}})));
    test.shows("quota few", "{.status.used.pods}", "0");
    test.each(|side| {
        let admits = |name: &str| side.run(["run", name, "--image=none"]).is_ok();
        assert_eq!(["a", "b", "c"].map(admits), [true, true, false]);
        side.tell("delete pod a --force");
        until(&true, || admits("c"));
        assert!(!admits("d"));
    });
    test.agree_on("resourcequotas");
}

#[test]
fn a_custom_resource_is_counted_once_it_is_installed() {
    let test = Scenario::new();
    test.put(&quota("custom", json!({"hard": {"count/widgets.counted.example": 5, "secrets": 5}})));
    test.shows("quota custom", "{.status.used.*}", "0");
    test.put(&definition("counted.example", &json!({})));
    let raise = |look| json!({"spec": {"hard": {"secrets": 5 + look}}});
    test.shows_when_nudged("quota custom", "{.status.used.*}", "0 0", raise);
    test.put(&list(["a", "b"].map(|name| object("counted.example/v1", "Widget", name, json!({})))));
    test.shows("quota custom", "{.status.used.*}", "2 0");
    test.tell("delete widgets.counted.example a");
    test.shows("quota custom", "{.status.used.*}", "1 0");
}

/// With no later recount, only a watch can free each amount.
#[test]
fn each_kind_wakes_the_quota_by_itself() {
    let side = BARE.plane.kubectl().in_new_namespace().unwrap();
    let old = json!({"spec": {"replicas": 0, "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod("it", json!({}))["spec"]}}});
    let plain = ["Secret", "ConfigMap"].map(|kind| object("v1", kind, "it", json!({})));
    let others = [
        pod("it", json!({})),
        claim("it", "none", "1Gi", json!({})),
        service("it", json!({})),
        object("v1", "ReplicationController", "it", old),
    ];
    side.put(&list(plain.into_iter().chain(others)));
    let resources = ["secrets", "configmaps", "pods", "persistentvolumeclaims", "services", "replicationcontrollers"];
    side.put(&quota("all", json!({"hard": Value::from_iter(resources.map(|name| (name, 9)))})));
    let _running =
        BARE.start_in(&side, "resourcequota", &BARE.config(json!({"resourcequota": {"settlingDelay": "1h"}})));
    for resource in resources {
        let used = format!("{{.status.used.{resource}}}");
        side.shows("quota all", &used, "1");
        side.tell(&format!("delete {resource} it"));
        side.shows("quota all", &used, "0");
    }
}

#[test]
fn it_survives_a_crash_at_each_write() {
    check_with("resourcequota", Config::default(), "resourcequotas", 2, |side| {
        side.put(&list([object("v1", "Secret", "key", json!({})), quota("few", json!({"hard": {"secrets": 2}}))]));
        side.shows("quota few", "{.status.used.secrets}", "1");
        side.tell("delete secret key");
        side.shows("quota few", "{.status.used.secrets}", "0");
    });
}
