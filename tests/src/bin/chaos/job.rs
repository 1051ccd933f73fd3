//! The suite's jobs: how each one behaves, and which features it uses.

use std::time::Duration;

use forebay::{Backoff, Job, NewJob};
use serde::{Deserialize, Serialize};

use crate::clock::{self, MILLISECOND, Micros};
use crate::queues::{PLAIN_QUEUES, QUEUES, TENANTS};

/// The workers' timeout, which ends a [`Behaviour::Hang`].
pub(crate) const TIMEOUT: Duration = Duration::from_secs(2);
/// For jobs whose handlers may wait for Postgres.
pub(crate) const LONG_TIMEOUT: Duration = Duration::from_secs(6);
pub(crate) const DELAY: Duration = Duration::from_millis(300);
pub(crate) const RETRY: Duration = Duration::from_millis(50);
/// How long a [`Behaviour::Outlast`] runs: more than two of the short leases.
pub(crate) const OUTLAST: Duration = Duration::from_secs(5);
/// The size of a [`Behaviour::Bulky`] job.
pub(crate) const BULK_BYTES: usize = 100_000;
/// One job in this many, of any behaviour, has a payload that Postgres stores apart from the job.
const LARGE_EVERY: u64 = 23;
const LARGE_BYTES: usize = 2500;
/// Longer than any run.
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum Behaviour {
    Succeed,
    /// Succeeds after a moment, so that faults find it running.
    Dawdle,
    /// Is enqueued for a little later.
    Delay,
    /// Fails twice, and then succeeds.
    Retry,
    /// Snoozes on the toss of a coin, since it cannot count uncharged runs.
    Snooze,
    /// Never returns from its first attempt.
    Hang,
    /// Fails permanently.
    Refuse,
    /// Fails until it is out of attempts.
    Exhaust,
    /// The same, slowly: an attempt that was taken back can wake while the next one runs. Its
    /// last attempt is quick, since last attempts that follow a loss run one at a time.
    Linger,
    /// Commits an effect and a follow-up job with its completion.
    Transact(Manner),
    /// Kills its worker's process. Only faults enqueue this one, and those below.
    Poison,
    /// Succeeds, unless a poison job kills its worker first.
    Bystander,
    /// Succeeds, if its worker renews its lease.
    Outlast,
    /// Succeeds, and has a large payload.
    Bulky,
}

/// How a handler uses `complete_in`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum Manner {
    Proper,
    /// Takes its time, and then commits and succeeds whatever `complete_in` says.
    Careless,
    /// In its first attempt, swallows an SQL error before it commits.
    Swallow,
    /// In its first attempt, succeeds without committing.
    Forget,
    /// Commits, and then returns an error.
    Regret,
}

impl Behaviour {
    pub(crate) fn max_attempts(self) -> u32 {
        match self {
            Self::Exhaust | Self::Linger | Self::Poison | Self::Bystander | Self::Outlast => 3,
            _ => 12,
        }
    }

    /// How many attempts it takes when nothing disturbs its workers.
    pub(crate) fn attempts(self) -> u32 {
        match self {
            Self::Hang | Self::Transact(Manner::Swallow | Manner::Forget) => 2,
            Self::Retry => 3,
            Self::Exhaust | Self::Linger | Self::Poison => self.max_attempts(),
            _ => 1,
        }
    }

    pub(crate) fn transacts(self) -> bool {
        matches!(self, Self::Transact(_))
    }
}

/// For how long a unique key is held.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) enum Hold {
    Unfinished,
    WholeRun,
    Debounce,
}

/// What a plain job lacks.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Features {
    pub(crate) unique: Option<(Hold, u64)>,
    pub(crate) order_key: Option<u64>,
    /// A place in [`TENANTS`].
    pub(crate) tenant: Option<usize>,
    pub(crate) priority: i32,
    pub(crate) tracked: bool,
    /// Private. The audit looks for this word in Redis.
    pub(crate) secret: bool,
    pub(crate) expires_in_ms: Option<u64>,
    /// Counted from its commit.
    pub(crate) cancel_in_ms: Option<u64>,
}

impl Features {
    fn are_none(&self) -> bool {
        *self == Self::default()
    }
}

/// A job's payload.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Spec {
    /// Names the job. Its id will not do: a crash can give a rolled-back job's id to another.
    pub(crate) serial: u64,
    pub(crate) behaviour: Behaviour,
    /// A place in [`QUEUES`].
    pub(crate) queue: usize,
    /// Just before its transaction began.
    pub(crate) placed_at: Micros,
    #[serde(default, skip_serializing_if = "Features::are_none")]
    pub(crate) features: Features,
}

impl Spec {
    pub(crate) fn plain(serial: u64, behaviour: Behaviour, queue: usize) -> Self {
        Self { serial, behaviour, queue, placed_at: 0, features: Features::default() }
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.features.are_none() && !self.behaviour.transacts()
    }

    /// Whether a batch handler runs it. None of those is slow, since a batch ends with its last job.
    pub(crate) fn is_batched(&self) -> bool {
        use Behaviour::{Dawdle, Exhaust, Refuse, Retry, Snooze, Succeed};
        self.is_plain()
            && self.queue < PLAIN_QUEUES
            && self.serial.is_multiple_of(4)
            && matches!(self.behaviour, Succeed | Dawdle | Retry | Snooze | Refuse | Exhaust)
    }

    pub(crate) fn deadline(&self) -> Option<Micros> {
        self.features.expires_in_ms.map(|span| self.placed_at + span * MILLISECOND)
    }
}

/// The payload of a job that a batch handler runs.
#[derive(Deserialize)]
pub(crate) struct Batched(pub(crate) Spec);

impl Job for Batched {
    const KIND: &'static str = "chaos.batched";
}

/// Handlers and the audit read only the [`Spec`].
#[derive(Serialize)]
struct Payload {
    #[serde(flatten)]
    spec: Spec,
    #[serde(skip_serializing_if = "Option::is_none")]
    bulk: Option<String>,
}

impl From<Spec> for NewJob {
    fn from(spec: Spec) -> Self {
        let bulk = match spec.behaviour {
            Behaviour::Bulky => Some("x".repeat(BULK_BYTES)),
            _ => spec.serial.is_multiple_of(LARGE_EVERY).then(|| "x".repeat(LARGE_BYTES)),
        };
        let kind = if spec.is_batched() { Batched::KIND } else { "chaos" };
        let mut job = NewJob::json(kind, Payload { spec, bulk }).queue(QUEUES[spec.queue]);
        // Most jobs state no number, and so have no options at all.
        if spec.behaviour.max_attempts() != Batched::MAX_ATTEMPTS {
            job = job.max_attempts(spec.behaviour.max_attempts());
        }
        job = match spec.behaviour {
            Behaviour::Delay => job.delay(DELAY),
            // With no jitter, jobs that were lost together come back together.
            Behaviour::Poison | Behaviour::Bystander | Behaviour::Outlast | Behaviour::Bulky => {
                job.backoff(Backoff::new(RETRY).max(RETRY))
            }
            _ => job,
        };
        if spec.is_plain() {
            return job;
        }
        let features = spec.features;
        job = patient(job).priority(features.priority);
        if let Some((hold, key)) = features.unique {
            let key = format!("{hold:?} {key}");
            job = match hold {
                Hold::Unfinished => job.unique_key(key),
                Hold::WholeRun => job.unique_for(key, DAY),
                Hold::Debounce => job.debounce(key),
            };
        }
        if let Some(key) = features.order_key {
            job = job.order_key(key.to_string());
        }
        if let Some(tenant) = features.tenant {
            job = job.tenant(TENANTS[tenant].0);
        }
        if let Some(deadline) = spec.deadline() {
            job = job.expires_at(clock::system_time(deadline));
        }
        if features.tracked {
            job = job.track_for(DAY);
        }
        if features.secret { job.private() } else { job }
    }
}

/// With a long timeout, and retries soon enough that an expired lease does not block a key for long.
pub(crate) fn patient(job: NewJob) -> NewJob {
    job.timeout(LONG_TIMEOUT).backoff(Backoff::new(RETRY).factor(1.0))
}

/// The error that one attempt returns, and no other.
pub(crate) fn error_of(serial: u64, attempt: u32) -> String {
    format!("attempt {attempt} of job {serial} failed")
}
