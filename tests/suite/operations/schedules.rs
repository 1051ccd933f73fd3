//! Running, pausing and listing schedules, and listing kinds.

use std::time::Duration;

use forebay::{Context, KindPolicy};
use forebay_tests::puppet::{Puppet, Strings};
use forebay_tests::rig::Rig;
use serde_json::{Value, json};

use super::{both_deliveries, until};

const SET: &str = "SELECT forebay.set_schedule('report', '@yearly', 'build', '{\"full\": true}', missed => 'all', \
    priority => 3, tenant => 'acme', order_key => 'k', private => true, timeout => '7s', max_attempts => 12, \
    backoff => '1s', headers => '{\"a\": \"b\"}')";

#[tokio::test]
async fn a_paused_schedule_stays_so_runs_by_hand_and_makes_up_nothing() {
    both_deliveries(async |rig| {
        let mut db = rig.pool.acquire().await.unwrap();
        rig.execute(SET).await;
        assert!(rig.client.pause_schedule(&mut db, "report").await.unwrap());
        rig.execute(SET).await;
        rig.execute("SELECT forebay.set_schedule('other', '@yearly', 'other', queue => 'other')").await;
        rig.execute("UPDATE forebay.cron_entries SET done_to = now() - interval '3 years'").await;
        let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
        until(&rig, "last_tick IS NOT NULL FROM forebay.schedules WHERE name = 'other'").await;
        let listed = rig.client.schedules(&mut db).await.unwrap().remove(1);
        assert!(listed.is_paused() && listed.next_ticks().is_empty() && listed.last_tick().is_none());

        let id = rig.client.run_schedule(&mut db, "report").await.unwrap().unwrap();
        let attempt = puppet.next().await;
        assert_eq!((attempt.id, &attempt.payload), (id, &json!({"full": true})));
        let as_ticked = format!(
            "SELECT (job.max_attempts, job.priority, job.tenant, job.order_key, job.options, job.headers - 'tick')
                  = (own.max_attempts, own.priority, own.tenant, own.order_key, own.options,
                     own.headers || '{{\"schedule\": \"report\"}}')
             FROM forebay.job_rows AS job, forebay.cron_entries AS own WHERE id = {id} AND name = 'report'"
        );
        assert!(rig.value::<bool>(&as_ticked).await);

        assert!(rig.client.resume_schedule(&mut db, "report").await.unwrap());
        until(&rig, "(next_tick > now()) IS TRUE FROM forebay.schedules WHERE name = 'report'").await;
        assert_eq!(rig.value::<i64>("SELECT count(*) FROM forebay.jobs WHERE kind = 'build'").await, 1);
        assert_eq!(rig.client.run_schedule(&mut db, "none").await.unwrap(), None);
        assert!(!rig.client.pause_schedule(&mut db, "none").await.unwrap());
    })
    .await;
}

#[tokio::test]
async fn a_listing_has_every_option() {
    let rig = Rig::new().await;
    rig.execute(SET).await;
    let listed =
        rig.client.schedules(&mut rig.pool.acquire().await.unwrap()).await.unwrap().remove(0);
    assert_eq!(listed.payload(), r#"{"full": true}"#);
    let expected = json!({
        "priority": 3, "tenant": "acme", "order_key": "k", "private": true, "timeout": 7, "max_attempts": 12,
        "backoff": 1, "backoff_factor": 3, "max_backoff": 3600, "headers": {"a": "b"},
    });
    assert_eq!(Value::from(listed.options().clone()), expected);
}

#[tokio::test]
async fn a_zone_is_accepted_just_if_postgres_lists_it() {
    let rig = Rig::new().await;
    let misjudged = "WITH zones AS MATERIALIZED (TABLE forebay.time_zones)
        SELECT ARRAY(SELECT name FROM (TABLE zones UNION ALL SELECT unnest(
            '{utc,Utc,UTC+3,Foo3,Etc/GMT+99,localtime,posix/UTC,PST,CEST,Europe,Europe/oslo,\"\"}'::text[])) AS given
        WHERE forebay.is_time_zone(name) IS DISTINCT FROM (name IN (TABLE zones)))";
    assert_eq!(rig.value::<Vec<String>>(misjudged).await, [""; 0]);
    let keeps_zone = "SELECT current_setting('timezone') FROM forebay.set_schedule('s', '@daily', 'k', time_zone => 'Asia/Tokyo')";
    assert_eq!(rig.value::<String>(keeps_zone).await, "UTC");
}

#[tokio::test]
async fn kinds_are_listed_with_what_is_stored_and_what_is_declared() {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.set_kind('both', max_attempts => 5), forebay.set_kind('stored', backoff => '1s')").await;
    let policy = KindPolicy::new().max_attempts(3).timeout(Duration::from_secs(9));
    let _worker = Puppet::start_with(rig.backend(), |worker| {
        worker.handle_kind("both", policy, async |_: Value, _: Context<Strings>| Ok(()))
    });
    until(&rig, "count(*) = 1 FROM forebay.kind_declarations").await;
    let kinds = rig.client.kinds(&mut rig.pool.acquire().await.unwrap()).await.unwrap();
    assert_eq!(
        json!([
            kinds[0].kind,
            kinds[0].stored,
            kinds[0].declared["max_attempts"],
            kinds[1].stored,
            kinds[1].declared
        ]),
        json!(["both", {"max_attempts": 5}, 3, {"backoff": 1, "backoff_factor": 3, "max_backoff": 3600}, {}])
    );
}
