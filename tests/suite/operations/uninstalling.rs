//! Removing an installation, and nothing else.

use forebay::ErrorKind;
use forebay_tests::rig::{Rig, start_enqueuer};
use sqlx::AssertSqlSafe;

use super::{both_deliveries, keys, until, until_length};

/// The names of the schema's tables, views, indexes, sequences, functions and types. `None` if it is gone.
async fn objects(rig: &Rig) -> Option<Vec<String>> {
    let list = format!(
        "SELECT ARRAY(SELECT relname::text FROM pg_class WHERE relnamespace = own.oid
                      UNION SELECT proname FROM pg_proc WHERE pronamespace = own.oid
                      UNION SELECT ltrim(typname, '_') FROM pg_type WHERE typnamespace = own.oid ORDER BY 1)
         FROM pg_namespace AS own WHERE nspname = '{}'",
        rig.schema
    );
    rig.rows::<(Vec<String>,)>(&list).await.pop().map(|row| row.0)
}

#[tokio::test]
async fn it_removes_the_schema_and_the_keys_once_no_enqueuer_runs() {
    both_deliveries(async |rig| {
        let (enqueuer, _) = rig.enqueuer();
        rig.enqueue_many("default", 3).await;
        until_length(&rig, "default", 3).await;
        let error = rig.backend().uninstall().await.unwrap_err().to_string();
        assert!(error.starts_with("an enqueuer is running"), "{error}");
        enqueuer.stop().await;
        if !rig.is_postgres_only {
            rig.redis(&["SET", &format!("{}:cache", rig.schema), "1"]).await;
            let database =
                forebay::Database::new(&rig.postgres_url).unwrap().in_schema(&rig.schema);
            let error =
                forebay::Backend::postgres(database.unwrap()).uninstall().await.unwrap_err();
            assert_eq!((error.kind(), rig.count("in_flight").await), (ErrorKind::Setup, 3));
        }
        rig.backend().uninstall().await.unwrap();
        assert_eq!(objects(&rig).await, None);
        if !rig.is_postgres_only {
            assert_eq!(keys(&rig, &rig.schema).await, ["cache"]);
        }
        let error = rig.backend().uninstall().await.unwrap_err().to_string();
        assert!(error.starts_with("Forebay is not installed"), "{error}");
    })
    .await;
}

#[tokio::test]
async fn an_applications_objects_stay_and_one_that_depends_on_forebay_stops_it() {
    let rig = Rig::new().await;
    rig.execute(
        "CREATE TABLE forebay.orders AS SELECT 7 AS id;
         CREATE FUNCTION forebay.cancel(reason text) RETURNS text LANGUAGE sql AS 'SELECT reason';
         CREATE VIEW forebay.backlog AS SELECT count(*) FROM forebay.jobs",
    )
    .await;
    let error = rig.backend().uninstall().await.unwrap_err().to_string();
    assert!(error.contains(&format!("Forebay: view {}.backlog;", rig.schema)), "{error}");
    rig.execute("DROP VIEW forebay.backlog").await;
    rig.backend().uninstall().await.unwrap();
    assert_eq!(objects(&rig).await.unwrap(), ["cancel", "orders"]);
    assert_eq!(
        rig.value::<String>("SELECT forebay.cancel('' || id) FROM forebay.orders").await,
        "7"
    );
}

#[tokio::test]
async fn the_keys_of_another_installation_with_the_same_prefix_stay() {
    let (owner, copy) = (Rig::with_redis().await, Rig::with_redis().await);
    let (enqueuer, _) = start_enqueuer(owner.backend());
    owner.enqueue_many("default", 3).await;
    until_length(&owner, "default", 3).await;
    until(&owner, "count(*) = 3 FROM forebay.in_flight_jobs").await;
    enqueuer.stop().await;
    copy.execute(&format!("INSERT INTO forebay.streams SELECT * FROM {}.streams", owner.schema))
        .await;
    copy.backend().prefix(&owner.schema).unwrap().uninstall().await.unwrap();
    assert_eq!(keys(&owner, &owner.schema).await, ["owner", "{default}:jobs", "{default}:mark"]);
}

#[tokio::test]
async fn the_released_schema_is_removed_too() {
    let rig = Rig::new().await;
    let (all, later) = (rig.client.migration_sql(0), rig.client.migration_sql(1));
    rig.execute(&format!("DROP SCHEMA {} CASCADE", rig.schema)).await;
    let released = AssertSqlSafe(all.strip_suffix(&later).unwrap().to_owned());
    sqlx::raw_sql(released).execute(&rig.pool).await.unwrap();
    // A later version has a view of this name.
    rig.execute("CREATE VIEW forebay.workflows AS SELECT 1").await;
    rig.backend().uninstall().await.unwrap();
    assert_eq!(objects(&rig).await.unwrap(), ["workflows"]);
}
