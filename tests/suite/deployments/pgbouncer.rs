//! PgBouncer between Postgres and each kind of process.

use forebay::{ErrorKind, NewJob};
use forebay_tests::manual;
use forebay_tests::pgbouncer::PgBouncer;
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::{Rig, start_enqueuer};
use forebay_tests::servers::shared_postgres;
use forebay_tests::wait::eventually;
use futures_util::future::join_all;
use sqlx::{Connection, PgConnection};

#[tokio::test]
async fn producers_share_two_server_sessions_in_transaction_mode() {
    let (rig, tally) = (Rig::new().await, Tally::default());
    let settings = format!("{}default_pool_size = 2", manual::block("PgBouncer"));
    let pooler = PgBouncer::start(shared_postgres(), &settings.replace("[pgbouncer]", "")).await;
    let _running = (rig.enqueuer(), tally.worker(rig.backend(), &["default"]));

    let url = format!("{}?statement-cache-capacity=0", pooler.url());
    let produce = async |_| {
        let (mut connection, mut committed) = (PgConnection::connect(&url).await.unwrap(), vec![]);
        for round in 0..20 {
            let mut tx = connection.begin().await.unwrap();
            let one = rig.client.enqueue_json(&mut tx, "test", ()).await.unwrap();
            let many = rig.client.enqueue_many(&mut tx, [NewJob::json("test", ())]).await.unwrap();
            let by_sql = sqlx::query_scalar(rig.sql("SELECT forebay.enqueue('test')"));
            let by_sql: i64 = by_sql.fetch_one(&mut *tx).await.unwrap();
            if round % 4 == 0 {
                tx.rollback().await.unwrap();
            } else {
                tx.commit().await.unwrap();
                committed.extend([one.id(), many[0].id(), by_sql]);
            }
        }
        committed
    };
    let mut committed = join_all((0..8).map(produce)).await.concat();
    committed.sort_unstable();
    rig.until_drained().await;
    tally.assert_each_ran_once(360);
    assert!(tally.runs().into_keys().eq(committed));
}

#[tokio::test]
async fn the_enqueuer_refuses_a_pooler_that_shares_sessions_and_says_why() {
    let rig = Rig::new().await;
    for settings in [
        "pool_mode = transaction",
        "pool_mode = transaction\ndefault_pool_size = 1",
        "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1",
        "pool_mode = statement",
    ] {
        let pooler = PgBouncer::start(shared_postgres(), settings).await;
        let backend = rig.backend_via(&pooler.url(), &rig.redis_url);
        if settings.contains("round_robin") {
            // With both sessions open, two clients that take turns each keep their own.
            let open = async |_| {
                let mut connection =
                    forebay::Database::new(&pooler.url()).unwrap().connect().await.unwrap();
                sqlx::raw_sql("BEGIN").execute(&mut connection).await.unwrap();
                connection
            };
            for mut connection in join_all((0..2).map(open)).await {
                sqlx::raw_sql("COMMIT").execute(&mut connection).await.unwrap();
            }
        }
        let error = start_enqueuer(backend).0.error().await;
        assert_eq!(error.kind(), ErrorKind::Setup, "{settings}: {error}");
        assert!(error.to_string().contains("in session mode"), "{settings}: {error}");
    }
}

#[tokio::test]
async fn enqueuers_and_workers_work_in_session_mode() {
    let rig = Rig::new().await;
    let pooler = PgBouncer::start(shared_postgres(), "pool_mode = session").await;
    let backend = rig.backend_via(&pooler.url(), &rig.redis_url);
    let (leader, leader_health) = start_enqueuer(backend.clone());
    eventually("a leader", async || leader_health.is_leader()).await;
    let (_standby, health) = start_enqueuer(backend.clone());
    eventually("a standby", async || health.ready().is_ok()).await;
    assert!(!health.is_leader());

    let mut puppet = Puppet::start(backend);
    let id = rig.enqueue("").await;
    puppet.next().await.fail("once");
    rig.until_state(id, "scheduled").await;
    // The pooler must not keep the lock for a client that has gone.
    drop(leader);
    let retry = puppet.next().await;
    assert_eq!((retry.id, retry.number), (id, 2));
    retry.complete();
    rig.until_drained().await;
    assert!(health.is_leader());
}
