//! What commands say of a queue that nothing is known of, whose name is most likely misspelt.

use forebay::Client;
use sqlx::PgConnection;

use crate::output;
use crate::text::nearest;

pub(super) fn unknown(queue: &str) -> String {
    format!("queue {queue} has had neither a job nor a setting; `forebay status` lists the queues")
}

/// Like [`unknown`], with the name that was probably meant. `None` if the queue is known.
pub(super) async fn hint_if_unknown(
    client: &Client,
    db: &mut PgConnection,
    queue: &str,
) -> Result<Option<String>, forebay::Error> {
    if client.queue_settings(db, queue).await?.is_some() {
        return Ok(None);
    }
    let names = client.queue_names(db).await?;
    Ok(match nearest(queue, names.iter().map(String::as_str)) {
        Some(name) => Some(format!(
            "queue {queue} has had neither a job nor a setting (did you mean {name}?)"
        )),
        None => Some(unknown(queue)),
    })
}

/// Says so if a command has just made the queue. That is allowed ahead of the first job, but after a
/// typing mistake the real queue is unchanged.
pub(super) fn note_if_new(queue: &str, hint: Option<String>) {
    if let Some(hint) = hint {
        output::note(&format!("Until now, {hint}. `forebay queue delete {queue}` removes it."));
    }
}
