//! Staged rows that the cursors could miss: restored, locked, edited or committed late.

use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;

use super::{assert_stays_at, complete, expect, let_the_leader_look, stage, until_in_flight};

#[tokio::test]
async fn rows_restored_with_xids_from_the_future_run_in_order_and_hide_no_new_ones() {
    let rig = Rig::new().await;
    let restore = "INSERT INTO forebay.staged_jobs (kind, tenant, order_key, xid)
                   SELECT 'test', (ARRAY['', 'a', 'b'])[n % 3 + 1], CASE WHEN n <= 12 THEN 'k' END,
                          txid_current() + 1000000000 - n
                   FROM generate_series(1, 4000) AS n";
    rig.execute(restore).await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let mut keyed = Vec::new();
    for started in 0..4002 {
        if started == 100 {
            rig.enqueue("").await;
            rig.enqueue("tenant => 'a'").await;
        }
        let attempt = puppet.next().await;
        keyed.extend(Some(attempt.id).filter(|&id| id <= 12));
        attempt.complete();
    }
    assert_eq!(keyed, Vec::from_iter(1..=12));
    rig.until_drained().await;
}

#[tokio::test]
async fn a_row_restored_behind_the_cursors_is_found() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    expect(&mut puppet, &[rig.enqueue("tenant => 'a'").await]).await;
    let restore = "INSERT INTO forebay.staged_jobs (kind, payload, tenant, order_key, xid)
                   VALUES ('test', '\"\"', 'a', NULL, 3), ('test', '\"\"', 'b', 'k', 3)";
    rig.execute(restore).await;
    complete(&mut puppet, 2).await;
}

#[tokio::test]
async fn a_tenants_job_that_commits_late_is_found() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let mut slow = rig.pool.begin().await.unwrap();
    let late = rig.client.enqueue_json(&mut slow, "test", 0).tenant("a").await.unwrap().id();
    for _ in 0..3 {
        expect(&mut puppet, &[rig.enqueue("tenant => 'a'").await]).await;
    }
    slow.commit().await.unwrap();
    expect(&mut puppet, &[late]).await;
}

#[tokio::test]
async fn locked_rows_hold_up_only_themselves_and_their_keys() {
    for lane in ["priority => 0", "tenant => 'a'"] {
        let rig = Rig::new().await;
        stage(&rig, 30, "locked", lane).await;
        stage(&rig, 2, "keyed", &format!("{lane}, order_key => 'k'")).await;
        stage(&rig, 5, "free", lane).await;
        let mut tx = rig.pool.begin().await.unwrap();
        let lock = rig.sql("SELECT FROM forebay.staged_jobs WHERE id <= 31 FOR UPDATE");
        sqlx::query(lock).execute(&mut *tx).await.unwrap();
        rig.execute("SELECT forebay.set_limits('default', concurrency => 2)").await;

        let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
        assert_eq!(complete(&mut puppet, 5).await, ["free"; 5]);
        assert_stays_at(&rig, 0).await;
        tx.rollback().await.unwrap();
        complete(&mut puppet, 32).await;
    }
}

#[tokio::test]
async fn a_row_that_is_locked_when_its_key_is_freed_goes_once_it_is_not() {
    let rig = Rig::new().await;
    stage(&rig, 3, "", "order_key => 'k'").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let running = puppet.next().await;
    let mut tx = rig.pool.begin().await.unwrap();
    let lock = rig.sql("SELECT FROM forebay.staged_jobs WHERE id = 2 FOR UPDATE");
    sqlx::query(lock).execute(&mut *tx).await.unwrap();
    running.complete();
    assert_stays_at(&rig, 0).await;
    tx.rollback().await.unwrap();
    expect(&mut puppet, &[2, 3]).await;
}

#[tokio::test]
async fn a_pause_takes_back_a_locked_row_once_it_is_free() {
    let rig = Rig::new().await;
    stage(&rig, 10, "", "").await;
    let _enqueuer = rig.enqueuer();
    until_in_flight(&rig, 10).await;
    let mut tx = rig.pool.begin().await.unwrap();
    let lock = rig.sql("SELECT FROM forebay.in_flight_jobs WHERE id = 5 FOR UPDATE");
    sqlx::query(lock).execute(&mut *tx).await.unwrap();
    rig.execute("SELECT forebay.pause('default')").await;
    until_in_flight(&rig, 1).await;
    tx.rollback().await.unwrap();
    until_in_flight(&rig, 0).await;
}

#[tokio::test]
async fn a_waiting_job_can_be_moved_to_another_tenant_or_off_its_key() {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.pause('default', 'a')").await;
    stage(&rig, 3, "", "tenant => 'a'").await;
    stage(&rig, 2, "", "tenant => 'a', order_key => 'k'").await;
    let (_enqueuer, tally) = (rig.enqueuer(), Tally::default());
    let _worker = tally.worker(rig.backend(), &["default"]);
    let_the_leader_look(&rig).await;
    let edits = "UPDATE forebay.staged_jobs SET tenant = NULL WHERE id = 1;
                 UPDATE forebay.staged_jobs SET tenant = 'b' WHERE id = 2;
                 UPDATE forebay.staged_jobs SET tenant = 'b', order_key = NULL WHERE id = 5";
    rig.execute(edits).await;
    tally.until(3).await;
    assert_eq!(Vec::from_iter(tally.runs().into_keys()), [1, 2, 5]);
}

#[tokio::test]
async fn a_long_run_of_one_key_hides_neither_its_first_job_nor_any_other() {
    let rig = Rig::new().await;
    // The first job of the key has the lowest id, and lies deep within the run.
    let stage = "INSERT INTO forebay.staged_jobs (kind, order_key, xid)
                 SELECT 'test', CASE WHEN n NOT IN (15000, 20000) THEN 'k' END,
                        CASE n WHEN 1 THEN 4 ELSE 3 + 2 * (n > 10000)::integer END
                 FROM generate_series(1, 20000) AS n";
    rig.execute(stage).await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let mut running = super::hold(&mut puppet, 3).await;
    running.sort_by_key(|attempt| attempt.id);
    assert_eq!(Vec::from_iter(running.iter().map(|attempt| attempt.id)), [1, 15000, 20000]);
    running.into_iter().for_each(|attempt| attempt.complete());
    expect(&mut puppet, &[2, 3, 4]).await;
}
