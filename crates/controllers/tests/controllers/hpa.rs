use serde_json::json;

use crate::objects::{annotated, autoscaler, list, workload};
use crate::scenario::{Scenario, Side};

const REPLICAS: &str = "{.spec.replicas}";
const REASONS: &str = "{.status.conditions[*].reason}";

/// Deployments whose present pods use this much CPU, of 100m. Any that come later are never ready, so one step is all.
fn loaded(test: &Scenario, loads: &[(&str, u32, &str)]) {
    let never_ready = annotated(&json!({"lookout/ready": "false"}));
    test.put(&list(
        loads.iter().map(|(name, replicas, _)| workload("Deployment", name, *replicas, never_ready.clone())),
    ));
    for (name, replicas, cpu) in loads {
        test.shows(&format!("pods -l app={name}"), "{..phase}", &"Running ".repeat(*replicas as usize));
        test.tell(&format!("annotate pods -l app={name} --overwrite lookout/ready=true lookout/cpu-usage={cpu}"));
        test.shows(&format!("deployment {name}"), "{.status.readyReplicas}", &replicas.to_string());
    }
}

#[test]
fn cpu_scales_up_by_steps_within_a_tolerance_and_waits_before_scaling_down() {
    let test = Scenario::new();
    loaded(
        &test,
        &[
            ("double", 2, "100m"),
            ("near", 2, "54m"),
            ("plain", 1, "1"),
            ("behaved", 1, "1"),
            ("idle", 3, "1m"),
            ("eager", 3, "1m"),
        ],
    );
    let slowly = json!({"policies": [{"type": "Pods", "value": 4, "periodSeconds": 1800}]});
    test.put(&list([
        autoscaler("double", json!({})),
        autoscaler("near", json!({})),
        autoscaler("plain", json!({"maxReplicas": 9})),
        autoscaler("behaved", json!({"behavior": {"scaleUp": slowly}})),
        autoscaler("idle", json!({})),
        autoscaler("eager", json!({"minReplicas": 2, "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}})),
    ]));
    for (name, replicas, reasons) in [
        ("double", "4", "ReadyForNewScale DesiredWithinRange"),
        ("near", "2", "ReadyForNewScale DesiredWithinRange"),
        ("plain", "9", "ReadyForNewScale TooManyReplicas"),
        ("behaved", "5", "ReadyForNewScale ScaleUpLimit"),
        ("idle", "3", "ScaleDownStabilized DesiredWithinRange"),
        ("eager", "2", "ReadyForNewScale TooFewReplicas"),
    ] {
        test.shows(&format!("hpa {name}"), REASONS, &format!("ValidMetricFound {reasons}"));
        test.shows(&format!("deployment {name}"), REPLICAS, replicas);
    }
    test.agree_on("horizontalpodautoscalers");
    test.each(|side| {
        let steps =
            side.read("events --field-selector=involvedObject.name=plain,reason=SuccessfulRescale", "{.items[*].kind}");
        assert_eq!(steps.split(' ').count(), 3, "1 grows to 4, to 8 and to 9");
    });
    test.tell("delete horizontalpodautoscalers,deployments --all");
}

#[test]
fn every_other_sort_of_metric_is_read() {
    let test = Scenario::new();
    let (metric, average) = (json!({"name": "jobs"}), json!({"type": "AverageValue", "averageValue": "10"}));
    let described = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "object"});
    let of_container =
        json!({"name": "cpu", "container": "app", "target": {"type": "AverageValue", "averageValue": "50m"}});
    let metrics = [
        ("container", "2", json!({"type": "ContainerResource", "containerResource": of_container})),
        ("pods", "3", json!({"type": "Pods", "pods": {"metric": metric, "target": average}})),
        (
            "object",
            "4",
            json!({"type": "Object", "object": {"metric": metric, "describedObject": described, "target": {"type": "Value", "value": "10"}}}),
        ),
        ("external", "3", json!({"type": "External", "external": {"metric": metric, "target": average}})),
    ];
    loaded(&test, &metrics.each_ref().map(|(name, ..)| (*name, 1, "100m")));
    test.tell("annotate pods -l app=pods metrics.lookout/jobs=30");
    test.tell("annotate deployment object metrics.lookout/jobs=35");
    test.tell(&format!("annotate namespace {} metrics.lookout/jobs=25", test.namespace()));
    test.put(&list(metrics.iter().map(|(name, _, metric)| autoscaler(name, json!({"metrics": [metric]})))));
    for (name, replicas, _) in metrics {
        test.shows(&format!("hpa {name}"), "{.status.currentReplicas}", replicas);
    }
    test.agree_on("horizontalpodautoscalers");
    test.tell("delete horizontalpodautoscalers,deployments --all");
}

#[test]
fn what_cannot_be_scaled_says_why() {
    let test = Scenario::new();
    loaded(&test, &[("shared", 1, "50m"), ("half", 2, "1m"), ("small", 1, "50m")]);
    let mut half = autoscaler("half", json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}}));
    let missing = json!({"type": "External", "external": {"metric": {"name": "none"}, "target": {"type": "Value", "value": "1"}}});
    half["spec"]["metrics"].as_array_mut().unwrap().push(missing);
    test.put(&list([
        workload("Deployment", "off", 0, json!({})),
        autoscaler("off", json!({})),
        autoscaler("absent", json!({})),
        autoscaler("shared", json!({})),
        autoscaler("twin", json!({"scaleTargetRef": {"name": "shared"}})),
        autoscaler("small", json!({"minReplicas": 2})),
        half,
    ]));
    let active = "{.status.conditions[?(@.type=='ScalingActive')].reason}";
    test.shows("hpa absent", REASONS, "FailedGetScale");
    test.shows(
        "hpa off shared twin half",
        &format!("{{range .items[*]}}{active} {{end}}"),
        "ScalingDisabled AmbiguousSelector AmbiguousSelector FailedGetExternalMetric",
    );
    test.shows("deployments half small", "{.items[*].spec.replicas}", "2 2");
    test.tell("delete horizontalpodautoscalers,deployments --all");
}
