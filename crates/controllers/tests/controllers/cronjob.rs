//! Each schedule is yearly, and a time is made due by moving the last one back. So no test waits for a minute to end.

use serde_json::json;

use crate::objects::{NAMES, cron_job};
use crate::scenario::Scenario;

/// The name of the Job of this year's time, at so many hours into the year.
fn job_name(hours: i64) -> String {
    let year = jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).year();
    let start: jiff::Timestamp = format!("{year}-01-01T00:00:00Z").parse().unwrap();
    format!("backup-{}", start.as_second() / 60 + hours * 60)
}

fn make_due(test: &Scenario) {
    test.tell(r#"patch cronjob backup --subresource=status -p {"status":{"lastScheduleTime":"2020-06-01T00:00:00Z"}}"#);
}

#[test]
fn the_latest_missed_time_is_started_in_its_zone_and_the_policies_hold() {
    let test = Scenario::new().ignoring("batch.kubernetes.io/cronjob-scheduled-timestamp");
    let spec = json!({"timeZone": "Europe/Berlin", "concurrencyPolicy": "Forbid", "successfulJobsHistoryLimit": 0});
    test.put(&cron_job("backup", "0 1 1 jan *", spec));
    make_due(&test);
    test.shows("cronjob backup", "{.status.active[*].name}", &job_name(0));
    test.shows("jobs", "{..ready}", "1");
    test.agree_on("cronjobs,jobs");

    // Each new schedule names a time that is later than the last one.
    let reschedule = |hour, policy| {
        test.put(&cron_job(
            "backup",
            &format!("0 {hour} 1 1 *"),
            json!({"timeZone": "UTC", "concurrencyPolicy": policy, "successfulJobsHistoryLimit": 0}),
        ));
    };
    reschedule(1, "Forbid");
    test.shows("events --field-selector=reason=JobAlreadyActive", "{.items[0].reason}", "JobAlreadyActive");
    test.shows("jobs", NAMES, &job_name(0));
    reschedule(2, "Replace");
    test.shows("jobs", NAMES, &job_name(2));
    test.shows("pods", "{.items[*].metadata.labels.job-name}", &job_name(2));

    test.tell("annotate pods --all --overwrite lookout/run-for=0s");
    test.shows("jobs", NAMES, "");
    test.shows("cronjob backup", "{.status.active}", "");
    test.agree_on("cronjobs");
}
