//! The handler that acts out each job's behaviour, and writes it in the journal.

use std::time::Duration;

use forebay::{Batch, Context, Failure};
use nix::sys::signal::{Signal, raise};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::clock::{self, MILLISECOND, Micros};
use crate::effects::{self, Connections};
use crate::job::{Batched, Behaviour, Manner, OUTLAST, RETRY, Spec, error_of};
use crate::journal::{Event, Pen, Run};
use crate::queues::SLOW;

const LINGER: Duration = Duration::from_secs(1);
/// A poison job waits this long, so that the jobs that were read with it have started.
const FUSE: Duration = Duration::from_millis(50);
/// How far the workers of the slow queue stay behind its producers.
const LAG: Micros = 1500 * MILLISECOND;

pub(crate) struct Tools {
    pub(crate) pen: Pen,
    pub(crate) connections: Connections,
}

/// The outcome is in the journal before the worker hears of it, so a job that was settled with no
/// success there is lost.
pub(crate) async fn handle(spec: Spec, cx: Context<Tools>) -> Result<(), Failure> {
    let mut run = cx.state().pen.start(spec.serial, cx.id(), cx.attempt());
    if spec.features.tracked {
        // A fault may refuse this, and the job need not care.
        drop(cx.report_progress(cx.attempt()).await);
        cx.set_output((spec.serial, cx.attempt()))?;
    }
    let is_cancelled = tokio::select! {
        biased;
        () = take_time(spec, cx.attempt()) => false,
        () = cx.cancelled() => true,
    };
    let outcome = match spec.behaviour {
        _ if is_cancelled => Event::Stopped,
        Behaviour::Transact(manner) => match effects::transact(spec, manner, &cx, &mut run).await {
            Ok(answer) => return answer,
            Err(_) => Event::Failed,
        },
        Behaviour::Retry if cx.attempt() < spec.behaviour.attempts() => Event::Failed,
        Behaviour::Snooze if fastrand::bool() => Event::Snoozed,
        Behaviour::Poison => unreachable!("SIGKILL answered {:?}", raise(Signal::SIGKILL)),
        Behaviour::Refuse => Event::Refused,
        Behaviour::Exhaust | Behaviour::Linger => Event::Failed,
        _ => Event::Succeeded,
    };
    end(run, outcome, || error_of(spec.serial, cx.attempt()))
}

/// Each job behaves as it would alone, and gets its own outcome.
pub(crate) async fn handle_batch(batch: Batch<Batched, Tools>) -> Result<(), Failure> {
    let mut runs = JoinSet::new();
    for (&Batched(spec), cx) in batch.iter() {
        let cx = cx.clone();
        runs.spawn(async move { (handle(spec, cx.clone()).await, cx) });
    }
    for (result, cx) in runs.join_all().await {
        result.unwrap_or_else(|failure| batch.fail(&cx, failure));
    }
    Ok(())
}

async fn take_time(spec: Spec, attempt: u32) {
    if spec.queue == SLOW {
        sleep(Duration::from_micros((spec.placed_at + LAG).saturating_sub(clock::now()))).await;
    }
    match spec.behaviour {
        Behaviour::Dawdle => sleep(Duration::from_millis(20)).await,
        Behaviour::Transact(Manner::Careless) => sleep(2 * RETRY).await,
        Behaviour::Linger if attempt < spec.behaviour.max_attempts() => sleep(LINGER).await,
        Behaviour::Poison => sleep(FUSE).await,
        Behaviour::Bystander => sleep(5 * FUSE).await,
        Behaviour::Outlast => sleep(OUTLAST).await,
        Behaviour::Hang if attempt == 1 => std::future::pending().await,
        _ => {}
    }
}

fn end(mut run: Run, outcome: Event, error: impl Fn() -> String) -> Result<(), Failure> {
    run.end(outcome);
    match outcome {
        Event::Succeeded => Ok(()),
        Event::Snoozed => Err(Failure::snooze(RETRY)),
        Event::Refused => Err(Failure::permanent(error())),
        _ => Err(Failure::retry_in(RETRY, error())),
    }
}
