//! Storing limits and pauses, and refusing those that make no sense.

use std::time::Duration;

use forebay::{ErrorKind, Limits, NewJob, Scope};
use forebay_tests::rig::Rig;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn limits_and_pauses_are_stored_apart_and_read_back() {
    let rig = Rig::new().await;
    let (client, db) = (&rig.client, &mut *rig.pool.acquire().await.unwrap());
    let (a, both) = (Scope::Tenant("!a"), Limits::new().concurrency(3).rate(100, MINUTE));
    client.pause(db, "q", a).await.unwrap();
    client.set_limits(db, "q", a, both).await.unwrap();
    client.set_limits(db, "q", Scope::EachTenant, both).await.unwrap();
    client.set_limits(db, "q", Scope::EachTenant, Limits::new().concurrency(1)).await.unwrap();
    rig.execute("SELECT forebay.set_limits('q', rate => 5), forebay.pause('q')").await;
    client.resume(db, "q", Scope::Queue).await.unwrap();

    let rules = client.flow_rules(db, "q").await.unwrap();
    assert_eq!(
        Vec::from_iter(rules.iter().map(|r| (r.scope(), r.concurrency(), r.rate(), r.is_paused()))),
        [
            (Scope::Queue, None, Some((5, Duration::from_secs(1))), false),
            (Scope::EachTenant, Some(1), None, false),
            (a, Some(3), Some((100, MINUTE)), true),
        ]
    );
    for scope in [Scope::Queue, Scope::EachTenant, a] {
        client.set_limits(db, "q", scope, Limits::new()).await.unwrap();
    }
    client.resume(db, "q", a).await.unwrap();
    assert_eq!(client.flow_rules(db, "q").await.unwrap(), []);
}

#[tokio::test]
async fn sql_refuses_nonsense_with_the_reason() {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.set_limits('kept', concurrency => 1)").await;
    let calls = [
        ("set_limits('q', concurrency => 0)", "concurrency must be from 1 to 1000000; to stop"),
        ("set_limits('q', concurrency => 9999999999)", "concurrency must be from 1"),
        ("set_limits('q', rate => -1)", "rate must be from 1 to 1000000000"),
        ("set_limits('q', rate => 1, per => '0s')", "period must be from 1 millisecond to 31"),
        ("set_limits('q', rate => 1, per => '32 days')", "period must be"),
        ("set_limits('q', rate => 1, per => '-1 year 361 days')", "period must be"),
        ("set_limits('q', per => '1s')", "per needs a rate"),
        ("set_limits('q', '', concurrency => 1)", "tenant must not be empty"),
        ("set_limits('q', repeat('t', 129), 1)", "tenant must be at most 128 bytes"),
        ("set_limits('a b', concurrency => 1)", "queue must be 1 to 64"),
        ("set_queue('q', lease => '-1 year 361 days')", "lease must be from 1 second"),
        ("pause(NULL)", "queue must be 1 to 64"),
        ("pause('q', '*')", "tenant * cannot be paused"),
        ("resume('q', '')", "tenant must not be empty"),
        ("enqueue('k', priority => 101)", "priority must be from -100 to 100"),
        ("enqueue('k', tenant => '*')", "and not *"),
        ("enqueue('k', order_key => '')", "order_key must be 1 to 256 bytes"),
    ];
    let calls = calls.map(|(call, reason)| (format!("SELECT forebay.{call}"), reason));
    let writes = ["UPDATE forebay.flow_rules SET rate = 0", "DELETE FROM forebay.flow_rules"];
    let writes = writes.map(|write| (write.into(), "call set_limits, pause or resume"));
    for (sql, reason) in calls.into_iter().chain(writes) {
        let error = sqlx::raw_sql(rig.sql(&sql)).execute(&rig.pool).await.expect_err(&sql);
        assert!(error.to_string().contains(reason), "{sql}: {error}");
    }
    assert_eq!(rig.rows::<(String,)>("SELECT queue FROM forebay.queues").await, [("kept".into(),)]);
}

#[tokio::test]
async fn rust_refuses_nonsense_with_the_reason() {
    let rig = Rig::new().await;
    let (client, db) = (&rig.client, &mut *rig.pool.acquire().await.unwrap());
    let refused = |error: forebay::Error, reason: &str| {
        assert!(error.to_string().contains(reason), "{error} lacks {reason:?}");
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    };
    let one = Limits::new().concurrency(1);
    for (queue, scope, limits, reason) in [
        ("q", Scope::Queue, one.concurrency(0), "concurrency must be from 1"),
        ("q", Scope::Queue, one.concurrency(u32::MAX), "concurrency must be from 1"),
        ("q", Scope::Queue, one.rate(0, MINUTE), "rate must be from 1"),
        ("q", Scope::Queue, one.rate(1, Duration::ZERO), "period must be"),
        ("q", Scope::Queue, one.rate(1, Duration::MAX), "period must be"),
        ("q", Scope::Tenant(""), one, "tenant must not be empty"),
        ("q", Scope::Tenant("*"), one, "tenant must"),
        ("q", Scope::Tenant("a\0"), one, "tenant must"),
        ("", Scope::Queue, one, "queue must be"),
    ] {
        refused(client.set_limits(db, queue, scope, limits).await.unwrap_err(), reason);
    }
    refused(client.pause(db, "q", Scope::EachTenant).await.unwrap_err(), "cannot be paused");
    let job = || NewJob::json("test", 0);
    for (job, reason) in [
        (job().priority(-101), "priority must be from -100 to 100"),
        (job().tenant("*"), "tenant must"),
        (job().order_key("k".repeat(257)), "order_key must"),
    ] {
        refused(client.enqueue(db, job).await.unwrap_err(), reason);
    }
}

#[tokio::test]
async fn the_sql_on_the_flow_page_does_what_it_says() {
    let rig = Rig::new().await;
    for block in include_str!("../../../docs/flow.md").split("```sql\n").skip(1) {
        rig.execute(block.split_once("```").unwrap().0).await;
    }
    let limits = "SELECT tenant, concurrency, rate, paused FROM forebay.flow_rules ORDER BY tenant";
    assert_eq!(
        rig.rows::<(Option<String>, Option<i32>, Option<i32>, bool)>(limits).await,
        [
            (Some("*".into()), Some(2), Some(100), false),
            (Some("acme".into()), Some(10), None, false),
            (None, Some(50), None, false),
        ]
    );
}
