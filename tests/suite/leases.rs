//! Delivery from Postgres: what is its own. `make test` also runs the tests of features on it.

use forebay::{Consumer, Failure};
use forebay_local::Postgres;
use forebay_tests::logs::Warnings;
use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::proxy::{Proxy, When};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::{Rig, start_enqueuer};
use forebay_tests::servers::{private_postgres, shared_postgres, shared_redis};
use forebay_tests::wait::eventually;

async fn proxied(rig: &Rig) -> (Proxy, forebay::Backend) {
    let postgres: &Postgres = shared_postgres();
    let proxy = Proxy::start(postgres.port()).await;
    let url =
        rig.postgres_url.replace(&format!(":{}/", postgres.port()), &format!(":{}/", proxy.port()));
    (proxy, rig.backend_via(&url, ""))
}

#[tokio::test]
async fn the_command_runs_with_no_redis_at_all() {
    let rig = Rig::without_redis().await;
    let _enqueuer =
        Process::spawn(rig.command(forebay_bin()).args(["enqueuer", "--listen", "127.0.0.1:0"]));
    let worker = Process::spawn(rig.command(forebay_bin()).args(["work", "--", "cat"]));
    rig.enqueue("'\"no redis here\"'").await;
    eventually("the payload", async || worker.stdout().contains("no redis here")).await;
    rig.until_drained().await;
    assert_eq!(rig.value::<String>("SELECT delivery FROM forebay.queues").await, "postgres");
}

#[tokio::test]
async fn an_enqueuer_without_redis_says_that_stream_jobs_wait_and_serves_the_rest() {
    let rig = Rig::without_redis().await;
    rig.execute("SELECT forebay.set_queue('small', delivery => 'postgres')").await;
    let (stuck, tally) = (rig.enqueue("").await, Tally::default());
    let mut command = rig.command(forebay_bin());
    let enqueuer = Process::spawn(command.env_remove("FOREBAY_DELIVERY").args([
        "enqueuer",
        "--listen",
        "127.0.0.1:0",
    ]));
    let line = enqueuer.line("has no Redis").await;
    assert!(
        line.contains("ERROR") && line.contains("forebay queue set default --delivery postgres"),
        "{line}"
    );

    let _worker = tally.worker(rig.backend(), &["default", "small"]);
    rig.enqueue("queue => 'small'").await;
    tally.until(1).await;
    rig.until_state(stuck, "staged").await;
    rig.execute("SELECT forebay.set_queue('default', delivery => 'postgres')").await;
    tally.until(2).await;
}

#[tokio::test]
async fn a_worker_without_redis_says_that_it_cannot_serve_a_stream() {
    let (warnings, mut rig) = (Warnings::capture(), Rig::with_redis().await);
    let _enqueuer = rig.enqueuer();
    rig.until_state(rig.enqueue("").await, "in_flight").await;
    rig.is_postgres_only = true;
    let _worker = Puppet::start(rig.backend());
    assert!(warnings.line("this worker has no Redis").await.contains("default"));
}

#[tokio::test]
async fn a_leader_that_dies_at_any_statement_loses_and_repeats_nothing() {
    let (rig, tally) = (Rig::without_redis().await, Tally::default());
    let _worker = tally.worker(rig.backend(), &["default"]);
    let mut jobs = 0;
    for statement in ["Starts a new epoch", "Moves exactly these", "first seq after", ".settle("] {
        for when in [When::Before, When::After] {
            let (proxy, backend) = proxied(&rig).await;
            rig.enqueue_many("default", 50).await;
            jobs += 50;
            if statement.contains("epoch") {
                rig.execute("UPDATE forebay.streams SET origin = NULL").await;
            }
            let cut = proxy.cut_at(statement.as_bytes(), when);
            let doomed = start_enqueuer(backend);
            cut.await;
            drop(doomed);
            let _successor = rig.enqueuer();
            rig.until_drained().await;
        }
    }
    tally.assert_each_ran_once(jobs);
}

#[tokio::test]
async fn a_worker_whose_link_breaks_at_any_call_goes_on_and_charges_nothing_twice() {
    let rig = Rig::without_redis().await;
    let _enqueuer = rig.enqueuer();
    for call in ["take_leases", "end_attempts", "end_leases"] {
        for when in [When::Before, When::After] {
            let (proxy, backend) = proxied(&rig).await;
            let (cut, mut puppet) = (proxy.cut_at(call.as_bytes(), when), Puppet::start(backend));
            let id = rig.enqueue("").await;
            let work = async {
                puppet.next().await.fail(Failure::retry_in(Default::default(), "once"));
                let second = puppet.next().await;
                assert_eq!((second.id, second.number), (id, 2));
                second.complete();
            };
            tokio::join!(work, async {
                cut.await;
                proxy.heal();
            });
            rig.until_drained().await;
            puppet.worker.stop().await;
        }
    }
    assert_eq!(rig.value::<i64>("SELECT jobs FROM forebay.completed_counts").await, 6);
}

#[tokio::test]
async fn a_lease_that_was_skipped_as_locked_is_found_afterwards() {
    let rig = Rig::without_redis().await;
    let (_enqueuer, skipped) = (rig.enqueuer(), rig.enqueue("").await);
    rig.until_state(skipped, "in_flight").await;
    let mut tx = rig.pool.begin().await.unwrap();
    sqlx::raw_sql(rig.sql("SELECT FROM forebay.leases FOR UPDATE"))
        .execute(&mut *tx)
        .await
        .unwrap();

    let (mut puppet, later) = (Puppet::start(rig.backend()), rig.enqueue("").await);
    let first = puppet.next().await;
    assert_eq!(first.id, later);
    first.complete();
    tx.rollback().await.unwrap();
    let second = puppet.next().await;
    assert_eq!((second.id, second.number), (skipped, 1));
    second.complete();
    rig.until_drained().await;
}

#[tokio::test]
async fn the_leases_of_deleted_jobs_hold_nothing_up_and_go_away() {
    let rig = Rig::without_redis().await;
    let leader = rig.enqueuer();
    rig.until_state(rig.enqueue("").await, "in_flight").await;
    rig.execute("DELETE FROM forebay.in_flight_jobs").await;
    let (consumer, id) = (Consumer::new(rig.backend(), "default").unwrap(), rig.enqueue("").await);
    let lease = eventually("the next job", async || consumer.dequeue().await.unwrap()).await;
    assert_eq!((lease.id(), rig.stream_length("default").await), (id, 1));

    // As when a worker records a failure and dies, and then the leader changes.
    drop(leader);
    rig.execute("DELETE FROM forebay.in_flight_jobs; UPDATE forebay.leases SET until = now()")
        .await;
    let _successor = rig.enqueuer();
    rig.until_drained().await;
}

#[tokio::test]
async fn a_pause_takes_offers_back_in_order_and_a_kinds_timeout_reaches_the_worker() {
    let rig = Rig::without_redis().await;
    rig.execute("SELECT forebay.set_kind('test', timeout => '20 ms')").await;
    rig.enqueue_many("default", 50).await;
    let (_enqueuer, consumer) = (rig.enqueuer(), Consumer::new(rig.backend(), "default").unwrap());
    let next = async || eventually("a job", async || consumer.dequeue().await.unwrap()).await;
    let running = next().await;
    rig.execute("SELECT forebay.pause('default')").await;
    eventually("the offers to go", async || rig.stream_length("default").await == 1).await;
    assert_eq!(
        (rig.count("staged").await, consumer.dequeue().await.unwrap().is_none()),
        (49, true)
    );
    running.complete().await.unwrap();

    rig.execute("SELECT forebay.resume('default')").await;
    for id in 2..50 {
        let lease = next().await;
        assert_eq!((lease.id(), lease.attempt()), (id, 1));
        lease.complete().await.unwrap();
    }
    let _worker = Puppet::start(rig.backend());
    assert_eq!(rig.until_state(50, "scheduled").await.1.unwrap(), "timed out after 20ms");
}

#[tokio::test]
async fn a_crash_of_postgres_under_load_loses_nothing() {
    let mut postgres = private_postgres(&[]);
    let rig =
        Rig { is_postgres_only: true, ..Rig::on(&postgres.url(), &shared_redis().url()).await };
    let tally = Tally::default();
    rig.execute("SELECT forebay.set_queue('default', lease => '2 seconds', window_jobs => 200)")
        .await;
    rig.enqueue_many("default", 4000).await;
    let _all = (rig.enqueuer(), tally.worker(rig.backend(), &["default"]));
    tally.until(500).await;
    postgres.kill().unwrap();
    postgres.restart().unwrap();
    tally.until(4000).await;
    rig.until_drained().await;
    assert_eq!(rig.value::<i64>("SELECT jobs FROM forebay.completed_counts").await, 4000);
}
