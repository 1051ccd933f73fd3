//! The errors that a job has met.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::error::Result;

/// Why one attempt failed.
#[derive(Clone, Debug)]
pub struct AttemptError {
    pub(crate) attempt: u32,
    pub(crate) at: SystemTime,
    pub(crate) message: String,
}

impl AttemptError {
    /// Which attempt it was, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// When it failed.
    pub fn at(&self) -> SystemTime {
        self.at
    }

    /// Up to 2,000 characters of the error.
    pub fn message(&self) -> &str {
        &self.message
    }
}

/// Reads the columns of `forebay.history`.
pub(super) fn history(row: &PgRow) -> Result<Vec<AttemptError>> {
    let attempts: Vec<i32> = row.try_get("error_attempts")?;
    let times: Vec<f64> = row.try_get("error_times")?;
    let messages: Vec<String> = row.try_get("error_messages")?;
    let error = |((attempt, at), message): ((i32, f64), String)| AttemptError {
        attempt: attempt.unsigned_abs(),
        at: unix_time(at),
        message,
    };
    Ok(attempts.into_iter().zip(times).zip(messages).map(error).collect())
}

pub(crate) fn unix_time(seconds: f64) -> SystemTime {
    UNIX_EPOCH + Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
