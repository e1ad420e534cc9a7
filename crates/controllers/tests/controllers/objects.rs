//! Manifests. Each takes the parts that matter to a test, and merges them into the least that is valid.

use serde_json::{Value, json};

pub(crate) const NAMES: &str = "{.items[*].metadata.name}";

pub(crate) fn merged(mut base: Value, more: Value) -> Value {
    let (Value::Object(members), Value::Object(additions)) = (&mut base, &more) else { return more };
    for (name, addition) in additions {
        let member = members.entry(name).or_insert(Value::Null);
        *member = merged(member.take(), addition.clone());
    }
    base
}

pub(crate) fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(items)})
}

pub(crate) fn object(api_version: &str, kind: &str, name: &str, more: Value) -> Value {
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), more)
}

pub(crate) fn pod_spec(cpu: &str) -> Value {
    json!({"containers": [{"name": "app", "image": "none", "resources": {"requests": {"cpu": cpu}}}]})
}

pub(crate) fn pod(name: &str, more: Value) -> Value {
    merged(object("v1", "Pod", name, json!({"spec": pod_spec("1m")})), more)
}

/// A ReplicaSet, Deployment or StatefulSet, whose pods have the label `app` with its name.
pub(crate) fn workload(kind: &str, name: &str, replicas: u32, spec: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec("100m")});
    let usual = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", kind, name, json!({"spec": merged(usual, spec)}))
}

/// Its pods run until they are told otherwise.
pub(crate) fn job(name: &str, spec: Value) -> Value {
    let pod = merged(pod_spec("1m"), json!({"restartPolicy": "Never"}));
    let usual = json!({"template": {"metadata": {"annotations": {"lookout/run-for": "forever"}}, "spec": pod}});
    object("batch/v1", "Job", name, json!({"spec": merged(usual, spec)}))
}

/// The part of a workload's spec that annotates its pods.
pub(crate) fn annotated(annotations: &Value) -> Value {
    json!({"template": {"metadata": {"annotations": annotations}}})
}

/// Its pods need no scheduler, and so no bound claim.
pub(crate) fn stateful_set(name: &str, replicas: u32, spec: Value) -> Value {
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let container = json!({"name": "app", "image": "none", "command": ["sh", "-c", "a && b > c"]});
    let pod =
        json!({"nodeName": "node-1", "containers": [container], "volumes": [{"name": "scratch", "emptyDir": {}}]});
    workload(
        "StatefulSet",
        name,
        replicas,
        merged(json!({"serviceName": name, "volumeClaimTemplates": [claim], "template": {"spec": pod}}), spec),
    )
}

pub(crate) fn budget(name: &str, spec: Value) -> Value {
    object(
        "policy/v1",
        "PodDisruptionBudget",
        name,
        json!({"spec": merged(json!({"selector": {"matchLabels": {"app": name}}}), spec)}),
    )
}

/// For the Deployment of its name, at half its requested CPU.
pub(crate) fn autoscaler(name: &str, spec: Value) -> Value {
    let cpu = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}});
    let usual = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "maxReplicas": 10, "metrics": [cpu]});
    object("autoscaling/v2", "HorizontalPodAutoscaler", name, json!({"spec": merged(usual, spec)}))
}

/// Of the kind `Widget` in a group.
pub(crate) fn definition(group: &str, subresources: &Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": subresources});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("widgets.{group}"), json!({"spec": spec}))
}

pub(crate) fn volume(name: &str, class: &str, size: &str, spec: Value) -> Value {
    let usual = json!({"storageClassName": class, "capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/none"}});
    object(
        "v1",
        "PersistentVolume",
        name,
        json!({"metadata": {"labels": {"class": class}}, "spec": merged(usual, spec)}),
    )
}

pub(crate) fn claim(name: &str, class: &str, size: &str, spec: Value) -> Value {
    let usual = json!({"storageClassName": class, "resources": {"requests": {"storage": size}}, "accessModes": ["ReadWriteOnce"]});
    object("v1", "PersistentVolumeClaim", name, json!({"spec": merged(usual, spec)}))
}

pub(crate) fn class(name: &str, provisioner: &str, more: Value) -> Value {
    object("storage.k8s.io/v1", "StorageClass", name, merged(json!({"provisioner": provisioner}), more))
}

pub(crate) fn quota(name: &str, spec: Value) -> Value {
    object("v1", "ResourceQuota", name, merged(json!({"spec": {}}), Value::from_iter([("spec", spec)])))
}

/// For the pods whose label `app` has its name.
pub(crate) fn service(name: &str, spec: Value) -> Value {
    let usual = json!({"selector": {"app": name}, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]});
    object("v1", "Service", name, json!({"spec": merged(usual, spec)}))
}

/// Nothing runs on it, and no pod is scheduled to it.
pub(crate) fn node(name: &str, addresses: &[&str], more: Value) -> Value {
    let addresses = Value::from_iter(addresses.iter().map(|address| json!({"type": "InternalIP", "address": address})));
    merged(object("v1", "Node", name, more), json!({"status": {"addresses": addresses}}))
}

/// Its endpoints are ready unless they begin with `!`.
pub(crate) fn slice(service: &str, addresses: &[&str]) -> Value {
    let endpoint =
        |it: &&str| json!({"addresses": [it.trim_start_matches('!')], "conditions": {"ready": !it.starts_with('!')}});
    let more = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": 8080}],
        "endpoints": Value::from_iter(addresses.iter().map(endpoint)),
    });
    object("discovery.k8s.io/v1", "EndpointSlice", &format!("{service}-by-hand"), more)
}

pub(crate) fn load_balancer(name: &str, spec: Value) -> Value {
    service(name, merged(json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false}), spec))
}

pub(crate) fn daemon_set(name: &str, spec: Value) -> Value {
    let mut set = workload("DaemonSet", name, 0, spec);
    set["spec"].as_object_mut().unwrap().remove("replicas");
    set
}

pub(crate) fn replication_controller(name: &str, replicas: u32, spec: Value) -> Value {
    let mut spec = workload("", name, replicas, spec)["spec"].take();
    spec["selector"] = json!({"app": name});
    object("v1", "ReplicationController", name, json!({"spec": spec}))
}

/// Its Jobs run until they are told otherwise.
pub(crate) fn cron_job(name: &str, schedule: &str, spec: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": job(name, json!({}))["spec"]});
    object(
        "batch/v1",
        "CronJob",
        name,
        json!({"spec": merged(json!({"schedule": schedule, "jobTemplate": template}), spec)}),
    )
}

/// With one ephemeral volume, `data`.
pub(crate) fn pod_with_scratch(name: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": claim("", "none", "1Gi", json!({}))["spec"]});
    pod(name, json!({"spec": {"volumes": [{"name": "data", "ephemeral": {"volumeClaimTemplate": template}}]}}))
}

/// For a Service without a selector. An address is ready unless it begins with `!`.
pub(crate) fn manual_endpoints(name: &str, addresses: &[&str]) -> Value {
    let those = |is_ready| {
        let chosen = addresses.iter().filter(move |it| it.starts_with('!') != is_ready);
        Value::from_iter(chosen.map(|it| json!({"ip": it.trim_start_matches('!')})))
    };
    let subset =
        json!({"addresses": those(true), "notReadyAddresses": those(false), "ports": [{"name": "http", "port": 80}]});
    object("v1", "Endpoints", name, json!({"metadata": {"labels": {"app": name}}, "subsets": [subset]}))
}

pub(crate) fn service_without_selector(name: &str) -> Value {
    object("v1", "Service", name, json!({"spec": {"ports": [{"name": "http", "port": 80}]}}))
}

/// It has the label `part-of`, and a rule for each resource.
pub(crate) fn role_part(name: &str, part_of: &str, resources: &[&str]) -> Value {
    let rules =
        Value::from_iter(resources.iter().map(|it| json!({"apiGroups": [""], "resources": [it], "verbs": ["get"]})));
    object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        name,
        json!({"metadata": {"labels": {"part-of": part_of}}, "rules": rules}),
    )
}

pub(crate) fn aggregated_role(name: &str) -> Value {
    let rule = json!({"clusterRoleSelectors": [{"matchLabels": {"part-of": name}}]});
    object("rbac.authorization.k8s.io/v1", "ClusterRole", name, json!({"aggregationRule": rule}))
}

pub(crate) fn token_secret(name: &str, account: &str) -> Value {
    let metadata = json!({"annotations": {"kubernetes.io/service-account.name": account}});
    object("v1", "Secret", name, json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"}))
}
