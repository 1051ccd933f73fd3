//! Faults of Postgres: it restarts, crashes or fails over, or a commit gets no answer.

use std::fmt;

use anyhow::{Context, Result};
use forebay_tests::proxy::When;
use forebay_tests::standby::{Replication, Standby};
use tokio::time::sleep;

use super::Aim;
use super::link::{Break, Server};
use crate::stage::Stage;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum PostgresFault {
    Restart,
    Crash,
    Failover,
    /// A producer's link is cut just before its commit arrives, or just after.
    CutCommit,
    Unreachable(Break),
}

pub(super) async fn strike(stage: &Stage, fault: PostgresFault, aim: Aim) -> Result<bool> {
    let mut pair = stage.postgres.lock().await;
    match fault {
        PostgresFault::Restart => {
            pair.primary.stop()?;
            sleep(aim.hold).await;
            pair.primary.restart()?;
        }
        PostgresFault::Crash => {
            pair.primary.kill()?;
            sleep(aim.hold).await;
            pair.primary.restart()?;
        }
        PostgresFault::Failover => {
            let standby = pair.standby.take().context("this scenario has no standby")?;
            pair.primary.kill()?;
            // Clients arrive early, and find it read-only.
            let links = stage.links.iter().map(|links| &*links.postgres);
            links.chain([&stage.producers_link]).for_each(|link| link.retarget(standby.port()));
            sleep(aim.hold).await;
            pair.primary = standby.promote().await;
            pair.standby = Some(Standby::of(&pair.primary, Replication::Synchronous).await);
        }
        PostgresFault::CutCommit => {
            let when = [When::Before, When::After][aim.pick % 2];
            stage.producers_link.cut_at(b"COMMIT", when).await;
        }
        PostgresFault::Unreachable(how) => {
            how.lasting(aim.hold, Server::Postgres, &stage.links).await;
        }
    }
    Ok(true)
}

impl fmt::Display for PostgresFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Restart => "restarted",
            Self::Crash => "crashed",
            Self::Failover => "failed over to a synchronous standby",
            Self::CutCommit => "link cut at a producer's commit",
            Self::Unreachable(how) => return write!(f, "links all {how}"),
        })
    }
}
