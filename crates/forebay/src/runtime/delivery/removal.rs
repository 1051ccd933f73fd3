//! Removes the keys that queues have in Redis, and leaves alone those of any other installation.

use std::collections::HashMap;
use std::time::Duration;

use sqlx::Row;
use sqlx::postgres::PgRow;

use super::list::List;
use super::stream::{ClaimKey, Stream, retire};
use crate::client::admin::Delivery;
use crate::error::Result;
use crate::runtime::postgres::identity::Identity;
use crate::runtime::postgres::session::Session;
use crate::runtime::redis::Redis;
use crate::runtime::servers::Servers;

/// A leader renews its claim every second, so one that is the same after this long has no leader.
const CLAIM_WATCH: Duration = Duration::from_millis(2500);
const STATEMENT_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct KeyRemover {
    servers: Servers,
    redis: Redis,
    identity: Identity,
    /// By prefix: whether another database has the claim to it.
    is_foreign: HashMap<String, bool>,
    removed: i64,
}

impl KeyRemover {
    pub(crate) fn new(servers: &Servers, redis: Redis, identity: Identity) -> Self {
        Self { servers: servers.clone(), redis, identity, is_foreign: HashMap::new(), removed: 0 }
    }

    /// Removes the keys of the queue in this row, which has its `queue`, `epoch`, `list_key` and `prefix`.
    /// Keys of a later epoch belong to a new queue of the same name, and stay. So does a list that jobs
    /// were handed off to. Safe to repeat.
    pub(crate) async fn remove_queue(&mut self, row: &PgRow) -> Result<()> {
        let (queue, next_epoch) = (row.try_get("queue")?, row.try_get::<i64, _>("epoch")? + 1);
        let mut servers = self.servers.clone();
        servers.prefix = row.try_get::<Option<_>, _>("prefix")?.unwrap_or(servers.prefix);
        let is_foreign = self.is_foreign(&servers.prefix).await?;
        let feeder = is_foreign.then_some(&self.identity);
        self.removed +=
            retire(&self.redis, &Stream::new(&servers, queue), next_epoch, feeder).await?;
        // A list's watermark does not say whose it is.
        if !is_foreign {
            let chosen = (Delivery::List, row.try_get("list_key")?);
            for (delivery, key) in [chosen, (Delivery::List, None), (Delivery::Sidekiq, None)] {
                let list = List::new(&servers.prefix, queue, delivery, key);
                self.removed += list.delete_watermark(&self.redis, next_epoch).await?;
            }
        }
        Ok(())
    }

    /// Gives up the claim to every prefix that it has met, and to its own. Returns how many keys it
    /// has removed in all.
    pub(crate) async fn remove_claims(mut self) -> Result<u64> {
        self.is_foreign(&self.servers.prefix.clone()).await?;
        for (prefix, _) in self.is_foreign.iter().filter(|(_, is_foreign)| !**is_foreign) {
            self.removed += ClaimKey::new(prefix).delete(&self.redis).await?;
        }
        Ok(self.removed.unsigned_abs())
    }

    async fn is_foreign(&mut self, prefix: &str) -> Result<bool> {
        if let Some(&is_foreign) = self.is_foreign.get(prefix) {
            return Ok(is_foreign);
        }
        let key = ClaimKey::new(prefix);
        let claim = key.read(&self.redis).await?;
        let owner = claim.as_deref().and_then(|claim| claim.split(' ').next()?.split_once('@'));
        let is_foreign = match owner {
            None => false,
            Some((installation, _)) if installation != self.identity.installation() => true,
            Some((_, boot)) if boot == self.identity.boot => false,
            // Either this server has restarted since, or it is a copy of the claimant's disk.
            Some(_) => {
                tokio::time::sleep(CLAIM_WATCH).await;
                let later = key.read(&self.redis).await?;
                later != claim && !later.is_some_and(|it| it.contains(&self.identity.boot))
            }
        };
        self.is_foreign.insert(prefix.into(), is_foreign);
        Ok(is_foreign)
    }
}

/// Removes the keys that deleted queues have left. A queue is forgotten only once its keys are gone,
/// so the next call finishes what a crash has cut short.
pub(crate) async fn remove_deleted_queues(servers: &Servers) -> Result<()> {
    let Some(redis) = servers.redis() else { return Ok(()) };
    let mut remover = KeyRemover::new(servers, redis, Identity::read(&servers.database).await?);
    let mut session = Session::open(&servers.database, STATEMENT_LIMIT).await?;
    let (mut queues, mut epochs) = (Vec::<String>::new(), Vec::<i64>::new());
    loop {
        let next = session.query("SELECT * FROM forebay.next_deleted_queues($1, $2)");
        let next = next.bind(std::mem::take(&mut queues)).bind(std::mem::take(&mut epochs));
        let rows = session.rows(next).await?;
        if rows.is_empty() {
            session.close().await;
            return Ok(());
        }
        for row in rows {
            remover.remove_queue(&row).await?;
            queues.push(row.try_get("queue")?);
            epochs.push(row.try_get("epoch")?);
        }
    }
}
