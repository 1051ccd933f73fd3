//! What every change shares. Each takes a JSON body, which no other site's form can send.
//!
//! The page reads a 4xx status as "nothing was changed", and any other failure as "unknown".

use std::time::Duration;

use axum::Json;
use forebay::Client;
use serde::Serialize;
use sqlx::PgConnection;

use super::Shared;
use super::refusal::Refusal;

/// No further batch starts after this long. The page then shows the progress, and asks again.
pub(super) const BULK_TIME: Duration = Duration::from_secs(2);
/// A statement that is left waiting for a lock would take effect long after it was given up.
pub(super) const BEGIN: &str = "BEGIN; SET LOCAL statement_timeout = '5s'";

pub(super) type Answer<T> = Result<Json<T>, Refusal>;

/// What one request's work on many jobs came to.
#[derive(Default, Serialize)]
pub(super) struct Progress {
    pub(super) done: usize,
    /// Jobs that could not be changed, and why one of them could not.
    pub(super) skipped: usize,
    pub(super) why_skipped: Option<String>,
    /// What the next request must send back to go on, or `None` at the end.
    pub(super) rest: Option<String>,
}

pub(super) async fn change<T>(
    app: &Shared,
    work: impl AsyncFnOnce(&Client, &mut PgConnection) -> Result<T, Refusal>,
) -> Answer<T> {
    let result = app.writing.turn().await?.run(work).await;
    // Even a failure may come after batches that were committed.
    app.answers.forget();
    app.sampler.catch_up().await;
    result.map(Json)
}

/// An id is sent as text, since a browser's numbers cannot hold every id.
pub(super) fn parse_id(id: &str) -> Result<i64, Refusal> {
    id.parse().map_err(|_| Refusal::invalid("a job's id is a whole number"))
}

/// Names every id for the log, with neighbours as a range, such as `3,7-9`.
pub(super) fn id_ranges(ids: &[i64]) -> String {
    let mut sorted = ids.to_vec();
    sorted.sort_unstable();
    let runs = sorted.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_id_is_named_in_order() {
        assert_eq!(id_ranges(&[9, 3, 8, 7, 12, 11]), "3,7-9,11-12");
    }
}
