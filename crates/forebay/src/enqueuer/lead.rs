//! Lead: the advisory lock, and the one connection that holds it.
//!
//! Everything that the leader commits goes through that connection, so a deposed leader can
//! change nothing.

use std::time::Duration;

use sqlx::Row;
use tokio::time::Instant;

use crate::database::Database;
use crate::error::{Error, ErrorKind, Result};
use crate::inspect::probe::finds_transaction_pooler;
use crate::session::{
    DEADLOCK, LOCK_TIMEOUT, STATEMENT_TIMEOUT, Session, UNIQUE_VIOLATION, within,
};

pub(super) const STAND_EVERY: Duration = Duration::from_millis(250);
const DEPOSE_EVERY: Duration = Duration::from_secs(2);
const WRITABLE_EVERY: Duration = Duration::from_secs(1);
/// In failed turns, of which a lock makes four a second.
const WARN_AFTER: u32 = 8;
const WARN_EVERY: u32 = 120;

/// The server cancels a statement after this long, so that a longer silence means a dead link.
const STATEMENT_LIMIT: Duration = Duration::from_secs(2);
const LONGEST_STATEMENT_LIMIT: Duration = Duration::from_secs(600);
const ANSWER_MARGIN: Duration = Duration::from_secs(1);

pub(super) struct Candidate {
    session: Session,
    depose_at: Instant,
}

impl Candidate {
    pub(super) async fn connect(database: &Database) -> Result<Self> {
        let mut session = Session::open(database, STATEMENT_LIMIT + ANSWER_MARGIN).await?;
        let mut other = database.connect().await?;
        let probe = finds_transaction_pooler(&mut session.connection, &mut other);
        if within(session.limit, probe).await? {
            return Err(pooled());
        }
        within(session.limit, database.client().check_schema(&mut session.connection)).await?;
        let name = format!("forebay enqueuer {}", crate::process::name());
        let configure = session
            .query(include_str!("sql/configure.sql"))
            .bind(name)
            .bind(millis(STATEMENT_LIMIT));
        session.execute(configure).await?;
        Ok(Self { session, depose_at: Instant::now() + DEPOSE_EVERY })
    }

    /// Tries once to take the lock.
    pub(super) async fn stand(mut self) -> Result<Result<Lock, Self>> {
        let row = self.session.row(self.session.query(include_str!("sql/stand.sql"))).await?;
        match row.try_get(0)? {
            None => Err(read_only()),
            Some(true) => Ok(Ok(Lock {
                session: self.session,
                statement_limit: STATEMENT_LIMIT,
                writable_at: Instant::now(),
                failures: 0,
            })),
            Some(false) => {
                if Instant::now() >= self.depose_at {
                    self.depose_at = Instant::now() + DEPOSE_EVERY;
                    self.session
                        .execute(self.session.query(include_str!("sql/depose.sql")))
                        .await?;
                }
                Ok(Err(self))
            }
        }
    }
}

/// The connection that holds the lock. Dropping it steps down.
pub(super) struct Lock {
    pub(super) session: Session,
    statement_limit: Duration,
    /// When the session was last seen to be writable.
    writable_at: Instant,
    /// How many turns in a row have failed.
    failures: u32,
}

impl Lock {
    /// Takes a turn's result. A statement that the server itself gave up on has changed nothing,
    /// and is tried again. After any other error the outcome is unknown, so the term must end.
    pub(super) async fn recover(&mut self, result: Result<()>) -> Result<()> {
        let limit = match result.as_ref().map_err(Error::sqlstate) {
            Ok(()) => STATEMENT_LIMIT,
            // Slow, not stuck: a long-open transaction can leave millions of dead rows to skip.
            Err(Some(STATEMENT_TIMEOUT)) => (self.statement_limit * 2).min(LONGEST_STATEMENT_LIMIT),
            Err(Some(LOCK_TIMEOUT | DEADLOCK | UNIQUE_VIOLATION)) => self.statement_limit,
            Err(_) => return result,
        };
        self.failures = if result.is_ok() { 0 } else { self.failures.wrapping_add(1) };
        match result {
            Err(error) if self.failures % WARN_EVERY == WARN_AFTER => {
                tracing::warn!(%error, "held up; look for a session that locks Forebay's tables");
            }
            Err(error) => tracing::debug!(%error, "trying again"),
            Ok(()) => {}
        }
        if limit != self.statement_limit {
            let set = self
                .session
                .query("SELECT set_config('statement_timeout', $1, false)")
                .bind(millis(limit));
            self.session.execute(set).await?;
            (self.statement_limit, self.session.limit) = (limit, limit + ANSWER_MARGIN);
        }
        self.confirm_writable().await
    }

    /// Well inside the idle timeout that ends a silent leader's session.
    pub(super) fn confirm_at(&self) -> Instant {
        self.writable_at + WRITABLE_EVERY
    }

    /// An idle leader only reads, so it would sit on a demoted server while jobs go to the new one.
    async fn confirm_writable(&mut self) -> Result<()> {
        if Instant::now() >= self.confirm_at() {
            let ask = self.session.query("SELECT current_setting('transaction_read_only') = 'on'");
            if self.session.row(ask).await?.try_get(0)? {
                return Err(read_only());
            }
            self.writable_at = Instant::now();
        }
        Ok(())
    }
}

/// Under a transaction pooler two enqueuers could both win the lock.
fn pooled() -> Error {
    let why = "the Postgres URL leads to a pooler in transaction mode, where the enqueuer's lock cannot \
               work; connect it directly, or in session mode";
    Error::new(ErrorKind::Setup, why)
}

/// After a failover, a new connection may find the new primary.
fn read_only() -> Error {
    Error::new(ErrorKind::Postgres, "Postgres is read-only; the URL must lead to the primary")
}

fn millis(span: Duration) -> String {
    span.as_millis().to_string()
}
