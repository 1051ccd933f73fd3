//! The job that every benchmark runs.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use forebay::{Job, NewJob};
use serde::{Deserialize, Serialize};

use super::features::Features;
use super::scratch::Scratch;
use crate::flags::IfGiven;

/// The most jobs of one benchmark. The worker keeps a bit for each.
pub(super) const MOST_JOBS: u64 = 100_000_000;
/// The most jobs, and about the most bytes, in one transaction.
const CHUNK: (u64, u64) = (5000, 8 << 20);
/// The length of a payload with no padding and a six-digit number.
const BARE_BYTES: u64 = 27;

#[derive(Deserialize, Serialize)]
pub(super) struct Noop {
    /// Its number, from 0.
    pub(super) i: u64,
    /// When it became due, if it is timed. Both ends read this machine's clock.
    pub(super) t: u64,
    pad: String,
}

impl Job for Noop {
    const KIND: &'static str = "noop";
}

pub(super) fn now_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO).as_micros() as u64
}

pub(super) fn queue_names(queues: u64) -> impl Iterator<Item = String> {
    (0..queues).map(queue_name)
}

fn queue_name(number: u64) -> String {
    format!("bench{number}")
}

#[derive(clap::Args, Clone, Copy)]
pub(super) struct Load {
    /// The size of each job's JSON
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(BARE_BYTES..=1_000_000))]
    payload_bytes: u64,
    /// Spread the jobs over this many queues
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=1000))]
    pub(super) queues: u64,
    /// Spread the jobs over this many order keys
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MOST_JOBS))]
    order_keys: Option<u64>,
    /// Spread the jobs over this many tenants
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MOST_JOBS))]
    tenants: Option<u64>,
    /// Only `drain` has flags for these.
    #[arg(skip)]
    pub(super) features: Features,
}

impl Load {
    pub(super) fn job(self, i: u64, t: u64) -> NewJob {
        self.features
            .apply(NewJob::from(self.payload(i, t)), i)
            .queue(self.queue(i))
            .if_given(self.order_keys, |job, keys| job.order_key(format!("key{}", i % keys)))
            .if_given(self.tenants, |job, tenants| job.tenant(format!("tenant{}", i % tenants)))
    }

    pub(super) fn queue(self, i: u64) -> String {
        queue_name(i % self.queues)
    }

    pub(super) fn payload(self, i: u64, t: u64) -> Noop {
        // The padding is random, or Postgres would compress a large payload to nothing.
        static LETTERS: std::sync::LazyLock<String> =
            std::sync::LazyLock::new(|| (0..1_000_000).map(|_| fastrand::alphanumeric()).collect());
        Noop { i, t, pad: LETTERS[..(self.payload_bytes - BARE_BYTES) as usize].to_owned() }
    }

    /// Enqueues the jobs with these numbers, in as few transactions as the limits allow.
    pub(super) async fn enqueue(
        self,
        scratch: &Scratch,
        numbers: Range<u64>,
        mut done: impl FnMut(u64),
    ) -> Result<()> {
        let chunk = CHUNK.0.min(CHUNK.1 / self.payload_bytes);
        for from in numbers.clone().step_by(chunk as usize) {
            let numbers = from..numbers.end.min(from + chunk);
            let mut tx = scratch.pool.begin().await?;
            let jobs =
                scratch.client().enqueue_many(&mut tx, numbers.map(|i| self.job(i, 0))).await?;
            tx.commit().await?;
            done(jobs.len() as u64);
        }
        Ok(())
    }
}
