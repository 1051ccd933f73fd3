//! A statement in the form that every driver can run: all of its parameters are text.

use std::fmt;

use serde_json::Value;

/// One SQL statement and its parameters, for [`Outbox::run_statement`](crate::Outbox::run_statement).
///
/// Every parameter is `text`, which the SQL casts as it needs. The statement returns one row with
/// one `text` column, named `answer`.
pub struct Statement {
    sql: String,
    parameters: Vec<Option<String>>,
}

/// A parameter as text, and the type that the statement expects it to have.
pub(crate) struct Parameter {
    sql_type: String,
    text: Option<String>,
}

impl Statement {
    /// Puts a cast on every use of a parameter, so that the SQL means what it does with typed ones.
    pub(super) fn new(typed_sql: &str, parameters: Vec<Parameter>) -> Self {
        let mut pieces = typed_sql.split('$');
        let mut sql = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
            let number = &piece[..piece.len() - rest.len()];
            let index = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            sql += &match index.and_then(|index| parameters.get(index)) {
                Some(Parameter { sql_type, .. }) => format!("(${number}::text::{sql_type}){rest}"),
                None => format!("${piece}"),
            };
        }
        Self { sql, parameters: parameters.into_iter().map(|parameter| parameter.text).collect() }
    }

    /// The SQL, with placeholders from `$1`. It holds no text of yours but the schema's name, and
    /// there are only a few different ones, so a driver may prepare and cache them.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// The parameters in order. Bind each as `text`, and `None` as NULL.
    pub fn parameters(&self) -> impl ExactSizeIterator<Item = Option<&str>> {
        self.parameters.iter().map(Option::as_deref)
    }
}

// This is not derived, to keep payloads out of logs.
impl fmt::Debug for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement").field("sql", &self.sql).finish_non_exhaustive()
    }
}

impl Parameter {
    pub(super) fn new(sql_type: String, value: Value) -> Self {
        Self { sql_type, text: to_text(value) }
    }
}

/// Writes a scalar, or an array of scalars, as Postgres reads it.
fn to_text(value: Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        Value::Array(items) => {
            let quote =
                |text: String| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
            let items = items.into_iter().map(|item| to_text(item).map_or("NULL".into(), quote));
            Some(format!("{{{}}}", items.collect::<Vec<_>>().join(",")))
        }
        other => Some(other.to_string()),
    }
}
