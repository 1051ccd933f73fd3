//! The seam for other drivers, and completing many jobs at once. `tests/drivers` has the adapters' tests.

use std::time::Duration;

use forebay::{
    Batch, Client, Error, ErrorKind, Failure, Job, NewJob, NewWorkflow, Outbox, Statement, Worker,
    WorkflowState,
};
use forebay_tests::puppet::{Attempt, Puppet};
use forebay_tests::rig::{Rig, start_worker};
use forebay_tests::wait::{eventually, in_time};
use sqlx::{Connection, PgConnection, PgPool, Postgres, Transaction};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Hides that it is sqlx, so that Forebay treats it as any other driver.
struct Foreign(Transaction<'static, Postgres>);

impl Outbox for Foreign {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String, Error> {
        assert!(!format!("{statement:?}").contains("secret"));
        self.0.run_statement(statement).await
    }
}

impl forebay::Transaction for Foreign {}

#[tokio::test]
async fn any_text_reaches_postgres_unchanged_through_the_seam() {
    let rig = Rig::without_redis().await;
    let texts = ["secret", "", "NULL", "$1", r#"{"a",b}"#, r"\", r#"\""#, "'", " é\n", "forebay."];
    let mut tx = Foreign(rig.pool.begin().await.unwrap());
    let jobs = texts.map(|text| NewJob::json("test", text).tenant(text));
    rig.client.enqueue_many(&mut tx, jobs).await.unwrap();
    tx.0.commit().await.unwrap();
    let stored = "SELECT payload #>> '{}', tenant::text FROM forebay.staged_jobs ORDER BY id";
    assert_eq!(rig.rows::<(String, String)>(stored).await, texts.map(|t| (t.into(), t.into())));

    let mut tx = Foreign(rig.pool.begin().await.unwrap());
    let unmigrated = Client::in_schema("absent").unwrap();
    let error = unmigrated.enqueue_json(&mut tx, "test", ()).await.unwrap_err();
    assert_eq!((error.kind(), error.as_sqlx().is_some()), (ErrorKind::Setup, true));
}

#[tokio::test]
async fn a_batch_completes_through_the_seam_with_the_outputs_that_it_has() {
    #[derive(serde::Deserialize, serde::Serialize)]
    struct Echo(Option<String>);
    impl Job for Echo {
        const KIND: &'static str = "echo";
    }
    async fn echo(batch: Batch<Echo, PgPool>) -> Result<(), Failure> {
        for (job, cx) in batch.iter() {
            job.0.as_ref().map(|text| cx.set_output(text)).transpose()?;
        }
        let mut tx = Foreign(batch.state().begin().await?);
        batch.complete_in(&mut tx).await?;
        Ok(tx.0.commit().await?)
    }
    let rig = Rig::new().await;
    let worker = Worker::builder(rig.backend(), rig.pool.clone()).handle_batch(
        2,
        Duration::from_secs(10),
        echo,
    );
    let _all = (rig.enqueuer(), start_worker(worker));
    let texts = [None, Some(r#"\",NULL"#.to_owned())];
    let jobs = texts.clone().map(|text| NewJob::from(Echo(text)).track_for(DAY));
    let jobs = rig.client.enqueue_many(&mut rig.pool.acquire().await.unwrap(), jobs).await.unwrap();
    for (job, text) in jobs.iter().zip(texts) {
        let ended = in_time("it to end", rig.client.wait_for(&rig.pool, job.id())).await.unwrap();
        assert_eq!((ended.output().unwrap(), ended.errors().len()), (text, 0));
    }
}

#[tokio::test]
async fn a_transaction_behind_a_reference_a_box_or_a_guard_can_complete() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    rig.enqueue_many("default", 2).await;
    let (first, second) = (puppet.next().await, puppet.next().await);
    let shared = tokio::sync::Mutex::new(Box::new(rig.pool.begin().await.unwrap()));
    // In a task, so that the calls must be `Send`.
    let complete = async move {
        first.cx.complete_in(&mut shared.lock().await).await.unwrap();
        let mut tx = *shared.into_inner();
        second.cx.complete_in(&mut &mut tx).await.unwrap();
        tx.commit().await.unwrap();
    };
    tokio::spawn(complete).await.unwrap();
    assert_eq!(rig.count("in_flight").await, 0);
}

/// Each attempt's job id and entry id.
async fn running(puppet: &mut Puppet, count: usize) -> (Vec<Attempt>, Vec<i64>, Vec<String>) {
    let mut attempts = Vec::new();
    for _ in 0..count {
        attempts.push(puppet.next().await);
    }
    attempts.sort_by_key(|attempt| attempt.id);
    let (ids, entries) = attempts.iter().map(|it| (it.id, it.cx.entry_id())).unzip();
    (attempts, ids, entries)
}

/// Returns the error's code and message, if it fails.
async fn complete_many(
    rig: &Rig,
    db: &mut PgConnection,
    (ids, entries): (&[i64], &[String]),
    outputs: Option<&[Option<&str>]>,
) -> Result<(), String> {
    let call = sqlx::query(rig.sql("SELECT forebay.complete_many($1, $2, $3::jsonb[])"));
    let done = call.bind(ids).bind(entries).bind(outputs).execute(db).await.map_err(Error::from);
    done.map(drop).map_err(|error| format!("{} {error}", error.sqlstate().unwrap()))
}

#[tokio::test]
async fn many_jobs_complete_with_their_outputs_keys_records_and_workflow() {
    for rig in [Rig::with_redis().await, Rig::without_redis().await] {
        let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
        let (client, mut db) = (&rig.client, rig.pool.acquire().await.unwrap());
        let job = || NewJob::json("test", ());
        let jobs = [job(), job().track_for(DAY), job().unique_key("a"), job().unique_for("b", DAY)];
        client.enqueue_many(&mut db, jobs).await.unwrap();
        let mut workflow = NewWorkflow::new("test");
        let members = workflow.add_many([job(), job().track_for(DAY)]);
        workflow.add_after(members, job());
        let workflow = client.create_workflow(&mut db, workflow).await.unwrap().id();

        let (attempts, ids, entries) = running(&mut puppet, 6).await;
        let outputs = [Some("0"), Some("1"), None, None, Some("4"), Some("5")];
        complete_many(&rig, &mut db, (&ids, &entries), Some(&outputs)).await.unwrap();
        for attempt in attempts {
            attempt.cx.confirm_completion();
            attempt.complete();
        }
        let last = puppet.next().await;
        let members = last.cx.dependencies().await.unwrap();
        let outputs: Vec<_> = members.iter().map(|job| job.output::<i32>().unwrap()).collect();
        assert_eq!(outputs, [Some(4), Some(5)]);
        last.complete();
        let ended = client.wait_for_workflow(&rig.pool, workflow).await.unwrap();
        assert_eq!((ended.state, ended.completed), (WorkflowState::Completed, 3));
        assert_eq!(
            rig.value::<i64>("SELECT sum(jobs)::bigint FROM forebay.completed_counts").await,
            7
        );

        let records = "SELECT state::text, output::text FROM forebay.tracked_jobs ORDER BY id";
        let expected = ["1", "5"].map(|output| ("completed".into(), output.into()));
        assert_eq!(rig.rows::<(String, String)>(records).await, expected);
        let again = client.enqueue_many(&mut db, [job().unique_key("a"), job().unique_key("b")]);
        let again = again.await.unwrap();
        assert_eq!((again[0].is_duplicate(), again[1].is_duplicate()), (false, true));
    }
}

#[tokio::test]
async fn one_bad_attempt_completes_none() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    rig.enqueue_many("default", 3).await;
    let (_attempts, ids, entries) = running(&mut puppet, 3).await;
    let mut db = rig.pool.acquire().await.unwrap();
    rig.client.cancel(&mut db, ids[2]).await.unwrap();

    let (two, with) = (&ids[..2], |entry: &str| vec![entries[0].clone(), entry.into()]);
    let other_epoch = format!("1-{}", entries[1].split_once('-').unwrap().1);
    let large = format!("\"{}\"", "x".repeat(1 << 20));
    let cases: [(&[i64], _, Option<&[_]>, _); _] = [
        (&ids, entries.clone(), None, "FB001 LeaseLost: this attempt at job 3 was cancelled"),
        (two, with(&other_epoch), None, "FB001 LeaseLost: this attempt at job 2 has ended"),
        (&[1, 9], with(&entries[1]), None, "22023 job_id must be 2"),
        (&[1, 1], with(&entries[0]), None, "22023 a job must be named only once"),
        (two, with(">"), None, "22023 entry_id must be"),
        (two, entries.clone(), None, "22023 job_ids, entry_ids and outputs must have the same"),
        (two, with(&entries[1]), Some(&[None]), "22023 job_ids, entry_ids and outputs must"),
        (two, with(&entries[1]), Some(&[None, Some(&*large)]), "22023 output must be at most"),
        (&[1; 100_001], vec![entries[0].clone(); 100_001], None, "22023 at most 100000 jobs"),
    ];
    for (ids, entries, outputs, expected) in cases {
        let error = complete_many(&rig, &mut db, (ids, &entries), outputs).await.unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
    let mut tx = rig.pool.begin().await.unwrap();
    let nested =
        complete_many(&rig, &mut tx.begin().await.unwrap(), (two, &entries[..2]), None).await;
    assert!(nested.unwrap_err().contains("savepoint"));
    tx.rollback().await.unwrap();

    complete_many(&rig, &mut db, (&[], &[]), None).await.unwrap();
    complete_many(&rig, &mut db, (two, &entries[..2]), None).await.unwrap();
    let repeat = complete_many(&rig, &mut db, (two, &entries[..2]), None).await;
    assert!(repeat.unwrap_err().starts_with("FB001"));
}

#[tokio::test]
async fn jobs_are_locked_in_one_order_whatever_order_they_are_named_in() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    rig.enqueue_many("default", 2).await;
    let (_attempts, mut ids, mut entries) = running(&mut puppet, 2).await;
    let mut holder = rig.pool.begin().await.unwrap();
    complete_many(&rig, &mut holder, (&ids[..1], &entries[..1]), None).await.unwrap();
    let pid: i32 =
        sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut *holder).await.unwrap();

    ids.reverse();
    entries.reverse();
    let mut db = rig.pool.acquire().await.unwrap();
    let take_the_second_too = async {
        let blocked = format!(
            "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE {pid} = ANY (pg_blocking_pids(pid)))"
        );
        eventually("the other call to wait", async || rig.value::<bool>(&blocked).await).await;
        complete_many(&rig, &mut holder, (&ids[..1], &entries[..1]), None).await.unwrap();
        holder.commit().await.unwrap();
    };
    let (loser, ()) =
        tokio::join!(complete_many(&rig, &mut db, (&ids, &entries), None), take_the_second_too);
    assert!(loser.unwrap_err().starts_with("FB001"));
}

#[tokio::test]
async fn only_a_role_that_may_complete_one_job_may_complete_many() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    rig.enqueue_many("default", 2).await;
    let (_attempts, ids, entries) = running(&mut puppet, 2).await;
    for is_granted in [false, true] {
        let grant = if is_granted { "complete" } else { "fail" };
        let set_up = format!(
            "CREATE ROLE {0}_role; GRANT USAGE ON SCHEMA {0} TO {0}_role;
             GRANT EXECUTE ON FUNCTION forebay.{grant} TO {0}_role; SET LOCAL ROLE {0}_role",
            rig.schema
        );
        let mut tx = rig.pool.begin().await.unwrap();
        sqlx::raw_sql(rig.sql(&set_up)).execute(&mut *tx).await.unwrap();
        let result = complete_many(&rig, &mut tx, (&ids, &entries), None).await;
        let code = result.as_ref().err().map(|error| &error[..5]);
        assert_eq!(code, (!is_granted).then_some("42501"), "{result:?}");
        tx.rollback().await.unwrap();
    }
}

#[tokio::test]
async fn a_confirmed_completion_that_never_committed_is_a_failure() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig.enqueue("max_attempts => 1").await;
    let attempt = puppet.next().await;
    attempt.cx.confirm_completion();
    attempt.complete();
    assert!(rig.until_state(id, "dead").await.1.unwrap().contains("did not commit"));
}
