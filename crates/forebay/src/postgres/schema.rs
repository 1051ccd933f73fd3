//! The name of the Postgres schema, and the rewriting that every SQL text passes before it is sent.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

use crate::error::{Error, Result};
use crate::job::{JOB_COLUMNS, KNOWN_OPTIONS};

const DEFAULT: &str = "forebay";
/// The version of the last migration that this program contains. `migrate.rs` must list as many.
pub(crate) const PROGRAM_VERSION: usize = 2;

/// A schema name that is safe to put into SQL. Clones share their cache.
#[derive(Clone)]
pub(crate) struct Schema {
    name: Arc<str>,
    /// Rewritten statements, by the address and length of their original text, so that a look-up
    /// need not read it. The texts are static, so the program's source bounds their number.
    statements: Arc<RwLock<HashMap<(usize, usize), SqlStr>>>,
}

impl Default for Schema {
    /// Applications may call `Client::new()` for every job, so all such clients share one cache.
    fn default() -> Self {
        static SHARED: LazyLock<Schema> =
            LazyLock::new(|| Schema { name: DEFAULT.into(), statements: Arc::default() });
        SHARED.clone()
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl Schema {
    pub(crate) fn new(name: &str) -> Result<Self> {
        // 48 leaves room for the notification channel, whose name is limited to 63 bytes.
        let valid = (1..=48).contains(&name.len())
            && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_')
            && !name.starts_with(|c: char| c.is_ascii_digit())
            && !name.starts_with("pg_");
        if !valid {
            return Err(Error::invalid(
                "schema must be 1 to 48 of a-z 0-9 _ and start with neither a digit nor pg_",
            ));
        }
        Ok(Self { name: name.into(), statements: Arc::default() })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Turns Forebay's SQL into plain SQL, by replacing these:
    ///
    /// - `forebay.` with this schema. That includes string literals, which is how each installation
    ///   gets lock keys and a notification channel of its own.
    /// - `:job_columns` with [`JOB_COLUMNS`].
    /// - `:columns_but_options` with the same, less `options`, for a move that changes those.
    /// - `:columns_but_queue` with the same, less `queue`.
    /// - `:known_options` with [`KNOWN_OPTIONS`], as a `text[]`.
    /// - `:program_version` with [`PROGRAM_VERSION`].
    pub(crate) fn rewrite(&self, text: &str) -> String {
        let text = text
            .replace(":job_columns", JOB_COLUMNS)
            .replace(":columns_but_options", JOB_COLUMNS.trim_end_matches(", options"))
            .replace(":columns_but_queue", &JOB_COLUMNS.replace(" queue,", ""))
            .replace(":known_options", &format!("'{{{}}}'::text[]", KNOWN_OPTIONS.join(",")))
            .replace(":program_version", &PROGRAM_VERSION.to_string());
        match self.name() {
            DEFAULT => text,
            name => text.replace("forebay.", &format!("\"{name}\".")),
        }
    }

    /// A statement that is ready to send. Only the first call for each text rewrites it.
    pub(crate) fn sql(&self, text: &'static str) -> SqlStr {
        let key = (text.as_ptr().addr(), text.len());
        if let Some(sql) = self.statements.read().unwrap_or_else(PoisonError::into_inner).get(&key)
        {
            return sql.clone();
        }
        let sql = AssertSqlSafe(Arc::<str>::from(self.rewrite(text))).into_sql_str();
        self.statements.write().unwrap_or_else(PoisonError::into_inner).insert(key, sql.clone());
        sql
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_word_is_quoted() {
        let sql = Schema::new("order").unwrap().rewrite("TABLE forebay.jobs");
        assert_eq!(sql, r#"TABLE "order".jobs"#);
    }

    #[test]
    fn a_text_and_its_own_beginning_are_cached_apart() {
        let (schema, text) = (Schema::new("a").unwrap(), "TABLE forebay.jobs LIMIT 1");
        assert_eq!(schema.sql(text).as_str(), r#"TABLE "a".jobs LIMIT 1"#);
        assert_eq!(schema.sql(&text[..18]).as_str(), r#"TABLE "a".jobs"#);
    }

    #[test]
    fn names_that_could_change_the_sql_are_refused() {
        for name in ["", "a\"b", "a'b", "a b", "Jobs", "1a", "pg_jobs", "a$$", &"a".repeat(49)] {
            assert!(Schema::new(name).is_err(), "{name:?}");
        }
    }
}
