//! A leader that loses its session, freezes or is cut off.

use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::proxy::Proxy;
use forebay_tests::puppet::Tally;
use forebay_tests::rig::{Rig, start_enqueuer};
use forebay_tests::servers::shared_postgres;
use forebay_tests::wait::eventually;

use super::postgres_via;

#[tokio::test]
async fn a_leader_whose_session_ends_within_a_batch_is_replaced_with_no_duplicate() {
    let (rig, tally) = (Rig::new().await, Tally::default());
    let role = format!("{}_doomed", rig.schema);
    rig.execute(&format!(
        "CREATE ROLE {role} LOGIN SUPERUSER;
         CREATE TABLE forebay.movers (id bigint, role name DEFAULT session_user);
         CREATE FUNCTION forebay.doom() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN
             INSERT INTO forebay.movers VALUES (NEW.id);
             PERFORM pg_terminate_backend(pg_backend_pid())
             WHERE NEW.id = 1500 AND session_user = '{role}';
             RETURN NEW;
         END $$;
         CREATE TRIGGER doom BEFORE INSERT ON forebay.in_flight_jobs
             FOR EACH ROW EXECUTE FUNCTION forebay.doom()"
    ))
    .await;
    let url = rig.postgres_url.replace("postgres@", &format!("{role}@"));
    let (_old, old) = start_enqueuer(rig.backend_via(&url, &rig.redis_url));
    let _worker = tally.worker(rig.backend(), &["default"]);
    rig.enqueue_many("default", 100).await;
    tally.until(100).await;
    let (_new, new) = rig.enqueuer();
    eventually("a standby", async || new.ready().is_ok()).await;

    // Or it would most likely win the lock again.
    rig.execute(&format!("ALTER ROLE {role} NOLOGIN")).await;
    rig.enqueue_many("default", 2900).await;
    rig.until_drained().await;
    tally.assert_each_ran_once(3000);
    assert!(new.is_leader() && !old.is_leader());
    let last = format!("SELECT max(id) FROM forebay.movers WHERE role = '{role}'");
    assert!((100..1500).contains(&rig.value::<i64>(&last).await));
}

#[tokio::test]
async fn a_frozen_leader_is_replaced_and_steps_down_when_it_wakes() {
    let (rig, tally) = (Rig::new().await, Tally::default());
    let old =
        Process::spawn(rig.command(forebay_bin()).args(["enqueuer", "--listen", "127.0.0.1:0"]));
    old.line("leading").await;
    let (_new, new) = rig.enqueuer();
    let _worker = tally.worker(rig.backend(), &["default"]);
    rig.enqueue_many("default", 5000).await;
    tally.until(1).await;

    old.freeze();
    rig.enqueue_many("default", 1000).await;
    tally.until(6000).await;
    assert!(new.is_leader());
    rig.enqueue_many("default", 1000).await;
    old.thaw();
    old.line("no longer leading").await;
    rig.until_drained().await;
    tally.assert_each_ran_once(7000);
}

#[tokio::test]
async fn a_leader_whose_link_goes_silent_is_replaced_and_later_stands_by() {
    let (rig, tally) = (Rig::new().await, Tally::default());
    let proxy = Proxy::start(shared_postgres().port()).await;
    let (_old, old) = start_enqueuer(rig.backend_via(&postgres_via(&proxy), &rig.redis_url));
    let _worker = tally.worker(rig.backend(), &["default"]);
    rig.enqueue_many("default", 5000).await;
    tally.until(1).await;
    let (_new, new) = rig.enqueuer();

    proxy.silence();
    rig.enqueue_many("default", 1000).await;
    tally.until(6000).await;
    eventually("it to step down", async || !old.is_leader() && old.ready().is_err()).await;
    proxy.heal();
    eventually("it to stand by", async || old.ready().is_ok()).await;
    assert!(new.is_leader() && !old.is_leader());
    rig.until_drained().await;
    tally.assert_each_ran_once(6000);
}
