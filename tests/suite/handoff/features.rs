//! What is decided before the hand-off works. What needs an acknowledgement is refused.

use std::time::Duration;

use forebay::{Delivery, QueueChange};
use forebay_tests::rig::Rig;
use serde_json::json;

use super::{List, enqueue, to_list, until_enqueuer_has_passed};

/// Arguments to `forebay.enqueue`, and the feature that the refusal names.
const NEED_AN_ACK: [(&str, &str); 6] = [
    ("order_key => 'k'", "order_key"),
    ("unique_key => 'k'", "unique_key without unique_for"),
    ("track_for => '1 h'", "track_for"),
    ("private => true", "private"),
    ("timeout => '1 s'", "timeout"),
    ("backoff => '1 s'", "backoff"),
];

fn reason(feature: &str, delivery: Delivery) -> String {
    format!(
        "{feature} needs an acknowledgement, which queue default never gets: its delivery is {delivery}"
    )
}

async fn assert_refused(rig: &Rig, call: &str, reason: &str) {
    let result = sqlx::raw_sql(rig.sql(&format!("SELECT forebay.{call}"))).execute(&rig.pool).await;
    let error = result.expect_err(call).to_string();
    assert!(error.contains(reason), "{call}: {error}");
}

#[tokio::test]
async fn jobs_settings_and_limits_that_need_an_acknowledgement_are_refused_with_the_reason() {
    let rig = Rig::new().await;
    for delivery in [Delivery::List, Delivery::Sidekiq] {
        rig.set_queue("default", QueueChange::new().delivery(delivery)).await;
        for (option, feature) in NEED_AN_ACK {
            let call = format!("enqueue('test', {option})");
            assert_refused(&rig, &call, &reason(feature, delivery)).await;
        }
        for (call, feature) in [
            ("set_queue('default', lease => '1 min')", "a lease"),
            ("set_queue('default', dead_blocks_key => true)", "dead_blocks_key"),
            ("set_limits('default', concurrency => 1)", "a concurrency limit"),
            ("set_limits('default', '*', concurrency => 1)", "a concurrency limit"),
        ] {
            assert_refused(&rig, call, &reason(feature, delivery)).await;
        }
    }
    assert_eq!(rig.count("staged").await, 0);

    rig.execute("SELECT forebay.set_limits('limited', 'acme', concurrency => 1)").await;
    let switch = "set_queue('limited', delivery => 'list')";
    assert_refused(&rig, switch, "its concurrency limit needs an acknowledgement").await;
}

#[tokio::test]
async fn rust_is_refused_too() {
    let rig = Rig::new().await;
    rig.set_queue("default", to_list()).await;
    let (jobs, db, hour) =
        (&rig.client, &mut rig.pool.acquire().await.unwrap(), Duration::from_secs(3600));
    let errors = [
        jobs.enqueue_json(db, "test", ()).order_key("k").await.unwrap_err(),
        jobs.enqueue_json(db, "test", ()).unique_key("k").await.unwrap_err(),
        jobs.enqueue_json(db, "test", ()).track_for(hour).await.unwrap_err(),
        jobs.enqueue_json(db, "test", ()).private().await.unwrap_err(),
        jobs.enqueue_json(db, "test", ()).timeout(hour).await.unwrap_err(),
    ];
    for (error, (_, feature)) in errors.iter().zip(NEED_AN_ACK) {
        assert!(error.to_string().contains(&reason(feature, Delivery::List)), "{error}");
    }
    assert_eq!(rig.count("staged").await, 0);
}

#[tokio::test]
async fn a_job_that_was_staged_before_the_switch_dies_with_the_reason_and_is_never_pushed() {
    let rig = Rig::new().await;
    let mut doomed = Vec::new();
    for (option, feature) in NEED_AN_ACK {
        doomed.push((rig.enqueue(option).await, feature));
    }
    // One waits behind another of its key, and one for its time.
    doomed.push((rig.enqueue("order_key => 'k'").await, "order_key"));
    doomed.push((rig.enqueue("private => true, run_at => now() + '1 h'").await, "private"));
    let plain = rig.enqueue("").await;

    let (list, _enqueuer) = (List::for_queue(&rig, "default").await, rig.enqueuer());
    assert_eq!(list.pop_ids(1).await, [plain]);
    rig.until_state(doomed[7].0, "scheduled").await;
    rig.skip_waits().await;
    for (id, feature) in doomed {
        assert_eq!(rig.until_state(id, "dead").await.1, Some(reason(feature, Delivery::List)));
    }
    list.assert_no_more().await;
}

#[tokio::test]
async fn pauses_delays_cancels_and_deadlines_hold_jobs_back() {
    let rig = Rig::new().await;
    let list = List::for_queue(&rig, "default").await;
    rig.execute("SELECT forebay.pause('default')").await;
    let _enqueuer = rig.enqueuer();
    let [paused, cancelled] = enqueue(&rig, 2).await[..] else { unreachable!() };
    let delayed = rig.enqueue("run_at => now() + '1 h'").await;
    let expired = rig.enqueue("expires_at => now() - interval '1 s'").await;
    let in_time = rig.enqueue("expires_at => now() + '1 h'").await;
    until_enqueuer_has_passed(&rig).await;
    assert_eq!(list.len().await, 0);

    rig.execute(&format!("SELECT forebay.cancel({cancelled}), forebay.resume('default')")).await;
    assert_eq!(list.pop_ids(2).await, [paused, in_time]);
    assert!(rig.until_state(expired, "dead").await.1.unwrap().starts_with("expired"));
    rig.until_state(delayed, "scheduled").await;
    rig.skip_waits().await;
    assert_eq!(list.pop_ids(1).await, [delayed]);
    list.assert_no_more().await;
}

#[tokio::test]
async fn a_rate_holds_until_it_is_lifted() {
    let rig = Rig::new().await;
    let list = List::for_queue(&rig, "default").await;
    rig.execute("SELECT forebay.set_limits('default', rate => 1, per => '1 day')").await;
    let (ids, _enqueuer) = (enqueue(&rig, 5).await, rig.enqueuer());
    assert_eq!(list.pop_ids(1).await, ids[..1]);
    until_enqueuer_has_passed(&rig).await;
    assert_eq!(list.len().await, 0);

    rig.execute("SELECT forebay.set_limits('default', rate => 1000)").await;
    assert_eq!(list.pop_ids(4).await, ids[1..]);
}

#[tokio::test]
async fn priorities_and_tenants_are_all_pushed_and_the_highest_first() {
    let rig = Rig::new().await;
    let list = List::for_queue(&rig, "default").await;
    rig.execute(
        "SELECT forebay.enqueue('test', tenant => 't' || n % 3) FROM generate_series(1, 500) AS n",
    )
    .await;
    let (urgent, _enqueuer) = (rig.enqueue("priority => 10").await, rig.enqueuer());
    assert_eq!(list.pop_ids(501).await[0], urgent);
    list.assert_no_more().await;
}

#[tokio::test]
async fn unique_for_outlasts_the_hand_off_and_debounce_ends_with_it() {
    let rig = Rig::new().await;
    let list = List::for_queue(&rig, "default").await;
    let unique = "unique_key => 'once', unique_for => '1 h'";
    let debounce =
        async |n| rig.enqueue(&format!("'{n}', unique_key => 'last', debounce => true")).await;
    let (once, last) = (rig.enqueue(unique).await, debounce(1).await);
    assert_eq!((rig.enqueue(unique).await, debounce(2).await), (once, last));

    let _enqueuer = rig.enqueuer();
    let payloads = async |count| {
        Vec::from_iter(list.pop_jobs(count).await.iter().map(|job| job["payload"].clone()))
    };
    assert_eq!(payloads(2).await, [json!({}), json!(2)]);
    rig.until_drained().await;
    assert_eq!(rig.enqueue(unique).await, once);
    assert_ne!(debounce(3).await, last);
    assert_eq!(payloads(1).await, [json!(3)]);
    list.assert_no_more().await;
}
