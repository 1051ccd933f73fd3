//! Pauses that end by themselves, and handlers that ask for them.

use std::time::Duration;

use forebay::{Client, Failure, Memory, NewJob, Scope};
use forebay_tests::plain::Plain;
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;
use tokio::time::Instant;

use super::{assert_stays_at, complete, hold, label, one_at_a_time, stage, until_in_flight};

const HOUR: Duration = Duration::from_secs(3600);

/// Each paused tenant, with the whole hours that its pause has left.
async fn pauses(rig: &Rig) -> Vec<(Option<String>, Option<i32>)> {
    rig.rows(
        "SELECT tenant::text, round(extract(epoch FROM paused_until - now()) / 3600)::integer
              FROM forebay.flow_rules WHERE paused ORDER BY tenant",
    )
    .await
}

#[tokio::test]
async fn a_timed_pause_holds_until_its_time_and_then_leaves_no_trace() {
    let rig = Rig::new().await;
    let mut connection = rig.pool.acquire().await.unwrap();
    rig.client.pause_for(&mut connection, "default", Scope::Tenant("a"), HOUR).await.unwrap();
    let (id, _enqueuer) = (rig.enqueue("tenant => 'a'").await, rig.enqueuer());
    assert_stays_at(&rig, 0).await;
    let why = rig.client.why_waiting(&mut connection, id).await.unwrap().unwrap();
    assert!(why.starts_with("pause: its tenant is paused until 2"), "{why}");
    let rules = rig.client.flow_rules(&mut connection, "default").await.unwrap();
    assert!(rules[0].is_paused() && rules[0].paused_until().is_some());

    let mut puppet = Puppet::start(rig.backend());
    rig.execute("SELECT forebay.pause('default', 'a', until => now() + '300 ms')").await;
    puppet.next().await.complete();
    assert!(rig.value::<bool>("SELECT paused_until <= now() FROM forebay.flow_overrides").await);
    assert!(rig.client.flow_rules(&mut connection, "default").await.unwrap().is_empty());
    rig.execute("SELECT forebay.pause('default', 'b')").await;
    assert_eq!(rig.value::<i64>("SELECT count(*) FROM forebay.flow_overrides").await, 1);
}

#[tokio::test]
async fn after_a_handler_pauses_its_tenant_no_other_job_of_that_tenant_starts() {
    let rig = Rig::new().await;
    stage(&rig, 30, "a", "tenant => 'a', max_attempts => 1").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), one_at_a_time(&rig));
    let first = puppet.next().await;
    stage(&rig, 5, "b", "tenant => 'b'").await;
    first.fail(Failure::pause_tenant(HOUR));
    assert_eq!(complete(&mut puppet, 5).await, ["b"; 5]);
    assert_stays_at(&rig, 0).await;
    assert!(puppet.try_next().is_none());
    assert_eq!(pauses(&rig).await, [(Some("a".into()), Some(1))]);

    rig.execute("SELECT forebay.resume('default', 'a')").await;
    assert_eq!(complete(&mut puppet, 29).await, ["a"; 29]);
    rig.skip_waits().await;
    assert_eq!(complete(&mut puppet, 1).await, ["a"]);
}

#[tokio::test]
async fn a_handlers_pause_of_its_queue_ends_by_itself() {
    let rig = Rig::new().await;
    stage(&rig, 10, "", "max_attempts => 1").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), one_at_a_time(&rig));
    puppet.next().await.fail(Failure::pause_queue(Duration::from_millis(400)));
    complete(&mut puppet, 10).await;
    assert!(rig.value::<bool>("SELECT paused_until <= now() FROM forebay.flow_overrides").await);
}

#[tokio::test]
async fn a_handler_never_shortens_a_pause_and_pauses_nothing_for_a_job_without_a_tenant() {
    let rig = Rig::new().await;
    for tenant in ["", "held", "long", "short"] {
        stage(&rig, 1, tenant, &format!("tenant => '{tenant}'")).await;
    }
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let running = hold(&mut puppet, 4).await;
    rig.execute(
        "SELECT forebay.pause('default', 'held'), forebay.pause('default', 'long', now() + '5 h'),
                forebay.pause('default', 'short', now() + '1 h')",
    )
    .await;
    running.into_iter().for_each(|attempt| attempt.fail(Failure::pause_tenant(2 * HOUR)));
    until_in_flight(&rig, 0).await;
    let wanted = [("held", None), ("long", Some(5)), ("short", Some(2))];
    assert_eq!(pauses(&rig).await, wanted.map(|(tenant, hours)| (Some(tenant.into()), hours)));
}

#[tokio::test]
async fn an_operators_open_transaction_does_not_keep_a_pausing_attempt_from_ending() {
    let rig = Rig::new().await;
    let id = rig.enqueue("tenant => 'a'").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let (attempt, mut tx) = (puppet.next().await, rig.pool.begin().await.unwrap());
    rig.client.pause(&mut tx, "default", Scope::Tenant("b")).await.unwrap();
    attempt.fail(Failure::pause_tenant(HOUR));
    assert_eq!(rig.until_state(id, "scheduled").await, (0, None));
}

#[tokio::test]
async fn a_plain_consumer_pauses_through_snooze() {
    let rig = Rig::with_redis().await;
    stage(&rig, 3, "", "tenant => 'a'").await;
    let _enqueuer = rig.enqueuer();
    let plain = Plain::on(&rig, "default");
    let read = plain.read(1).await;
    let snooze = format!(
        "SELECT forebay.snooze({}, '{}', '3 h', pause => 'tenant')",
        read[0].job, read[0].id
    );
    assert_eq!(rig.value::<String>(&snooze).await, "scheduled");
    plain.acknowledge(&read).await;
    assert_stays_at(&rig, 0).await;
    assert_eq!(pauses(&rig).await, [(Some("a".into()), Some(3))]);

    rig.execute("SELECT forebay.resume('default', 'a')").await;
    assert_eq!(rig.value::<String>(&snooze).await, "lease_lost");
    assert_eq!(pauses(&rig).await, []);
}

#[tokio::test(start_paused = true)]
async fn memory_holds_a_tenant_back_for_the_whole_pause() {
    let mut memory = Memory::new();
    let jobs = ["a", "a", "b"].map(|tenant| NewJob::json("test", tenant).tenant(tenant));
    Client::new().enqueue_many(&mut memory, jobs).await.unwrap();
    let mut puppet = Puppet::start_with(memory.backend(), |worker| worker.concurrency(1));
    let started = Instant::now();
    puppet.next().await.fail(Failure::pause_tenant(HOUR));
    assert_eq!(complete(&mut puppet, 1).await, ["b"]);
    tokio::time::sleep(HOUR - Duration::from_secs(5)).await;
    assert_eq!(label(&puppet.next().await), "a");
    assert!(started.elapsed() >= HOUR);
}
