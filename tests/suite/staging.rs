//! How the enqueuer finds staged jobs, whatever other transactions are doing.

use forebay::{Context, Job, QueueChange, Worker};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::{Rig, start_worker};
use forebay_tests::wait::eventually;
use sqlx::postgres::PgListener;

/// Selects the locks on this installation's doorbell key.
const DOORBELL: &str = "FROM pg_locks WHERE locktype = 'advisory' AND granted
    AND (classid::bigint << 32 | objid::bigint) = hashtextextended(replace('forebay.doorbell', 'SCHEMA', '\"SCHEMA\"'), 0)";

async fn until_asleep(rig: &Rig) {
    let asleep = format!(
        "SELECT EXISTS (SELECT {} AND mode = 'ExclusiveLock')",
        DOORBELL.replace("SCHEMA", &rig.schema)
    );
    eventually("the enqueuer to sleep", async || rig.value::<bool>(&asleep).await).await;
}

/// Blocks the count of jobs, which would in the end find any row. What runs meanwhile was
/// found by the cursor.
async fn block_counting(rig: &Rig) -> sqlx::PgTransaction<'static> {
    let mut tx = rig.pool.begin().await.unwrap();
    sqlx::raw_sql(rig.sql("LOCK forebay.dead_jobs")).execute(&mut *tx).await.unwrap();
    tx
}

async fn next_of(puppet: &mut Puppet) -> i64 {
    let attempt = puppet.next().await;
    let id = attempt.id;
    attempt.complete();
    id
}

#[tokio::test]
async fn an_open_transaction_holds_nobody_up_and_its_job_runs_when_it_commits() {
    let rig = Rig::new().await;
    let _counting = block_counting(&rig).await;
    let mut early = rig.pool.begin().await.unwrap();
    let early_job = rig.client.enqueue_json(&mut early, "test", ()).await.unwrap();
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));

    for _ in 0..3 {
        let later = rig.enqueue("").await;
        assert_eq!(next_of(&mut puppet).await, later);
    }
    early.commit().await.unwrap();
    assert_eq!(next_of(&mut puppet).await, early_job.id());
}

#[tokio::test]
async fn producers_ring_only_while_the_enqueuer_sleeps() {
    let rig = Rig::new().await;
    let mut listener = PgListener::connect(&rig.postgres_url).await.unwrap();
    let channel = format!("\"{}\".doorbell", rig.schema);
    listener.listen(&channel).await.unwrap();
    // Notifications arrive in commit order, so a marker shows that none came before it.
    let mut rings_since = async || {
        sqlx::query("SELECT pg_notify($1, 'marker')")
            .bind(&channel)
            .execute(&rig.pool)
            .await
            .unwrap();
        let mut rings = 0;
        while listener.recv().await.unwrap().payload() != "marker" {
            rings += 1;
        }
        rings
    };

    rig.enqueue("").await;
    assert_eq!(rings_since().await, 0);
    let _enqueuer = rig.enqueuer();
    until_asleep(&rig).await;
    rig.enqueue("").await;
    assert_eq!(rings_since().await, 1);
    let quiet = format!(
        "BEGIN; SET LOCAL forebay.notify = off; SELECT {}.enqueue('test'); COMMIT",
        rig.schema
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(quiet)).execute(&rig.pool).await.unwrap();
    assert_eq!(rings_since().await, 0);
    // The slow poll finds the job that did not ring.
    eventually("all three to be in flight", async || rig.count("in_flight").await == 3).await;
}

#[tokio::test]
async fn a_job_committed_while_the_listener_is_down_runs() {
    let rig = Rig::new().await;
    let url = format!("{}?application_name={}", rig.postgres_url, rig.schema);
    let _enqueuer = forebay_tests::rig::start_enqueuer(rig.backend_via(&url, &rig.redis_url));
    let mut puppet = Puppet::start(rig.backend());
    until_asleep(&rig).await;

    // Of the enqueuer's sessions, only the listener runs these statements.
    let listener = format!(
        "SELECT pid FROM pg_stat_activity WHERE application_name = '{}' AND (query LIKE 'SELECT WHERE %' OR query LIKE 'LISTEN%')",
        rig.schema
    );
    let (old,): (i32,) = eventually("the listener", async || rig.rows(&listener).await.pop()).await;
    let id: i64 = rig
        .value(&format!("SELECT forebay.enqueue('test') WHERE pg_terminate_backend({old}, 30000)"))
        .await;
    assert_eq!(next_of(&mut puppet).await, id);
    eventually("a new listener", async || {
        rig.rows::<(i32,)>(&listener).await.iter().any(|(pid,)| *pid != old)
    })
    .await;
}

#[tokio::test]
async fn rows_that_cannot_be_delivered_are_dead_and_hold_up_nothing() {
    #[derive(serde::Deserialize)]
    struct Number(u32);
    impl Job for Number {
        const KIND: &'static str = "number";
    }
    let rig = Rig::new().await;
    rig.execute(
        "INSERT INTO forebay.staged_jobs (kind, payload)
         SELECT 'number', CASE n WHEN 1 THEN to_jsonb(repeat('x', 2000000)) WHEN 2 THEN '\"two\"' ELSE to_jsonb(n) END
         FROM generate_series(1, 100) AS n",
    )
    .await;
    let (sender, mut ran) = tokio::sync::mpsc::unbounded_channel();
    let report = async |Number(n): Number, cx: Context<tokio::sync::mpsc::UnboundedSender<u32>>| {
        Ok(cx.state().send(n)?)
    };
    let _running =
        (rig.enqueuer(), start_worker(Worker::builder(rig.backend(), sender).handle(report)));
    rig.until_drained().await;

    let mut numbers = Vec::new();
    ran.recv_many(&mut numbers, 1000).await;
    numbers.sort_unstable();
    assert_eq!(numbers, (3..=100).collect::<Vec<_>>());
    let dead: Vec<(i32, String)> = rig
        .rows("SELECT length(payload::text), last_error FROM forebay.dead_jobs ORDER BY id")
        .await;
    assert_eq!(
        dead[0],
        (2_000_002, "payload must be at most 1048576 bytes of JSON, but is 2000002".into())
    );
    assert!(
        dead.len() == 2 && dead[1].1.starts_with("payload does not decode: invalid type"),
        "{dead:?}"
    );
}

#[tokio::test]
async fn locked_rows_are_passed_over_and_come_back_to() {
    let rig = Rig::new().await;
    let _counting = block_counting(&rig).await;
    let (locked, mended, free) =
        (rig.enqueue("").await, rig.enqueue("").await, rig.enqueue("").await);
    let mut tx = rig.pool.begin().await.unwrap();
    let hold = format!(
        "SELECT FROM forebay.staged_jobs WHERE id = {locked} FOR UPDATE;
         UPDATE forebay.staged_jobs SET payload = '\"mended\"' WHERE id = {mended}"
    );
    sqlx::raw_sql(rig.sql(&hold)).execute(&mut *tx).await.unwrap();

    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    assert_eq!(next_of(&mut puppet).await, free);
    tx.commit().await.unwrap();
    let mut later = [puppet.next().await, puppet.next().await]
        .map(|attempt| (attempt.id, attempt.payload.to_string()));
    later.sort();
    assert_eq!(later, [(locked, "{}".into()), (mended, "\"mended\"".into())]);
}

#[tokio::test]
async fn the_sweep_finds_rows_behind_the_cursors() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    rig.enqueue("run_at => now() + '0.2s'").await;
    next_of(&mut puppet).await;

    let id: i64 = rig
        .value("INSERT INTO forebay.staged_jobs (kind, xid) VALUES ('test', 3) RETURNING id")
        .await;
    assert_eq!(next_of(&mut puppet).await, id);
    let id = rig.enqueue("run_at => now() + '1 day'").await;
    let backdate =
        "UPDATE forebay.scheduled_jobs SET run_at = now() - interval '1 day' RETURNING id";
    eventually("it to be scheduled", async || rig.rows::<(i64,)>(backdate).await.pop()).await;
    assert_eq!(next_of(&mut puppet).await, id);
}

#[tokio::test]
async fn a_scheduled_job_runs_when_due_and_not_before() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let next_week = rig.enqueue("run_at => now() + '7 days'").await;
    let soon = rig.enqueue("run_at => now() + '1.5s'").await;
    let attempt = puppet.next().await;
    assert_eq!(attempt.id, soon);
    assert!(
        rig.value::<bool>(&format!("SELECT run_at <= now() FROM forebay.jobs WHERE id = {soon}"))
            .await
    );
    assert_eq!(rig.until_state(next_week, "scheduled").await, (0, None));
}

#[tokio::test]
async fn the_window_bounds_redis_by_jobs_and_by_bytes() {
    let rig = Rig::new().await;
    rig.set_queue("few", QueueChange::new().window(10)).await;
    rig.set_queue("heavy", QueueChange::new().window_bytes(1 << 20)).await;
    rig.enqueue_many("few", 500).await;
    rig.execute(
        "INSERT INTO forebay.staged_jobs (queue, kind, payload)
         SELECT 'heavy', 'test', to_jsonb(repeat('x', 300000)) FROM generate_series(1, 20)",
    )
    .await;
    let _enqueuer = rig.enqueuer();
    let lengths = async || (rig.stream_length("few").await, rig.stream_length("heavy").await);
    eventually("the windows to fill", async || lengths().await == (10, 3)).await;
    // A full window holds up no other queue, and stays as it is while that one is served.
    rig.enqueue("").await;
    eventually("another queue's job", async || rig.stream_length("default").await == 1).await;
    assert_eq!((lengths().await, rig.count("in_flight").await), ((10, 3), 14));

    rig.set_queue("few", QueueChange::new().window(25)).await;
    eventually("the wider window to fill", async || lengths().await == (25, 3)).await;
    let tally = Tally::default();
    let _worker = tally.worker(rig.backend(), &["default", "few", "heavy"]);
    rig.until_drained().await;
    tally.assert_each_ran_once(521);
}

#[tokio::test]
async fn two_installations_share_both_servers_and_nothing_else() {
    let rigs = [Rig::new().await, Rig::new().await];
    let tallies = [Tally::default(), Tally::default()];
    let mut running = Vec::new();
    for ((rig, tally), jobs) in rigs.iter().zip(&tallies).zip([30, 50]) {
        let (enqueuer, health) = rig.enqueuer();
        eventually("a leader", async || health.is_leader()).await;
        running.push((enqueuer, tally.worker(rig.backend(), &["default"])));
        rig.enqueue_many("default", jobs).await;
    }
    for ((rig, tally), jobs) in rigs.iter().zip(&tallies).zip([30, 50]) {
        rig.until_drained().await;
        tally.assert_each_ran_once(jobs);
    }
}

#[tokio::test]
async fn a_standby_takes_over_without_a_duplicate() {
    let rig = Rig::new().await;
    let (first, first_health) = rig.enqueuer();
    eventually("a leader", async || first_health.is_leader()).await;
    let (_second, second_health) = rig.enqueuer();
    eventually("the standby to be ready", async || second_health.ready().is_ok()).await;
    assert!(!second_health.is_leader());
    let status = rig.client.status(&mut rig.pool.acquire().await.unwrap()).await.unwrap();
    assert!(status.leader().unwrap().ends_with(&format!(":{}", std::process::id())), "{status:?}");

    let tally = Tally::default();
    let _worker = tally.worker(rig.backend(), &["default"]);
    rig.set_queue("default", QueueChange::new().window(1000)).await;
    rig.enqueue_many("default", 30_000).await;
    tally.until(3000).await;
    first.stop().await;
    rig.until_drained().await;
    assert!(second_health.is_leader() && !first_health.is_leader());
    tally.assert_each_ran_once(30_000);
}
