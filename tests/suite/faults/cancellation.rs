//! An enqueue whose future is dropped.

use std::pin::pin;
use std::task::Poll;

use forebay::NewJob;
use forebay_tests::proxy::Proxy;
use forebay_tests::rig::Rig;
use forebay_tests::servers::shared_postgres;
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, PgPool};

use super::postgres_via;

/// Drops `future` when it has had to wait this many times. Returns whether it finished first.
async fn drop_at_wait(waits: usize, future: impl Future) -> bool {
    let (mut future, mut waited) = (pin!(future), 0);
    std::future::poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending => {
            waited += 1;
            if waited == waits { Poll::Ready(false) } else { Poll::Pending }
        }
    })
    .await
}

async fn enqueue(rig: &Rig, connection: &mut PgConnection, many: bool) {
    if many {
        let jobs = (0..6).map(|_| NewJob::json("dropped", ()));
        rig.client.enqueue_many(connection, jobs).await.unwrap();
    } else {
        rig.client.enqueue_json(connection, "dropped", ()).await.unwrap();
    }
}

/// A new connection each time, since preparing a statement has waits of its own. The proxy runs on
/// the test's thread, so no reply can arrive before its caller has had to wait.
async fn pool_of_one(proxy: &Proxy) -> PgPool {
    PgPoolOptions::new().max_connections(1).connect(&postgres_via(proxy)).await.unwrap()
}

async fn assert_clean(pool: &PgPool) {
    let state = "SELECT pg_current_xact_id_if_assigned() IS NULL, now() = statement_timestamp(),
        (SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory')";
    let row = sqlx::raw_sql(state).fetch_one(pool).await.unwrap();
    assert_eq!(sqlx::FromRow::from_row(&row).ok(), Some((true, true, 0_i64)));
}

#[tokio::test]
async fn a_transaction_goes_on_after_an_enqueue_is_dropped_at_any_wait() {
    let (rig, proxy) = (Rig::new().await, Proxy::start(shared_postgres().port()).await);
    for (many, size) in [(false, 1), (true, 6)] {
        for waits in 1.. {
            let pool = pool_of_one(&proxy).await;
            let mut tx = pool.begin().await.unwrap();
            let finished = drop_at_wait(waits, enqueue(&rig, &mut tx, many)).await;
            let kept = rig.client.enqueue_json(&mut tx, "kept", ()).await.unwrap().id();
            tx.commit().await.unwrap();
            assert_clean(&pool).await;

            // The reply that it got was its own, and the dropped call did all or nothing.
            let jobs: Vec<(i64, String)> =
                rig.rows("DELETE FROM forebay.staged_jobs RETURNING id, kind::text").await;
            assert!(jobs.contains(&(kept, "kept".into())), "{waits}: {kept} in {jobs:?}");
            assert!(jobs.len() == 1 + size || (jobs.len() == 1 && !finished), "{jobs:?}");
            if finished {
                assert!(waits > 1, "nothing was dropped");
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_transaction_dropped_with_its_enqueue_leaves_no_job_and_a_clean_pool() {
    let (rig, proxy) = (Rig::new().await, Proxy::start(shared_postgres().port()).await);
    for waits in 1.. {
        let pool = pool_of_one(&proxy).await;
        let request = async { enqueue(&rig, &mut pool.begin().await.unwrap(), false).await };
        let finished = drop_at_wait(waits, request).await;
        assert_clean(&pool).await;
        assert_eq!(rig.count("staged").await, 0);
        if finished {
            assert!(waits > 1, "nothing was dropped");
            break;
        }
    }
}
