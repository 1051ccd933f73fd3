//! A job without a time or an identity: what `enqueue` and `cron set` have in common.

use anyhow::Result;
use forebay::NewJob;

use super::{IfGiven, Payload, Policy, Routing};

#[derive(clap::Args)]
pub(crate) struct Template {
    /// The job's kind, such as email.welcome
    // Absent only beside a flag that conflicts with it.
    #[arg(required = true)]
    kind: Option<String>,
    #[command(flatten)]
    payload: Payload,
    /// The queue
    #[arg(long, value_name = "NAME", default_value = "default")]
    queue: String,
    /// How many attempts it gets [default: 12]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    #[command(flatten)]
    routing: Routing,
    #[command(flatten)]
    policy: Policy,
}

impl Template {
    pub(crate) fn into_job(self) -> Result<NewJob> {
        let job = NewJob::json(self.kind.unwrap_or_default(), self.payload.read()?)
            .queue(self.queue)
            .if_given(self.max_attempts, NewJob::max_attempts)
            .if_given(self.policy.timeout, NewJob::timeout)
            .if_given(self.policy.to_backoff(), NewJob::backoff);
        self.routing.apply(job)
    }
}
