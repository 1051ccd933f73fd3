//! The policy and the Sidekiq options of a kind's jobs, whoever enqueues them.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value, json};
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::client::Client;
use crate::error::{Error, Result};
use crate::job::Backoff;
use crate::job::limits;

/// How a kind's jobs run, unless a job says otherwise. [`Client::set_kind`] stores one.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct KindPolicy {
    pub(crate) max_attempts: Option<u32>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) backoff: Option<Backoff>,
    pub(crate) track_for: Option<Duration>,
}

impl KindPolicy {
    /// The defaults: 12 attempts, the worker's timeout, a backoff from 2 seconds, and no tracking.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each job this many attempts, at least 1.
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts: Some(max_attempts), ..self }
    }

    /// Tracks each job, as [`NewJob::track_for`](crate::NewJob::track_for) does.
    pub fn track_for(self, retention: Duration) -> Self {
        Self { track_for: Some(retention), ..self }
    }

    /// Fails an attempt that runs longer than this.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Waits like this between attempts.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff: Some(backoff), ..self }
    }

    /// Checks the limits, and returns the policy in the form that Postgres stores.
    pub(crate) fn to_stored(self) -> Result<Value> {
        let seconds = |name, span: Option<_>| span.map(|it| limits::seconds(name, it)).transpose();
        let fields = [
            ("max_attempts", json!(self.max_attempts.map(limits::attempts).transpose()?)),
            ("timeout", json!(seconds("timeout", self.timeout)?)),
            ("backoff", json!(self.backoff.map(Backoff::checked).transpose()?)),
            ("track_for", json!(seconds("track_for", self.track_for)?)),
        ];
        Ok(fields.into_iter().filter(|(_, value)| !value.is_null()).collect())
    }
}

/// What is known of a kind. Its policies have the names of `set_kind`'s arguments in SQL, with
/// durations in seconds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KindStatus {
    /// The kind.
    pub kind: String,
    /// What [`Client::set_kind`] has stored. It overrides what is declared.
    pub stored: Map<String, Value>,
    /// What its handler declares, in the worker that started last.
    pub declared: Map<String, Value>,
    /// What [`Client::set_sidekiq_options`] has stored.
    pub sidekiq_options: Option<Value>,
}

impl Client {
    /// Every kind that has a stored or a declared policy, or Sidekiq options, by name.
    pub async fn kinds(&self, connection: &mut PgConnection) -> Result<Vec<KindStatus>> {
        let list = sqlx::query_as(self.schema.sql(include_str!("list_kinds.sql")));
        let kinds = list.fetch_all(connection).await?.into_iter();
        let status = |(kind, Json(stored), Json(declared), sidekiq_options)| KindStatus {
            kind,
            stored,
            declared,
            sidekiq_options,
        };
        Ok(kinds.map(status).collect())
    }

    /// Replaces a kind's policy. It applies to every job that has no such option of its own, except
    /// that a job already in flight keeps its timeout for that attempt, and is not tracked.
    pub async fn set_kind(
        &self,
        connection: &mut PgConnection,
        kind: &str,
        policy: KindPolicy,
    ) -> Result<()> {
        limits::check_kind(kind)?;
        let set = sqlx::query(self.schema.sql(include_str!("set_kind.sql")));
        set.bind(kind).bind(policy.to_stored()?).execute(connection).await?;
        Ok(())
    }

    /// Replaces what a Ruby class would state with `sidekiq_options`, for the jobs of this kind or
    /// ActiveJob class that are handed off to Sidekiq. A job's own headers come first.
    ///
    /// `options` is a JSON object of at most 16 KiB, such as `json!({"retry": false})`, and an
    /// empty one removes them. Returns them as Sidekiq will get them.
    pub async fn set_sidekiq_options(
        &self,
        connection: &mut PgConnection,
        kind: &str,
        options: impl Serialize,
    ) -> Result<Value> {
        limits::check_kind(kind)?;
        let options = serde_json::to_value(options)
            .map_err(|error| Error::invalid(format!("Sidekiq options must be JSON: {error}")))?;
        let set = sqlx::query_scalar(self.schema.sql("SELECT forebay.set_sidekiq_options($1, $2)"));
        Ok(set.bind(kind).bind(options).fetch_one(connection).await?)
    }
}
