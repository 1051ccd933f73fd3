//! History, counts by minute, and the retention of dead jobs.

mod dead;
mod history;
mod minutes;

use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;

async fn until(rig: &Rig, condition: &str) {
    eventually(condition, async || rig.value::<bool>(&format!("SELECT {condition}")).await).await;
}

async fn keep_history(rig: &Rig, queue: &str) {
    rig.execute(&format!("SELECT forebay.set_queue('{queue}', keep_history => '1 hour')")).await;
}

/// Makes every staged job dead since two hours ago, as a worker's failure would have.
async fn bury(rig: &Rig) {
    let columns = format!("{}, run_at", crate::row::JOB_COLUMNS);
    rig.execute(&format!(
        "WITH gone AS (DELETE FROM forebay.staged_jobs RETURNING *), dead AS (
             INSERT INTO forebay.dead_jobs ({columns}, attempt, errors, died_at)
             SELECT {columns}, 1, forebay.add_error(NULL, 1, 'no'), now() - interval '2 hours' FROM gone RETURNING *)
         SELECT forebay.conclude('dead', id, kind, options, attempt, errors) FROM dead"
    ))
    .await;
}

/// Each entry of the history as its state, attempt and payload.
async fn entries(rig: &Rig) -> Vec<String> {
    let each = "concat_ws(' ', state, attempt, payload)";
    rig.value(&format!("SELECT ARRAY(SELECT {each} FROM forebay.job_history ORDER BY id)")).await
}

async fn until_entries(rig: &Rig, count: usize) -> Vec<String> {
    until(rig, &format!("count(*) >= {count} FROM forebay.job_history")).await;
    entries(rig).await
}

#[tokio::test]
async fn the_sql_on_the_history_page_does_what_it_says() {
    let rig = Rig::new().await;
    for block in include_str!("../../docs/history.md").split("```sql\n").skip(1) {
        rig.execute(block.split_once("```").unwrap().0).await;
    }
    let kept = "SELECT keep_history || ', ' || keep_dead FROM forebay.queues WHERE queue = 'mail'";
    assert_eq!(rig.value::<String>(kept).await, "7 days, 30 days");
}
