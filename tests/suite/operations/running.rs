//! Running a job now.

use std::time::Duration;

use forebay::{Failure, JobChange, RunOutcome};
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;

use super::{both_deliveries, change_all, in_queue, until};

#[tokio::test]
async fn a_delayed_job_and_a_retry_run_now_and_keep_their_attempts() {
    both_deliveries(async |rig| {
        let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
        let retry = rig.enqueue("").await;
        puppet.next().await.fail(Failure::retry_in(Duration::from_secs(3600), "later"));
        let delayed = rig.enqueue("delay => '1 day', tenant => 'acme'").await;
        rig.enqueue("delay => '1 day', queue => 'other'").await;
        until(&rig, "count(*) = 3 FROM forebay.scheduled_jobs").await;

        let mut db = rig.pool.acquire().await.unwrap();
        assert_eq!(
            rig.client.run_now(&mut db, &[retry]).await.unwrap(),
            [(retry, RunOutcome::Staged)]
        );
        let attempt = puppet.next().await;
        assert_eq!((attempt.id, attempt.number), (retry, 2));
        assert_eq!(change_all(&rig, in_queue("default"), JobChange::Run).await, 1);
        let attempt = puppet.next().await;
        assert_eq!((attempt.id, attempt.number, attempt.cx.tenant()), (delayed, 1, Some("acme")));
        assert_eq!(rig.count("scheduled").await, 1);
    })
    .await;
}

#[tokio::test]
async fn any_other_job_is_left_as_it_is_and_the_answer_says_why() {
    let rig = Rig::new().await;
    let (enqueuer, _) = rig.enqueuer();
    let dead = rig.enqueue("expires_at => now() - interval '1 hour'").await;
    rig.until_state(dead, "dead").await;
    rig.until_state(rig.enqueue("").await, "in_flight").await;
    enqueuer.stop().await;
    rig.execute(
        "SELECT forebay.enqueue('b', workflow => w, depends_on => ARRAY[forebay.enqueue('a', workflow => w)])
         FROM forebay.create_workflow('w') AS w;
         SELECT forebay.enqueue('delayed', delay => '1 hour')",
    )
    .await;
    let run = "SELECT array_agg(outcome ORDER BY id) FROM forebay.run_now(1, 2, 3, 4, 5, 5, 6)";
    let outcomes: Vec<String> = rig.value(run).await;
    assert_eq!(outcomes, ["dead", "in_flight", "already_due", "blocked", "staged", "not_found"]);
    assert_eq!((rig.count("staged").await, rig.count("blocked").await), (2, 1));
}
