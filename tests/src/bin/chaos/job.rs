//! The suite's jobs: how each one behaves, and the handler that acts it out.

use std::time::Duration;

use forebay::{Context, Failure, NewJob};
use serde::{Deserialize, Serialize};

use crate::journal::{Event, Pen};

/// Every worker serves the first queue. Each of the others has one fleet to itself.
pub(crate) const QUEUES: [&str; 3] = ["shared", "left", "right"];

/// The workers' timeout, which ends a [`Behaviour::Hang`].
pub(crate) const TIMEOUT: Duration = Duration::from_secs(2);
const LINGER: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(50);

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
    /// The same, slowly: an attempt that was taken back can wake while the next one runs.
    Linger,
}

/// How many jobs in a thousand behave in each way. The rest succeed.
pub(crate) const MIX: &[(Behaviour, u32)] = &[
    (Behaviour::Dawdle, 50),
    (Behaviour::Delay, 10),
    (Behaviour::Retry, 20),
    (Behaviour::Snooze, 10),
    (Behaviour::Hang, 3),
    (Behaviour::Refuse, 10),
    (Behaviour::Exhaust, 5),
    (Behaviour::Linger, 15),
];

impl Behaviour {
    pub(crate) fn max_attempts(self) -> u32 {
        match self {
            Self::Exhaust => 3,
            Self::Linger => 2,
            _ => 12,
        }
    }

    /// How many attempts it takes when nothing disturbs its workers.
    pub(crate) fn attempts(self) -> u32 {
        match self {
            Self::Succeed | Self::Dawdle | Self::Delay | Self::Snooze | Self::Refuse => 1,
            Self::Hang => 2,
            Self::Retry => 3,
            Self::Exhaust | Self::Linger => self.max_attempts(),
        }
    }

    async fn act(self, attempt: u32) -> Event {
        match self {
            Self::Dawdle => tokio::time::sleep(Duration::from_millis(20)).await,
            Self::Linger => tokio::time::sleep(LINGER).await,
            Self::Hang if attempt == 1 => std::future::pending().await,
            _ => {}
        }
        match self {
            Self::Retry if attempt < self.attempts() => Event::Failed,
            Self::Snooze if fastrand::bool() => Event::Snoozed,
            Self::Refuse => Event::Refused,
            Self::Exhaust | Self::Linger => Event::Failed,
            _ => Event::Succeeded,
        }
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
}

impl From<Spec> for NewJob {
    fn from(spec: Spec) -> Self {
        let job = NewJob::json("chaos", spec)
            .queue(QUEUES[spec.queue])
            .max_attempts(spec.behaviour.max_attempts());
        match spec.behaviour {
            Behaviour::Delay => job.delay(Duration::from_millis(300)),
            _ => job,
        }
    }
}

/// An endless list of jobs, in which any one can be looked up.
#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub(crate) seed: u64,
    pub(crate) mix: &'static [(Behaviour, u32)],
}

impl Workload {
    pub(crate) fn job(&self, serial: u64) -> Spec {
        let mut rng = fastrand::Rng::with_seed(self.seed ^ serial.wrapping_mul(0x9e3779b97f4a7c15));
        let (lot, mut reach) = (rng.u32(..1000), 0);
        let drawn = self.mix.iter().find(|(_, share)| {
            reach += share;
            lot < reach
        });
        let behaviour = drawn.map_or(Behaviour::Succeed, |(behaviour, _)| *behaviour);
        Spec { serial, behaviour, queue: rng.usize(..QUEUES.len()) }
    }
}

/// The error that one attempt returns, and no other.
pub(crate) fn error_of(serial: u64, attempt: u32) -> String {
    format!("attempt {attempt} of job {serial} failed")
}

/// The outcome is in the journal before the worker hears of it, so a job that was settled with no
/// success there is lost.
pub(crate) async fn handle(spec: Spec, cx: Context<Pen>) -> Result<(), Failure> {
    let note = |event| cx.state().write(spec.serial, cx.id(), cx.attempt(), event);
    note(Event::Started);
    let outcome = spec.behaviour.act(cx.attempt()).await;
    note(outcome);
    match outcome {
        Event::Succeeded => Ok(()),
        Event::Snoozed => Err(Failure::snooze(RETRY)),
        Event::Refused => Err(Failure::permanent(error_of(spec.serial, cx.attempt()))),
        Event::Failed => Err(Failure::retry_in(RETRY, error_of(spec.serial, cx.attempt()))),
        Event::Started => unreachable!("a start is no outcome"),
    }
}
