//! What holds back vacuum, and what comes of it.

use forebay_tests::rig::Rig;
use forebay_tests::servers::{private_postgres, scratch_dir, shared_redis};
use forebay_tests::wait::eventually;
use sqlx::{Connection, PgConnection};

use super::{Report, site_of};

#[tokio::test]
async fn sessions_prepared_transactions_and_slots_are_named_but_no_query_is() {
    let postgres = private_postgres(&[("max_prepared_transactions", "1")]);
    let rig = Rig::on(&postgres.url(), &shared_redis().url()).await;
    let site = site_of(&rig);

    let dir = scratch_dir();
    rig.execute("SELECT pg_create_physical_replication_slot('gone')").await;
    let standby = postgres.standby(dir.path()).setting("hot_standby_feedback", "on");
    let mut standby = standby.setting("primary_slot_name", "gone").start().unwrap();
    let is_held = "SELECT xmin IS NOT NULL FROM pg_replication_slots";
    eventually("the standby's feedback", async || rig.value::<bool>(is_held).await).await;
    Report::of(&site, "").await.has("transactions", "ok", "none has been open for 5m");
    standby.stop().unwrap();

    let url = format!("{}?application_name=nightly", postgres.url());
    let mut old = PgConnection::connect(&url).await.unwrap();
    let pid: i32 = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut old).await.unwrap();
    let snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 'hunter2'";
    sqlx::raw_sql(snapshot).execute(&mut old).await.unwrap();
    rig.execute("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'it''s \x1b[2J'").await;

    // Only the slot is old whatever the time.
    let report = Report::until(&site, "", "transactions", "warning", "unused replication").await;
    assert_eq!(report.0["warnings"], 1, "{report:#?}");
    let text = site.command("doctor --old-after 0s").output().unwrap().stdout;
    let text = String::from_utf8(text).unwrap();
    assert!(text.contains(r"'it''s \u{1b}[2J'") && !text.contains("hunter2"), "{text}");

    let report = Report::of(&site, "--old-after 0s").await;
    assert!(!report.0.to_string().contains("hunter2"));
    for (who, start) in [
        (&*format!("pid {pid} (application \"nightly\", role postgres)"), "SELECT"),
        ("prepared transaction 'it''s", "ROLLBACK"),
        ("slot 'gone'", "SELECT"),
    ] {
        let remedy = report.has("transactions", "warning", who);
        rig.execute(&remedy[remedy.find(start).unwrap()..]).await;
    }
    Report::until(&site, "--old-after 0s", "transactions", "ok", "").await;
}

#[tokio::test]
async fn deleted_rows_hollow_tables_and_autovacuum_that_is_off_are_warnings() {
    let postgres = private_postgres(&[("autovacuum", "off")]);
    let rig = Rig::on(&postgres.url(), &shared_redis().url()).await;
    let site = site_of(&rig);
    // A row to a page, so that a few rows make a large table.
    site.sql(
        "ALTER TABLE forebay.staged_jobs SET (fillfactor = 10);
         INSERT INTO forebay.staged_jobs (kind, payload)
         SELECT 'test', to_jsonb(repeat('x', 900)) FROM generate_series(1, 8500);
         DELETE FROM forebay.staged_jobs WHERE id < 8500;
         INSERT INTO forebay.lease_workers SELECT n, '{}', now() FROM generate_series(1, 100000) AS n;
         DELETE FROM forebay.lease_workers",
    )
    .await;
    let report = Report::until(&site, "", "bloat", "warning", "about 100000 deleted rows").await;
    report.has("bloat", "warning", "autovacuum is off for every table");

    site.sql("VACUUM forebay.staged_jobs, forebay.lease_workers").await;
    let report = Report::until(&site, "", "bloat", "warning", "MiB for about 1 row").await;
    assert!(report.has("bloat", "warning", "staged_jobs takes").contains("VACUUM FULL"));
    site.sql("VACUUM FULL forebay.staged_jobs").await;
    assert_eq!(Report::of(&site, "").await.0["warnings"], 1);
}
