//! Namespaces that come, change and go, each with work for the default controllers.

use std::collections::VecDeque;

use anyhow::Context;
use fastrand::Rng;
use kube_lookout_testkit::Kubectl;
use serde_json::{Value, json};

use super::running::wait_until;

const NAMESPACES: usize = 8;
const KINDS: &str = "deployments,statefulsets,jobs,pods,endpoints,endpointslices,pdb,quota,pvc,pv,namespaces";

pub(super) struct Churn {
    kubectl: Kubectl,
    /// Oldest first. Each has a volume of the same name.
    namespaces: VecDeque<String>,
    steps: usize,
}

impl Churn {
    pub(super) fn new(kubectl: Kubectl) -> Self {
        Self { kubectl, namespaces: VecDeque::new(), steps: 0 }
    }

    pub(super) fn steps(&self) -> usize {
        self.steps
    }

    pub(super) fn step(&mut self, random: &mut Rng) -> anyhow::Result<()> {
        if self.steps.is_multiple_of(4) {
            self.renew()?;
        }
        self.steps += 1;
        let line = match random.u8(..5) {
            0 => format!("scale deployment/web --replicas={}", random.u8(1..12)),
            1 => format!("scale statefulset/db --replicas={}", random.u8(..4)),
            2 => format!("set image deployment/web app=web:{}", self.steps),
            3 => format!("set image statefulset/db app=db:{}", self.steps),
            _ => "delete pods -l=app=web --wait=false --ignore-not-found".into(),
        };
        let namespace = &self.namespaces[random.usize(..self.namespaces.len())];
        Ok(self.kubectl.run(line.split(' ').chain(["-n", namespace])).map(drop)?)
    }

    pub(super) fn settle(&self) -> anyhow::Result<()> {
        let mut last = None;
        let settled = wait_until("the cluster settles", || {
            last = self.unsettled()?;
            Ok(last.is_none())
        });
        settled.with_context(|| last.unwrap_or_default())
    }

    /// The first thing that is not as it should end.
    pub(super) fn unsettled(&self) -> anyhow::Result<Option<String>> {
        let list: Value = self.kubectl.run(["get", KINDS, "-A", "-o=json"])?.parse()?;
        let all = list["items"].as_array().context("kubectl gave no list")?;
        let home =
            |it: &Value| it["metadata"].get("namespace").unwrap_or(&it["metadata"]["name"]).as_str().map(String::from);
        if let Some(left) =
            all.iter().filter_map(home).find(|it| it.starts_with("soak-") && !self.namespaces.contains(it))
        {
            let is_stuck =
                |it: &&Value| home(it).as_ref() == Some(&left) && it["metadata"]["deletionTimestamp"].is_string();
            return Ok(Some(format!("{left} remains, with {}", json!(Vec::from_iter(all.iter().filter(is_stuck))))));
        }
        Ok(self.namespaces.iter().find_map(|namespace| {
            let own = Vec::from_iter(all.iter().filter(|it| home(it).as_ref() == Some(namespace)));
            fault_among(&own).map(|what| format!("in {namespace}, {what} is wrong"))
        }))
    }

    fn renew(&mut self) -> anyhow::Result<()> {
        if let Some(oldest) = (self.namespaces.len() == NAMESPACES).then(|| self.namespaces.pop_front()).flatten() {
            self.kubectl.run(["delete", "namespace,persistentvolume", &oldest, "--wait=false"])?;
        }
        let name = format!("soak-{}", self.steps);
        self.kubectl.run_with_input(["create", "--validate=false", "-f=-"], contents(&name).to_string())?;
        self.namespaces.push_back(name);
        Ok(())
    }
}

fn fault_among(objects: &[&Value]) -> Option<&'static str> {
    let all = |kind: &'static str| objects.iter().copied().filter(move |it| it["kind"] == kind);
    let one = |kind| all(kind).next().unwrap_or(&Value::Null);
    let count = |number: &Value| number.as_u64().unwrap_or(0) as usize;
    let length = |list: &Value| list.as_array().map_or(0, Vec::len);
    let [web, db] = ["Deployment", "StatefulSet"].map(|kind| count(&one(kind)["spec"]["replicas"]));
    let has_rolled = |it: &Value, wanted: usize| {
        it["status"]["observedGeneration"] == it["metadata"]["generation"]
            && ["replicas", "updatedReplicas", "availableReplicas"]
                .iter()
                .all(|key| count(&it["status"][key]) == wanted)
    };
    let checks = [
        ("the Deployment", has_rolled(one("Deployment"), web)),
        ("the StatefulSet", has_rolled(one("StatefulSet"), db)),
        ("the Job", one("Job")["status"]["succeeded"] == 2),
        ("the number of pods", all("Pod").count() == web + db + 2),
        ("the Endpoints", length(&one("Endpoints")["subsets"][0]["addresses"]) == web),
        ("the slices", all("EndpointSlice").map(|slice| length(&slice["endpoints"])).sum::<usize>() == web),
        ("the budget", count(&one("PodDisruptionBudget")["status"]["currentHealthy"]) == web),
        ("the quota", one("ResourceQuota")["status"]["used"]["persistentvolumeclaims"] == "1"),
        ("the claim", one("PersistentVolumeClaim")["status"]["phase"] == "Bound"),
    ];
    checks.into_iter().find_map(|(what, is_right)| (!is_right).then_some(what))
}

fn contents(namespace: &str) -> Value {
    let object = |version: &str, kind: &str, name: &str, spec: Value| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec});
    let selector = |app: &str| json!({"matchLabels": {"app": app}});
    let pod = |app: &str, restart: &str| {
        let container = json!({"name": "app", "image": app, "resources": {"requests": {"cpu": "10m"}}});
        json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [container], "restartPolicy": restart}})
    };
    let set = |app: &str| json!({"replicas": 3, "selector": selector(app), "template": pod(app, "Always")});
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    let volume =
        json!({"accessModes": modes, "capacity": size, "storageClassName": namespace, "hostPath": {"path": "/none"}});
    let claim = json!({"accessModes": modes, "resources": {"requests": size}, "storageClassName": namespace});
    let autoscaler =
        json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 10});
    let items = [
        object("v1", "Namespace", namespace, json!({})),
        object("v1", "PersistentVolume", namespace, volume),
        object("v1", "PersistentVolumeClaim", "data", claim),
        object("v1", "Service", "web", json!({"selector": {"app": "web"}, "ports": [{"port": 80}]})),
        object("apps/v1", "Deployment", "web", set("web")),
        object("apps/v1", "StatefulSet", "db", set("db")),
        object("batch/v1", "Job", "work", json!({"completions": 2, "template": pod("work", "Never")})),
        object("policy/v1", "PodDisruptionBudget", "web", json!({"selector": selector("web"), "minAvailable": 1})),
        object("autoscaling/v2", "HorizontalPodAutoscaler", "web", autoscaler),
        // Last, since the server refuses what it counts until it has a status.
        object("v1", "ResourceQuota", "claims", json!({"hard": {"persistentvolumeclaims": 5}})),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}
