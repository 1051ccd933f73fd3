//! Payloads that stay out of Redis, and out of every log.

use std::sync::Arc;

use forebay::{Context, Failure, Job, NewJob};
use forebay_tests::plain::Plain;
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;

use super::{enqueue, entries, until_length, wipe};

const SECRET: &str = "4111-1111";

#[derive(serde::Deserialize)]
struct Numeric(#[expect(dead_code)] u32);

impl Job for Numeric {
    const KIND: &'static str = "numeric";
}

#[tokio::test]
async fn a_private_payload_is_in_no_entry_and_both_kinds_of_worker_get_it_from_postgres() {
    let rig = Rig::with_redis().await;
    let _enqueuer = rig.enqueuer();
    let id = rig.enqueue(&format!("'\"{SECRET}\"', private => true")).await;
    enqueue(&rig, NewJob::json("test", SECRET).private()).await;
    // As first sent, and as sent again.
    for is_last in [false, true] {
        until_length(&rig, 2).await;
        for entry in entries(&rig).await {
            assert_eq!((&*entry["payload"], &*entry["private"]), ("null", "1"));
            assert!(!format!("{entry:?}").contains(SECRET));
        }
        if !is_last {
            wipe(&rig).await;
        }
    }

    let entry = &Plain::on(&rig, "default").read(1).await[0].id;
    let start =
        format!("SELECT forebay.start({id}, '{entry}') #>> '{{}}', txid_current_if_assigned()");
    // It writes nothing, so it does not wait for the disk.
    assert_eq!(rig.rows::<(String, Option<i64>)>(&start).await, [(SECRET.into(), None)]);
    let mut puppet = Puppet::start(rig.backend());
    assert_eq!(puppet.next().await.payload, SECRET);
}

#[tokio::test]
async fn no_payload_is_logged_at_any_level_however_its_job_fails() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_env_filter("forebay=trace,sqlx=trace");
    let logger = logger.with_writer(Arc::new(log.reopen().unwrap())).finish();
    let _listening = tracing::subscriber::set_default(logger);

    let rig = Rig::new().await;
    let numeric = async |_: Numeric, _: Context<_>| Ok(());
    let mut puppet = Puppet::start_with(rig.backend(), |worker| worker.handle(numeric));
    let _enqueuer = rig.enqueuer();
    for kind in ["numeric", "test"] {
        enqueue(&rig, NewJob::json(kind, SECRET).private()).await;
        enqueue(&rig, NewJob::json(kind, SECRET)).await;
    }
    for _ in 0..2 {
        puppet.next().await.fail(Failure::permanent(format!("card {SECRET} was declined")));
    }
    rig.until_drained().await;
    assert_eq!(rig.count("dead").await, 4);
    let text = std::fs::read_to_string(log.path()).unwrap();
    assert!(text.contains("job is dead") && !text.contains(SECRET), "{text}");
}

#[tokio::test]
async fn the_error_of_a_private_payload_that_does_not_decode_does_not_quote_it() {
    let rig = Rig::new().await;
    let numeric = async |_: Numeric, _: Context<_>| Ok(());
    let _running =
        (rig.enqueuer(), Puppet::start_with(rig.backend(), |worker| worker.handle(numeric)));
    rig.until_state(enqueue(&rig, NewJob::json("numeric", SECRET).private()).await.id(), "dead")
        .await;
    let error: String = rig.value("SELECT last_error FROM forebay.dead_jobs").await;
    assert_eq!(error, "payload does not decode, at byte 11");
}
