//! Standbys: what a failover keeps, and what it loses.

use forebay_local::Postgres;
use forebay_tests::servers::private_postgres;
use forebay_tests::standby::{Replication, Standby};
use sqlx::{Connection, PgConnection};

async fn sql(server: &Postgres, statement: &'static str) -> Option<String> {
    let mut connection = PgConnection::connect(&server.url()).await.unwrap();
    sqlx::query_scalar(statement).fetch_optional(&mut connection).await.unwrap()
}

#[tokio::test]
async fn a_synchronous_standby_keeps_every_commit_and_one_that_fell_behind_does_not() {
    let mut first = private_postgres(&[]);
    let standby = Standby::of(&first, Replication::Synchronous).await;
    sql(&first, "CREATE TABLE words AS SELECT 'first' AS word").await;
    first.kill().unwrap();
    let mut second = standby.promote().await;

    let standby = Standby::of(&second, Replication::Synchronous).await;
    sql(&second, "INSERT INTO words VALUES ('second')").await;
    second.kill().unwrap();
    let mut third = standby.promote().await;

    let standby = Standby::of(&third, Replication::Asynchronous).await;
    sql(&third, "INSERT INTO words VALUES ('third')").await;
    standby.catch_up().await;
    standby.fall_behind().await;
    sql(&third, "INSERT INTO words VALUES ('lost')").await;
    third.kill().unwrap();
    let fourth = standby.promote().await;

    sql(&fourth, "INSERT INTO words VALUES ('fourth')").await;
    let words = sql(&fourth, "SELECT string_agg(word, ' ') FROM words").await;
    assert_eq!(words.unwrap(), "first second third fourth");
}
