//! Workflows that are wider, deeper or heavier than one pass of the leader's.

use forebay::{Callback, Limits, NewJob, NewWorkflow, QueueChange, Scope};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;

use super::{until, until_true};

fn job() -> NewJob {
    NewJob::json("test", ())
}

async fn create(rig: &Rig, workflow: NewWorkflow) -> i64 {
    rig.client.create_workflow(&mut rig.pool.acquire().await.unwrap(), workflow).await.unwrap().id()
}

#[tokio::test(flavor = "multi_thread")]
async fn one_job_releases_100_000_which_feed_one_while_other_workflows_flow() {
    let (rig, tally) = (Rig::new().await, Tally::default());
    let mut wide = NewWorkflow::new("wide");
    let first = wide.add(job());
    let middle = Vec::from_iter((0..100_000).map(|_| wide.add_after([first], job())));
    wide.add_after(middle, job().queue("last"));
    let id = create(&rig, wide).await;
    let _all = (rig.enqueuer(), tally.worker(rig.backend(), &["default", "other"]));
    let mut last = Puppet::start_with(rig.backend(), |worker| worker.queues(["last"]));

    tally.until(2).await;
    let mut small = NewWorkflow::new("small");
    let first = small.add(job().queue("other"));
    small.add_after([first], job().queue("other"));
    until(&rig, create(&rig, small).await, "completed").await;
    assert!(last.try_next().is_none(), "the small workflow waited for the wide one");

    tally.until(50_000).await;
    let last = last.next().await;
    tally.assert_each_ran_once(100_003);
    assert_eq!(last.cx.dependencies().await.unwrap().len(), 100_000);
    last.complete();
    assert_eq!(until(&rig, id, "completed").await, [100_002, 100_002, 0, 0]);
}

#[tokio::test]
async fn a_chain_of_1000_runs_in_order_through_a_window_of_one() {
    let rig = Rig::new().await;
    rig.set_queue("default", QueueChange::new().window(1)).await;
    let (mut chain, mut last) = (NewWorkflow::new("chain"), None);
    for _ in 0..1000 {
        last = Some(chain.add_after(last, job().order_key("key")));
    }
    let id = create(&rig, chain).await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    for expected in 1..=1000 {
        let attempt = puppet.next().await;
        assert_eq!(attempt.id, expected);
        attempt.complete();
    }
    until(&rig, id, "completed").await;
}

#[tokio::test]
async fn released_jobs_obey_their_tenants_limits_and_pauses() {
    let rig = Rig::new().await;
    let mut connection = rig.pool.acquire().await.unwrap();
    rig.client
        .set_limits(&mut connection, "default", Scope::EachTenant, Limits::new().concurrency(1))
        .await
        .unwrap();
    rig.execute("SELECT forebay.pause('default', 'paused')").await;
    let mut workflow = NewWorkflow::new("test");
    let gate = workflow.add(job());
    for tenant in ["a", "a", "paused"] {
        workflow.add_after([gate], job().tenant(tenant));
    }
    create(&rig, workflow).await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    puppet.next().await.complete();
    let running = puppet.next().await;
    until_true(
        &rig,
        "forebay.why_waiting(3) LIKE 'limit:%' AND forebay.why_waiting(4) LIKE 'pause:%'",
    )
    .await;
    running.complete();
    assert_eq!(puppet.next().await.id, 3);
}

#[tokio::test]
async fn large_dependents_and_callbacks_go_over_several_passes() {
    let (rig, tally) = (Rig::new().await, Tally::default());
    let large = || NewJob::json("test", "x".repeat(900_000));
    let mut workflow = NewWorkflow::new("test");
    let gate = workflow.add(job());
    for _ in 0..7 {
        workflow.add_after([gate], large());
        workflow.on(Callback::Completed, large());
    }
    create(&rig, workflow).await;
    let _all = (rig.enqueuer(), tally.worker(rig.backend(), &["default"]));
    rig.until_drained().await;
    tally.assert_each_ran_once(15);
}

/// The leader's plans are made while its tables are all but empty, and it goes on using them.
#[tokio::test]
async fn an_ending_reads_the_same_few_rows_however_large_its_workflow() {
    let rig = Rig::new().await;
    let mut leader = rig.pool.acquire().await.unwrap().detach();
    let mut run = async |sql: &str| -> Option<i64> {
        let rows = sqlx::raw_sql(rig.sql(sql)).fetch_all(&mut leader).await.unwrap();
        sqlx::Row::try_get(rows.last()?, 0).ok()
    };
    let rows_read = "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
        WHERE relname ~ '^(workflow_(entries|members|dependencies)|blocked_jobs)'
          AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'forebay.leases'::regclass)";
    let advance = "SELECT events FROM forebay.advance_workflows(0, 0, '{}', 4000, 1000000)";
    let mut most = 0;
    for size in [20, 3000] {
        let mut workflow = NewWorkflow::new("test");
        let members = workflow.add_many(vec![job(); size]);
        members.iter().for_each(|&member| _ = workflow.add_after([member], job()));
        workflow.add_after(members.clone(), job());
        let created = rig
            .client
            .create_workflow(&mut rig.pool.acquire().await.unwrap(), workflow)
            .await
            .unwrap();
        run(&format!(
            "SELECT forebay.create_workflow('other', open => true) FROM generate_series(1, {size})"
        ))
        .await;
        if size == 20 {
            run("ANALYZE forebay.workflow_entries, forebay.workflow_members, forebay.workflow_dependencies, forebay.blocked_jobs").await;
        }
        while run(advance).await > Some(0) {}

        // The one with many dependencies watches the last, so this is the order that costs it most.
        for &member in members.iter().rev().take(3) {
            let before = run(&format!("BEGIN; {rows_read}")).await.unwrap();
            run(&format!(
                "SELECT forebay.mark_members('{{{}}}', 'completed'); {advance}",
                created.job(member).id()
            ))
            .await;
            most = most.max(run(rows_read).await.unwrap() - before);
            run("COMMIT").await;
        }
    }
    assert!((5..50).contains(&most), "{most} rows were read");
}
