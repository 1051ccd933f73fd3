//! Limits and pauses, for a queue or its tenants.

use std::time::{Duration, SystemTime};

use sqlx::PgConnection;

use crate::client::Client;
use crate::error::{Error, Result};
use crate::job::limits;

/// Whose jobs a limit or a pause is for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Scope<'a> {
    /// All of the queue's jobs, together.
    Queue,
    /// Each tenant's jobs, unless that tenant has such a limit of its own. It cannot be paused.
    EachTenant,
    /// One tenant's jobs.
    Tenant(&'a str),
}

impl<'a> Scope<'a> {
    fn checked(self) -> Result<Option<&'a str>> {
        match self {
            Self::Queue => Ok(None),
            Self::EachTenant => Ok(Some("*")),
            Self::Tenant("") => Err(Error::invalid("tenant must not be empty")),
            Self::Tenant(name) => limits::check_tenant(name).map(|()| Some(name)),
        }
    }
}

/// What [`Client::set_limits`] stores. Limits hold across all workers.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[must_use]
pub struct Limits {
    concurrency: Option<u32>,
    rate: Option<(u32, Duration)>,
}

impl Limits {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// At most this many jobs run at once: from 1 to 1,000,000.
    pub fn concurrency(self, jobs: u32) -> Self {
        Self { concurrency: Some(jobs), ..self }
    }

    /// Starts this many attempts in each period, evenly spaced, retries included. After a rest,
    /// only a tenth of a second's worth, plus one, start at once.
    pub fn rate(self, attempts: u32, per: Duration) -> Self {
        Self { rate: Some((attempts, per)), ..self }
    }
}

/// The limits and the pause of one scope, as they are stored.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct FlowRule {
    tenant: Option<String>,
    limits: Limits,
    paused: bool,
    paused_until: Option<SystemTime>,
}

impl FlowRule {
    /// Whose jobs it is for.
    pub fn scope(&self) -> Scope<'_> {
        match self.tenant.as_deref() {
            None => Scope::Queue,
            Some("*") => Scope::EachTenant,
            Some(name) => Scope::Tenant(name),
        }
    }

    /// See [`Limits::concurrency`].
    pub fn concurrency(&self) -> Option<u32> {
        self.limits.concurrency
    }

    /// See [`Limits::rate`].
    pub fn rate(&self) -> Option<(u32, Duration)> {
        self.limits.rate
    }

    /// Whether its jobs are held back.
    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// When its pause ends by itself, if it has such a pause.
    pub fn paused_until(&self) -> Option<SystemTime> {
        self.paused_until
    }
}

impl Client {
    /// Replaces a scope's limits; [`Limits::new`] removes them. They apply a moment after the
    /// commit. A value out of range is refused by Postgres, which aborts an open transaction.
    pub async fn set_limits(
        &self,
        connection: &mut PgConnection,
        queue: &str,
        scope: Scope<'_>,
        limits: Limits,
    ) -> Result<()> {
        limits::check_queue(queue)?;
        let set = "SELECT forebay.set_limits($1, $2, $3, $4, make_interval(secs => $5))";
        sqlx::query(self.schema.sql(set))
            .bind(queue)
            .bind(scope.checked()?)
            .bind(limits.concurrency.map(i64::from))
            .bind(limits.rate.map(|(attempts, _)| i64::from(attempts)))
            .bind(limits.rate.map(|(_, per)| per.as_secs_f64().min(1e9)))
            .execute(connection)
            .await?;
        Ok(())
    }

    /// Starts no more of a queue's or a tenant's jobs. Those that are running go on.
    pub async fn pause(
        &self,
        connection: &mut PgConnection,
        queue: &str,
        scope: Scope<'_>,
    ) -> Result<()> {
        self.switch("SELECT forebay.pause($1, $2)", connection, queue, scope).await
    }

    /// Like [`pause`](Self::pause), but it ends by itself after `span`, which is from a millisecond
    /// to 365 days. Either of the two replaces an earlier pause of the same scope.
    pub async fn pause_for(
        &self,
        connection: &mut PgConnection,
        queue: &str,
        scope: Scope<'_>,
        span: Duration,
    ) -> Result<()> {
        limits::check_queue(queue)?;
        let pause =
            "SELECT forebay.pause($1, $2, statement_timestamp() + make_interval(secs => $3))";
        let pause = sqlx::query(self.schema.sql(pause)).bind(queue).bind(scope.checked()?);
        pause.bind(limits::seconds("a pause", span)?).execute(connection).await?;
        Ok(())
    }

    /// Undoes a [`pause`](Self::pause) of the same scope.
    pub async fn resume(
        &self,
        connection: &mut PgConnection,
        queue: &str,
        scope: Scope<'_>,
    ) -> Result<()> {
        self.switch("SELECT forebay.resume($1, $2)", connection, queue, scope).await
    }

    async fn switch(
        &self,
        sql: &'static str,
        connection: &mut PgConnection,
        queue: &str,
        scope: Scope<'_>,
    ) -> Result<()> {
        limits::check_queue(queue)?;
        let switch = sqlx::query(self.schema.sql(sql)).bind(queue).bind(scope.checked()?);
        switch.execute(connection).await?;
        Ok(())
    }

    /// A queue's limits and pauses, its own first.
    pub async fn flow_rules(
        &self,
        connection: &mut PgConnection,
        queue: &str,
    ) -> Result<Vec<FlowRule>> {
        type Columns = (Option<String>, Option<i32>, Option<i32>, Option<f64>, bool, Option<f64>);
        limits::check_queue(queue)?;
        let read = "SELECT tenant, concurrency, rate, extract(epoch FROM per)::float8, paused, \
                    extract(epoch FROM paused_until)::float8 \
                    FROM forebay.flow_rules WHERE queue = $1 ORDER BY tenant <> '*' NULLS FIRST, tenant";
        let rule = |(tenant, concurrency, rate, per, paused, until): Columns| {
            let span = |seconds| Duration::try_from_secs_f64(seconds).ok();
            let per = per.and_then(span);
            let paused_until = until.and_then(span).map(|span| SystemTime::UNIX_EPOCH + span);
            let (concurrency, rate) =
                (concurrency.map(i32::unsigned_abs), rate.map(i32::unsigned_abs));
            FlowRule {
                tenant,
                limits: Limits { concurrency, rate: rate.zip(per) },
                paused,
                paused_until,
            }
        };
        let rows = sqlx::query_as(self.schema.sql(read)).bind(queue).fetch_all(connection).await?;
        Ok(rows.into_iter().map(rule).collect())
    }
}
