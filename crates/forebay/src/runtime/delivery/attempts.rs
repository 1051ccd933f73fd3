//! Records failed attempts in Postgres. A failed attempt's entry may be acknowledged only after
//! that.

use std::borrow::Cow;
use std::time::Duration;

use sqlx::Row;

use crate::error::Result;
use crate::runtime::delivery::entry::EntryId;
use crate::runtime::postgres::identity::foreign_stream;
use crate::runtime::postgres::lazy_connection::LazyConnection;

/// The largest number of failures that one statement records.
pub(crate) const BATCH: usize = 1000;
const ERROR_CHARS: usize = 2000;

/// Returns a job to its queue at once, without using up an attempt.
pub(crate) const HAND_BACK: FailureKind = FailureKind::Snooze(Duration::ZERO);

pub(crate) static LEASE_EXPIRED: FailureKind =
    FailureKind::Lost(Cow::Borrowed("lease expired: the worker stopped, or lost its link"));

/// Why an attempt did not succeed. This decides whether it counts towards `max_attempts`.
#[derive(Clone, Debug)]
pub(crate) enum FailureKind {
    /// The handler failed, and the attempt counts. A delay, if given, replaces the backoff.
    Retry(String, Option<Duration>),
    /// The process that ran the handler is gone. The attempt counts, unless it was the job's last
    /// and another job may have crashed that process.
    Lost(Cow<'static, str>),
    /// The job is dead at once, even if it has attempts left.
    Permanent(String),
    /// The job is postponed by this long, and the attempt does not count.
    Snooze(Duration),
    /// A snooze, which also holds back the job's tenant for as long.
    PauseTenant(Duration),
    /// A snooze, which also holds back the job's queue for as long.
    PauseQueue(Duration),
    /// The worker has no handler for the job's kind. The attempt does not count, but the job is
    /// dead after a day of this.
    UnknownKind,
    /// The handler succeeded after calling `complete_in`. If the job's row still exists, the
    /// handler's transaction did not commit.
    Unconfirmed,
}

impl FailureKind {
    fn name(&self) -> &'static str {
        match self {
            Self::Retry(..) | Self::Unconfirmed => "retry",
            Self::Lost(_) => "lost",
            Self::Permanent(_) => "permanent",
            Self::Snooze(_) => "snooze",
            Self::PauseTenant(_) => "pause_tenant",
            Self::PauseQueue(_) => "pause_queue",
            Self::UnknownKind => "unknown_kind",
        }
    }

    pub(crate) fn message(&self) -> &str {
        match self {
            Self::Retry(message, _) | Self::Permanent(message) => message,
            Self::Lost(message) => message,
            Self::Snooze(_) | Self::PauseTenant(_) | Self::PauseQueue(_) => "snoozed",
            Self::Unconfirmed => "the transaction given to complete_in did not commit",
            Self::UnknownKind => "no worker on this queue has a handler for this kind",
        }
    }

    /// Whether the job is only put off, so that the attempt does not count and leaves no error.
    pub(crate) fn is_snooze(&self) -> bool {
        matches!(self, Self::Snooze(_) | Self::PauseTenant(_) | Self::PauseQueue(_))
    }

    pub(crate) fn delay(&self) -> Option<Duration> {
        match self {
            Self::Retry(_, delay) => *delay,
            Self::Snooze(delay) | Self::PauseTenant(delay) | Self::PauseQueue(delay) => {
                Some(*delay)
            }
            Self::Lost(_) | Self::Permanent(_) | Self::UnknownKind | Self::Unconfirmed => None,
        }
    }
}

/// Cuts an error message to the stored length, as the SQL function `add_error` does. It also replaces
/// NUL, which Postgres would reject along with the whole batch.
pub(crate) fn storable(error: &str) -> String {
    let excess = error.chars().count().saturating_sub(ERROR_CHARS);
    // A Python trace ends with its message.
    let kept: String = match excess > 0 && error.starts_with("Traceback (most recent call last)") {
        true => std::iter::once('…').chain(error.chars().skip(excess + 1)).collect(),
        false => error.chars().take(ERROR_CHARS).collect(),
    };
    kept.replace('\0', "\u{FFFD}")
}

/// What became of a job when its failure was recorded.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Outcome {
    Scheduled,
    Dead,
    Cancelled,
    /// The attempt had already ended, so nothing changed.
    LeaseLost,
    /// Another transaction has locked the job's row, so nothing was recorded. The entry must not be
    /// acknowledged yet.
    Locked,
}

pub(crate) struct FailureRecorder(LazyConnection);

impl FailureRecorder {
    pub(crate) fn new(lazy_connection: LazyConnection) -> Self {
        Self(lazy_connection)
    }

    /// Commits the failures durably, and returns each one's outcome. A repeat changes nothing.
    pub(crate) async fn end(&self, batch: &[(EntryId, &FailureKind)]) -> Result<Vec<Outcome>> {
        let failures = || batch.iter().map(|(_, failure)| failure);
        let query = self
            .0
            .query("SELECT place, state FROM forebay.end_attempts($1, $2, $3, $4, $5)")
            .bind(batch.iter().map(|(entry, _)| entry.epoch).collect::<Vec<_>>())
            .bind(batch.iter().map(|(entry, _)| entry.seq).collect::<Vec<_>>())
            .bind(failures().map(|failure| failure.name()).collect::<Vec<_>>())
            .bind(failures().map(|failure| failure.message()).collect::<Vec<_>>())
            .bind(
                failures().map(|failure| Some(failure.delay()?.as_secs_f64())).collect::<Vec<_>>(),
            );
        let mut outcomes = vec![Outcome::LeaseLost; batch.len()];
        for row in self.0.rows(query).await? {
            outcomes[row.try_get::<i64, _>(0)? as usize - 1] = match row.try_get(1)? {
                "scheduled" => Outcome::Scheduled,
                "dead" => Outcome::Dead,
                "cancelled" => Outcome::Cancelled,
                _ => Outcome::Locked,
            };
        }
        Ok(outcomes)
    }

    /// Fails unless this database is the one that feeds the queue's stream, whose watermark names
    /// `origin`. In any other database every attempt would seem to have ended already, and
    /// acknowledging its entry would lose the job.
    pub(crate) async fn confirm_feeds(&self, queue: &str, origin: &str) -> Result<()> {
        let row = self.0.row(self.0.query("SELECT forebay.origin()")).await?;
        if row.try_get::<&str, _>(0)? == origin { Ok(()) } else { Err(foreign_stream(queue)) }
    }
}
