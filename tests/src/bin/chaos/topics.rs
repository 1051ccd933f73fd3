//! Each order publishes an event. Every subscriber that matches must have exactly one effect of it,
//! which a batch handler commits with the jobs' completion.

use anyhow::Result;
use forebay::{Batch, Failure, Job};
use serde::Deserialize;
use sqlx::{Connection, PgConnection};

use crate::handler::Tools;
use crate::queues::{CHORES, QUEUES};

/// A subscription's name, its topic, and whether it wants only the orders with an even serial.
const SUBSCRIBERS: [(&str, &str, bool); 2] =
    [("ledger", "order.placed", false), ("index", "order.*", true)];

/// The payload of an event, as a subscriber gets it.
#[derive(Deserialize)]
pub(crate) struct Notice {
    order: u64,
}

impl Job for Notice {
    const KIND: &'static str = "notice";
}

impl Notice {
    pub(crate) async fn handle(batch: Batch<Self, Tools>) -> Result<(), Failure> {
        let mut causes = Vec::new();
        for (notice, cx) in batch.iter() {
            // A job that fails must have no effect, though the rest of its batch commits.
            match cx.attempt() == 1 && notice.order.is_multiple_of(7) {
                true => batch.fail(cx, "failed on purpose"),
                false => causes.push(cause(cx.header("subscription").unwrap_or("?"), notice.order)),
            }
        }
        let connections = &batch.state().connections;
        let _turn = connections.turns.acquire().await?;
        let mut connection = connections.take().await?;
        let mut tx = connection.begin().await?;
        sqlx::query("INSERT INTO effects SELECT unnest($1)").bind(causes).execute(&mut *tx).await?;
        batch.complete_in(&mut tx).await?;
        tx.commit().await?;
        connections.keep(connection).await;
        Ok(())
    }
}

pub(crate) async fn subscribe(connection: &mut PgConnection) -> Result<()> {
    let subscribe = "SELECT forebay.subscribe($1, $2, $3, $4, $5::jsonb, max_attempts => 1000,
                     timeout => '6 s', backoff => '50 ms', backoff_factor => 1)";
    for (name, topic, only_even) in SUBSCRIBERS {
        let query = sqlx::query(subscribe).bind(name).bind(topic).bind(QUEUES[CHORES]);
        let filter = only_even.then_some(r#"{"even": true}"#);
        query.bind(Notice::KIND).bind(filter).execute(&mut *connection).await?;
    }
    Ok(())
}

/// `order` is the order's first serial.
pub(crate) async fn publish(tx: &mut PgConnection, order: u64) -> Result<()> {
    let publish = "SELECT forebay.publish('order.placed', jsonb_build_object('order', $1, 'even', $1 % 2 = 0))";
    Ok(sqlx::query(publish).bind(order as i64).execute(tx).await.map(drop)?)
}

/// The effects that a committed order's event must have.
pub(crate) fn effects_of(order: u64) -> impl Iterator<Item = String> {
    let wanted = SUBSCRIBERS.into_iter().filter(move |it| !it.2 || order.is_multiple_of(2));
    wanted.map(move |(name, ..)| cause(name, order))
}

fn cause(subscription: &str, order: u64) -> String {
    format!("{subscription} of order {order}")
}
