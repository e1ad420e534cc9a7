//! Each controller is killed before and after each of its writes, and must still reach the same end.

use std::future::pending;
use std::sync::LazyLock;

use kube_lookout::{Manager, Scope};
use kube_lookout_controllers::{Config, Selection};
use kube_lookout_testkit::{CrashCheck, Kubectl};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::garbage_collector::put_map;
use crate::objects::{NAMES, annotated, autoscaler, budget, job, list, merged, pod, service, stateful_set, workload};
use crate::scenario::Side;

pub(crate) static BARE: LazyLock<Cluster> = LazyLock::new(Cluster::start);

/// Runs some controllers within one namespace.
pub(crate) async fn run(controllers: &str, config: Config, client: kube::Client, namespace: String) {
    let manager = Manager::builder("test").client(client).scope(Scope::namespaces([namespace])).build().await.unwrap();
    controllers.parse::<Selection>().unwrap().add_to(&manager, &config).unwrap();
    manager.run_until(pending()).await.unwrap();
}

/// `scenario` must make at least this many `writes`.
fn check(controllers: &'static str, resources: &str, writes: usize, scenario: impl Fn(&Kubectl)) {
    let settings = json!({"pod-gc": {"period": "100ms", "quarantine": "100ms"}, "hpa": {"period": "200ms"}});
    check_with(controllers, BARE.config(settings), resources, writes, scenario);
}

pub(crate) fn check_with(
    controllers: &'static str,
    config: Config,
    resources: &str,
    writes: usize,
    scenario: impl Fn(&Kubectl),
) {
    let operator = move |client, namespace| run(controllers, config.clone(), client, namespace);
    // A crash may fall between a step and the note of it, and the rest are chosen at random.
    let unstable = [
        "lastScaleTime",
        "nodeName",
        "certificate",
        "lookout/pull-secret",
        "secrets",
        "imagePullSecrets",
        "ip",
        "addresses",
        "uuid",
        "phaseTransitionTimestamps",
        "kubevirt.io/created-by",
    ];
    let check = unstable.into_iter().fold(CrashCheck::new(&BARE.plane, resources, operator), CrashCheck::ignoring);
    let crashes = BARE.runtime.block_on(check.run(async |side| scenario(side))).unwrap();
    assert!(crashes >= 2 * writes, "{crashes}");
}

fn bound(spec: Value) -> Value {
    merged(json!({"template": {"spec": {"nodeName": "node-1"}}}), spec)
}

#[test]
fn replicaset() {
    check("replicaset", "replicasets,pods", 3, |side| {
        side.put(&workload("ReplicaSet", "web", 2, json!({})));
        side.shows("rs web", "{.status.replicas}", "2");
    });
}

#[test]
fn deployment() {
    check("deployment", "deployments,replicasets", 6, |side| {
        side.put(&workload("Deployment", "web", 1, json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}})));
        side.shows("deployment web", "{.status.observedGeneration}", "1");
        side.tell("set image deployment/web app=second");
        side.shows("replicasets", "{range .items[*]}{..image}={.spec.replicas} {end}", "none=0 second=1");
    });
}

#[test]
fn statefulset() {
    check("statefulset", "statefulsets,controllerrevisions,pods,persistentvolumeclaims", 4, |side| {
        side.put(&stateful_set("db", 1, json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}})));
        side.shows("sts db", "{.status.availableReplicas}", "1");
    });
}

#[test]
fn job_counts_exactly() {
    check("job", "jobs,pods", 6, |side| {
        side.put(&job(
            "work",
            bound(merged(json!({"completions": 2, "parallelism": 2}), annotated(&json!({"lookout/run-for": "0s"})))),
        ));
        side.shows("job work", "{.status.succeeded} {.status.conditions[*].type}", "2 SuccessCriteriaMet Complete");
    });
}

#[test]
fn job_gives_up_an_index_once() {
    check("job", "jobs", 4, |side| {
        let spec = json!({"completionMode": "Indexed", "completions": 1, "backoffLimitPerIndex": 0});
        side.put(&job(
            "work",
            bound(merged(spec, annotated(&json!({"lookout/run-for": "0s", "lookout/exit-code": "1"})))),
        ));
        side.shows(
            "job work",
            "{.status.failed} {.status.failedIndexes} {.status.conditions[*].type}",
            "1 0 FailureTarget Failed",
        );
    });
}

#[test]
fn hpa() {
    check("hpa", "horizontalpodautoscalers,deployments", 2, |side| {
        let metric = json!({"type": "External", "external": {"metric": {"name": "jobs"}, "target": {"type": "AverageValue", "averageValue": 1}}});
        side.tell(&format!("annotate namespace {} metrics.lookout/jobs=3", side.namespace()));
        side.put(&list([workload("Deployment", "web", 1, json!({})), autoscaler("web", json!({"metrics": [metric]}))]));
        side.shows("hpa web", "{.status.currentReplicas}", "3");
    });
}

#[test]
fn disruption() {
    check("disruption", "poddisruptionbudgets", 1, |side| {
        let pod = pod("web", json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": "node-1"}}));
        side.put(&list([pod, budget("web", json!({"minAvailable": 0}))]));
        side.shows("pdb web", "{.status.disruptionsAllowed}", "1");
    });
}

#[test]
fn pod_gc() {
    check("pod-gc", "pods", 2, |side| {
        side.put(&pod(
            "stranded",
            json!({"metadata": {"finalizers": ["example.com/hold"]}, "spec": {"nodeName": "missing"}}),
        ));
        side.shows("pod stranded", "{.status.phase} {.metadata.deletionGracePeriodSeconds}", "Failed 0");
    });
}

#[test]
fn scheduler() {
    check("scheduler", "pods", 2, |side| {
        side.put(&list([pod("fits", json!({})), pod("nowhere", json!({"spec": {"nodeSelector": {"no": "where"}}}))]));
        side.shows(
            "pods",
            "{..phase} {..conditions[?(@.type=='PodScheduled')].reason}",
            "Running Pending Unschedulable",
        );
    });
}

#[test]
fn garbage_collector() {
    check("garbage-collector", "configmaps", 4, |side| {
        for policy in ["foreground", "orphan"] {
            put_map(side, policy, &[]);
            put_map(side, &format!("{policy}-child"), &[policy]);
            side.tell(&format!("delete configmap {policy} --cascade={policy} --wait=false"));
        }
        side.shows("configmaps", NAMES, "orphan-child");
    });
}

#[test]
fn serviceaccount() {
    check("serviceaccount", "serviceaccounts,configmaps", 2, |side| {
        side.shows("serviceaccounts,configmaps", NAMES, "default kube-root-ca.crt")
    });
}

#[test]
fn endpoints_and_slices() {
    check("endpoints,endpointslice", "endpoints,endpointslices", 2, |side| {
        side.put(&pod("web", json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": "node-1"}})));
        side.shows("pod web", "{.status.phase}", "Running");
        side.put(&service("web", json!({})));
        side.shows("endpoints,endpointslices", "{..targetRef.name}", "web web");
    });
}
