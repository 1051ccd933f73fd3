//! Each driver runs the same checks, in transactions of its own.

mod checks;
#[expect(unreachable_pub, reason = "this is the manual's recipe, word for word")]
mod sqlx_08;

use checks::{Server, Step, check};
use forebay::{Context, ErrorKind, Failure, NewJob, blocking};
// It is a dependency only for its feature that builds libpq.
use pq_sys as _;
use sqlx_08::OldSqlx;

#[tokio::test]
async fn tokio_postgres_works() {
    check(|url, step: Step| async move {
        let (mut client, link) =
            tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(link);
        let mut tx = client.transaction().await.unwrap();
        tx.batch_execute(&step.write()).await.unwrap();
        match step.is_nested() {
            true => step.run(&mut tx.transaction().await.unwrap()).await,
            false => step.run(&mut tx).await,
        }
        if step.commits() {
            tx.commit().await.ok();
        }
    })
    .await;
}

#[tokio::test]
async fn sea_orm_works() {
    use sea_orm::{ConnectionTrait, TransactionTrait};
    check(|url, step: Step| async move {
        let pool = sea_orm::Database::connect(url).await.unwrap();
        let mut tx = pool.begin().await.unwrap();
        tx.execute_unprepared(&step.write()).await.unwrap();
        match step.is_nested() {
            true => step.run(&mut &tx.begin().await.unwrap()).await,
            false => step.run(&mut tx).await,
        }
        if step.commits() {
            tx.commit().await.ok();
        }
    })
    .await;
}

#[tokio::test]
async fn diesel_works() {
    use diesel::connection::{Connection, SimpleConnection};
    use diesel::result::Error::RollbackTransaction;
    check(|url, step: Step| async move {
        let work = move || {
            diesel::PgConnection::establish(&url).unwrap().transaction(|tx| {
                tx.batch_execute(&step.write())?;
                let run = |tx: &mut diesel::PgConnection| blocking(step.run(tx));
                if step.is_nested() {
                    let undo = |nested: &mut _| {
                        run(nested);
                        Err::<(), _>(RollbackTransaction)
                    };
                    tx.transaction(undo).ok();
                } else {
                    run(tx);
                }
                step.commits().then_some(()).ok_or(RollbackTransaction)
            })
        };
        tokio::task::spawn_blocking(work).await.unwrap().ok();
    })
    .await;
}

#[tokio::test]
async fn diesel_async_works() {
    use diesel_async::{
        AnsiTransactionManager as Manager, AsyncConnection, AsyncPgConnection,
        SimpleAsyncConnection, TransactionManager,
    };
    check(|url, step: Step| async move {
        let tx = &mut AsyncPgConnection::establish(&url).await.unwrap();
        Manager::begin_transaction(tx).await.unwrap();
        tx.batch_execute(&step.write()).await.unwrap();
        if step.is_nested() {
            Manager::begin_transaction(tx).await.unwrap();
            step.run(tx).await;
            Manager::rollback_transaction(tx).await.ok();
        } else {
            step.run(tx).await;
        }
        if step.commits() {
            Manager::commit_transaction(tx).await.ok();
        }
    })
    .await;
}

#[tokio::test]
async fn the_manuals_recipe_for_sqlx_08_works() {
    use sqlx::{Connection, Executor};
    assert!(include_str!("../../docs/drivers.md").contains(include_str!("sqlx_08.rs")));
    check(|url, step: Step| async move {
        let mut connection = sqlx::PgConnection::connect(&url).await.unwrap();
        let mut tx = connection.begin().await.unwrap();
        tx.execute(&*step.write()).await.unwrap();
        match step.is_nested() {
            true => step.run(&mut OldSqlx(&mut tx.begin().await.unwrap())).await,
            false => step.run(&mut OldSqlx(&mut tx)).await,
        }
        if step.commits() {
            tx.commit().await.ok();
        }
    })
    .await;
}

#[tokio::test]
async fn a_diesel_connection_outside_a_transaction_can_enqueue_but_not_complete() {
    use diesel::Connection;
    use diesel_async::AsyncConnection;
    let server = Server::start().await;
    let mut connection = diesel::PgConnection::establish(&server.url).unwrap();
    let job = NewJob::json("test", ()).track_for(checks::DAY);
    let id = blocking(server.client.enqueue(&mut connection, job)).unwrap().id();

    let handler = |(): (), cx: Context<String>| async move {
        let mut plain = diesel::PgConnection::establish(cx.state())?;
        let mut not_blocking = diesel_async::AsyncPgConnection::establish(cx.state()).await?;
        let first = blocking(cx.complete_in(&mut plain)).unwrap_err();
        let second = cx.complete_in(&mut not_blocking).await.unwrap_err();
        assert_eq!((first.kind(), second.kind()), (ErrorKind::Invalid, ErrorKind::Invalid));
        Err(Failure::permanent(second))
    };
    let errors = server.run(handler, id).await;
    assert_eq!(errors, ["complete_in needs an open Postgres transaction"]);
}
