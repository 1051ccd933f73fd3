//! Each job is pushed exactly once, whatever happens to the enqueuer or its link.

use forebay::QueueChange;
use forebay_local::Redis;
use forebay_tests::logs::Warnings;
use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::proxy::{Proxy, When};
use forebay_tests::rig::{Rig, start_enqueuer};
use forebay_tests::servers::{Private, private_redis, shared_postgres, shared_redis};
use forebay_tests::wait::eventually;

use super::{List, enqueue, to_list, until_enqueuer_has_passed};

/// Every push carries this, as its jobs' payload.
const PUSH: &[u8] = b"cargo";

fn url_of(proxy: &Proxy) -> String {
    format!("redis://127.0.0.1:{}", proxy.port())
}

fn spawn_enqueuer(rig: &Rig, redis_url: &str) -> Process {
    let mut command = rig.command(forebay_bin());
    command.env("FOREBAY_REDIS_URL", redis_url).args(["enqueuer", "--listen", "127.0.0.1:0"]);
    Process::spawn(&mut command)
}

async fn rig_with_own_redis() -> (Rig, Private<Redis>) {
    let redis = private_redis(&[("appendonly", "no")]);
    (Rig::on(&shared_postgres().url(), &redis.url()).await, redis)
}

/// Passes one job through, so that Redis knows the script and the next push is the real one.
async fn warm_up(list: &List<'_>) {
    assert_eq!(enqueue(list.rig, 1).await, list.pop_ids(1).await);
    list.assert_no_more().await;
}

/// Returns the ids of ten jobs that were in flight when their enqueuer was killed at the push.
async fn kill_at_push(list: &List<'_>, port: u16, when: When) -> Vec<i64> {
    let proxy = Proxy::start(port).await;
    let enqueuer = spawn_enqueuer(list.rig, &url_of(&proxy));
    warm_up(list).await;
    let cut = proxy.cut_at(PUSH, when);
    let (ids, ()) = tokio::join!(enqueue(list.rig, 10), async {
        cut.await;
        proxy.cut();
        enqueuer.kill();
    });
    enqueuer.wait().await;
    assert_eq!(list.rig.count("in_flight").await, 10);
    ids
}

/// A new leader pushes what is `owed`, then what is new, and nothing else.
async fn assert_takeover_pushes(list: &List<'_>, mut owed: Vec<i64>) {
    owed.extend(enqueue(list.rig, 2).await);
    let _next = list.rig.enqueuer();
    assert_eq!(list.pop_ids(owed.len()).await, owed);
    list.assert_no_more().await;
}

#[tokio::test]
async fn an_enqueuer_killed_before_the_push_loses_nothing() {
    let rig = Rig::new().await;
    let list = List::for_queue(&rig, "default").await;
    let ids = kill_at_push(&list, shared_redis().port(), When::Before).await;
    assert_eq!(list.len().await, 0);
    assert_takeover_pushes(&list, ids).await;
}

#[tokio::test]
async fn an_enqueuer_killed_before_the_reply_repeats_nothing() {
    let rig = Rig::new().await;
    let list = List::for_queue(&rig, "default").await;
    let ids = kill_at_push(&list, shared_redis().port(), When::After).await;
    // With the items gone, only the watermark remembers them.
    assert_eq!(list.pop_ids(10).await, ids);
    assert_takeover_pushes(&list, Vec::new()).await;
}

#[tokio::test]
async fn an_enqueuer_killed_as_it_settles_repeats_nothing() {
    let rig = Rig::new().await;
    let list = List::for_queue(&rig, "default").await;
    // A sequence keeps its count through the rollback.
    rig.execute(
        "CREATE SEQUENCE forebay.tries;
         CREATE FUNCTION forebay.balk() RETURNS trigger LANGUAGE plpgsql AS $$
             BEGIN PERFORM nextval('forebay.tries'); RAISE query_canceled; END $$;
         CREATE TRIGGER balk BEFORE DELETE ON forebay.in_flight_jobs
             FOR EACH ROW EXECUTE FUNCTION forebay.balk()",
    )
    .await;
    let (ids, enqueuer) = (enqueue(&rig, 10).await, spawn_enqueuer(&rig, &rig.redis_url));
    eventually("a try at settling", async || {
        rig.value::<bool>("SELECT is_called FROM forebay.tries").await
    })
    .await;
    enqueuer.kill();
    enqueuer.wait().await;
    rig.execute("DROP TRIGGER balk ON forebay.in_flight_jobs").await;

    assert_eq!((list.pop_ids(10).await, rig.count("in_flight").await), (ids, 10));
    assert_takeover_pushes(&list, Vec::new()).await;
}

#[tokio::test]
async fn a_lost_push_or_reply_neither_loses_nor_repeats() {
    let rig = Rig::new().await;
    let list = List::for_queue(&rig, "default").await;
    let proxy = Proxy::start(shared_redis().port()).await;
    let _enqueuer = start_enqueuer(rig.backend_via(&rig.postgres_url, &url_of(&proxy)));
    warm_up(&list).await;
    for when in [When::Before, When::After] {
        let cut = proxy.cut_at(PUSH, when);
        // More than one batch, so that another waits behind the one in doubt.
        let ids = enqueue(&rig, 2_500).await;
        cut.await;
        assert_eq!(list.pop_ids(ids.len()).await, ids, "{when:?}");
        list.assert_no_more().await;
    }
}

#[tokio::test]
async fn after_flushall_what_had_not_been_settled_is_pushed_again() {
    let (rig, redis) = rig_with_own_redis().await;
    let list = List::for_queue(&rig, "default").await;
    let ids = kill_at_push(&list, redis.port(), When::After).await;
    rig.redis(&["FLUSHALL"]).await;
    assert_takeover_pushes(&list, ids).await;
}

#[tokio::test]
async fn flushall_loses_only_what_was_already_handed_off() {
    let (rig, _redis) = rig_with_own_redis().await;
    let list = List::for_queue(&rig, "default").await;
    rig.set_queue("default", QueueChange::new().window(4)).await;
    let (ids, _enqueuer) = (enqueue(&rig, 10).await, rig.enqueuer());
    let left = "SELECT count(*) FROM forebay.jobs";
    eventually("a window to be settled", async || rig.value::<i64>(left).await == 6).await;

    rig.redis(&["FLUSHALL"]).await;
    assert_eq!(list.pop_ids(6).await, ids[4..]);
    list.assert_no_more().await;
}

#[tokio::test]
async fn jobs_wait_in_postgres_while_redis_is_full() {
    let (rig, _redis) = rig_with_own_redis().await;
    let (list, warnings) = (List::for_queue(&rig, "default").await, Warnings::capture());
    let _enqueuer = rig.enqueuer();
    warm_up(&list).await;
    rig.redis(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let ids = enqueue(&rig, 10).await;
    warnings.line("OOM").await;
    assert_eq!(
        (list.len().await, rig.value("SELECT count(*) FROM forebay.jobs").await),
        (0, 10_i64)
    );

    rig.redis(&["CONFIG", "SET", "maxmemory", "0"]).await;
    assert_eq!(list.pop_ids(10).await, ids);
    list.assert_no_more().await;
}

#[tokio::test]
async fn a_key_of_another_type_is_named_and_left_alone_and_holds_up_only_its_queue() {
    let rig = Rig::new().await;
    let (list, warnings) = (List::for_queue(&rig, "default").await, Warnings::capture());
    rig.redis(&["SET", &list.key, "someone's"]).await;
    let (ids, _enqueuer) = (enqueue(&rig, 10).await, rig.enqueuer());
    warnings.line(&list.key).await;
    until_enqueuer_has_passed(&rig).await;

    assert_eq!(rig.redis(&["GETDEL", &list.key]).await.as_str().unwrap(), "someone's");
    assert_eq!(list.pop_ids(10).await, ids);
    list.assert_no_more().await;
}

#[tokio::test]
async fn a_mistaken_key_can_be_put_right_while_jobs_wait_for_it() {
    let rig = Rig::new().await;
    // A switch waits this long for the jobs in flight.
    rig.shorten_lease().await;
    let (wrong, warnings) = (List::for_queue(&rig, "default").await, Warnings::capture());
    let _enqueuer = rig.enqueuer();
    warm_up(&wrong).await;
    rig.redis(&["SET", &wrong.key, "someone's"]).await;
    let ids = enqueue(&rig, 10).await;
    warnings.line(&wrong.key).await;

    let right = List { rig: &rig, key: format!("{}:right", rig.schema) };
    rig.set_queue("default", to_list().list_key(&right.key)).await;
    assert_eq!(right.pop_ids(10).await, ids);
    right.assert_no_more().await;
}
