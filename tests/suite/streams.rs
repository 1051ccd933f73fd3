//! The stream as any Redis client sees it.

use std::collections::BTreeMap;

use forebay_tests::proxy::{Proxy, When};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::{Rig, start_enqueuer};
use forebay_tests::servers::{private_redis, shared_postgres};
use forebay_tests::wait::eventually;

/// One entry, read as a worker with no library would.
async fn read(rig: &Rig) -> (String, BTreeMap<String, String>) {
    let stream = rig.stream("default");
    let words = [
        "XREADGROUP",
        "GROUP",
        "workers",
        "plain",
        "COUNT",
        "1",
        "BLOCK",
        "30000",
        "STREAMS",
        &stream,
        ">",
    ];
    let found = rig.redis(&words).await.into_array().remove(0).into_array().remove(1);
    let mut entry = found.into_array().remove(0).into_array();
    (entry.remove(0).convert().unwrap(), entry.remove(0).convert().unwrap())
}

#[tokio::test]
async fn a_bare_consumer_completes_by_xack_and_fails_through_sql() {
    let rig = Rig::new().await;
    let stream = rig.stream("default");
    // As many consumers do at start, before any job exists.
    rig.redis(&["XGROUP", "CREATE", &stream, "workers", "$", "MKSTREAM"]).await;
    let _enqueuer = rig.enqueuer();
    let enqueue = rig.enqueue(
        r#"'{"n": 12345678901234567890, "e": []}', max_attempts => 2, headers => '{"v": 2}'"#,
    );
    let ((entry, _), id) = tokio::join!(read(&rig), enqueue);
    let snooze = format!("SELECT forebay.snooze({id}, '{entry}')");
    assert_eq!(rig.value::<String>(&snooze).await, "scheduled");
    assert_eq!(rig.value::<String>(&snooze).await, "lease_lost");
    rig.redis(&["XACK", &stream, "workers", &entry]).await;

    let (entry, mut fields) = read(&rig).await;
    for time in ["run_at", "enqueued_at"] {
        let millis =
            format!("SELECT floor(extract(epoch FROM {time}) * 1000)::text FROM forebay.jobs");
        assert_eq!(fields.remove(&format!("{time}_ms")), Some(rig.value::<String>(&millis).await));
    }
    let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let payload = r#"payload={"e": [], "n": 12345678901234567890}"#;
    assert_eq!(
        fields,
        ["attempt=1", r#"headers={"v": 2}"#, "id=1", "kind=test", "max_attempts=2", payload]
    );

    let wrong_id = rig.sql(&format!("SELECT forebay.fail(99, '{entry}', 'why')"));
    let error = sqlx::raw_sql(wrong_id).execute(&rig.pool).await.unwrap_err();
    assert!(error.to_string().contains("job_id must be 1"), "{error}");
    let fail = format!("SELECT forebay.fail({id}, '{entry}', 'why', retry_in => '0s')");
    assert_eq!(rig.value::<String>(&fail).await, "scheduled");
    assert_eq!(rig.value::<String>(&fail).await, "lease_lost");
    rig.redis(&["XACK", &stream, "workers", &entry]).await;

    let (second, fields) = read(&rig).await;
    assert!(second != entry && fields["attempt"] == "2" && fields["id"] == "1");
    assert_eq!(rig.value::<String>(&fail).await, "lease_lost");
    rig.redis(&["XACK", &stream, "workers", &second]).await;
    rig.until_drained().await;
    assert_eq!(rig.count("dead").await, 0);
}

#[tokio::test]
async fn jobs_moved_before_any_worker_exists_all_run() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    rig.enqueue_many("default", 5000).await;
    eventually("all to be in Redis", async || rig.stream_length("default").await == 5000).await;
    let tally = Tally::default();
    let _worker = tally.worker(rig.backend(), &["default"]);
    rig.until_drained().await;
    tally.assert_each_ran_once(5000);
}

#[tokio::test]
async fn a_large_batch_arrives_whole_and_in_order_though_the_link_breaks_within_it() {
    let redis = private_redis(&[]);
    let rig = Rig::on(&shared_postgres().url(), &redis.url()).await;
    // On disk, the rows are in the opposite order.
    rig.execute(
        "INSERT INTO forebay.staged_jobs (id, kind, payload) OVERRIDING SYSTEM VALUE
         SELECT id, 'test', to_jsonb('job ' || id) FROM generate_series(4000, 1, -1) AS id",
    )
    .await;
    let proxy = Proxy::start(redis.port()).await;
    let cut = proxy.cut_at(b"job 3000", When::Before);
    let via_proxy = format!("redis://127.0.0.1:{}", proxy.port());
    let _enqueuer = start_enqueuer(rig.backend_via(&rig.postgres_url, &via_proxy));
    cut.await;
    eventually("all to be in Redis", async || rig.stream_length("default").await == 4000).await;

    let entries = rig.redis(&["XRANGE", &rig.stream("default"), "-", "+"]).await.into_array();
    for (entry, id) in entries.into_iter().zip(1..) {
        let fields: BTreeMap<String, String> = entry.into_array().remove(1).convert().unwrap();
        assert_eq!(
            [&fields["id"], &fields["payload"]],
            [&id.to_string(), &format!("\"job {id}\"")]
        );
    }
}

#[tokio::test]
async fn an_idle_worker_makes_no_errors_and_no_new_connections() {
    let redis = private_redis(&[]);
    let rig = Rig::on(&shared_postgres().url(), &redis.url()).await;
    let proxy = Proxy::start(redis.port()).await;
    let backend =
        rig.backend_via(&rig.postgres_url, &format!("redis://127.0.0.1:{}", proxy.port()));
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(backend));
    rig.enqueue("").await;
    puppet.next().await.complete();
    rig.until_drained().await;
    // One to read, one for the rest, and one if a heartbeat was due.
    let connections =
        eventually("the worker's links", async || Some(proxy.connections()).filter(|&n| n >= 2))
            .await;

    rig.redis(&["CONFIG", "RESETSTAT"]).await;
    let info = async |section| rig.redis(&["INFO", section]).await.as_string().unwrap();
    eventually("ten blocking reads", async || {
        let stats = info("commandstats").await;
        let calls =
            stats.split("cmdstat_xreadgroup:calls=").nth(1).and_then(|rest| rest.split(',').next());
        calls.is_some_and(|calls| calls.parse::<u32>().unwrap() > 10)
    })
    .await;
    assert_eq!(info("errorstats").await.trim(), "# Errorstats");
    assert_eq!(proxy.connections(), connections);
    let id = rig.enqueue("").await;
    assert_eq!(puppet.next().await.id, id);
}
