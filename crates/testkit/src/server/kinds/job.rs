//! Jobs and CronJobs.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{DEFAULT, Dependents, Generation, Strategy, pod_spec};
use crate::server::checks::Errors;
use crate::server::json::{Json, has_condition, selects};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";

pub(in crate::server) static JOB: Strategy = Strategy {
    apply_defaults,
    prepare: generate_selector,
    validate,
    validate_status,
    generation: Generation::Spec,
    dependents: Dependents::Orphaned,
    selectable_fields: &["status.successful"],
    ..DEFAULT
};

pub(in crate::server) static CRON_JOB: Strategy = Strategy {
    apply_defaults: |cron_job| {
        let spec = &mut cron_job["spec"];
        spec.set_default("concurrencyPolicy", "Allow");
        spec.set_default("suspend", false);
        spec.set_default("successfulJobsHistoryLimit", 3);
        spec.set_default("failedJobsHistoryLimit", 1);
        pod_spec::apply_defaults(&mut spec["jobTemplate"]["spec"]["template"]["spec"]);
    },
    validate: |cron_job, _, errors| {
        let spec = &cron_job["spec"];
        if cron_job["metadata"]["name"].text().len() > 52 {
            errors.invalid("metadata.name", &cron_job["metadata"]["name"], "must be no more than 52 characters");
        }
        errors.present("spec.schedule", &spec["schedule"]);
        errors.one_of("spec.concurrencyPolicy", &spec["concurrencyPolicy"], &["Allow", "Forbid", "Replace"]);
        validate_spec("spec.jobTemplate.spec", &spec["jobTemplate"]["spec"], errors);
    },
    generation: Generation::Spec,
    ..DEFAULT
};

/// A Job with no labels of its own shares those of its template, and so also gets the generated ones.
pub(in crate::server) fn take_template_labels(job: &mut Value) {
    let labels = job.at("spec.template.metadata.labels").clone();
    job["metadata"].set("labels", labels);
}

fn apply_defaults(job: &mut Value) {
    let labels = job.at("spec.template.metadata.labels").clone();
    job["metadata"].set_default("labels", labels);
    let spec = &mut job["spec"];
    if spec["parallelism"].is_null() {
        spec.set("parallelism", 1);
        spec.set_default("completions", 1);
    }
    spec.set_default("backoffLimit", if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX });
    spec.set_default("completionMode", "NonIndexed");
    spec.set_default("suspend", false);
    spec.set_default("manualSelector", false);
    let replacement = if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" };
    spec.set_default("podReplacementPolicy", replacement);
    for rule in spec.get_mut("podFailurePolicy").into_iter().flat_map(|policy| policy.each_mut("rules")) {
        rule.each_mut("onPodConditions").for_each(|pattern| pattern.set_default("status", "True"));
    }
    pod_spec::apply_defaults(&mut spec["template"]["spec"]);
}

fn generated_labels(job: &Value) -> [(&'static str, Value); 4] {
    let [name, uid] = ["name", "uid"].map(|key| job["metadata"][key].clone());
    [
        ("job-name", name.clone()),
        ("batch.kubernetes.io/job-name", name),
        ("controller-uid", uid.clone()),
        (UID_LABEL, uid),
    ]
}

fn generate_selector(job: &mut Value, old: Option<&Value>, _: Timestamp) {
    if old.is_some() || job["spec"]["manualSelector"] == true {
        return;
    }
    for (key, value) in generated_labels(job) {
        if key == UID_LABEL {
            job["spec"]["selector"]["matchLabels"].set_default(key, value.clone());
        }
        job["spec"]["template"]["metadata"]["labels"].set_default(key, value);
    }
}

fn validate_spec(path: &str, spec: &Value, errors: &mut Errors) {
    let counts = ["parallelism", "completions", "activeDeadlineSeconds", "backoffLimit", "ttlSecondsAfterFinished"];
    errors.not_negative(path, spec, &counts);
    errors.one_of(format_args!("{path}.completionMode"), &spec["completionMode"], &["NonIndexed", "Indexed"]);
    if spec["completionMode"] == "Indexed" && spec["completions"].is_null() {
        errors.required(format_args!("{path}.completions"), "when completion mode is Indexed");
    }
    pod_spec::validate_template(&format!("{path}.template"), &spec["template"], &[], errors);
    if spec["template"]["spec"]["restartPolicy"] == "Always" {
        errors.required(format_args!("{path}.template.spec.restartPolicy"), r#"valid values: "OnFailure", "Never""#);
    } else if spec["template"]["spec"]["restartPolicy"] == "OnFailure" && !spec["podFailurePolicy"].is_null() {
        let detail = r#"only "Never" is supported when podFailurePolicy is specified"#;
        errors.invalid(format_args!("{path}.template.spec.restartPolicy"), &"OnFailure".into(), detail);
    }
}

fn validate(job: &Value, old: Option<&Value>, errors: &mut Errors) {
    let spec = &job["spec"];
    let labels = &spec["template"]["metadata"]["labels"];
    validate_spec("spec", spec, errors);
    if spec["selector"].is_null() {
        errors.required("spec.selector", "");
    }
    if !selects(&spec["selector"], &spec["template"]) {
        errors.invalid("spec.template.metadata.labels", labels, "`selector` does not match template `labels`");
    }
    if spec["manualSelector"] != true && !spec["selector"].is_null() {
        for (key, expected) in generated_labels(job).into_iter().filter(|(key, expected)| labels[key] != *expected) {
            let field = format!("spec.template.metadata.labels[{key}]");
            match labels.get(key) {
                Some(_) => errors.invalid(field, labels, format_args!("must be '{}'", expected.text())),
                None => errors.required(field, &format!("must be '{}'", expected.text())),
            }
        }
        if !selects(&spec["selector"], &json!({"metadata": {"labels": Value::from_iter(generated_labels(job))}})) {
            errors.invalid("spec.selector", &spec["selector"], "`selector` not auto-generated");
        }
    }
    let Some(old) = old else { return };
    let fixed = [
        "spec.selector",
        "spec.completionMode",
        "spec.podFailurePolicy",
        "spec.backoffLimitPerIndex",
        "spec.managedBy",
        "spec.successPolicy",
    ];
    errors.immutable(job, old, &fixed);
    if spec["completionMode"] != "Indexed" {
        errors.immutable(job, old, &["spec.completions"]);
    } else if ![&Value::Null, &old["spec"]["completions"], &spec["parallelism"]].contains(&&spec["completions"]) {
        errors.invalid(
            "spec.completions",
            &spec["completions"],
            "can only be modified in tandem with spec.parallelism",
        );
    }
    let mut template = spec["template"].clone();
    let before = &old["spec"]["template"];
    // Where its pods will run may change until a suspended Job first starts.
    if old["spec"]["suspend"] == true && old["status"]["startTime"].is_null() {
        for key in ["nodeSelector", "tolerations", "schedulingGates", "affinity"] {
            template["spec"].copy_from(&before["spec"], key);
        }
        for key in ["labels", "annotations"] {
            template["metadata"].copy_from(&before["metadata"], key);
        }
    }
    if template != *before {
        errors.invalid("spec.template", &spec["template"], "field is immutable");
    }
}

/// What is wrong with a status, as fields and details.
fn contradictions(job: &Value) -> Vec<(&'static str, &'static str)> {
    let status = &job["status"];
    let [is_complete, has_failed] = ["Complete", "Failed"].map(|name| has_condition(job, name));
    let is_finished = is_complete || has_failed;
    let has_uncounted = status["uncountedTerminatedPods"].members().next().is_some();
    let rules = [
        (is_complete && has_failed, "conditions", "cannot set Complete=True and Failed=true conditions"),
        (
            has_failed && !has_condition(job, "FailureTarget"),
            "conditions",
            "cannot set Failed=True condition without the FailureTarget=true condition",
        ),
        (
            is_complete && !has_condition(job, "SuccessCriteriaMet"),
            "conditions",
            "cannot set Complete=True condition without the SuccessCriteriaMet=true condition",
        ),
        (
            !is_complete && !status["completionTime"].is_null(),
            "completionTime",
            "cannot set completionTime when there is no Complete=True condition",
        ),
        (is_finished && status["active"].integer() > 0, "active", "active>0 is invalid for finished job"),
        (
            is_finished && status["terminating"].integer() > 0,
            "terminating",
            "terminating>0 is invalid for finished job",
        ),
        (is_finished && has_uncounted, "uncountedTerminatedPods", "must be empty for finished job"),
        (status["ready"].integer() > status["active"].integer(), "ready", "cannot set more ready pods than active"),
    ];
    rules.into_iter().filter_map(|(is_broken, field, detail)| is_broken.then_some((field, detail))).collect()
}

fn validate_status(job: &Value, old: &Value, errors: &mut Errors) {
    let status = &job["status"];
    errors.not_negative("status", status, &["active", "succeeded", "failed", "ready", "terminating"]);
    for (key, detail) in contradictions(job) {
        errors.invalid(format_args!("status.{key}"), &status[key], detail);
    }
    if has_condition(job, "Complete") && status["completionTime"].is_null() {
        errors.required("status.completionTime", "completionTime is required for Complete jobs");
    }
    for name in ["Complete", "Failed", "FailureTarget"] {
        if has_condition(old, name) && !has_condition(job, name) {
            let detail = format!("cannot disable the terminal {name}=True condition");
            errors.invalid("status.conditions", &status["conditions"], detail);
        }
    }
    // An Indexed Job that is scaled down loses the successes of the indexes that it no longer has.
    let is_elastic =
        job["spec"]["completionMode"] == "Indexed" && job["spec"]["completions"] == job["spec"]["parallelism"];
    for key in ["failed", "succeeded"].into_iter().filter(|key| *key == "failed" || !is_elastic) {
        if status[key].integer() < old["status"][key].integer() {
            let detail = format!("cannot decrease the {key} counter");
            errors.invalid(format_args!("status.{key}"), &status[key].integer().into(), detail);
        }
    }
}
