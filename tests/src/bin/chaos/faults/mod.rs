//! Every kind of fault. Each one strikes, lasts a while, and is then undone.

pub(crate) mod link;
pub(crate) mod operator;
pub(crate) mod postgres;
pub(crate) mod process;
pub(crate) mod redis;

use std::fmt;
use std::time::Duration;

use anyhow::Result;

use crate::stage::Stage;
use operator::Act;
use postgres::PostgresFault;
use process::Blow;
use redis::RedisFault;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Fault {
    Leader(Blow),
    Worker(Blow),
    Redis(RedisFault),
    Postgres(PostgresFault),
    Operator(Act),
}

/// The seeded details of one strike.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Aim {
    pub(crate) fleet: usize,
    /// Chooses among workers, or among queues.
    pub(crate) pick: usize,
    /// How long it lasts, unless it waits for an event.
    pub(crate) hold: Duration,
}

impl Fault {
    /// Returns whether it really fired. A trap, for one, may not spring in time.
    pub(crate) async fn strike(self, stage: &Stage, aim: Aim) -> Result<bool> {
        match self {
            Self::Leader(blow) => process::strike_leader(stage, blow, aim).await,
            Self::Worker(blow) => process::strike_worker(stage, blow, aim).await,
            Self::Redis(fault) => redis::strike(stage, fault, aim).await,
            Self::Postgres(fault) => postgres::strike(stage, fault, aim).await,
            Self::Operator(act) => operator::strike(stage, act, aim).await,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leader(blow) => write!(f, "leader {blow}"),
            Self::Worker(blow) => write!(f, "worker {blow}"),
            Self::Redis(fault) => write!(f, "Redis {fault}"),
            Self::Postgres(fault) => write!(f, "Postgres {fault}"),
            Self::Operator(act) => write!(f, "operator {act}"),
        }
    }
}
