//! Where Postgres is, and how Forebay opens connections of its own.

use std::fmt;
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection};
use url::Url;

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};

/// sqlx has no timeout of its own, so a silent link would hang for good.
const CONNECT_LIMIT: Duration = Duration::from_secs(3);

/// sqlx ignores any other key, and logs its value, which may be a secret.
const URL_KEYS: &[&str] = &[
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "ssl-mode",
    "ssl-root-cert",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "statement-cache-capacity",
    "user",
];

/// A Postgres database, and the schema in it that holds Forebay's tables.
///
/// Make one from a URL, or from an existing pool with `Database::from(&pool)`, which copies the
/// pool's settings and takes none of its connections.
#[derive(Clone)]
pub struct Database {
    options: PgConnectOptions,
    client: Client,
}

impl Database {
    /// Reads a `postgres://` URL. It does not connect yet.
    pub fn new(url: &str) -> Result<Self> {
        let wrong = |why: &dyn fmt::Display| {
            Error::invalid(format!(
                "the Postgres URL is wrong ({why}); write postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
                 with special characters percent-encoded"
            ))
        };
        let mut url = Url::parse(url.trim()).map_err(|error| wrong(&error))?;
        if !matches!(url.scheme(), "postgres" | "postgresql") || url.cannot_be_a_base() {
            return Err(wrong(&"it does not start with postgres://"));
        }
        // A bare `/`, `?` or `#` in a password makes its halves read as a host and a database,
        // and errors name those.
        let misplaced = url.query_pairs().any(|(key, _)| key.contains('@'));
        if misplaced || url.path().contains('@') || url.fragment().is_some() {
            return Err(wrong(&"it has a stray @ or #"));
        }
        let (known, unknown): (Vec<_>, Vec<_>) = url
            .query_pairs()
            .into_owned()
            .partition(|(key, _)| URL_KEYS.contains(&key.as_str()) || key.starts_with("options["));
        for (key, _) in unknown {
            tracing::warn!(?key, "ignoring an unsupported key in the Postgres URL");
        }
        url.query_pairs_mut().clear().extend_pairs(known);
        Ok(PgConnectOptions::from_url(&url).map_err(|error| wrong(&error))?.into())
    }

    /// Uses another schema than `forebay`. See [`Client::in_schema`].
    pub fn in_schema(self, name: &str) -> Result<Self> {
        Ok(Self { client: Client::in_schema(name)?, ..self })
    }

    /// The client for this database's schema.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The options that it connects with, for making a pool.
    pub fn connect_options(&self) -> &PgConnectOptions {
        &self.options
    }

    /// Opens a connection, or says within three seconds why it cannot.
    pub async fn connect(&self) -> Result<PgConnection> {
        let address = self.address();
        let unreachable = |why: &dyn fmt::Display| {
            Error::new(
                ErrorKind::Postgres,
                format!("cannot reach Postgres at {address} ({why}); start it, or correct its URL"),
            )
        };
        let error = match tokio::time::timeout(CONNECT_LIMIT, self.options.connect()).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(sqlx::Error::Io(error))) => return Err(unreachable(&error)),
            Ok(Err(error @ sqlx::Error::Database(_))) => Error::from(error),
            Ok(Err(error)) => return Err(unreachable(&error)),
            Err(_) => return Err(unreachable(&"no answer")),
        };
        Err(match error.sqlstate() {
            Some("28000" | "28P01" | "3D000") => Error::new(
                ErrorKind::Setup,
                format!("{error} at {address}; correct the user, password or database in its URL"),
            ),
            _ => error,
        })
    }

    fn address(&self) -> String {
        match self.options.get_socket() {
            Some(folder) => folder.display().to_string(),
            None => format!("{}:{}", self.options.get_host(), self.options.get_port()),
        }
    }
}

impl From<PgConnectOptions> for Database {
    fn from(options: PgConnectOptions) -> Self {
        let name = options.get_application_name().unwrap_or("forebay").to_owned();
        // PgBouncer refuses this start-up parameter, which Postgres has not needed since version 12.
        let options = options.extra_float_digits(None);
        Self {
            options: options.application_name(&name).disable_statement_logging(),
            client: Client::new(),
        }
    }
}

impl From<&sqlx::PgPool> for Database {
    fn from(pool: &sqlx::PgPool) -> Self {
        PgConnectOptions::clone(&pool.connect_options()).into()
    }
}

// By hand, because the options' own `Debug` shows the password.
impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database")
            .field("address", &self.address())
            .field("schema", &self.client.schema())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_error_or_debug_output_shows_the_password() {
        let database = Database::new("postgres://app:hunter2@127.0.0.1/shop?sslpassword=hunter2");
        assert!(!format!("{:?}", database.unwrap()).contains("hunter2"));
        for url in [
            "postgres://app:hunter2@127.0.0.1:port/shop",
            "postgres://app:12/hunter2@127.0.0.1/shop",
            "postgres://app:12?hunter2@127.0.0.1/shop",
            "postgres://app:12#hunter2@127.0.0.1/shop",
            "mysql://app:hunter2@127.0.0.1/shop",
            "app:hunter2@127.0.0.1",
        ] {
            let error = Database::new(url).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
    }
}
