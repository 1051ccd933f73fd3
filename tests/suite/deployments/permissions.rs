//! Every path, over TLS, with only the grants and ACLs that the manual lists.

use std::time::Duration;

use forebay::{Backend, Cancellation, Database, Failure, JobState, NewJob};
use forebay_local::Postgres;
use forebay_tests::logs::Warnings;
use forebay_tests::manual::{self, PASSWORD};
use forebay_tests::node::Node;
use forebay_tests::plain::Plain;
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::{Rig, redis, start_enqueuer};
use forebay_tests::servers::{Private, private_postgres, shared_postgres};
use forebay_tests::tls::Authority;
use forebay_tests::wait::{eventually, in_time};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool};

const HOUR: Duration = Duration::from_secs(3600);

struct Secured {
    rig: Rig,
    redis: Node,
    postgres: Private<Postgres>,
    authority: Authority,
}

impl Secured {
    async fn start() -> Self {
        let (authority, mut postgres) = (Authority::create(), private_postgres(&[]));
        authority.secure_postgres(&mut postgres);
        let redis = Node::start(Some(&authority), |redis| redis);
        let rig = Rig::on(&postgres.url(), &format!("{}/1", redis.admin_url())).await;
        let grants = AssertSqlSafe(manual::grants(&rig.schema));
        sqlx::raw_sql(grants).execute(&rig.pool).await.unwrap();
        redis.add_users(&rig.schema).await;
        Self { rig, redis, postgres, authority }
    }

    fn postgres_url(&self, role: &str) -> String {
        let (port, root) = (self.postgres.port(), self.authority.root());
        format!(
            "postgres://forebay_{role}:{PASSWORD}@127.0.0.1:{port}/postgres\
             ?sslmode=verify-full&sslrootcert={root}"
        )
    }

    /// In clear text, for the test's own client.
    fn redis_url(&self, role: &str) -> String {
        format!("redis://forebay-{role}:{PASSWORD}@127.0.0.1:{}/1", self.redis.server.port())
    }

    fn backend(&self, role: &str) -> Backend {
        let (port, root) = (self.redis.port, self.authority.root());
        let url =
            format!("rediss://forebay-{role}:{PASSWORD}@127.0.0.1:{port}/1?sslrootcert={root}");
        self.rig.backend_via(&self.postgres_url(role), &url)
    }

    async fn connect(&self, role: &str) -> PgConnection {
        Database::new(&self.postgres_url(role)).unwrap().connect().await.unwrap()
    }

    /// Background work logs a refusal and goes on, so the servers are asked.
    async fn assert_nothing_was_refused(&self) {
        let log = std::fs::read_to_string(self.postgres.log_file()).unwrap();
        assert_eq!(log.lines().find(|line| line.contains("permission denied")), None);
        self.redis.assert_never_refused("forebay-enqueuer").await;
        self.redis.assert_never_refused("forebay-worker").await;
    }
}

#[tokio::test]
async fn a_producer_a_worker_and_an_enqueuer_take_jobs_down_every_path() {
    let secured = Secured::start().await;
    let (rig, mut producer) = (&secured.rig, secured.connect("producer").await);
    // As many consumers do. The enqueuer keeps that group, with other commands than it makes one.
    rig.redis(&["XGROUP", "CREATE", &rig.stream("default"), "workers", "$", "MKSTREAM"]).await;
    let _enqueuer = start_enqueuer(secured.backend("enqueuer"));
    // With fewer slots than queues it waits with XREAD, and otherwise with XREADGROUP.
    let mut puppet = Puppet::start_with(secured.backend("worker"), |worker| {
        worker.queues(["default", "other"]).concurrency(2)
    });

    // Scheduled, retried, snoozed and dead, with a payload that is stored apart.
    let large = "x".repeat(3000);
    let delayed = rig.client.enqueue_json(&mut producer, "test", &large);
    let id = delayed.delay(Duration::from_secs(1)).await.unwrap().id();
    let first = puppet.next().await;
    assert_eq!(first.payload, large);
    first.fail(Failure::retry_in(Duration::ZERO, "once"));
    puppet.next().await.fail(Failure::snooze(Duration::ZERO));
    puppet.next().await.fail(Failure::permanent("twice"));
    assert_eq!(rig.until_state(id, "dead").await, (2, Some("twice".into())));

    // Killed by the enqueuer.
    let oversized = "INSERT INTO forebay.staged_jobs (kind, payload)
                     VALUES ('test', to_jsonb(repeat('x', 2000000))) RETURNING id";
    let id = sqlx::query_scalar(rig.sql(oversized)).fetch_one(&mut producer).await.unwrap();
    rig.until_state(id, "dead").await;

    // Renewed, and freed behind a slow job.
    let jobs = ["default", "default", "other"].map(|queue| NewJob::json("test", ()).queue(queue));
    let slow = rig.client.enqueue_many(&mut producer, jobs).await.unwrap()[0].id();
    let mut held = None;
    for _ in 0..3 {
        match puppet.next().await {
            attempt if attempt.id == slow => held = Some(attempt),
            attempt => attempt.complete(),
        }
    }
    rig.shorten_lease().await;
    for command in ["xdel", "xclaim", "xread"] {
        secured.redis.until("INFO commandstats", &format!("cmdstat_{command}:")).await;
    }

    // Sent again. So would the others be, if they were not settled yet.
    eventually("one job to be left", async || rig.count("in_flight").await == 1).await;
    rig.redis(&["FLUSHALL"]).await;
    held.unwrap().dropped().await;
    let again = puppet.next().await;
    assert_eq!(again.id, slow);
    again.complete();
    rig.until_drained().await;

    rig.execute("SELECT forebay.set_queue('default', delivery => 'postgres')").await;
    let id = rig.enqueue("").await;
    let leased = puppet.next().await;
    rig.execute(&format!("SELECT forebay.cancel({id})")).await;
    leased.cx.cancelled().await;
    leased.complete();
    rig.until_drained().await;

    let counted = "SELECT EXISTS (SELECT FROM pg_stat_activity
        WHERE usename = 'forebay_enqueuer' AND state = 'idle' AND query LIKE '%pg_prepared_xacts%')";
    eventually("a count of the jobs", async || rig.value::<bool>(counted).await).await;
    secured.assert_nothing_was_refused().await;
}

#[tokio::test]
async fn a_plain_consumer_completes_and_fails_jobs_and_both_others_reclaim_what_it_drops() {
    let secured = Secured::start().await;
    let (rig, mut sql) = (&secured.rig, secured.connect("consumer").await);
    let (enqueuer, _) = start_enqueuer(secured.backend("enqueuer"));
    let plain = Plain::via(&secured.redis_url("consumer"), rig, "default");
    for _ in 0..4 {
        rig.enqueue("max_attempts => 1").await;
    }
    let entries = plain.read(3).await;
    let fail = format!("SELECT forebay.fail({}, '{}', 'why')", entries[1].job, entries[1].id);
    sqlx::raw_sql(rig.sql(&fail)).execute(&mut sql).await.unwrap();
    plain.acknowledge(&entries[..2]).await;

    rig.shorten_lease().await;
    rig.until_state(entries[2].job, "dead").await;
    secured.redis.until("INFO commandstats", "cmdstat_xgroup|delconsumer:").await;

    enqueuer.stop().await;
    let dropped = plain.read(1).await[0].job;
    let _worker = Puppet::start(secured.backend("worker"));
    rig.until_state(dropped, "dead").await;
    let errors = "SELECT string_agg(left(last_error, 13), ', ' ORDER BY id) FROM forebay.jobs";
    assert_eq!(rig.value::<String>(errors).await, "why, lease expired, lease expired");
    secured.assert_nothing_was_refused().await;
}

#[tokio::test]
async fn jobs_are_unique_tracked_private_cancelled_expired_and_ticked() {
    let secured = Secured::start().await;
    let (rig, client) = (&secured.rig, &secured.rig.client);
    let pool = PgPool::connect(&secured.postgres_url("producer")).await.unwrap();
    let (mut producer, mut own) = (pool.acquire().await.unwrap(), secured.connect("worker").await);
    let wait_for = async |id| in_time("its end", client.wait_for(&pool, id)).await.unwrap();
    let tracked = || NewJob::json("test", 7).track_for(HOUR);
    rig.execute("SELECT forebay.set_kind('test', timeout => '1h', backoff => '1 ms')").await;
    let _enqueuer = start_enqueuer(secured.backend("enqueuer"));

    // Out of Redis unread, and never into it.
    let brief = tracked().expires_in(Duration::from_secs(1));
    let jobs = [tracked().debounce("d"), tracked().debounce("d"), brief.clone(), brief.delay(HOUR)];
    let jobs = client.enqueue_many(&mut producer, jobs).await.unwrap();
    rig.until_state(jobs[1].id(), "in_flight").await;
    assert_eq!(client.cancel(&mut producer, jobs[1].id()).await.unwrap(), Cancellation::Requested);
    assert_eq!(wait_for(jobs[1].id()).await.state(), JobState::Cancelled);
    for job in &jobs[2..] {
        assert_eq!(wait_for(job.id()).await.state(), JobState::Dead);
    }

    // By a plain consumer.
    let enqueue = "SELECT forebay.enqueue('test', unique_key => 'k', track_for => '1h')";
    let id = sqlx::query_scalar(rig.sql(enqueue)).fetch_one(&pool).await.unwrap();
    let plain = Plain::via(&secured.redis_url("consumer"), rig, "default");
    let (read, mut consumer) = (plain.read(1).await, secured.connect("consumer").await);
    for function in ["start", "report", "complete"] {
        let call = format!("SELECT forebay.{function}({id}, '{}')", read[0].id);
        sqlx::raw_sql(rig.sql(&call)).execute(&mut consumer).await.unwrap();
    }
    plain.acknowledge(&read).await;
    assert_eq!(wait_for(id).await.state(), JobState::Completed);

    // Completed by an acknowledgement, completed in a transaction, and signalled.
    let mut puppet = Puppet::start(secured.backend("worker"));
    client.enqueue(&mut producer, tracked().private().unique_for("k", HOUR)).await.unwrap();
    puppet.next().await.fail("once");
    let attempt = puppet.next().await;
    let id = attempt.id;
    attempt.cx.report_progress(1).await.unwrap();
    attempt.cx.set_output(&attempt.payload).unwrap();
    attempt.complete();
    assert_eq!(wait_for(id).await.output().unwrap(), Some(7));

    client.enqueue(&mut producer, tracked()).await.unwrap();
    let (attempt, mut tx) = (puppet.next().await, own.begin().await.unwrap());
    attempt.cx.complete_in(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    attempt.complete();

    let id = client.enqueue(&mut producer, tracked()).await.unwrap().id();
    let attempt = puppet.next().await;
    client.cancel(&mut producer, id).await.unwrap();
    in_time("the token", attempt.cx.cancelled()).await;
    attempt.fail("stopped");
    assert_eq!(wait_for(id).await.state(), JobState::Cancelled);

    rig.execute(
        "SELECT forebay.set_schedule('daily', '@daily', 'test');
         UPDATE forebay.cron_entries SET done_to = now() - interval '1 day';
         UPDATE forebay.records SET review_at = now()",
    )
    .await;
    assert_eq!(puppet.next().await.cx.header("schedule"), Some("daily"));
    eventually("pruning", async || rig.count("completed").await == 0).await;
    secured.assert_nothing_was_refused().await;
}

#[tokio::test]
async fn a_queue_is_paused_limited_and_kept_in_order() {
    let secured = Secured::start().await;
    let (rig, mut producer) = (&secured.rig, secured.connect("producer").await);
    let (enqueuer, _) = start_enqueuer(secured.backend("enqueuer"));
    let job = || NewJob::json("test", ()).tenant("a").priority(1).order_key("k");
    let jobs = rig.client.enqueue_many(&mut producer, [job(), job(), job()]).await.unwrap();
    eventually("an entry", async || rig.stream_length("default").await == 1).await;
    rig.execute("SELECT forebay.pause('default')").await;
    rig.until_state(jobs[0].id(), "staged").await;

    // A rate below one a second is remembered in Postgres, for the next leader.
    rig.execute(
        "SELECT forebay.set_limits('default', concurrency => 1, rate => 1, per => '1.1 s'),
                forebay.set_limits('default', '*', concurrency => 1), forebay.resume('default')",
    )
    .await;
    let mut puppet = Puppet::start(secured.backend("worker"));
    puppet.next().await.complete();
    puppet.next().await.complete();
    enqueuer.stop().await;
    let _enqueuer = start_enqueuer(secured.backend("enqueuer"));
    let last = puppet.next().await;
    assert_eq!(last.id, jobs[2].id());
    last.complete();
    rig.until_drained().await;
    secured.assert_nothing_was_refused().await;
}

#[tokio::test]
async fn a_standby_ends_the_session_of_a_leader_that_the_server_would_keep() {
    let secured = Secured::start().await;
    let (rig, mut silent) = (&secured.rig, secured.connect("enqueuer").await);
    // No timeout ends this session, just as none ends one that fell silent within a message.
    let lead = format!(
        "SET application_name = 'forebay enqueuer silent';
         SELECT pg_advisory_lock(hashtextextended('\"{}\".leader', 0))",
        rig.schema
    );
    sqlx::raw_sql(AssertSqlSafe(lead)).execute(&mut silent).await.unwrap();

    let (_standby, health) = start_enqueuer(secured.backend("enqueuer"));
    eventually("the standby to lead", async || health.is_leader()).await;
    assert!(sqlx::raw_sql("SELECT").execute(&mut silent).await.is_err());
    secured.assert_nothing_was_refused().await;
}

#[tokio::test]
async fn no_role_can_do_the_work_of_another() {
    let secured = Secured::start().await;
    let rig = &secured.rig;
    for (role, statement) in [
        ("producer", "SELECT payload FROM forebay.staged_jobs"),
        ("producer", "SELECT forebay.fail(1, '1-1', 'no')"),
        ("worker", "SELECT forebay.enqueue('test')"),
        ("producer", "SELECT forebay.complete(1, '1-1')"),
        ("producer", "SELECT forebay.start_many('{1}', '{1}', '{1}', 0)"),
        ("producer", "SELECT forebay.report_many('{1}', '{1}', '{1}', NULL, NULL)"),
        ("producer", "SELECT forebay.set_schedule('a', '@daily', 'test')"),
        ("producer", "SELECT forebay.pause('default')"),
        ("worker", "SELECT forebay.enqueue('test', unique_key => 'k')"),
        ("worker", "SELECT forebay.cancel(1)"),
        ("worker", "DELETE FROM forebay.in_flight_jobs"),
        ("consumer", "SELECT FROM forebay.jobs"),
        ("enqueuer", "DELETE FROM forebay.dead_jobs"),
        ("enqueuer", "SELECT forebay.set_queue('default', window_jobs => 1)"),
    ] {
        let mut connection = secured.connect(role).await;
        let error = sqlx::raw_sql(rig.sql(statement)).execute(&mut connection).await.unwrap_err();
        assert!(error.to_string().contains("permission denied"), "{role}: {statement}: {error}");
    }
    // Each of these could make a job that never ran look acknowledged, or reach past the prefix.
    for role in ["consumer", "worker"] {
        for command in [
            "XGROUP SETID STREAM workers $",
            "XGROUP DELCONSUMER STREAM workers plain",
            "XGROUP DESTROY STREAM workers",
            "XTRIM STREAM MAXLEN 0",
            "XADD STREAM * id 1",
            "XACK other:{default}:jobs workers 1-1",
        ] {
            let command = command.replace("STREAM", &rig.stream("default"));
            let words: Vec<_> = command.split(' ').collect();
            let error = redis(&secured.redis_url(role), &words).await.unwrap_err();
            assert!(error.details().starts_with("NOPERM"), "{role}: {command}: {error}");
        }
    }
}

#[tokio::test]
async fn a_command_that_a_script_may_not_run_is_reported_with_the_remedy() {
    let redis = Node::start(None, |redis| redis);
    let rig = Rig::on(&shared_postgres().url(), &redis.admin_url()).await;
    let warnings = Warnings::capture();
    redis.run("ACL SETUSER default -xadd").await;
    let _enqueuer = rig.enqueuer();
    rig.enqueue("").await;
    warnings.line("give it the ACL in the manual").await;

    redis.run("ACL SETUSER default +xadd").await;
    Plain::on(&rig, "default").read(1).await;
}

#[tokio::test]
async fn a_workflow_needs_only_the_grants_on_its_own_page() {
    let secured = Secured::start().await;
    let (rig, mut producer) = (&secured.rig, secured.connect("producer").await);
    let page = include_str!("../../../docs/workflows.md");
    rig.execute(page.split_once("```sql,grants").unwrap().1.split_once("```").unwrap().0).await;
    let (mut workflow, job) =
        (forebay::NewWorkflow::new("test").open(), || NewJob::json("test", ()));
    let first = workflow.add(job());
    workflow.add_after([first], job());
    let id = rig.client.create_workflow(&mut producer, workflow).await.unwrap().id();
    let add = format!("SELECT forebay.enqueue('test', workflow => {id}, callback => 'ended')");
    sqlx::raw_sql(rig.sql(&add)).execute(&mut producer).await.unwrap();
    assert!(rig.client.close_workflow(&mut producer, id).await.unwrap());

    let _enqueuer = start_enqueuer(secured.backend("enqueuer"));
    let mut puppet = Puppet::start(secured.backend("worker"));
    let first = puppet.next().await;
    first.cx.set_output(7).unwrap();
    first.complete();
    let second = puppet.next().await;
    assert_eq!(second.cx.dependencies().await.unwrap()[0].output().unwrap(), Some(7));
    second.fail(Failure::permanent("no"));
    assert_eq!(puppet.next().await.cx.workflow().await.unwrap().dead, 1);
    assert_eq!(rig.client.retry_workflow(&mut producer, id).await.unwrap(), 1);
    assert!(rig.client.cancel_workflow(&mut producer, id).await.unwrap());
    secured.assert_nothing_was_refused().await;

    let mut worker = secured.connect("worker").await;
    for call in [
        "cancel_workflow(1)",
        "settle('{}', '{}', '{}', '{}')",
        "record_backlogs('{}', true)",
        "prune_workflows(1)",
        "mark_members('{1}', 'completed')",
    ] {
        let error =
            sqlx::raw_sql(rig.sql(&format!("SELECT forebay.{call}"))).execute(&mut worker).await;
        assert_eq!(
            error.unwrap_err().as_database_error().unwrap().code().unwrap(),
            "42501",
            "{call}"
        );
    }
}

#[tokio::test]
async fn history_retention_and_counts_by_minute_need_no_further_grant() {
    let secured = Secured::start().await;
    let (rig, mut producer) = (&secured.rig, secured.connect("producer").await);
    rig.execute(
        "SELECT forebay.set_queue('default', keep_history => '1 hour', keep_dead => '1 s')",
    )
    .await;
    let _enqueuer = start_enqueuer(secured.backend("enqueuer"));
    let until = async |condition: &str| {
        eventually(condition, async || rig.value::<bool>(&format!("SELECT {condition}")).await)
            .await;
    };
    let unread = rig.enqueue("").await;
    until("EXISTS (SELECT FROM forebay.minute_backlogs WHERE waiting = 1)").await;
    rig.client.cancel(&mut producer, unread).await.unwrap();
    rig.until_state(unread, "cancelled").await;

    let mut puppet = Puppet::start(secured.backend("worker"));
    rig.enqueue_many("default", 2).await;
    puppet.next().await.complete();
    puppet.next().await.fail(Failure::permanent("no"));
    until("count(*) = 3 FROM forebay.job_history").await;
    secured.assert_nothing_was_refused().await;
}
