use kube_lookout_testkit::Kubectl;
use serde_json::json;

use crate::objects::{annotated, job, list, merged};
use crate::scenario::{Scenario, Side, has_sent_invalid_write, until};

const RUNNING: &str = "pods --field-selector=status.phase=Running";
const OUTCOME: &str =
    "{.status.conditions[-1:].type}/{.status.conditions[-1:].reason}/{.status.succeeded}/{.status.failed}";

/// Ends the running pod of a Job, or of one of its indexes.
fn exit(side: &Kubectl, name: &str, index: Option<u32>, code: u8) {
    let index = index.map(|index| format!(",batch.kubernetes.io/job-completion-index={index}")).unwrap_or_default();
    let running = || side.names(&format!("{RUNNING} -l job-name={name}{index}"));
    until(&true, || !running().is_empty());
    let pod = running().remove(0);
    side.tell(&format!("annotate pod {pod} --overwrite lookout/run-for=0s lookout/exit-code={code}"));
    until(&false, || running().contains(&pod));
}

fn ends(test: &Scenario, outcomes: &[(&str, &str)]) {
    for (name, outcome) in outcomes {
        test.shows(&format!("job {name}"), OUTCOME, outcome);
    }
    test.agree_on("jobs,pods");
    assert!(!has_sent_invalid_write());
}

#[test]
fn jobs_of_each_sort_complete() {
    let (test, brief) = (Scenario::new(), annotated(&json!({"lookout/run-for": "0s"})));
    test.put(&list([
        job("counted", merged(json!({"completions": 5, "parallelism": 2}), brief.clone())),
        job("indexed", merged(json!({"completions": 4, "parallelism": 3, "completionMode": "Indexed"}), brief.clone())),
        job("foreign", merged(json!({"managedBy": "example.com/other"}), brief)),
        job("queue", json!({"parallelism": 2})),
    ]));
    test.each(|side| {
        side.shows("job queue", "{.status.ready}", "2");
        exit(side, "queue", None, 0);
        side.shows("job queue", "{.status.succeeded}/{.status.active}", "1/1");
        exit(side, "queue", None, 0);
    });
    let done = |count| format!("Complete/CompletionsReached/{count}/");
    ends(&test, &[("counted", &done(5)), ("indexed", &done(4)), ("queue", &done(2))]);
    test.shows("job foreign", "{.status}", "{}");
    test.tell(r#"patch job counted -p {"spec":{"ttlSecondsAfterFinished":1}}"#);
    test.shows("jobs,pods -l job-name=counted", "{.items[*].kind}", "");
}

#[test]
fn jobs_fail_by_their_limits_and_deadlines() {
    let (test, failing) = (Scenario::new(), annotated(&json!({"lookout/run-for": "1s", "lookout/exit-code": "1"})));
    test.put(&list([
        job("limited", merged(json!({"backoffLimit": 1}), failing.clone())),
        job(
            "restarting",
            merged(json!({"backoffLimit": 2, "template": {"spec": {"restartPolicy": "OnFailure"}}}), failing),
        ),
        job("late", json!({"activeDeadlineSeconds": 3, "parallelism": 2})),
    ]));
    let exceeded = "Failed/BackoffLimitExceeded";
    ends(
        &test,
        &[
            ("limited", &format!("{exceeded}//2")),
            ("restarting", &format!("{exceeded}//1")),
            ("late", "Failed/DeadlineExceeded//2"),
        ],
    );
    test.each(|side| {
        assert_eq!(side.read("job limited", "{.status.conditions[*].type}"), "FailureTarget Failed");
        let created = side.read(
            "pods -l job-name=limited --sort-by=.metadata.creationTimestamp",
            "{.items[*].metadata.creationTimestamp}",
        );
        let times: Vec<jiff::Timestamp> = created.split(' ').map(|time| time.parse().unwrap()).collect();
        assert!(times[1].duration_since(times[0]).as_secs() >= 10, "{created}");
    });
}

#[test]
fn suspending_and_shrinking_are_no_failures_and_deleting_leaves_no_finalizer() {
    let test = Scenario::new();
    let counts = "{.status.active}/{.status.failed}/{.status.terminating}/{.status.conditions[*].reason}";
    test.put(&job("work", json!({"parallelism": 3, "completions": 9})));
    test.shows("job work", "{.status.ready}", "3");
    for (spec, expected) in [
        (json!({"suspend": true}), "//0/JobSuspended"),
        (json!({"suspend": false}), "3//0/JobResumed"),
        (json!({"parallelism": 2}), "2//0/JobResumed"),
    ] {
        test.tell(&format!("patch job work -p {}", json!({"spec": spec})));
        test.shows("job work", counts, expected);
        test.agree_on("jobs,pods");
    }
    test.each(|side| side.tell(&format!("delete pod {}", side.names("pods")[0])));
    test.shows("job work", "{.status.failed}", "1");
    test.tell("delete job work");
    test.shows("pods", "{.items[*].kind}", "");

    test.put(&job("kept", json!({})));
    test.shows("job kept", "{.status.ready}", "1");
    test.tell("delete job kept --cascade=orphan");
    test.shows("pods", "{..phase} {..finalizers}", "Running");
    assert!(!has_sent_invalid_write());
}

#[test]
fn policies_decide_what_an_exit_means() {
    let test = Scenario::new();
    let rule = |action, code| json!({"action": action, "onExitCodes": {"operator": "In", "values": [code]}});
    let indexed = |spec| merged(json!({"completionMode": "Indexed", "completions": 3, "parallelism": 3}), spec);
    test.put(&list([
        job(
            "fatal",
            json!({"backoffLimit": 0, "podFailurePolicy": {"rules": [rule("Ignore", 2), rule("FailJob", 3)]}}),
        ),
        job(
            "indexes",
            indexed(json!({"backoffLimitPerIndex": 1, "podFailurePolicy": {"rules": [rule("FailIndex", 3)]}})),
        ),
        job("few", indexed(json!({"backoffLimitPerIndex": 0, "maxFailedIndexes": 0}))),
        job("leader", indexed(json!({"successPolicy": {"rules": [{"succeededIndexes": "0-1", "succeededCount": 1}]}}))),
    ]));
    test.shows("jobs", "{..ready}", "1 3 3 3");
    test.each(|side| {
        let exits = [
            ("fatal", None, 2),
            ("indexes", Some(0), 1),
            ("indexes", Some(1), 3),
            ("indexes", Some(2), 0),
            ("few", Some(1), 1),
        ];
        for (name, index, code) in
            exits.into_iter().chain([("leader", Some(1), 0), ("fatal", None, 3), ("indexes", Some(0), 1)])
        {
            exit(side, name, index, code);
        }
    });
    test.shows("job indexes", "{.status.failedIndexes}/{.status.completedIndexes}", "0,1/2");
    ends(
        &test,
        &[
            ("fatal", "Failed/PodFailurePolicy//1"),
            ("indexes", "Failed/FailedIndexes/1/3"),
            ("few", "Failed/MaxFailedIndexesExceeded//3"),
            ("leader", "Complete/SuccessPolicy/1/"),
        ],
    );
}
