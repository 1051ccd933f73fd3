//! What the commands that find jobs have in common.

use std::time::Duration;

use forebay::{JobFilter, Paging, Precision};
use jiff::Timestamp;

use crate::output;

/// What a job in any state can be found by.
#[derive(clap::Args)]
pub(crate) struct CommonFilter {
    /// Only jobs of this queue
    #[arg(long, value_name = "NAME")]
    pub(crate) queue: Option<String>,
    /// Only jobs of this kind
    #[arg(long)]
    pub(crate) kind: Option<String>,
    /// Only jobs of this tenant
    #[arg(long, value_name = "NAME")]
    pub(crate) tenant: Option<String>,
    /// Only jobs whose payload contains this JSON object, such as '{"user_id": 7}', or this text
    #[arg(long, value_name = "JSON|TEXT", allow_negative_numbers = true)]
    pub(crate) payload: Option<String>,
}

/// The filters of `job list`, which the commands that change many jobs take too.
#[derive(clap::Args)]
pub(crate) struct JobFlags {
    #[command(flatten)]
    common: CommonFilter,
    /// Only jobs in this state; completed and cancelled ones are kept only by tracking or history
    #[arg(long, value_parser = JobFilter::STATES)]
    state: Option<String>,
    /// Only jobs whose last error has this text, in either case
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Only jobs that ended, or else were enqueued, from this time on: 2h for two hours ago, or 2030-01-31T09:00Z
    #[arg(long, value_name = "TIME", value_parser = unix_time)]
    since: Option<f64>,
    /// Only jobs that ended, or else were enqueued, before this time
    #[arg(long, value_name = "TIME", value_parser = unix_time)]
    until: Option<f64>,
}

impl From<JobFlags> for JobFilter {
    fn from(flags: JobFlags) -> Self {
        let mut filter = Self::default();
        CommonFilter {
            queue: filter.queue,
            kind: filter.kind,
            tenant: filter.tenant,
            payload: filter.payload,
        } = flags.common;
        (filter.state, filter.error) = (flags.state, flags.error);
        (filter.since, filter.until) = (flags.since, flags.until);
        filter
    }
}

/// Reads a point in time, or how long ago it was.
fn unix_time(text: &str) -> Result<f64, &'static str> {
    let seconds = |time: Timestamp| time.as_duration().as_secs_f64();
    let ago = |span: Duration| (seconds(Timestamp::now()) - span.as_secs_f64()).max(0.0);
    text.parse().map(seconds).or_else(|_| crate::duration::parse(text).map(ago)).map_err(|_| {
        "write how long ago, such as 90m or 7d, or a time with its offset, such as 2030-01-31T09:00Z"
    })
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Pages {
    /// Start after this id, where the last page ended
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    after: Option<i64>,
    /// At most this many, up to 10000
    #[arg(long, value_name = "N", default_value_t = Paging::default().limit)]
    limit: u32,
    /// Give up a search that takes longer; 0s never does [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    search_timeout: Option<Duration>,
}

impl Pages {
    pub(crate) fn to_paging(self) -> Paging {
        let mut paging = Paging::default();
        (paging.after, paging.limit) = (self.after, self.limit);
        paging.timeout = self.search_timeout.unwrap_or(paging.timeout);
        paging
    }

    /// Says how to go on. This goes to standard error, so that standard output holds only the table.
    pub(crate) fn note_next(next: Option<i64>) {
        if let Some(id) = next {
            output::note(&format!("There are more; add --after {id} for the next page."));
        }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Counting {
    /// Read every row, where a large table would be sampled
    #[arg(long)]
    exact: bool,
}

impl Counting {
    /// Goes under a table that has estimates.
    pub(crate) const FOOTNOTE: &str = "~ is an estimate from a sample; --exact counts every job.";

    pub(crate) fn precision(self) -> Precision {
        if self.exact { Precision::Exact } else { Precision::Quick }
    }
}
