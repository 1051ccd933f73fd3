//! Runs [`queries`] for a command.

use anyhow::{Result, anyhow};
use forebay::Client;
use sqlx::PgConnection;

use super::with_postgres;
use crate::exit::usage;
use crate::queries;
use crate::settings::Settings;

/// Like [`with_postgres`]. `more_time` is the flag with which a slow search can be let finish.
pub(super) async fn inquire<T>(
    settings: &Settings,
    more_time: Option<&str>,
    call: impl AsyncFnOnce(&Client, &mut PgConnection) -> Result<T>,
) -> Result<T> {
    let result = with_postgres(settings, async |client, db| Ok(call(client, db).await)).await?;
    result.map_err(|error| match (error.downcast(), more_time) {
        (Ok(queries::Error::Invalid(why)), _) => usage(why),
        (Ok(queries::Error::Forebay(error)), _) => error.into(),
        (Ok(slow @ queries::Error::TooSlow), Some(flag)) => anyhow!("{slow}, or add {flag}"),
        (Ok(error), _) => error.into(),
        (Err(other), _) => other,
    })
}
