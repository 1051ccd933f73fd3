//! One pass of admission, against real servers.

use sqlx::AssertSqlSafe;

use super::{Action, Admission, KeySweep, Selection};
use crate::runtime::enqueuer::dispatch::Mover;
use crate::runtime::enqueuer::faults::Faults;
use crate::runtime::enqueuer::fixture::Fixture;
use crate::runtime::enqueuer::maintenance::Maintenance;

fn ids(selections: &[Selection], action: Action) -> Vec<String> {
    let rows = selections.iter().flat_map(|selection| selection.taken(action));
    rows.map(|row| row.position.id.to_string()).collect()
}

#[tokio::test]
async fn the_oldest_jobs_that_fit_the_window_are_selected_and_none_is_moved() {
    let mut it = Fixture::new().await;
    it.sql("SELECT forebay.set_queue('default', window_jobs => 2)").await;
    let jobs = it.sql("SELECT forebay.enqueue('a') FROM generate_series(1, 5)").await;
    assert_eq!(ids(&it.select().await, Action::Send), jobs[..2]);
    assert_eq!(it.kinds_in("staged_jobs").await.len(), 5);
}

#[tokio::test]
async fn a_job_waits_for_its_order_key_or_its_time_and_holds_up_no_other() {
    let mut it = Fixture::new().await;
    let enqueue = "SELECT forebay.enqueue('first', order_key => 'k');
                   SELECT forebay.enqueue('second', order_key => 'k');
                   SELECT forebay.enqueue('later', run_at => now() + '1 day');
                   SELECT forebay.enqueue('free')";
    let [first, second, later, free] = it.sql(enqueue).await.try_into().unwrap();
    let selections = it.select().await;
    assert_eq!(ids(&selections, Action::Send), [first, free]);
    assert_eq!(ids(&selections, Action::Pass), [second]);
    assert_eq!(ids(&selections, Action::Divert), [later]);
}

#[tokio::test]
async fn a_paused_tenant_is_left_out_and_a_higher_priority_goes_first() {
    let mut it = Fixture::new().await;
    it.sql("SELECT forebay.pause('default', 'paused')").await;
    it.sql("SELECT forebay.enqueue('held', priority => 9, tenant => 'paused')").await;
    it.enqueue(&["older"]).await;
    let urgent = it.sql("SELECT forebay.enqueue('urgent', priority => 5)").await;
    // No worker has read anything yet, so the stream is given only one job.
    assert_eq!(ids(&it.select().await, Action::Send), urgent);
}

/// Admits jobs until none is due. Returns how many lanes it read, and the kinds that are in flight.
async fn admit(it: &mut Fixture, admission: &mut Admission) -> (usize, Vec<String>) {
    let mut lanes = 0;
    loop {
        let (db, queues) = (&mut it.db, &mut it.queues);
        let selections = admission.select(db, queues).await.unwrap();
        if selections.is_empty() {
            queues.put_idle_aside();
            return (lanes, it.kinds_in("in_flight_jobs").await);
        }
        lanes += selections.len();
        let have_left = Mover::new(Faults::default()).run(db, queues, &selections).await.unwrap();
        let results = selections.into_iter().zip(have_left);
        admission.advance(db, queues, &mut KeySweep::default(), results).await.unwrap();
    }
}

#[tokio::test]
async fn dormant_queues_are_not_read_for_anothers_job_and_miss_none_of_their_own() {
    let (mut it, mut admission) = (Fixture::new().await, Admission::default());
    it.add_queues(&Vec::from_iter((100..400).map(|number| format!("q{number}")))).await;
    let schema = it.servers.database.client().schema.clone();
    let mut slow = it.servers.database.connect().await.unwrap();
    let late = schema.rewrite("BEGIN; SELECT forebay.enqueue('late', queue => 'q399')");
    sqlx::raw_sql(AssertSqlSafe(late)).execute(&mut slow).await.unwrap();
    // The late job is now far from the newest, and the cursors pass its transaction.
    it.sql("SELECT setval('forebay.staged_jobs_id_seq', 1000), pg_current_xact_id()").await;
    assert_eq!(admit(&mut it, &mut admission).await, (301, vec![]));

    for (kind, in_flight) in [("first", vec!["first"]), ("second", vec!["first", "second"])] {
        it.sql(&format!("SELECT forebay.enqueue('{kind}', queue => 'q200')")).await;
        if kind == "second" {
            sqlx::raw_sql("COMMIT").execute(&mut slow).await.unwrap();
        }
        it.queues.wake();
        admission.wake();
        let (lanes, kinds) = admit(&mut it, &mut admission).await;
        assert!(lanes <= 2, "{lanes} lanes were read");
        assert_eq!(kinds, in_flight);
        it.exchange().await;
    }

    let mut maintenance = Maintenance::new(&it.servers, &Faults::default(), it.claim.clone());
    let mut mover = Mover::new(Faults::default());
    for _ in 0..100 {
        tokio::time::sleep_until(maintenance.due_at(&it.queues).unwrap()).await;
        maintenance.run(&mut it.db, &mut it.queues, &mut mover).await.unwrap();
        if admit(&mut it, &mut admission).await.1 == ["late", "first", "second"] {
            return;
        }
    }
    panic!("the surveys never came to the late job's queue");
}
