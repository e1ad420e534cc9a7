use serde_json::{Value, json};

use super::text::Random;

const KINDS: [(&str, &str); 8] = [
    ("v1", "Service"),
    ("v1", "ConfigMap"),
    ("v1", "ServiceAccount"),
    ("apps/v1", "Deployment"),
    ("batch/v1", "CronJob"),
    ("policy/v1", "PodDisruptionBudget"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("networking.k8s.io/v1", "Ingress"),
];

pub(super) fn definition() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "metadata": {"name": "applications.bench.example"},
        "spec": {
            "group": "bench.example",
            "scope": "Namespaced",
            "names": {"plural": "applications", "kind": "Application"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// Custom resources such as a delivery tool keeps, of about 4 KB as served. None is another's sibling.
pub fn applications(count: usize, seed: u64) -> impl Iterator<Item = Value> {
    let mut random = Random::new(seed);
    (0..count).map(move |number| application(&mut random, number))
}

fn application(random: &mut Random, number: usize) -> Value {
    let (name, namespace) = (format!("{}-{number}", random.phrase("-", 2)), random.namespace());
    let (project, revision) = (random.phrase("-", 1), random.hex(40));
    let parameters = random.several(4..14, |random, _| {
        json!({"name": random.phrase(".", 3), "value": format!("{}:{}", random.phrase("-", 2), random.0.u16(..))})
    });
    let conditions = ["Ready", "Synced", "Healthy"].map(|condition| {
        let message = format!("{name} is {} at revision {}", condition.to_lowercase(), &revision[..7]);
        json!({"type": condition, "status": "True", "reason": "Reconciled", "message": message, "lastTransitionTime": random.time()})
    });
    let resources = random.several(4..14, |random, _| {
        let ((api_version, kind), health) = (random.pick(&KINDS), random.pick(&["Healthy", "Healthy", "Progressing"]));
        let name = format!("{name}-{}", random.phrase("", 1));
        json!({"apiVersion": api_version, "kind": kind, "name": name, "namespace": namespace, "health": health})
    });
    let history =
        random.several(1..8, |random, id| json!({"id": id, "revision": random.hex(40), "deployedAt": random.time()}));
    let images = random.several(1..4, |random, _| {
        format!("registry.example/{project}/{}@sha256:{}", random.phrase("-", 2), random.hex(64))
    });
    json!({
        "apiVersion": "bench.example/v1",
        "kind": "Application",
        "metadata": {
            "namespace": namespace,
            "name": name,
            "labels": {"app.kubernetes.io/name": name, "app.kubernetes.io/part-of": project},
            "finalizers": ["bench.example/resources"],
        },
        "spec": {
            "project": project,
            "repository": format!("https://git.example/{project}/{}.git", random.phrase("-", 2)),
            "path": format!("deploy/{}", random.phrase("/", 2)),
            "prune": random.0.bool(),
            "retries": random.0.u8(..10),
            "parameters": parameters,
        },
        "status": {"revision": revision, "images": images, "conditions": conditions, "resources": resources, "history": history},
    })
}
