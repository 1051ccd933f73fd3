//! Nothing that the leader does on the side stops delivery, and whatever does stop it is named.

use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::{Rig, start_enqueuer};
use forebay_tests::servers::{private_postgres, shared_postgres, shared_redis};
use forebay_tests::standby::{Replication, Standby};
use forebay_tests::wait::eventually;
use sqlx::PgPool;

use super::{in_own_database, until_length, until_tools_say, until_unready};

/// Makes every change to a table fail, as a trigger or a policy of someone else's might.
async fn forbid(rig: &Rig, change: &str) {
    rig.execute(&format!(
        "CREATE OR REPLACE FUNCTION forebay.object() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN RAISE 'the auditor objects'; END $$;
         CREATE TRIGGER object BEFORE {change} EXECUTE FUNCTION forebay.object()"
    ))
    .await;
}

async fn assert_jobs_flow(rig: &Rig) {
    let tally = Tally::default();
    let _worker = tally.worker(rig.backend(), &["default"]);
    for round in 1..=3 {
        rig.enqueue_many("default", 10).await;
        tally.until(round * 10).await;
    }
}

#[tokio::test]
async fn a_publication_of_all_tables_changes_nothing() {
    let rig = in_own_database().await;
    rig.execute("CREATE PUBLICATION everything FOR ALL TABLES").await;
    let (_enqueuer, health) = rig.enqueuer();
    assert_jobs_flow(&rig).await;
    let is_summed = "SELECT bool_and(is_sum) IS TRUE FROM forebay.completions";
    eventually("the counts to be summed", async || rig.value::<bool>(is_summed).await).await;
    health.ready().unwrap();

    let without_identity = format!(
        "SELECT relname::text FROM pg_class AS own
         WHERE relnamespace = '{}'::regnamespace AND relkind = 'r' AND relreplident <> 'f'
           AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = own.oid AND indisprimary)",
        rig.schema
    );
    assert_eq!(rig.rows::<(String,)>(&without_identity).await, []);
}

#[tokio::test]
async fn a_chore_that_fails_is_named_while_jobs_flow() {
    for (change, work) in [
        ("DELETE ON forebay.completions", "pruning"),
        ("DELETE ON forebay.scheduled_jobs", "staging scheduled jobs"),
        ("UPDATE ON forebay.cron_entries", "running schedules"),
    ] {
        let rig = Rig::new().await;
        rig.execute("SELECT forebay.set_schedule('often', '* * * * *', 'test')").await;
        forbid(&rig, change).await;
        rig.enqueue("delay => '1 hour', queue => 'later'").await;
        let (_enqueuer, health) = rig.enqueuer();
        // A job that is due before the enqueuer has started would never be scheduled.
        let is_scheduled = "SELECT EXISTS (SELECT FROM forebay.scheduled_jobs)";
        eventually("the job to be scheduled", async || rig.value::<bool>(is_scheduled).await).await;
        rig.skip_waits().await;
        let words = format!("{work} fails: Postgres: the auditor objects");
        until_unready(&health, &words).await;
        assert_jobs_flow(&rig).await;
        until_tools_say(&rig, &words).await;
    }
}

#[tokio::test]
async fn what_stops_the_leader_is_named_until_it_is_mended() {
    let rig = Rig::new().await;
    forbid(&rig, "INSERT ON forebay.in_flight_jobs").await;
    let id = rig.enqueue("").await;
    let (_enqueuer, health) = rig.enqueuer();
    until_unready(&health, "the auditor objects").await;
    until_tools_say(&rig, "the auditor objects").await;

    rig.execute("DROP TRIGGER object ON forebay.in_flight_jobs").await;
    rig.until_state(id, "in_flight").await;
    eventually("it to be ready", async || health.ready().is_ok()).await;
}

#[tokio::test]
async fn a_policy_that_hides_rows_from_the_leader_is_named() {
    let rig = Rig::new().await;
    let role = &rig.schema;
    rig.execute(&format!(
        "CREATE ROLE {role} LOGIN;
         GRANT USAGE ON SCHEMA {role} TO {role};
         GRANT ALL ON ALL TABLES IN SCHEMA {role} TO {role};
         GRANT ALL ON ALL SEQUENCES IN SCHEMA {role} TO {role};
         GRANT ALL ON ALL FUNCTIONS IN SCHEMA {role} TO {role};
         ALTER TABLE forebay.staged_jobs ENABLE ROW LEVEL SECURITY"
    ))
    .await;
    let id = rig.enqueue("").await;
    let url = format!("postgres://{role}@127.0.0.1:{}/postgres", shared_postgres().port());
    let (_enqueuer, health) = start_enqueuer(rig.backend_via(&url, &rig.redis_url));
    let words = "row-level security hides rows of staged_jobs";
    until_unready(&health, words).await;
    until_tools_say(&rig, words).await;

    rig.execute(&format!("CREATE POLICY every ON forebay.staged_jobs TO {role} USING (true)"))
        .await;
    rig.until_state(id, "in_flight").await;
    eventually("it to be ready", async || health.ready().is_ok()).await;
}

#[tokio::test]
async fn a_transaction_that_keeps_jobs_locked_is_named() {
    let rig = Rig::new().await;
    let id = rig.enqueue("").await;
    let mut tx = rig.pool.begin().await.unwrap();
    sqlx::raw_sql(rig.sql("SELECT FROM forebay.staged_jobs FOR UPDATE"))
        .execute(&mut *tx)
        .await
        .unwrap();
    let _enqueuer = rig.enqueuer();
    let why = format!("SELECT forebay.why_waiting({id})");
    eventually("the reason", async || rig.value::<String>(&why).await.contains("locked")).await;
    tx.rollback().await.unwrap();
    rig.until_state(id, "in_flight").await;
}

#[tokio::test]
async fn without_the_wal_functions_jobs_run_and_a_failover_is_noticed() {
    let mut old = private_postgres(&[]);
    let mut rig = Rig::on(&old.url(), &shared_redis().url()).await;
    // Postgres calls a built-in function by its number, so it cannot just be replaced.
    rig.execute(
        "ALTER FUNCTION pg_current_wal_insert_lsn RENAME TO out_of_the_way;
         CREATE FUNCTION pg_catalog.pg_current_wal_insert_lsn() RETURNS pg_lsn LANGUAGE plpgsql
         AS $$ BEGIN RAISE object_not_in_prerequisite_state; END $$",
    )
    .await;
    let standby = Standby::of(&old, Replication::Asynchronous).await;
    let ((enqueuer, _), mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig.enqueue("").await;
    let attempt = puppet.next().await;
    standby.catch_up().await;
    standby.fall_behind().await;
    attempt.fail(forebay::Failure::permanent("lost"));
    until_length(&rig, "default", 0).await;

    enqueuer.stop().await;
    old.kill().unwrap();
    let new = standby.promote().await;
    (rig.pool, rig.postgres_url) = (PgPool::connect(&new.url()).await.unwrap(), new.url());
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    assert_eq!(puppet.next().await.id, id);
}
