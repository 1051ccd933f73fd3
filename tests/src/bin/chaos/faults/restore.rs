//! A snapshot of Postgres's disk is put back, while Redis keeps all that has happened since.

use std::fmt;
use std::fs;
use std::time::Duration;

use anyhow::Result;
use forebay_tests::standby::{Replication, Standby};
use nix::sys::signal::Signal;
use tokio::time::sleep;

use super::Aim;
use crate::actor::Actor;
use crate::clock::{self, Micros};
use crate::job::Behaviour;
use crate::queues::SPARE;
use crate::stage::Stage;
use crate::{planted, poll};

const JOBS: usize = 20;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Restore {
    /// The enqueuers see Postgres go down and come back.
    Watched,
    /// They are restarted too, and remember nothing.
    Unwatched,
}

/// The time whose commits a restore may have taken back. All others must stand.
#[derive(Clone, Copy)]
pub(crate) struct Undone {
    /// The snapshot holds every commit before this.
    pub(crate) from: Micros,
    /// When the restored server was up.
    pub(crate) to: Micros,
}

impl Undone {
    /// Whether the snapshot may lack a job's ending. A row is deleted some time after its run ends, so
    /// that goes even for an earlier ending, if the job's next start came after the snapshot.
    pub(crate) fn may_lack_ending(
        &self,
        ended_at: Micros,
        starts: impl IntoIterator<Item = Micros>,
    ) -> bool {
        let next_start = starts.into_iter().filter(|&at| at > ended_at).min();
        ended_at <= self.to && next_start.unwrap_or(ended_at) >= self.from
    }
}

/// It has fired if jobs were in flight in the snapshot, and died after it. In Redis they look
/// acknowledged, and their queue has had no job since, so nothing in its stream is amiss.
pub(super) async fn strike(stage: &Stage, restore: Restore, aim: Aim) -> Result<bool> {
    let mut enqueuers = stage.enqueuers.lock().await;
    let (redis, mut pair) = (stage.redis.lock().await, stage.postgres.lock().await);
    let postgres = &mut planted::connect(&pair.primary).await?;
    let jobs = stage.plant(postgres, SPARE, &[Behaviour::Refuse; JOBS]).await?;
    let were_in_flight = jobs.fly_within(postgres, poll::LIMIT).await?;

    let standby = Standby::of(&pair.primary, Replication::Asynchronous).await;
    let from = clock::now();
    standby.catch_up().await;
    let snapshot = standby.into_snapshot();

    let mut guest = stage.guest(SPARE, &pair.primary, &redis).await?;
    jobs.until_ended(postgres).await?;
    let have_run = jobs.start_within(&stage.journal, Duration::ZERO).await?;
    sleep(aim.hold).await;

    pair.primary.kill()?;
    if restore == Restore::Unwatched {
        for enqueuer in enqueuers.iter_mut() {
            enqueuer.signal(Signal::SIGKILL).await?;
        }
    }
    fs::remove_dir_all(pair.primary.data_dir())?;
    fs::rename(snapshot.data_dir(), pair.primary.data_dir())?;
    pair.primary.restart()?;
    stage.undone.lock().await.push(Undone { from, to: clock::now() });
    enqueuers.iter_mut().try_for_each(Actor::revive)?;

    jobs.until_ended(&mut planted::connect(&pair.primary).await?).await?;
    guest.leads().await?;
    Ok(were_in_flight && have_run)
}

impl fmt::Display for Restore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Watched => "snapshot put back",
            Self::Unwatched => "snapshot put back, with new enqueuers",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restore_may_take_back_the_last_ending_before_its_snapshot() {
        let undone = Undone { from: 100, to: 200 };
        assert!(undone.may_lack_ending(150, [140, 210]));
        assert!(undone.may_lack_ending(99, [90, 210]));
        assert!(!undone.may_lack_ending(50, [40, 90]));
        assert!(!undone.may_lack_ending(30, [10, 20]));
        assert!(!undone.may_lack_ending(220, [210]));
    }
}
