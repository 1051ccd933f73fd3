//! Creates and upgrades Forebay's schema, with a version table of its own.

use std::collections::BTreeSet;

use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::postgres::schema::PROGRAM_VERSION;

/// The migration to version `n` is at index `n - 1`. Each inserts its own version number, so that
/// any tool can apply what `forebay migrate --print` prints. A released migration's files never
/// change, which `migrations/SHA256SUMS` checks.
pub(crate) const MIGRATIONS: &[&str; PROGRAM_VERSION] = &[VERSION_1, VERSION_2];

const VERSION_1: &str = concat!(
    include_str!("../../migrations/0001/01_jobs.sql"),
    include_str!("../../migrations/0001/02_staging.sql"),
    include_str!("../../migrations/0001/03_fail.sql"),
    include_str!("../../migrations/0001/04_queues.sql"),
    include_str!("../../migrations/0001/05_records.sql"),
    include_str!("../../migrations/0001/06_enqueue.sql"),
    include_str!("../../migrations/0001/07_attempts.sql"),
    include_str!("../../migrations/0001/08_cancel.sql"),
    include_str!("../../migrations/0001/09_cron.sql"),
    include_str!("../../migrations/0001/10_flow.sql"),
    include_str!("../../migrations/0001/11_settle.sql"),
    include_str!("../../migrations/0001/12_leases.sql"),
    include_str!("../../migrations/0001/13_mend.sql"),
);

const VERSION_2: &str = concat!(
    include_str!("../../migrations/0002/01_version.sql"),
    include_str!("../../migrations/0002/02_history.sql"),
    include_str!("../../migrations/0002/03_lost_attempts.sql"),
    include_str!("../../migrations/0002/04_faults.sql"),
    include_str!("../../migrations/0002/05_moves.sql"),
    include_str!("../../migrations/0002/06_unknown_options.sql"),
    include_str!("../../migrations/0002/07_kinds.sql"),
    include_str!("../../migrations/0002/20_sidekiq.sql"),
    include_str!("../../migrations/0002/21_limits.sql"),
    include_str!("../../migrations/0002/22_clock.sql"),
    include_str!("../../migrations/0002/30_reasons.sql"),
    include_str!("../../migrations/0002/31_pauses.sql"),
    include_str!("../../migrations/0002/40_workflow_tables.sql"),
    include_str!("../../migrations/0002/41_workflow_views.sql"),
    include_str!("../../migrations/0002/42_members.sql"),
    include_str!("../../migrations/0002/43_enqueue.sql"),
    include_str!("../../migrations/0002/44_endings.sql"),
    include_str!("../../migrations/0002/45_workflow_control.sql"),
    include_str!("../../migrations/0002/46_advance.sql"),
    include_str!("../../migrations/0002/47_workflow_upkeep.sql"),
    include_str!("../../migrations/0002/48_completing.sql"),
    include_str!("../../migrations/0002/49_large_payloads.sql"),
    include_str!("../../migrations/0002/49_starting.sql"),
    include_str!("../../migrations/0002/50_topics.sql"),
    include_str!("../../migrations/0002/59_seq_notes.sql"),
    include_str!("../../migrations/0002/60_operations.sql"),
    include_str!("../../migrations/0002/61_schedules.sql"),
    include_str!("../../migrations/0002/62_delete_queue.sql"),
    include_str!("../../migrations/0002/70_error_groups.sql"),
    include_str!("../../migrations/0002/71_retention.sql"),
    include_str!("../../migrations/0002/72_minute_counts.sql"),
    include_str!("../../migrations/0002/79_settings.sql"),
    include_str!("../../migrations/0002/80_strict_databases.sql"),
    include_str!("../../migrations/0002/90_grants.sql"),
);

/// Whatever the role's defaults are, a caller that has waited for another must see what that one
/// did, and neither the wait nor the building of an index may be cut short.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; \
    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL standard_conforming_strings = on; \
    SELECT set_config('transaction_timeout', '0', true) WHERE current_setting('transaction_timeout', true) <> '0'";

impl Client {
    /// Applies the missing migrations in one transaction, and returns how many there were.
    ///
    /// Any number of processes may call it at once. It touches nothing outside Forebay's schema.
    /// If that was loaded from a dump without privileges, it also puts Forebay's own back.
    pub async fn migrate(&self, connection: &mut PgConnection) -> Result<usize> {
        let mut tx = match connection.is_in_transaction() {
            true => connection.begin().await?,
            false => connection.begin_with(BEGIN).await?,
        };
        // All of these are simple queries, because prepared statements may not survive a pooler.
        sqlx::raw_sql(self.schema.sql(include_str!("sql/lock.sql"))).execute(&mut *tx).await?;
        sqlx::raw_sql(AssertSqlSafe(self.create_schema_sql())).execute(&mut *tx).await?;
        let missing = self.migrations_after(self.installed_version(&mut tx).await?);
        for migration in &missing {
            sqlx::raw_sql(AssertSqlSafe(&**migration)).execute(&mut *tx).await?;
        }
        let mend = self.schema.sql(include_str!("sql/mend_grants.sql"));
        sqlx::raw_sql(mend).execute(&mut *tx).await?;
        tx.commit().await?;
        Ok(missing.len())
    }

    /// The SQL of every migration after version `installed`, for another migration tool to apply.
    /// Pass 0 for a new installation.
    pub fn migration_sql(&self, installed: usize) -> String {
        let create = self.create_schema_sql();
        let steps = self.migrations_after(installed);
        (installed == 0).then_some(create).into_iter().chain(steps).collect::<Vec<_>>().join("\n")
    }

    /// Fails, saying what to run, unless every migration that this version needs is applied.
    /// It also fails if a later migration states that this version is too old to work with it.
    pub async fn check_schema(&self, connection: &mut PgConnection) -> Result<()> {
        check_version(self.schema(), self.installed_version(connection).await?, PROGRAM_VERSION)?;
        let check = self.schema.sql("SELECT forebay.check_program(:program_version)");
        sqlx::raw_sql(check).execute(connection).await?;
        Ok(())
    }

    /// In a migration, `:own_names` stands for what it and the earlier ones create.
    fn migrations_after(&self, installed: usize) -> Vec<String> {
        let sql = |index| {
            let names = format!("'{{{}}}'::name[]", created_names(&MIGRATIONS[..=index]).join(","));
            self.schema.rewrite(MIGRATIONS[index]).replace(":own_names", &names)
        };
        (installed..MIGRATIONS.len()).map(sql).collect()
    }

    fn create_schema_sql(&self) -> String {
        include_str!("sql/create_schema.sql").replace(":name", self.schema())
    }

    /// The schema's own objects tell its version, since a schema-only dump or a test runner's
    /// `TRUNCATE` leaves the table of migrations empty.
    pub(crate) async fn installed_version(&self, connection: &mut PgConnection) -> Result<usize> {
        let version = match self.number(connection, include_str!("sql/least_version.sql")).await? {
            version @ (0 | 1) => version,
            _ => self.number(connection, "SELECT forebay.schema_version()").await?,
        };
        Ok(version.try_into().unwrap_or(0))
    }

    async fn number(&self, connection: &mut PgConnection, sql: &'static str) -> Result<i32> {
        let rows = sqlx::raw_sql(self.schema.sql(sql)).fetch_all(connection).await?;
        Ok(rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?)
    }
}

/// The names of the functions, types and tables that these migrations create.
fn created_names(migrations: &[&'static str]) -> Vec<&'static str> {
    let statements = migrations.iter().flat_map(|sql| sql.lines());
    let names = statements.filter_map(|line| {
        let (sort, rest) = line.strip_prefix("CREATE ")?.split_once(" forebay.")?;
        let sort = sort.trim_start_matches("OR REPLACE ").trim_start_matches("UNLOGGED ");
        let name = rest.split([' ', '(']).next();
        name.filter(|_| matches!(sort, "FUNCTION" | "TYPE" | "DOMAIN" | "TABLE"))
    });
    BTreeSet::from_iter(names).into_iter().collect()
}

fn check_version(schema: &str, installed: usize, needed: usize) -> Result<()> {
    let found = match installed {
        // Old processes keep running through a deploy, unless `check_program` stops them.
        _ if installed >= needed => return Ok(()),
        0 => format!("Forebay is not installed in schema {schema}"),
        _ => format!("schema {schema} is at version {installed}, but this program needs {needed}"),
    };
    Err(Error::new(ErrorKind::Setup, found).with_remedy("run `forebay migrate`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_schema_is_refused_and_a_newer_one_is_not() {
        let error = check_version("jobs", 1, 2).unwrap_err().to_string();
        assert_eq!(
            error,
            "schema jobs is at version 1, but this program needs 2; run `forebay migrate`"
        );
        assert!(check_version("jobs", 2, 2).and(check_version("jobs", 3, 2)).is_ok());
    }
}
