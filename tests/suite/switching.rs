//! Changing a queue's delivery while it runs.

use forebay::{Consumer, Delivery, QueueChange};
use forebay_tests::proxy::{Proxy, When};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::{Rig, start_enqueuer};
use forebay_tests::servers::shared_redis;
use forebay_tests::wait::eventually;

async fn ask_for(rig: &Rig, delivery: Delivery) {
    rig.set_queue("default", QueueChange::new().delivery(delivery)).await;
}

async fn until_switched(rig: &Rig, delivery: Delivery) {
    let is_so =
        format!("SELECT EXISTS (SELECT FROM forebay.streams WHERE delivery = '{delivery}')");
    eventually(&format!("delivery by {delivery}"), async || rig.value::<bool>(&is_so).await).await;
}

async fn through_proxy(rig: &Rig) -> (Proxy, forebay::Backend) {
    let proxy = Proxy::start(shared_redis().port()).await;
    let backend =
        rig.backend_via(&rig.postgres_url, &format!("redis://127.0.0.1:{}", proxy.port()));
    (proxy, backend)
}

#[tokio::test]
async fn under_load_it_loses_and_repeats_nothing_and_needs_no_restart() {
    let (rig, tally) = (Rig::with_redis().await, Tally::default());
    // The rate keeps a backlog there through every switch.
    rig.execute("SELECT forebay.set_limits('default', rate => 2000)").await;
    let _all = (rig.enqueuer(), [(); 2].map(|()| tally.worker(rig.backend(), &["default"])));
    let mut jobs = 0;
    for delivery in [Delivery::Postgres, Delivery::Stream, Delivery::Postgres, Delivery::Stream] {
        rig.enqueue_many("default", 1000).await;
        tally.until(jobs + 200).await;
        ask_for(&rig, delivery).await;
        until_switched(&rig, delivery).await;
        rig.enqueue_many("default", 100).await;
        jobs += 1100;
        tally.until(jobs).await;
    }
    rig.until_drained().await;
    tally.assert_each_ran_once(jobs);
}

#[tokio::test]
async fn unread_jobs_keep_their_order_and_a_running_one_may_finish() {
    for (from, to) in
        [(Delivery::Stream, Delivery::Postgres), (Delivery::Postgres, Delivery::Stream)]
    {
        let rig = Rig::with_redis().await;
        ask_for(&rig, from).await;
        rig.enqueue_many("default", 20).await;
        let (_enqueuer, mut puppet) =
            (rig.enqueuer(), Puppet::start_with(rig.backend(), |worker| worker.concurrency(1)));
        let first = puppet.next().await;
        ask_for(&rig, to).await;
        eventually("the rest to be taken back", async || rig.count("staged").await == 19).await;
        until_switched(&rig, from).await;
        let id = first.id;
        first.complete();
        for later in 1..20 {
            let attempt = puppet.next().await;
            assert_eq!((attempt.id, attempt.number), (id + later, 1));
            attempt.complete();
        }
        until_switched(&rig, to).await;
        rig.until_drained().await;
    }
}

#[tokio::test]
async fn a_job_that_outlasts_the_wait_starts_again_uncharged() {
    let rig = Rig::with_redis().await;
    rig.shorten_lease().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig.enqueue("max_attempts => 1").await;
    let mut running = puppet.next().await;
    for delivery in [Delivery::Postgres, Delivery::Stream] {
        ask_for(&rig, delivery).await;
        running.dropped().await;
        running = puppet.next().await;
        assert_eq!((running.id, running.number), (id, 1));
    }
    running.complete();
    rig.until_drained().await;
}

#[tokio::test]
async fn a_resend_stops_the_old_attempt_at_once_however_long_the_lease() {
    for rig in [Rig::with_redis().await, Rig::without_redis().await] {
        rig.execute("SELECT forebay.set_queue('default', lease => '24 hours')").await;
        let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
        let (id, other) = (rig.enqueue("").await, rig.enqueue("").await);
        let (old, cancelled) = (puppet.next().await, puppet.next().await);
        // Only a heartbeat tells of this, so the worker has learnt how long the lease is.
        rig.execute(&format!("SELECT forebay.cancel({other})")).await;
        cancelled.cx.cancelled().await;

        rig.client.resend(&mut rig.pool.acquire().await.unwrap(), None).await.unwrap();
        let cx = old.cx.clone();
        old.dropped().await;
        // Until the job is sent again, its row is still the old attempt's to complete.
        assert_eq!(puppet.next().await.id, id);
        let stale = cx.complete_in(&mut rig.pool.begin().await.unwrap()).await;
        assert_eq!(stale.unwrap_err().kind(), forebay::ErrorKind::LeaseLost);
    }
}

#[tokio::test]
async fn jobs_that_a_full_list_has_not_taken_can_be_cancelled_and_switched() {
    let rig = Rig::with_redis().await;
    let list = format!("{}:{{default}}:list", rig.schema);
    rig.set_queue("default", QueueChange::new().delivery(Delivery::List).window(3)).await;
    let _enqueuer = rig.enqueuer();
    rig.enqueue("queue => 'other'").await;
    until_switched(&rig, Delivery::List).await;
    // The leader looks at an empty list seldom, so it finds this out only as it pushes.
    let mark = format!("{}:{{default}}:pushed:default", rig.schema);
    eventually("its first look", async || rig.redis(&["EXISTS", &mark]).await.as_i64() == Some(1))
        .await;
    rig.redis(&["LPUSH", &list, "a", "b", "c"]).await;
    rig.enqueue_many("default", 2).await;
    rig.until_state(2, "in_flight").await;
    let cancel = async || rig.value::<String>("SELECT forebay.cancel(2)").await;
    assert_eq!(cancel().await, "requested");
    eventually("it to be withdrawn", async || cancel().await == "withdrawn").await;

    ask_for(&rig, Delivery::Postgres).await;
    let attempt = Puppet::start(rig.backend()).next().await;
    assert_eq!((attempt.id, attempt.number), (3, 1));
    assert_eq!(rig.redis(&["LLEN", &list]).await.as_i64(), Some(3));
}

#[tokio::test]
async fn it_is_the_way_out_while_redis_is_down() {
    let (rig, tally) = (Rig::with_redis().await, Tally::default());
    let (proxy, backend) = through_proxy(&rig).await;
    rig.enqueue_many("default", 100).await;
    let _enqueuer = start_enqueuer(backend.clone());
    eventually("a full stream", async || rig.stream_length("default").await == 100).await;
    proxy.cut();
    ask_for(&rig, Delivery::Postgres).await;
    rig.client.resend(&mut rig.pool.acquire().await.unwrap(), None).await.unwrap();

    let consumer = Consumer::new(backend.clone(), "default").unwrap();
    let lease = eventually("a pulled job", async || consumer.dequeue().await.ok().flatten()).await;
    lease.complete().await.unwrap();
    let _worker = tally.worker(backend, &["default"]);
    tally.until(99).await;
    assert!(consumer.dequeue().await.unwrap().is_none());
    proxy.heal();
    rig.until_drained().await;
    tally.assert_each_ran_once(99);
}

#[tokio::test]
async fn a_leader_that_dies_before_it_removes_the_stream_leaves_that_to_the_next() {
    let (rig, tally) = (Rig::with_redis().await, Tally::default());
    let (proxy, backend) = through_proxy(&rig).await;
    let (doomed, _worker) = (start_enqueuer(backend), tally.worker(rig.backend(), &["default"]));
    rig.enqueue("").await;
    rig.until_drained().await;
    // Scripts go by their hash, and this is the only one with a single argument.
    let cut = proxy.cut_at(b"*6\r\n$7\r\nEVALSHA", When::Before);
    ask_for(&rig, Delivery::Postgres).await;
    cut.await;
    drop(doomed);
    assert_eq!(rig.redis(&["EXISTS", &rig.stream("default")]).await.as_i64(), Some(1));

    let _successor = rig.enqueuer();
    rig.enqueue("").await;
    tally.until(2).await;
    let exists = async || rig.redis(&["EXISTS", &rig.stream("default")]).await.as_i64();
    eventually("the stream to be removed", async || exists().await == Some(0)).await;
}
