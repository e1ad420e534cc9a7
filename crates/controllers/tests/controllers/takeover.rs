use kube_lookout::Manager;
use kube_lookout_controllers::Selection;
use kube_lookout_testkit::Kubectl;
use kube_lookout_testkit::proxy::FaultProxy;
use serde_json::{Value, json};

use crate::cluster::{COMPARED, Cluster, connect};
use crate::history::History;
use crate::objects::{
    NAMES, annotated, autoscaler, budget, claim, cron_job, daemon_set, job, list, manual_endpoints, pod,
    pod_with_scratch, quota, replication_controller, service, service_without_selector, stateful_set, token_secret,
    volume, workload,
};
use crate::scenario::{Side, until};

/// One of each workload, with a past.
fn populate(side: &Kubectl, era: &str) {
    let [web, db, work] = ["web", "db", "work"].map(|name| format!("{name}-{era}"));
    side.put(&list([
        workload("Deployment", &web, 2, annotated(&json!({"lookout/cpu-usage": "50m"}))),
        stateful_set(&db, 2, json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}})),
        job(&work, json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2})),
        budget(&web, json!({"maxUnavailable": 1})),
        volume(&db, "own", "1Gi", json!({})),
        claim(&db, "own", "1Gi", json!({})),
    ]));
    for change in ["rollout status", "rollout restart", "rollout status"] {
        for workload in [format!("deployment/{web}"), format!("statefulset/{db}")] {
            side.tell(&format!("{change} {workload}"));
        }
    }
    populate_the_rest(side, era);
    side.shows(&format!("pods -l app={web}"), "{..phase}", "Running Running");
    side.put(&autoscaler(&web, json!({})));
    side.shows(
        &format!("hpa {web}"),
        "{..conditions[*].reason}",
        "ReadyForNewScale ValidMetricFound DesiredWithinRange",
    );
    side.shows(&format!("pdb/{web} job/{work}"), "{..disruptionsAllowed} {..ready}", "1 2");
    side.shows(&format!("pvc {db}"), "{.status.phase}", "Bound");
    side.put(&quota(era, json!({"hard": {"pods": 99, "requests.storage": "99Gi", "count/jobs.batch": 9}})));
    let used = if era == "theirs" { "10 3Gi 1" } else { "20 6Gi 2" };
    side.shows(&format!("quota {era}"), "{.status.used.*}", used);
    side.put(&service(&web, json!({})));
    side.shows(&format!("endpoints {web}"), "{..addresses[*].targetRef.kind}", "Pod Pod");
    side.shows(&format!("endpointslices -l kubernetes.io/service-name={web}"), "{..ready}", "true true");
}

fn populate_the_rest(side: &Kubectl, era: &str) {
    let [agent, old, manual] = ["agent", "old", "manual"].map(|name| format!("{name}-{era}"));
    side.put(&list([
        daemon_set(&agent, json!({})),
        replication_controller(&old, 1, json!({})),
        cron_job(era, "0 0 1 1 *", json!({"suspend": true})),
        service_without_selector(&manual),
        manual_endpoints(&manual, &["192.0.2.1"]),
        token_secret(era, "default"),
    ]));
    for change in ["rollout status", "rollout restart", "rollout status"] {
        side.tell(&format!("{change} daemonset/{agent}"));
    }
    side.shows(&format!("pods -l app={agent}"), "{..phase}", "Running Running Running");
    side.shows(&format!("rc {old}"), "{.status.availableReplicas}", "1");
    side.shows(&format!("endpointslices -l app={manual}"), "{..ready}", "true");
    until(&false, || side.read(&format!("secret {era}"), "{.data.token}").is_empty());
}

/// Gives a StatefulSet's revisions the data that Kubernetes 1.33 wrote.
fn age_revisions(side: &Kubectl) {
    let mut revisions: Value = serde_json::from_str(&side.read("controllerrevisions -l app=db-theirs", "{}")).unwrap();
    for revision in revisions["items"].as_array_mut().unwrap() {
        revision["data"]["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
        revision["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|name, _| ["name", "labels", "ownerReferences"].contains(&&**name));
    }
    side.tell("delete controllerrevisions -l app=db-theirs");
    side.run_with_input(["create", "-f=-"], revisions.to_string()).unwrap();
}

/// Makes every workload new to whoever has it, without changing what it asks for, and waits until that has been seen.
fn poke(side: &Kubectl, limit: u32) {
    for workload in side.tell("get deployments,statefulsets,daemonsets -o=name").lines() {
        side.tell(&format!("patch {workload} -p {}", json!({"spec": {"revisionHistoryLimit": limit}})));
        side.shows(workload, "{.status.observedGeneration}", &side.read(workload, "{.metadata.generation}"));
    }
}

#[test]
fn handing_over_and_back_creates_deletes_and_rolls_nothing() {
    let cluster = Cluster::start();
    let side = cluster.plane.kubectl().in_new_namespace().unwrap();
    let start_upstream = || cluster.start_upstream(COMPARED, "--horizontal-pod-autoscaler-sync-period=1s");
    let owned = || side.read("replicasets,controllerrevisions,persistentvolumeclaims", "{.items[*].metadata.uid}");
    let upstream = start_upstream();
    populate(&side, "theirs");
    let mut history = History::of(&side);
    // The history marks its start with a pod.
    side.shows("quota theirs", "{.status.used.pods}", "10");
    drop(upstream);
    age_revisions(&side);
    let before = owned();

    let (proxy, manager) = cluster.runtime.block_on(async {
        let proxy = FaultProxy::start(&cluster.plane).await.unwrap();
        let manager = Manager::builder("test").client(connect(proxy.kubeconfig()).await).build().await.unwrap();
        (proxy, manager)
    });
    let config = cluster.config(json!({"hpa": {"period": "1s"}}));
    format!("{COMPARED},nodelifecycle").parse::<Selection>().unwrap().add_to(&manager, &config).unwrap();
    let (admin, (stop, stopped)) = (manager.admin(), tokio::sync::oneshot::channel::<()>());
    let ours = cluster.runtime.spawn(manager.run_until(async { _ = stopped.await }));
    for (controller, keys) in [
        ("replicaset", 2),
        ("deployment", 1),
        ("statefulset", 1),
        ("job", 1),
        ("daemonset", 1),
        ("replicationcontroller", 1),
        ("cronjob", 1),
        ("endpointslicemirroring", 2),
        ("serviceaccount-token", 1),
        ("clusterrole-aggregation", 30),
        ("nodelifecycle", 3),
        ("disruption", 1),
        ("hpa", 3),
        ("resourcequota", 1),
        ("volume-binder", 3),
        ("root-ca", 5),
        ("endpoints", 2),
        ("endpointslice", 2),
    ] {
        let series = format!("controller_runtime_reconcile_time_seconds_count{{controller=\"{controller}\"}} ");
        until(&true, || {
            admin
                .metrics()
                .lines()
                .any(|line| line.strip_prefix(&series).is_some_and(|count| count.parse::<u32>().unwrap() >= keys))
        });
    }
    let writes: Vec<_> = proxy
        .take_requests()
        .iter()
        .filter(|request| request.is_write())
        .map(|request| request.path().to_owned())
        .collect();
    assert_eq!(writes, [""; 0]);
    poke(&side, 8);
    assert_eq!((history.created_and_deleted(), owned()), ((0, 0), before));

    populate(&side, "ours");
    drop(stop);
    cluster.runtime.block_on(ours).unwrap().unwrap();
    let (_, before) = (history.stretch(), owned());
    let _upstream = start_upstream();
    poke(&side, 9);
    side.tell("annotate pods -l job-name lookout/ready=false");
    side.shows("jobs", "{..ready} {..active}", "0 0 2 2");
    assert_eq!((history.created_and_deleted(), owned()), ((0, 0), before));
}

/// What is under way at the handover: a CronJob's Job, an unbound ephemeral claim, a tolerated taint and a cordon.
#[test]
fn work_in_progress_is_taken_over_and_handed_back() {
    const CONTROLLERS: &str = "cronjob,ephemeral-volume,nodelifecycle,taint-eviction,scheduler";
    let cluster = Cluster::start();
    let side = cluster.plane.kubectl().in_new_namespace().unwrap();
    let start_upstream =
        || cluster.start_upstream(CONTROLLERS, "--node-monitor-grace-period=25s --node-monitor-period=1s");
    let identities = || side.read("jobs,pvc", "{.items[*].metadata.uid}");
    let taints = |expected: &str| side.shows("node node-1", "{.spec.taints[*].key}", expected);
    let begin = |era: &str| {
        let tolerating =
            json!({"key": "broken", "operator": "Exists", "tolerationSeconds": 900, "effect": "NoExecute"});
        side.put(&list([
            cron_job(era, "0 0 1 1 *", json!({"concurrencyPolicy": "Allow"})),
            pod_with_scratch(era),
            pod(&format!("patient-{era}"), json!({"spec": {"nodeName": "node-2", "tolerations": [tolerating]}})),
        ]));
        let due = json!({"status": {"lastScheduleTime": "2020-06-01T00:00:00Z"}});
        side.tell(&format!("patch cronjob {era} --subresource=status -p {due}"));
        side.shows(&format!("cronjob {era}"), "{.status.active[*].kind}", "Job");
        side.shows(&format!("pvc {era}-data"), "{.kind}", "PersistentVolumeClaim");
    };
    let upstream = start_upstream();
    begin("theirs");
    side.tell("taint node node-2 broken:NoExecute");
    side.tell("cordon node-1");
    taints("node.kubernetes.io/unschedulable");
    drop(upstream);

    let before = identities();
    let config = cluster.config(json!({}));
    let ours = Vec::from_iter(CONTROLLERS.split(',').map(|name| cluster.start_for_now(name, &config)));
    side.tell("uncordon node-1");
    taints("");
    side.put(&pod("intolerant", json!({"spec": {"nodeName": "node-2"}})));
    side.shows("pod intolerant", "{.kind}", "");
    assert_eq!(identities(), before);
    begin("ours");
    side.tell("cordon node-1");
    taints("node.kubernetes.io/unschedulable");
    drop(ours);

    let before = identities();
    let _upstream = start_upstream();
    side.tell("uncordon node-1");
    taints("");
    side.put(&pod("intolerant", json!({"spec": {"nodeName": "node-2"}})));
    side.shows("pod intolerant", "{.kind}", "");
    assert_eq!(identities(), before);
    side.shows("pods", NAMES, "ours theirs patient-ours patient-theirs");
    side.tell("delete jobs --all");
    side.shows("cronjobs", "{..active}", "");
}
