use serde_json::{Value, json};

use super::text::Random;

/// Running pods, in workloads whose sizes are spread exponentially around `mean_replicas`.
pub fn pods(count: usize, mean_replicas: f64, seed: u64) -> impl Iterator<Item = Value> {
    let mut random = Random::new(seed);
    let workloads = std::iter::repeat_with(move || {
        let template = template(&mut random);
        let drawn = if mean_replicas > 1.0 { -(1.0 - random.0.f64()).ln() * mean_replicas } else { 1.0 };
        (0..1.max(drawn.round() as usize)).map(|_| replica(template.clone(), &mut random)).collect::<Vec<_>>()
    });
    workloads.flatten().take(count)
}

fn template(random: &mut Random) -> Value {
    let (app, revision) = (random.phrase("-", 2), random.suffix(10));
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-{revision}"), "uid": random.uid(),
        "controller": true, "blockOwnerDeletion": true,
    });
    let most_containers = *random.pick(&[1, 1, 1, 3]);
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": random.namespace(),
            "generateName": format!("{app}-{revision}-"),
            "labels": {"app": app, "pod-template-hash": revision, "tier": random.pick(&["web", "api", "worker"])},
            "annotations": {"checksum/config": random.hex(64)},
            "ownerReferences": [owner],
        },
        "spec": {
            "serviceAccountName": app,
            "securityContext": {"runAsNonRoot": true, "runAsUser": random.0.u16(1000..), "fsGroup": 1000},
            "containers": random.several(1..most_containers + 1, |random, number| container(random, &app, number)),
            "volumes": [{"name": "config", "configMap": {"name": app}}, {"name": "scratch", "emptyDir": {}}],
        },
    })
}

fn container(random: &mut Random, app: &str, number: usize) -> Value {
    let (name, port) = (format!("{}-{number}", random.phrase("", 1)), random.0.u16(1024..));
    let env = random.several(2..16, |random, number| {
        let name = format!("{}_{number}", random.phrase("_", 2).to_uppercase());
        match random.0.u8(..5) {
            0 => json!({"name": name, "valueFrom": {"secretKeyRef": {"name": app, "key": random.phrase("-", 2)}}}),
            _ => json!({"name": name, "value": format!("{}:{}", random.phrase(".", 2), random.0.u16(..))}),
        }
    });
    let probes = [json!({"httpGet": {"path": "/healthz", "port": port}}), json!({"grpc": {"port": port}}), Value::Null];
    let mut amounts =
        || json!({"cpu": format!("{}m", 50 * random.0.u16(1..9)), "memory": format!("{}Mi", 64 << random.0.u8(..4))});
    json!({
        "name": name,
        "resources": {"requests": amounts(), "limits": {"memory": "1Gi"}},
        "image": format!("registry.example/{app}/{name}@sha256:{}", random.hex(64)),
        "args": random.several(0..5, |random, _| format!("--{}={}", random.phrase("-", 2), random.0.u8(..))),
        "ports": [{"name": format!("port-{number}"), "containerPort": port}],
        "env": env,
        "readinessProbe": random.pick(&probes),
        "livenessProbe": random.pick(&probes),
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "config", "mountPath": format!("/etc/{app}")}, {"name": "scratch", "mountPath": "/tmp"}],
    })
}

/// Adds what admission, the scheduler and a kubelet would.
fn replica(mut pod: Value, random: &mut Random) -> Value {
    let push = |list: &mut Value, item: Value| list.as_array_mut().into_iter().for_each(|list| list.push(item.clone()));
    let (token, node, started) = (format!("kube-api-access-{}", random.suffix(5)), random.0.u16(..2000), random.time());
    pod["metadata"]["name"] =
        json!(format!("{}{}", pod["metadata"]["generateName"].as_str().unwrap_or_default(), random.suffix(5)));
    pod["spec"]["nodeName"] = json!(format!("worker-{node}.cluster.example"));
    let sources = json!([{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]);
    push(&mut pod["spec"]["volumes"], json!({"name": token, "projected": {"sources": sources}}));

    let mut statuses = Vec::new();
    for container in pod["spec"]["containers"].as_array_mut().into_iter().flatten() {
        push(
            &mut container["volumeMounts"],
            json!({"name": token, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}),
        );
        statuses.push(json!({
            "name": container["name"], "image": container["image"], "imageID": container["image"],
            "containerID": format!("containerd://{}", random.hex(64)), "ready": true, "started": true,
            "restartCount": random.pick(&[0, 0, 0, 2]), "state": {"running": {"startedAt": started}},
        }));
    }
    let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|condition| json!({"type": condition, "status": "True", "lastTransitionTime": started}));
    pod["status"] = json!({
        "phase": "Running",
        "startTime": started,
        "hostIP": format!("198.18.{}.{}", node / 200, node % 200 + 1),
        "podIP": format!("198.19.{}.{}", random.0.u8(..), random.0.u8(1..255)),
        "conditions": conditions,
        "containerStatuses": statuses,
    });
    pod
}
