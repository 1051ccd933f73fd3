//! Creates and upgrades Forebay's schema, with a version table of its own.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};

/// Version `n` is at index `n - 1`. Each file records its own version, so any tool can apply it.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/0001_jobs.sql"),
    include_str!("../migrations/0002_staging.sql"),
    include_str!("../migrations/0003_fail.sql"),
    include_str!("../migrations/0004_queues.sql"),
    include_str!("../migrations/0005_records.sql"),
    include_str!("../migrations/0006_enqueue.sql"),
    include_str!("../migrations/0007_attempts.sql"),
    include_str!("../migrations/0008_cancel.sql"),
    include_str!("../migrations/0009_cron.sql"),
    include_str!("../migrations/0010_flow.sql"),
    include_str!("../migrations/0011_settle.sql"),
    include_str!("../migrations/0012_leases.sql"),
    include_str!("../migrations/0013_mend.sql"),
];

impl Client {
    /// Applies the missing migrations in one transaction, and returns how many there were.
    ///
    /// Any number of processes may call it at once. It touches nothing outside Forebay's schema.
    pub async fn migrate(&self, connection: &mut PgConnection) -> Result<usize> {
        let mut tx = connection.begin().await?;
        let lock = "SELECT pg_advisory_xact_lock(hashtextextended('forebay.migrate', 0))";
        sqlx::query(self.schema.sql(lock)).execute(&mut *tx).await?;
        let has_schema =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)");
        let has_schema: bool = has_schema.bind(self.schema()).fetch_one(&mut *tx).await?;
        // Not IF NOT EXISTS, which needs the right to create schemas even when there is one.
        if !has_schema {
            let create = format!("CREATE SCHEMA \"{}\"", self.schema());
            sqlx::raw_sql(AssertSqlSafe(create)).execute(&mut *tx).await?;
        }
        let missing = MIGRATIONS.get(self.installed_version(&mut tx).await?..).unwrap_or_default();
        for migration in missing {
            sqlx::raw_sql(self.schema.sql(migration)).execute(&mut *tx).await?;
        }
        tx.commit().await?;
        Ok(missing.len())
    }

    /// The SQL of every migration after version `installed`, for another migration tool to apply.
    /// Pass 0 for a new installation.
    pub fn migration_sql(&self, installed: usize) -> String {
        let create = format!("CREATE SCHEMA IF NOT EXISTS \"{}\";\n", self.schema());
        let steps = MIGRATIONS.iter().skip(installed).map(|sql| self.schema.rewrite(sql));
        (installed == 0)
            .then(|| create.into())
            .into_iter()
            .chain(steps)
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// Fails, saying what to run, unless every migration that this version needs is applied.
    pub async fn check_schema(&self, connection: &mut PgConnection) -> Result<()> {
        let (name, needed) = (self.schema(), MIGRATIONS.len());
        let found = match self.installed_version(connection).await? {
            // Migrations only add, so that old processes keep running through a deploy.
            version if version >= needed => return Ok(()),
            0 => format!("Forebay is not installed in schema {name}"),
            version => {
                format!("schema {name} is at version {version}, but this program needs {needed}")
            }
        };
        Err(Error::new(ErrorKind::Setup, format!("{found}; run `forebay migrate`")))
    }

    async fn installed_version(&self, connection: &mut PgConnection) -> Result<usize> {
        let exists = self.schema.sql("SELECT to_regclass('forebay.migrations') IS NOT NULL");
        if !sqlx::query_scalar::<_, bool>(exists).fetch_one(&mut *connection).await? {
            return Ok(0);
        }
        let latest = self.schema.sql("SELECT coalesce(max(version), 0) FROM forebay.migrations");
        let version: i32 = sqlx::query_scalar(latest).fetch_one(connection).await?;
        Ok(version.try_into().unwrap_or(0))
    }
}
