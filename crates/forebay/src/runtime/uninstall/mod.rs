//! Removes an installation from its servers, or what its deleted queues have left there.

use std::collections::BTreeSet;

use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::postgres::schema::PROGRAM_VERSION;
use crate::runtime::backend::{Backend, Store};
use crate::runtime::delivery::outlets::needs_redis;
use crate::runtime::delivery::removal::{KeyRemover, remove_deleted_queues};
use crate::runtime::delivery::stream::ClaimKey;
use crate::runtime::postgres::identity::Identity;
use crate::runtime::postgres::session::LOCK_TIMEOUT;

/// An enqueuer that has just been stopped gets this long to let go of its lock.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '3s';
    SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;
    SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL client_min_messages = warning";

impl Backend {
    /// Drops Forebay's tables, with every job in them, and deletes its keys from Redis. The schema goes
    /// too, unless something else is in it. Lists that jobs were handed off to stay, and so do the keys
    /// of another database that has the same prefix.
    ///
    /// It fails, and removes nothing, while an enqueuer leads, or if something of the application's,
    /// such as a view, depends on Forebay's objects.
    pub async fn uninstall(&self) -> Result<()> {
        self.uninstall_counting_keys().await.map(drop)
    }

    /// Like [`uninstall`](Self::uninstall), and returns how many keys it has removed from Redis, or
    /// `None` if the backend has no Redis. Zero may mean that the keys are in another Redis database.
    pub async fn uninstall_counting_keys(&self) -> Result<Option<u64>> {
        self.remove_installation(false).await
    }

    /// Fails where [`uninstall`](Self::uninstall) would refuse, and removes nothing.
    pub async fn check_uninstall(&self) -> Result<()> {
        self.remove_installation(true).await.map(drop)
    }

    async fn remove_installation(&self, is_dry_run: bool) -> Result<Option<u64>> {
        let Store::Servers(servers) = &self.0 else {
            return Err(Error::invalid("memory has no installation to remove"));
        };
        let (client, mut db) = (servers.database.client(), servers.database.open_session().await?);
        let mut tx = db.begin_with(BEGIN).await?;
        keep_leaders_out(client, &mut tx).await?;
        let version = client.installed_version(&mut tx).await?;
        let read = match version {
            1 => {
                "SELECT queue, 1::bigint << 40 AS epoch, delivery, list_key, NULL::text AS prefix \
                  FROM forebay.streams"
            }
            PROGRAM_VERSION => include_str!("queues.sql"),
            _ => return Err(unknown_version(client, version)),
        };
        let queues = sqlx::query(client.schema.sql(read)).fetch_all(&mut *tx).await?;
        let identify = "SELECT forebay.origin() AS origin, \
                        extract(epoch FROM pg_postmaster_start_time())::text AS boot";
        let identity = sqlx::query(client.schema.sql(identify)).fetch_one(&mut *tx).await?;
        let commands = drop_commands(client, &mut tx, version).await?;
        let redis = servers.redis();
        if redis.is_none()
            && queues.iter().any(|queue| queue.try_get("delivery").is_ok_and(needs_redis))
        {
            let cause = "some queues have keys in Redis, so nothing was removed";
            return Err(Error::new(ErrorKind::Setup, cause).with_remedy("give the Redis URL too"));
        }
        if is_dry_run {
            tx.rollback().await?;
            if let Some(redis) = &redis {
                // This fails if Redis cannot be reached.
                ClaimKey::new(&servers.prefix).read(redis).await?;
            }
            return Ok(None);
        }
        sqlx::raw_sql(AssertSqlSafe(commands)).execute(&mut *tx).await?;

        // Only Postgres knows the keys, so it commits last. A leader would rebuild what is gone by then.
        let mut keys = None;
        if let Some(redis) = redis {
            let mut remover = KeyRemover::new(servers, redis, Identity::from_row(&identity)?);
            for queue in &queues {
                remover.remove_queue(queue).await?;
            }
            keys = Some(remover.remove_claims().await?);
        }
        tx.commit().await?;
        Ok(keys)
    }

    /// Removes from Redis the keys of the queues that have been [deleted](Client::delete_queue). A
    /// leader does that by itself, so this is for when none may be running.
    pub async fn remove_deleted_queues(&self) -> Result<()> {
        match &self.0 {
            Store::Servers(servers) => remove_deleted_queues(servers).await,
            Store::Memory(_) => Ok(()),
        }
    }
}

/// Takes the leader's lock. A leader would make its keys again as they were deleted.
async fn keep_leaders_out(client: &Client, tx: &mut PgConnection) -> Result<()> {
    let lock = "SELECT pg_advisory_xact_lock(hashtextextended('forebay.leader', 0))";
    match sqlx::raw_sql(client.schema.sql(lock)).execute(tx).await.map_err(Error::from) {
        Err(error) if error.sqlstate() == Some(LOCK_TIMEOUT) => {
            Err(Error::new(ErrorKind::Setup, "an enqueuer is running, so nothing was removed")
                .with_remedy("stop every enqueuer and worker first"))
        }
        result => result.map(drop),
    }
}

fn unknown_version(client: &Client, version: usize) -> Error {
    let schema = client.schema();
    Error::new(
        ErrorKind::Setup,
        match version {
            0 => format!("Forebay is not installed in schema {schema}"),
            _ => format!(
                "schema {schema} is at version {version}, which only a newer program can remove"
            ),
        },
    )
}

/// The SQL that drops what the migrations up to `version` have created. An application may keep its own
/// objects in the same schema, so these are chosen by name.
async fn drop_commands(client: &Client, tx: &mut PgConnection, version: usize) -> Result<String> {
    let (all, missing) = (client.migration_sql(0), client.migration_sql(version));
    let applied = all.strip_suffix(&missing).unwrap_or(&all);
    let find = sqlx::query_as(client.schema.sql(include_str!("objects.sql")));
    let find = find.bind(client.schema()).bind(created_names(applied)).bind(applied);
    let (commands, dependents): (String, Option<String>) = find.fetch_one(&mut *tx).await?;
    if let Some(dependents) = dependents {
        let cause = format!("nothing was removed, because these depend on Forebay: {dependents}");
        return Err(Error::new(ErrorKind::Setup, cause).with_remedy("drop or change them first"));
    }
    let drop_schema = include_str!("drop_schema.sql").replace(":name", client.schema());
    Ok(commands + &drop_schema)
}

/// The objects that this SQL creates, each as its sort and its name, such as `VIEW jobs`.
fn created_names(sql: &str) -> Vec<String> {
    let names = sql.lines().filter_map(|line| {
        let rest = line.strip_prefix("CREATE ")?.trim_start_matches("OR REPLACE ");
        let (sort, rest) = rest.trim_start_matches("UNLOGGED ").split_once(' ')?;
        let (_schema, name) = rest.split([' ', '(', ';']).next()?.split_once('.')?;
        Some(format!("{sort} {name}"))
    });
    BTreeSet::from_iter(names).into_iter().collect()
}
