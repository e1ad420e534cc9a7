//! Each schedule is yearly, and a time is made due by moving the last one back. So no test waits for a minute to end.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde_json::json;

use crate::objects::{NAMES, cron_job};
use crate::scenario::{Scenario, Side};

fn make_due(test: &Scenario) {
    test.tell(r#"patch cronjob backup --subresource=status -p {"status":{"lastScheduleTime":"2020-06-01T00:00:00Z"}}"#);
}

#[test]
fn the_latest_missed_time_is_started_in_its_zone_and_the_policies_hold() {
    let day = (Timestamp::now().to_zoned(TimeZone::UTC) - 6.months()).first_of_month().unwrap().start_of_day().unwrap();
    let job_name = |hours: i64| format!("backup-{}", day.timestamp().as_second() / 60 + hours * 60);
    let test = Scenario::new();
    let spec = json!({"timeZone": "Asia/Tokyo", "concurrencyPolicy": "Forbid", "successfulJobsHistoryLimit": 0});
    test.put(&cron_job("backup", &format!("0 9 1 {} *", day.strftime("%b")), spec));
    make_due(&test);
    test.shows("cronjob backup", "{.status.active[*].name}", &job_name(0));
    test.shows("jobs", "{..ready}", "1");
    test.agree_on("cronjobs,jobs");

    // Each new schedule names a time that is later than the last one.
    let reschedule = |hour, policy| {
        test.put(&cron_job(
            "backup",
            &format!("0 {hour} 1 {} *", day.month()),
            json!({"timeZone": "UTC", "concurrencyPolicy": policy, "successfulJobsHistoryLimit": 0}),
        ));
        // After a change of schedule, upstream waits for the next time unless something else changes.
        test.tell(&format!("annotate cronjob backup --overwrite hour={hour}"));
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
    // Upstream has none for a Job that its history limit deletes at once.
    let [_, ours] = test.each(|side| side.clone());
    ours.shows("events --field-selector=reason=SawCompletedJob", "{.items[0].reason}", "SawCompletedJob");

    reschedule(3, "Forbid");
    test.shows("cronjob backup", "{.status.active[*].name}", &job_name(3));
    test.tell("delete jobs --all");
    test.shows("cronjob backup", "{.status.active}", "");
    test.shows("events --field-selector=reason=MissingJob", "{.items[0].reason}", "MissingJob");
}
