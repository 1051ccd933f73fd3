//! What applications' own tests get: the memory backend and the helpers.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use forebay::{
    Client, Consumer, Context, Enqueuer, ErrorKind, Failure, Job, Memory, NewJob, Outbox, Worker,
    run_handler,
};
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, advance};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Welcome {
    user: i64,
}

impl Job for Welcome {
    const KIND: &'static str = "welcome";
}

async fn sign_up(client: &Client, tx: &mut impl Outbox, user: i64) {
    client.enqueue(tx, Welcome { user }).await.unwrap();
    client.enqueue_json(tx, "audit", user).delay(DAY).await.unwrap();
}

async fn assert_helpers_see_only_user_7(client: &Client, tx: &mut impl Outbox) {
    assert_eq!(client.enqueued::<Welcome>(tx).await.unwrap(), []);
    sign_up(client, tx, 7).await;
    assert_eq!(client.enqueued::<Welcome>(tx).await.unwrap(), [Welcome { user: 7 }]);
    client.assert_enqueued(tx, Welcome { user: 7 }).await;
    client.assert_enqueued(tx, NewJob::json("audit", 7)).await;
    for other in [Welcome { user: 8 }.into(), NewJob::from(Welcome { user: 7 }).queue("other")] {
        let panic =
            AssertUnwindSafe(client.assert_enqueued(tx, other)).catch_unwind().await.unwrap_err();
        let message = panic.downcast_ref::<String>().unwrap();
        assert!(
            message.contains("was not enqueued") && message.contains("audit on default: 7"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn the_same_code_and_assertions_serve_memory_and_an_open_transaction() {
    assert_helpers_see_only_user_7(&Client::new(), &mut Memory::new()).await;
    let rig = Rig::new().await;
    sign_up(&rig.client, &mut rig.pool.acquire().await.unwrap(), 8).await;
    assert_helpers_see_only_user_7(&rig.client, &mut rig.pool.begin().await.unwrap()).await;
}

#[tokio::test(start_paused = true)]
async fn running_until_idle_follows_up_and_leaves_what_is_not_due() {
    type State = (Memory, Arc<Mutex<Vec<i64>>>);
    let handler = async |job: Welcome, cx: Context<State>| {
        tokio::time::sleep(Duration::from_secs(100)).await;
        cx.state().1.lock().unwrap().push(job.user);
        if job.user == 1 {
            Client::new().enqueue(&mut cx.state().0.clone(), Welcome { user: 2 }).await?;
        }
        Ok::<_, Failure>(())
    };
    let (mut memory, seen) = (Memory::new(), Arc::<Mutex<Vec<_>>>::default());
    Client::new().enqueue(&mut memory, Welcome { user: 3 }).delay(DAY).await.unwrap();
    Client::new().enqueue(&mut memory, Welcome { user: 1 }).await.unwrap();
    let worker =
        || Worker::builder(memory.backend(), (memory.clone(), seen.clone())).handle(handler);

    worker().run_until_idle().await.unwrap();
    assert_eq!((&seen.lock().unwrap()[..], memory.counts("default").scheduled()), (&[1, 2][..], 1));
    advance(DAY).await;
    worker().run_until_idle().await.unwrap();
    assert_eq!(
        (&seen.lock().unwrap()[..], memory.counts("default").completed()),
        (&[1, 2, 3][..], 3)
    );
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_as_in_postgres_until_the_job_is_dead() {
    let (mut memory, mut failed) = (Memory::new(), None::<Instant>);
    Client::new().enqueue(&mut memory, Welcome { user: 1 }).max_attempts(4).await.unwrap();
    let mut puppet = Puppet::start(memory.backend());
    for least in [0.0, 2.0, 6.0, 18.0] {
        let attempt = puppet.next().await;
        let waited = failed.replace(Instant::now()).map_or(0.0, |at| at.elapsed().as_secs_f64());
        assert!((least..=least * 1.5 + 0.01).contains(&waited), "{waited} s, for {least}");
        attempt.fail("no");
    }
    eventually("it to die", async || memory.counts("default").dead() == 1).await;
    assert_eq!(memory.take_dead_jobs()[0].errors().len(), 4);
    assert_eq!(memory.counts("default").dead(), 0);
}

#[tokio::test]
async fn a_higher_priority_goes_first() {
    let mut memory = Memory::new();
    let jobs = [0, 5, -1, 5].map(|priority| NewJob::json("test", ()).priority(priority));
    let ids = Client::new().enqueue_many(&mut memory, jobs).await.unwrap();
    let consumer = Consumer::new(memory.backend(), "default").unwrap();
    for place in [1, 3, 0, 2] {
        assert_eq!(consumer.dequeue().await.unwrap().unwrap().id(), ids[place].id());
    }
}

#[tokio::test]
async fn one_handler_runs_directly_with_its_headers_and_state() {
    let handler = async |job: Welcome, cx: Context<i64>| {
        assert_eq!((cx.header("trace"), cx.attempt(), cx.kind()), (Some("t"), 1, "welcome"));
        cx.report_progress(50).await?;
        if job.user == *cx.state() { Ok(()) } else { Err(Failure::permanent("who?")) }
    };
    let job = || NewJob::from(Welcome { user: 7 }).header("trace", "t").delay(DAY).track_for(DAY);
    run_handler(handler, job(), 7).await.unwrap();
    let failure = run_handler(handler, job(), 8).await.unwrap_err();
    assert_eq!((failure.is_permanent(), &*failure.to_string()), (true, "who?"));
}

#[tokio::test]
async fn what_memory_cannot_do_is_refused_and_an_enqueuer_is_harmless() {
    let rig = Rig::new().await;
    let handler = async |_: Welcome, cx: Context<sqlx::PgPool>| {
        Ok(cx.complete_in(&mut cx.state().begin().await?).await?)
    };
    let failure = run_handler(handler, Welcome { user: 1 }, rig.pool.clone()).await.unwrap_err();
    assert_eq!(failure.to_string(), "complete_in needs Postgres, but this job is in memory");
    let on_servers = Worker::builder(rig.backend(), rig.pool.clone()).handle(handler);
    assert_eq!(on_servers.run_until_idle().await.unwrap_err().kind(), ErrorKind::Invalid);

    let enqueuer = Enqueuer::new(Memory::new().backend());
    let health = enqueuer.health();
    enqueuer.run(eventually("it to be ready", async || health.ready().is_ok())).await.unwrap();
}

#[tokio::test]
async fn memory_says_when_it_is_full() {
    let jobs = vec![NewJob::json("test", ()); 1_000_001];
    let error = Client::new().enqueue_many(&mut Memory::new(), jobs).await.unwrap_err();
    assert!(error.to_string().starts_with("memory is full"), "{error}");
}

#[tokio::test]
async fn a_job_with_no_fields_runs_with_the_default_payload_of_sql() {
    #[derive(Deserialize)]
    struct Tick;
    impl Job for Tick {
        const KIND: &'static str = "tick";
    }
    let mut memory = Memory::new();
    Client::new().enqueue_json(&mut memory, "tick", serde_json::json!({})).await.unwrap();
    let tick = async |_: Tick, _: Context<()>| Ok(());
    Worker::builder(memory.backend(), ()).handle(tick).run_until_idle().await.unwrap();
    assert_eq!(memory.counts("default").completed(), 1);
}
