//! Each controller is the operator that is disturbed, under only the rights that it declares. The controllers that it
//! works with run undisturbed.

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube_lookout::Manager;
use kube_lookout::context::Propagation;
use kube_lookout_controllers::{Config, Registration, Selection};
use kube_lookout_testkit::simulation::{Cluster, Fault, Result, Simulation};
use serde_json::{Value, json};

use crate::objects::{annotated, autoscaler, budget, claim, job, merged, object, pod, stateful_set, volume, workload};

const RUNS: u64 = 12;

async fn manager(client: kube::Client, controllers: &str) -> Result<Manager> {
    let manager = Manager::builder("controllers").client(client).build().await?;
    controllers.parse::<Selection>()?.add_to(&manager, &Config::default())?;
    Ok(manager)
}

fn simulation(controller: &'static str, others: &'static str) -> Simulation {
    let permissions = Registration::named(controller).unwrap().permissions.iter();
    let rules = permissions.map(|it| json!({"apiGroups": [it.group], "resources": [it.resource], "verbs": it.verbs}));
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "a", json!({"rules": Value::from_iter(rules)}));
    let simulation = Simulation::new(async move |client| manager(client, controller).await);
    let simulation = simulation.roles(role.to_string()).runs(RUNS);
    if others.is_empty() {
        simulation
    } else {
        simulation.controllers(async move |client| manager(client, others).await)
    }
}

fn on_node(spec: Value) -> Value {
    merged(json!({"template": {"spec": {"nodeName": "node-1"}}}), spec)
}

fn image(name: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": name}]}}}})
}

async fn running_pods(cluster: &Cluster) -> Result<usize> {
    let pods = cluster.list::<Pod>().await?;
    Ok(pods.iter().filter(|pod| json!(pod.status)["phase"] == "Running").count())
}

#[test]
fn replicaset() {
    let report = simulation("replicaset", "").nodes(1).explore(async |cluster| {
        cluster.apply_object(&workload("ReplicaSet", "web", 2, on_node(json!({})))).await?;
        cluster.settle().await?;
        assert_eq!(running_pods(cluster).await?, 2);
        for replicas in [3, 1] {
            cluster.patch::<ReplicaSet>("web", json!({"spec": {"replicas": replicas}})).await?;
        }
        Ok(())
    });
    println!("{report}");
}

#[test]
fn deployment() {
    let report = simulation("deployment", "replicaset,garbage-collector").nodes(1).explore(async |cluster| {
        cluster.apply_object(&workload("Deployment", "web", 2, on_node(json!({})))).await?;
        cluster.settle().await?;
        cluster.patch::<Deployment>("web", image("second")).await?;
        cluster.patch::<Deployment>("web", json!({"spec": {"replicas": 1}})).await?;
        cluster.settle().await?;
        assert_eq!(running_pods(cluster).await?, 1);
        Ok(())
    });
    println!("{report}");
}

#[test]
fn statefulset() {
    let report = simulation("statefulset", "").nodes(1).explore(async |cluster| {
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
    println!("{report}");
}

#[test]
fn job_counts_exactly() {
    let report = simulation("job", "").nodes(1).explore(async |cluster| {
        let spec = merged(json!({"completions": 3, "parallelism": 2}), annotated(&json!({"lookout/run-for": "2s"})));
        cluster.apply_object(&job("work", on_node(spec))).await?;
        cluster.settle().await?;
        assert_eq!(json!(cluster.get::<Job>("work").await?)["status"]["succeeded"], 3);
        Ok(())
    });
    println!("{report}");
}

#[test]
fn hpa_keeps_within_its_bounds() {
    // It scales first and then notes that in its status, so a kill in between loses the note.
    let simulation = simulation("hpa", "").ignoring("status.lastScaleTime").ignoring("status.desiredReplicas");
    let report = simulation.explore(async |cluster| {
        cluster.apply_object(&workload("Deployment", "web", 1, json!({}))).await?;
        cluster.apply_object(&autoscaler("web", json!({"minReplicas": 3}))).await?;
        cluster.settle().await?;
        assert_eq!(cluster.get::<Deployment>("web").await?.and_then(|it| it.spec.replicas), Some(3));
        cluster.patch::<HorizontalPodAutoscaler>("web", json!({"spec": {"minReplicas": 1, "maxReplicas": 2}})).await?;
        cluster.settle().await?;
        let replicas = cluster.get::<Deployment>("web").await?.and_then(|it| it.spec.replicas);
        assert!(matches!(replicas, Some(1..=2)), "{replicas:?}");
        Ok(())
    });
    println!("{report}");
}

#[test]
fn disruption() {
    let report = simulation("disruption", "").nodes(1).explore(async |cluster| {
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
    println!("{report}");
}

#[test]
fn pod_gc() {
    let report = simulation("pod-gc", "").nodes(2).explore(async |cluster| {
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
    println!("{report}");
}

#[test]
fn scheduler() {
    let simulation = simulation("scheduler", "").nodes(2).invariant("no two share a node", |state| {
        let pods = state.list::<Pod>().into_iter().filter(|pod| json!(pod.status)["phase"] != "Failed");
        let nodes = Vec::from_iter(pods.filter_map(|pod| pod.spec?.node_name));
        std::collections::BTreeSet::from_iter(&nodes).len() == nodes.len()
    });
    let report = simulation.explore(async |cluster| {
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
    println!("{report}");
}

#[test]
fn garbage_collector() {
    let report = simulation("garbage-collector", "volume-protection").explore(async |cluster| {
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
    println!("{report}");
}

#[test]
fn volume_binder() {
    let simulation = simulation("volume-binder", "").invariant("no volume has two claims", |state| {
        let claims = state.list::<PersistentVolumeClaim>();
        let volumes = Vec::from_iter(claims.into_iter().filter_map(|claim| claim.spec?.volume_name));
        std::collections::BTreeSet::from_iter(&volumes).len() == volumes.len()
    });
    // A claim that is made again competes for the other's volume, and either may win.
    let report = simulation.without(Fault::Recreate).explore(async |cluster| {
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
    println!("{report}");
}

#[test]
fn volume_binder_with_one_claim() {
    let report = simulation("volume-binder", "").explore(async |cluster| {
        cluster.apply_object(&claim("data", "manual", "1Gi", json!({}))).await?;
        cluster.apply_object(&volume("only", "manual", "1Gi", json!({}))).await
    });
    println!("{report}");
}
