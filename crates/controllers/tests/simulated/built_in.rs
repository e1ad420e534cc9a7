//! Each controller is the operator that is disturbed, under only the rights that it declares. The controllers that it
//! works with run undisturbed.

use std::time::Duration;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{
    ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Pod, ReplicationController,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube_lookout::Manager;
use kube_lookout::context::Propagation;
use kube_lookout::webhook::{Admission, Webhooks};
use kube_lookout_controllers::{Config, Registration, Selection};
use kube_lookout_testkit::simulation::{Cluster, Fault, Result, Simulation};
use serde_json::{Value, json};

use crate::objects::{
    self, annotated, autoscaler, budget, claim, cron_job, daemon_set, job, merged, object, pod, stateful_set, volume,
    workload,
};

pub(crate) const RUNS: u64 = 12;

async fn manager(client: kube::Client, controllers: &str, config: &Config) -> Result<Manager> {
    let manager = Manager::builder("controllers").client(client).build().await?;
    controllers.parse::<Selection>()?.add_to(&manager, config)?;
    Ok(manager)
}

pub(crate) fn simulation(controller: &'static str, others: &'static str) -> Simulation {
    let simulation = configured(controller, Config::default());
    if others.is_empty() {
        simulation
    } else {
        simulation.controllers(async move |client| manager(client, others, &Config::default()).await)
    }
}

pub(crate) fn configured(controller: &'static str, config: Config) -> Simulation {
    let rules = Registration::named(controller).unwrap().rules(&config);
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "a", json!({"rules": rules}));
    let simulation = Simulation::new(async move |client| manager(client, controller, &config).await);
    simulation.roles(role.to_string()).runs(RUNS)
}

pub(crate) fn on_node(spec: Value) -> Value {
    merged(json!({"template": {"spec": {"nodeName": "node-1"}}}), spec)
}

pub(crate) fn image(name: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": name}]}}}})
}

pub(crate) async fn running_pods(cluster: &Cluster) -> Result<usize> {
    let pods = cluster.list::<Pod>().await?;
    Ok(pods.iter().filter(|pod| json!(pod.status)["phase"] == "Running").count())
}

#[test]
fn replicaset() {
    simulation("replicaset", "").nodes(1).explore(async |cluster| {
        cluster.apply_object(&workload("ReplicaSet", "web", 2, on_node(json!({})))).await?;
        cluster.settle().await?;
        assert_eq!(running_pods(cluster).await?, 2);
        for replicas in [3, 1] {
            cluster.patch::<ReplicaSet>("web", json!({"spec": {"replicas": replicas}})).await?;
        }
        Ok(())
    });
}

/// As upstream's does, a Deployment that is made again counts a collision if the set of the earlier one is still there.
fn deployments(others: &'static str) -> Simulation {
    simulation("deployment", others).without(Fault::Recreate)
}

#[test]
fn deployment() {
    deployments("replicaset,garbage-collector").nodes(1).explore(async |cluster| {
        cluster.apply_object(&workload("Deployment", "web", 2, on_node(json!({})))).await?;
        cluster.settle().await?;
        cluster.patch::<Deployment>("web", image("second")).await?;
        cluster.patch::<Deployment>("web", json!({"spec": {"replicas": 1}})).await?;
        cluster.settle().await?;
        assert_eq!(running_pods(cluster).await?, 1);
        Ok(())
    });
}

/// It has enough runs for each fault at each write, among them a 409 for the create that is no collision of names.
#[test]
fn a_new_deployment_gets_the_same_set_whatever_happens() {
    let deployment = workload("Deployment", "web", 1, json!({"progressDeadlineSeconds": 2}));
    let scenario = async |cluster: &Cluster| cluster.apply_object(&deployment).await;
    deployments("").runs(60).explore(scenario);
}

#[test]
fn statefulset() {
    simulation("statefulset", "").nodes(1).explore(async |cluster| {
        let policy = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Delete"}});
        cluster.apply_object(&stateful_set("db", 2, policy)).await?;
        cluster.settle().await?;
        assert_eq!(running_pods(cluster).await?, 2);
        cluster.patch::<StatefulSet>("db", image("second")).await?;
        cluster.patch::<StatefulSet>("db", json!({"spec": {"replicas": 1}})).await?;
        cluster.settle().await?;
        assert_eq!(cluster.list::<PersistentVolumeClaim>().await?.len(), 1);
        Ok(())
    });
}

#[test]
fn job_counts_exactly() {
    simulation("job", "").nodes(1).explore(async |cluster| {
        let spec = merged(json!({"completions": 3, "parallelism": 2}), annotated(&json!({"lookout/run-for": "2s"})));
        cluster.apply_object(&job("work", on_node(spec))).await?;
        cluster.settle().await?;
        assert_eq!(json!(cluster.get::<Job>("work").await?)["status"]["succeeded"], 3);
        Ok(())
    });
}

#[test]
fn hpa_keeps_within_its_bounds() {
    // It scales first and then notes that in its status, so a kill in between loses the note.
    let simulation = simulation("hpa", "").ignoring("status.lastScaleTime").ignoring("status.desiredReplicas");
    simulation.runs(60).explore(async |cluster| {
        cluster.apply_object(&workload("Deployment", "web", 1, json!({}))).await?;
        cluster
            .apply_object(&autoscaler("web", json!({"minReplicas": 3, "scaleTargetRef": {"kind": "deployment"}})))
            .await?;
        cluster.settle().await?;
        assert_eq!(cluster.get::<Deployment>("web").await?.and_then(|it| it.spec.replicas), Some(3));
        cluster.patch::<HorizontalPodAutoscaler>("web", json!({"spec": {"minReplicas": 1, "maxReplicas": 2}})).await?;
        cluster.settle().await?;
        let replicas = cluster.get::<Deployment>("web").await?.and_then(|it| it.spec.replicas);
        assert!(matches!(replicas, Some(1..=2)), "{replicas:?}");
        Ok(())
    });
}

#[test]
fn disruption() {
    simulation("disruption", "").nodes(1).explore(async |cluster| {
        cluster.apply_object(&budget("web", json!({"minAvailable": 1}))).await?;
        for name in ["a", "b", "c"] {
            let more = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": "node-1"}});
            cluster.apply_object(&pod(name, more)).await?;
        }
        cluster.delete::<Pod>("c").await?;
        cluster.settle().await?;
        assert_eq!(json!(cluster.get::<PodDisruptionBudget>("web").await?)["status"]["disruptionsAllowed"], 1);
        Ok(())
    });
}

#[test]
fn pod_gc() {
    simulation("pod-gc", "").nodes(2).explore(async |cluster| {
        for node in ["node-1", "node-2"] {
            let pod = serde_json::from_value(pod(node, json!({"spec": {"nodeName": node}})))?;
            kube::Api::<Pod>::default_namespaced(cluster.client()).create(&Default::default(), &pod).await?;
        }
        cluster.settle().await?;
        cluster.delete::<Node>("node-2").await?;
        cluster.settle().await?;
        assert_eq!(Vec::from_iter(cluster.list::<Pod>().await?.iter().map(Pod::name_any)), ["node-1"]);
        Ok(())
    });
}

#[test]
fn scheduler() {
    let simulation = simulation("scheduler", "").nodes(2).invariant("no two share a node", |state| {
        let pods = state.list::<Pod>().into_iter().filter(|pod| json!(pod.status)["phase"] != "Failed");
        let nodes = Vec::from_iter(pods.filter_map(|pod| pod.spec?.node_name));
        std::collections::BTreeSet::from_iter(&nodes).len() == nodes.len()
    });
    simulation.explore(async |cluster| {
        let term = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
        let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let apart = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"affinity": affinity}});
        for name in ["a", "b", "c"] {
            cluster.apply_object(&pod(name, apart.clone())).await?;
        }
        cluster.delete::<Pod>("a").await?;
        cluster.settle().await?;
        assert_eq!(running_pods(cluster).await?, 2);
        Ok(())
    });
}

#[test]
fn garbage_collector() {
    simulation("garbage-collector", "volume-protection").explore(async |cluster| {
        let maps = kube::Api::<ConfigMap>::default_namespaced(cluster.client());
        let create = async |name: &str, owners: &[&ConfigMap]| -> Result<ConfigMap> {
            let reference = |owner: &&ConfigMap| {
                let (name, uid) = (owner.name_any(), owner.uid());
                json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid, "blockOwnerDeletion": true})
            };
            let metadata = json!({"name": name, "ownerReferences": Value::from_iter(owners.iter().map(reference))});
            Ok(maps.create(&Default::default(), &serde_json::from_value(json!({"metadata": metadata}))?).await?)
        };
        let keeper = create("keeper", &[]).await?;
        let policies = [
            ("background", Propagation::Background),
            ("foreground", Propagation::Foreground),
            ("orphan", Propagation::Orphan),
        ];
        for (name, policy) in policies {
            let owner = create(name, &[]).await?;
            let child = create(&format!("{name}-child"), &[&owner]).await?;
            create(&format!("{name}-grandchild"), &[&child]).await?;
            create(&format!("{name}-shared"), &[&owner, &keeper]).await?;
            cluster.begin_delete::<ConfigMap>(name, policy).await?;
        }
        cluster.settle().await?;
        let left = Vec::from_iter(cluster.list::<ConfigMap>().await?.iter().map(ConfigMap::name_any)).join(" ");
        assert_eq!(left, "background-shared foreground-shared keeper orphan-child orphan-grandchild orphan-shared");
        Ok(())
    });
}

#[test]
fn volume_binder() {
    let simulation = simulation("volume-binder", "").invariant("no volume has two claims", |state| {
        let claims = state.list::<PersistentVolumeClaim>();
        let volumes = Vec::from_iter(claims.into_iter().filter_map(|claim| claim.spec?.volume_name));
        std::collections::BTreeSet::from_iter(&volumes).len() == volumes.len()
    });
    // A claim that is made again competes for the other's volume, and either may win.
    simulation.without(Fault::Recreate).explore(async |cluster| {
        for (name, size) in [("small", "1Gi"), ("large", "5Gi")] {
            cluster.apply_object(&volume(name, "manual", size, json!({}))).await?;
        }
        cluster.settle().await?;
        for (name, size) in [("logs", "1Gi"), ("data", "3Gi")] {
            cluster.apply_object(&claim(name, "manual", size, json!({}))).await?;
        }
        cluster.settle().await?;
        cluster.delete::<PersistentVolumeClaim>("logs").await?;
        cluster.settle().await?;
        assert_eq!(json!(cluster.get::<PersistentVolume>("small").await?)["status"]["phase"], "Released");
        Ok(())
    });
}

#[test]
fn volume_binder_with_one_claim() {
    simulation("volume-binder", "").explore(async |cluster| {
        cluster.apply_object(&claim("data", "manual", "1Gi", json!({}))).await?;
        cluster.apply_object(&volume("only", "manual", "1Gi", json!({}))).await
    });
}

#[test]
fn daemonset() {
    simulation("daemonset", "scheduler,garbage-collector").nodes(2).explore(async |cluster| {
        cluster.apply_object(&daemon_set("agent", json!({}))).await?;
        cluster.settle().await?;
        cluster.patch::<DaemonSet>("agent", image("second")).await?;
        cluster.patch::<Node>("node-2", json!({"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}})).await?;
        cluster.settle().await?;
        assert_eq!(running_pods(cluster).await?, 1);
        Ok(())
    });
}

#[test]
fn replication_controller() {
    simulation("replicationcontroller", "").nodes(1).explore(async |cluster| {
        cluster.apply_object(&objects::replication_controller("web", 2, on_node(json!({})))).await?;
        cluster.patch::<ReplicationController>("web", json!({"spec": {"replicas": 1}})).await?;
        cluster.settle().await?;
        assert_eq!(running_pods(cluster).await?, 1);
        Ok(())
    });
}

#[test]
fn cronjob_starts_each_time_once() {
    let simulation = simulation("cronjob", "job,garbage-collector").nodes(1).ignoring("resourceVersion");
    simulation.invariant("one Job at most", |state| state.list::<Job>().len() <= 1).explore(async |cluster| {
        let pod = merged(annotated(&json!({"lookout/run-for": "1s"})), on_node(json!({})));
        cluster.apply_object(&cron_job("backup", "@yearly", json!({"jobTemplate": {"spec": pod}}))).await?;
        cluster.settle().await?;
        cluster.patch_status::<CronJob>("backup", json!({"lastScheduleTime": "2020-01-01T00:00:00Z"})).await?;
        cluster.settle().await?;
        let status = cluster.get::<CronJob>("backup").await?.and_then(|it| it.status).unwrap_or_default();
        assert!(status.active.is_none() && status.last_successful_time.is_some(), "{status:?}");
        Ok(())
    });
}

#[test]
fn failed_pods_are_replaced_ever_more_slowly() {
    // How many pods fail depends on the timing, so only the undisturbed runs are made.
    simulation("replicaset", "").runs(0).explore(async |cluster| {
        cluster.apply_object(&workload("ReplicaSet", "web", 5, json!({}))).await?;
        let pods = kube::Api::<Pod>::default_namespaced(cluster.client());
        let reject = kube::api::Patch::Merge(json!({"status": {"phase": "Failed", "reason": "OutOfcpu"}}));
        let end = tokio::time::Instant::now() + Duration::from_secs(10);
        while tokio::time::Instant::now() < end {
            for pod in pods.list_metadata(&kube::api::ListParams::default().fields("status.phase=Pending")).await? {
                pods.patch_status(&pod.name_any(), &Default::default(), &reject).await?;
            }
            cluster.sleep(Duration::from_millis(20)).await;
        }
        // Upstream's client would allow 200.
        assert!(cluster.list::<Pod>().await?.len() < 100);
        cluster.delete::<ReplicaSet>("web").await
    });
}

#[test]
fn a_template_that_a_webhook_changes_gets_one_set() {
    let annotate = async |mut set: ReplicaSet, _: Admission<ReplicaSet>| -> Result<ReplicaSet> {
        let template = set.spec.template.get_or_insert_default().metadata.get_or_insert_default();
        template.annotations.get_or_insert_default().insert("policy".into(), "applied".into());
        Ok(set)
    };
    let rule =
        json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["replicasets"]});
    let hook = json!({
        "name": "policy.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"url": "https://policy.example.com/annotate"},
    });
    let hooks = object(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "policy",
        json!({"webhooks": [hook]}),
    );
    let simulation = deployments("replicaset,garbage-collector").nodes(1).install(hooks.to_string());
    simulation.webhooks(move |_| Webhooks::default().mutate("/annotate", annotate)).explore(async |cluster| {
        cluster.apply_object(&workload("Deployment", "web", 1, on_node(json!({})))).await?;
        for (patch, sets) in [(json!({"spec": {"replicas": 2}}), 1), (image("second"), 2)] {
            cluster.settle().await?;
            cluster.patch::<Deployment>("web", patch).await?;
            cluster.settle().await?;
            assert_eq!((cluster.list::<ReplicaSet>().await?.len(), running_pods(cluster).await?), (sets, 2));
        }
        Ok(())
    });
}
