//! Enqueuing, from Rust and from SQL.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use forebay::{ErrorKind, Job, NewJob};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use sqlx::{Connection, PgConnection};

#[derive(Serialize)]
struct Welcome {
    user_id: i64,
}

impl Job for Welcome {
    const KIND: &'static str = "email.welcome";
    const MAX_ATTEMPTS: u32 = 5;
}

#[tokio::test]
async fn a_job_runs_if_and_only_if_its_transaction_commits() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));

    let mut tx = rig.pool.begin().await.unwrap();
    rig.client.enqueue(&mut tx, Welcome { user_id: 1 }).await.unwrap();
    tx.rollback().await.unwrap();
    let mut tx = rig.pool.begin().await.unwrap();
    let job = rig
        .client
        .enqueue(&mut tx, Welcome { user_id: 2 })
        .header("request", "r\"1")
        .await
        .unwrap();
    tx.commit().await.unwrap();

    let attempt = puppet.next().await;
    assert_eq!(
        (attempt.id, attempt.number, &attempt.payload),
        (job.id(), 1, &json!({"user_id": 2}))
    );
    let cx = &attempt.cx;
    assert_eq!((cx.kind(), cx.queue(), cx.max_attempts()), ("email.welcome", "default", 5));
    assert_eq!(cx.headers().collect::<Vec<_>>(), [("request", "r\"1")]);
    attempt.complete();
    rig.until_drained().await;
    assert!(puppet.try_next().is_none());
}

#[tokio::test]
async fn bulk_enqueue_keeps_order_and_each_jobs_options() {
    let rig = Rig::new().await;
    let jobs = [
        NewJob::from(Welcome { user_id: 1 }).queue("mail").delay(Duration::from_secs(3600)),
        NewJob::json("report", [1, 2])
            .run_at(UNIX_EPOCH + Duration::from_micros(1_700_000_000_000_001)),
        NewJob::json("ping", ()).max_attempts(1).header("v", "2"),
    ];
    let mut tx = rig.pool.begin().await.unwrap();
    let ids = rig.client.enqueue_many(&mut tx, jobs).await.unwrap();
    assert_eq!(rig.client.enqueue_many(&mut tx, Vec::<NewJob>::new()).await.unwrap(), []);
    tx.commit().await.unwrap();

    let rows: Vec<(i64, String)> = rig
        .rows(
            "SELECT id, concat_ws(' ', queue, kind, state, max_attempts, payload, headers,
                 CASE WHEN run_at < '2024-01-01' THEN extract(epoch FROM run_at)::text ELSE (run_at - enqueued_at)::text END)
             FROM forebay.jobs ORDER BY id",
        )
        .await;
    let expected = [
        r#"mail email.welcome scheduled 5 {"user_id": 1} 01:00:00"#,
        "default report staged 12 [1, 2] 1700000000.000001",
        r#"default ping staged 1 null {"v": "2"} 00:00:00"#,
    ];
    assert_eq!(
        rows,
        ids.iter().map(|job| job.id()).zip(expected.map(String::from)).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn bulk_enqueue_takes_more_than_one_statement_holds() {
    let rig = Rig::new().await;
    let text = "x".repeat(1_000_000);
    let mut tx = rig.pool.begin().await.unwrap();
    let ids = rig
        .client
        .enqueue_many(&mut tx, (0..70).map(|_| NewJob::json("big", &text)))
        .await
        .unwrap();
    tx.commit().await.unwrap();
    assert_eq!(ids.iter().map(|job| job.id()).collect::<Vec<_>>(), (1..=70).collect::<Vec<_>>());
    assert_eq!(rig.count("staged").await, 70);
}

#[tokio::test]
async fn rust_refuses_bad_input_and_the_transaction_goes_on() {
    let rig = Rig::new().await;
    let job = || NewJob::json("test", ());
    let raw = |json: &str| NewJob::json("test", RawValue::from_string(json.into()).unwrap());
    let cases = [
        (NewJob::json("", ()), "kind must be 1 to 128"),
        (NewJob::json("a b", ()), "kind must be 1 to 128"),
        (NewJob::json("k".repeat(129), ()), "kind must be 1 to 128"),
        (job().queue("a{b}"), "queue must be 1 to 64"),
        (job().queue("a\0"), "queue must be 1 to 64"),
        (job().max_attempts(0), "max_attempts must be from 1"),
        (job().max_attempts(u32::MAX), "max_attempts must be from 1"),
        (job().header("a", "\0"), "headers must not contain NUL"),
        (job().header("a", "x".repeat(16384)), "headers must be at most 16384 bytes"),
        (job().delay(Duration::MAX), "delay must be at most 100 years"),
        (
            job().run_at(SystemTime::now() + Duration::from_secs(1 << 38)),
            "run_at must be in the years",
        ),
        (NewJob::json("test", "secret\0"), "payload must not contain NUL"),
        (NewJob::json("test", "secret".repeat(200_000)), "payload must be at most 1048576 bytes"),
        // Small as written, but jsonb spells the numbers out.
        (NewJob::json("test", vec![1e300; 4000]), "payload must be at most 1048576 bytes"),
        (
            NewJob::json("test", std::collections::BTreeMap::from([([1], 1)])),
            "payload must serialize",
        ),
        (raw(r#""\ud800""#), "payload must not contain half of a surrogate pair"),
        (raw("1e999999"), "payload must not contain a number"),
    ];
    let mut tx = rig.pool.begin().await.unwrap();
    for (bad, message) in cases {
        let error = rig.client.enqueue(&mut tx, bad.clone()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(
            error.to_string().starts_with(message) && !error.to_string().contains("secret"),
            "{error}"
        );
        let error = rig.client.enqueue_many(&mut tx, [job(), bad]).await.unwrap_err();
        assert!(error.to_string().starts_with(&format!("job at index 1: {message}")), "{error}");
    }
    let largest = "x".repeat((1 << 20) - 2);
    let job = rig.client.enqueue_json(&mut tx, "test", &largest).await.unwrap();
    tx.commit().await.unwrap();

    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let attempt = puppet.next().await;
    assert!(attempt.id == job.id() && attempt.payload == largest);
    assert_eq!(rig.value::<i64>("SELECT count(*) FROM forebay.jobs").await, 1);
}

#[tokio::test]
async fn sql_names_the_field_and_the_limit() {
    let rig = Rig::new().await;
    for (statement, message) in [
        ("SELECT forebay.enqueue('')", "kind must be 1 to 128"),
        ("SELECT forebay.enqueue(E'a\\n')", "kind must be 1 to 128"),
        ("SELECT forebay.enqueue('a', queue => 'é')", "queue must be 1 to 64"),
        ("SELECT forebay.enqueue('a', max_attempts => 0)", "max_attempts must be at least 1"),
        ("SELECT forebay.enqueue('a', headers => '[]')", "headers must be a JSON object"),
        ("SELECT forebay.enqueue('a', run_at => 'infinity')", "run_at must be in the years"),
        (
            "SELECT forebay.enqueue('a', to_jsonb(repeat('x', 1048575)))",
            "payload must be at most 1048576",
        ),
        ("SELECT forebay.enqueue('a', NULL)", "payload must not be NULL"),
        ("SELECT forebay.enqueue(NULL)", "kind must not be NULL"),
        ("INSERT INTO forebay.staged_jobs (queue, kind) VALUES ('', 'a')", "queue must be 1 to 64"),
        ("SELECT forebay.set_queue('a', lease => '0.5s')", "lease must be from 1 second"),
        ("SELECT forebay.set_queue('a', window_jobs => 0)", "window must be from 1"),
    ] {
        let error = sqlx::raw_sql(rig.sql(statement)).execute(&rig.pool).await.unwrap_err();
        assert!(error.to_string().contains(message), "{statement}: {error}");
    }
}

#[tokio::test]
async fn the_function_a_trigger_insert_and_copy_all_enqueue() {
    let rig = Rig::new().await;
    let tally = Tally::default();
    let _running = (rig.enqueuer(), tally.worker(rig.backend(), &["default"]));
    rig.execute(
        "CREATE TABLE forebay.users (name text);
         CREATE FUNCTION forebay.greet() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN PERFORM forebay.enqueue('greet', to_jsonb(NEW)); RETURN NULL; END $$;
         CREATE TRIGGER greet AFTER INSERT ON forebay.users FOR EACH ROW EXECUTE FUNCTION forebay.greet();
         INSERT INTO forebay.users VALUES ('a'), ('b');
         INSERT INTO forebay.staged_jobs (queue, kind, payload) SELECT 'default', 'bill', to_jsonb(name) FROM forebay.users",
    )
    .await;
    let mut connection = rig.pool.acquire().await.unwrap();
    let mut copy = connection
        .copy_in_raw(&rig.sql("COPY forebay.staged_jobs (kind, payload) FROM STDIN").0)
        .await
        .unwrap();
    copy.send(&b"a\t1\nb\t{}\n"[..]).await.unwrap();
    copy.finish().await.unwrap();

    rig.until_drained().await;
    tally.assert_each_ran_once(6);
}

#[tokio::test]
async fn a_role_that_may_only_enqueue_can_do_just_that() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let (schema, role) = (&rig.schema, format!("{}_producer", rig.schema));
    rig.execute(&format!(
        "CREATE ROLE {role} LOGIN;
         GRANT USAGE ON SCHEMA {schema} TO {role};
         GRANT INSERT, SELECT (id) ON forebay.staged_jobs TO {role}"
    ))
    .await;
    let mut producer =
        PgConnection::connect(&rig.postgres_url.replace("postgres@", &format!("{role}@")))
            .await
            .unwrap();

    rig.client.enqueue(&mut producer, Welcome { user_id: 1 }).await.unwrap();
    rig.client.enqueue_many(&mut producer, [Welcome { user_id: 2 }]).await.unwrap();
    sqlx::raw_sql(rig.sql("SELECT forebay.enqueue('test')")).execute(&mut producer).await.unwrap();
    for _ in 0..3 {
        puppet.next().await.complete();
    }
    for statement in [
        "SELECT payload FROM forebay.staged_jobs",
        "SELECT FROM forebay.jobs",
        "DELETE FROM forebay.staged_jobs",
        "SELECT forebay.fail(1, '1-1', 'no')",
        "SELECT forebay.set_queue('default', window_jobs => 1)",
    ] {
        let error = sqlx::raw_sql(rig.sql(statement)).execute(&mut producer).await.unwrap_err();
        assert!(error.to_string().contains("permission denied"), "{statement}: {error}");
    }
}
