//! Operators' mistakes, none of which may lose a job or stop the others.

use forebay::{Backend, Database, Failure};
use forebay_tests::logs::Warnings;
use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

#[tokio::test]
async fn a_worker_on_the_wrong_database_says_so_and_loses_nothing() {
    let (rig, other) = (Rig::new().await, Rig::new().await);
    rig.shorten_lease().await;
    let _enqueuer = rig.enqueuer();
    let id = rig.enqueue("").await;
    let wrong = Process::spawn(other.command(forebay_bin()).args([
        "work",
        "--prefix",
        &rig.schema,
        "--",
        "false",
    ]));
    wrong.line("is fed from another database").await;
    wrong.kill();
    assert_eq!(Puppet::start(rig.backend()).next().await.id, id);
}

#[tokio::test]
async fn a_worker_on_the_wrong_database_reclaims_nothing() {
    let (rig, other) = (Rig::new().await, Rig::new().await);
    rig.shorten_lease().await;
    let _enqueuer = rig.enqueuer();
    let id = rig.enqueue("max_attempts => 1").await;
    let mut abandoning = Puppet::start(rig.backend());
    abandoning.next().await;
    let database = Database::new(&other.postgres_url).unwrap().in_schema(&other.schema).unwrap();
    let _wrong = Puppet::start(
        Backend::redis(database, &rig.redis_url).unwrap().prefix(&rig.schema).unwrap(),
    );
    // Past every grace, so that the wrong worker, which waits one lease and not two, comes first.
    let old = "SELECT now() - enqueued_at > '6s' FROM forebay.jobs";
    eventually("the grace to pass", async || rig.value::<bool>(old).await).await;
    drop(abandoning);
    assert!(rig.until_state(id, "dead").await.1.unwrap().starts_with("lease expired"));
}

#[tokio::test]
async fn jobs_that_share_an_id_get_new_ones() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let (dead, waiting) = (rig.enqueue("").await, rig.enqueue("run_at => now() + '1 day'").await);
    puppet.next().await.fail(Failure::permanent("first"));
    rig.until_state(dead, "dead").await;
    let twin = async |id, run_at| {
        let insert = "INSERT INTO forebay.staged_jobs (id, kind, run_at) OVERRIDING SYSTEM VALUE";
        rig.execute(&format!("{insert} VALUES ({id}, 'test', now() + '{run_at}')")).await;
    };

    twin(dead, "0s").await;
    puppet.next().await.fail(Failure::permanent("second"));
    eventually("both to be dead", async || rig.count("dead").await == 2).await;
    twin(waiting, "1 day").await;
    let scheduled = "SELECT count(*) FROM forebay.scheduled_jobs";
    eventually("both to be scheduled", async || rig.value::<i64>(scheduled).await == 2).await;
    assert_eq!(rig.until_state(dead, "dead").await.1.unwrap(), "first");
    assert_eq!(rig.value::<i64>("SELECT count(DISTINCT id) FROM forebay.jobs").await, 4);
}

#[tokio::test]
async fn a_locked_schedule_holds_up_no_ready_job() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let mut tx = rig.pool.begin().await.unwrap();
    // As CREATE INDEX does.
    sqlx::raw_sql(rig.sql("LOCK forebay.scheduled_jobs IN SHARE MODE"))
        .execute(&mut *tx)
        .await
        .unwrap();
    let (later, ready) = (rig.enqueue("run_at => now() + '1h'").await, rig.enqueue("").await);
    assert_eq!(puppet.next().await.id, ready);
    tx.rollback().await.unwrap();
    let scheduled = "SELECT EXISTS (SELECT FROM forebay.scheduled_jobs)";
    eventually("it to be scheduled", async || rig.value::<bool>(scheduled).await).await;
    rig.skip_waits().await;
    assert_eq!(puppet.next().await.id, later);
}

#[tokio::test]
async fn a_busy_queue_is_served_among_two_thousand_idle_ones() {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.set_queue('idle' || n) FROM generate_series(1, 2000) AS n").await;
    let tally = Tally::default();
    let _running = (rig.enqueuer(), tally.worker(rig.backend(), &["default"]));
    rig.enqueue("").await;
    tally.until(1).await;
    // The doorbell never rests, so every queue always might have a job.
    let produce = async {
        for _ in 0..100_000 {
            rig.enqueue("").await;
        }
    };
    // Each step has its own deadline, since a turn over so many queues is slow beside other tests.
    let serve = async {
        for jobs in (100..=1000).step_by(100) {
            tally.until(jobs).await;
        }
    };
    tokio::select! {
        () = produce => panic!("the queue was not served while its producer ran"),
        () = serve => {}
    }
}

#[tokio::test]
async fn a_database_that_is_not_utf8_is_refused_by_the_printed_sql_too() {
    let rig = Rig::new().await;
    let name = format!("{}_ascii", rig.schema);
    rig.execute(&format!("CREATE DATABASE {name} ENCODING SQL_ASCII TEMPLATE template0")).await;
    let url = format!("{}/{name}", rig.postgres_url.rsplit_once('/').unwrap().0);
    let mut connection = PgConnection::connect(&url).await.unwrap();
    let printed =
        sqlx::raw_sql(AssertSqlSafe(rig.client.migration_sql(0))).execute(&mut connection).await;
    let migrated = rig.client.migrate(&mut connection).await;
    for error in [printed.unwrap_err().to_string(), migrated.unwrap_err().to_string()] {
        assert!(
            error.contains("encoding SQL_ASCII; use version 14 or later and a UTF8 database"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_worker_with_no_enqueuer_says_so_and_one_that_has_one_does_not() {
    let (alone, served) = (Rig::new().await, Rig::new().await);
    let (schema, role) = (&alone.schema, format!("{}_idle", alone.schema));
    alone
        .execute(&format!(
            "CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA {schema} TO {role};
             GRANT EXECUTE ON FUNCTION forebay.find_offers TO {role}"
        ))
        .await;
    let (_enqueuer, health) = served.enqueuer();
    eventually("it to lead", async || health.is_leader()).await;

    let warnings = Warnings::capture();
    let content = Process::spawn(served.command(forebay_bin()).args(["work", "--", "true"]));
    content.line("worker started").await;
    let url = alone.postgres_url.replace("postgres@", &format!("{role}@"));
    let _worker = Puppet::start(alone.backend_via(&url, &alone.redis_url));
    assert!(warnings.line("no enqueuer leads").await.contains("start `forebay enqueuer`"));
    content.terminate();
    assert!(content.wait().await.success() && !content.stderr().contains("no enqueuer"));
}
