//! Installing the schema beside an application's own.

use forebay::{Backend, Client, Database, ErrorKind, Worker};
use forebay_tests::rig::{Rig, start_enqueuer, start_worker};
use futures_util::future::join_all;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqlSafeStr};

/// The URL of a new, empty database.
async fn new_database(rig: &Rig, suffix: &str) -> String {
    let name = format!("{}_{suffix}", rig.schema);
    rig.execute(&format!("CREATE DATABASE {name}")).await;
    format!("{}/{name}", rig.postgres_url.rsplit_once('/').unwrap().0)
}

#[tokio::test]
async fn ours_and_an_applications_sqlx_migrations_run_in_either_order() {
    let rig = Rig::new().await;
    let sql = "CREATE TABLE users (id integer)".into_sql_str();
    let theirs = Migrator::with_migrations(vec![Migration::new(
        1,
        "users".into(),
        MigrationType::Simple,
        sql,
        false,
    )]);
    for ours_first in [true, false] {
        let mut connection =
            PgConnection::connect(&new_database(&rig, &ours_first.to_string()).await)
                .await
                .unwrap();
        for ours in [ours_first, !ours_first, ours_first, !ours_first] {
            if ours {
                Client::new().migrate(&mut connection).await.unwrap();
            } else {
                theirs.run(&mut connection).await.unwrap();
            }
        }
        Client::new().check_schema(&mut connection).await.unwrap();
        let public = "SELECT string_agg(tablename, ' ' ORDER BY tablename) || ' ' || (SELECT count(*) FROM _sqlx_migrations)
                      FROM pg_tables WHERE schemaname = 'public'";
        let found: String = sqlx::query_scalar(public).fetch_one(&mut connection).await.unwrap();
        assert_eq!(found, "_sqlx_migrations users 1");
    }
}

#[tokio::test]
async fn of_many_migrating_at_once_one_does_the_work() {
    let rig = Rig::new().await;
    // A reserved word, which works only if the name is quoted everywhere.
    let client = Client::in_schema("order").unwrap();
    let migrate = async || client.migrate(&mut rig.pool.acquire().await.unwrap()).await.unwrap();
    let applied = join_all((0..4).map(|_| migrate())).await;
    assert_eq!(applied.iter().filter(|&&count| count > 0).count(), 1, "{applied:?}");
    client.enqueue_json(&mut rig.pool.acquire().await.unwrap(), "test", ()).await.unwrap();
}

#[tokio::test]
async fn the_printed_sql_installs_the_same_schema() {
    let rig = Rig::new().await;
    let client = Client::in_schema(&format!("{}_printed", rig.schema)).unwrap();
    let mut connection = rig.pool.acquire().await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(client.migration_sql(0))).execute(&mut *connection).await.unwrap();
    assert_eq!(client.migrate(&mut connection).await.unwrap(), 0);
    assert_eq!(client.enqueue_json(&mut connection, "test", ()).await.unwrap().id(), 1);
}

#[tokio::test]
async fn without_the_schema_everything_says_what_to_run() {
    let rig = Rig::new().await;
    let database = Database::new(&rig.postgres_url).unwrap().in_schema("absent").unwrap();
    let backend = Backend::redis(database.clone(), &rig.redis_url).unwrap();
    let worker =
        Worker::builder(backend.clone(), ()).queues(["default"]).fallback(async |(): (), _| Ok(()));
    let errors = [
        backend.check().await.unwrap_err(),
        start_enqueuer(backend).0.error().await,
        start_worker(worker).error().await,
        database
            .client()
            .enqueue_json(&mut rig.pool.acquire().await.unwrap(), "test", ())
            .await
            .unwrap_err(),
    ];
    for error in errors {
        assert!(
            error.kind() == ErrorKind::Setup
                && error.to_string().ends_with("run `forebay migrate`"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_newer_schema_works() {
    let rig = Rig::new().await;
    rig.execute("INSERT INTO forebay.migrations (version) VALUES (1000)").await;
    rig.backend().check().await.unwrap();
    assert_eq!(rig.client.migrate(&mut rig.pool.acquire().await.unwrap()).await.unwrap(), 0);
}
