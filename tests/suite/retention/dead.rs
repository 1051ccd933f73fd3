//! Dead jobs expire only where their queue says so, and leave nothing hanging.

use forebay_tests::rig::Rig;

use super::{bury, entries, keep_history, until};

async fn rig() -> Rig {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.set_queue('default', keep_dead => '1 hour')").await;
    rig
}

async fn dead(rig: &Rig) -> Vec<i64> {
    rig.value("SELECT ARRAY(SELECT id FROM forebay.dead_jobs ORDER BY id)").await
}

#[tokio::test]
async fn they_go_in_batches_but_not_early_and_not_from_other_queues() {
    let rig = rig().await;
    let (other, recent) = (rig.enqueue("queue => 'other'").await, rig.enqueue("").await);
    rig.enqueue_many("default", 2500).await;
    bury(&rig).await;
    rig.execute(&format!("UPDATE forebay.dead_jobs SET died_at = now() WHERE id = {recent}")).await;

    assert!(rig.value::<bool>("SELECT forebay.prune(100)").await);
    assert_eq!(dead(&rig).await.len(), 2402);
    let _enqueuer = rig.enqueuer();
    until(&rig, "count(*) <= 2 FROM forebay.dead_jobs").await;
    assert_eq!(dead(&rig).await, [other, recent]);
}

#[tokio::test]
async fn one_that_holds_up_its_order_key_or_is_locked_stays() {
    let rig = rig().await;
    rig.execute("SELECT forebay.set_queue('default', dead_blocks_key => true)").await;
    let (keyed, locked) = (rig.enqueue("order_key => 'k'").await, rig.enqueue("").await);
    rig.enqueue("").await;
    bury(&rig).await;
    let mut tx = rig.pool.begin().await.unwrap();
    let lock = format!("SELECT FROM forebay.dead_jobs WHERE id = {locked} FOR UPDATE");
    sqlx::raw_sql(rig.sql(&lock)).execute(&mut *tx).await.unwrap();
    assert!(!rig.value::<bool>("SELECT forebay.prune(100)").await);
    assert_eq!(dead(&rig).await, [keyed, locked]);

    tx.rollback().await.unwrap();
    rig.execute(
        "SELECT forebay.set_queue('default', dead_blocks_key => false), forebay.prune(100)",
    )
    .await;
    assert!(dead(&rig).await.is_empty());
}

#[tokio::test]
async fn its_record_and_the_history_tell_of_it_and_its_successor_keeps_the_key() {
    let rig = rig().await;
    keep_history(&rig, "default").await;
    let id = rig.enqueue("'7', track_for => '1 hour', unique_key => 'k'").await;
    bury(&rig).await;
    let successor = rig.enqueue("unique_key => 'k'").await;
    rig.execute("SELECT forebay.prune(100)").await;

    assert_eq!(entries(&rig).await, ["cancelled 1 7"]);
    let record = "SELECT id, state, errors -> 0 ->> 'error' FROM forebay.tracked_jobs";
    assert_eq!(
        rig.rows::<(i64, String, String)>(record).await,
        [(id, "cancelled".into(), "no".into())]
    );
    assert_eq!(rig.enqueue("unique_key => 'k'").await, successor);
}

#[tokio::test]
async fn its_workflow_has_failed_for_good_and_is_pruned_in_its_turn() {
    let rig = rig().await;
    rig.execute(
        "DO $$ DECLARE w bigint := forebay.create_workflow('w'); BEGIN
             PERFORM forebay.enqueue('b', workflow => w, depends_on => ARRAY[forebay.enqueue('a', workflow => w)]);
         END $$",
    )
    .await;
    bury(&rig).await;
    let _enqueuer = rig.enqueuer();
    until(&rig, "(state, dead, cancelled) = ('failed', 0, 1) FROM forebay.workflows").await;
    until(&rig, "delete_at IS NOT NULL FROM forebay.workflow_entries").await;
    rig.execute(
        "UPDATE forebay.workflow_entries SET delete_at = now(); SELECT forebay.prune_workflows(10)",
    )
    .await;
    until(&rig, "NOT EXISTS (SELECT FROM forebay.jobs)").await;
}
