//! Deletes the queues that operators have asked to delete, and then their keys in Redis.

use std::time::Duration;

use sqlx::Row;
use tokio_util::task::AbortOnDropHandle;

use super::faults::Faults;
use super::queue::Queues;
use super::session::LeaderSession;
use crate::error::Result;
use crate::runtime::delivery::removal::remove_deleted_queues;
use crate::runtime::servers::Servers;

const DELETING: &str = "deleting a queue";
const REMOVE_AGAIN: Duration = Duration::from_secs(2);

/// Returns whether it has deleted any, after which the leader must forget what it knows of queues. An
/// error means that the session is lost. What is not done now is tried again when the settings are next read.
pub(super) async fn delete_queues(
    db: &mut LeaderSession,
    queues: &mut Queues,
    faults: &Faults,
) -> Result<bool> {
    let mut has_deleted = false;
    for index in std::mem::take(&mut queues.to_delete) {
        // A call that is under way could make the queue's keys again after they have been removed.
        if queues[index].outlet_state.is_running() {
            queues.to_delete.push(index);
            continue;
        }
        let (name, delete) = (&*queues[index].name, db.query("SELECT forebay.finish_deleting($1)"));
        match db.row(delete.bind(name)).await {
            Ok(row) if row.try_get(0)? => {
                tracing::info!(queue = name, "deleted the queue");
                faults.clear(DELETING);
                has_deleted = true;
            }
            Ok(_) => {}
            Err(error) => {
                faults.note(DELETING, format!("{DELETING} fails: {}", db.survive(error).await?))
            }
        }
    }
    Ok(has_deleted)
}

/// If deleted queues have left keys, starts a task that keeps trying to remove them.
pub(super) async fn remove_keys(
    db: &mut LeaderSession,
    servers: &Servers,
) -> Result<Option<AbortOnDropHandle<()>>> {
    let any = db.query("SELECT FROM forebay.next_deleted_queues('{}', '{}') LIMIT 1");
    let (has_any, servers) = (!db.rows(any).await?.is_empty(), servers.clone());
    let remove = async move {
        while let Err(error) = remove_deleted_queues(&servers).await {
            tracing::debug!(%error, "the keys of a deleted queue cannot be removed yet");
            tokio::time::sleep(REMOVE_AGAIN).await;
        }
    };
    Ok(has_any.then(|| AbortOnDropHandle::new(tokio::spawn(remove))))
}
