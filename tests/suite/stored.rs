//! What version 1 stored, in `tests/fixtures/v1`, opens and runs. Those files never change.

use forebay::{Client, JobState};
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;
use forebay_tests::servers::private_redis;
use forebay_tests::wait::eventually;
use sqlx::{AssertSqlSafe, PgPool};

/// An installation in a database of its own, as version 1 left it.
async fn restore(redis_url: &str) -> Rig {
    let outer = Rig::with_redis().await;
    outer.execute(&format!("CREATE DATABASE {}_v1", outer.schema)).await;
    let postgres_url =
        format!("{}/{}_v1", outer.postgres_url.rsplit_once('/').unwrap().0, outer.schema);
    let pool = PgPool::connect(&postgres_url).await.unwrap();

    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../migrations/0001"));
    let mut files = Vec::from_iter(folder.unwrap().map(|file| file.unwrap().path()));
    files.sort();
    let schema = String::from_iter(files.iter().map(|path| std::fs::read_to_string(path).unwrap()));
    let rows = include_str!("../fixtures/v1/postgres.sql");
    // As after an upgrade in place. A dump's new origin would have every stream rebuilt.
    let all = format!(
        "CREATE SCHEMA forebay; {schema}{rows} UPDATE forebay.streams SET origin = forebay.origin()"
    );
    sqlx::raw_sql(AssertSqlSafe(all)).execute(&pool).await.unwrap();

    let (schema, client, redis_url) = ("forebay".into(), Client::new(), redis_url.into());
    let rig = Rig {
        schema,
        pool,
        client,
        postgres_url,
        redis_url,
        is_postgres_only: false,
        cleanup: None,
    };
    let origin: String = rig.value("SELECT forebay.origin()").await;
    for line in include_str!("../fixtures/v1/redis.jsonl").replace("ORIGIN", &origin).lines() {
        let words: Vec<String> = serde_json::from_str(line).unwrap();
        rig.redis(&Vec::from_iter(words.iter().map(String::as_str))).await;
    }
    rig
}

#[tokio::test]
async fn version_1_is_migrated_whole_and_its_jobs_run() {
    let redis = private_redis(&[]);
    let rig = restore(&redis.url()).await;
    let mut connection = rig.pool.acquire().await.unwrap();
    rig.client.migrate(&mut connection).await.unwrap();

    let jobs = "SELECT string_agg(kind || ' ' || state, ', ' ORDER BY id) FROM forebay.jobs";
    let stored = "done completed, dead dead, retrying scheduled, running in_flight, acknowledged in_flight, \
                  unread in_flight, leased in_flight, offered in_flight, later scheduled, dropped cancelled, \
                  pushed staged, paused staged, rich staged";
    assert_eq!(rig.value::<String>(jobs).await, stored);
    let done = rig.client.job(&mut connection, 1).await.unwrap().unwrap();
    assert_eq!((done.state(), done.output().unwrap()), (JobState::Completed, Some(42)));
    let settings = rig.client.queue_settings(&mut connection, "default").await.unwrap().unwrap();
    assert_eq!((settings.lease().as_secs(), settings.window()), (1, 500));
    assert_eq!(rig.client.flow_rules(&mut connection, "limited").await.unwrap().len(), 3);
    assert_eq!(rig.client.schedules(&mut connection).await.unwrap()[0].time_zone(), "Europe/Paris");
    assert!(
        rig.value::<bool>("SELECT duplicate FROM forebay.try_enqueue('rich', unique_key => 'u')")
            .await
    );

    let epochs = "SELECT sum(epoch)::bigint FROM forebay.streams";
    let before: i64 = rig.value(epochs).await;
    rig.execute("SELECT forebay.retry_dead(2), forebay.resume('limited', 'held'); UPDATE forebay.cron_entries SET due_at = now(), done_to = now() - interval '2 days'").await;
    rig.skip_waits().await;
    let _enqueuer = rig.enqueuer();
    let mut puppet =
        Puppet::start_with(rig.backend(), |worker| worker.queues(["default", "small", "limited"]));
    let mut ran = Vec::new();
    for _ in 0..10 {
        let attempt = puppet.next().await;
        if attempt.cx.kind() == "rich" {
            assert_eq!(
                (attempt.payload.to_string(), attempt.cx.header("h")),
                (r#"{"é":[1,null]}"#.into(), Some("v"))
            );
        }
        if attempt.cx.kind() == "unread" {
            let cx = &attempt.cx;
            assert_eq!(
                (&attempt.payload, cx.header("h"), cx.max_attempts()),
                (&"secret".into(), Some("v"), 5)
            );
            cx.set_output(7).unwrap();
        }
        ran.push(format!("{} {}", attempt.cx.kind(), attempt.number));
        attempt.complete();
    }
    ran.sort();
    assert_eq!(
        ran.join(", "),
        "dead 1, later 1, leased 2, nightly 1, offered 1, paused 1, retrying 2, rich 1, running 2, unread 1"
    );
    let unfinished =
        "SELECT count(*) FROM forebay.jobs WHERE state NOT IN ('completed', 'cancelled')";
    eventually("all to end", async || rig.value::<i64>(unfinished).await == 0).await;
    assert_eq!(rig.redis(&["LLEN", "old:list"]).await.as_i64(), Some(2));
    assert_eq!(rig.value::<i64>(epochs).await, before, "the stored streams were used as they are");
    assert_eq!(
        rig.value::<String>("SELECT output::text FROM forebay.tracked_jobs WHERE id = 6").await,
        "7"
    );
    assert!(puppet.try_next().is_none());
}

#[tokio::test]
async fn the_dead_jobs_of_version_1_are_grouped_anew() {
    let redis = private_redis(&[]);
    let rig = restore(&redis.url()).await;
    rig.execute(
        "INSERT INTO forebay.dead_jobs (id, queue, kind, payload, run_at, max_attempts, priority, attempt, errors, enqueued_at, payload_bytes)
         SELECT 1000 + n, 'q', 'call', '1', now(), 1, 0, 1,
                forebay.add_error(NULL, 1, format('HTTP %s for %s', CASE WHEN n <= 3 THEN 503 ELSE 404 END, n)), now(), 1
         FROM generate_series(1, 5) AS n",
    )
    .await;
    let sizes = "SELECT ARRAY(SELECT count(*) FROM forebay.dead_jobs WHERE kind = 'call' GROUP BY error_group ORDER BY 1)";
    assert_eq!(rig.value::<Vec<i64>>(sizes).await, [5]);
    rig.client.migrate(&mut rig.pool.acquire().await.unwrap()).await.unwrap();
    assert_eq!(rig.value::<Vec<i64>>(sizes).await, [2, 3]);
}
