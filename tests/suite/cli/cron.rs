//! `forebay cron`.

use serde_json::json;

use super::{Site, printed};

#[test]
fn a_schedule_is_set_listed_in_its_own_zone_replaced_and_removed() {
    let site = Site::new();
    assert_eq!(site.run("cron list"), "No schedules.\n");
    let mut set = site.command("cron set nightly --time-zone Asia/Kolkata --missed skip");
    let text = printed(set.args(["30 2 * * *", "report", "--queue", "mail"]));
    assert_eq!(text.matches("T02:30:00+05:30").count(), 3, "{text}");

    let mut listed = site.json("cron list");
    let runs: Vec<String> = serde_json::from_value(listed[0]["next_ticks"].take()).unwrap();
    assert!(runs.len() == 3 && runs.is_sorted_by(|a, b| a < b), "{runs:?}");
    assert_eq!(
        listed,
        json!([{
            "name": "nightly", "cron": "30 2 * * *", "time_zone": "Asia/Kolkata", "missed": "skip",
            "queue": "mail", "kind": "report", "last_tick": null, "next_ticks": null, "error": null,
            "payload": {}, "options": {}, "paused": false,
        }])
    );

    assert_eq!(site.json("cron set nightly @daily other")["time_zone"], "UTC");
    assert_eq!(site.json("cron remove nightly"), json!({ "removed": "nightly" }));
    assert!(site.error("cron remove nightly", 1).contains("no schedule is named nightly"));
    assert_eq!(site.json("cron list"), json!([]));
}

#[tokio::test]
async fn a_tick_enqueues_the_job_as_it_was_given() {
    let site = Site::new();
    site.run(r#"cron set yearly @yearly report {"full":true} --tenant acme --priority 5"#);
    site.sql("UPDATE forebay.cron_entries SET done_to = now() - interval '3 years'").await;
    let _enqueuer = site.enqueuer();
    let job = site.job_in("in_flight", 1).await;
    assert_eq!(
        json!([job["payload"], job["tenant"], job["priority"], job["headers"]["schedule"]]),
        json!([{ "full": true }, "acme", 5, "yearly"])
    );
    let last_tick = &site.json("cron list")[0]["last_tick"];
    assert!(last_tick.as_str().unwrap().ends_with("-01-01T00:00:00+00:00"), "{last_tick}");
}

#[test]
fn a_schedule_that_cannot_tick_is_refused() {
    let site = Site::new();
    for (cron, zone, expected) in [
        ("* * *", "UTC", "five fields"),
        ("60 * * * *", "UTC", "minute must be"),
        ("0 0 30 2 *", "UTC", "never ticks"),
        ("@daily", "Mars/Olympus", "time_zone must be"),
    ] {
        let mut set = site.command("cron set nightly");
        let output = set.args([cron, "report", "--time-zone", zone]).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && error.contains(expected), "{cron}: {error}");
    }
    assert_eq!(site.json("cron list"), json!([]));
}
