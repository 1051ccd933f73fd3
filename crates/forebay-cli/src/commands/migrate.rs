//! `forebay migrate`

use anyhow::Result;
use forebay::Database;
use serde::Serialize;
use sqlx::Connection;

use crate::output::{self, Format};
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the SQL for another migration tool, and connect to nothing
    #[arg(long, conflicts_with = "json")]
    print: bool,
    /// With --print: the version that is installed, so that only later ones are printed
    #[arg(long, value_name = "VERSION", requires = "print")]
    from: Option<usize>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Migrated<'a> {
    schema: &'a str,
    applied: u64,
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    if args.print {
        return output::print(settings.client()?.migration_sql(args.from.unwrap_or(0)).trim_end());
    }
    let database = settings.database()?;
    let migrated =
        Migrated { schema: database.client().schema(), applied: apply(&database).await? };
    args.format.print(migrated, |Migrated { schema, applied }| match applied {
        0 => format!("Schema {schema} is up to date."),
        _ => format!("Applied {} to schema {schema}.", output::count(applied, "migration")),
    })
}

/// Returns how many migrations were missing.
pub(super) async fn apply(database: &Database) -> Result<u64> {
    let mut connection = database.connect().await?;
    let applied = database.client().migrate(&mut connection).await?;
    let _ = connection.close().await;
    Ok(applied as u64)
}
