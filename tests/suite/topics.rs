//! What only Postgres has of topics. The rest is in `conformance/topics.rs`.

use forebay::{NewEvent, Subscription};
use forebay_tests::manual;
use forebay_tests::rig::Rig;
use forebay_tests::servers::{private_postgres, shared_redis};
use forebay_tests::wait::{eventually, in_time};
use futures_util::future::join_all;
use sqlx::{AssertSqlSafe, PgConnection, Row};

const JOBS: &str = "
    SELECT coalesce(string_agg(concat_ws(' ', headers ->> 'subscription', queue, kind, payload), ', ' ORDER BY id), '')
    FROM forebay.jobs";

/// Returns the first value of the last row if that is a count, or else the error.
async fn run(rig: &Rig, db: &mut PgConnection, text: &str) -> Result<Option<i64>, String> {
    let rows = sqlx::raw_sql(rig.sql(text)).fetch_all(db).await;
    Ok(rows.map_err(|error| error.to_string())?.last().and_then(|row| row.try_get(0).ok()))
}

async fn connect(rig: &Rig) -> PgConnection {
    rig.pool.acquire().await.unwrap().detach()
}

#[tokio::test]
async fn the_sql_on_the_topics_page_does_what_it_says() {
    let rig = Rig::new().await;
    rig.execute("CREATE TABLE forebay.orders (id bigint)").await;
    let page = include_str!("../../docs/topics.md").split_once("## Grants").unwrap().0;
    for block in page.split("```sql\n").skip(1) {
        let block = block.split_once("```").unwrap().0.replace(" orders", " forebay.orders");
        rig.execute(&block.replace("publish_order(", "forebay.publish_order(")).await;
    }
    rig.execute("INSERT INTO forebay.orders VALUES (8)").await;
    let counts = "SELECT queue || ' ' || kind, count(*) FROM forebay.jobs GROUP BY 1 ORDER BY 1";
    let expected = [("mail email.receipt".into(), 1002), ("search order.placed".into(), 1)];
    assert_eq!(rig.rows::<(String, i64)>(counts).await, expected);
}

#[tokio::test]
async fn a_failure_or_a_rollback_leaves_no_subscriber_with_a_job() {
    let rig = Rig::new().await;
    rig.execute(
        "SELECT forebay.subscribe('a', 'ping', track_for => '1 day'), forebay.subscribe('b', 'ping', 'last');
         ALTER TABLE forebay.staged_jobs ADD CONSTRAINT planted CHECK (queue <> 'last' OR payload <> '2')",
    )
    .await;
    let mut db = connect(&rig).await;
    let events = [1, 2].map(|n| NewEvent::json("ping", n).unique_key(n.to_string()));
    let error = rig.client.publish_many(&mut db, events.clone()).await.unwrap_err();
    assert!(error.to_string().contains("planted"), "{error}");
    let rolled_back = "BEGIN; SELECT forebay.publish('ping')::bigint; ROLLBACK";
    assert_eq!(run(&rig, &mut db, rolled_back).await, Ok(Some(2)));
    assert_eq!(rig.value::<String>(JOBS).await, "");

    assert_eq!(rig.client.publish(&mut db, events[0].clone()).await.unwrap(), 2);
    assert_eq!(rig.value::<String>(JOBS).await, "a default ping 1, b last ping 1");
}

#[tokio::test]
async fn processes_that_start_together_can_all_subscribe() {
    let rig = Rig::new().await;
    let subscription = |name| Subscription::new(name, "order.*").filter([1]).max_attempts(3);
    let start = async |_| {
        let mut db = connect(&rig).await;
        for name in ["a", "b"] {
            rig.client.subscribe(&mut db, subscription(name)).await.unwrap();
        }
    };
    join_all((0..6).map(start)).await;
    let versions = "SELECT string_agg(concat(name, xmin, '-', xmax), ' ' ORDER BY name) FROM forebay.subscription_entries";
    let before = rig.value::<String>(versions).await;

    // In opposite orders, these two would deadlock if a repeat took a lock.
    let (mut one, mut two) = (rig.pool.begin().await.unwrap(), rig.pool.begin().await.unwrap());
    for (first, second) in [("a", "b"), ("b", "a")] {
        in_time("a repeat", rig.client.subscribe(&mut one, subscription(first))).await.unwrap();
        in_time("a repeat", rig.client.subscribe(&mut two, subscription(second))).await.unwrap();
    }
    assert_eq!(rig.client.publish_json(&mut one, "order.placed", [1]).await.unwrap(), 2);
    one.commit().await.unwrap();
    two.commit().await.unwrap();
    assert_eq!(rig.value::<String>(versions).await, before);
}

#[tokio::test]
async fn the_manuals_grants_are_enough_and_no_other_role_sees_or_changes_subscriptions() {
    let postgres = private_postgres(&[]);
    let rig = Rig::on(&postgres.url(), &shared_redis().url()).await;
    sqlx::raw_sql(AssertSqlSafe(manual::grants(&rig.schema))).execute(&rig.pool).await.unwrap();
    rig.execute(
        "SELECT forebay.subscribe('plain', 'ping'), forebay.subscribe('tracked', 'ping', track_for => '1 day'),
                forebay.subscribe('private', 'ping', private => true)",
    )
    .await;
    let mut db = connect(&rig).await;
    let mut run_as = async |role: &str, text: &str| {
        run(&rig, &mut db, &format!("SET ROLE forebay_{role}; {text}")).await
    };
    let (publish, keyed) = (
        "SELECT forebay.publish('ping')::bigint",
        "SELECT forebay.publish('ping', unique_key => 'k')::bigint",
    );
    assert_eq!(run_as("producer", keyed).await, Ok(Some(3)));

    // A subscriber's options must not need more of a producer than its own jobs do.
    rig.execute("REVOKE EXECUTE ON FUNCTION forebay.stage FROM forebay_producer").await;
    assert_eq!(run_as("producer", publish).await, Ok(Some(3)));
    assert_eq!(run_as("producer", publish).await, Ok(Some(3)));
    assert_eq!(rig.value::<i64>("SELECT count(*) FROM forebay.tracked_jobs").await, 3);
    assert_eq!(rig.count("staged").await, 9);

    let subscribe = "SELECT forebay.subscribe('mine', '*'), forebay.unsubscribe('mine')";
    for (role, text) in [
        ("producer", keyed),
        ("producer", "SELECT forebay.subscribe('mine', '*')"),
        ("producer", "SELECT forebay.unsubscribe('plain')"),
        ("worker", publish),
        ("worker", "TABLE forebay.subscriptions"),
    ] {
        let error = run_as(role, text).await.unwrap_err();
        assert!(error.contains("permission denied"), "{role}: {text}: {error}");
    }
    let visible = "SELECT count(*) FROM forebay.producer_subscriptions";
    assert_eq!(run_as("worker", visible).await, Ok(Some(0)));

    let grants = include_str!("../../docs/topics.md").split_once("## Grants").unwrap().1;
    rig.execute(grants.split("```").nth(1).unwrap().trim_start_matches("sql")).await;
    let list = format!("{subscribe}; SELECT count(*) FROM forebay.subscriptions");
    assert_eq!(run_as("worker", &list).await, Ok(Some(3)));
}

#[tokio::test]
async fn publishing_reads_few_rows_however_many_other_subscriptions_there_are() {
    const READ: &str = "
        SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
        WHERE relname ~ '^subscription_entries'
          AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'forebay.migrations'::regclass)";
    let rig = Rig::new().await;
    let mut db = connect(&rig).await;
    let mut run = async |text: &str| run(&rig, &mut db, text).await.unwrap();
    let publish = r#"SELECT forebay.publish('order.placed', '{"shop": {"id": 0}}')::bigint"#;
    // The plans are made, and kept, while the table has one row.
    run("BEGIN; SELECT forebay.subscribe('mine', 'order.*'); ANALYZE forebay.subscription_entries")
        .await;
    run(publish).await;
    for (topic, most) in
        [("'order.' || n", 5), ("'order.' || n || '.*'", 5), ("'order.placed'", 30), ("'*'", 30)]
    {
        run(&format!(
            "SELECT forebay.subscribe(gen_random_uuid()::text, {topic},
                 filter => jsonb_build_object('shop', jsonb_build_object('id', n))) FROM generate_series(1, 300) AS n"
        ))
        .await;
        let before = run(READ).await.unwrap();
        assert_eq!(run(publish).await, Some(1));
        let read = run(READ).await.unwrap() - before;
        assert!((1..=most).contains(&read), "{topic}: {read} rows");
    }
}

#[tokio::test]
async fn a_handed_off_subscriber_never_fails_the_producer_or_drops_a_key_unasked() {
    let rig = Rig::with_redis().await;
    rig.execute(
        "SELECT forebay.set_queue('legacy', delivery => 'list');
         SELECT forebay.subscribe('strict', 'ping', 'legacy'), forebay.subscribe('loose', 'ping', 'legacy', ignore_keys => true);
         SELECT forebay.publish('ping', '1', order_key => 'key'), forebay.publish('ping', '2', private => true)",
    )
    .await;
    let own_key = "SELECT forebay.subscribe('keyed', 'ping', 'legacy', order_key => 'key')";
    let error = run(&rig, &mut connect(&rig).await, own_key).await.unwrap_err();
    assert!(error.contains("order_key needs an acknowledgement"), "{error}");

    let _enqueuer = rig.enqueuer();
    eventually("only dead jobs to be left", async || {
        rig.value::<bool>("SELECT bool_and(state = 'dead') FROM forebay.jobs").await
    })
    .await;
    let dead = "SELECT string_agg(concat_ws(' ', headers ->> 'subscription', split_part(last_error, ' needs an ack', 1)), ', ' ORDER BY id)
                FROM forebay.dead_jobs";
    assert_eq!(rig.value::<String>(dead).await, "strict order_key, loose private, strict private");
    let list = format!("{}:{{legacy}}:list", rig.schema);
    assert_eq!(rig.redis(&["LLEN", &list]).await.as_i64(), Some(1));
    let pushed = rig.redis(&["RPOP", &list]).await.as_string().unwrap();
    let pushed: serde_json::Value = serde_json::from_str(&pushed).unwrap();
    assert_eq!(
        (&pushed["payload"], &pushed["headers"]["subscription"]),
        (&1.into(), &"loose".into())
    );
}

#[tokio::test]
async fn the_largest_event_and_subscription_together_make_a_valid_job() {
    let rig = Rig::new().await;
    let headers =
        |name, bytes: usize| format!("jsonb_build_object('{name}', repeat('x', {}))", bytes - 9);
    rig.execute(&format!(
        "SELECT forebay.subscribe(repeat(chr(92), 128), '*', headers => {}, delay => '365 days',
             filter => (SELECT jsonb_object_agg(md5(n::text) || sha512(n::text::bytea), n) FROM generate_series(1, 23) AS n));
         SELECT forebay.publish(repeat(chr(92), 128), filter, {}, '9999-12-31', order_key => repeat('é', 128),
             unique_key => repeat('u', 256)) FROM forebay.subscriptions",
        headers("a", 4096),
        headers("b", 8192),
    ))
    .await;
    // An update checks every limit again.
    rig.execute("UPDATE forebay.staged_jobs SET headers = headers || '{\"c\": 1}'").await;
    let key = "SELECT octet_length(unique_key) <= 256 FROM forebay.jobs";
    assert!(rig.value::<bool>(key).await);
}

#[tokio::test]
async fn sql_refuses_each_mistake_by_name_even_with_no_subscriber() {
    let rig = Rig::new().await;
    let mut db = connect(&rig).await;
    for (call, expected) in [
        ("publish(NULL)", "topic must be"),
        ("publish('order.*')", "topic must be"),
        ("publish('a', NULL)", "payload must not be NULL"),
        ("publish('a', to_jsonb(repeat('x', 1048576)))", "payload must be at most"),
        ("publish('a', headers => '[]')", "headers must be a JSON object"),
        (
            "publish('a', headers => jsonb_build_object('a', repeat('x', 8184)))",
            "at most 8192 bytes",
        ),
        ("publish('a', delay => '1 s', run_at => now())", "cannot be used together"),
        ("publish('a', delay => '-1 s')", "delay must be"),
        ("publish('a', order_key => '')", "order_key must be"),
        ("publish('a', debounce => true)", "need a unique_key"),
        ("subscribe(NULL, 'a')", "name must be"),
        ("subscribe('a', NULL)", "topic must be"),
        ("subscribe('a', '*.placed')", "may end in .* or be *"),
        ("subscribe('a', 'a', kind => 'a b')", "kind must be"),
        ("subscribe('a', 'a', filter => to_jsonb(repeat('x', 4095)))", "filter must be at most"),
        (
            "subscribe('a', 'a', filter => (repeat('[', 128) || repeat(']', 128))::jsonb)",
            "filter must not be nested",
        ),
        (
            "subscribe('a', 'a', headers => jsonb_build_object('a', repeat('x', 4088)))",
            "at most 4096 bytes",
        ),
        ("subscribe('a', 'a', delay => '366 days')", "delay must be"),
        ("subscribe('a', 'a', delay => '1 h', expires_in => '1 h')", "expires_in must be longer"),
        ("subscribe('a', 'a', max_attempts => 0)", "max_attempts must be"),
        ("unsubscribe(NULL)", "name must be"),
    ] {
        let error = run(&rig, &mut db, &format!("SELECT forebay.{call}")).await.unwrap_err();
        assert!(error.contains(expected), "{call}: {error}");
    }
    let write =
        "SELECT forebay.subscribe('a', 'a'); UPDATE forebay.subscriptions SET queue = 'a b'";
    assert!(run(&rig, &mut db, write).await.unwrap_err().contains("call subscribe or unsubscribe"));
}

#[tokio::test]
async fn an_event_stays_in_its_own_schema() {
    let (one, other) = (Rig::new().await, Rig::new().await);
    let mut db = connect(&one).await;
    one.client.subscribe(&mut db, Subscription::new("all", "*")).await.unwrap();
    assert_eq!(other.client.publish_json(&mut db, "ping", 1).await.unwrap(), 0);
    assert_eq!(one.client.publish_json(&mut db, "ping", 2).await.unwrap(), 1);
    assert_eq!(
        (one.value(JOBS).await, other.count("staged").await),
        ("all default ping 2".to_owned(), 0)
    );
}
